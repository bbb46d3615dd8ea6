"""HTML from templates. All that goes into one is text, unless the template marks it safe."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

_ENVIRONMENT = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render(template: Path, **values: object) -> str:
    return _ENVIRONMENT.from_string(template.read_text("utf-8")).render(values)
