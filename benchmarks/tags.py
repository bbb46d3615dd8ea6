"""Fitting beside scikit-learn, its peak memory at two sizes, and search, all on generated features."""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event, Thread

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import feather

from benchmarks.timing import Work, alone, compare, megabytes, seconds
from vqa_ray import progress
from vqa_ray.datasets.examples import Example, table_of
from vqa_ray.features.keys import content_key
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.fit import fit_task
from vqa_ray.pipeline.solve import build_index, solve
from vqa_ray.recipes import load_job
from vqa_ray.tasks.tags.settings import TagsJob
from vqa_ray.tasks.task import Solution
from vqa_ray.tracking.model import Model
from vqa_ray.training.bundle import Bundle
from vqa_ray.workspace import Workspace

WORDS, WORD_WIDTH, FACTORS = 2000, 300, 40
VAL_ITEMS = 2000
progress.console.quiet = True


def job_in(folder: Path, name: str, *overrides: str) -> TagsJob:
    data = "data.format=coco", f"data.annotations={folder}", f"data.media={folder}"
    return load_job(name, [*data, "features.frames=1", "device=cpu", *overrides])


def generate(folder: Path, job: TagsJob, items: int, width: int) -> None:
    """Items with five captions of eight words, and features that follow their two main words, in noise."""
    rng, workspace = np.random.default_rng(0), Workspace.at(folder)
    words, vectors = np.array([f"word{n}" for n in range(WORDS)]), rng.normal(size=(WORDS, WORD_WIDTH))
    np.savetxt(folder / "vectors.txt", np.column_stack([words, vectors.round(3)]), "%s")
    looks = vectors[:, :FACTORS] * 0.95 ** np.arange(FACTORS) @ rng.normal(size=(FACTORS, width)) / FACTORS**0.5
    store, tables = stores_of(pin_streams(job, workspace), workspace)["media"], []
    for start in range(0, items, 512):
        numbers = range(start, min(start + 512, items))
        said = (WORDS * rng.random((len(numbers), 5, 8)) ** 2).astype(int)
        said[:, :, :2] = said[:, :1, :2]
        features = looks[said[:, 0, :2]].sum(1) + 4 * rng.standard_normal((len(said), width), np.float32)
        keys = [content_key(str(number).encode()) for number in numbers]
        store.append(dict(zip(keys, features[:, None].astype(np.float16), strict=True)))
        captions = ([" ".join(caption) for caption in item] for item in words[said].tolist())
        table = table_of([Example(f"{n:012}.jpg", "train", own) for n, own in zip(numbers, captions, strict=True)])
        tables.append(table.append_column("path", table["media"]).append_column("media_key", pa.array(keys)))
    feather.write_feather(pa.concat_tables(tables).combine_chunks(), folder / "examples", "uncompressed")


def examples_in(folder: Path) -> pa.Table:
    return feather.read_table(folder / "examples", memory_map=False)


def fit(folder: Path, job: TagsJob, train: pa.Table, val: pa.Table, cluster: Cluster) -> Solution:
    """All that a run does between extraction and its index."""
    streams = pin_streams(job, workspace := Workspace.at(folder))
    task = fit_task(job, train, streams, workspace, cluster).task
    return solve(task, train, val, stores_of(streams, workspace), job.train, cluster)


def beside_scikit_learn(folder: Path, items: int, width: int, rounds: int) -> None:
    from sklearn.cross_decomposition import CCA
    from sklearn.decomposition import PCA

    job = job_in(folder, "tags-vgg-cca", f"words.vectors={folder / 'vectors.txt'}")
    generate(folder, job, items, width)
    examples, found = examples_in(folder), {}
    ours = partial(fit, folder, job, examples, examples[:0], Cluster("cpu"))
    task, *_, training, _ = ours()

    # The peer starts from arrays in memory: the features, and a row for each pair of an item and a tag.
    workspace = Workspace.at(folder)
    stored = dict(stores_of(pin_streams(job, workspace), workspace)["media"].read(examples["media_key"].to_pylist()))
    features = np.concatenate([stored[key] for key in examples["media_key"].to_pylist()]).astype(np.float32)
    rows, tags = task.vocabulary.weights(examples["references"], job.tags).nonzero()
    vectors = task.vocabulary.words[tags].astype(np.float32)

    def theirs() -> None:
        reduced = PCA(500, random_state=0).fit_transform(features)[rows]
        found["variates"] = CCA(15).fit_transform(reduced, vectors)

    compare(f"fit {items} x {width}", "items/s", items, ours, {"scikit-learn": theirs}, rounds)
    correlations = [np.corrcoef(x, y)[0, 1] for x, y in zip(*(each.T for each in found["variates"]), strict=True)]
    gap = np.abs(np.array(training["correlations"]) - correlations).max()
    print(f"  the correlations differ by at most {gap:.4f}", flush=True)
    assert gap < 0.02  # Its PCA is approximate, and its CCA iterative.


@contextmanager
def peaks() -> Iterator[dict[str, float]]:
    """The peak memory, in MB, of this process, of any other below it, and of them all with shared pages once."""
    found, done, own = dict.fromkeys(["all processes", "driver", "a worker"], 0.0), Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(psutil.Error):
                processes = [own, *own.children(recursive=True)]
                driver, *workers = (process.memory_info().rss / 1e6 for process in processes)
                now = {"all processes": megabytes(processes), "driver": driver, "a worker": max(workers, default=0)}
                found.update({name: max(found[name], size) for name, size in now.items()})

    (watcher := Thread(target=watch)).start()
    yield found
    done.set()
    watcher.join()


def encode_tags(folder: Path, job: TagsJob) -> None:
    """Beforehand, as the text tower's memory would hide the fit's."""
    with Cluster("cpu") as cluster:
        fit_task(
            job, examples_in(folder)[:20_000], pin_streams(job, Workspace.at(folder)), Workspace.at(folder), cluster
        )


def memory(folder: Path, job: TagsJob) -> None:
    with peaks() as found, Cluster("cpu") as cluster:
        examples = examples_in(folder)
        taken = seconds(lambda: fit(folder, job, examples[VAL_ITEMS:], examples[:VAL_ITEMS], cluster))
    used = ", ".join(f"{name} {size:.0f} MB" for name, size in found.items())
    print(f"fit {len(examples)} on Ray: {taken:.0f} s; {used}; the annotations are {examples.nbytes / 1e6:.0f} MB")


def search(folder: Path, items: int) -> None:
    job, workspace = job_in(folder, "tags"), Workspace.at(folder)
    generate(folder, job, items, 768)
    examples, streams = examples_in(folder), pin_streams(job, workspace)
    with Cluster("cpu") as cluster:
        task, model, shapes, *_ = fit(folder, job, examples[VAL_ITEMS:20_000], examples[:VAL_ITEMS], cluster)
        index = build_index(task, model, examples, stores_of(streams, workspace), cluster)
    print(f"an index of {tuple(index.points.shape)}")
    untowered = replace(task, job=job.model_copy(update={"decode": job.decode.model_copy(update={"grounding": 0})}))
    for name, own, query in (
        ("a tag", task, "word{}"),
        ("a new phrase, MiniLM alone", untowered, "{} dogs asleep on a red sofa"),
        ("a new phrase, with the text tower", task, "{} dogs asleep on a red sofa"),
    ):
        loaded = Model("tags/1", Bundle(job, own, model, shapes, streams, examples, index))
        searches = map(loaded.search, map(query.format, count()))
        print(f"search {items}, {name}: {_milliseconds(partial(next, searches))}", flush=True)


def _milliseconds(work: Work) -> str:
    work()
    time.sleep(1)
    times = [1000 * seconds(work) for _ in range(100)]
    return f"median {median(times):.1f} ms, 95% under {np.quantile(times, 0.95):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["fit", "memory", "search"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for items, width in ((20_000, 768), (20_000, 4096), (40_000, 4096)) if "fit" in options.parts else ():
        with TemporaryDirectory() as name:
            beside_scikit_learn(Path(name), items, width, options.rounds)
    for items in (50_000, 500_000) if "memory" in options.parts else ():
        with TemporaryDirectory() as name:
            job = job_in(folder := Path(name), "tags")
            alone(generate, folder, job, items, 768)
            alone(encode_tags, folder, job)
            alone(memory, folder, job)
    if "search" in options.parts:
        with TemporaryDirectory() as name:
            search(Path(name), 100_000)


if __name__ == "__main__":
    main()
