import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.commands import BIN
from vqa_ray.cli import app
from vqa_ray.errors import UserError
from vqa_ray.recipes import JOBS, SPACES, load_job
from vqa_ray.workspace import Workspace

DATA = ["data.format=msrvtt", "data.annotations=labels", "data.media=clips"]


def test_overrides_take_the_type_of_their_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = ["name=007", "train.learning_rate=1e-4", "promote=false", "data.media.train=a=b", "data.media.test=no"]
    job = load_job("caption", DATA + overrides)
    assert (job.name, job.train.learning_rate, job.promote) == ("007", 1e-4, False)
    assert job.data.media == {"train": tmp_path / "a=b", "test": tmp_path / "no"}


def test_null_is_no_value_only_where_a_key_can_have_none():
    job = load_job("caption", [*DATA, "name=null", "train.warmup_epochs=null"])
    assert (job.name, job.train.warmup_epochs) == ("null", None)


def test_a_job_file_is_named_after_itself(tmp_path):
    (path := tmp_path / "mine.yaml").write_bytes("task: vqa\r\nmodel:\r\n  heads: 2\r\n".encode("utf-8-sig"))
    job = load_job(str(path), DATA)
    assert (job.name, job.task, job.model.heads) == ("mine", "vqa", 2)


def test_a_job_files_values_stay_the_text_that_they_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """
    task: tags
    promote: no
    seed: 010
    tags: {stop_words: [no, on, 007, 1.50, None]}
    space:
      # ridge: 1
    decode.top: 3
    data: {annotations: 2024-01-31, media: 007, columns: {caption: No, split: ""}}
    """
    (path := tmp_path / "My job (2).YML").write_text(text)
    job = load_job(str(path))
    assert (job.name, job.promote, job.seed, job.decode.top, job.space.ridge) == ("My-job-2", False, 10, 3, (0.3,))
    assert job.tags.stop_words == ("no", "on", "007", "1.50", "None")
    assert (job.data.annotations.name, job.data.media.name) == ("2024-01-31", "007")
    assert (job.data.columns.caption, job.data.columns.split) == ("No", "")


def test_a_job_file_may_mix_nested_and_dotted_keys_and_have_any_name(tmp_path):
    text = "task: tags\ndata:\n  annotations.validation: a\n  media: b\n  columns.split:\n  columns.group: null\n"
    (path := tmp_path / "写真.yaml").write_text(text)
    job = load_job(str(path))
    assert (job.name, [*job.data.annotations]) == ("tags", ["val"])
    assert (job.data.columns.split, job.data.columns.group) == ("", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  width: 8\n  haeds: 2", ", line 4: unknown key model.haeds; did you mean model.heads?"),
        ("train:\n  learning_rate: 0,001", ", line 3: train.learning_rate=0,001: Input should be a valid number"),
        ("train:\n  epochs: 2\n  epochs: 3", ", line 4 is not valid YAML: epochs is given twice"),
        ("train: {epochs: 2}\ntrain.epochs: 3", ", line 2: train.epochs is given twice"),
        ("train:\n\tepochs: 2", ", line 3 is not valid YAML: while scanning for the next token found character '\\t'"),
        ("data.media: a\ndata: {media.train: b}", ", line 3: data.media is given twice"),
        ("train: &own {epochs: *own}", ", line 2 is not valid YAML: found unconstructable recursive node"),
        ("name: a\x1b", " holds the control character 0x1b"),
        ("train: 5", ", line 2: train holds keys, such as train.workers"),
        ("name: caf\xe9", " is not UTF-8 text"),
    ],
)
def test_a_fault_in_a_job_file_is_named_with_its_line(tmp_path, text, message):
    (path := tmp_path / "mine.yaml").write_bytes(f"task: vqa\n{text}\n".encode("latin-1"))
    with pytest.raises(UserError) as error:
        load_job(str(path), DATA)
    assert str(error.value).startswith(f"{path}{message}")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.head=2", "unknown key model.head; did you mean model.heads?"),
        ("trian.epochs=2", "unknown key trian.epochs; did you mean train.epochs?"),
        ("epochs=2", "unknown key epochs; did you mean train.epochs?"),
        ("train.epochs=0", "train.epochs=0: Input should be greater than 0"),
        ("train.learning_rate=nan", "train.learning_rate=nan"),
        ("model.heads=5", "heads (5) must divide width"),
        ("device=cuda", "'auto', 'cpu' or 'gpu'"),
        ("task=captions", "did you mean caption?"),
        ("data.media.tset=x", "unknown split tset; did you mean test?"),
        ("data.media=gs://bucket/clips", "data.media: gs:// is not supported"),
        ("data.media=s3://key:secret@bucket/clips", "data.media: write s3://bucket/prefix; credentials"),
        ("decode.n_best=200", "consensus gives 128; raise samples"),
        ("vocabulary.size=many", "vocabulary.size=many"),
        ("name=a/b", "name=a/b"),
        ("seed", "write KEY=VALUE"),
    ],
)
def test_a_wrong_override_is_named(override, message):
    with pytest.raises(UserError) as error:
        load_job("caption", [*DATA, override])
    assert message in str(error.value)


def test_a_wrong_or_incomplete_job_is_named():
    with pytest.raises(UserError, match="did you mean caption"):
        load_job("captoin")
    with pytest.raises(UserError, match=r"needs data\.annotations=… data\.media=…"):
        load_job("vqa", DATA[:1])


def test_a_job_takes_the_keys_of_its_architecture():
    for name, overrides, message in (
        ("vqa-resnet-lstm", ["model.heads=2"], "unknown key model.heads"),
        ("vqa", ["architecture=lstn"], "did you mean lstm"),
        (
            "vqa-multiple-choice",
            [f"use.{s}=false" for s in ("scene", "objects", "question", "captions")],
            "^use: every",
        ),
    ):
        with pytest.raises(UserError, match=message):
            load_job(name, [*DATA, *overrides])


def test_a_workspace_that_ray_would_delete_is_refused():
    with pytest.raises(UserError, match="absolute path"):
        Workspace.at("/tmp/ray/session/runtime_resources/working_dir_files/package/workspace")


def test_the_command_line_loads_no_heavy_library_to_parse():
    script = "import sys, vqa_ray.cli; print(*{'torch', 'ray', 'mlflow', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize(("arguments", "source"), [(["vqa"], JOBS), (["vqa", "--space"], SPACES), (["heads"], SPACES)])
def test_a_copy_is_whole_and_never_replaces_an_edited_one(tmp_path, monkeypatch, arguments, source):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, ["copy", *arguments]).exit_code == 0
    copy = tmp_path / f"{arguments[0]}.yaml"
    assert copy.read_bytes() == source.find(arguments[0]).read_bytes()
    copy.write_text("edited")
    assert "exists" in CliRunner().invoke(app, ["copy", *arguments]).stderr
    assert copy.read_text() == "edited"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("che", ["check"]),
        ("run vqa-v", ["vqa-vgg-lstm"]),
        ("run vqa-vgg-lstm seed=1 model.lstm_w", ["model.lstm_width="]),
        ("tune caption hea", ["heads"]),
        ("copy sam", ["sampling-period"]),
    ],
)
def test_bash_completes_commands_jobs_and_keys(typed, offered):
    script = CliRunner().invoke(app, prog_name="vqa-ray", env={"_VQA_RAY_COMPLETE": "source_bash"}).stdout
    press_tab = f"COMP_WORDS=(vqa-ray {typed}); COMP_CWORD={len(typed.split())}; _vqa_ray_completion {BIN / 'vqa-ray'}"
    shown = subprocess.check_output(["bash", "-c", f'{script}\n{press_tab}; echo "${{COMPREPLY[@]}}"'], text=True)
    assert shown.split() == offered
