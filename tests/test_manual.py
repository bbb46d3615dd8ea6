"""The manual is held to the program. `test_install.py` follows the README."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import typer

from docs import write_jobs
from tests.commands import BIN
from tests.manual import PAGES, blocks, commands, follow, runnable, write_own_data, write_table
from vqa_ray.cli import app
from vqa_ray.config import Labels
from vqa_ray.datasets import read_examples
from vqa_ray.recipes import JOBS, load_job
from vqa_ray.storage.copies import copy_folder
from vqa_ray.sweeps.space import load_sweep

CLI = typer.main.get_command(app)


def test_the_job_reference_is_that_of_the_schema():
    assert write_jobs.PAGE.read_text() == write_jobs.page(), "run make docs"


def test_every_command_is_listed():
    listed = re.findall(r"^\| `([a-z]+)\b.*` \| [A-Z\[]", PAGES["docs/commands.md"].read_text(), re.MULTILINE)
    assert set(listed) >= set(CLI.commands)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], target
    assert page == "README.md" or f"]({page})" in PAGES["README.md"].read_text()


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_valid_options_and_keys(page):
    for words in commands(page):
        ours = next((words[place + 1 :] for place, word in enumerate(words) if word in ("vqa-ray", "vqa_ray")), [])
        if not ours or words[0] not in ("vqa-ray", "ray") or ours[0].startswith("--"):
            continue
        given = CLI.commands[ours[0]].make_context(ours[0], [word.replace("$", "") for word in ours[1:]]).params
        if given.get("job") in JOBS.shipped:
            if "space" in given:
                assert load_sweep(given["job"], given["space"], given["overrides"] or (), not given["dry_run"]).trials
            else:
                assert load_job(given["job"], given["overrides"]).name


def test_the_example_files_are_read(tmp_path):
    for page in "README.md", "docs/data.md":
        (tmp_path / "labels.csv").write_text(*blocks(page, "csv"))
        examples = read_examples(Labels(annotations=tmp_path / "labels.csv"))
        assert examples["references"].to_pylist() == [["apples"], ["2"], ["no"]]
    (tmp_path / "job.yaml").write_text(*blocks("docs/jobs.md", "yaml"))
    assert load_job(str(tmp_path / "job.yaml")).train.epochs == 5


@pytest.fixture(scope="module")
def trained(toys, tmp_path_factory):
    """A folder with every file that the pages name, and the default jobs' models, on the real encoders."""
    folder = tmp_path_factory.mktemp("reader")
    rows = write_own_data(toys, folder)
    write_table(folder / "export.csv", ["File name", "Description"], [(row[0], f"a {row[2]}") for row in rows])
    write_table(folder / "unanswered.csv", ["Photo", "Question"], [row[:2] for row in rows[:8]])
    (folder / "attributes.txt").write_text("red\nleft\n")
    copies = {
        "daquar": "vqa",
        "msrvtt/clips": "caption/videos",
        "msrvtt/labels/videodatainfo.json": "caption/videodatainfo.json",
        "other/clips": "caption/videos",
        "photo.jpg": "vqa/images/image1.jpg",
        "clip.mp4": "caption/videos/video1.mp4",
        "val_balanced_questions.json": "gqa/val_balanced_questions.json",
    }
    for name, source in copies.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (toys.root / source).is_dir() else shutil.copy)(toys.root / source, folder / name)
    shutil.copy(folder / "captions.csv", folder / "other")
    asked = '{"questions": [{"question_id": 1, "image_id": 1, "question": "What is sitting on the desk?"}]}'
    (folder / "v2_OpenEnded_mscoco_val2014_questions.json").write_text(asked)
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    photos, clips = (
        ["data.annotations=labels.csv", "data.media=photos"],
        ["data.annotations=captions.csv", "data.media=clips"],
    )
    runs = ["vqa", *photos], ["vqa", *photos, "train.epochs=1"], ["caption", *clips], ["tags", *clips]
    follow([["vqa-ray", "run", *arguments] for arguments in runs], folder, env)
    follow([["vqa-ray", "extract", "vqa-resnet-lstm", *photos, "features.encoder=facebook/dinov2-small"]], folder, env)
    return folder, env


# The others' commands need a cluster, an installation or a benchmark's data, which other tests give them or cannot.
ELSEWHERE = "README.md", "cluster/README.md", "docs/clusters.md", "docs/install.md", "docs/results.md"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in ELSEWHERE and (runnable(page) or blocks(page, "python"))]
)
def test_a_pages_commands_run(trained, page, tmp_path, bucket):
    if any("relations" in words for words in runnable(page)):
        pytest.importorskip("en_core_web_sm", reason="needs spaCy's model; run make spacy-model")
    folder, env = (
        shutil.copytree(trained[0], tmp_path / "reader"),
        trained[1] | {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"]},
    )
    copy_folder(folder / "clips", bucket / "uploads")
    lines = [[word.replace("s3://bucket", str(bucket)) for word in words] for words in runnable(page)]
    assert all(follow(lines, folder, env))
    for code in blocks(page, "python"):
        subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, check=True)
