"""Still images, through Pillow."""

from importlib.util import find_spec
from io import BytesIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from vqa_ray.errors import MediaError
from vqa_ray.media.framing import Frames, Framing
from vqa_ray.media.limits import MAX_PIXELS, check_pixels

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
HAS_RESIZER = bool(find_spec("cykooz_resizer"))

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone's.


def open_still(content: bytes, most_pixels: int = MAX_PIXELS) -> Image.Image | None:
    """The image in `content`, not yet decoded, or None if it may be a video."""
    try:
        image = Image.open(BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError:
        raise MediaError(f"the picture is past the limit of {most_pixels:,} pixels") from None
    check_pixels(*image.size, most_pixels)
    return None if image.format == "GIF" and getattr(image, "is_animated", False) else image


def decode(image: Image.Image, framing: Framing) -> Frames:
    # JPEG can decode straight to a half, a quarter or an eighth of its size.
    image.draft("RGB", framing.scaled(*image.size))
    ImageOps.exif_transpose(image, in_place=True)
    return framing.crop(_resized(_to_rgb(image), framing)[None])


def _resized(image: Image.Image, framing: Framing) -> Frames:
    """With Pillow's filters, five times as fast. That library has no wheels for ARM Linux."""
    (width, height), interpolation = framing.scaled(*image.size), framing.interpolation
    if framing.exact or not HAS_RESIZER:
        return np.asarray(image.resize((width, height), Image.Resampling[interpolation]))
    from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    kind = {"BICUBIC": FilterType.catmull_rom, "BILINEAR": FilterType.bilinear}[interpolation]
    source, resized = ImageData(*image.size, PixelType.U8x3, image.tobytes()), ImageData(width, height, PixelType.U8x3)
    Resizer().resize(source, resized, ResizeOptions(ResizeAlg.convolution(kind)))
    return np.frombuffer(resized.get_buffer(), np.uint8).reshape(height, width, 3)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` would clip these to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
