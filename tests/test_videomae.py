"""On small random checkpoints of the published class, with the published names for their weights."""

from io import BytesIO

import av
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.captioners import DEVICES
from tests.toys import videomae_checkpoint
from vqa_ray.encoders.weights import pin
from vqa_ray.errors import UserError
from vqa_ray.features.stream import Stream
from vqa_ray.recipes import load_job


def stream(folder, *overrides):
    data = ["data.format=msrvtt", "data.annotations=.", "data.media=.", f"features.encoder={folder}"]
    return Stream(load_job("caption-videomae", [*data, *overrides]).features, pin(str(folder)))


def lossless_clip(height, width):
    """16 frames of drifting waves, and a video that holds them exactly."""
    time, y, x, channel = np.ogrid[:16, :height, :width, :3]
    frames = (128 + 60 * np.sin(x / 9 + time + channel) + 60 * np.cos(y / 7 - time * channel)).astype(np.uint8)
    with av.open(file := BytesIO(), "w", "matroska") as output:
        video = output.add_stream("ffv1", rate=8, width=width, height=height, pix_fmt="bgr0")
        for frame in frames:
            output.mux(video.encode(av.VideoFrame.from_ndarray(frame)))
        output.mux(video.encode())
    return frames, file.getvalue()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("fine_tuned", "period", "shape", "tolerance"),
    [
        (True, 1, (224, 298), 0.002),
        (False, 2, (300, 224), 0.002),
        (True, 32, (224, 224), 0.002),
        (True, 16, (240, 320), 0.03),
    ],
)
@torch.no_grad()
def test_features_equal_transformers_own_processor_and_model(tmp_path, fine_tuned, period, shape, tolerance, device):
    model, (frames, content) = videomae_checkpoint(tmp_path, fine_tuned), lossless_clip(*shape)
    pixels = transformers.AutoImageProcessor.from_pretrained(tmp_path)(list(frames), return_tensors="pt")
    theirs = model(**pixels).last_hidden_state[0, ::period].numpy()
    ours = stream(tmp_path, f"features.period={period}")
    for precision, rounding in ("float32", 0), ("auto", 0.02):
        (tokens,) = ours.encoder(device == "cuda", precision)([ours.decode(content)])
        assert tokens.shape == (1568 // period, 32)
        assert np.linalg.norm(tokens - theirs) / np.linalg.norm(theirs) < tolerance + rounding


def test_an_image_is_a_still_clip(tmp_path):
    videomae_checkpoint(tmp_path)
    frame = lossless_clip(224, 224)[0][0].tobytes()
    np.testing.assert_array_equal(*stream(tmp_path).encoder(False, "float32")([frame, frame * 16]))


def test_a_missing_weight_and_wrong_frames_are_errors(tmp_path):
    videomae_checkpoint(tmp_path)
    with pytest.raises(UserError, match=r"needs features\.frames=16 features\.size=224"):
        stream(tmp_path, "features.frames=8").encoder(False, "float32")
    weights = load_file(tmp_path / "model.safetensors")
    del weights["videomae.encoder.layer.1.attention.attention.v_bias"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks the weights encoder\.layer\.1\.attention\.attention\.value\.bias"):
        stream(tmp_path).encoder(False, "float32")
