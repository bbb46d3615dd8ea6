"""Encoders from a hub on loopback, which sometimes fails, and from folders that are not whole."""

import hashlib
import json
import shutil
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from unittest.mock import Mock

import pytest
import timm
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file

from tests.toys import TINY
from vqa_ray.config import ImageFeatures, TextFeatures
from vqa_ray.encoders import load_encoder
from vqa_ray.encoders.weights import pin
from vqa_ray.errors import StorageError, UserError

REFUSALS = {"gated": "GatedRepo", "missing": "RepoNotFound"}


class Hub(BaseHTTPRequestHandler):
    """Gives its server's `folder` as any repository. The owner's name says what goes wrong."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, owner, *_, revision, name = self.path.split("/")
        file, commit = self.server.folder / name, hashlib.sha1(bytes(self.server.folder)).hexdigest()
        status, fault, content = 200, "", b""
        if owner in REFUSALS:
            status, fault = 401, REFUSALS[owner]
        elif revision not in ("main", commit):
            status, fault = 404, "RevisionNotFound"
        elif not file.is_file():
            status, fault = 404, "EntryNotFound"
        else:
            content = file.read_bytes()
        self.send_response(status)
        headers = {"X-Error-Code": fault, "X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
        for header in (headers | {"Content-Length": len(content)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET" and not (owner == "cut" and name == "model.safetensors"):
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def folder(toys, tmp_path):
    return shutil.copytree(toys.root / "vit", tmp_path / "vit")


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, url = folder, [], f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.file_download.time", Mock(wraps=time, sleep=Mock()))
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def load(name, kind=ImageFeatures):
    return load_encoder(kind(encoder=str(name)), pin(str(name)), False, "float32")


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_download_is_announced_once_and_asks_for_files_alone(hub, folder, capsys, file):
    if file == "pytorch_model.bin":
        torch.save(load_file(folder / "model.safetensors"), folder / file)
        (folder / "model.safetensors").unlink()
    load("owner/model")
    load("owner/model")
    assert all("/resolve/" in path for path in hub.requests)
    assert capsys.readouterr().err.count("its first use downloads it") == 1


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("gated/model", UserError, "is gated; .* HF_TOKEN"),
        ("missing/model", UserError, "is not a folder or a model on the hub"),
        ("owner/model@v9", UserError, "has no revision v9"),
        ("cut/model", StorageError, "cannot be downloaded: peer closed connection"),
    ],
)
def test_a_download_fails_with_its_cause(hub, name, kind, message):
    with pytest.raises(kind, match=message):
        load(name)


def test_offline_the_missing_weights_are_not_blamed_on_the_repository(hub, monkeypatch):
    pin("owner/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(StorageError, match="offline mode is enabled"):
        load("owner/model")


def test_weights_that_are_damaged_or_do_not_fit_are_an_error(folder, tmp_path):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 64}))
    with pytest.raises(UserError, match=r"does not fit the weights .*\.bias"):
        load(folder)
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path / "timm", safe_serialization=True)
    for own in folder, tmp_path / "timm":
        (own / "model.safetensors").write_text("What git leaves without LFS")
        with pytest.raises(UserError, match=r"cannot be loaded: .* header"):
            load(own)


def test_a_text_encoder_needs_its_tokenizer_and_nothing_but_text(tmp_path):
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **TINY)).save_pretrained(tmp_path / "bert")
    with pytest.raises(UserError, match="has no tokenizer"):
        load(tmp_path / "bert", TextFeatures)
    config = transformers.T5Config(vocab_size=9, d_model=8, d_ff=8, num_layers=1)
    transformers.T5Model(config).save_pretrained(tmp_path / "t5")
    with pytest.raises(UserError, match="not a text encoder"):
        load(tmp_path / "t5", TextFeatures)


def test_a_text_of_no_tokens_has_features(tmp_path):
    config = transformers.GPT2Config(vocab_size=3, n_positions=16, n_embd=8, n_layer=1, n_head=1)
    transformers.GPT2Model(config).save_pretrained(tmp_path)
    transformers.GPT2Tokenizer({"a": 0, "b": 1, "<|endoftext|>": 2}, []).save_pretrained(tmp_path)
    assert [len(tokens) for tokens in load(tmp_path, TextFeatures)([b"", b"ab", b"a" * 99])] == [1, 2, 14]
