"""The YAML files of jobs and spaces, which are found by name or by path."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.reader import ReaderError

from vqa_ray.errors import UserError, nearest
from vqa_ray.storage import Place, place
from vqa_ray.storage.files import write_bytes

Tree = dict[str, Any]
"""A job as its file has it, before it is checked."""

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed from a wheel, and beside it in a checkout.
_SHIPPED = _PACKAGE if (_PACKAGE / "jobs").is_dir() else _PACKAGE.parent


class _Loader(yaml.SafeLoader):
    # Values stay text, as an override's do. YAML's own guesses would make `007` a 7, and `no` false.
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        if first
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """Built depth first, an anchor that holds itself is an error."""
        return self.construct_object(node, deep=True)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys in silence."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


class Kind(NamedTuple):
    """Jobs, or spaces."""

    called: str
    folder: Path
    example: str

    @property
    def shipped(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(self.folder.glob("*.yaml"))}

    def find(self, name: str) -> Place:
        path = self.shipped.get(name) or place(name).expanduser()
        if not path.is_file():
            called = self.called
            raise UserError(f"{name} is not a {called} file or a {called}'s name; {nearest(name, self.shipped)}")
        return path

    def read(self, name: str) -> tuple[Place, Tree]:
        try:
            tree = yaml.load((path := self.find(name)).read_bytes(), _Loader)
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            cause = " ".join(filter(None, [error.context, error.problem]))
            raise UserError(f"{path}{line} is not valid YAML: {cause}") from error
        except ReaderError as error:
            if error.encoding == "unicode":
                raise UserError(f"{path} holds the control character {error.character:#04x}; delete it") from error
            raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
        except ValueError as error:
            raise UserError(f"{path} has a value that does not fit its tag: {error}") from error
        if not isinstance(tree, dict):
            raise UserError(f"{path} is not a {self.called}: it should hold keys and values, such as `{self.example}`")
        return path, tree

    def copy(self, name: str, out: Place | None, force: bool = False) -> dict[str, str]:
        """With its comments, to `out` or else into the current folder."""
        source, out = self.find(name), out or Path()
        out = out / source.name if out.is_dir() or not out.suffix else out
        if out.exists() and not force:
            raise UserError(f"{out} exists; name another file, or replace it with --force")
        write_bytes(out, source.read_bytes())
        return {self.called: name, "out": str(out)}


JOBS = Kind("job", _SHIPPED / "jobs", "task: caption")
SPACES = Kind("space", _SHIPPED / "tune_spaces", "model.heads: [2, 4]")


def line_of(key: str, path: Place) -> int | None:
    """Where a file sets that dotted `key`."""

    def search(node: yaml.Node | None, rest: str) -> int | None:
        for name, value in node.value if isinstance(node, yaml.MappingNode) else []:
            if name.value == rest:
                return name.start_mark.line + 1
            if rest.startswith(f"{name.value}.") and (line := search(value, rest.removeprefix(f"{name.value}."))):
                return line
        return None

    return search(yaml.compose(path.read_bytes(), _Loader), key)
