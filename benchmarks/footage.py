"""Inputs of other sizes and codecs, made once from given ones by the ffmpeg program, with its encoders' defaults."""

import subprocess
from itertools import cycle, islice, product
from pathlib import Path

from PIL import Image

from vqa_ray.encoders.drawings import drawing
from vqa_ray.features.keys import content_key
from vqa_ray.media.files import media_files

SIZES = {"240p": "320:240", "720p": "1280:720", "1080p": "1920:1080"}
CODECS = {
    "H.264": ("mp4", "-c:v libx264"),
    "HEVC": ("mp4", "-c:v libx265 -x265-params log-level=error"),
    "VP9": ("webm", "-c:v libvpx-vp9 -cpu-used 4 -row-mt 1"),  # Its default speed would take an hour.
}
CAMERA, TILE = (4000, 3000), (500, 375)


def drawn_photos(folder: Path) -> Path:
    (folder := folder / "drawn-photos").mkdir(exist_ok=True)
    for seed in range(100):
        Image.fromarray(drawing(seed, 640)[:480]).save(folder / f"{seed}.jpg", quality=95)
    return folder


def drawn_clips(folder: Path) -> Path:
    """Each pans over a drawing."""
    photos = media_files(drawn_photos(folder))[:7]
    (folder := folder / "drawn-clips").mkdir(exist_ok=True)
    for photo in photos:
        _ffmpeg(
            photo,
            "-t 14 -vf loop=-1:1,setpts=N/25/TB,crop=320:240:20*t:10*t,format=yuv420p",
            folder / f"{photo.stem}.mp4",
        )
    return folder


def clips(originals: Path, folder: Path) -> dict[str, Path]:
    """By size, codec and length. The codecs and sizes take the `originals` in turn."""
    made, folder = {}, _own(folder, originals)
    for (size, codec), original in zip(product(SIZES, CODECS), cycle(media_files(originals)), strict=False):
        suffix, options = CODECS[codec]
        short, long = (folder / f"{size}-{codec}-{length}.{suffix}" for length in ("short", "long"))
        _ffmpeg(original, f"-t 10 -an -r 30 -vf scale={SIZES[size]},setsar=1 {options}", short)
        _ffmpeg(short, "-t 600 -c copy", long)
        made |= {f"{size}, {codec}, 10 s": short, f"{size}, {codec}, 10 min": long}
    return made


def large_photos(photos: Path, folder: Path, count: int = 6) -> list[Path]:
    """Mosaics of 12 megapixels: an enlarged photo would have far less detail than a camera's."""
    tiles, paths = cycle(media_files(photos)), [_own(folder, photos) / f"{number}.jpg" for number in range(count)]
    corners = list(product(range(0, CAMERA[0], TILE[0]), range(0, CAMERA[1], TILE[1])))
    for path in [path for path in paths if not path.exists()]:
        mosaic = Image.new("RGB", CAMERA)
        for corner, tile in zip(corners, islice(tiles, len(corners)), strict=True):
            mosaic.paste(Image.open(tile).resize(TILE), corner)
        mosaic.save(path, quality=90)
    return paths


def distinct_copies(originals: Path, folder: Path, count: int) -> list[Path]:
    """Files that differ in some bytes that decoders ignore, so that the feature store takes none for another."""
    folder.mkdir(parents=True, exist_ok=True)
    copies = []
    for number, original in zip(range(count), cycle(media_files(originals)), strict=False):
        copies.append(folder / f"{number:012}{original.suffix}")
        copies[-1].write_bytes(marked(original, number.to_bytes(8)))
    return copies


def marked(original: Path, mark: bytes) -> bytes:
    """The file, and then an MP4 `free` box that holds the eight bytes of `mark`."""
    return original.read_bytes() + b"\0\0\0\x10free" + mark


def _own(folder: Path, originals: Path) -> Path:
    """So that what was made of other files is never taken for these."""
    (own := folder / content_key(bytes(originals.resolve()))[:12]).mkdir(exist_ok=True)
    return own


def _ffmpeg(looped: Path, options: str, made: Path) -> None:
    if not made.exists():
        partial = made.with_stem(".partial")
        command = ["ffmpeg", "-y", "-v", "error", "-stream_loop", "-1", "-i", looped, *options.split(), partial]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        partial.rename(made)
