"""`vqa-ray serve` over HTTP, beside plain Serve deployments of the same models, and beside the model in this process.

No server sees a file in more than one visit.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle, islice
from operator import sub
from pathlib import Path
from statistics import median

import requests

import vqa_ray
from benchmarks.servers import Server, Upload, drive, started
from benchmarks.timing import Laps, report
from vqa_ray.media.files import media_files
from vqa_ray.workspace import Workspace

CLIENTS = 16
LONE_REQUESTS = {"vqa": 400, "caption": 15}


def throughput(name: str, servers: dict[str, Server], rounds: list[list[list[Upload]]]) -> None:
    """The first of the `rounds` only warms the servers."""
    rates: dict[str, list[float]] = {peer: [] for peer in servers}
    same = total = 0
    for visits in rounds:
        outputs = []
        for peer, server in servers.items():
            start = time.perf_counter()
            answers = drive(server.url, visits, CLIENTS)
            rates[peer].append(len(answers) / (time.perf_counter() - start))
            outputs.append({upload: each.get("answer", each.get("caption")) for upload, each in answers.items()})
        same += sum(all(theirs[upload] == ours for theirs in outputs) for upload, ours in outputs[0].items())
        total += len(outputs[0])
    own = rates.pop("ours")
    for peer, theirs in rates.items():
        report(name, "requests/s", Laps(own[1:]), peer, Laps(theirs[1:]))
    print(f"{name}: {same} of {total} answers are the same from all", flush=True)


def latency(server: Server, model: vqa_ray.Model, uploads: list[Upload]) -> None:
    here, there = [], []
    with requests.Session() as session:
        for task, content, question in uploads:
            time.sleep(0.05)  # Torch's threads spin for a while after their work, on the cores that the other needs.
            start = time.perf_counter()
            model.predict(content, question)
            here.append(1000 * (time.perf_counter() - start))
            time.sleep(0.05)
            start = time.perf_counter()
            session.post(f"{server.url}/{task}", {"question": question}, files={"file": content}).raise_for_status()
            there.append(1000 * (time.perf_counter() - start))
    gap = median(map(sub, there, here, strict=True))
    print(f"a lone client, {task}: {median(there):.1f} ms, in process {median(here):.1f}; file by file {gap:+.1f}")


def unseen(folder: Path) -> Iterator[bytes]:
    yield from dict.fromkeys(path.read_bytes() for path in media_files(folder))
    raise SystemExit(f"{folder} has too few files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("questions", type=Path, help="A file of questions in VQA's layout.")
    parser.add_argument("clips", type=Path)
    parser.add_argument("--parts", nargs="*", default=["three", "new", "captions", "lone"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    images, clips, workspace = unseen(options.images), unseen(options.clips), Workspace.at(None).root
    questions = cycle(dict.fromkeys(row["question"] for row in json.loads(options.questions.read_bytes())["questions"]))

    def visits(files: Iterator[bytes], count: int, asked: int) -> list[list[Upload]]:
        return [
            [Upload("vqa", file, question) for question in islice(questions, asked)] or [Upload("caption", file)]
            for file in islice(files, count)
        ]

    with ExitStack() as stack:
        servers = {"ours": stack.enter_context(started("vqa_ray", "serve", "vqa", "caption", "--json"))}
        if "lone" in options.parts:
            for task, files, asked in ("vqa", images, 1), ("caption", clips, 0):
                uploads = [upload for (upload,) in visits(files, LONE_REQUESTS[task], asked)]
                latency(servers["ours"], vqa_ray.load_model(task, gpu=False), uploads)
        plain = "benchmarks.plain_server", json.dumps({"vqa": "vqa", "caption": "caption"}), "--workspace", workspace
        for replicas in sorted({1, len(os.sched_getaffinity(0))}) if options.parts != ["lone"] else ():
            servers[f"{replicas} plain replicas"] = stack.enter_context(started(*plain, "--replicas", replicas))
        for part, name, files, count, asked in (
            ("three", "VQA, three questions an image", images, 96, 3),
            ("new", "VQA, all-new images", images, 160, 1),
            ("captions", "captions", clips, 32, 0),
        ):
            if part in options.parts:
                throughput(name, servers, [visits(files, n, asked) for n in (CLIENTS, *[count] * options.rounds)])


if __name__ == "__main__":
    main()
