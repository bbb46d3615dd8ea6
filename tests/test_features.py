import os
import shutil
from functools import partial

import numpy as np
import pytest

from vqa_ray.errors import UserError
from vqa_ray.features import keys as keys_module
from vqa_ray.features import local, parts
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.keys import content_key, file_keys
from vqa_ray.features.shards import decode_shard, encode_shard, shards_of
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.features.table import FeatureTable


@pytest.fixture
def store(toys, workspace):
    return stores_of(pin_streams(toys.job("caption"), workspace), workspace)["media"]


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_appends_read_back_as_one_row_for_each_key(store, tmp_path, seed):
    rng = np.random.default_rng(seed)
    features = {str(key): rng.normal(size=(rng.integers(1, 6), 4)).astype(np.float16) for key in range(30)}
    features["0"][-1] = 0  # Trailing zero bytes are easy to lose.
    for chosen in [*(rng.choice(30, 12, replace=False) for _ in range(3)), range(30)]:
        store.append({str(key): features[str(key)] for key in chosen})
    assert store.locate().keys() == features.keys()
    assert sorted(key for key, _ in store.read(features)) == sorted(features)

    wanted, rows = ["0", *map(str, rng.integers(30, size=50))], np.array([0, *rng.integers(51, size=20)])
    table = FeatureTable.mapped(store, wanted, tmp_path)
    np.testing.assert_array_equal(table.take(rows).packed(), np.concatenate([features[wanted[row]] for row in rows]))


def test_a_stored_period_serves_its_multiples_and_no_others(toys, workspace):
    def at(period):
        return stores_of(pin_streams(toys.job("caption", f"features.period={period}"), workspace), workspace)["media"]

    tokens = np.arange(100, dtype=np.float16).reshape(25, 4)
    at(2).append({"a": tokens[::2]})
    at(3).append({"b": tokens[::3]})
    served = {period: "".join(sorted(at(period).locate())) for period in (1, 2, 3, 4, 5, 6, 32)}
    assert served == {1: "", 2: "a", 3: "b", 4: "a", 5: "", 6: "ab", 32: "a"}
    for period, keys in served.items():
        for _, read in at(period).read(keys):
            np.testing.assert_array_equal(read, tokens[::period])


def test_a_workspace_keeps_a_hub_models_first_revision(toys, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    job, cached = toys.job("caption", "features.encoder=owner/model"), tmp_path / "models--owner--model"
    (cached / "refs").mkdir(parents=True)
    for commit in "a" * 40, "b" * 40:
        shutil.copytree(toys.root / "vit", cached / "snapshots" / commit)
        (cached / "refs" / "main").write_text(commit)
        assert pin_streams(job, workspace)["media"].weights.revision == "a" * 40
    assert pin_streams(job, workspace.at(tmp_path / "new"))["media"].weights.revision == "b" * 40


def test_only_training_clips_lose_captions(toys, workspace):
    whole, cut = (Dataset.read(toys.job("caption", f"train.captions_per_video={n}"), workspace) for n in ("all", 1))
    assert cut.split("train")["references"].to_pylist() == [
        r[:1] for r in whole.split("train")["references"].to_pylist()
    ]
    assert cut.split("val") == whole.split("val")
    assert min(map(len, cut.split("val")["references"])) > 1


def test_a_write_that_fails_leaves_nothing(store, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        store.append({"a": np.ones((2, 2), np.float16)})
    assert not [path for path in store.folder.rglob("*") if path.is_file()]


def test_missing_damaged_and_newer_features_are_errors(store, monkeypatch):
    store.append({"a": np.ones((2, 2), np.float16)})
    with pytest.raises(UserError, match="1 features are missing"):
        list(store.read(["a", "b"]))
    monkeypatch.setattr(parts, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="newer vqa-ray"):
        store.locate()
    next(store.folder.rglob("*.parquet")).write_bytes(b"damaged")
    with pytest.raises(UserError, match="is damaged; delete it"):
        store.locate()


def test_keys_follow_content_and_unchanged_files_are_not_read(tmp_path, monkeypatch):
    file, index = tmp_path / "clip.mp4", tmp_path / "index"
    file.write_bytes(b"old")
    assert file_keys([file], index) == ({str(file): content_key(b"old")}, {})
    with monkeypatch.context() as patch:
        patch.setattr(keys_module, "open_media", None)
        assert file_keys([file], index)[0] == {str(file): content_key(b"old")}
    (other := tmp_path / "other").write_bytes(b"new")
    shutil.copystat(file, other)
    other.replace(file)
    assert file_keys([file], index)[0] == {str(file): content_key(b"new")}


def test_a_bad_file_costs_that_file_only(toys, store, tmp_path):
    good = toys.root / "caption" / "videos" / "video0.mp4"
    (bad := tmp_path / "bad.mp4").write_bytes(b"junk")
    keys = [content_key(b"junk"), content_key(good.read_bytes()), "stale", "gone"]
    (shard,) = shards_of(dict(zip(keys, map(str, (bad, good, good, tmp_path / "gone.mp4")), strict=True)), 4)
    outcome, features = encode_shard(decode_shard(shard, store.stream, 60), store.stream.encoder(False, "float32"))
    junk, fine, stale, gone = outcome["error"].to_pylist()
    assert ("known format" in junk, fine, "changed" in stale, "No such file" in gone) == (True, None, True, True)
    assert features.keys() == {keys[1]}


@pytest.mark.parametrize("way", [local._on_cores, local._on_a_gpu])
def test_threads_give_each_file_its_own_features(toys, store, way):
    paths = sorted((toys.root / "caption" / "videos").iterdir())[:21]
    sources, encoder = (
        {content_key(path.read_bytes()): str(path) for path in paths},
        store.stream.encoder(False, "float32"),
    )
    shards = way(shards_of(sources, 2), partial(decode_shard, stream=store.stream, seconds=60), encoder, 3)
    found = {key: tokens for _, features in shards for key, tokens in features.items()}
    expected = encoder([store.stream.decode(path.read_bytes()) for path in paths])
    np.testing.assert_allclose([found[key] for key in sources], expected, atol=3e-3)


def test_losses_are_counted_and_limited(toys, workspace, tmp_path):
    data = shutil.copytree(toys.root / "vqa", tmp_path / "data")
    whole = Dataset.read(toys.job("vqa", data=data), workspace)
    assert whole.fingerprint == Dataset.read(toys.job("vqa", "seed=5"), workspace).fingerprint

    (data / "images" / "image1.jpg").unlink()
    shutil.copy(data / "images" / "image0.jpg", data / "images" / "image2.jpg")  # A test image, in training.
    dataset = Dataset.read(toys.job("vqa", data=data), workspace)
    assert dataset.fingerprint != whole.fingerprint
    assert dataset.failures == {"image1": "no such file in data.media"}
    assert dataset.left_out == {"in_two_splits": 4}
    assert dataset.lost.total() == 4
    assert len(dataset.examples) == len(whole.examples) - 8
    dataset.check_losses(0.05)
    with pytest.raises(UserError, match=r"4 of 380 examples .* image1 \(no such file"):
        dataset.check_losses(0.01)
    with pytest.raises(UserError, match="64 of 64 test examples"):
        dataset.without_media(dict.fromkeys(dataset.split("test")["media"].to_pylist(), "gone")).check_losses(0.3)


def test_a_format_of_another_task_is_refused(toys, workspace):
    with pytest.raises(UserError, match="does not hold examples for the task caption"):
        Dataset.read(toys.job("caption", "data.format=daquar", data=toys.root / "vqa"), workspace)
