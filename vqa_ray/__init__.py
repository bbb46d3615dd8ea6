"""From raw videos and images to trained, compared and served vision-language models, on Ray."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vqa_ray.errors import UserError

if TYPE_CHECKING:
    from vqa_ray.api import Features, Result, check, extract, read_features, run
    from vqa_ray.tracking.model import Model, load_model

__version__ = "0.1.0"
__all__ = ["Features", "Model", "Result", "UserError", "check", "extract", "load_model", "read_features", "run"]


def __getattr__(name: str) -> Any:
    """On demand, since torch and MLflow take seconds to import."""
    if name not in __all__:
        raise AttributeError(f"module 'vqa_ray' has no attribute {name!r}")
    return resolve_name(f"vqa_ray.{'tracking.model' if name in ('Model', 'load_model') else 'api'}:{name}")


def __dir__() -> list[str]:
    """For a notebook's completion."""
    return [*globals(), *__all__]
