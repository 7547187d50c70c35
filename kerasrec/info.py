"""What a store holds."""

import dataclasses
import functools
import html
import json
from collections.abc import Mapping
from typing import Any

from kerasrec.core.errors import printable
from kerasrec.core.problems import Problem
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.features.task import Form
from kerasrec.records.manifest import PROBLEMS_NAME


@dataclasses.dataclass(frozen=True)
class SplitInfo:
    """One split.

    Attributes:
        num_examples: Exactly how many examples an epoch has.
        class_counts: The examples, or for detection the boxes, of each class by name.
        statistics: Text lengths and "share_cut", or image sizes and "num_boxes".
    """

    num_examples: int
    class_counts: dict[str, int]
    statistics: dict[str, Any] = dataclasses.field(repr=False)


class _Splits(dict[str, SplitInfo]):
    def __missing__(self, name: str) -> SplitInfo:
        usual = usual_split(str(name)) or name
        if usual not in self:
            raise KeyError(f"{name} (the splits are {', '.join(self)})")
        return self[usual]


class DatasetInfo:
    """The description of a prepared dataset.

    Attributes:
        name: The name of the builder that made it.
        task: "text_classification", "image_classification" or "detection".
        path: The store's folder, which `load` opens by itself.
        class_names: The name of each class id.
        splits: A `SplitInfo` by name.
        max_length: The width of a batch of token ids, or None.
        vocabulary_size: The `input_dim` that an `Embedding` needs, or None.
        details: What only this format has, such as COCO's own category ids.
    """

    def __init__(self, form: Form) -> None:
        self._form = form
        manifest = form.store.manifest
        self.name, self.task, self.path = manifest.name, manifest.task, form.store.path
        self.class_names = list(manifest.class_names)
        self.num_classes = len(self.class_names)
        self.max_length: int | None = manifest.layout.get("max_length")
        self.vocabulary_size: int | None = manifest.layout.get("vocabulary_size")
        self.details = dict(manifest.details)
        self.splits: Mapping[str, SplitInfo] = _Splits(
            (
                name,
                SplitInfo(
                    split.num_examples,
                    dict(zip(self.class_names, split.class_counts, strict=True)),
                    split.statistics,
                ),
            )
            for name, split in manifest.splits.items()
        )

    @property
    def class_weights(self) -> dict[int, float]:
        """Weights for `fit(class_weight=...)` that give each class of train the same total."""
        splits = self._form.store.manifest.splits
        counts = (splits.get(TRAIN) or next(iter(splits.values()))).class_counts
        share = sum(counts) / max(sum(map(bool, counts)), 1)
        return {number: share / count if count else 1.0 for number, count in enumerate(counts)}

    @property
    def vocabulary(self) -> list[str] | None:
        """The token of each id, or None where there is no tokenizer."""
        tokenizer = getattr(self._form, "tokenizer", None)
        return None if tokenizer is None else list(tokenizer.vocabulary)

    @functools.cached_property
    def problems(self) -> list[Problem]:
        """Everything that was left out, repaired or noticed."""
        lines = self._form.store.asset(PROBLEMS_NAME).splitlines()
        return [Problem(**json.loads(line)) for line in lines]

    def __repr__(self) -> str:
        return printable("\n".join(f"{title}: {text}" for title, text in self._rows()))

    def _repr_html_(self) -> str:
        cells = [map(html.escape, row) for row in self._rows()]
        rows = "".join(f"<tr><th>{title}</th><td>{text}</td></tr>" for title, text in cells)
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

    def _rows(self) -> list[tuple[str, str]]:
        more = f" and {self.num_classes - 20:,} more" if self.num_classes > 20 else ""
        rows = [
            (self.name, self.task.replace("_", " ")),
            ("classes", ", ".join(self.class_names[:20]) + more),
        ]
        for name, split in self.splits.items():
            text = f"{split.num_examples:,} examples"
            if "num_boxes" in split.statistics:
                text += f", {split.statistics['num_boxes']:,} boxes"
            if self.max_length:
                text += f", {split.statistics['share_cut']:.1%} cut at {self.max_length} tokens"
            rows.append((name, text))
        return [*rows, ("problems", f"{len(self.problems):,}"), ("path", self.path)]
