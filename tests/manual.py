"""The manual's commands, and a folder that holds the files which they name."""

import csv
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.commands import background, free_port, interrupt, listening, wait_for
from vqa_ray.config import Labels
from vqa_ray.datasets import read_examples

ROOT = Path(__file__).parents[1]
PAGES = {path.relative_to(ROOT).as_posix(): path for path in [ROOT / "README.md", *sorted(ROOT.glob("[a-z]*/*.md"))]}
DEFAULT_PORTS = {"serve": "8000", "ui": "5000"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each as its words."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def runnable(page):
    return [words for words in commands(page) if words[0] in ("vqa-ray", "curl")]


def follow(lines, folder, env):
    """Runs them in turn, as a reader would, but on free ports. Gives what each printed that came to an end."""
    printed, ports = [], {}
    with ExitStack() as servers:
        for words in lines:
            if port := DEFAULT_PORTS.get(words[1]):
                servers.close()
                ports[port] = free_port()
                servers.enter_context(_serving([*words, "--port", str(ports[port])], ports[port], folder, env))
                continue
            words = [re.sub(r"(?<=127.0.0.1:)\d+", lambda port: str(ports[port[0]]), word) for word in words]
            words += ["--fail-with-body", "--silent"] * (words[0] == "curl")
            done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=1800)
            assert done.returncode == 0, f"{shlex.join(words)}\n{done.stdout}{done.stderr}"
            printed.append(done.stdout)
    return printed


@contextmanager
def _serving(words, port, folder, env):
    with background(words, cwd=folder, env=env, stdout=subprocess.PIPE) as server:
        assert any("Ctrl-C" in line for line in server.stdout), f"{shlex.join(words)} did not start"
        wait_for(lambda: listening(port), server)
        yield
        assert interrupt(server) == []


def write_table(path, header, rows):
    """As a spreadsheet exports it in much of Europe."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["My labels"], [], header, *rows])


def write_own_data(toys, folder):
    """`photos` with the questions of `labels.csv`, and `clips` with `captions.csv`."""
    shutil.copytree(toys.root / "vqa" / "images", folder / "photos")
    shutil.copytree(toys.root / "caption" / "videos", folder / "clips")
    (folder / "photos" / "image0.jpg").rename(folder / "photos" / "kitchen.jpg")
    asked, captioned = (
        read_examples(Labels(format=kind, annotations=toys.root / task)).to_pylist()
        for kind, task in (("daquar", "vqa"), ("msrvtt", "caption"))
    )
    rows = [(re.sub("^image0$", "kitchen", own["media"]), own["question"], *own["references"]) for own in asked]
    write_table(folder / "labels.csv", ["Photo", "Question", "Answer"], rows)
    pairs = [(own["media"], caption) for own in captioned for caption in own["references"]]
    write_table(folder / "captions.csv", ["Video", "Caption"], pairs)
    return rows
