"""Opens a video container and reads its packets, refusing what is not a whole, self-contained video."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from vqa_ray.errors import MediaError

# No playlists or concat scripts: those make FFmpeg open the paths and URLs that they name.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,mxf,yuv4mpegpipe"


@contextmanager
def open_video(content: bytes) -> Iterator[tuple[VideoStream, list[av.Packet]]]:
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
        packets = [packet for packet in container.demux() if packet.size]
        own = [packet for packet in packets if packet.stream_index == stream.index]
        if not own:
            raise MediaError("the video has no frames")
        if own[-1].is_corrupt or _ends_early(container, stream, packets):
            raise MediaError("the video is truncated")
        yield stream, own


def _ends_early(container: InputContainer, stream: VideoStream, packets: list[av.Packet]) -> bool:
    """Whether the packets stop well before the end that the header declares."""
    if container.format.name == "avi":  # FFmpeg shortens a cut AVI's duration, but not its frame count.
        declared = float(stream.frames * (stream.time_base or 0))
    elif container.format.name.startswith(("mov", "matroska")):
        declared = (container.duration or 0) / av.time_base
    else:
        return False
    ticks: dict[int, int] = {}
    for packet in packets:
        end = (packet.pts or packet.dts or 0) + (packet.duration or 0)
        ticks[packet.stream_index] = max(end, ticks.get(packet.stream_index, 0))
    seconds = max(float(end * (container.streams[index].time_base or 0)) for index, end in ticks.items())
    return seconds < 0.95 * declared - 1
