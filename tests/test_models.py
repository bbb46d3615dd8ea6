import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.padded import PaddedCaptioner, renamed
from vqa_ray.features.table import FeatureTable, take
from vqa_ray.tasks.caption.consensus import consensus
from vqa_ray.tasks.caption.generation import generate, sampler
from vqa_ray.tasks.caption.settings import Decode
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.tasks.caption.vocabulary import END, START, UNKNOWN, encode
from vqa_ray.tasks.layers import Dropout
from vqa_ray.tasks.packing import Packing
from vqa_ray.tasks.task import predict
from vqa_ray.tasks.vqa.task import VqaTask

CPU = torch.device("cpu")
SHAPE = 5, 12
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def random_features(rng, count, tokens=lambda: SHAPE[0]):
    return FeatureTable.of([rng.normal(size=(tokens(), SHAPE[1])).astype(np.float16) for _ in range(count)])


def captioner(toys, seed, device):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    references = [
        [" ".join(map(str, rng.integers(12, size=rng.integers(1, 12)))) for _ in range(rng.integers(1, 6))]
        for _ in range(10)
    ]
    examples = pa.table({"references": references})
    task = CaptionTask.fit(toys.job("caption", "model.max_words=12"), examples)
    model = task.build_model({"media": SHAPE}).to(device)
    return rng, task, examples, random_features(rng, 10), model, PaddedCaptioner(model, task.job.model).to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(5))
def test_the_packed_step_equals_the_padded_one_in_loss_and_gradients(toys, seed, device):
    rng, task, examples, features, model, padded = captioner(toys, seed, device)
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


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(3))
def test_cached_generation_equals_uncached(toys, seed, device):
    _, task, examples, features, model, _ = captioner(toys, seed, device)
    samples = task.samples(examples, {"media": features})
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):  # Enough for the captions to differ, and to end at different lengths.
        optimizer.zero_grad()
        samples.loss(model, np.arange(len(samples.media))).backward()
        optimizer.step()
    padded, clips = PaddedCaptioner(model, task.job.model).to(device), features.tokens.view(-1, *SHAPE).to(device)

    @torch.no_grad()
    def uncached(clip):
        words = [START]
        while len(words) <= 8:
            logits = padded(clip[None], torch.tensor([words], device=device))[0, -1]
            logits[[UNKNOWN, START] + [END] * (len(words) == 1)] = -torch.inf
            if logits.argmax() == END:
                break
            words.append(int(logits.argmax()))
        return words[1:]

    with torch.no_grad():
        captions = generate(model.eval(), clips, 8)
    assert captions == [uncached(clip) for clip in clips]
    assert len(set(map(len, captions))) > 2


def test_attention_rows_are_nearly_full():
    lengths = 3 + np.random.default_rng(0).geometric(0.15, 128).clip(max=28)
    rows = Packing.of(lengths, np.arange(128), CPU, causal=True).by_fit
    assert len(rows.slots.unique()) == lengths.sum() > 0.85 * rows.count * rows.length


@pytest.mark.parametrize("device", DEVICES)
def test_no_answer_depends_on_its_batch(toys, device):
    rng = np.random.default_rng(0)
    examples = pa.table({"references": [[str(n % 9)] for n in range(40)], "question": ["what"] * 40})
    features = {
        "media": random_features(rng, 6).take(rng.integers(6, size=40)),
        "question": random_features(rng, 40, lambda: rng.integers(1, 9)),
    }
    task = VqaTask.fit(toys.job("vqa"), examples)
    model = task.build_model({"media": SHAPE, "question": SHAPE}).to(device)
    alone = [np.array([row]) for row in range(40)]
    loss = task.samples(examples, features).loss
    torch.testing.assert_close(loss(model, np.arange(40)), sum(loss(model, row) for row in alone))
    assert predict(task, model, features) == [predict(task, model, take(features, row))[0] for row in alone]


def test_the_vqa_prior_reads_the_question(toys):
    pairs = [("what colour is it", "red")] * 3 + [("what colour is it", "blue"), ("how many are there", "2")] * 2
    examples = pa.table({"question": [q for q, _ in pairs], "references": [[a] for _, a in pairs]})
    task = VqaTask.fit(toys.job("vqa"), examples)
    assert task.guess(pa.table({"question": ["How many cats?", "What colour is the cat?"]})) == ["2", "red"]


def test_sampling_follows_the_top_words_probabilities():
    settings, logits = Decode(samples=1000, temperature=0.5, top_k=3), torch.tensor([0.0, 1.0, -0.1, 0.5])
    words = sampler(settings, 1, CPU)(logits.expand(1000, -1), 0, torch.arange(1000))
    expected = (logits.index_fill(0, torch.tensor(2), -torch.inf) / 0.5).softmax(0)
    torch.testing.assert_close(words.bincount(minlength=4) / 1000, expected, atol=0.04, rtol=0)


def test_consensus_takes_the_caption_that_shares_the_rare_words():
    common, rare = [1, 2, 3], [4, 5, 6]
    captions = [[7], [*common, 8], [*common, 9], [*rare, 10], [11, *rare], rare, common]
    assert consensus(captions, np.array([0, 0.1, 0.1, 0.1, *[3] * 8], np.float32)) == tuple(rare)


@pytest.mark.parametrize("device", DEVICES)
def test_no_caption_depends_on_its_batch(toys, device):
    _, task, _, features, model, _ = captioner(toys, 0, device)
    alone = [predict(task, model, {"media": features.take(np.array([row]))})[0] for row in range(10)]
    assert predict(task, model, {"media": features}) == alone


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = Dropout(share)(torch.ones(20_000, 8))
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full((8,), share), atol=0.015, rtol=0)
    assert dropped.max() == pytest.approx(1 / (1 - share))
    assert Dropout(share).eval()(torch.ones(3, 3)).min() == 1
