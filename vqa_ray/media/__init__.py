"""Bytes to upright uint8 frames. What a file holds is told from its content, never its name."""

from vqa_ray.config import ExactPicture, ImageFeatures
from vqa_ray.errors import MediaError
from vqa_ray.media import decord_video, image, video
from vqa_ray.media.framing import Frames, Framing
from vqa_ray.media.limits import WIDEST, MediaLimits
from vqa_ray.media.selection import CANDIDATES_PER_FRAME, most_distinct

DECODERS = {"pyav": video.decode, "decord": decord_video.decode}


def decode(content: bytes, settings: ImageFeatures, limits: MediaLimits = WIDEST) -> Frames:
    """Frames [count, size, size, 3] of a clip, or the one frame of an image. Raises `MediaError`."""
    if not content:
        raise MediaError("the file is empty")
    framing = Framing(settings.size, settings.fit, settings.interpolation.upper(), isinstance(settings, ExactPicture))
    decoder, count = DECODERS[settings.decoder], settings.frames
    try:
        if still := image.open_still(content, limits.image_pixels):
            return image.decode(still, framing)
        if settings.selection == "distinct":
            return most_distinct(decoder(content, CANDIDATES_PER_FRAME * count, framing, limits=limits), count)
        return decoder(content, count, framing, settings.selection == "keyframes", limits)
    except (MediaError, MemoryError):
        raise
    except Exception as error:  # Decoders raise many types on damaged input; each is that file's fault.
        raise MediaError(f"cannot be decoded: {getattr(error, 'strerror', None) or error}") from error
