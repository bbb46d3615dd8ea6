import gc
from io import BytesIO

import av
import numpy as np
import pytest
from PIL import Image

from tests.footage import make_video, saved
from vqa_ray import media
from vqa_ray.config import ExactPicture, ImageFeatures
from vqa_ray.encoders.drawings import drawing
from vqa_ray.errors import MediaError
from vqa_ray.media import decord_video, video
from vqa_ray.media.files import media_files
from vqa_ray.media.framing import Framing
from vqa_ray.media.isolated import IsolatedDecoder
from vqa_ray.media.limits import WIDEST
from vqa_ray.media.selection import most_distinct, uniform_indices

RECIPES = {
    "h264, B-frame pyramid": ("mp4", "h264", {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}),
    "h264, open GOP": ("mp4", "h264", {"x264-params": "keyint=10:bframes=3:b-adapt=0:scenecut=0:open-gop=1"}),
    "h264, intra refresh": ("matroska", "h264", {"x264-params": "keyint=10:intra-refresh=1:bframes=0"}),
    "h264, B-frames in AVI": ("avi", "h264", {"x264-params": "keyint=12:bframes=2:b-adapt=0"}),
    "h264 in MPEG-TS": ("mpegts", "h264", {"g": "9"}),
    "hevc, open GOP": ("mp4", "hevc", {"x265-params": "keyint=10:open-gop=1:log-level=none"}),
    "hevc, two temporal layers": ("mp4", "hevc", {"x265-params": "keyint=20:temporal-layers=2:log-level=none"}),
    "hevc, three in Matroska": ("matroska", "hevc", {"x265-params": "keyint=24:temporal-layers=3:log-level=none"}),
    "vp9": ("webm", "libvpx-vp9", {"g": "15", "cpu-used": "8"}),
    "mpeg4, B-frames": ("mp4", "mpeg4", {"g": "10", "bf": "2"}),
    "mpeg2": ("mpeg", "mpeg2video", {"g": "10", "bf": "2"}),
}


def sequential(content, count):
    with av.open(BytesIO(content)) as container:
        frames = list(container.decode(max(container.streams.video, key=lambda stream: stream.cctx.width)))
    picked = [frames[int((part + 0.5) * len(frames) / count)] for part in range(count)]
    pictures = [frame.to_ndarray(format="rgb24", interpolation="BICUBIC") for frame in picked]
    return np.rot90(pictures, round(frames[0].rotation / 90), (1, 2))


@pytest.mark.parametrize("recipe", RECIPES)
def test_frames_equal_a_sequential_decode(recipe):
    content = make_video(*RECIPES[recipe])
    for count in 1, 2, 3, 5, 7, 16, 50, 64:
        np.testing.assert_array_equal(video.decode(content, count, Framing()), sequential(content, count))


@pytest.mark.parametrize("seed", range(12))
def test_frames_equal_a_sequential_decode_for_random_structures(seed):
    rng = np.random.default_rng(seed)
    gop, bframes, open_gop = rng.integers(2, 30), rng.integers(6), rng.integers(2)
    # Uneven gaps give a variable frame rate, and a start below zero gives an edit list.
    times = rng.integers(1, 4, rng.integers(10, 90)).cumsum() - rng.integers(8)
    options = {"x264-params": f"keyint={gop}:bframes={bframes}:b-adapt=0:open-gop={open_gop}"}
    content, count = make_video(options=options, times=times), int(rng.integers(1, 20))
    np.testing.assert_array_equal(video.decode(content, count, Framing()), sequential(content, count))


def test_real_videos_equal_a_sequential_decode(real_data):
    paths = media_files(real_data / "video" / "msrvtt-original")
    assert len(paths) == 7
    for content in (path.read_bytes() for path in paths):
        np.testing.assert_array_equal(video.decode(content, 6, Framing()), sequential(content, 6))


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_is_applied_as_decord_applies_it(degrees):
    pytest.importorskip("decord")
    content = make_video(rotation=degrees)
    ours = video.decode(content, 4, Framing())
    np.testing.assert_array_equal(ours, sequential(content, 4))
    assert ours.shape[1:3] == ((32, 64) if degrees == 180 else (64, 32))
    assert np.abs(ours.astype(int) - decord_video.decode(content, 4, Framing())).mean() < 1


@pytest.mark.parametrize("fit", ["stretch", "crop"])
def test_both_decoders_frame_a_clip_alike(fit):
    pytest.importorskip("decord")
    content = make_video()
    ours, theirs = (
        media.decode(content, ImageFeatures(frames=3, size=24, fit=fit, decoder=decoder)) for decoder in media.DECODERS
    )
    assert ours.shape == theirs.shape == (3, 24, 24, 3)
    assert np.corrcoef(ours.mean(3).ravel(), theirs.mean(3).ravel())[0, 1] > 0.95


def test_a_playlist_cannot_make_the_decoder_open_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(make_video())
    with pytest.raises(MediaError, match="known format"):
        media.decode(b"ffconcat version 1.0\nfile other.mp4\n", ImageFeatures())


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty"), (b"<html>Not found</html>", "known format"), (make_video()[:2000], "truncated")],
    ids=["empty", "text", "no index"],
)
def test_other_files_are_refused_with_the_reason(content, reason):
    with pytest.raises(MediaError, match=reason):
        media.decode(content, ImageFeatures())


@pytest.mark.parametrize("seed", range(8))
def test_a_picture_is_resized_as_pillow_resizes_it(seed):
    rng = np.random.default_rng(seed)
    size, name = int(rng.integers(16, 100)), ["bicubic", "bilinear"][seed % 2]
    picture = Image.fromarray(drawing(seed, 300)).resize(tuple(np.exp(rng.uniform(0, 7, 2)).astype(int)))
    (ours,) = media.decode(saved(picture, "PNG"), ImageFeatures(size=size, interpolation=name))
    (exact,) = media.decode(saved(picture, "PNG"), ExactPicture(size=size, interpolation=name))
    np.testing.assert_array_equal(exact, picture.resize((size, size), Image.Resampling[name.upper()]))
    assert abs(ours.astype(int) - exact).mean() < 0.35


@pytest.mark.parametrize(("recipe", "skips"), [("hevc, open GOP", True), ("hevc, three in Matroska", False)])
def test_hevc_frames_are_skipped_only_with_one_temporal_layer(recipe, skips):
    with av.open(BytesIO(make_video(*RECIPES[recipe]))) as container:
        assert video._marks_unreferenced(container.streams.video[0].cctx) == skips


def test_a_picture_past_the_pixel_limit_is_refused():
    with pytest.raises(MediaError, match="limit"):
        media.decode(saved(Image.new("1", (60000, 1)), "PNG"), ImageFeatures(fit="crop"))


def test_an_isolated_decoder_gives_the_same_frames_and_survives_its_deadline():
    video, picture, decoder = make_video(), ImageFeatures(frames=4), IsolatedDecoder(WIDEST)
    with pytest.raises(MediaError, match=r"past the limit of 0\.0001 s"):
        decoder(video, picture, 1e-4)
    with pytest.raises(MediaError, match="known format"):
        decoder(b"junk", picture, 60)
    assert decoder(video, picture, 60) == media.decode(video, picture).tobytes()
    process = decoder.process
    del decoder
    gc.collect()
    assert process.wait(60) == 0


def test_an_interrupted_decoder_never_gives_the_next_file_its_frames(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    red, blue = (saved(Image.new("RGB", (20, 20), colour), "PNG") for colour in ("red", "blue"))
    picture, decoder = ImageFeatures(size=16), IsolatedDecoder(WIDEST)
    monkeypatch.setattr(decoder.pipe, "poll", interrupt)
    with pytest.raises(KeyboardInterrupt):
        decoder(red, picture, 60)
    monkeypatch.undo()
    assert decoder(blue, picture, 60)[:3] == bytes([0, 0, 255])


def test_hidden_files_and_link_loops_are_passed_over(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in "sub/a.MP4", "b.jpg", "._b.jpg", "notes.txt":
        (tmp_path / name).touch()
    (tmp_path / "sub" / "up").symlink_to(tmp_path)
    assert media_files(tmp_path) == [tmp_path / "b.jpg", tmp_path / "sub" / "a.MP4"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_keyframes_are_the_nearest_to_the_uniform_frames(recipe):
    content = make_video(*RECIPES[recipe])
    with av.open(BytesIO(content)) as container:
        marked = np.array([index for index, frame in enumerate(container.decode(video=0)) if frame.key_frame])
    everything, ours = sequential(content, 50), video.decode(content, 8, Framing(), keyframes=True)
    taken = np.array([[(frame == other).all() for other in everything].index(True) for frame in ours])
    gaps = abs(marked - np.array(uniform_indices(50, 8))[:, None]).min(1)
    assert (abs(taken - uniform_indices(50, 8)) <= gaps + 4).all()  # A packet can come before up to 4 B-frames.
    assert set(taken) <= set(marked) or "intra refresh" in recipe  # Its keyframes are not whole pictures.


def test_both_decoders_take_the_same_keyframes():
    pytest.importorskip("decord")
    content = make_video(options={"x264-params": "keyint=12:bframes=0:scenecut=0"})
    ours, theirs = (decoder.decode(content, 6, Framing(), keyframes=True) for decoder in (video, decord_video))
    assert abs(ours.astype(int) - theirs).mean() < 2


@pytest.mark.parametrize("seed", range(5))
def test_the_most_distinct_frames_show_every_scene_in_order(seed):
    rng = np.random.default_rng(seed)
    scenes = np.repeat(np.arange(4), rng.integers(1, 15, 4))
    frames = rng.permutation([20, 90, 160, 230])[scenes, None, None, None] + rng.integers(
        9, size=(len(scenes), 50, 50, 3)
    )
    frames[:, 0, 0, 0] = scenes
    assert most_distinct(frames.astype(np.uint8), 4)[:, 0, 0, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("selection", ["keyframes", "distinct"])
@pytest.mark.parametrize("frames", [1, 50])
def test_every_selection_gives_the_frames_asked_for(selection, frames):
    settings = ImageFeatures(frames=4, size=16, selection=selection)
    assert media.decode(make_video(frames=frames), settings).shape == (4, 16, 16, 3)
