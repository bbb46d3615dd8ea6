"""Lets `mlflow.pyfunc.load_model` open a bundle. Stored bundles name this module, so it cannot move."""

from pathlib import Path
from typing import Any

from vqa_ray import __version__
from vqa_ray.errors import UserError


def add_flavour(bundle: Path) -> None:
    from mlflow.models import Model

    # Stated, since inferring requirements takes seconds for each model.
    (bundle / "requirements.txt").write_text(f"vqa-ray=={__version__}\n")
    Model().add_flavor("python_function", loader_module=__name__).save(bundle / "MLmodel")


class BundleModel:
    def __init__(self, folder: Path) -> None:
        from vqa_ray.training.bundle import Bundle
        from vqa_ray.training.predictor import Predictor

        self.predictor = Predictor(Bundle.load(folder, gpu=True))

    def predict(self, rows: Any, params: Any = None) -> list[dict[str, Any]]:
        """A prediction for each of `rows`: a DataFrame, a dict or a list, with `media` bytes and a `Query`'s keys."""
        from vqa_ray.training.predictor import Query

        if isinstance(rows, dict):
            rows = [rows]
        records = rows if isinstance(rows, list) else rows.astype(object).where(rows.notna(), None).to_dict("records")
        # Never a path: behind `mlflow models serve`, a client would choose what is opened.
        if not all(isinstance(row.get("media"), bytes) for row in records):
            raise UserError("each row needs its file's bytes as media")
        return self.predictor.many((row["media"], Query(*map(row.get, Query._fields))) for row in records)


def _load_pyfunc(path: str) -> BundleModel:
    return BundleModel(Path(path))
