"""Bytes to upright uint8 frames. What a file holds is told from its content, never its name."""

from vqa_ray.config import ExactPicture, ImageFeatures
from vqa_ray.errors import MediaError
from vqa_ray.media import decord_video, image, video
from vqa_ray.media.framing import Frames, Framing
from vqa_ray.media.limits import WIDEST, MediaLimits
from vqa_ray.media.selection import CANDIDATES_PER_FRAME, most_distinct
from vqa_ray.media.truncation import is_truncated

DECODERS = {"pyav": video.decode, "decord": decord_video.decode}


def decode(content: bytes, settings: ImageFeatures, limits: MediaLimits = WIDEST) -> Frames:
    """Frames [count, size, size, 3] of a clip, or the one frame of an image. Raises `MediaError`."""
    if not content:
        raise MediaError("the file is empty")
    if is_truncated(content):
        raise MediaError("the file is truncated")
    framing = Framing(settings.size, settings.fit, settings.interpolation.upper(), isinstance(settings, ExactPicture))
    distinct = settings.selection == "distinct"
    count = settings.frames * (CANDIDATES_PER_FRAME if distinct else 1)
    try:
        if not (picture := image.open_image(content, limits.image_pixels)):
            frames = DECODERS[settings.decoder](content, count, framing, settings.selection == "keyframes", limits)
        elif image.is_animation(picture):
            frames = image.decode_animation(picture, count, framing)
        else:
            return image.decode(picture, framing)
        return most_distinct(frames, settings.frames) if distinct else frames
    except MediaError, MemoryError:
        raise
    except Exception as error:  # Decoders raise many types on damaged input; each is that file's fault.
        raise MediaError(f"cannot be decoded: {getattr(error, 'strerror', None) or error}") from error
