"""Servers in processes of their own, and clients that keep them busy."""

import asyncio
import json
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import aiohttp
import psutil


class Server(NamedTuple):
    url: str
    process: psutil.Process

    @property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


class Upload(NamedTuple):
    task: str
    content: bytes
    question: str | None = None


@contextmanager
def started(*arguments: object) -> Iterator[Server]:
    """Runs a module that takes `--port`, and prints its URL as JSON."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(json.loads(process.stdout.readline())["url"], psutil.Process(process.pid))
        finally:
            process.terminate()


async def post(session: aiohttp.ClientSession, upload: Upload) -> tuple[int, Any]:
    form = aiohttp.FormData({"question": upload.question} if upload.question else {})
    form.add_field("file", upload.content, filename="upload")
    async with session.post(f"/{upload.task}", data=form) as response:
        return response.status, await response.json(content_type=None)


def drive(url: str, visits: Iterable[Sequence[Upload]], clients: int) -> dict[Upload, Any]:
    """Each client takes the next visit, and sends each of its uploads once the last is answered."""
    answers, visits = {}, iter(visits)

    async def client(session: aiohttp.ClientSession) -> None:
        for visit in visits:
            for upload in visit:
                status, answers[upload] = await post(session, upload)
                assert status == 200, answers[upload]

    async def run() -> None:
        async with aiohttp.ClientSession(url) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    asyncio.run(run())
    return answers
