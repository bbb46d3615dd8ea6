"""Pictures and videos made for a test, and the ffmpeg program as an independent judge of them."""

import shutil
import subprocess
from fractions import Fraction
from io import BytesIO

import av
import numpy as np
import pytest

COLOURS = np.array(
    [[(200, 40, 40), (40, 180, 60), (50, 60, 200)], [(220, 200, 50), (255, 255, 255), (30, 30, 30)]], np.uint8
)
CARD = COLOURS.repeat(32, 0).repeat(32, 1)
"""No turn or flip leaves it the same."""


def make_video(container="mp4", codec="h264", options=None, frames=50, times=None, rotation=0, muxer=None):
    """A texture that slides, so that no two frames are alike and each is predicted from others."""
    texture = np.kron(
        np.random.default_rng(0).integers(256, size=(8, 100, 3), dtype=np.uint8), np.ones((4, 4, 1), np.uint8)
    )
    file = BytesIO()
    with av.open(file, "w", container, options=muxer or {}) as output:
        stream = output.add_stream(codec, rate=25, width=64, height=32, options=options or {})
        if rotation:
            stream.set_display_rotation(rotation)
        for index, time in enumerate(range(frames) if times is None else times):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(texture[:, 2 * index : 2 * index + 64]))
            frame.pts, frame.time_base = int(time), Fraction(1, 25)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def saved(image, kind, **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program on the PATH")
    command = ["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def shown(path, height, width, *options):
    """Every frame [count, height, width, 3] as the ffmpeg program shows it."""
    raw = ffmpeg("-i", path, *options, "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)


def assert_alike(ours, theirs, levels=2.0):
    """Each frame, in the mean."""
    assert ours.shape == theirs.shape
    assert abs(ours.astype(int) - theirs).mean((-3, -2, -1)).max() <= levels
