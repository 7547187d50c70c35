"""Options written in YAML: class names stay as they are spelt, and a blank is told from null."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from kerasrec.core.errors import OptionError
from kerasrec.core.yaml_files import MERGE, NULL, TEXT, parse_yaml, read_yaml

# In these, `1.10` and `true` are the names of classes, or ids.
OF_NAMES = frozenset({"classes", "class_map", "exclude"})
_Keys = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Blank:
    """The value of a key with nothing after its colon, in the file at `path`."""

    path: str


def read_options(path: str, of_names: Collection[str]) -> Any:
    """A config's content. An option that is left blank is a `Blank`, as is one in `per_split`."""
    blanks: list[_Keys] = []
    content = read_yaml(path, functools.partial(_mend, path, of_names, blanks, ()))
    for *outer, key in blanks:
        if not outer or (outer[0] == "per_split" and len(outer) == 2):
            options = functools.reduce(_inside, outer, content)
            options.update({key: Blank(path)} if key in options else {})
    return content


def parse_option(key: str, text: str, place: str) -> Any:
    """The value of one option. Any fault is an `OptionError` that opens with `place`."""
    return parse_yaml(text, place, functools.partial(_mend, place, OF_NAMES, [], (key,)))


def _inside(value: Any, key: str) -> Any:
    found = value.get(key) if isinstance(value, Mapping) else None
    return found if isinstance(found, Mapping) else {}


def _mend(
    place: str, of_names: Collection[str], blanks: list[_Keys], keys: _Keys, node: yaml.Node
) -> None:
    """Marks names as text, notes the blank values, and refuses those that can mean nothing."""

    def fault(at: yaml.Node, cause: str) -> OptionError:
        where = f"{'.'.join(keys)}: " if keys else ""
        return OptionError(f"{place}, line {at.start_mark.line + 1}: {where}{cause}")

    option = keys[0] if keys else None
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if _is_blank(key):
                raise fault(key, "a value has no key. Write the key before the colon.")
            if key.tag == MERGE:
                continue
            if option in of_names and isinstance(key, yaml.ScalarNode):
                key.tag = TEXT
            _mend(place, of_names, blanks, (*keys, str(key.value)), value)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            if keys and _is_blank(item):
                raise fault(item, "an item of the list is blank. Fill it in, or remove its dash.")
            if option in of_names and isinstance(item, yaml.ScalarNode):
                item.tag = TEXT
            elif keys:
                # An entry of `combine` is a config itself.
                _mend(place, of_names, [], () if keys == ("combine",) else keys, item)
    elif option == "class_map" and option in of_names and len(keys) > 1:
        if _is_blank(node) and ":" in keys[-1]:
            raise fault(node, "write a space after each colon, as in {kitten: cat}.")
        if _is_blank(node) or (node.value == "None" and not getattr(node, "style", None)):
            raise fault(node, "write null to drop this class, or its new name in quotes.")
        node.tag = NULL if node.tag == NULL else TEXT
    elif keys and _is_blank(node):
        if option == "path" and len(keys) > 1:
            raise fault(node, "it is blank. Give this split's files, or remove it.")
        blanks.append(keys)


def _is_blank(node: yaml.Node) -> bool:
    return node.tag == NULL and node.value == ""
