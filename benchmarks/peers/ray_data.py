"""Ray Data's recipe for batch inference: read, `map` to preprocess, `map_batches` on actors, write."""

import os

import ray.data

from benchmarks.peers.steps import FRAMES_AT_ONCE, Model, arguments, pixels_of
from vqa_ray.pipeline.cluster import Cluster

media, encoder, frames, out = arguments()
SHARE = 0.5
"""Of a CPU, for each task and actor. With whole ones, the actors would starve the tasks."""


def preprocess(row: dict) -> dict:
    return {"path": row["path"], "pixels": pixels_of(row["bytes" if frames > 1 else "image"], encoder, frames)}


class Predictor(Model):
    def __call__(self, batch: dict) -> dict:
        return {"path": batch["path"], "features": [row.tolist() for row in super().__call__(batch["pixels"])]}


with Cluster("cpu") as cluster:
    cluster.start()  # As `ray.init` does, less the dashboard and the usage reports.
    options = {"include_paths": True, "num_cpus": SHARE}
    # `read_videos` would decode every frame.
    read = ray.data.read_binary_files if frames > 1 else ray.data.read_images
    data = read(str(media), **options, **({} if frames > 1 else {"mode": "RGB"})).map(preprocess, num_cpus=SHARE)
    data.map_batches(
        Predictor,
        fn_constructor_args=[encoder],
        compute=ray.data.ActorPoolStrategy(size=os.cpu_count()),
        batch_size=FRAMES_AT_ONCE // frames,
        num_cpus=SHARE,
    ).write_parquet(str(out), ray_remote_args={"num_cpus": SHARE})
