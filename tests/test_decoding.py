from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from benchmarks.generation import TransformersCaptioner
from benchmarks.padded import PaddedCaptioner
from tests.captioners import DEVICES, KINDS, SHAPE, captioner
from vqa_ray.tasks.caption.consensus import rank
from vqa_ray.tasks.caption.decoding import decode
from vqa_ray.tasks.caption.drafts import closes_a_loop
from vqa_ray.tasks.caption.settings import Decode, Vocabulary
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.tasks.caption.vocabulary import END, START, UNKNOWN, encode, fit_tokenizer, word_openers
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.task import predict

METHODS = ["greedy", "beam", "sample", "consensus"]
STEPS = 30  # Enough for the captions to differ, and to end at different lengths.


def trained(toys, kind, device, seed=0):
    """The task, the model, its clips, and a function from settings to their captions."""
    task, _, features, model = captioner(toys, kind, device, seed, STEPS)
    clips = features.tokens.view(-1, *SHAPE).to(device)
    model.eval().requires_grad_(False)
    return task, model, clips, lambda clips=clips, **settings: decode(model, clips, Decode(**settings), task.rarity)


def loops(words):
    """Whether any three words come twice, or any run comes twice in a row."""
    triples = [tuple(words[start : start + 3]) for start in range(len(words) - 2)]
    doubled = (
        words[a : a + n] == words[a + n : a + 2 * n] for n in range(1, len(words)) for a in range(len(words) - n)
    )
    return len(set(triples)) < len(triples) or any(doubled)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_cached_generation_equals_uncached(toys, kind, device):
    task, model, clips, captions = trained(toys, kind, device)
    padded, guarded = PaddedCaptioner(model, task.job.model).to(device), not task.job.vocabulary.merges

    def uncached(clip):
        words = []
        while len(words) < model.max_tokens:
            ranked = padded(clip[None], torch.tensor([[START, *words]], device=device))[0, -1].argsort(descending=True)
            banned = [UNKNOWN, START] + [END] * (not words)
            if (
                word := next(w for w in ranked.tolist() if w not in banned and not (guarded and loops([*words, w])))
            ) == END:
                break
            words.append(word)
        return tuple(words)

    expected = list(map(uncached, clips))
    assert captions(method="greedy", allow_loops=not guarded) == [[caption] for caption in expected]
    assert len(set(map(len, expected))) > 2
    # Several drafts of a clip read its projected keys and values, where one reads the features themselves.
    assert captions(method="sample", top_k=1, n_best=3, allow_loops=not guarded) == [
        [caption] * 3 for caption in expected
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("beams", "length", "repetition"), [(2, 1.0, 1.0), (5, 1.0, 1.0), (4, 0.0, 1.0), (3, 2.0, 1.5)]
)
def test_beam_search_equals_transformers(toys, beams, length, repetition, device):
    task, model, clips, captions = trained(toys, "videomae", device, beams)
    penalties = {"length_penalty": length, "repetition_penalty": repetition}
    ours = captions(method="beam", beams=beams, n_best=beams, allow_loops=True, **penalties)
    theirs = TransformersCaptioner(model, task.job.model)(clips, beams, num_return_sequences=beams, **penalties)
    assert [caption for best in ours for caption in best] == theirs


def test_more_beams_than_there_are_captions_give_them_all(toys):
    _, model, _, captions = trained(toys, "plain", "cpu")
    model.max_tokens = 1
    for best in captions(method="beam", beams=40, n_best=40):
        assert sorted(best) == [(word,) for word in range(END + 1, len(model.words))]


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(1.0, 99, 1.0), (2.0, 3, 1.0), (1.5, 6, 0.7)])
def test_first_words_are_drawn_as_transformers_would(toys, temperature, top_k, top_p):
    task, model, clips, captions = trained(toys, "plain", "cpu")
    logits = PaddedCaptioner(model, task.job.model)(clips[:1], torch.tensor([[START]]))[:, -1].detach()
    logits[:, [UNKNOWN, START, END]] = -torch.inf
    for warp in TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k), TopPLogitsWarper(top_p):
        logits = warp(None, logits)
    (drawn,) = captions(clips[:1], method="sample", n_best=1024, temperature=temperature, top_k=top_k, top_p=top_p)
    shares = torch.tensor([caption[0] for caption in drawn]).bincount(minlength=logits.shape[1]) / len(drawn)
    torch.testing.assert_close(shares, logits.softmax(1)[0], atol=0.05, rtol=0)
    assert not shares[logits[0].isinf()].any()


def test_samples_follow_the_seed(toys):
    *_, captions = trained(toys, "plain", "cpu")
    assert captions(method="sample", seed=1) == captions(method="sample", seed=1) != captions(method="sample", seed=2)


def test_a_word_is_barred_exactly_when_it_would_close_a_loop():
    for length in range(1, 7):
        drafts = [list(words) for words in product(range(4), repeat=length) if not loops(words)]
        for words, barred in zip(
            drafts, closes_a_loop(torch.tensor(drafts), torch.tensor(drafts) >= 0).tolist(), strict=True
        ):
            ours = {word for word, bar in zip(words, barred, strict=True) if bar}
            assert ours == {word for word in range(4) if loops([*words, word])}


def test_pieces_may_double_within_a_word_and_words_may_not():
    tokenizer = fit_tokenizer(["a abb a b"], Vocabulary(merges=1))
    for text, barred in ("a abb", False), ("abbb", False), ("abbbb", True), ("b a a", True):
        ((*written, last),) = encode(tokenizer, [text])
        written = torch.tensor([written])
        assert (last in written[closes_a_loop(written, torch.tensor(word_openers(tokenizer))[written])]) == barred, text


@pytest.mark.parametrize("method", METHODS)
def test_a_model_that_wants_to_loop_and_to_write_unknown_words_does_neither(toys, method):
    _, model, _, captions = trained(toys, "plain", "cpu")
    model.bias[[UNKNOWN, END, 5, 6]] = torch.tensor([99.0, -5, 20, 19])
    assert all(loops(best[0]) for best in captions(method=method, allow_loops=True))
    assert not any(loops(best) or min(best) <= END for (best,) in captions(method=method))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS)
def test_no_caption_depends_on_its_batch(toys, method, device):
    task, examples, features, model = captioner(toys, "grounded", device, steps=STEPS)
    settings = Decode(method=method, samples=16, n_best=1 if method == "greedy" else 3)
    task = replace(task, job=task.job.model_copy(update={"decode": settings}))
    together = predict(task, model, examples, {"media": features})
    alone = ((examples.take(row), {"media": features.take(row)}) for row in np.arange(10)[:, None])
    assert together == [predict(task, model, *example)[0] for example in alone]
    assert method == "greedy" or all(p["captions"][0] == p["caption"] and len(p["captions"]) > 1 for p in together)


@pytest.mark.parametrize("seed", range(5))
def test_consensus_ranks_by_the_jurys_weighted_similarity(seed):
    rng = np.random.default_rng(seed)
    rarity = rng.random(5).astype(np.float32)
    candidates, jurors = ([tuple(rng.integers(5, size=rng.integers(n, 9))) for _ in range(20)] for n in (1, 0))
    votes = list(zip(jurors, rng.random(20), strict=True))

    def similarity(ours, theirs, n):
        a, b = (Counter(words[i : i + n] for i in range(len(words) - n + 1)) for words in (ours, theirs))
        weight = {gram: rarity[list(gram)].max() + (n - 1) / 2 for gram in a | b}
        norms = [np.linalg.norm([count * weight[gram] for gram, count in grams.items()]) or 1 for grams in (a, b)]
        return (
            sum(b[gram] * weight[gram] ** 2 for gram in a)
            / np.prod(norms)
            * np.exp(-((len(ours) - len(theirs)) ** 2) / 72)
        )

    ranked = rank(candidates, votes, rarity)
    merits = [sum(w * similarity(caption, juror, n) for juror, w in votes for n in range(1, 5)) for caption in ranked]
    assert sorted(ranked) == sorted(set(candidates))
    assert (np.diff(merits) < 1e-5).all()


@pytest.mark.parametrize("merges", [0, 5])
def test_chinese_is_learnt_and_scored_by_characters_and_written_without_spaces(toys, merges):
    examples = pa.table({"references": [["一只狗在跑。"], ["一只猫在跑！"], ["狗和 T-shirt"], ["¿Dónde? T-shirt"]]})  # noqa: RUF001
    task = CaptionTask.fit(toys.job("caption", f"vocabulary.merges={merges}"), examples, None)
    (tokens,) = encode(task.tokenizer, ["一只狗在跑，T-shirt。"])  # noqa: RUF001
    assert task.spell(tokens) == "一只狗在跑 t-shirt"
    scores = score(task.scorer(examples), ["一只狗在跑", "一只狗在跑", "狗 和 t-shirt", "dónde t-shirt"])
    assert scores["bleu1"] == pytest.approx(14 / 15)
