"""Moments, PCA and CCA, against independent libraries."""

from functools import reduce

import numpy as np
import pytest
import torch
from scipy.linalg import block_diag, eigh
from scipy.spatial.distance import cdist
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA

from tests.captioners import DEVICES
from vqa_ray.datasets.examples import Example, table_of
from vqa_ray.errors import UserError
from vqa_ray.tasks.tags.cca import Analysis, View
from vqa_ray.tasks.tags.moments import Moments
from vqa_ray.tasks.tags.selection import Solver, choose
from vqa_ray.tasks.tags.settings import SpaceSettings, TagsJob
from vqa_ray.tasks.tags.space import Choice
from vqa_ray.tasks.tags.views import Views
from vqa_ray.tasks.tags.vocabulary import Vocabulary

COLUMNS = {"media": slice(0, 12), "words": slice(12, 20), "labels": slice(20, 25)}


def rows_of(seed, items=300):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(items, 5)) @ rng.normal(size=(5, 25)) + rng.normal(3, rng.uniform(1, 3, 25), (items, 25))


def canonical(moments, names=("media", "words"), ridge=0, most=5, pca=None):
    views = [View.of(moments, COLUMNS[name], pca if name == "media" else None) for name in names]
    return Analysis(moments, views).solve(ridge, most)


def sharded(rows, rng):
    cuts = np.sort(rng.integers(len(rows) + 1, size=rng.integers(1, 9)))
    return reduce(Moments.merged, map(Moments.of, np.split(rng.permutation(rows), cuts)))


def vocabulary_of(words, phrases=None):
    phrases = words[:, :0] if phrases is None else phrases
    shares = np.linspace(0.1, 0.9, len(words))
    return Vocabulary([f"tag{n}" for n in range(len(words))], shares, *(v.astype(np.float16) for v in (words, phrases)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("pca", [None, 2, 7])
def test_correlations_are_scikit_learns(seed, pca):
    rows = rows_of(seed)
    ours = canonical(Moments.of(rows.copy()), pca=pca)
    reduced = PCA(pca, svd_solver="full").fit_transform(rows[:, :12])
    x, y = CCA(min(pca or 5, 5), tol=1e-15, max_iter=100_000).fit_transform(reduced, rows[:, 12:20])
    theirs = [np.corrcoef(a, b)[0, 1] for a, b in zip(x.T, y.T, strict=True)]
    np.testing.assert_allclose(ours.correlations, theirs, atol=1e-6)
    np.testing.assert_allclose(ours.eigenvalues - 1, theirs, atol=1e-6)
    for variate, expected in zip((rows[:, :12] @ ours.axes[0]).T, x.T, strict=True):
        assert abs(np.corrcoef(variate, expected)[0, 1]) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_three_views_with_a_ridge_solve_the_papers_eigenproblem(seed):
    rows = rows_of(seed)
    covariance = np.cov(rows.T, bias=True)
    ridges = np.concatenate(
        [np.full(c.stop - c.start, 0.3 * covariance.diagonal()[c].mean()) for c in COLUMNS.values()]
    )
    joint = covariance + np.diag(ridges)
    values, vectors = eigh(joint, block_diag(*(joint[own, own] for own in COLUMNS.values())))
    ours = canonical(Moments.of(rows), COLUMNS, ridge=0.3)
    np.testing.assert_allclose(ours.eigenvalues, values[:-6:-1], atol=1e-10)
    np.testing.assert_allclose(np.abs(np.concatenate(ours.axes)), np.abs(vectors[:, :-6:-1]), atol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_any_sharding_gives_the_same_fit_even_far_from_zero(seed):
    rows, rng = rows_of(seed) + 1e4, np.random.default_rng(seed)
    whole, parts = Moments.of(rows.copy()), sharded(rows, rng)
    assert parts.items == 300
    np.testing.assert_allclose(parts.scatter / 299, np.cov(rows.T), atol=1e-9)
    for ours, theirs in zip(canonical(parts, COLUMNS).axes, canonical(whole, COLUMNS).axes, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("items", [2, 3, 7])
def test_fewer_items_than_dimensions_fit_and_shard_alike(items):
    rows = rows_of(0, items)
    whole, parts = canonical(Moments.of(rows.copy())), canonical(sharded(rows, np.random.default_rng(0)))
    np.testing.assert_allclose(whole.correlations, np.ones(min(items - 1, 5)), atol=1e-6)
    np.testing.assert_allclose(whole.axes[0], parts.axes[0], atol=1e-5)


def test_an_items_moments_are_those_of_its_pairs_with_each_tag():
    rng = np.random.default_rng(0)
    vocabulary, media = vocabulary_of(rng.normal(size=(6, 3))), rng.normal(size=(41, 4))
    tags = np.array([rng.permutation(6)[:2] for _ in range(40)])
    captions = [[f"the tag{a} and tag{b}", f"tag{a}"] for a, b in tags] + [["unheard of"]]
    examples = table_of([Example("", None, references) for references in captions])
    job = TagsJob.model_construct()
    ours = Views.fit(job, vocabulary, examples).moments(job, vocabulary, examples, media)
    pairs = np.hstack([media[:40].repeat(3, 0), vocabulary.words[tags[:, [0, 0, 1]].ravel()]])
    assert ours.items == 40
    np.testing.assert_allclose(ours.mean, pairs.mean(0), atol=1e-12)
    np.testing.assert_allclose(ours.scatter / 40, np.cov(pairs.T, bias=True), atol=1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_match_is_the_metric_between_weighted_projections(metric, device):
    rows, rng = rows_of(1), np.random.default_rng(0)
    vocabulary = vocabulary_of(rows[:30, 12:20], rng.normal(size=(30, 12)))
    solver = Solver(SpaceSettings(), vocabulary, Moments.of(rows.copy()), COLUMNS)
    choice = Choice(0.1, 4, 3, metric, "none", 0.25, 0.1)
    space, found = solver.space(choice).to(device), solver.canonical(choice)

    weights, centred = found.eigenvalues[:4] ** 3, rows - rows.mean(0)
    x, y = (centred[:, own] @ axes[:, :4] * weights for own, axes in zip(COLUMNS.values(), found.axes, strict=False))
    x, y = (each / np.sqrt(each.var(0).sum()) for each in (x, y))
    learnt = 1 - (cdist(x, y[:30], "cosine") if metric == "cosine" else cdist(x, y[:30], "sqeuclidean") / 2)
    phrases = vocabulary.phrases.astype(float)
    direct = 1 - cdist(centred[:, :12], phrases - phrases.mean(0), "cosine")
    expected = 0.75 * learnt + 0.25 * direct + 0.1 * np.log(vocabulary.shares)
    np.testing.assert_allclose(space(space.files(torch.tensor(rows[:, :12]).float())).cpu(), expected, atol=5e-3)
    torch.testing.assert_close(space.texts(vocabulary.words, vocabulary.phrases, 0.25), space.tags)
    assert space(space.files(torch.full((1, 12), 6e4))).isfinite().all()


@pytest.mark.parametrize(("view", "called"), [("media", "features"), ("words", "tags")])
def test_items_that_are_all_alike_are_refused(view, called):
    rows = rows_of(0)
    rows[:, COLUMNS[view]] = rows[0, COLUMNS[view]]
    with pytest.raises(UserError, match=f"all have the same {called}"):
        Solver(SpaceSettings(), vocabulary_of(rows[:3, 12:20]), Moments.of(rows), COLUMNS)


def test_only_a_clear_gain_moves_a_choice():
    options = dict.fromkeys(Choice._fields, (0,)) | {"ridge": (1, 2, 3), "power": (1, 2), "frequency": (1, 2)}
    noise = np.tile([1.0, -1.0], 50)

    def merits(choice):
        # The power helps only once the ridge has moved, and the frequency by a tenth of its standard error.
        return noise + (choice.ridge == 3) * choice.power + (choice.frequency == 2) * (0.01 + noise)

    assert choose(options, merits) == Choice(3, 0, 2, 0, 0, 0, 1)
