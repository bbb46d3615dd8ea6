import json

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.padded import PaddedCaptioner, renamed
from tests.captioners import DEVICES, KINDS, SHAPE, captioner
from vqa_ray.devices import autocast
from vqa_ray.tasks.caption.grounding import token_meanings
from vqa_ray.tasks.caption.prefixes import PAST_THE_END, TREE_CAPTIONS, Prefixes
from vqa_ray.tasks.caption.settings import Vocabulary
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.tasks.caption.vocabulary import END, START, encode, fit_tokenizer, spellings
from vqa_ray.tasks.layers import Dropout
from vqa_ray.tasks.packing import Packing


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("seed", "kind"), list(enumerate([*KINDS, *KINDS])))
def test_the_packed_step_equals_the_padded_one_in_loss_and_gradients(toys, seed, kind, device):
    task, examples, features, model = captioner(toys, kind, device, seed)
    rng, padded = np.random.default_rng(seed), PaddedCaptioner(model, task.job.model).to(device)
    samples = task.samples(examples, {"media": features})
    batch = rng.permutation(len(samples.media))[: rng.integers(1, 25)]
    ours = samples.loss(model, batch) / samples.terms[batch].sum()

    flat = [(clip, text) for clip, texts in enumerate(examples["references"].to_pylist()) for text in texts]
    clips, texts = zip(*(flat[row] for row in batch), strict=True)
    captions = [torch.tensor([START, *ids, END]) for ids in encode(task.tokenizer, texts)]
    theirs = padded.loss(features.tokens.view(-1, *SHAPE)[list(clips)].to(device), captions)

    torch.testing.assert_close(ours, theirs)
    ours.backward()
    theirs.backward()
    gradients = renamed({name: weight.grad for name, weight in model.named_parameters()}, task.job.model.layers)
    torch.testing.assert_close(gradients, {name: weight.grad for name, weight in padded.named_parameters()})


@pytest.mark.parametrize("seed", range(10))
def test_each_word_of_a_tree_sees_its_own_captions_beginning_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    owners = np.unique(rng.integers(4, size=rng.integers(1, 60)), return_inverse=True)[1]
    captions = [[START, *rng.integers(5, 7, rng.integers(1, 6))] for _ in owners]
    rows = np.array([caption + [PAST_THE_END] * (6 - len(caption)) for caption in captions])
    words, positions, packing, targets = Prefixes.of(rows, owners, lambda name, needed: needed + 3 * (seed % 2))
    sees, places = packing.visible().tril().flatten(0, 2)[packing.by_fit.slots], packing.by_fit.spread(words[:, None])
    read = [tuple(places[row, seen, 0].tolist()) for row, seen in zip(packing.by_fit.owners, sees, strict=True)]
    terms = [(int(token), int(word)) for token, word, weight in zip(*targets, strict=True) if weight]
    found = [(int(packing.by_media.owners[token]), read[token], int(positions[token]), word) for token, word in terms]
    pairs = zip(owners, captions, strict=True)
    expected = [(owner, tuple(text[:n]), n - 1, text[n]) for owner, text in pairs for n in range(1, len(text))]
    assert sorted(found) == sorted(expected)
    if np.bincount(owners).max() <= TREE_CAPTIONS:
        assert len({token for token, _ in terms}) == len({term[:2] for term in expected})


def test_attention_rows_are_nearly_full():
    lengths = 3 + np.random.default_rng(0).geometric(0.15, 128).clip(max=28)
    rows = Packing.of(lengths, np.arange(128)).by_fit
    assert len(rows.slots.unique()) == lengths.sum() > 0.85 * rows.height * rows.length


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = Dropout(share)(torch.ones(20_000, 8))
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full((8,), share), atol=0.015, rtol=0)
    assert dropped.max() == pytest.approx(1 / (1 - share))
    assert Dropout(share).eval()(torch.ones(3, 3)).min() == 1


def test_a_vocabulary_holds_the_commonest_words_or_all():
    captions = ["A dog, a cat.", "a dog <unk> bird"]
    for settings, expected in (
        ({"size": 2}, "a dog"),
        ({}, "a dog"),
        ({"size": "all", "min_count": 1}, "a dog bird cat unk"),
    ):
        assert spellings(fit_tokenizer(captions, Vocabulary(**settings))) == expected.split()


@pytest.mark.parametrize("seed", range(3))
def test_bpe_makes_its_merges_and_spells_new_words(seed):
    rng = np.random.default_rng(seed)
    captions = [" ".join("".join(rng.choice([*"abcdé"], rng.integers(1, 7))) for _ in range(5)) for _ in range(300)]
    tokenizer = fit_tokenizer(captions[:200], Vocabulary(merges=50))
    assert len(json.loads(tokenizer.to_str())["model"]["merges"]) == 50
    assert tokenizer.decode_batch(list(encode(tokenizer, captions))) == captions
    assert fit_tokenizer(captions[:200], Vocabulary(merges=50)).to_str() == tokenizer.to_str()


def test_a_piece_means_what_its_words_do():
    words = torch.tensor([[2.0, 0], [0, 1], [-1, 0], [0, -3]])
    expected = torch.tensor([[0, 0], [0.5**0.5, 0.5**0.5], [1, 0], [-1, 0], [0, -1]])
    torch.testing.assert_close(token_meanings(words, [[1, 2], [1], [3], [4]], 5), expected.half())


def test_grounding_finds_a_clips_words_and_captions_and_is_saved_whole(toys, tmp_path):
    rng = np.random.default_rng(0)
    names = [f"thing{number}" for number in range(10)]
    examples = pa.table({"references": [[f"a {name}", f"the {name}"] for name in names]})
    meanings = {word: rng.normal(size=(1, 64)) for word in ["a", "the", *names]}
    job = toys.job("caption", "features.grid=1")
    task = CaptionTask.fit(job, examples, None)
    phrases = {text: sum(map(meanings.get, text.split())).astype(np.float16) for text in task.phrases(examples)}
    # Two frames, each a summary and then a token that misleads.
    clips = torch.tensor(np.array([[meanings[name][0], 9 * meanings["a"][0]] * 2 for name in names])).half()
    task.grounded(examples, phrases, lambda: clips).save(tmp_path)
    grounding = CaptionTask.load(job, tmp_path).grounding

    assert [task.tokenizer.id_to_token(word) for word in grounding.word_matches(clips).argmax(1)] == names
    for name, votes in zip(names, grounding.nearest_captions(clips), strict=True):
        assert {task.tokenizer.decode(caption) for caption, _ in votes[:2]} == {f"a {name}", f"the {name}"}
        assert sum(weight for _, weight in votes) == pytest.approx(1)
    torch.testing.assert_close(grounding.stored(), task.grounded(examples, phrases, lambda: clips).grounding.stored())


@pytest.mark.parametrize("device", DEVICES)
def test_the_hardwares_own_precision_gives_nearly_the_same_loss(toys, device):
    task, examples, features, model = captioner(toys, "grounded", device)
    loss, rows = task.samples(examples, {"media": features}).loss, np.arange(20)
    with autocast(torch.device(device), "auto"):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        rounded = loss(model, rows)
    rounded.backward()
    torch.testing.assert_close(rounded, loss(model, rows), rtol=0.01, atol=0)
