"""The endpoints' guards, in this process."""

import socket

import pytest
from fastapi.testclient import TestClient

from vqa_ray import display
from vqa_ray.errors import UserError
from vqa_ray.serving import api
from vqa_ray.serving.server import serve_until_stopped


def test_a_token_guards_all_but_the_health_check():
    client = TestClient(api.build_api({}, token="secret"))
    assert client.get("/healthz").status_code == 200
    assert client.get("/models").status_code == 401
    assert client.post("/caption", files={"file": b"x"}, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert client.get("/models", headers={"Authorization": "Bearer secret"}).json() == {"models": {}}


def test_an_upload_past_the_limit_and_an_unserved_task_are_refused(monkeypatch):
    monkeypatch.setattr(api, "MAX_UPLOAD_BYTES", 1000)
    client = TestClient(api.build_api({}))
    assert client.post("/caption", files={"file": bytes(2000)}).status_code == 413
    assert client.post("/caption", files={"file": b"x"}).json() == {"detail": "no caption model is served"}


def test_an_open_address_or_a_taken_port_is_refused_before_ray_starts(workspace):
    with pytest.raises(UserError, match="set a bearer token"):
        serve_until_stopped(workspace, [], "0.0.0.0", 8000, print)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="already in use"):
        serve_until_stopped(workspace, [], *taken.getsockname(), print)


def test_users_text_is_printed_as_text(capsys):
    prediction = {"media": "[red]a[/red]\x1b[2J:smile:.mp4", "caption": "[/b] café"}
    display.predictions({"model": "m/1", "predictions": [prediction], "failures": []})
    assert capsys.readouterr().out.splitlines()[1] == "[red]a[/red]\\x1b[2J:smile:.mp4: [/b] café"
