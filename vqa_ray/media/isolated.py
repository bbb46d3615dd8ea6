"""Decoding in a child process, so that a file that crashes or hangs the decoder costs that file only."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from vqa_ray import media
from vqa_ray.config import ImageFeatures
from vqa_ray.errors import MediaError
from vqa_ray.media.limits import MediaLimits

CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP}
START_S = 60


class Late(MediaError):
    """Decoding took too long."""


class Starved(MediaError):
    """The decoder was ended from outside, which may not happen another time."""


class IsolatedDecoder:
    """For one thread at a time. Its process ends when this object or its own process does."""

    def __init__(self, limits: MediaLimits) -> None:
        self.limits = limits
        self._start()

    def __call__(self, content: bytes, picture: ImageFeatures, seconds: float) -> bytes:
        """The RGB frames of `content`. Raises `MediaError`."""
        with suppress(Starved):
            return self._decode(content, picture, seconds)
        return self._decode(content, picture, seconds)

    def _decode(self, content: bytes, picture: ImageFeatures, seconds: float) -> bytes:
        if self.process.poll() is not None:
            self._start()
        try:
            self.pipe.send((picture, self.limits, seconds))
            self.pipe.send_bytes(content)
            if not self.pipe.poll(seconds + START_S):  # It is stopped, or its own timer would have ended it.
                self.process.kill()
            frames = self.pipe.recv()
        except EOFError, OSError:
            if (ending := -self.process.wait()) == signal.SIGALRM:
                raise Late(f"decoding is past the limit of {seconds:g} s") from None
            if ending in CRASHES:
                raise MediaError("the file crashed the decoder") from None
            raise Starved(f"the decoder ended twice with status {-ending}, as when memory runs out") from None
        except BaseException:  # Its answer would be taken for the next file's.
            self.process.kill()
            self.process.wait()
            raise
        if isinstance(frames, MediaError):
            raise frames
        return frames

    def _start(self) -> None:
        # Not through multiprocessing, whose child would first import the program that started it.
        self.pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            # In a group of its own, as Ctrl-C is for this process, whose end closes the pipe.
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], process_group=0
            )


def _decode_next(pipe: Connection) -> None:
    (picture, limits, deadline), content = pipe.recv(), pipe.recv_bytes()
    signal.setitimer(signal.ITIMER_REAL, deadline)  # Unhandled, so it ends the process even inside a library.
    frames: bytes | MediaError
    try:
        frames = media.decode(content, picture, limits).tobytes()
    except MediaError as error:
        frames = MediaError(str(error))
    signal.setitimer(signal.ITIMER_REAL, 0)
    pipe.send(frames)


def _main(arguments: Sequence[str]) -> None:
    with Connection(int(arguments[1])) as pipe, suppress(EOFError, ConnectionError):
        while True:
            _decode_next(pipe)


if __name__ == "__main__":
    _main(sys.argv)
