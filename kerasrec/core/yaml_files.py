"""Reads a YAML file as plain data, within limits."""

import re
from collections.abc import Callable
from typing import Any

import yaml

from kerasrec.core import files
from kerasrec.core.errors import OptionError

LARGEST_FILE = 1 << 20
DEEPEST_NESTING = 32
MOST_VALUES = 200_000

_TAG = "tag:yaml.org,2002:"
TEXT, NULL, MERGE = (_TAG + name for name in ("str", "null", "merge"))
_PLAIN_TAGS = {"!", *(_TAG + name for name in ("str", "seq", "map"))}

# Looks at the document, and may change it, before its values are made.
Mend = Callable[[yaml.Node], None]


class _Loader(yaml.SafeLoader):
    """Reads plain words as YAML 1.2 does: `no` and `on` are text, 010 is not 8, 1e-3 is a number.

    A repeated key is an error, where PyYAML would keep the last in silence.
    """

    yaml_implicit_resolvers = {
        first: [each for each in resolvers if each[0] in (NULL, MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
            raise yaml.MarkedYAMLError(
                problem=f"it has the tag {tag}", problem_mark=event.start_mark
            )
        self._depth += 1
        if self._depth > DEEPEST_NESTING:
            problem = f"it nests past the limit of {DEEPEST_NESTING} levels"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


for _name, _pattern, _firsts in (
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9][0-9_]{0,30})", "-+0123456789"),
    (
        "float",
        r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
        "-+.0123456789",
    ),
):
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"^({_pattern})$"), list(_firsts))


def read_yaml(path: str, mend: Mend | None = None) -> Any:
    """The file's one document. Any fault is an `OptionError` with the file and line."""
    try:
        if files.size_and_time(path)[0] > LARGEST_FILE:
            raise OptionError(f"{path} is past the limit of 1 MiB for a YAML file.")
        return parse_yaml(files.read_bytes(path), path, mend)
    except OSError as error:
        raise OptionError(f"{path} cannot be read: {error}.") from None


def parse_yaml(text: str | bytes, place: str, mend: Mend | None = None) -> Any:
    """The one document in `text`. Any fault is an `OptionError` that opens with `place`."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        _check_size(place, root)
        if mend and root is not None:
            mend(root)
        return None if root is None else loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise OptionError(
            f"{place}{line}: {' '.join(filter(None, [error.context, error.problem]))}. Write plain "
            "YAML, with ordinary spaces to indent and after each colon, and with no tags."
        ) from None
    except yaml.YAMLError as error:
        raise OptionError(
            f"{place} is not text ({' '.join(str(error).split())}). Save it as UTF-8."
        ) from None


def _check_size(place: str, root: yaml.Node | None) -> None:
    # Aliases can make a small file stand for endless data.
    waiting = [(root, 0)]
    for _ in range(MOST_VALUES):
        if not waiting:
            return
        node, depth = waiting.pop()
        if depth > DEEPEST_NESTING:
            break
        if isinstance(node, yaml.MappingNode):
            waiting += [(each, depth + 1) for pair in node.value for each in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(each, depth + 1) for each in node.value]
    raise OptionError(
        f"{place} expands past the limit of {MOST_VALUES:,} values or {DEEPEST_NESTING} levels. "
        "Remove its repeated aliases."
    )
