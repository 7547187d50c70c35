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
from kerasrec.features.feature import Fitted
from kerasrec.features.reading import StoreReader
from kerasrec.pipeline.proportions import class_counts_of_epoch
from kerasrec.records.manifest import PROBLEMS_NAME


@dataclasses.dataclass(frozen=True)
class SplitInfo:
    """One split.

    Attributes:
        num_examples: Exactly how many examples an epoch has.
        class_counts: The examples, boxes or pixels of each class by name.
        statistics: Text lengths and "share_cut", or image sizes and "num_boxes". Masks have
            "class_shares", each class's share of the pixels that count, and "share_ignored". For a
            `kerasrec.Builder`, each key begins with its feature's name and a dot.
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


class FeatureInfo:
    """What was fitted for one feature.

    Attributes:
        kind: The name of its class in `kerasrec.features`.
        is_target: Whether it is one of the targets.
        class_names: The name of each class id, or None if it has no classes.
        value_names: The name of each number of a regression target, or None.
        keypoint_names: The name of each keypoint of a box, or None.
        max_length: The width of a batch of token ids, or None.
        vocabulary_size: The `input_dim` that an `Embedding` needs, or None.
    """

    def __init__(self, feature: Fitted) -> None:
        self._feature = feature
        self.kind, self.is_target = feature.entry.kind, feature.entry.is_target
        self.class_names = list(feature.class_names) or None
        self.value_names: list[str] | None = feature.layout.get("value_names")
        self.keypoint_names: list[str] | None = feature.layout.get("keypoint_names")
        # The features of a task share one layout, so a label can see what its text was given.
        of_text = feature.layout if feature.is_text else {}
        self.max_length: int | None = of_text.get("max_length")
        self.vocabulary_size: int | None = of_text.get("vocabulary_size")

    @property
    def vocabulary(self) -> list[str] | None:
        """The token of each id, or None where there is no tokenizer."""
        return self._feature.vocabulary

    def __repr__(self) -> str:
        return f"<{self.kind} {'target' if self.is_target else 'input'}>"


class DatasetInfo:
    """The description of a prepared dataset.

    Attributes:
        name: The name of the builder that made it.
        task: "image_classification", "image_multilabel" or "image_regression", the same three with
            "text_", "detection" or "segmentation". It is "custom" for a builder that declares its
            own features.
        path: The store's folder, which you can pass to `load`. For the result of `combine`, it is
            the folders of all the datasets, with " + " between them.
        features: A `FeatureInfo` by name, for the inputs and then the targets.
        class_names: The name of each class id, in the first target that has classes.
        keypoint_names: The name of each keypoint of a box, or None.
        splits: A `SplitInfo` by name.
        max_length: The width of a batch of token ids, or None. This, `vocabulary_size` and
            `vocabulary` are those of the first text.
        vocabulary_size: The `input_dim` that an `Embedding` needs, or None.
        how_read: A few sentences that say how the source was read, and what was passed over.
        details: What only this format has, such as COCO's own category ids.

    Example:
        ```python
        info = kerasrec.builder("topics").info
        print(info.class_names, info.splits["train"].num_examples, info.features["text"].max_length)
        ```
    """

    def __init__(self, reader: StoreReader) -> None:
        self._reader = reader
        manifest = reader.store.manifest
        self.name, self.task, self.path = manifest.name, manifest.task, reader.store.path
        self.features = {each.name: FeatureInfo(each) for each in reader.features}
        self.class_names = list(manifest.class_names)
        self.num_classes = len(self.class_names)
        named = (each.keypoint_names for each in self.features.values())
        self.keypoint_names = next(filter(None, named), None)
        self._text = next((each for each in self.features.values() if each.max_length), None)
        self.max_length = self._text.max_length if self._text else None
        self.vocabulary_size = self._text.vocabulary_size if self._text else None
        self.details = {key: each for key, each in manifest.details.items() if key[0] != "_"}
        self.how_read = list(manifest.how_read)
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
        """Weights for `fit(class_weight=...)` that give each class of train the same total.

        For segmentation they are weights of pixels, which Keras's `class_weight` cannot apply, so
        use them in your loss. They take the `weights` of `combine` into account. Do not use them
        together with `balance=True`, which would favour rare classes twice.
        """
        leader = next((each for each in self._reader.features if each.entry.leads), None)
        if not leader:
            return {}
        split = TRAIN if TRAIN in self.splits else next(iter(self.splits))
        return leader.class_weights(class_counts_of_epoch(self._reader.store, split).tolist())

    @property
    def vocabulary(self) -> list[str] | None:
        """The token of each id, or None where there is no tokenizer."""
        return self._text.vocabulary if self._text else None

    @functools.cached_property
    def problems(self) -> list[Problem]:
        """Everything that was left out, repaired or noticed."""
        lines = self._reader.store.asset(PROBLEMS_NAME).splitlines()
        return [Problem(**json.loads(line)) for line in lines]

    def __repr__(self) -> str:
        return printable("\n".join(f"{title}: {text}" for title, text in self._rows()))

    def _repr_html_(self) -> str:
        cells = [map(html.escape, row) for row in self._rows()]
        rows = "".join(f"<tr><th>{title}</th><td>{text}</td></tr>" for title, text in cells)
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

    def _rows(self) -> list[tuple[str, str]]:
        rows, features = [(self.name, self._reader.title)], self._reader.features
        for feature in (each for each in features if each.class_names or each.entry.leads):
            names = feature.class_names
            more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
            rows.append(
                (
                    f"classes of {feature.name}" if feature.prefix else "classes",
                    ", ".join(names[:20]) + more,
                )
            )
        for name, split in self.splits.items():
            remarks = [f.lead + text for f in features for text in f.remark(f.statistics[name])]
            rows.append((name, ", ".join([f"{split.num_examples:,} examples", *remarks])))
        rows += [("how read", " ".join(self.how_read))] if self.how_read else []
        return [*rows, ("problems", f"{len(self.problems):,}"), ("path", self.path)]
