"""The facts about a prepared dataset, as plain data and as the cells of a table."""

import dataclasses
from typing import Any, NamedTuple

from kerasrec.builders import Builder, state_of
from kerasrec.features.feature import Fitted
from kerasrec.features.reading import StoreReader
from kerasrec.features.schema import KINDS
from kerasrec.viewing.wording import counted


class ClassTable(NamedTuple):
    """`counts` has a row for each class, with its examples or boxes in each split."""

    heading: list[str]
    names: list[str]
    counts: list[tuple[int, ...]]


class Overview:
    """It reads no record, and needs no TensorFlow."""

    def __init__(self, builder: Builder) -> None:
        self.info, self.reader = builder.info, state_of(builder).reader

    def as_json(self) -> dict[str, Any]:
        """What `kerasrec info --json` prints."""
        info = self.info
        return {
            "name": info.name,
            "task": info.task,
            "path": info.path,
            "features": {
                name: {key: value for key, value in vars(each).items() if key[0] != "_"}
                for name, each in info.features.items()
            },
            "class_names": info.class_names,
            "tokenizer": self.reader.store.manifest.layout.get("tokenizer"),
            "max_length": info.max_length,
            "vocabulary_size": info.vocabulary_size,
            "splits": {
                name: {
                    "num_examples": s.num_examples,
                    "class_counts": s.class_counts,
                    **s.statistics,
                }
                for name, s in info.splits.items()
            },
            "how_read": info.how_read,
            "problems": [dataclasses.asdict(problem) for problem in info.problems],
        }

    @property
    def headline(self) -> str:
        return f"{self.info.name}: {self.subject}"

    @property
    def subject(self) -> str:
        parts = [self.reader.title]
        if any(each.entry.leads for each in self.reader.features):
            parts.append(counted(self.info.num_classes, "class", "es"))
        for each in self.reader.features:
            if size := self.info.features[each.name].vocabulary_size:
                parts.append(f"{each.lead}{size:,} token ids ({each.layout['tokenizer']})")
        return ", ".join(parts)

    def split_table(self) -> list[list[str]]:
        """A heading row, then a row for each figure with a column for each split."""
        columns = [
            {"examples": f"{split.num_examples:,}"}
            | {
                each.lead + title: text
                for each in self.reader.features
                for title, text in each.figures(each.statistics[name]).items()
            }
            for name, split in self.info.splits.items()
        ]
        rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
        return [["", *self.info.splits], *rows]

    def class_tables(self) -> list[ClassTable]:
        return [
            ClassTable(
                [f"{each.lead}{each.counted} of", *self.info.splits],
                each.class_names,
                list(zip(*(s["class_counts"] for s in each.statistics.values()), strict=True)),
            )
            for each in self.reader.features
            if each.class_names
        ]

    @property
    def revealing_options(self) -> dict[str, Any]:
        return revealing_options(self.reader)


def labels_whole_examples(feature: Fitted) -> bool:
    """Whether it has classes that belong to an example, and not to its boxes or pixels."""
    return bool(feature.class_names) and not KINDS[feature.entry.kind].lies_on_image


def revealing_options(reader: StoreReader) -> dict[str, Any]:
    """The pipeline options under which samples show all that is stored."""
    options = [each.revealing_options for each in reader.features]
    return {name: value for each in options for name, value in each.items()}
