"""The encoders of the multiple-choice system and of CNN + LSTM, against their libraries' own results."""

from io import BytesIO
from zipfile import ZipFile
from zlib import crc32

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

from tests.captioners import DEVICES
from tests.toys import save_detector
from vqa_ray.config import ImageFeatures, ObjectFeatures, SentenceFeatures
from vqa_ray.datasets import vectors
from vqa_ray.encoders.objects import class_names
from vqa_ray.encoders.pixels import frames_of, normalise
from vqa_ray.encoders.weights import pin
from vqa_ray.errors import UserError
from vqa_ray.features.stream import Stream, pin_streams

GLOVE = "the 0.5 -1\n. . . 2 3\ncafé 1e-2 4\n"


def picture(seed, size=64):
    pixels = np.random.default_rng(seed).integers(256, size=(size, size, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := BytesIO(), "PNG")
    statistics = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return file.getvalue(), statistics(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)


def encoded(stream, *contents, device="cpu"):
    features = stream.encoder(device == "cuda", "float32")([stream.decode(content) for content in contents])
    return [torch.from_numpy(tokens).float() for tokens in features]


def test_a_places365_checkpoint_loads_whole_or_not_at_all(tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.resnet50(num_classes=365)
    content, pixels = picture(0)
    model(torch.randn(4, 3, 64, 64))
    weights = {f"module.{name}": weight for name, weight in model.state_dict().items() if "tracked" not in name}

    def stream(zipped=True, **saved):
        torch.save(saved, path := tmp_path / "resnet50_places365.pth.tar", _use_new_zipfile_serialization=zipped)
        return Stream(ImageFeatures(size=64, grid=0), pin(str(path), tmp_path / "converted"))

    published = {"epoch": 90, "arch": "resnet50", "state_dict": weights, "best_prec1": 54.6}
    (ours,) = encoded(stream(**published), content)
    model.fc = torch.nn.Identity()
    torch.testing.assert_close(ours, model.eval()(pixels), rtol=2e-3, atol=1e-3)
    for saved, message in (
        ({"arch": "resnet50", "state_dict": dict([*weights.items()][1:])}, r"Missing key.*conv1\.weight"),
        ({"arch": "hf-hub:a/b", "state_dict": weights}, "timm has no hf-hub:a/b"),
        ({"arch": "resnet50", "state_dict": weights, "code": pytest.fail}, "Weights only"),
        (weights, "has no 'state_dict'"),
        (published | {"zipped": False}, r"before PyTorch 1\.6.*trusted source.*re-save"),
    ):
        with pytest.raises(UserError, match=f"(?s){message}"):
            stream(**saved)


@pytest.mark.slow
def test_vgg_gives_fc7_without_dropout():
    content, pixels = picture(0, 224)
    (ours,) = encoded(Stream(ImageFeatures(grid=0), pin("timm/vgg16.tv_in1k")), content)
    theirs = timm.create_model("vgg16.tv_in1k", pretrained=True, num_classes=0).eval()(pixels)
    assert theirs.shape == (1, 4096)
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["detr", "conditional_detr", "yolos"])
def test_a_detectors_counts_are_those_of_its_own_processor(tmp_path, family, device):
    model, processor = save_detector(tmp_path, family)
    pictures = [picture(seed) for seed in range(3)]
    outputs = [model(pixel_values=pixels) for _, pixels in pictures]
    found = processor.post_process_object_detection(outputs[0], threshold=0)[0]
    # Between the two surest detections that are clearly apart.
    scores = found["scores"].sort(descending=True).values[:4]
    threshold = scores[(place := (scores[:-1] - scores[1:]).argmax()) : place + 2].mean().item()
    stream = Stream(ObjectFeatures(size=64, threshold=threshold), pin(str(tmp_path)))
    vectors = encoded(stream, *(content for content, _ in pictures), device=device)
    assert vectors[0].shape == (1, 32 + 4 + 4)
    assert vectors[0][0, -4:].tolist() == found["labels"][found["scores"] > threshold].bincount(minlength=4).tolist()
    assert not torch.equal(vectors[1], vectors[2])
    assert class_names(stream.weights) == ["N/A", "person", "bus", "pony"]


@pytest.mark.parametrize("device", DEVICES)
def test_blips_captions_follow_from_the_image_and_the_seed_alone(toys, workspace, device):
    def stream(*overrides):
        job = toys.job("vqa-multiple-choice", f"captions.generator={toys.root / 'blip'}", *overrides)
        return pin_streams(job, workspace)["generated_captions"]

    (first, _), (second, _) = picture(0), picture(1)
    encoder = stream().encoder(device == "cuda", "float32")
    pixels = stream().decode(second)
    with encoder.model.text_decoder.register_forward_hook(lambda *_: torch.seed() and None):  # As a loading model can.
        captions = encoder.captions(pixels)
    image = normalise(torch.tensor(frames_of(pixels, 48), device=device), encoder.statistics)
    torch.manual_seed(crc32(pixels, encoder.settings.seed))
    sampling = {"do_sample": True, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.2}
    plain = encoder.model.generate(image, num_return_sequences=10, max_new_tokens=30, **sampling)
    assert captions == encoder.tokenizer.batch_decode(plain[:, 1:], skip_special_tokens=True)
    assert len(captions) == 10
    assert len(set(captions)) > 1
    sentences = Stream(SentenceFeatures(), pin(str(toys.root / "bert")))
    expected = torch.cat(encoded(sentences, *map(str.encode, captions), device=device))
    torch.testing.assert_close(encoded(stream(), first, second, device=device)[1], expected, atol=2e-3, rtol=0)
    assert len({stream(*change).fingerprint for change in ([], ["captions.seed=1"], ["captions.count=3"])}) == 3


def test_a_text_is_cut_where_its_encoder_has_no_more_positions(toys):
    stream = Stream(SentenceFeatures(), pin(str(toys.root / "bert")))
    torch.testing.assert_close(*encoded(stream, b"a " * 999, b"a " * 510))


def test_a_mask_is_read_as_the_unknown_word(toys):
    tokenizer = transformers.AutoTokenizer.from_pretrained(toys.root / "bert")
    states = transformers.AutoModel.from_pretrained(toys.root / "bert")(**tokenizer("what [UNK]", return_tensors="pt"))
    (ours,) = encoded(Stream(SentenceFeatures(), pin(str(toys.root / "bert"))), b"what XXXunknownXXX")
    torch.testing.assert_close(ours, states.last_hidden_state.mean(1), atol=2e-3, rtol=0)


def test_glove_is_read_from_a_file_or_its_zip_and_parsed_once(tmp_path, monkeypatch):
    (text := tmp_path / "mine.txt").write_bytes(f"3 2\n{GLOVE}\n".replace("\n", " \r\n").encode("utf-8-sig"))
    with ZipFile(zipped := tmp_path / "glove.6B.zip", "w") as archive:
        archive.writestr("glove.6B.1d.txt", "the 1\n")
        archive.writestr("glove.6B.2d.txt", GLOVE)
    for _ in "parsed", "kept":
        for path in text, zipped:
            words, values = vectors.read_vectors(path, 2, tmp_path / path.stem)
            assert words == ["the", ". . .", "café"]
            np.testing.assert_array_equal(values, np.array([[0.5, -1], [2, 3], [0.01, 4]], np.float16))
        monkeypatch.setattr(vectors, "_parse", None)
    with pytest.raises(UserError, match=r"words.width=300 does not pick one of: .*1d\.txt, .*2d\.txt"):
        vectors.read_vectors(zipped, 300, tmp_path / "cache")


@pytest.mark.parametrize("text", ["", "a 1 2\nb 1\n", "a 1 x\n", "a\n", "a nan 1\n", "a 1 2\nb\n"])
def test_bad_word_vectors_are_named(tmp_path, text):
    (path := tmp_path / "glove.txt").write_text(text)
    with pytest.raises(UserError, match=r"glove\.txt is not a file of word vectors"):
        vectors.read_vectors(path, 2, tmp_path / "cache")
