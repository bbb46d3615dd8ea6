"""The alternative video decoder, on decord."""

from io import BytesIO

import numpy as np
from PIL import Image

from vqa_ray.media import image
from vqa_ray.media.container import open_video
from vqa_ray.media.framing import Frames, Framing, uniform_indices


def decode(content: bytes, count: int, framing: Framing) -> Frames:
    """`count` evenly spaced, upright frames [count, height, width, 3]."""
    import decord  # It has no wheels for ARM.

    # decord would follow a playlist, and pad a truncated file with its last good frame.
    with open_video(content) as (stream, _):
        framing.scaled(stream.width, stream.height)
    reader = decord.VideoReader(BytesIO(content), num_threads=1)
    frames = reader.get_batch(uniform_indices(len(reader), count)).asnumpy()
    return np.concatenate([image.decode(Image.fromarray(frame), framing) for frame in frames])
