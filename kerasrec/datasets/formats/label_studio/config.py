"""A project's labelling configuration, which lists the classes that an export leaves unnamed."""

import dataclasses
from collections.abc import Collection, Iterable

from kerasrec.core import files, slashed
from kerasrec.core.paths import is_hidden
from kerasrec.datasets.annotation_files import SMALL_FILE, Unreadable, as_number, preview, read_xml

_MOST_OPENED = 20


@dataclasses.dataclass
class Config:
    """Each mapping is by the name of a control or of an object.

    Attributes:
        keys: The key of `data` that an object shows.
        take_several: The controls that allow several choices.
    """

    path: str = ""
    choices: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    keypoints: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    take_several: list[str] = dataclasses.field(default_factory=list)

    def fit(self, used: Collection[tuple[str, str]]) -> int:
        """How many of the pairs of a control and a class it lists."""
        lists = self.choices | self.labels | self.keypoints
        return sum(name in lists.get(control, ()) for control, name in used)


def files_in(folder: str) -> list[str]:
    names = (n for n in files.children(folder) if n.lower().endswith(".xml") and not is_hidden(n))
    paths = [slashed.join(folder, name) for name in sorted(names)[:_MOST_OPENED]]
    return [path for path in paths if "<View" in preview(path)]


def read(path: str) -> Config:
    config = Config(path)
    for element in read_xml(path, SMALL_FILE).iterfind(".//*[@name]"):
        name, kind = element.get("name"), element.tag.lower()
        if element.get("value", "").startswith("$") and element.get("toName") is None:
            config.keys[name] = element.get("value")[1:]
        options = [each for each in element.iter() if each.tag.lower() in ("label", "choice")]
        if kind == "keypointlabels" and all(each.get("model_index") for each in options):
            options.sort(key=lambda each: as_number(each.get("model_index")))
        # An export has the alias in place of the value.
        names = [(each.get("alias") or each.get("value", "")).strip() for each in options]
        if kind == "choices":
            config.choices[name] = [*filter(None, names)]
            config.take_several += [name] if element.get("choice") == "multiple" else []
        elif kind.endswith("labels"):
            lists = config.keypoints if kind == "keypointlabels" else config.labels
            lists[name] = [*filter(None, names)]
    return config


def read_all(paths: Iterable[str]) -> tuple[list[Config], list[Unreadable]]:
    configs, faults = [], []
    for path in paths:
        try:
            configs.append(read(path))
        except Unreadable as fault:
            faults.append(fault)
    return configs, faults
