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


@contextmanager
def open_video(content: bytes, limits: MediaLimits = WIDEST) -> Iterator[tuple[VideoStream, list[av.Packet]]]:
    """The main video stream of `content` and its packets, in decoding order."""
    try:
        container = av.open(BytesIO(content), "r", options={"format_whitelist": CONTAINERS}, metadata_errors="ignore")
    except (av.FFmpegError, OSError) as error:
        raise MediaError("not an image or video of a known format, or its header is damaged") from error
    with container:
        streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
        if not streams:
            raise MediaError("the file has no video stream")
        stream = max(streams, key=lambda s: s.width * s.height)
        check_pixels(stream.width, stream.height, limits.frame_pixels)
        check_seconds((container.duration or 0) / av.time_base, limits.seconds)
        # Later frames can be larger than the header says. FFmpeg counts rows as it pads them.
        stream.codec_context.options["max_pixels"] = str(min(limits.frame_pixels + 64 * stream.height, 2**31 - 1))
        # Matroska declares only the longest stream's duration, so there the other streams' ends count too.
        for other in container.streams:
            if other is not stream and not container.format.name.startswith("matroska"):
                other.discard = Discard.all
        packets = [packet for packet in container.demux() if packet.size]
        own = [packet for packet in packets if packet.stream_index == stream.index]
        if not own:
            raise MediaError("the video has no frames")
        if container.duration is None:  # As a browser records them.
            check_seconds(float(((own[-1].pts or 0) - (own[0].pts or 0)) * (stream.time_base or 0)), limits.seconds)
        if own[-1].is_corrupt or _ends_early(container, stream, packets):
            raise MediaError("the video is truncated")
        yield stream, own


def _ends_early(container: InputContainer, stream: VideoStream, packets: list[av.Packet]) -> bool:
    """Whether the packets stop well before the end that the header declares."""
    tick = stream.time_base or 0
    declared = {
        "avi": stream.frames * tick,  # FFmpeg shortens a cut AVI's duration, but not its frame count.
        "mov": (stream.duration or 0) * tick,
        "matroska": (container.duration or 0) / av.time_base,
    }.get(container.format.name.partition(",")[0], 0)
    # From the back, where a whole file answers at once.
    ends = (((p.pts or p.dts or 0) + (p.duration or 0)) * (p.time_base or 0) for p in reversed(packets))
    return not any(end >= 0.95 * declared - 1 for end in ends)
