"""Images, through Pillow."""

import struct
from importlib.util import find_spec
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from vqa_ray.errors import MediaError
from vqa_ray.media.colour import to_rgb
from vqa_ray.media.framing import Frames, Framing
from vqa_ray.media.limits import MAX_PIXELS, check_pixels
from vqa_ray.media.selection import uniform_indices

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
ANIMATIONS = {"PNG", "WEBP", "AVIF"}
"""In the other formats, further pictures are pages, previews or depth maps."""
HEIF_BRANDS = {b"mif1", b"msf1", b"heic", b"heix", b"avif", b"avis"}
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
HAS_RESIZER = bool(find_spec("cykooz_resizer"))

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone's.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # An editor's history can pass Pillow's 1 MB.


def open_image(content: bytes, most_pixels: int = MAX_PIXELS) -> Image.Image | None:
    """The image in `content`, not yet decoded, or None if it may be a video."""
    try:
        image = Image.open(BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        if not _is_heif(content):
            return None
        from pillow_heif import HeifImageFile  # Few jobs need it, and every decoder's start would wait for it.

        image = HeifImageFile(BytesIO(content))
    except Image.DecompressionBombError:
        raise MediaError(f"the picture is past the limit of {most_pixels:,} pixels") from None
    check_pixels(*image.size, most_pixels)
    return None if image.format == "GIF" and getattr(image, "is_animated", False) else image


def _is_heif(content: bytes) -> bool:
    """FFmpeg would take such a file, even a damaged one, for an MP4, and one of its tiles for the picture."""
    brands = content[8 : min(int.from_bytes(content[:4]), 256)]
    return content[4:8] == b"ftyp" and any(brands[at : at + 4] in HEIF_BRANDS for at in range(0, len(brands), 4))


def is_animation(image: Image.Image) -> bool:
    return image.format in ANIMATIONS and getattr(image, "is_animated", False)


def decode_animation(image: Image.Image, count: int, framing: Framing) -> Frames:
    """`count` evenly spaced frames [count, height, width, 3]."""
    shown = range(image.info.get("default_image", 0), getattr(image, "n_frames", 1))  # A PNG can start with a poster.
    wanted, found = [shown[index] for index in uniform_indices(len(shown), count)], {}
    for index in sorted({*wanted, shown[-1]}):  # The last shows whether the file is whole.
        image.seek(index)
        found[index] = decode(image, framing)
    return np.concatenate([found[index] for index in wanted])


def decode(image: Image.Image, framing: Framing, pixel_aspect: float = 1.0) -> Frames:
    """The upright picture [1, height, width, 3]."""
    if image.format != "HEIF":  # Its draft is the embedded thumbnail.
        image.draft("RGB", framing.scaled(*image.size))  # JPEG can decode straight to a half, a quarter or an eighth.
    image.load()
    picture = to_rgb(image)
    if (turn := UPRIGHT.get(_orientation(image))) is not None:
        picture = picture.transpose(turn)
    return framing.crop(_resized(picture, *framing.scaled(*picture.size, pixel_aspect), framing)[None])


def _orientation(image: Image.Image) -> int:
    """`exif_transpose` also rewrites the other tags, and fails on those that a camera wrote against the standard."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError, ValueError, struct.error:  # Damaged tags leave the picture whole.
        return 1


def _resized(image: Image.Image, width: int, height: int, framing: Framing) -> Frames:
    """With Pillow's filters, five times as fast. That library has no wheels for ARM Linux."""
    if framing.exact or not HAS_RESIZER:
        return np.asarray(image.resize((width, height), Image.Resampling[framing.interpolation]))
    from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    kind = {"BICUBIC": FilterType.catmull_rom, "BILINEAR": FilterType.bilinear}[framing.interpolation]
    source, resized = ImageData(*image.size, PixelType.U8x3, image.tobytes()), ImageData(width, height, PixelType.U8x3)
    Resizer().resize(source, resized, ResizeOptions(ResizeAlg.convolution(kind)))
    return np.frombuffer(resized.get_buffer(), np.uint8).reshape(height, width, 3)
