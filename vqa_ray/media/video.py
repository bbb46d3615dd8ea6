"""The fast video decoder, on PyAV: it decodes only what the wanted frames depend on."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
from av import InvalidDataError, Packet, VideoCodecContext, VideoFrame
from av.filter import Graph
from av.video.reformatter import Colorspace, VideoReformatter
from av.video.stream import VideoStream

from vqa_ray.media.container import open_video
from vqa_ray.media.display import display_matrix, upright
from vqa_ray.media.framing import Frames, Framing
from vqa_ray.media.limits import WIDEST, MediaLimits
from vqa_ray.media.selection import nearest_keyframes, uniform_indices

NEAREST_MATRIX = {8: Colorspace.ITU601, 10: Colorspace.BT2020}
"""For YCgCo and for BT.2020 of constant luminance, which FFmpeg's scaler refuses."""


def decode(
    content: bytes, count: int, framing: Framing, keyframes: bool = False, limits: MediaLimits = WIDEST
) -> Frames:
    """`count` evenly spaced, upright frames [count, height, width, 3], or the keyframe nearest to each."""
    with open_video(content, limits) as (stream, packets):
        codec = stream.cctx
        codec.thread_count = 1  # Ray runs a decoder on each core, and frame threads ignore `skip_frame`.
        framing.scaled(codec.width, codec.height)
        frames = _keyframes(codec, packets, count) if keyframes else None
        frames = frames or _by_timestamp(codec, packets, count) or _by_counting(codec, packets, count)
        return _to_rgb(frames, stream, framing)


def _keyframes(codec: VideoCodecContext, packets: list[Packet], count: int) -> list[VideoFrame] | None:
    """The frames, each decoded by itself, or None if the video has no keyframes that stand alone."""
    shown = [packet for packet in packets if not packet.is_discard]
    if not (marked := [position for position, packet in enumerate(shown) if packet.is_keyframe]):
        return None
    wanted = nearest_keyframes(marked, len(shown), count)
    found = {position: frame for position in set(wanted) for frame in decode_packets(codec, [shown[position]])}
    return [found[position] for position in wanted] if found.keys() == set(wanted) else None


def _by_timestamp(codec: VideoCodecContext, packets: list[Packet], count: int) -> list[VideoFrame] | None:
    """The frames, found without decoding the rest, or None if the timestamps cannot be trusted."""
    times = [packet.pts for packet in packets if packet.pts is not None]
    positions = {time: position for position, time in enumerate(times)}
    shown = sorted(time for time, packet in zip(times, packets, strict=False) if not packet.is_discard)
    if len(positions) < len(packets) or not shown or not packets[0].is_keyframe or shown[0] < times[0]:
        return None
    if codec.has_b_frames and times == sorted(times):  # AVI stores decoding order alone.
        return None

    wanted = [shown[index] for index in uniform_indices(len(shown), count)]
    keyframes = [position for position, packet in enumerate(packets) if packet.is_keyframe]
    spans: list[range] = []
    for position in sorted({positions[time] for time in wanted}):
        keyframe = bisect_right(keyframes, position) - 1
        # In an open GOP, a frame shown before its keyframe also refers to the group before.
        start = keyframes[keyframe - (times[position] < times[keyframes[keyframe]])]
        while spans and start <= spans[-1].stop:
            start = min(start, spans.pop().start)
        spans.append(range(start, position + 1))

    keep = set(wanted)
    found: dict[int | None, VideoFrame] = {}
    for span in spans:
        order = []
        for frame in decode_packets(codec, packets[span.start : span.stop], keep):
            order.append(frame.pts or 0)
            if frame.pts in keep:
                found[frame.pts] = frame
        if any(later <= earlier for earlier, later in pairwise(order)):
            return None
    return [found[time] for time in wanted] if len(found) == len(keep) else None


def _by_counting(codec: VideoCodecContext, packets: list[Packet], count: int) -> list[VideoFrame]:
    """The frames, by decoding all of them. A second pass is needed if some packets hold no frame."""
    total = sum(not packet.is_discard for packet in packets)
    for _ in range(2):
        wanted = uniform_indices(total, count)
        found, total = {}, 0
        for frame in decode_packets(codec, packets):
            if total in wanted:
                found[total] = frame
            total += 1
        if uniform_indices(total, count) == wanted:
            break
    return [found[index] for index in wanted]


def decode_packets(
    codec: VideoCodecContext, packets: Iterable[Packet], keep: set[int] | None = None
) -> Iterator[VideoFrame]:
    """The frames of `packets`. Given the timestamps to `keep`, others that nothing refers to are skipped."""
    skips, started = keep and _marks_unreferenced(codec), False
    for packet in chain(packets, [None]):
        skip = skips and keep and packet and packet.pts not in keep
        codec.skip_frame = "NONREF" if skip else "DEFAULT"
        started = started or not packet or packet.is_keyframe
        try:
            yield from codec.decode(packet)
        except InvalidDataError:
            if started:  # A recording that joins a stream begins with frames that refer to what it missed.
                raise
    codec.flush_buffers()


def _marks_unreferenced(codec: VideoCodecContext) -> bool:
    """What HEVC calls non-reference can still serve a higher temporal layer, so its header must count only one."""
    header = codec.extradata or b""
    return codec.name == "h264" or (codec.name == "hevc" and len(header) > 22 and header[0] == header[21] >> 3 & 7 == 1)


def _to_rgb(frames: list[VideoFrame], stream: VideoStream, framing: Framing) -> Frames:
    first = frames[0]
    width, height = framing.scaled(first.width, first.height, float(stream.sample_aspect_ratio or 1))
    scaler = VideoReformatter()  # One context scales and converts every frame.
    matrix, pictures = display_matrix(first), dict[int, Frames]()
    for identity, frame in {id(frame): frame for frame in frames}.items():  # A keyframe is often taken many times.
        colours = NEAREST_MATRIX.get(frame.colorspace)
        frame = _as_progressive(frame) if frame.interlaced_frame else frame
        picture = scaler.reformat(frame, width, height, "rgb24", colours, colours, framing.interpolation, threads=1)
        pictures[identity] = framing.crop(upright(np.asarray(picture.to_ndarray(), np.uint8)[None], matrix))
    return np.concatenate([pictures[id(frame)] for frame in frames])


def _as_progressive(frame: VideoFrame) -> VideoFrame:
    """The scaler would shrink each field by itself, which leaves combs as coarse as the small picture's rows."""
    graph = Graph()
    graph.threads = 1
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base)
    graph.link_nodes(source, graph.add("setfield", "prog"), graph.add("buffersink")).vpush(frame)
    return graph.vpull()
