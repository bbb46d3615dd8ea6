"""Requests to S3, which wait out what passes. boto3 reads AWS's own settings."""

import errno
import random
import re
import time
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any

from vqa_ray.errors import StorageError, redacted
from vqa_ray.progress import say

PATIENCE_S = 180
CONNECTIONS = 32
TIMEOUTS = {"connect_timeout": 10, "read_timeout": 20}
PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
PASSING_CODES = {"RequestTimeout", "ConditionalRequestConflict"}
FAULTS = {
    "404": (errno.ENOENT, "No such object"),
    "NoSuchKey": (errno.ENOENT, "No such object"),
    "403": (errno.EACCES, "Access denied"),
    "AccessDenied": (errno.EACCES, "Access denied"),
    "InvalidObjectState": (errno.EACCES, "The object is archived"),
    "PreconditionFailed": (errno.EEXIST, "Another object has taken its place"),
}
"""Those of one object, as a disk would report them. Any other says nothing about the object."""

_CONNECTING = Lock()
_told = -float(PATIENCE_S)


@cache
def client() -> Any:
    import boto3  # A local workspace has no need of it.
    from botocore.config import Config

    try:
        session = boto3.Session()
        session.events.register("before-parse.s3.ListObjectsV2", _without_dates)
        return session.client("s3", config=Config(**TIMEOUTS, max_pool_connections=CONNECTIONS))
    except ValueError as error:
        raise StorageError(redacted(f"AWS's settings are not valid: {error}")) from None


def _without_dates(response_dict: dict[str, Any], **_: object) -> None:
    """Nothing reads them, and boto3 would parse one for each object."""
    response_dict["body"] = re.sub(rb"<LastModified>[^<]*</LastModified>", b"", response_dict["body"])


def request[T](about: object, call: Callable[[Any], T]) -> T:
    """What `call` gets from the client. Raises `OSError` for one of `FAULTS`, and else `StorageError`."""
    # boto3's own retries end within seconds, and leave out a body that breaks off.
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import HTTPError

    pause, deadline = 0.25, None
    while True:
        try:
            with _CONNECTING:
                s3 = client()
            return call(s3)
        except (BotoCoreError, ClientError, HTTPError, RuntimeError) as error:  # The last is for expired credentials.
            if isinstance(error, ClientError) and (fault := FAULTS.get(error.response["Error"].get("Code", ""))):
                raise OSError(*fault, str(about)) from None
            cause, deadline = redacted(f"{about}: {error}"), deadline or time.monotonic() + PATIENCE_S
            if not _passes(error):
                client.cache_clear()  # It may have found no credentials, and would not look again.
                raise StorageError(cause) from None
            if time.monotonic() > deadline:
                raise StorageError(f"S3 has been away for {PATIENCE_S} s; the same command resumes: {cause}") from None
        _tell(f"waiting for S3: {cause}")
        time.sleep(random.uniform(0.5, 1) * (pause := min(2 * pause, 5)))


def _passes(error: Exception) -> bool:
    from botocore import exceptions
    from urllib3.exceptions import HTTPError

    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in PASSING_STATUSES or error.response["Error"].get("Code") in PASSING_CODES
    broken = exceptions.HTTPClientError, exceptions.IncompleteReadError, exceptions.FlexibleChecksumError
    return isinstance(error, (exceptions.ConnectionError, exceptions.CredentialRetrievalError, HTTPError, *broken))


def _tell(message: str) -> None:
    """Once for all the threads that wait."""
    global _told
    if time.monotonic() - _told > 30:
        _told = time.monotonic()
        say(message)
