"""Daft on its native runner: download, decode, preprocess, a batch function with the model, write."""

import os

import daft
import numpy as np

from benchmarks.peers.steps import FRAMES_AT_ONCE, Model, arguments, pixels_of

media, encoder, frames, out = arguments()


@daft.func(return_dtype=daft.DataType.tensor(daft.DataType.float32(), (frames, 3, 224, 224)))
def preprocess(source: bytes | np.ndarray) -> np.ndarray:
    return pixels_of(source, encoder, frames)


@daft.cls
class Predictor:
    def __init__(self) -> None:
        self.model = Model(encoder)

    @daft.method.batch(return_dtype=daft.DataType.list(daft.DataType.float32()), batch_size=FRAMES_AT_ONCE // frames)
    def __call__(self, pixels: daft.Series) -> list[np.ndarray]:
        return list(self.model(np.stack(pixels.to_pylist())))


daft.set_execution_config(default_morsel_size=FRAMES_AT_ONCE * os.cpu_count())
files = daft.from_glob_path(f"{media}/*").into_batches(FRAMES_AT_ONCE // frames)
content = files["path"].download()
files = files.with_column("pixels", preprocess(content if frames > 1 else content.decode_image(mode="RGB")))
files.select("path", Predictor()(files["pixels"]).alias("features")).write_parquet(str(out))
