"""The facts about a prepared dataset, as plain data and as the cells of a table."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasrec.builders import Builder, state_of
from kerasrec.viewing.wording import counted


def overview(builder: Builder) -> dict[str, Any]:
    """What `kerasrec info --json` prints. It reads no record, and needs no TensorFlow."""
    info = builder.info
    return {
        "name": info.name,
        "task": info.task,
        "path": info.path,
        "class_names": info.class_names,
        "tokenizer": state_of(builder).form.layout.get("tokenizer"),
        "max_length": info.max_length,
        "vocabulary_size": info.vocabulary_size,
        "splits": {
            name: {"num_examples": s.num_examples, "class_counts": s.class_counts, **s.statistics}
            for name, s in info.splits.items()
        },
        "problems": [dataclasses.asdict(problem) for problem in info.problems],
    }


def sizes(builder: Builder, split: str) -> np.ndarray:
    """The number of tokens, or of boxes, in each example of a split."""
    store = state_of(builder).form.store
    numbers = store.numbers(split)
    return store.index["size"][numbers.start : numbers.stop]


def has_masks(builder: Builder) -> bool:
    return "masks" in state_of(builder).form.layout.get("fields", ())


def headline(facts: dict[str, Any]) -> str:
    parts = [facts["task"].replace("_", " "), counted(len(facts["class_names"]), "class", "es")]
    if facts["vocabulary_size"]:
        parts.append(f"{facts['vocabulary_size']:,} token ids ({facts['tokenizer']})")
    return f"{facts['name']}: {', '.join(parts)}"


def length_unit(facts: dict[str, Any]) -> str:
    return "tokens" if facts["tokenizer"] else "characters"


def split_table(facts: dict[str, Any]) -> list[list[str]]:
    """A heading row, then a row for each figure with a column for each split."""
    columns = [_figures(facts, split) for split in facts["splits"].values()]
    rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
    return [["", *facts["splits"]], *rows]


def class_table(facts: dict[str, Any]) -> list[list[str]]:
    """A heading row, then each class's examples or boxes in each split."""
    counts = [split["class_counts"] for split in facts["splits"].values()]
    rows = [[name, *(f"{each[name]:,}" for each in counts)] for name in facts["class_names"]]
    return [
        ["boxes of" if facts["task"] == "detection" else "examples of", *facts["splits"]],
        *rows,
    ]


def _figures(facts: dict[str, Any], split: dict[str, Any]) -> dict[str, str]:
    figures = {"examples": f"{split['num_examples']:,}"}
    if "median_length" in split:
        figures[f"median {length_unit(facts)}"] = f"{split['median_length']:,}"
        figures[f"most {length_unit(facts)}"] = f"{split['longest']:,}"
        if facts["max_length"]:
            figures[f"cut by max_length={facts['max_length']}"] = f"{split['share_cut']:.2%}"
    if "heights" in split:
        height, width, count = split["image_sizes"][0]
        figures["height"], figures["width"] = _span(split["heights"]), _span(split["widths"])
        figures["commonest size"] = f"{height} x {width} ({count / split['num_examples']:.0%})"
    if "num_boxes" in split:
        figures["boxes"] = f"{split['num_boxes']:,}"
        figures["mean boxes per image"] = f"{split['num_boxes'] / split['num_examples']:.1f}"
        figures["most boxes per image"] = f"{split['most_boxes']:,}"
    return figures


def _span(ends: Sequence[int]) -> str:
    return " to ".join(f"{end:,}" for end in dict.fromkeys(ends))
