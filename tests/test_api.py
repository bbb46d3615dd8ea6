"""The endpoints' answers and refusals, in this process."""

import select
import socket
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from threading import Event

import mlflow
import pandas as pd
import pytest
from PIL import Image

from tests.servers import QUESTION, in_process, nearly
from tests.test_media import make_video, saved
from vqa_ray import UserError, display, load_model
from vqa_ray.serving.server import serve_until_stopped
from vqa_ray.serving.settings import MIB, Settings, parse_settings
from vqa_ray.tracking.registry import Registry

TIGHT = "upload_mib=1", "image_pixels=1000000", "frame_pixels=20000", "video_seconds=3", "texts=3", "requests=4"


@pytest.fixture(scope="module")
def client(registered):
    with in_process(registered) as client:
        yield client


@pytest.fixture(scope="module")
def tight(registered):
    with in_process(registered, *(f"limits.{limit}" for limit in TIGHT)) as client:
        yield client


def refusal(response):
    return f"{response.status_code} {response.json()['detail']}"


def test_the_endpoint_the_python_api_and_pyfunc_agree(client, registered, toys):
    asked = [(toys.image(number // 2), question) for number, question in enumerate([QUESTION, "what shape?"] * 8)]
    model = load_model("vqa", registered.root)
    expected = [model.predict(*pair) for pair in asked]
    assert len({prediction["answer"] for prediction in expected}) > 2
    assert model.predict(toys.root / "vqa" / "images" / "image0.jpg", QUESTION) == expected[0]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda pair: client.ask(*pair).json(), asked)) == nearly(expected)

    pyfunc = mlflow.pyfunc.load_model(Registry(registered).resolve("vqa").source)
    rows = pd.DataFrame(asked, columns=["media", "question"])
    assert [row | {"model": "vqa/1"} for row in pyfunc.predict(rows)] == nearly(expected)
    with pytest.raises(UserError, match="bytes"):
        pyfunc.predict([{"media": str(toys.root / "vqa" / "images" / "image0.jpg"), "question": QUESTION}])
    assert client.upload("caption", toys.clip(0)).json() == load_model("caption", registered.root).predict(toys.clip(0))


def test_a_file_is_encoded_once_for_all_questions_and_all_models_with_its_encoder(registered, toys):
    with in_process(registered, "vqa/1", "vqa/2", "caption") as client:
        for model, question in ("vqa/1", QUESTION), ("vqa/1", "what shape?"), ("vqa/2", QUESTION):
            assert client.ask(toys.image(0), question, model=model).json()["model"] == model
        assert client.get("/models").json()["cache"] | {"bytes": 0} == {"hits": 2, "misses": 1, "bytes": 0}
        first, second, caption = (entry.model.predictor.encoders for entry in client.lineup.entries)
        assert (first["media"], first["question"]) == (second["media"], second["question"])
        assert caption["media"] is not first["media"]
        assert caption["media"].backbone is first["media"].backbone


def test_every_awkward_file_gets_a_caption_or_a_reason(client, real_data):
    files = sorted((real_data / "video" / "awkward").glob("*/*"))
    responses = {file.name: client.upload("caption", file.read_bytes()) for file in files}
    assert refusal(responses.pop("nasa_13013.mp4.audio.mp3")).startswith("422 not an image or video")
    assert [name for name, response in responses.items() if not response.json().get("caption")] == []
    assert len(responses) >= 16


def test_no_request_makes_the_server_open_a_path_or_a_url(client, toys):
    clip = toys.root / "caption" / "videos" / "video0.mp4"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/video.ts"
        for target in clip, f"file://{clip}", url:
            assert "no path or URL is opened" in refusal(client.post("/caption", data={"file": str(target)}))
            assert "no path or URL is opened" in refusal(client.post("/caption", json={"file": str(target)}))
            for name, text in (
                ("a.m3u8", f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"),
                ("a.mp4", f"ffconcat version 1.0\nfile '{target}'\n"),
                (str(target), str(target)),
            ):
                assert refusal(client.upload("caption", (name, text.encode()))).startswith("422 not an image or video")
        assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("content", "fields", "expected"),
    [
        (bytes(MIB), {}, "413 the request is past the limit of 1 MiB"),
        (saved(Image.new("1", (2000, 1000)), "PNG"), {}, "422 2000x1000 is past the limit of 1,000,000 pixels"),
        (make_video(frames=100), {}, "422 a duration of 4 s is past the limit of 3 s"),
        (b"", {}, "422 the file is empty"),
        (b"x", {"question": "why " * 1000}, "422 a question, choice or caption is past the limit of 2000"),
        (b"x", {"question": " "}, "422 a vqa model needs a question"),
        (b"x", {"choices": list("abcd")}, "422 there are more than 3 choices"),
        (b"x", {"choices": "[a, b]"}, "422 a field in brackets must be a JSON list"),
        (b"x", {"choices": "red, blue"}, "422 there is only one choice"),
        (b"x", {"model": "vqb"}, "404 vqb is not served for vqa; did you mean vqa?"),
        (b"x", {"model": "caption"}, "404 caption is not served for vqa"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(tight, content, fields, expected):
    assert refusal(tight.ask(content, **fields)).startswith(expected)


def test_a_body_with_no_length_and_a_videos_frames_have_limits_too(tight):
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    chunked = {"content": iter([head, bytes(2 * MIB)]), "headers": {"Content-Type": "multipart/form-data; boundary=b"}}
    assert tight.post("/caption", **chunked).status_code == 413
    frames = [Image.new("L", (200, 200), shade) for shade in (0, 255)]
    frames[0].save(animated := BytesIO(), "GIF", save_all=True, append_images=frames[1:])
    assert refusal(tight.upload("caption", animated.getvalue())) == "422 200x200 is past the limit of 20,000 pixels"


@pytest.mark.parametrize(("size", "admitted"), [(10, 4), (MIB - 1000, 2)])
def test_past_its_requests_or_bytes_a_replica_says_when_to_retry(tight, toys, monkeypatch, size, admitted):
    release = Event()

    def stalled(picture, files):
        release.wait()
        raise UserError("released")

    with ThreadPoolExecutor(6) as pool, monkeypatch.context() as patch:
        patch.setattr(tight.engine, "_decode", stalled)
        clients = [pool.submit(tight.upload, "caption", bytes([number]) * size) for number in range(6)]
        while sum(client.done() for client in clients) < 6 - admitted:
            release.wait(0.01)
        assert (tight.get("/healthz").status_code, tight.get("/models").status_code) == (200, 200)
        release.set()
    outcomes = sorted((client.result().status_code, client.result().headers.get("Retry-After")) for client in clients)
    assert outcomes == [(422, None)] * admitted + [(503, "1")] * (6 - admitted)
    assert tight.ask(toys.image(0)).status_code == 200


def test_a_token_guards_all_that_tells_of_the_models(registered, toys):
    with in_process(registered, "vqa", token="secret") as client:
        for path in "/", "/healthz", "/docs", "/openapi.json", "/static/page/page.js":
            assert client.get(path).status_code == 200
        for header in "", "secret", "Bearer wrong", "Bearer secre", "Basic secret":
            client.headers["Authorization"] = header
            responses = client.get("/models"), client.get("/search?q=red"), client.ask(toys.image(0))
            assert {response.status_code for response in responses} == {401}
        client.headers.update({"Authorization": "Bearer secret", "Host": "models.example"})
        assert client.ask(toys.image(0)).status_code == 200
        assert client.upload("caption", toys.clip(0)).json() == {"detail": "no caption model is served"}


def test_without_a_token_or_a_proxy_only_loopback_names_are_answered(client, registered):
    for host, status in ("localhost:8000", 200), ("[::1]:8000", 200), ("models.example", 403), ("a{b.example", 403):
        assert client.get("/models", headers={"Host": host}).status_code == status
    with in_process(registered, "vqa", behind_proxy=True) as guarded:
        assert guarded.get("/models", headers={"Host": "models.example"}).status_code == 200


def test_the_schema_has_each_key_that_is_answered(client, toys):
    schema = client.get("/openapi.json").json()
    for method, path, response in (
        ("post", "/vqa", client.ask(toys.image(0))),
        ("post", "/caption", client.upload("caption", toys.clip(0))),
        ("post", "/tags", client.upload("tags", toys.image(0))),
        ("get", "/search", client.get("/search?q=red")),
        ("get", "/models", client.get("/models")),
    ):
        name = schema["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
        described = schema["components"]["schemas"][name.rpartition("/")[2]]
        assert set(described["required"]) <= response.json().keys() <= described["properties"].keys()


def test_what_cannot_be_served_is_refused_before_ray_starts(registered, workspace):
    settings = Settings(workspace=str(registered.root))
    with pytest.raises(UserError, match=r"set a bearer token .* or say --behind-proxy"):
        serve_until_stopped(settings, "0.0.0.0", 8000, print)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="already in use"):
        serve_until_stopped(settings, *taken.getsockname(), print)
    with pytest.raises(UserError, match=r"did you mean limits\.upload_mib"):
        parse_settings(["limits.upload_mb=3"], workspace, False)


def test_users_text_is_printed_as_text(capsys):
    prediction = {"media": "[red]a[/red]\x1b[2J:smile:.mp4", "caption": "[/b] café"}
    display.predictions({"model": "m/1", "predictions": [prediction], "failures": []})
    assert capsys.readouterr().out.splitlines()[1] == "[red]a[/red]\\x1b[2J:smile:.mp4: [/b] café"
