"""Whether a file ends inside a part whose length it declares.

FFmpeg takes the end of any file for the end of its video, and durations are too often absent or wrong to tell by.
Each walk stops at a part that it does not know, since cameras and editors append their own data to whole files.
"""

import re
from collections.abc import Callable

UNKNOWN_LENGTH = 0xFFFFFFFF
RIFF_CHUNK = re.compile(rb"RIFF|LIST|JUNK|\d\d(d[bc]|wb)")
BOXES = {b"moov", b"mdat", b"moof", b"sidx", b"mfra", b"meta"}
SEGMENT, CLUSTER, BLOCK_GROUP, SIMPLE_BLOCK = 0x18538067, 0x1F43B675, 0xA0, 0xA3
ASF_HEADER, ASF_DATA, ASF_INDEX = b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75", b"\x90\x08\x00\x33"
START_CODE, PACK_HEADER = b"\0\0\1", b"\0\0\1\xba"
MXF_KEY = b"\x06\x0e\x2b\x34"
SYNC = b"\x47"


def is_truncated(content: bytes) -> bool:
    if content[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return _boxes(content) > len(content)
    walk = next((walk for start, walk in WALKS.items() if content.startswith(start)), _transport_stream)
    return walk(content) > len(content)


def _boxes(content: bytes) -> int:
    at = end = 0
    while at + 8 <= len(content):
        size, kind = int.from_bytes(content[at : at + 4]), content[at + 4 : at + 8]
        if (size := int.from_bytes(content[at + 8 : at + 16]) if size == 1 else size) < 8:
            break
        at += size
        if kind in BOXES:
            end = at
    return end


def _matroska(content: bytes) -> int:
    """A browser's recording leaves the lengths of the segment and its clusters open, but not of their blocks."""
    at = 0
    while at < len(content) and content[at]:
        middle = at + 9 - content[at].bit_length()
        if middle >= len(content):
            break
        width = 9 - content[middle].bit_length()
        kind, unknown = int.from_bytes(content[at:middle]), 2 ** (7 * width) - 1
        size, at = int.from_bytes(content[middle : middle + width]) & unknown, middle + width
        if size != unknown:
            at += size
            if kind == SEGMENT or (at > len(content) and kind in (CLUSTER, BLOCK_GROUP, SIMPLE_BLOCK)):
                return at
    return 0


def _riff(content: bytes) -> int:
    at = 0
    while RIFF_CHUNK.match(content, at):
        size = int.from_bytes(content[at + 4 : at + 8], "little")
        at += 12 if size == UNKNOWN_LENGTH else 8 + size + size % 2  # Written to a pipe, only its chunks have lengths.
    return at - 8  # Some cameras count the header too.


def _flv(content: bytes) -> int:
    at = int.from_bytes(content[5:9])
    while content[at + 4 : at + 5] in (b"\x08", b"\x09", b"\x12"):
        at += 15 + int.from_bytes(content[at + 5 : at + 8])
    return at


def _asf(content: bytes) -> int:
    at = 0
    while content.startswith((ASF_HEADER, ASF_DATA, ASF_INDEX), at):
        at += max(int.from_bytes(content[at + 16 : at + 24], "little"), 24)
    return at


def _program_stream(content: bytes) -> int:
    at = content.rfind(PACK_HEADER)
    if at + 14 > len(content):
        return at + 14
    at += 14 + content[at + 13] % 8 if content[at + 4] & 0x40 else 12  # MPEG-2, or MPEG-1.
    while content.startswith(START_CODE, at) and content[at + 3 : at + 4] > PACK_HEADER[3:]:
        at += 6 + int.from_bytes(content[at + 4 : at + 6])
    return at


def _transport_stream(content: bytes) -> int:
    for size, lead in (188, 0), (192, 4), (204, 0):  # A camcorder puts a time before each packet.
        last = (len(content) - 1) // size * size
        if content[lead : 8 * size : size] == SYNC * 8 and content.startswith(SYNC, last + lead):
            return last + size
    return 0


def _ogg(content: bytes) -> int:
    at = 0
    while content.startswith(b"OggS", at):
        segments = int.from_bytes(content[at + 26 : at + 27])
        at += 27 + segments + sum(content[at + 27 : at + 27 + segments])
    return at


def _mxf(content: bytes) -> int:
    at = 0
    while content.startswith(MXF_KEY, at):
        size, at = int.from_bytes(content[at + 16 : at + 17]), at + 17
        at += size if size < 128 else size - 128 + int.from_bytes(content[at : at + size - 128])
    return at


def _gif(content: bytes) -> int:
    def palette(flags: bytes) -> int:
        return 6 << flags[0] % 8 if flags >= b"\x80" else 0

    at = 13 + palette(content[10:11])
    while content.startswith((b"!", b","), at):
        at += 2 if content.startswith(b"!", at) else 11 + palette(content[at + 9 : at + 10])
        while at < len(content) and content[at]:
            at += 1 + content[at]
        at += 1
    return at


def _y4m(content: bytes) -> int:
    first = content.find(b"\nFRAME\n") + 1
    size = content.find(b"FRAME\n", first + 1) - first
    return len(content) + (first - len(content)) % size if first and size > 0 else 0


WALKS: dict[bytes, Callable[[bytes], int]] = {
    b"\x1a\x45\xdf\xa3": _matroska,
    b"RIFF": _riff,
    b"FLV": _flv,
    ASF_HEADER: _asf,
    PACK_HEADER: _program_stream,
    b"OggS": _ogg,
    MXF_KEY: _mxf,
    b"GIF8": _gif,
    b"YUV4MPEG2": _y4m,
}
"""By the bytes that a file starts with, what finds the least length that it declares."""
