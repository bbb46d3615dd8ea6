"""From raw videos and images to trained, compared and served vision-language models, on Ray."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vqa_ray.errors import UserError
    from vqa_ray.tracking.model import Model, load_model

__version__ = "0.1.0"
__all__ = ["Model", "UserError", "load_model"]


def __getattr__(name: str) -> Any:
    """On demand, since torch and MLflow take seconds to import."""
    if name not in __all__:
        raise AttributeError(f"module 'vqa_ray' has no attribute {name!r}")
    return resolve_name(f"vqa_ray.tracking.model:{name}")
