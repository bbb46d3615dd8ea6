"""HTML from templates. All that goes into one is text, unless the template marks it safe."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_PACKAGE = Path(__file__).parent
_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_PACKAGE), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def render(template: Path, **values: object) -> str:
    page = _ENVIRONMENT.get_template(template.relative_to(_PACKAGE).as_posix()).render(values)
    return page.encode(errors="replace").decode()  # A path need not be UTF-8.


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
