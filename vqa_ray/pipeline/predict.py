"""Predictions for files and folders, in this process."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqa_ray.errors import MediaError, UserError, some
from vqa_ray.media.files import media_files, read_media
from vqa_ray.pipeline.models import load_bundle
from vqa_ray.progress import stage
from vqa_ray.tracking.registry import Registry
from vqa_ray.training.predictor import Predictor, check_question
from vqa_ray.workspace import Workspace, whole_file


def predict_files(
    reference: str, paths: Sequence[Path], question: str | None, workspace: Workspace, out: Path | None = None
) -> dict[str, Any]:
    if out and out.suffix != ".json":
        raise UserError(f"--out writes JSON, so {out} should end in .json")
    if out and out.exists():
        raise UserError(f"{out} exists; remove it or name another file")
    files = _files(paths)
    registry = Registry(workspace)
    version = registry.resolve(reference)
    bundle = load_bundle(registry, version, gpu=True)
    check_question(bundle, question)

    predictions, failures = [], []
    with stage("predict", len(files)) as bar:
        predictor = Predictor(bundle)
        for file in files:
            try:
                predictions.append({"media": str(file)} | predictor(read_media(file), question))
            except MediaError as error:
                failures.append({"media": str(file), "reason": str(error)})
            bar.show(len(predictions) + len(failures))

    result = {"model": str(version), "predictions": predictions, "failures": failures}
    if not predictions:
        reasons = some(f"{failure['media']} ({failure['reason']})" for failure in failures)
        raise UserError(f"no file could be used: {reasons}", **result)
    if out:
        with whole_file(out) as output:
            output.write(json.dumps(result, indent=2).encode())
    return result


def _files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        found = media_files(path) if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} holds no images or videos")
        files += found
    return list(dict.fromkeys(files))
