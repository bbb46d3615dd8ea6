"""A DataLoader with a worker for each core, and the model in the main process."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader, Dataset

from benchmarks.peers.steps import FRAMES_AT_ONCE, Model, arguments, pixels_of

media, encoder, frames, out = arguments()
paths = sorted(media.iterdir())


class Files(Dataset):
    def __len__(self) -> int:
        return len(paths)

    def __getitem__(self, index: int) -> np.ndarray:
        return pixels_of(paths[index].read_bytes(), encoder, frames)


if __name__ == "__main__":
    model, loader = Model(encoder), DataLoader(Files(), FRAMES_AT_ONCE // frames, num_workers=os.cpu_count())
    features = np.concatenate([model(pixels) for pixels in loader])
    out.mkdir()
    pq.write_table(pa.table({"path": list(map(str, paths)), "features": list(features)}), out / "all.parquet")
