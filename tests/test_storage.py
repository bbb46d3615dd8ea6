"""Files on a disk and in a real S3 server, which sometimes fails."""

import errno
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import requests

from tests.commands import background, kill
from vqa_ray.datasets import read_examples
from vqa_ray.errors import MediaError, StorageError, UserError
from vqa_ray.evaluation.prediction_files import read_predictions, write_predictions
from vqa_ray.features import keys as keys_module
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.keys import content_key, file_keys
from vqa_ray.media.files import media_files, read_each, read_media
from vqa_ray.recipes import load_job, parse_labels
from vqa_ray.storage import lasting, ledger, locks, place
from vqa_ray.storage import s3 as s3_module
from vqa_ray.storage.copies import local_copy
from vqa_ray.storage.files import children, files_under, read_json, remove_folder, whole_file, write_bytes
from vqa_ray.storage.ledger import Ledger
from vqa_ray.storage.locks import lock
from vqa_ray.workspace import Workspace

JOB_FOLDER = "/tmp/ray/session_{}/runtime_resources/working_dir_files/_ray_pkg_{}"


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path):
    return tmp_path / "folder" if request.param == "disk" else request.getfixturevalue("bucket") / "folder"


def test_a_file_appears_whole_or_not_at_all(folder):
    write_bytes(folder / "a" / "one.json", b"1")
    with pytest.raises(ZeroDivisionError), whole_file(folder / "a" / "one.json") as file:
        file.write(b"half")
        raise ZeroDivisionError
    write_bytes(folder.parent / "folder-beside" / "two.json", b"2")
    assert (read_json(folder / "a" / "one.json"), read_json(folder / "none.json")) == (1, None)
    assert (files_under(folder), children(folder)) == ([folder / "a" / "one.json"], [folder / "a"])
    remove_folder(folder)
    assert (folder.exists(), (folder.parent / "folder-beside").is_dir()) == (False, True)


@pytest.mark.parametrize("seed", range(2))
def test_a_ledger_is_a_dictionary_through_merges_and_rival_writers(folder, monkeypatch, seed):
    monkeypatch.setattr(ledger, "MOST_FILES", 3)

    def use(writer):
        rng, expected = np.random.default_rng([seed, writer]), {}
        for turn in range(6):
            expected |= (new := {f"{writer}/caf\udce9{key}": str(turn) for key in rng.integers(9, size=3)})
            Ledger(folder).add(new)
            Ledger(folder).find(expected)
        return expected

    with ThreadPoolExecutor(2) as pool:
        expected = dict(pair for own in pool.map(use, range(2)) for pair in own.items())
    assert Ledger(folder).find([*expected, "other"]).keys() == expected.keys()
    Ledger(folder).add(last := dict.fromkeys(expected, "last"))
    assert Ledger(folder).find(expected) == last
    assert len(files_under(folder)) <= 4


def test_a_listing_is_paged_and_a_rerun_reads_no_media(s3, bucket):
    names = [f"{number:04}.jpg" for number in range(1003)] + ["sub/a b+c%20é?.MP4"]
    with ThreadPoolExecutor(4) as pool:
        others = "sub/", ".hidden/x.jpg", "._x.jpg", "notes.txt"
        list(pool.map(lambda name: s3.put(bucket / "media" / name, name.encode()), [*names, *others]))
    s3.put(bucket / "media2" / "beside.jpg", b"")
    found = media_files(place(f"{bucket}/media/"))
    assert found == [bucket / "media" / name for name in names]

    expected = {str(bucket / "media" / name): content_key(name.encode()) for name in names[-3:]}
    assert file_keys(found[-3:], bucket / "hashes") == (expected, {})
    s3.put(found[-2], b"new")
    s3.requests.clear()
    keys, _ = file_keys(media_files(bucket / "media")[-3:], bucket / "hashes")
    assert keys == expected | {str(found[-2]): content_key(b"new")}
    assert [line for line in s3.requests if "/media/" in line] == [f"GET /{bucket.bucket}/media/1002.jpg"]


def test_many_objects_are_hashed_in_batches_elsewhere(s3, bucket, monkeypatch):
    monkeypatch.setattr(keys_module, "FEW_OBJECTS", 2)
    for number in range(3):
        s3.put(bucket / f"{number}.jpg", bytes(number))
    found, batches = media_files(bucket), []
    s3.put(found[1], b"replaced since the listing")
    keys, failures = file_keys(found, bucket / "hashes", lambda work, own: (batches.append(b) or work(b) for b in own))
    assert (batches, list(keys.values())) == ([found], [content_key(b""), content_key(bytes(2))])
    assert failures == {str(found[1]): "cannot be read: Another object has taken its place"}


@pytest.mark.parametrize("fault", ["away", "throttles", "cuts"])
def test_a_passing_error_is_waited_out(s3, bucket, monkeypatch, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    s3_module.client.cache_clear()
    s3.put(bucket / "clip.mp4", content := os.urandom(2**18))
    s3.go_away(1) if fault == "away" else setattr(s3, fault, 2)
    assert list(read_each([bucket / "clip.mp4"])) == [content]
    assert not (s3.is_away or s3.throttles or s3.cuts)
    s3_module.client.cache_clear()


def test_only_a_files_own_fault_makes_it_a_bad_file(s3, bucket, tmp_path, monkeypatch):
    with pytest.raises(MediaError, match="No such object"):
        read_media(bucket / "gone.mp4")
    os.mkfifo(tmp_path / "pipe.mp4")
    assert "not a regular file" in file_keys([tmp_path / "pipe.mp4"], tmp_path / "hashes")[1].popitem()[1]
    with pytest.raises(StorageError, match="NoSuchBucket"):
        list(read_each([place("s3://no-such-bucket/clip.mp4")]))

    monkeypatch.setattr(s3_module, "PATIENCE_S", 0)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    s3_module.client.cache_clear()
    monkeypatch.setattr(s3, "is_away", True)
    with pytest.raises(StorageError, match="S3 has been away"):
        list(read_each([bucket / "clip.mp4"]))
    s3_module.client.cache_clear()

    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(Path, "open", stale)
    with pytest.raises(StorageError, match="Stale file handle"):
        file_keys([Path(__file__)], tmp_path / "hashes")


def test_bad_credentials_are_named_and_blame_no_file(s3, bucket, monkeypatch):
    s3.put(bucket / "clip.mp4", b"")
    unchecked_requests = f"http://127.0.0.1:{s3.behind}/moto-api/reset-auth"
    requests.post(unchecked_requests, b"0")
    try:
        with pytest.raises(StorageError, match="InvalidAccessKeyId"):
            read_media(bucket / "clip.mp4")
    finally:
        requests.post(unchecked_requests, b"inf")
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
    s3_module.client.cache_clear()
    with pytest.raises(StorageError, match="expired"):
        read_media(bucket / "clip.mp4")


@pytest.mark.parametrize("name", ["caption", "vqa", "scenes", "gqa", "coco"])
def test_annotations_in_a_bucket_read_as_on_a_disk(toys, s3, bucket, name):
    kind, annotations, _ = toys.data(name)
    for file in (toys.root / name).rglob("*"):
        if file.suffix in (".json", ".txt", ".zip", ".gz"):
            s3.put(bucket / "labels" / str(file.relative_to(toys.root / name)), file.read_bytes())
    ours = read_examples(parse_labels([kind, f"data.annotations={bucket}/labels"]), with_labels=True)
    assert ours == read_examples(parse_labels([kind, annotations]), with_labels=True)


def test_a_data_set_is_the_same_from_a_zip_in_a_bucket(toys, s3, bucket, workspace, tmp_path):
    with ZipFile(tmp_path / "labels.zip", "w") as archive:
        for file in (toys.root / "caption").glob("*.json"):
            archive.write(file, file.name)
    s3.put(bucket / "labels.zip", (tmp_path / "labels.zip").read_bytes())
    media = s3.upload(toys.root / "caption" / "videos", bucket / "clips")
    job = toys.job("caption", f"data.annotations={bucket}/labels.zip", f"data.media={media}")
    assert job.values["data.media"] == f"s3://{bucket.bucket}/clips"
    ours = Dataset.read(job, Workspace.at(f"{bucket}/workspace"))
    assert ours.fingerprint == Dataset.read(toys.job("caption"), workspace).fingerprint


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_predictions_in_a_bucket_keep_an_earlier_file(bucket, suffix):
    first, second = ([{"media": "a", "content_hash": "1", "model": model, "error": ""}] for model in ("m/1", "m/2"))
    assert write_predictions(first, out := bucket / f"out{suffix}") is None
    assert (read_predictions(write_predictions(second, out)), read_predictions(out)) == (first, second)


def test_a_local_copy_follows_its_objects_and_stays_in_its_folder(s3, bucket):
    for content in b"old", b"new":
        s3.put(bucket / "model" / "inner" / "weights", content)
        assert (local_copy(bucket / "model") / "inner" / "weights").read_bytes() == content
        assert local_copy(bucket / "model" / "inner" / "weights").read_bytes() == content
    s3.put(bucket / "model" / "../../elsewhere", b"")
    with pytest.raises(UserError, match="leads out of its folder"):
        local_copy(bucket / "model")


def test_a_lock_refuses_while_its_holder_lives_and_ends_with_it(folder, monkeypatch):
    holding = f"""
from vqa_ray.storage import locks, place
locks.RENEWAL_S = 0.2
with locks.lock(place({str(folder / "lock")!r})):
    input("held\\n")
"""
    with background([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(UserError, match="taken"), lock(folder / "lock", "taken"):
            pass
        kill(holder)
    for _ in range(2):
        with lock(folder / "lock", "taken"):
            pass


def test_another_machines_lease_is_taken_once_it_expires_and_its_loser_stops(s3, bucket, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRY_S", 1)
    monkeypatch.setattr(locks, "RENEWAL_S", 0.1)
    rival = json.dumps({"id": "rival", "machine": "elsewhere", "pid": os.getpid()}).encode()
    s3.put(bucket / "lock", rival)
    with pytest.raises(UserError, match="another process took over"), lock(bucket / "lock", "taken"):
        assert read_json(bucket / "lock")["id"] != "rival"
        s3.put(bucket / "lock", rival)
        time.sleep(60)
    assert read_json(bucket / "lock")["id"] == "rival"


def test_a_jobs_working_directory_is_no_place_for_output_and_no_part_of_a_runs_identity():
    with pytest.raises(UserError, match=r"--out .* would be deleted .* give s3://"):
        lasting(Path(JOB_FOLDER.format(1, "a"), "out.csv"), "--out")

    def identity(folder, *more):
        return load_job(
            "caption", ["data.format=coco", f"data.annotations={folder}/a", "data.media=/m", *more]
        ).identity

    assert identity(JOB_FOLDER.format(1, "a")) == identity(JOB_FOLDER.format(2, "b"), "train.max_failures=9")
    assert identity(JOB_FOLDER.format(1, "a")) != identity(JOB_FOLDER.format(1, "a"), "seed=1")
