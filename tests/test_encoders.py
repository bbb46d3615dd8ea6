import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.captioners import DEVICES
from tests.toys import TINY
from vqa_ray.config import ImageFeatures, TextFeatures
from vqa_ray.encoders.batches import Batches
from vqa_ray.encoders.weights import pin
from vqa_ray.errors import UserError
from vqa_ray.features.stream import Stream

FRAMES = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
VISION = {"image_size": 32, "patch_size": 8, **TINY}


def stream(folder, **settings):
    return Stream(ImageFeatures(encoder=str(folder), **{"size": 64, "frames": 3} | settings), pin(str(folder)))


def encode(folder, frames=FRAMES, precision="float32", **settings):
    (tokens,) = stream(folder, **settings).encoder(False, precision)([frames.tobytes()])
    return torch.from_numpy(tokens).float().unflatten(0, (3, -1))


def assert_alike(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=3e-3, rtol=3e-3)


@pytest.mark.parametrize(
    ("config", "prefix", "options"),
    [
        (transformers.ViTConfig(**VISION), 1, {"interpolate_pos_encoding": True}),
        (transformers.Dinov2WithRegistersConfig(num_register_tokens=4, **VISION), 5, {}),
        (transformers.CLIPConfig(text_config=TINY, vision_config=VISION), 1, {"interpolate_pos_encoding": True}),
    ],
    ids=["vit", "registers", "clip"],
)
@torch.no_grad()
def test_transformer_features_equal_the_librarys_own(tmp_path, config, prefix, options):
    model = transformers.AutoModel.from_config(config).eval()
    processor = transformers.CLIPImageProcessor(do_resize=False, do_center_crop=False)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    pixels = processor(list(FRAMES), return_tensors="pt")["pixel_values"]
    hidden = getattr(model, "vision_model", model)(pixel_values=pixels, **options).last_hidden_state
    assert_alike(encode(tmp_path, grid=8), torch.cat([hidden[:, :1], hidden[:, prefix:]], 1))
    assert_alike(encode(tmp_path, grid=1)[:, 1], hidden[:, prefix:].mean(1))


@torch.no_grad()
def test_a_convolutional_summary_is_the_pooled_output(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessor(do_resize=False)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    pooled = model.resnet(**processor(list(FRAMES), return_tensors="pt")).pooler_output
    assert_alike(encode(tmp_path, grid=0)[:, 0], pooled.flatten(1))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_vit3", "swin_tiny_patch4_window7_224"])
@torch.no_grad()
def test_timm_features_equal_the_librarys_own(tmp_path, name):
    model = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    config = timm.data.resolve_model_data_config(model)
    size = config["input_size"][-1]
    frames = np.random.default_rng(0).integers(256, size=(3, size, size, 3), dtype=np.uint8)
    pixels = ((frames / 255 - config["mean"]) / config["std"]).transpose(0, 3, 1, 2)
    pooled = model.forward_head(model.forward_features(torch.tensor(pixels).float()), pre_logits=True)
    assert_alike(encode(tmp_path, frames, size=size)[:, 0], pooled)
    assert encode(tmp_path, size=64, grid=2).shape == (3, 5, pooled.shape[1])


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_siglips_summaries_and_phrases_are_the_vectors_that_it_matches(toys, device):
    folder, texts, frames = str(toys.root / "siglip"), ["red", "red square left"], FRAMES[:, :32, :32]
    ids = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding="max_length", max_length=12)["input_ids"]
    pixels = transformers.SiglipImageProcessor(do_resize=False)(list(frames), return_tensors="pt")["pixel_values"]
    theirs = transformers.AutoModel.from_pretrained(folder)(torch.tensor(ids), pixels)
    summaries = stream(folder, size=32, grid=0).encoder(device == "cuda", "float32")([frames.tobytes()])
    encoder = Stream(TextFeatures(encoder=folder), pin(folder)).encoder(device == "cuda", "float32")
    for ours, expected in (summaries, theirs.image_embeds), (encoder([*map(str.encode, texts)]), theirs.text_embeds):
        assert_alike(torch.nn.functional.normalize(torch.tensor(np.concatenate(ours)).float()), expected)


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_a_region_is_siglips_own_pooling_of_its_cell(toys, device):
    folder, frames = str(toys.root / "siglip"), FRAMES[:1, :32, :32]
    pixels = transformers.SiglipImageProcessor(do_resize=False)(list(frames), return_tensors="pt")["pixel_values"]
    tower = transformers.AutoModel.from_pretrained(folder).vision_model
    top_right = tower(pixels).last_hidden_state[:, [2, 3, 6, 7]]
    encoder = stream(folder, size=32, grid=2, regions=True).encoder(device == "cuda", "float32")
    tokens = torch.tensor(encoder([frames.tobytes()])[0]).float()
    assert_alike(tokens[2], tower.head(top_right)[0])
    assert_alike(tokens[0], tower(pixels).pooler_output[0])


def test_repeated_frames_and_a_period_change_no_token(toys):
    whole = encode(toys.root / "vit")
    assert_alike(encode(toys.root / "vit", FRAMES[[0, 0, 2]]), whole[[0, 0, 2]])
    assert_alike(encode(toys.root / "vit", period=5).flatten(0, 1), whole.flatten(0, 1)[::5])


def test_an_image_stands_for_every_frame(toys):
    assert_alike(encode(toys.root / "vit", FRAMES[:1]), encode(toys.root / "vit", FRAMES[[0, 0, 0]]))


def test_the_hardwares_own_precision_is_close_to_float32(toys):
    ours, exact = (encode(toys.root / "vit", precision=precision) for precision in ("auto", "float32"))
    assert torch.cosine_similarity(ours, exact, 2).min() > 0.999


@torch.no_grad()
def test_texts_get_their_own_tokens_whatever_their_batch(toys):
    folder, texts = str(toys.root / "bert"), ["what colour", "what shape is left", "red square"]
    encoder = Stream(TextFeatures(encoder=folder), pin(folder)).encoder(False, "float32")
    model, tokenizer = (auto.from_pretrained(folder) for auto in (transformers.AutoModel, transformers.AutoTokenizer))
    for text, tokens in zip(texts, encoder([text.encode() for text in texts]), strict=True):
        assert_alike(torch.tensor(tokens).float(), model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0])


def test_a_missing_weight_is_an_error(toys, tmp_path):
    folder = shutil.copytree(toys.root / "vit", tmp_path / "vit")
    weights = load_file(folder / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks the weights layernorm\.bias"):
        encode(folder)


def test_the_wrong_kind_of_encoder_is_an_error(toys):
    with pytest.raises(UserError, match="not an image encoder"):
        encode(toys.root / "bert")
    with pytest.raises(UserError, match="or a folder with a config"):
        pin("./no/such/folder")


def test_the_fingerprint_follows_what_shapes_the_features(toys, tmp_path):
    original = stream(toys.root / "vit").fingerprint
    copy = shutil.copytree(toys.root / "vit", tmp_path / "elsewhere")
    assert stream(copy).fingerprint == original
    changes = {"frames": 2, "size": 32, "fit": "crop", "grid": 1, "decoder": "decord"}
    changes |= {"selection": "distinct", "interpolation": "bilinear"}
    assert len({original, *(stream(copy, **{key: value}).fingerprint for key, value in changes.items())}) == 8
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(copy)
    assert stream(copy).fingerprint != original


@pytest.mark.slow
def test_a_timm_name_means_its_hub_repository():
    assert pin("resnet18") == pin("timm/resnet18.a1_in1k")
    assert encode("resnet18").shape == (3, 5, 512)


def test_running_out_of_memory_lowers_the_batch_for_good(toys):
    encoder, sizes, room = stream(toys.root / "vit").encoder(False, "float32"), [], 2
    clips = [np.roll(FRAMES, shift, 1).tobytes() for shift in range(4)]
    expected = encoder(clips)

    def crowded(frames):
        sizes.append(len(frames))
        if len(frames) > room:
            raise torch.OutOfMemoryError
        return type(encoder)._encode(encoder, frames)

    encoder._encode = crowded
    np.testing.assert_allclose(encoder(clips), expected, atol=3e-3)
    assert sizes == [12, 6, 3, *[1] * 12]
    encoder(clips[:1])
    assert sizes[15:] == [1] * 3
    room = 0
    with pytest.raises(UserError, match="no room for one input"):
        encoder(clips)
    del encoder._encode


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_a_batch_shrinks_until_it_fits():
    batches, room = Batches(torch.device("cuda"), 64), torch.cuda.mem_get_info()[0]

    def wasteful(rows):
        return rows + torch.zeros(len(rows) * room // 20, dtype=torch.uint8, device="cuda")[0]

    assert batches.map(wasteful, list(np.arange(64)[:, None]), 1).ravel().tolist() == list(range(64))
    assert batches.budget < 20
