"""`vqa-ray serve` under mixed traffic, good and bad, while its VQA model is swapped: statuses and memory."""

import argparse
import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from io import BytesIO
from itertools import cycle
from pathlib import Path
from statistics import median

import aiohttp
from PIL import Image

from benchmarks.servers import Server, Upload, post, started
from benchmarks.timing import megabytes
from vqa_ray.media.files import media_files
from vqa_ray.tracking.registry import Registry
from vqa_ray.workspace import Workspace

CLIENTS, ALIAS = 16, "soak"
SAMPLE_SECONDS, SWAP_SECONDS = 2, 20
WORDS = ["what", "colour", "is", "the", "how", "many", "people", "are", "on", "a", "table", "red", "dog", "left"]


def soak(
    workspace: Workspace, images: Sequence[Path], clips: Sequence[Path], seconds: float, *settings: str
) -> tuple[Counter[int | str], list[float]]:
    """The count of each status, and samples of all the server's memory in MB. It swaps vqa/1 and vqa/2."""
    client, versions = Registry(workspace).client, cycle("12")

    def swap() -> None:
        client.set_registered_model_alias("vqa", ALIAS, next(versions))

    swap()
    arguments = f"vqa@{ALIAS}", "caption", "tags", *settings, "--workspace", workspace.root, "--json"
    try:
        with started("vqa_ray", "serve", *arguments) as server:
            return asyncio.run(_soak(server, images, clips, time.monotonic() + seconds, swap))
    finally:
        client.delete_registered_model_alias("vqa", ALIAS)


async def _soak(
    server: Server, images: Sequence[Path], clips: Sequence[Path], end: float, swap: Callable[[], None]
) -> tuple[Counter[int | str], list[float]]:
    statuses, memory, rng = Counter[int | str](), [], random.Random(0)
    Image.new("1", (15_000, 15_000)).save(bomb := BytesIO(), "PNG")

    def text() -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(2, 30)))

    def visit() -> list[Upload]:
        image, clip = (rng.choice(files).read_bytes() for files in (images, clips))
        image += rng.randbytes(8)  # So that the cache has never seen it.
        kinds = [
            [Upload("vqa", image, text()) for _ in range(3)] + [Upload("tags", image)],
            [Upload("caption", clip)],
            [Upload("caption", clip[: rng.randrange(len(clip))])],
            [Upload("vqa", bomb.getvalue(), text()), Upload("vqa", image, 1000 * text())],
            [Upload("caption", rng.randbytes(16) * rng.randrange(2**21))],
        ]
        return rng.choices(kinds, [20, 2, 2, 1, 1])[0]

    async def client(session: aiohttp.ClientSession) -> None:
        while time.monotonic() < end:
            for upload in visit():
                patience = rng.uniform(0, 0.1) if rng.random() < 0.05 else None
                try:
                    statuses[(await asyncio.wait_for(post(session, upload), patience))[0]] += 1
                except TimeoutError:
                    statuses["left early"] += 1
            async with session.get("/search", params={"q": f"red {text()}"}) as response:
                statuses[response.status] += 1

    async def every(seconds: float, work: Callable[[], None]) -> None:
        while time.monotonic() + seconds < end:
            await asyncio.gather(asyncio.sleep(seconds), asyncio.to_thread(work))

    async with aiohttp.ClientSession(server.url) as session:
        chores = every(SWAP_SECONDS, swap), every(SAMPLE_SECONDS, lambda: memory.append(megabytes(server.processes)))
        await asyncio.gather(*chores, *(client(session) for _ in range(CLIENTS)))
    return statuses, memory


def fifths(memory: list[float]) -> list[float]:
    return [median(memory[part * len(memory) // 5 : (part + 1) * len(memory) // 5]) for part in range(5)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    statuses, memory = soak(Workspace.at(None), *map(media_files, (options.images, options.clips)), options.seconds)
    print(f"statuses: {dict(statuses)}")
    print(f"MB, the median of each fifth: {list(map(round, fifths(memory)))}; at most {max(memory):.0f}")


if __name__ == "__main__":
    main()
