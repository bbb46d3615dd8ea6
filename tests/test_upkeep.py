"""The store command, the record of undecodable files, and the copy of MLflow's database."""

import os
import sqlite3
import threading
import time
from uuid import uuid4

import numpy as np
import pytest

from tests.commands import cli
from tests.sites import FAULTY
from tests.toys import without_ray
from vqa_ray.errors import UserError
from vqa_ray.features import shards, upkeep
from vqa_ray.features.keys import content_key
from vqa_ray.features.parts import keys_of, parts_in
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.pipeline.extract import encode_missing
from vqa_ray.pipeline.run import run_job
from vqa_ray.storage.files import files_under
from vqa_ray.tracking.backup import Backup
from vqa_ray.workspace import Workspace


@pytest.fixture(params=["disk", "bucket"])
def anywhere(request, workspace):
    return workspace if request.param == "disk" else Workspace(request.getfixturevalue("bucket") / "workspace")


def filled(job, workspace, seed=0):
    """Its stores, and the features that each holds in overlapping files."""
    rng, stores = np.random.default_rng(seed), stores_of(pin_streams(job, workspace), workspace)
    features = {str(key): rng.normal(size=(rng.integers(1, 6), 64)).astype(np.float16) for key in range(40)}
    for store in stores.values():
        store.describe()
        for chosen in [
            *(rng.choice(40, rng.integers(1, 20), replace=False) for _ in range(6)),
            *np.split(np.arange(40), 2),
        ]:
            store.append({str(key): features[str(key)] for key in chosen})
    return stores, features


def test_a_reader_outlasts_any_number_of_merges(toys, workspace):
    stores, features = filled(toys.job("caption"), workspace)
    rows, store = {}, stores["media"]
    for key, tokens in store.read(features):
        rows[key] = tokens
        for path in parts_in(store.folder):
            path.rename(path.with_stem(uuid4().hex))
    np.testing.assert_equal(rows, features)


@pytest.mark.parametrize("seed", range(2))
def test_compacting_keeps_every_row_even_for_a_reader_that_is_halfway(toys, anywhere, monkeypatch, seed):
    monkeypatch.setattr(upkeep, "SMALL_BYTES", 7500)
    monkeypatch.setattr(upkeep, "MERGED_BYTES", 2000)
    stores, features = filled(toys.job("caption"), anywhere, seed)
    store, before = stores["media"], upkeep.holdings(anywhere)[0]
    reader, located = store.read(features), store.locate()
    begun = [next(reader)]
    (after,) = upkeep.compact(anywhere)["stores"]
    assert (before["inputs"], after["inputs"], before["files"]) == (40, 40, 8)
    assert after["files"] < 8
    for rows in [*begun, *reader], list(store.read(features, located)):
        assert len(rows) == 40
        np.testing.assert_equal(dict(rows), features)


def test_the_command_shows_compacts_and_removes_only_when_told(toys, anywhere):
    stores, _ = filled(toys.job("vqa"), anywhere)
    vit, bert = str(toys.root / "vit"), str(toys.root / "bert")
    shown = cli(anywhere, "store")[0]["stores"]
    assert [(held["encoder"], held["inputs"], held["files"]) for held in shown] == [(bert, 40, 8), (vit, 40, 8)]
    assert shown[1]["bytes"] == sum(len(path.read_bytes()) for path in parts_in(stores["media"].folder))
    assert upkeep.compact(anywhere)["files_before"] == 16
    assert list(map(len, keys_of(parts_in(stores["media"].folder)).values())) == [40]

    with pytest.raises(UserError, match=f"did you mean {vit}"):
        upkeep.remove(vit + "s", anywhere, True)
    for confirmation, left in ([], [bert, vit]), (["--yes"], [bert]):
        result, _ = cli(anywhere, "store", "remove", vit, *confirmation)
        assert ([held["encoder"] for held in result["stores"]], result["removed"]) == ([vit], bool(confirmation))
        assert [held["encoder"] for held in upkeep.holdings(anywhere)] == left


def test_compacting_clears_only_what_a_killed_writer_left_long_ago(toys, workspace):
    folder = filled(toys.job("caption"), workspace)[0]["media"].folder / "period=1"
    for name, age in (".old.partial", 2), (".new.partial", 0):
        (folder / name).touch()
        os.utime(folder / name, (time.time() - age * upkeep.ABANDONED_S,) * 2)
    upkeep.compact(workspace)
    assert files_under(folder, "*.partial") == [folder / ".new.partial"]


def test_a_file_that_hangs_or_crashes_the_decoder_is_set_aside(toys, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", FAULTY["PYTHONPATH"])
    monkeypatch.setattr(shards, "_THREAD", threading.local())
    contents = toys.clip(0), b"hang", toys.clip(1), b"crash", toys.clip(2)
    sources = {content_key(content): str(tmp_path / f"{number}.mp4") for number, content in enumerate(contents)}
    for number, content in enumerate(contents):
        (tmp_path / f"{number}.mp4").write_bytes(content)

    def encode(seconds):
        job = toys.job("caption", f"media_seconds={seconds}")
        store = stores_of(pin_streams(job, workspace), workspace)["media"]
        with without_ray() as cluster:
            encoded, errors = encode_missing("media", sources, store, workspace, cluster, job)
        return len(encoded), [errors[content_key(content)] for content in (b"hang", b"crash")]

    reasons = ["decoding is past the limit of 2 s", "the file crashed the decoder"]
    assert encode(2) == (3, reasons)
    (tmp_path / "1.mp4").unlink()
    assert encode(2) == (0, reasons)
    assert encode(3) == (0, ["cannot be read: No such file or directory", reasons[1]])
    (tmp_path / "1.mp4").write_bytes(b"other")
    assert encode(3)[1][0] == "the file changed while the job ran"  # What was not the bytes' fault is not on record.


def test_a_workspace_in_a_bucket_needs_an_mlflow_server(toys, bucket):
    with pytest.raises(UserError, match=r"needs MLFLOW_TRACKING_URI; `.*vqa-ray ui --workspace s3://"):
        run_job(toys.job("caption"), Workspace(bucket))
    assert files_under(bucket) == []


def test_a_database_is_copied_when_it_changes_and_restored(s3, bucket, tmp_path):
    backup = Backup(tmp_path / "first.db", bucket / "db.gz")
    writer = sqlite3.connect(tmp_path / "first.db")
    for statement in "CREATE TABLE champions (name)", "INSERT INTO champions VALUES ('caption/2')":
        with writer:
            writer.execute(statement)
        backup.save(at_once=True)
    s3.requests.clear()
    backup.save(at_once=True)
    assert s3.requests == []
    Backup(tmp_path / "second.db", bucket / "db.gz")
    assert sqlite3.connect(tmp_path / "second.db").execute("SELECT * FROM champions").fetchall() == [("caption/2",)]
