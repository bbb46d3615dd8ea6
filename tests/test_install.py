"""The program as it is installed, away from the checkout."""

import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import venv
from zipfile import ZipFile

import pytest
import transformers

from tests.commands import BIN
from tests.manual import ROOT, commands, follow, runnable, write_own_data
from tests.toys import TINY
from vqa_ray.recipes import JOBS, SPACES, load_job


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, as pip and uv would."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [BIN / "uv", "build", "-q", "--no-build-isolation", "-p", sys.executable, "-o", folder, ROOT], check=True
    )
    (built,) = folder.glob("*.whl")
    return built


def activated(folder):
    venv.create(folder, with_pip=False, symlinks=True)
    others = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return others | {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{os.defpath}"}


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """An environment with the wheel, which borrows this one's libraries but not its link to the checkout."""
    env = activated(folder := tmp_path_factory.mktemp("venv"))
    subprocess.run([BIN / "uv", "pip", "install", "-q", "--no-deps", "--offline", wheel], env=env, check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return env


def stand_in_hub(toys, folder):
    """A cache with tiny random encoders under the `vqa` job's names."""
    job, text = (
        load_job("vqa", ["data.annotations=.", "data.media=."]),
        transformers.AutoConfig.from_pretrained(toys.root / "siglip").text_config,
    )
    towers = transformers.SiglipConfig(
        text_config=text.to_dict(), vision_config={"image_size": 224, "patch_size": 32, **TINY}
    )
    for name, source in (job.question.encoder, "bert"), (job.features.encoder, "siglip"):
        repository = folder / "hub" / f"models--{name.replace('/', '--')}"
        snapshot = shutil.copytree(toys.root / source, repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(snapshot.name)
    transformers.SiglipModel(towers).save_pretrained(snapshot)
    return {"HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    sources = [path for path in (ROOT / "vqa_ray").rglob("*.*") if "__pycache__" not in path.parts]
    expected = {path.relative_to(ROOT).as_posix() for path in sources}
    expected |= {f"vqa_ray/{kind.folder.name}/{name}.yaml" for kind in (JOBS, SPACES) for name in kind.shipped}
    assert {name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_wheels_jobs_and_spaces_are_found_by_name(installed, tmp_path):
    lines = (
        "vqa-ray tune caption-videomae study --dry-run",
        "vqa-ray copy tags",
        "python -c 'import vqa_ray; print(vqa_ray)'",
    )
    plan, _, module = follow(map(shlex.split, lines), tmp_path, installed)
    assert "trials: 192" in plan
    assert (tmp_path / "tags.yaml").read_bytes() == JOBS.find("tags").read_bytes()
    assert installed["VIRTUAL_ENV"] in module


def test_the_readme_takes_photos_and_a_spreadsheet_to_a_served_model(installed, toys, tmp_path):
    rows = write_own_data(toys, folder := tmp_path / "my project")
    checked, trained, answered = follow(runnable("README.md"), folder, installed | stand_in_hub(toys, tmp_path))
    assert "media features: 0 stored, 96 to encode" in checked
    assert "promoted to champion" in trained
    assert json.loads(answered)["model"] == "vqa/1"
    assert json.loads(answered)["answer"] in {answer for *_, answer in rows}


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["aarch64-apple-darwin", "aarch64-manylinux_2_28"])
def test_every_dependency_has_a_wheel_for_arm(platform):
    python = (ROOT / ".python-version").read_text().strip()
    options = "--python-version", python, "--python-platform", platform, "--only-binary=:all:"
    env = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    pins = subprocess.check_output(
        [BIN / "uv", "pip", "compile", "-q", ROOT / "pyproject.toml", *options], env=env, text=True
    )
    assert {"ray", "torch", "av", "pillow-heif"} <= set(re.findall(r"^([\w-]+)==", pins, re.MULTILINE))


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_each_way_to_install_runs_the_demo_once_the_clone_is_gone(installer, tmp_path):
    """Only the first way downloads the dependencies, which is 7 GB."""
    env = activated(tmp_path / "venv")
    subprocess.run(["python", "-m", "ensurepip", "--default-pip"], env=env, check=True)
    ways = [" ".join(words) for words in commands("docs/install.md") if words[0] == "pip"]
    for number, way in enumerate(reversed(ways)):
        subprocess.run(["git", "clone", "-q", ROOT, clone := tmp_path / "clone"], check=True)
        way = way.replace("pip install", f"{BIN / 'uv'} pip install") if installer == "uv" else way
        subprocess.run(way, shell=True, cwd=clone, env=env, check=True)
        shutil.rmtree(clone)
        (folder := tmp_path / f"elsewhere{number}").mkdir()
        (printed,) = follow([["vqa-ray", "demo", "--json"]], folder, env)
        assert all(task["run"]["beats_controls"] for task in json.loads(printed)["tasks"].values())
        subprocess.run(["pip", "uninstall", "-qy", "vqa-ray"], env=env, check=True)
    shutil.rmtree(tmp_path / "venv")
