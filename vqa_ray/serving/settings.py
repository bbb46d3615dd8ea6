"""What `vqa-ray serve` and the `args` of a Serve config file can set."""

from collections.abc import Sequence

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from vqa_ray.config import Section
from vqa_ray.recipes import checked, parse_overrides, with_values
from vqa_ray.workspace import Workspace

MIB = 2**20


class Limits(Section):
    upload_mib: PositiveInt = 512
    image_pixels: PositiveInt = 120_000_000
    frame_pixels: PositiveInt = 36_000_000
    video_seconds: PositiveFloat = 3600
    decode_seconds: PositiveFloat = 60
    texts: PositiveInt = 256
    """Of a request's choices, or its captions."""
    requests: PositiveInt = 64
    """That one replica holds at once."""


class Settings(Section):
    workspace: str | None = None
    """By default `VQA_RAY_WORKSPACE`."""
    models: tuple[str, ...] = ()
    """By default, the champions."""
    behind_proxy: bool = False
    cache_mib: NonNegativeInt = 64
    poll_seconds: PositiveFloat = 3
    limits: Limits = Limits()


def parse_settings(arguments: Sequence[str], workspace: Workspace, behind_proxy: bool) -> Settings:
    """From models and `KEY=VALUE` overrides, in any order."""
    models, overrides = ([given for given in arguments if ("=" in given) == keyed] for keyed in (False, True))
    tree = {"workspace": str(workspace.root), "models": models, "behind_proxy": behind_proxy}
    return checked(Settings, with_values(tree, parse_overrides(overrides)))
