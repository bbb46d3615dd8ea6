"""An object or a prefix in a bucket, with the part of `pathlib.Path` that suits both."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedReader, RawIOBase
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal, NamedTuple, cast

from vqa_ray.storage.s3 import request

PART_BYTES = 8 * 2**20


class Status(NamedTuple):
    st_size: int
    etag: str


@dataclass(frozen=True, order=True, slots=True)
class S3Path:
    bucket: str
    key: str
    listed: Status | None = field(default=None, compare=False, repr=False)
    """What the listing that gave it said, which spares a request."""

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}" if self.key else f"s3://{self.bucket}"

    def __truediv__(self, name: str) -> S3Path:
        return S3Path(self.bucket, self._prefix + name)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> S3Path:
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def as_uri(self) -> str:
        return str(self)

    def absolute(self) -> S3Path:
        return self

    resolve = expanduser = absolute

    def stat(self) -> Status:
        def look(s3: Any) -> Status:
            try:
                found = s3.head_object(Bucket=self.bucket, Key=self.key)
            except s3.exceptions.ClientError as error:
                if error.response["Error"]["Code"] not in ("400", "403"):
                    raise
                # Only an answer with a body tells a forbidden object from credentials that are wrong or have expired.
                (found := s3.get_object(Bucket=self.bucket, Key=self.key))["Body"].close()
            return Status(found["ContentLength"], found["ETag"])

        return self.listed or request(self, look)

    def is_file(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.key and self.stat())
        return False

    def is_dir(self) -> bool:
        return not self.listed and bool(next(self._pages(MaxKeys=1)).get("Contents"))

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator[S3Path]:
        for page in self._pages(Delimiter="/"):
            yield from self._objects(page)
            yield from (S3Path(self.bucket, inner["Prefix"][:-1]) for inner in page.get("CommonPrefixes", []))

    def objects(self) -> Iterator[S3Path]:
        """All below it, in order of key."""
        for page in self._pages():
            yield from self._objects(page)

    def read_bytes(self, **conditions: str) -> bytes:
        return request(self, lambda s3: s3.get_object(Bucket=self.bucket, Key=self.key, **conditions)["Body"].read())

    def read_up_to(self, most: int) -> bytes | None:
        """Its bytes in one request, unless it has more."""

        def read(s3: Any) -> bytes | None:
            found = s3.get_object(Bucket=self.bucket, Key=self.key)
            return found["Body"].close() if found["ContentLength"] > most else found["Body"].read()

        return request(self, read)

    def open(self, mode: Literal["rb"], buffering: int = PART_BYTES) -> BinaryIO:
        return cast(BinaryIO, BufferedReader(_Ranges(self), buffering) if buffering else _Ranges(self))

    def upload(self, file: Path) -> None:
        def send(s3: Any) -> None:
            with file.open("rb") as body:
                if file.stat().st_size > PART_BYTES:  # In parts, on threads that would slow a small one.
                    s3.upload_fileobj(body, self.bucket, self.key)
                else:
                    s3.put_object(Bucket=self.bucket, Key=self.key, Body=body)

        request(self, send)

    def unlink(self, missing_ok: Literal[True]) -> None:
        self.ask("delete_object")

    def ask(self, operation: str, **arguments: object) -> Any:
        return request(self, lambda s3: getattr(s3, operation)(Bucket=self.bucket, Key=self.key, **arguments))

    @property
    def _prefix(self) -> str:
        return self.key and f"{self.key}/"

    def _pages(self, **options: object) -> Iterator[dict[str, Any]]:
        """Each by a request of its own, so that a retry repeats one page."""
        while True:
            page = request(self, lambda s3: s3.list_objects_v2(Bucket=self.bucket, Prefix=self._prefix, **options))
            yield page
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _objects(self, page: dict[str, Any]) -> Iterator[S3Path]:
        for item in page.get("Contents", []):
            if not item["Key"].endswith("/"):  # AWS's console marks a folder so.
                yield S3Path(self.bucket, item["Key"], Status(item["Size"], item["ETag"]))


class _Ranges(RawIOBase):
    """One version of an object, read by ranges."""

    def __init__(self, path: S3Path) -> None:
        self.path, self.status, self.position = path, path.stat(), 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.status.st_size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._next(self.status.st_size)

    def _next(self, most: int) -> bytes:
        if (end := min(self.position + most, self.status.st_size)) <= self.position:
            return b""
        content = self.path.read_bytes(Range=f"bytes={self.position}-{end - 1}", IfMatch=self.status.etag)
        self.position += len(content)
        return content
