"""A picture's samples, of any depth and in any mode, as 8-bit RGB."""

from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageCms

FULL_SCALES = 1, 255, 65535
WHITE_IS_ZERO = 0


def to_rgb(image: Image.Image) -> Image.Image:
    """On white. An RGB profile is ignored, as it is where encoders are trained; inks mean little without theirs."""
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # Viewers too ignore one that is damaged or of another mode.
            return ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply(image)
    if image.mode[0] in "IF":  # `convert` would clip these to white.
        image = _eight_bits(image)
    if isinstance(clear := image.info.get("transparency"), tuple) and max(clear) > 255:
        image.info["transparency"] = tuple(level >> 8 for level in clear)  # Pillow shortens only the samples.
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    samples, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        (bits,) = tags.get(ExifTags.Base.BitsPerSample, [16])
        grey = samples >> bits - 8
    else:  # Floats and 32-bit integers declare no white, and filters overshoot the one that was meant.
        peak = samples.max(where=np.isfinite(samples), initial=0)
        white = next((scale for scale in FULL_SCALES if peak < 2 * scale), peak)
        grey = np.nan_to_num(samples.clip(0, white) * (255 / white)).round()
    if tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:  # Pillow inverts only 8 bits or fewer.
        grey = 255 - grey
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return Image.fromarray(grey.astype(np.uint8))
