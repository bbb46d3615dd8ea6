"""The faster ways to run a frozen model, against the model as its library runs it."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
import transformers
from timm.layers import GluMlp, Mlp, QuickGELU

from tests.captioners import DEVICES
from tests.test_encoders import stream
from vqa_ray.devices import has_onednn
from vqa_ray.encoders import image, int8
from vqa_ray.encoders.compiling import compile_layers
from vqa_ray.encoders.drawings import drawing
from vqa_ray.encoders.linear import freeze
from vqa_ray.errors import UserError
from vqa_ray.tasks.layers import Linear

CPU = torch.device("cpu")
PICTURES = [np.stack([drawing(100 + 3 * clip + frame, 64) for frame in range(3)]).tobytes() for clip in range(3)]
needs_vnni = pytest.mark.skipif(not int8.is_supported(CPU), reason="needs a CPU with VNNI")


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """With a neuron that is far louder than the rest, as trained ones have."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 256}
    model = transformers.Dinov2Model(
        transformers.Dinov2Config(image_size=64, patch_size=8, initializer_range=0.1, **sizes)
    )
    for name, weight in model.named_parameters():
        if name.endswith("fc1.weight"):
            weight.data[5] *= 200
        if name.endswith("fc2.weight"):
            weight.data[:, 5] /= 200
    model.save_pretrained(folder := tmp_path_factory.mktemp("vit"))
    transformers.ViTImageProcessor().save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("build", "shape", "is_fused"),
    [
        (lambda: Mlp(8, 32), (2, 5, 8), True),
        (lambda: Mlp(8, 32, act_layer=lambda: torch.nn.GELU("tanh"), bias=False), (5, 8), True),
        (lambda: Mlp(8, 32, act_layer=QuickGELU), (5, 8), False),
        (lambda: Mlp(8, 32, norm_layer=torch.nn.LayerNorm), (5, 8), False),
        (lambda: GluMlp(8, 32, act_layer=torch.nn.GELU), (5, 8), False),
        (lambda: timm.models.beit.Attention(8, 2, qkv_bias=True), (2, 5, 8), False),  # It reads its own weights.
    ],
)
@torch.no_grad()
def test_a_frozen_block_gives_what_it_gave(build, shape, is_fused):
    torch.manual_seed(0)
    frozen, values = deepcopy(block := build().eval()), 3 * torch.randn(shape)
    freeze(frozen, CPU, "float32")
    torch.testing.assert_close(frozen(values), block(values))
    assert isinstance(getattr(frozen, "act", None), torch.nn.Identity) == (is_fused and has_onednn(CPU))


@pytest.mark.parametrize("shape", [(1, 512), (3, 7, 512)])
def test_a_large_layer_predicts_as_it_trains(shape):
    layer, values = Linear(512, 300), torch.randn(shape)
    with torch.inference_mode():
        predicted = layer(values)
    torch.testing.assert_close(predicted, layer(values))


@needs_vnni
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_int8_features_are_near_the_floats_and_stored_apart(vit, precision):
    floats, bytes_ = stream(vit), stream(vit, precision="int8")
    assert bytes_.fingerprint != floats.fingerprint
    exact, rounded = (torch.tensor(np.array(s.encoder(False, precision)(PICTURES))).float() for s in (floats, bytes_))
    assert 0.995 < torch.cosine_similarity(exact, rounded, 2).min() < 0.99999
    # Nothing of one file, or of an earlier loading, shapes another's features.
    torch.testing.assert_close(
        torch.tensor(bytes_.encoder(False, precision)(PICTURES[2:])[0]).float(), rounded[2], atol=0.05, rtol=0
    )


@needs_vnni
def test_int8_is_refused_where_it_would_spoil_the_features_or_do_nothing(vit, tmp_path, monkeypatch):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    transformers.ConvNextImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="no layers that it speeds up"):
        stream(tmp_path, precision="int8").encoder(False, "auto")
    monkeypatch.setattr(int8, "MARGIN", 0.05)
    with pytest.raises(UserError, match="would spoil"):
        stream(vit, precision="int8", size=56).encoder(False, "auto")


def test_other_hardware_gives_an_int8_stream_floats(vit, monkeypatch):
    monkeypatch.setattr(image.int8, "is_supported", lambda device: False)
    floats, bytes_ = (stream(vit, precision=name).encoder(False, "float32")(PICTURES) for name in ("float", "int8"))
    np.testing.assert_array_equal(floats, bytes_)


@pytest.mark.parametrize("device", DEVICES)
def test_compiled_layers_share_one_graph_and_give_the_same_features(vit, monkeypatch, device):
    monkeypatch.setattr("vqa_ray.encoders.linear.has_onednn", lambda device: False)
    encoder, graphs = stream(vit, size=48).encoder(device == "cuda", "auto"), []
    pictures = [drawing(seed, 48).tobytes() for seed in range(4)]
    expected = encoder(pictures)

    def counting(graph, inputs):
        graphs.append(torch._dynamo.lookup_backend("inductor")(graph, inputs) if device == "cuda" else graph)
        return graphs[-1]

    with torch.compiler.set_stance(force_backend=counting):
        compile_layers(encoder.model)
        np.testing.assert_allclose(encoder(pictures), expected, atol=0.1)
    assert len(graphs) == 1


def test_layers_that_cannot_be_compiled_run_as_they_are(vit, monkeypatch):
    def lacking(graph, inputs):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr("vqa_ray.encoders.linear.has_onednn", lambda device: False)
    encoder, pictures = stream(vit, size=40).encoder(False, "auto"), [drawing(0, 40).tobytes()]
    expected = encoder(pictures)
    compile_layers(encoder.model)
    with torch.compiler.set_stance(force_backend=lacking), ThreadPoolExecutor(1) as other:
        np.testing.assert_array_equal(other.submit(encoder, pictures).result(), expected)
