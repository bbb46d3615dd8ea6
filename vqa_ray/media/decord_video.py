"""The alternative video decoder, on decord."""

from io import BytesIO

import numpy as np
from PIL import Image

from vqa_ray.media import image
from vqa_ray.media.container import open_video
from vqa_ray.media.display import display_matrix, rotation_matrix, upright
from vqa_ray.media.framing import Frames, Framing
from vqa_ray.media.limits import WIDEST, MediaLimits
from vqa_ray.media.selection import nearest_keyframes, uniform_indices
from vqa_ray.media.video import decode_packets


def decode(
    content: bytes, count: int, framing: Framing, keyframes: bool = False, limits: MediaLimits = WIDEST
) -> Frames:
    """`count` evenly spaced, upright frames [count, height, width, 3], or the keyframe nearest to each."""
    import decord  # It has no wheels for ARM.

    # decord would follow a playlist, and pad a truncated file with its last good frame.
    with open_video(content, limits) as (stream, packets):
        framing.scaled(stream.cctx.width, stream.cctx.height)
        stream.cctx.thread_count = 1
        first = next(decode_packets(stream.cctx, packets))
        pixel_aspect = float(stream.sample_aspect_ratio or 1) ** (-1 if round(first.rotation / 90) % 2 else 1)
    reader = decord.VideoReader(BytesIO(content), num_threads=1)
    marked = reader.get_key_indices() if keyframes else None
    wanted = nearest_keyframes(marked, len(reader), count) if marked else uniform_indices(len(reader), count)
    # decord turns the frames, but knows neither mirrors nor pixels that are not square.
    frames = upright(reader.get_batch(wanted).asnumpy(), rotation_matrix(-first.rotation) @ display_matrix(first))
    return np.concatenate([image.decode(Image.fromarray(frame), framing, pixel_aspect) for frame in frames])
