"""Errors that a user can mend. The command line prints them as one line, with no traceback."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

PASSING = errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ENETUNREACH, errno.EHOSTUNREACH


class UserError(Exception):
    """A wrong key, path, model or annotation. The message names the cause."""

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.details = details
        """What `--json` gives beside the message."""


class MediaError(UserError):
    """One file cannot be used. It costs that file only."""


class StorageError(UserError):
    """Storage failed, through no fault of the file that was asked for."""


class Diverged(UserError):
    """Training gave numbers that are not finite, and would again."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Puts `subject` before any error's message."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}: {error}") from error


def is_passing(error: BaseException | None) -> bool:
    """Whether storage or the network caused it, so that it must not count against a model or a trial."""
    if isinstance(error, StorageError | ConnectionError | TimeoutError) or getattr(error, "errno", None) in PASSING:
        return True
    return bool(error and is_passing(error.__cause__ or error.__context__))


def redacted(message: str) -> str:
    """Without the user and password of any URL."""
    return re.sub(r"(?<=://)[^/\s]+@", "", message)


def one_line(error: Exception) -> str:
    return redacted(" ".join(str(error).split()))


def nearest(wrong: str, valid: Iterable[str]) -> str:
    """A hint that names the valid value nearest to `wrong`, or all of them if none is near."""
    choices = list(valid)
    if close := get_close_matches(wrong, choices, n=1) or get_close_matches(wrong.lower(), choices, n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(choices)}"


def some(items: Iterable[str], limit: int = 5) -> str:
    """The first few of `items`, and how many more there are."""
    listed = list(items)
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more
