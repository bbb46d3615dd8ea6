"""How a video asks to be turned and mirrored."""

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from vqa_ray.media.framing import Frames

Matrix = NDArray[np.int32]
"""[2, 2], which takes a stored pixel's row vector (x, y) to where it is shown."""


def display_matrix(frame: VideoFrame) -> Matrix:
    """`frame.rotation` alone would take a front camera's mirror for a half turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2] if matrix else rotation_matrix(0)


def rotation_matrix(degrees: float) -> Matrix:
    """Anticlockwise, to the nearest quarter turn."""
    return np.linalg.matrix_power([[0, -1], [1, 0]], round(degrees / 90) % 4).astype(np.int32)


def upright(frames: Frames, matrix: Matrix) -> Frames:
    """`frames` [count, height, width, 3] as they are shown."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        frames, matrix = frames.swapaxes(1, 2), matrix[::-1]
    across, down = (-1 if scale < 0 else 1 for scale in matrix.diagonal())
    return frames[:, ::down, ::across]
