"""Draws small data sets of coloured shapes, saved as MSR-VTT and DAQUAR are."""

import json
from itertools import product
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

SIZE = 128
CLIP_FRAMES = 16
COLOURS = {"red": (220, 40, 40), "green": (40, 170, 60), "blue": (40, 80, 220), "yellow": (240, 210, 30)}
SHAPES = ("circle", "square", "triangle")
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
SIDES = {"left": 0.25, "right": 0.75}
CAPTIONS = (
    "a {colour} {shape} moves {direction}",
    "a {colour} {shape} is moving {direction}",
    "the {colour} {shape} slides {direction}",
    "a {colour} {shape} moves {direction} across the screen",
)


def draw_clips(folder: Path, count: int, seed: int = 0) -> None:
    """`count` clips of one moving shape in `folder`/videos, and their captions in `videodatainfo.json`."""
    rng = np.random.default_rng(seed)
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    scenes = list(product(COLOURS, SHAPES, DIRECTIONS))
    videos, sentences = [], []
    for number in range(count):
        colour, shape, direction = scenes[rng.integers(len(scenes))]
        background, radius, middle = _background(rng), rng.uniform(16, 22), rng.uniform(0.42, 0.58, 2)
        centres = middle + np.outer(np.linspace(-0.3, 0.3, CLIP_FRAMES), DIRECTIONS[direction])
        frames = [_draw(background.copy(), shape, colour, centre, radius) for centre in centres]
        _save_clip(frames, folder / "videos" / f"video{number}.mp4")
        videos.append({"video_id": f"video{number}", "split": "test" if number % 6 == 0 else "train"})
        captions = (text.format(colour=colour, shape=shape, direction=direction) for text in CAPTIONS)
        sentences += [{"video_id": f"video{number}", "caption": caption} for caption in captions]
    (folder / "videodatainfo.json").write_text(json.dumps({"videos": videos, "sentences": sentences}))


def draw_images(folder: Path, count: int, seed: int = 0) -> None:
    """`count` images of two shapes in `folder`/images, and their questions in `qa.{train,test}.txt`."""
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    lines: dict[str, list[str]] = {"train": [], "test": []}
    for number in range(count):
        image = _background(rng)
        for (side, x), shape in zip(SIDES.items(), rng.permutation(SHAPES), strict=False):
            colour = rng.choice(list(COLOURS))
            _draw(image, shape, colour, np.array([x, rng.uniform(0.25, 0.75)]), rng.uniform(18, 26))
            for question, answer in (
                (f"what shape is on the {side}", shape),
                (f"what colour is the {shape}", colour),
            ):
                lines["test" if number % 6 == 0 else "train"] += [
                    f"{question} in the image{number} ?",
                    answer,
                ]
        image.save(folder / "images" / f"image{number}.jpg", quality=90)
    for split, text in lines.items():
        (folder / f"qa.{split}.txt").write_text("\n".join(text) + "\n")


def _background(rng: np.random.Generator) -> Image.Image:
    return Image.new("RGB", (SIZE, SIZE), tuple(rng.integers(205, 245) + rng.integers(10, size=3)))


def _draw(image: Image.Image, shape: str, colour: str, centre: np.ndarray, radius: float) -> Image.Image:
    pen, (x, y) = ImageDraw.Draw(image), (centre * SIZE).tolist()
    if shape == "circle":
        pen.circle((x, y), radius, COLOURS[colour])
    else:
        pen.regular_polygon((x, y, 1.2 * radius), 4 if shape == "square" else 3, fill=COLOURS[colour])
    return image


def _save_clip(frames: list[Image.Image], path: Path) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", rate=8, width=SIZE, height=SIZE, options={"threads": "1", "qp": "20"})
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
