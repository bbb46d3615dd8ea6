"""Opens a video container and reads its packets, refusing what is not a whole, self-contained video."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from vqa_ray.errors import MediaError
from vqa_ray.media.limits import WIDEST, MediaLimits, check_pixels, check_seconds

# No playlists or concat scripts: those make FFmpeg open the paths and URLs that they name.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,mxf,yuv4mpegpipe"
BROADCASTS = {"mpegts", "mpeg"}
"""FFmpeg guesses their duration from a clock that can jump, which turns two joined minutes into 26 hours."""
UNWRITTEN = bytes(4096)
"""Ends an unfinished download for which the space was reserved."""


@contextmanager
def open_video(content: bytes, limits: MediaLimits = WIDEST) -> Iterator[tuple[VideoStream, list[av.Packet]]]:
    """The main video stream of `content` and its packets, in decoding order."""
    try:
        container = av.open(BytesIO(content), "r", options={"format_whitelist": CONTAINERS})
    except (av.FFmpegError, OSError) as error:
        raise MediaError("not an image or video of a known format, or its header is damaged") from error
    with container:
        check_seconds(declared := _declared_seconds(container), limits.seconds)
        stream, packets = _main_stream(container)
        check_pixels(stream.cctx.width, stream.cctx.height, limits.frame_pixels)
        # Later frames can be larger than the header says. FFmpeg counts rows as it pads them.
        stream.cctx.options["max_pixels"] = str(min(limits.frame_pixels + 64 * stream.cctx.height, 2**31 - 1))
        if not packets:
            raise MediaError("the video has no frames")
        if not declared:
            check_seconds(float(_ticks(container, packets) * (stream.time_base or 0)), limits.seconds)
        if packets[-1].is_corrupt or _ends_early(content, container, stream, packets):
            raise MediaError("the file is truncated")
        yield stream, packets


def _declared_seconds(container: InputContainer) -> float:
    """0 if there are none, as in a browser's recording."""
    if container.format.name in BROADCASTS or not container.duration:
        return 0
    start = container.start_time if container.format.name.startswith("matroska") else 0  # It declares its end.
    return (container.duration - (start or 0)) / av.time_base


def _ticks(container: InputContainer, packets: list[av.Packet]) -> int:
    if container.format.name in BROADCASTS:
        return sum(packet.duration or 0 for packet in packets)
    return (packets[-1].pts or 0) - (packets[0].pts or 0)


def _main_stream(container: InputContainer) -> tuple[VideoStream, list[av.Packet]]:
    """The largest that moves: many tools store a cover as a plain stream of one frame."""
    videos = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not videos:
        raise MediaError("the file has no video stream")
    packets = {stream.index: list[av.Packet]() for stream in videos if stream.cctx}
    if not packets:
        raise MediaError("the video's codec is not one that FFmpeg decodes")
    for other in container.streams:
        if other.index not in packets:
            other.discard = Discard.all
    for packet in container.demux():
        if packet.size and packet.stream_index in packets:
            packets[packet.stream_index].append(packet)
    known = (stream for stream in videos if stream.index in packets)
    main = max(known, key=lambda own: (min(len(packets[own.index]), 2), own.cctx.width * own.cctx.height))
    return main, packets[main.index]


def _ends_early(content: bytes, container: InputContainer, stream: VideoStream, packets: list[av.Packet]) -> bool:
    """Whether frames that the header promises are missing from a file whose parts all have their length."""
    tick, kind = stream.time_base or 0, container.format.name.partition(",")[0]
    if kind == "mov":  # It can be cut between two fragments, or leave the length of its data open.
        last = stream.index_entries[len(stream.index_entries) - 1]
        if last.pos + last.size > len(content):
            return True
        declared = float((stream.duration or 0) * tick)
    elif content.endswith(UNWRITTEN):
        # FFmpeg shortens a cut AVI's duration, but not its frame count.
        declared = float(stream.frames * tick) if kind == "avi" else _declared_seconds(container)
    else:
        return False
    # From the back, where a whole file answers at once.
    ends = (((packet.pts or packet.dts or 0) + (packet.duration or 0)) * tick for packet in reversed(packets))
    return not any(end >= 0.95 * declared - 1 for end in ends)
