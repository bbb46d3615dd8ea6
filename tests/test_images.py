"""Images as cameras and tools save them."""

import struct
import subprocess
import sys
import zlib
from io import BytesIO
from itertools import product

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from tests.footage import CARD, COLOURS, assert_alike, ffmpeg, saved, shown
from vqa_ray import media
from vqa_ray.config import ImageFeatures
from vqa_ray.errors import MediaError
from vqa_ray.media import image
from vqa_ray.media.framing import Framing
from vqa_ray.media.limits import MediaLimits

PICTURE = Image.fromarray(CARD)
GREY = np.asarray(PICTURE.convert("L"))
GREY_CARD = np.dstack([GREY] * 3)
CLEAR = (CARD == 255).all(2)
"""The white patch, which the transparent forms store as another colour."""
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(128, 192, 3), dtype=np.uint8))
STORED = {
    1: CARD,
    2: CARD[:, ::-1],
    3: CARD[::-1, ::-1],
    4: CARD[::-1],
    5: CARD.swapaxes(0, 1),
    6: np.rot90(CARD),
    7: CARD[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(CARD, -1),
}
"""What a camera stores under each EXIF orientation."""
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def decoded(content):
    (frame,) = image.decode(image.open_image(content), Framing())
    return frame


def heic(picture, **options):
    heif = pillow_heif.from_pillow(picture) if isinstance(picture, Image.Image) else picture
    heif.save(file := BytesIO(), quality=90, chroma=444, enc_params={"preset": "ultrafast"}, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def png(samples, kind, clear=None):
    """Of 16-bit `samples`, which Pillow writes only as grey."""
    header = struct.pack(">2I5B", *samples.shape[1::-1], 16, kind, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    key = [b"tRNS" + np.array(clear, ">u2").tobytes()] if clear else []
    chunks = b"IHDR" + header, *key, b"IDAT" + rows, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def deep(samples):
    """With unlike bytes, so that their order matters."""
    return samples.astype(np.uint16) * 256 + 128


def hidden(card, colour):
    return np.where(CLEAR if card.ndim == 2 else CLEAR[..., None], np.uint8(colour), card)


def with_alpha(card):
    return np.dstack([hidden(card, 0), ~CLEAR * np.uint8(255)])


def palette(kind):
    indices = Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3).repeat(32, 0).repeat(32, 1))
    indices.putpalette((COLOURS * (COLOURS != 255)).tobytes())
    return saved(indices, kind, transparency=4)


def ycck():
    """Pillow writes plain CMYK, so the planes are prepared as Photoshop's are and then labelled as such."""
    planes = np.dstack([255 - np.asarray(Image.fromarray(255 - CARD).convert("YCbCr")), np.zeros_like(GREY)])
    content = bytearray(saved(Image.frombytes("CMYK", PICTURE.size, planes.tobytes()), "JPEG", quality=95))
    content[content.index(b"Adobe") + 11] = 2
    for named in b"C\x11\0M\x11\0Y\x11\0K", b"C\0M\0Y\0K":
        content = content.replace(named, named.translate(bytes.maketrans(b"CMYK", b"\1\2\3\4")), 1)
    return bytes(content)


JPEG = {"quality": 95, "subsampling": 0}
FORMS = {
    "progressive JPEG": (CARD, lambda: saved(PICTURE, "JPEG", progressive=True, **JPEG)),
    "grey JPEG": (GREY_CARD, lambda: saved(PICTURE.convert("L"), "JPEG", **JPEG)),
    "CMYK JPEG": (CARD, lambda: saved(PICTURE.convert("CMYK"), "JPEG", **JPEG)),
    "YCCK JPEG": (CARD, ycck),
    "MPO": (CARD, lambda: saved(PICTURE, "MPO", save_all=True, append_images=[NOISE.copy()], **JPEG)),
    "palette PNG": (CARD, lambda: saved(PICTURE.quantize(), "PNG")),
    "16-bit grey PNG": (GREY_CARD, lambda: png(deep(GREY), 0)),
    "16-bit RGB PNG": (CARD, lambda: png(deep(CARD), 2)),
    "16-bit little-endian TIFF": (GREY_CARD, lambda: saved(Image.fromarray(deep(GREY)), "TIFF")),
    "16-bit big-endian TIFF": (GREY_CARD, lambda: saved(Image.fromarray(deep(GREY).astype(">u2")), "TIFF")),
    "16-bit TIFF, 0 for white": (GREY_CARD, lambda: saved(Image.fromarray(~deep(GREY)), "TIFF", tiffinfo={262: 0})),
    "CMYK TIFF": (CARD, lambda: saved(PICTURE.convert("CMYK"), "TIFF")),
    "TIFF of two pages": (CARD, lambda: saved(PICTURE, "TIFF", save_all=True, append_images=[NOISE.copy()])),
    "lossy WebP": (CARD, lambda: saved(PICTURE, "WEBP", quality=95)),
    "lossless WebP": (CARD, lambda: saved(PICTURE, "WEBP", lossless=True)),
    "AVIF": (CARD, lambda: saved(PICTURE, "AVIF", quality=95, subsampling="4:4:4", speed=10)),
    "BMP": (CARD, lambda: saved(PICTURE, "BMP")),
    "GIF": (CARD, lambda: saved(PICTURE, "GIF")),
}
BEYOND_FFMPEG = {
    "RGBA PNG": (CARD, lambda: saved(Image.fromarray(with_alpha(CARD)), "PNG")),
    "RGBA WebP": (CARD, lambda: saved(Image.fromarray(with_alpha(CARD)), "WEBP", lossless=True, exact=True)),
    "RGBA TIFF": (CARD, lambda: saved(Image.fromarray(with_alpha(CARD)), "TIFF")),
    "RGBA AVIF": (CARD, lambda: saved(Image.fromarray(with_alpha(CARD)), "AVIF", subsampling="4:4:4", speed=10)),
    "RGBA HEIC": (CARD, lambda: heic(Image.fromarray(with_alpha(CARD)))),
    "LA PNG": (GREY_CARD, lambda: saved(Image.fromarray(with_alpha(GREY)), "PNG")),
    "palette PNG with a clear entry": (CARD, lambda: palette("PNG")),
    "GIF with a clear entry": (CARD, lambda: palette("GIF")),
    "RGB with a clear colour": (CARD, lambda: saved(Image.fromarray(hidden(CARD, 9)), "PNG", transparency=(9, 9, 9))),
    "grey with a clear level": (GREY_CARD, lambda: saved(Image.fromarray(hidden(GREY, 9)), "PNG", transparency=9)),
    "16-bit grey with a clear level": (GREY_CARD, lambda: png(deep(hidden(GREY, 9)), 0, [9 * 256 + 128])),
    "16-bit RGB with a clear colour": (CARD, lambda: png(deep(hidden(CARD, 9)), 2, [9 * 256 + 128] * 3)),
    "16-bit RGBA": (CARD, lambda: png(deep(with_alpha(CARD)), 6)),
    "16-bit LA": (GREY_CARD, lambda: png(deep(with_alpha(GREY)), 4)),
    "integers to 255": (GREY_CARD, lambda: saved(Image.fromarray(GREY.astype(np.int32)), "TIFF")),
    "integers to 65535": (GREY_CARD, lambda: saved(Image.fromarray(GREY.astype(np.int32) * 257), "TIFF")),
    "integers of 31 bits": (GREY_CARD, lambda: saved(Image.fromarray(GREY.astype(np.int32) << 23), "TIFF")),
    "floats to 1": (GREY_CARD, lambda: saved(Image.fromarray(GREY / np.float32(255)), "TIFF")),
    "floats to 255": (GREY_CARD, lambda: saved(Image.fromarray(GREY.astype(np.float32)), "TIFF")),
    "HEIC": (CARD, lambda: heic(PICTURE)),
    "grey HEIC": (GREY_CARD, lambda: heic(PICTURE.convert("L"))),
    "10-bit HEIC": (CARD, lambda: heic(pillow_heif.from_bytes("RGB;16", PICTURE.size, deep(CARD).tobytes()))),
    "HEIC of the general brand": (CARD, lambda: heic(PICTURE).replace(b"ftypheix", b"ftypmif1")),
}
"""ffmpeg drops transparency, and its older versions read neither HEIC nor TIFF of 32 bits."""


@pytest.mark.parametrize("form", FORMS | BEYOND_FFMPEG)
def test_each_form_gives_its_picture(form):
    expected, make = (FORMS | BEYOND_FFMPEG)[form]
    assert_alike(decoded(make()), expected, 4 if form == "lossy WebP" else 1.5)
    assert media.decode(make(), ImageFeatures(frames=3, size=16)).shape == (1, 16, 16, 3)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_ffmpegs_picture(form, tmp_path):
    (path := tmp_path / "picture").write_bytes(content := FORMS[form][1]())
    assert_alike(decoded(content), shown(path, *GREY.shape, "-frames:v", 1)[0], 3 if form == "lossy WebP" else 1.5)


@pytest.mark.parametrize("pixels", ["rgb48le", "gray16le", "yuv420p", "pal8", "monow"])
def test_a_tiff_that_ffmpeg_wrote_gives_its_picture(pixels, tmp_path):
    PICTURE.save(tmp_path / "card.png")
    ffmpeg("-i", tmp_path / "card.png", "-pix_fmt", pixels, path := tmp_path / "card.tif")
    assert_alike(decoded(path.read_bytes()), shown(path, *GREY.shape)[0], 12 if pixels == "yuv420p" else 1)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "LZW", "AVIF", "HEIC"])
def test_every_orientation_comes_upright(kind, orientation):
    stored, tags = Image.fromarray(STORED[orientation]), exif(orientation)
    if kind == "HEIC":  # As a phone does, it says so twice: in EXIF, and in the boxes irot and imir.
        content = heic(stored, exif=tags)
        assert (b"irot" in content or b"imir" in content) == (orientation > 1)
    elif kind in ("TIFF", "LZW"):
        content = saved(stored, "TIFF", exif=tags, compression="tiff_lzw" if kind == "LZW" else None)
    else:
        content = saved(stored, kind, exif=tags, quality=95, speed=10)
    assert_alike(decoded(content), CARD, 4)


@pytest.mark.parametrize("orientation", STORED)
def test_a_turned_jpeg_gives_ffmpegs_picture(orientation, tmp_path):
    Image.fromarray(STORED[orientation]).save(path := tmp_path / "card.jpg", exif=exif(orientation), **JPEG)
    assert_alike(decoded(path.read_bytes()), shown(path, *GREY.shape)[0], 1)


@pytest.mark.parametrize("fit", ["stretch", "crop"])
def test_a_turned_jpeg_that_is_decoded_small_is_framed_as_an_upright_one(fit):
    stored, upright = (Image.fromarray(card.repeat(8, 0).repeat(8, 1)) for card in (STORED[6], CARD))
    settings = ImageFeatures(size=64, fit=fit)
    ours = media.decode(saved(stored, "JPEG", exif=exif(6), **JPEG), settings)
    assert_alike(ours, media.decode(saved(upright, "PNG"), settings))


def test_tags_against_the_standard_do_not_cost_the_picture():
    turned, text_for_resolution = struct.pack(">HHIHH", 0x112, 3, 1, 6, 0), struct.pack(">HHI4s", 0x11A, 2, 3, b"72")
    odd = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + turned + text_for_resolution + bytes(4)
    assert_alike(decoded(saved(Image.fromarray(STORED[6]), "JPEG", exif=odd, **JPEG)), CARD)
    for kind in "JPEG", "PNG", "WEBP":
        assert_alike(decoded(saved(PICTURE, kind, exif=b"Exif\0\0not tags", lossless=True, **JPEG)), CARD)


def test_a_png_with_a_long_history_is_read():
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "edit " * 2**19, zip=True)
    assert_alike(decoded(saved(PICTURE, "PNG", pnginfo=text)), CARD, 0)


def test_a_phones_heic_gives_all_its_tiles_and_not_its_thumbnail():
    stored = Image.fromarray(STORED[6].repeat(2, 0).repeat(2, 1))
    content = heic(stored, exif=exif(6), tile_size=64, thumbnails=[96])
    assert b"grid" in content and b"thmb" in content
    assert_alike(decoded(content), CARD.repeat(2, 0).repeat(2, 1))
    whole = saved(Image.fromarray(decoded(content)), "PNG")
    assert_alike(*(media.decode(file, ImageFeatures(size=32)) for file in (content, whole)), 0)


def test_a_heic_that_cannot_be_read_is_not_taken_for_a_video():
    content = heic(NOISE, tile_size=64).replace(b"pitm", b"free")
    assert len(av.open(BytesIO(content)).streams.video) == 6
    with pytest.raises(MediaError, match="cannot be decoded"):
        media.decode(content, ImageFeatures())


def test_a_decoder_starts_without_the_heic_library():
    check = "import sys, vqa_ray.media.isolated; sys.exit('pillow_heif' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def animation(kind, pictures, **options):
    first, *rest = map(Image.fromarray, pictures)
    return saved(first, kind, save_all=True, append_images=rest, duration=100, lossless=True, speed=10, **options)


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "AVIF"])
def test_an_animation_is_a_clip(kind):
    cards = [np.roll(with_alpha(CARD)[:, :64], 8 * step, 1) for step in range(6)]
    content = animation(kind, cards, **{"GIF": {"disposal": 2}, "AVIF": {"subsampling": "4:4:4"}}.get(kind, {}))
    expected = np.stack([np.roll(CARD[:, :64], 8 * step, 1) for step in (1, 3, 5)])
    assert_alike(media.decode(content, ImageFeatures(frames=3, size=64)), expected)
    for selection in "distinct", "keyframes":
        assert len(media.decode(content, ImageFeatures(frames=8, size=16, selection=selection))) == 8


def test_the_poster_of_an_animated_png_is_no_frame():
    content = animation("PNG", [STORED[2], CARD, STORED[3]], default_image=True)
    assert_alike(image.decode_animation(image.open_image(content), 2, Framing()), np.stack([CARD, STORED[3]]), 0)


def display_p3():
    """sRGB's profile with Display P3's primaries; the curves are the same."""
    profile = bytearray(SRGB)
    primaries = {b"r": (0.5151, 0.2412, -0.0011), b"g": (0.292, 0.6922, 0.0419), b"b": (0.1571, 0.0666, 0.7841)}
    for name, xyz in primaries.items():
        (at,) = struct.unpack_from(">I", profile, profile.index(name + b"XYZ") + 4)
        struct.pack_into(">3i", profile, at + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_an_rgb_profile_is_ignored_as_ffmpeg_ignores_it(kind, tmp_path):
    PICTURE.save(path := tmp_path / "picture", kind, icc_profile=display_p3(), **JPEG)
    assert_alike(decoded(path.read_bytes()), decoded(saved(PICTURE, kind, **JPEG)), 0)
    assert_alike(decoded(path.read_bytes()), shown(path, *GREY.shape)[0], 1)


def grey_press():
    """The profile of a press on which one ink prints middle grey, and more print black."""
    ramp, corners = bytes(range(256)), product((0, 1), repeat=4)
    lab = b"".join(bytes([(255, 128, 0, 0, 0)[sum(inks)], 128, 128]) for inks in corners)
    identity = (np.eye(3) * 65536).astype(">i4").tobytes()
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + lab + ramp * 3
    body = b"\x02\x10\0\0prtrCMYKLab " + SRGB[24:128] + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    return struct.pack(">I4x", 8 + len(body)) + body


def test_inks_are_shown_as_their_profile_says():
    inks = Image.new("CMYK", (32, 16))
    inks.paste((255, 0, 0, 0), (0, 0, 16, 16))
    ours = decoded(saved(inks, "JPEG", icc_profile=grey_press(), **JPEG))
    np.testing.assert_allclose(ours[8, [8, 24]], [[119] * 3, [255] * 3], atol=3)


@pytest.mark.parametrize("profile", [SRGB, grey_press()[:200]], ids=["of another mode", "damaged"])
def test_inks_are_shown_without_a_profile_that_is_of_no_use(profile):
    assert_alike(decoded(saved(PICTURE.convert("CMYK"), "TIFF", icc_profile=profile)), CARD, 0)


NOISES = [np.roll(NOISE, 50 * step, 1)[:64, :64] for step in range(3)]
WHOLE = {
    **{kind: lambda kind=kind: saved(NOISE, kind, speed=10) for kind in image.FORMATS},
    **{f"animated {kind}": lambda kind=kind: animation(kind, NOISES) for kind in ("GIF", "WEBP", "PNG", "AVIF")},
    "progressive JPEG": lambda: saved(NOISE, "JPEG", progressive=True),
    "lossless WebP": lambda: saved(NOISE, "WEBP", lossless=True),
    "compressed TIFF": lambda: saved(NOISE, "TIFF", compression="tiff_lzw"),
    "HEIC": lambda: heic(NOISE),
    "HEIC in tiles": lambda: heic(NOISE, tile_size=64, thumbnails=[64]),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF data")
@pytest.mark.parametrize("form", WHOLE)
def test_a_truncated_image_is_refused(form):
    content, settings = WHOLE[form](), ImageFeatures(size=16)
    assert_alike(media.decode(content + bytes(100), settings), media.decode(content, settings), 0)
    for share in 0.3, 0.6, 0.9, 0.98:
        with pytest.raises(MediaError):
            media.decode(content[: int(share * len(content))], settings)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "HEIC"])
def test_an_image_past_the_limit_is_refused_before_it_is_decoded(form, monkeypatch):
    content = WHOLE[form]()
    monkeypatch.delattr(image, "decode")
    with pytest.raises(MediaError, match="192x128 is past the limit of 20,000 pixels"):
        media.decode(content, ImageFeatures(), MediaLimits(image_pixels=20_000))
