"""Each path beside its peers. Prints the ratios, and writes them as JSON."""

import argparse
import json
import os
import platform
from importlib import import_module
from pathlib import Path

from benchmarks import footage
from benchmarks.timing import CORES, ROWS

WITHOUT_MEDIA = ["encoding", "caption_training", "generation", "ray_train"]
"""All but the last also need no Ray or downloads, and use a GPU if there is one."""
PATHS = ["decoding", "photos", "quantised", "extraction", "pipelines", *WITHOUT_MEDIA, "study", "commands"]
TELEMETRY_OFF = {"DO_NOT_TRACK": "1", "DAFT_ANALYTICS_ENABLED": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("paths", nargs="*", default=PATHS, help=f"of {', '.join(PATHS)}; by default all")
    parser.add_argument("--clips", type=Path, help="a folder of short MP4 videos; by default drawn ones")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs of COCO's size; by default drawn ones")
    parser.add_argument("--annotations", type=Path, help="captions in MSR-VTT's layout; by default random ones")
    parser.add_argument(
        "--data", nargs="*", metavar="KEY=VALUE", help="of some captioned clips, to train on; by default the photos"
    )
    parser.add_argument("--workspace", type=Path, help="for that model; by default in the folder")
    parser.add_argument("--folder", type=Path, default=Path("bench"), help="keeps the inputs that are made")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("bench/figures.json"))
    options = parser.parse_args()
    if unknown := [name for name in options.paths if name not in PATHS]:
        parser.error(f"there is no path {unknown[0]}; choose from {', '.join(PATHS)}")
    os.environ.update(TELEMETRY_OFF)
    for folder in options.folder, options.json.parent:
        folder.mkdir(parents=True, exist_ok=True)
    if not {*options.paths} <= {*WITHOUT_MEDIA}:
        options.clips = options.clips or footage.drawn_clips(options.folder)
        options.photos = options.photos or footage.drawn_photos(options.folder)
    for name in options.paths:
        import_module(f"benchmarks.{name}").measure(options)
        options.json.write_text(json.dumps({"machine": platform.platform(), "cores": CORES, "rows": ROWS}, indent=1))


if __name__ == "__main__":
    main()
