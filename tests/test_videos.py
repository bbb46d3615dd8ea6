"""Videos as cameras and tools save them, against the pictures of the ffmpeg program."""

import struct
from io import BytesIO
from itertools import product

import av
import numpy as np
import pytest
from PIL import Image

from tests.footage import CARD, assert_alike, ffmpeg, make_video, shown
from vqa_ray import media
from vqa_ray.config import ImageFeatures
from vqa_ray.errors import MediaError
from vqa_ray.media import decord_video, video
from vqa_ray.media.files import media_files
from vqa_ray.media.framing import Framing
from vqa_ray.media.limits import MediaLimits
from vqa_ray.media.selection import uniform_indices

FRAMES = 48
SLIDING = np.stack([np.roll(CARD, 2 * step, 1) for step in range(FRAMES)])
"""Neighbours differ by some 6 levels, so a wrong frame is not taken for the right one."""
DECODERS = {"pyav": video, "decord": decord_video}
FRAGMENTS = "-movflags frag_keyframe+empty_moov"
BT709 = "-vf scale=out_color_matrix=bt709,setparams=colorspace=bt709 -colorspace bt709"
BT2020 = "-vf scale=out_color_matrix=bt2020 -colorspace bt2020nc -color_primaries bt2020 -pix_fmt yuv420p10le"
HEVC = "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=12:open-gop=1"
OPEN_GOP = "-x264-params keyint=12:bframes=3:b-adapt=0:scenecut=0:open-gop=1"
UNEVEN = "-vf setpts=N+3*floor(N/5)+200*gte(N\\,40) -fps_mode vfr"


@pytest.fixture
def film(tmp_path):
    """Has ffmpeg save `frames` under a name, with options."""

    def film(name, options="", frames=SLIDING):
        (source := tmp_path / "source.rgb").write_bytes(frames.tobytes())
        raw = f"-f rawvideo -pix_fmt rgb24 -r 25 -s {frames.shape[2]}x{frames.shape[1]}".split()
        ffmpeg(*raw, "-i", source, "-pix_fmt", "yuv420p", "-q:v", 2, *options.split(), tmp_path / name)
        return tmp_path / name

    return film


@pytest.fixture(params=DECODERS)
def decoder(request):
    if request.param == "decord":
        pytest.importorskip("decord")
    return DECODERS[request.param]


def assert_as_ffmpeg_shows(path, *options, counts=(1, 7, 64), decoder=video):
    content = path.read_bytes()
    theirs = shown(path, *decoder.decode(content, 1, Framing()).shape[1:3], *options)
    for count in counts:
        assert_alike(decoder.decode(content, count, Framing()), theirs[uniform_indices(len(theirs), count)], 2.5)
    return theirs


def with_matrix(path, a, b, c, d):
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, *(65536 * value for value in (a, b, 0, c, d)))
    path.write_bytes(content)
    return bytes(content)


def test_real_videos_give_ffmpegs_picture(real_data):
    paths = [path for folder in ("awkward", "msvd-sample") for path in media_files(real_data / "video" / folder)]
    assert len(paths) == 19
    for path in paths:
        theirs = shown(path, 96, 96, "-s", "96x96")
        ours = media.decode(path.read_bytes(), ImageFeatures(frames=6, size=96))
        assert_alike(ours, theirs[uniform_indices(len(theirs), 6)], 1.5)
    with pytest.raises(MediaError, match="known format"):
        media.decode((real_data / "video/awkward/torchcodec/nasa_13013.mp4.audio.mp3").read_bytes(), ImageFeatures())


STRUCTURES = {
    "uneven.mp4": UNEVEN,
    "uneven.mkv": UNEVEN,
    "uneven.avi": UNEVEN,
    "open.mp4": OPEN_GOP,
    "open.ts": f"-c:v libx264 {OPEN_GOP}",
    "open-hevc.mov": HEVC,
    "open-mpeg2.mpg": "-c:v mpeg2video -g 12 -bf 2",
    "b-frames.avi": "-c:v libx264 -bf 3",
    "xvid.avi": "-c:v mpeg4 -vtag XVID -bf 2",
    "three-frames.mp4": "-frames:v 3",
    "one-frame.mkv": "-frames:v 1",
    "odd.webm": "-s 95x63 -cpu-used 8 -deadline realtime",
    "odd.mp4": "-s 95x63 -pix_fmt yuv444p",
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_each_structure_gives_ffmpegs_frames(name, film):
    assert_as_ffmpeg_shows(film(name, STRUCTURES[name]))


@pytest.mark.parametrize("options", ["-g 12", OPEN_GOP, HEVC], ids=["closed", "open", "hevc"])
def test_an_edit_list_hides_the_frames_before_a_cut(options, film, tmp_path):
    ffmpeg("-ss", 0.68, "-i", film("whole.mp4", options), "-t", 0.8, "-c", "copy", path := tmp_path / "cut.mp4")
    assert_alike(assert_as_ffmpeg_shows(path)[0], SLIDING[17], 5)
    assert len(media.decode(path.read_bytes(), ImageFeatures(frames=4, size=16, selection="keyframes"))) == 4


JOINED = {"h264.ts": "-c:v libx264", "hevc.ts": HEVC, "mpeg2.ts": "", "vp8.webm": "-c:v libvpx -deadline realtime"}


@pytest.mark.parametrize("name", JOINED)
def test_a_recording_that_joins_between_keyframes_starts_at_the_next(name, film, tmp_path):
    whole, path = film(name, f"{JOINED[name]} -g 12 -keyint_min 12"), tmp_path / f"joined-{name}"
    ffmpeg("-i", whole, "-c", "copy", "-bsf:v", "noise=drop=lt(n\\,5)", path)
    assert_alike(video.decode(path.read_bytes(), FRAMES - 12, Framing()), shown(whole, 64, 96)[12:])


def test_the_fields_of_an_interlaced_video_are_scaled_together(film):
    woven = SLIDING[:6].copy()
    woven[:, ::2] = SLIDING[8:14, ::2]
    path = film("camcorder.m2ts", f"{BT709} -c:v libx264 -flags +ildct+ilme -top 1 -g 1", woven)
    assert_alike(video.decode(path.read_bytes(), 6, Framing(32)), shown(path, 32, 32, "-s", "32x32"))


def test_a_clock_that_starts_late_or_jumps_back_is_no_long_duration(film):
    late = film("late.mkv", "-output_ts_offset 100000").read_bytes()
    joined = film("second.ts", "-output_ts_offset 500").read_bytes() + film("first.ts").read_bytes()
    for content, seconds in (late, 2), (joined, 4):
        assert len(media.decode(content, ImageFeatures(frames=2), MediaLimits(seconds=seconds))) == 2
        with pytest.raises(MediaError, match=f"a duration of {seconds} s"):
            media.decode(content, ImageFeatures(), MediaLimits(seconds=1))


COLOURS = {
    "bt601.mp4": "-colorspace smpte170m",
    "bt709.mp4": BT709,
    "bt709-full.mp4": BT709.replace("scale=", "scale=out_range=pc:") + " -color_range pc",
    "bt601-full.avi": "-c:v mjpeg -pix_fmt yuvj422p",
    "full.webm": "-vf scale=out_range=pc -color_range pc -cpu-used 8 -deadline realtime",
    "ten-bits.mov": f"{BT709} -c:v prores -pix_fmt yuv422p10le",
    "hlg.mov": f"{BT2020} -color_trc arib-std-b67 {HEVC}",
    "pq.mp4": f"{BT2020} -color_trc smpte2084 {HEVC}",
    "rgb.mp4": "-c:v libx264rgb -pix_fmt rgb24",
    "reserved-matrix.mp4": "-bsf:v h264_metadata=matrix_coefficients=3:colour_primaries=0:transfer_characteristics=0",
    "rgb-matrix.mp4": "-bsf:v h264_metadata=matrix_coefficients=0",
    "ycgco-matrix.mp4": "-bsf:v h264_metadata=matrix_coefficients=8",
    "constant-luminance.mp4": f"{BT2020} -colorspace bt2020c",
}


@pytest.mark.parametrize("name", COLOURS)
def test_each_colour_space_gives_its_colours(name, film):
    path = film(name, COLOURS[name], SLIDING[:1])
    ours, theirs = video.decode(path.read_bytes(), 1, Framing()), shown(path, *CARD.shape[:2])
    for expected in (
        theirs,
        SLIDING[:1],
    ):  # Inside the patches, where the wrong matrix or range is 10 levels out.
        np.testing.assert_allclose(ours[0, 16::32, 16::32], expected[0, 16::32, 16::32], atol=5)


def test_decord_gives_the_same_colours(film):
    pytest.importorskip("decord")
    for name in "bt709.mp4", "bt709-full.mp4":
        (ours,) = decord_video.decode(film(name, COLOURS[name], SLIDING[:1]).read_bytes(), 1, Framing())
        np.testing.assert_allclose(ours[16::32, 16::32], CARD[16::32, 16::32], atol=5)


MATRICES = [matrix for x, y in product((1, -1), repeat=2) for matrix in ((x, 0, 0, y), (0, x, y, 0))]


@pytest.mark.parametrize("matrix", MATRICES, ids=str)
def test_every_turn_and_mirror_is_applied(matrix, film, decoder):
    content = with_matrix(path := film("phone.mp4", frames=SLIDING[:3]), *matrix)
    assert decoder.decode(content, 1, Framing()).shape[1:3] == ((64, 96) if matrix[0] else (96, 64))
    assert_as_ffmpeg_shows(path, counts=[3], decoder=decoder)


@pytest.mark.parametrize("form", ["codec.ts", "container.mkv", "overridden.mp4", "turned.mp4"])
def test_pixels_that_are_not_square_are_cropped_as_they_are_shown(form, film, tmp_path, decoder):
    in_codec = {"container.mkv": "1", "overridden.mp4": "1/2"}.get(form, "3/2")
    source = film("source.mp4", f"-vf scale=64:64,setsar={in_codec} -g 1", SLIDING[:6])
    ffmpeg("-i", source, "-c", "copy", *["-aspect", "3:2"] * (in_codec != "3/2"), path := tmp_path / form)
    turns = form == "turned.mp4"
    content = with_matrix(path, 0, -1, 1, 0) if turns else path.read_bytes()
    ours = decoder.decode(content, 6, Framing(64, "crop"))
    square = "scale=iw*max(sar\\,1):ih/min(sar\\,1),crop=64:64"
    assert_alike(ours, shown(path, 64, 64, "-vf", square), 5)
    assert_alike(ours, np.rot90(SLIDING[:6, :, 16:80], turns, (1, 2)), 8)


@pytest.mark.parametrize("name", ["attached.mp4", "plain.mp4", "attached.mkv", "plain.mkv"])
def test_a_larger_cover_is_not_the_video(name, film, tmp_path, decoder):
    Image.new("RGB", (320, 240), "purple").save(cover := tmp_path / "cover.jpg")
    clip, path = film("clip.mp4", frames=SLIDING[:8]), tmp_path / name
    if name == "attached.mkv":
        ffmpeg("-i", clip, "-c", "copy", "-attach", cover, "-metadata:s:t", "mimetype=image/jpeg", path)
    else:
        marked = "attached_pic" if name == "attached.mp4" else "0"
        ffmpeg("-i", cover, "-i", clip, "-map", 0, "-map", 1, "-c", "copy", "-disposition:0", marked, path)
    assert_alike(decoder.decode(path.read_bytes(), 8, Framing()), shown(clip, 64, 96))


def test_tags_that_are_not_utf_8_leave_the_video_whole(film, tmp_path):
    clip, path = film("clip.mp4", frames=SLIDING[:8]), tmp_path / "tagged.mkv"
    ffmpeg("-i", clip, "-c", "copy", "-metadata", "title=Cafe", "-metadata:s:v", "title=Cafe", path)
    latin = path.read_bytes().replace(b"Cafe", b"Caf\xe9")
    assert latin.count(b"Caf\xe9") == 2
    assert_alike(video.decode(latin, 8, Framing()), shown(clip, 64, 96))


def test_a_cover_alone_is_no_video(tmp_path):
    Image.fromarray(CARD).save(cover := tmp_path / "cover.jpg")
    song = "-f lavfi -i sine=d=0.1 -map 0 -map 1 -c:v copy -disposition:0 attached_pic -f mp4"
    ffmpeg("-i", cover, *song.split(), path := tmp_path / "song.m4a")
    with pytest.raises(MediaError, match="no video stream"):
        media.decode(path.read_bytes(), ImageFeatures())


def test_an_unknown_codec_is_named_as_the_reason():
    with pytest.raises(MediaError, match="codec is not one"):
        media.decode(make_video("matroska").replace(b"V_MPEG4/ISO/AVC", b"V_UNKNOWN/CODEC"), ImageFeatures())


NOISE = np.random.default_rng(0).integers(256, size=(13, 32, 48, 3), dtype=np.uint8).repeat(2, 1).repeat(2, 2)
CONTAINERS = {
    "index-first.mp4": "-movflags faststart",
    "index-last.mov": "",
    "fragments.mp4": f"-g 3 {FRAGMENTS}",
    "clip.mkv": "",
    "live.mkv": "-live 1",
    "clip.webm": "-c:v libvpx -deadline realtime",
    "clip.avi": "",
    "piped.avi": "-seekable 0",
    "clip.flv": "",
    "clip.wmv": "",
    "clip.ts": "-c:v libx264",
    "clip.m2ts": "",
    "clip.mpg": "",
    "clip.vob": "",
    "clip.ogv": "",
    "clip.mxf": "",
    "clip.y4m": "",
    "clip.gif": "-pix_fmt rgb8",
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_truncated_video_is_refused_and_a_whole_one_is_not(name, film):
    content, settings = film(name, CONTAINERS[name], NOISE).read_bytes(), ImageFeatures(frames=13, size=16)
    whole = media.decode(content, settings)
    assert len(np.unique(whole, axis=0)) == 13
    if name != "clip.y4m":
        assert len(media.decode(content + b"\0\0\0\0 a camera's own trailer", settings)) == 13
    for share in 0.3, 0.6, 0.9, 0.98:
        with pytest.raises(MediaError, match="truncated"):
            media.decode(content[: int(share * len(content)) | 31], settings)  # Not between two packets.


def test_a_browsers_recording_that_is_cut_is_refused(real_data):
    content = (real_data / "video/awkward/moviepy/no_duration.webm").read_bytes()
    for share in 0.3, 0.6, 0.9, 0.98:
        with pytest.raises(MediaError, match="truncated"):
            media.decode(content[: int(share * len(content))], ImageFeatures())


def test_an_mp4_that_is_cut_between_its_parts_is_refused_by_its_index(film):
    listed = film("listed.mp4", f"-g 6 -r 5 -vf setpts=5*PTS {FRAGMENTS}+dash+global_sidx").read_bytes()
    endless = bytearray(film("endless.mp4", "-movflags faststart").read_bytes())
    struct.pack_into(">I", endless, endless.index(b"mdat") - 4, 0)
    last = [*av.open(BytesIO(endless)).demux()][FRAMES - 1].pos
    for content, cut in (listed, listed.index(b"moof", len(listed) // 2) - 4), (bytes(endless), last):
        media.decode(content, ImageFeatures())
        with pytest.raises(MediaError, match="truncated"):
            media.decode(content[:cut], ImageFeatures())


@pytest.mark.parametrize("container", ["matroska", "avi"])
def test_a_download_whose_end_is_still_zeros_is_refused(container):
    content = make_video(container, options={"g": "1"}, frames=150)
    with pytest.raises(MediaError, match="truncated"):
        media.decode(content[: len(content) // 2].ljust(len(content), b"\0"), ImageFeatures())


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.avi", "clip.flv", "clip.wmv", "clip.ts"])
def test_sound_that_outlasts_the_picture_is_no_truncation(name, film, tmp_path):
    ffmpeg("-i", film("silent.y4m", frames=SLIDING[:5]), "-f", "lavfi", "-i", "sine=d=3", path := tmp_path / name)
    assert len(media.decode(path.read_bytes(), ImageFeatures(frames=2))) == 2


@pytest.mark.parametrize(("container", "muxer"), [("mp4", {}), ("matroska", {}), ("matroska", {"live": "1"})])
def test_a_video_of_more_than_a_day_is_refused_before_it_is_decoded(container, muxer, monkeypatch):
    day, longer = (make_video(container, times=np.arange(hours) * 90_000, muxer=muxer) for hours in (24, 27))
    assert len(media.decode(day, ImageFeatures(frames=2))) == 2
    monkeypatch.delattr(video, "decode_packets")
    with pytest.raises(MediaError, match="past the limit of 86,400 s"):
        media.decode(longer, ImageFeatures())


def test_a_frame_past_the_limit_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.delattr(video, "decode_packets")
    with pytest.raises(MediaError, match="12000x9000 is past the limit of 100,000,000 pixels"):
        media.decode(b"YUV4MPEG2 W12000 H9000 F25:1 Cmono\nFRAME\n", ImageFeatures())
    with pytest.raises(MediaError, match="64x32 is past the limit of 2,000 pixels"):
        media.decode(make_video(), ImageFeatures(), MediaLimits(frame_pixels=2000))
