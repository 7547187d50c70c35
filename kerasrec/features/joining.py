"""Makes one feature of the same feature in several stores, whose records stay as they are.

A `Join` decides what the stores would have fitted had they been one: classes, a vocabulary, an
encoding. It then rewrites each store's values to match, as they are read.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa

from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.problems import Problem
from kerasrec.features import keypoints
from kerasrec.features.feature import Arrays, Layout, Statistics
from kerasrec.features.image_storage import Link
from kerasrec.features.labels import Labels
from kerasrec.features.pins import Pin
from kerasrec.features.reading import StoreReader
from kerasrec.features.schema import KINDS
from kerasrec.features.text import Text

Columns = dict[str, pa.Array]

# The counts of this many blocks of texts are added up, so that they stay small.
_MOST_TALLIES = 256


class Part(NamedTuple):
    """One of the stores.

    Attributes:
        fitted_on: The numbers of the records on which a vocabulary is fitted.
        texts: The settings of each of its text features, by name. One that has none was made
            `like` other data, and must keep its ids.
    """

    name: str
    reader: StoreReader
    fitted_on: np.ndarray
    texts: Mapping[str, Text]


class Join:
    """Joins the classes by name, and keeps all other values as they are stored.

    Attributes:
        class_names: Those of the first store, and then each new one of the others.
        layout: Where the joined feature differs from that of the first store.
        notices: What a user should know of the result.
        sizes: Each record's size by split, where those in the stores' indices may not hold.
        text_settings: What `Part.texts` has for it, should it be joined again.
    """

    text_settings: Text | None = None

    def __init__(self, parts: Sequence[Part], name: str) -> None:
        self.parts = parts
        self.features: list[Any] = [
            next(each for each in part.reader.features if each.name == name) for part in parts
        ]
        self.class_names = [*dict.fromkeys(n for each in self.features for n in each.class_names)]
        self.entry = self.features[0].entry.model_copy(update={"settings": self._settings()})
        ids = {name: number for number, name in enumerate(self.class_names)}
        self.new_ids = [np.array([ids[n] for n in f.class_names], np.int64) for f in self.features]
        self.sizes: dict[str, np.ndarray] = {}
        self.notices = [*self._class_notices()]
        self.layout = self.fit()

    def fit(self) -> Layout:
        return Layout()

    def statistics(self, split: str) -> Statistics:
        """Those that differ from the first store's, with "class_counts" if it has classes."""
        if not self.class_names:
            return {}
        counts = np.zeros(len(self.class_names), np.int64)
        for feature, new_ids in zip(self.features, self.new_ids, strict=True):
            if split in feature.statistics:
                np.add.at(counts, new_ids, feature.statistics[split]["class_counts"])
        return {"class_counts": counts.tolist()}

    def columns(self, part: int, parsed: Arrays, joined: Any) -> Columns:
        """What the fitted feature `joined` would have stored for these records of one part."""
        feature = self.features[part]
        if self.class_names:
            parsed = parsed | {feature.class_key: self.new_ids[part][parsed[feature.class_key]]}
        return {key: column_of(parsed, key) for key in feature.spec()}

    def _settings(self) -> dict[str, Any]:
        """What new data must know: the widest of each limit, and what no two stores dispute."""
        own = [each.entry.settings for each in self.features]
        settings = _undisputed(own)
        for key in settings.keys() & {"names", "ignored"} if own[1:] else ():
            if not all(key in each for each in own):
                del settings[key]
        for key in {key for each in own for key in each} & {"max_side", "max_tokens"}:
            limits = [each.get(key) for each in own]
            settings[key] = None if None in limits else max(limits)
        if "max_tokens" in settings and not settings["max_tokens"]:
            del settings["max_tokens"]
        if any(each.class_names != self.class_names for each in self.features):
            # One store may have dropped what another kept, and each has its own numbers.
            labels = _undisputed([each.get("labels", {}) for each in own]).items()
            known = {*self.class_names}
            settings["labels"] = {k: v for k, v in labels if not (k in known or k.isdigit())}
        return settings

    def _of_split(self, split: str) -> list[Statistics]:
        return [each.statistics[split] for each in self.features if split in each.statistics]

    def _require_same(self, what: str, values: Sequence[Any], remedy: str) -> None:
        """A value of None goes with any other."""
        known = [(p.name, v) for p, v in zip(self.parts, values, strict=True) if v is not None]
        for name, value in known:
            if value != known[0][1]:
                raise OptionError(
                    f"{known[0][0]} and {name} cannot be combined: {what} {brief(known[0][1])} in "
                    f"one and {brief(value)} in the other. {remedy}."
                )

    def _notice(self, kind: str, message: str) -> Problem:
        return Problem(f"all values of `{self.entry.name}`", kind, message, "kept")

    def _class_notices(self) -> Iterator[Problem]:
        remedy = "Classes are joined by name, so rename any that are the same with `class_map`."
        spellings: dict[str, set[str]] = {}
        for name in self.class_names:
            spellings.setdefault("".join(filter(str.isalnum, name.casefold())), set()).add(name)
        own = [set(each.class_names) for each in self.features]
        for key, names in spellings.items():
            if key and not any(names <= each for each in own):
                message = f"{listed(sorted(names))} are different classes. {remedy}"
                yield self._notice("similar classes", message)
        numbered = [all(name.isdigit() for name in names) for names in own]
        if any(numbered) and not all(numbered):
            first, second = (self.parts[numbered.index(each)].name for each in (True, False))
            message = f"the classes of {first} are numbers, and those of {second} are not. {remedy}"
            yield self._notice("doubtful classes", message)


def _undisputed(mappings: Sequence[Mapping[Any, Any]]) -> dict[Any, Any]:
    joined = {key: value for each in mappings for key, value in each.items()}
    return {k: v for k, v in joined.items() if all(each.get(k, v) == v for each in mappings)}


def column_of(parsed: Arrays, key: str) -> pa.Array:
    """Parsed values, ready to be serialised again."""
    values = parsed[key]
    flat = pa.array(values.ravel(), pa.large_binary() if values.dtype == object else None)
    if f"{key}/splits" in parsed:
        return _rows(parsed[f"{key}/splits"], flat)
    return flat if values.ndim == 1 else _rows(np.arange(len(values) + 1) * values[0].size, flat)


def _rows(offsets: np.ndarray, values: Any) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets.astype(np.int64), values)


def _mean(statistics: Sequence[Statistics], values: Sequence[float]) -> float:
    return float(np.average(values, weights=[each["num_examples"] for each in statistics]))


class _MultiLabelJoin(Join):
    def statistics(self, split: str) -> Statistics:
        own = [each["examples_by_label_count"] for each in self._of_split(split)]
        counts = np.sum([np.pad(each, (0, max(map(len, own)) - len(each))) for each in own], axis=0)
        return super().statistics(split) | {
            "labels_per_example": float(np.average(range(len(counts)), weights=counts)),
            "examples_by_label_count": counts.tolist(),
        }

    def columns(self, part: int, parsed: Arrays, joined: Any) -> Columns:
        splits, ids = parsed[f"{joined.name}/splits"], self.new_ids[part][parsed[joined.name]]
        rows = np.repeat(np.arange(len(splits) - 1), np.diff(splits))
        # An example's ids ascend, as in any store.
        return {joined.name: _rows(splits, ids[np.lexsort([ids, rows])])}


class _TextJoin(Join):
    """Counts the words of the texts themselves, since stored ids lack the rare and the cut ones."""

    def fit(self) -> Layout:
        # Texts that had no train split to fit a vocabulary on take any tokenizer.
        both = zip(self.features, self.parts, strict=True)
        is_set = [bool(f.max_length or len(part.fitted_on)) for f, part in both]
        features = [*itertools.compress(self.features, is_set)] or self.features
        kinds = [str(each.layout["tokenizer"]) for each in self.features]
        families = [
            kind.partition(":")[0] if s else None for kind, s in zip(kinds, is_set, strict=True)
        ]
        remedy = "Load both with the same `tokenizer`"
        self._require_same("the tokenizer is", families, remedy)
        self._first = first = features[0]
        if any(each.definition != first.definition for each in features):
            raise OptionError(f"The tokenizers {listed(kinds)} differ. {remedy}.")
        asked = [part.texts.get(self.entry.name) for part in self.parts]
        pinned = [each for each, own in zip(self.features, asked, strict=True) if not own]
        if any(
            (f.vocabulary, f.max_length) != (pinned[0].vocabulary, pinned[0].max_length)
            for f in pinned
        ):
            raise OptionError(
                "The parts are `like` data with other vocabularies. Give all one `like`."
            )
        limits = [each for each in asked if each] or [Text()]
        kind: Any = KINDS[self.entry.kind]
        self._text = kind(
            tokenizer=first.layout["tokenizer"] if first.tokenizer else None,
            max_tokens=max(each.max_tokens for each in limits),
            max_length=max(each.max_length or 0 for each in limits) or None,
        ).named(self.entry)
        self._text._definition = first.definition
        self.text_settings = None if pinned else self._text
        self._blocks: dict[str, list[tuple[Any, np.ndarray]]] = {}
        tallies, train_sizes = [], [np.empty(0, np.uint32)]
        for number, (_, reader, fitted_on, _) in enumerate(self.parts):
            is_chosen = np.zeros(reader.store.first_numbers[-1], bool)
            is_chosen[fitted_on] = True
            for split in reader.store.manifest.splits:
                whole = reader.store.numbers(split)
                for block in reader.store.blocks(np.arange(whole.start, whole.stop)):
                    column = self._collected(number, reader.whole(block))
                    self._blocks.setdefault(split, []).append((column.facts, column.sizes))
                    train_sizes.append(column.sizes[is_chosen[block]])
                    if first.tokenizer and not first.definition:
                        tallies.append(self._text.tally(column.content, is_chosen[block]))
                        tallies = tallies if len(tallies) < _MOST_TALLIES else [_summed(tallies)]
        if pinned:
            keys = ("tokenizer", "max_length", "vocabulary_size", "pad_id")
            return Layout({key: pinned[0].layout[key] for key in keys}, Pin.of(pinned[0]).assets)
        facts = [each for blocks in self._blocks.values() for each, _ in blocks]
        layout: Layout = self._text.fit(facts, np.concatenate(train_sizes), tallies)
        return layout

    def statistics(self, split: str) -> Statistics:
        blocks, first = self._blocks.pop(split), self._first
        joined = type(first)(self.entry, self.layout.description, (), first.read_asset)
        facts = [(each, np.ones(len(sizes), bool)) for each, sizes in blocks]
        self.sizes[split] = np.concatenate([sizes for _, sizes in blocks])
        return dict(joined.summarise(facts, self.sizes[split]))

    def columns(self, part: int, parsed: Arrays, joined: Any) -> Columns:
        return dict(joined.to_records(self._collected(part, parsed).content, None))

    def _collected(self, part: int, parsed: Arrays) -> Any:
        feature = self.features[part]
        sides = [side.checked_values(parsed) for side in getattr(feature, "sides", [feature])]
        return self._text.collect(sides[0] if len(sides) == 1 else [*zip(*sides, strict=True)])


def _summed(tallies: list[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(tallies).group_by("token").aggregate([("count", "sum")])
    return pa.table({"token": sums["token"], "count": sums["count_sum"]})


class _ImageJoin(Join):
    def fit(self) -> Layout:
        layouts = [each.layout for each in self.features]
        forms = [f"flat, {f.layout['shape']}" if f.is_flat else "not flat" for f in self.features]
        self._require_same("the images are", forms, "Give flat images an `image_shape`")
        encodings = {each["encoding"] for each in layouts}
        if "float32" in encodings and len(encodings) > 1:
            message = (
                "some parts hold floats and others bytes, and no value is scaled. Check that the "
                "floats run from 0 to 255 too."
            )
            self.notices.append(self._notice("mixed image scales", message))
        channels = max(each["channels"] or 0 for each in layouts) or None
        sizes = {tuple((each["shape"] or ())[:2]) for each in layouts}
        size = sizes.pop() if len(sizes) == 1 else ()
        return Layout(
            {
                "encoding": next(e for e in ("float32", "encoded", "uint8") if e in encodings),
                "channels": channels,
                "shape": [*size, *filter(None, [channels])] if size else None,
                "linked": False,
            }
        )

    def statistics(self, split: str) -> Statistics:
        own, sizes = self._of_split(split), Counter[tuple[int, int]]()
        for height, width, count in (size for each in own for size in each["image_sizes"]):
            sizes[height, width] += count
        ranges = {key: [end for each in own for end in each[key]] for key in ("heights", "widths")}
        return {key: [min(ends), max(ends)] for key, ends in ranges.items()} | {
            "image_sizes": [[*size, count] for size, count in sizes.most_common()],
            "pixels": sum(each["pixels"] for each in own),
        }

    def columns(self, part: int, parsed: Arrays, joined: Any) -> Columns:
        images = self.features[part].stored(parsed)
        read = [i._replace(data=i.data.read()) if isinstance(i.data, Link) else i for i in images]
        return dict(joined.to_records(read, None))


class _BoxesJoin(Join):
    """A field that a store lacks is filled in as for an example that lacks it."""

    def fit(self) -> Layout:
        fields: dict[str, str] = {}
        for key in sorted({key for each in self.features for key in each.layout["fields"]}):
            dtypes = [each.layout["fields"].get(key) for each in self.features]
            kinds = [each and ("text" if each == "string" else "numbers") for each in dtypes]
            self._require_same(f"the field {key.partition('_')[2]!r} holds", kinds, "Rename one")
            # The name of the floats sorts before that of the ints.
            fields[key] = min(filter(None, dtypes))
        return Layout({"fields": fields} | (self._keypoints() if "keypoints" in fields else {}))

    def _keypoints(self) -> dict[str, Any]:
        """They are joined by name, as classes are, unless some have only numbers."""
        own = [each.layout.get("keypoint_names") for each in self.features]
        named = [None if not n or n == keypoints.placeholders(len(n)) else n for n in own]
        if named != own:
            remedy = "Give every part `keypoint_names`"
            self._require_same("the number of keypoints is", [n and len(n) for n in own], remedy)
            self._require_same("the keypoints are", named, remedy)
            own = [n and next(filter(None, named), n) for n in own]
        names = [*dict.fromkeys(name for each in own for name in each or ())]
        self._places = [[*map(names.index, each or ())] for each in own]
        if unshared := [n for n in names if any(each and n not in each for each in own)]:
            message = (
                f"the keypoints {listed(unshared)} are unlabelled in the parts that lack them. "
                "Keypoints are joined by name, so give any that are the same one name."
            )
            self.notices.append(self._notice("unshared keypoints", message))
        partners = [
            {places[point]: places[other] for point, other in enumerate(flips or ())}
            for places, flips in zip(
                self._places, (each.layout.get("flip_idx") for each in self.features), strict=True
            )
        ]
        for point, name in enumerate(names):
            found = [names[each[point]] if point in each else None for each in partners]
            self._require_same(f"a mirror turns {name!r} into", found, "Correct a `flip_idx`")
        flip_idx = [*map(_undisputed(partners).get, range(len(names)))]
        return {"keypoint_names": names, "flip_idx": None if None in flip_idx else flip_idx}

    def statistics(self, split: str) -> Statistics:
        own = self._of_split(split)
        return super().statistics(split) | {
            "num_boxes": sum(each["num_boxes"] for each in own),
            "most_boxes": max(each["most_boxes"] for each in own),
        }

    def columns(self, part: int, parsed: Arrays, joined: Any) -> Columns:
        columns, own = super().columns(part, parsed, joined), self.features[part].layout["fields"]
        wanted = joined.layout["fields"]
        for key in (key for key in own if own[key] != wanted[key]):
            key = joined.prefix + key
            columns[key] = column_of(parsed | {key: parsed[key].astype(np.float32)}, key)
        if "keypoints" in own:
            key, places = f"{joined.prefix}keypoints", self._places[part]
            points = np.zeros((len(parsed[joined.class_key]), *joined.point_shape), np.float32)
            points[:, places] = parsed[key].reshape(-1, len(places), 3)
            bounds = parsed[f"{joined.class_key}/splits"] * math.prod(joined.point_shape)
            columns[key] = _rows(bounds, points.ravel())
        if own.keys() == wanted.keys():
            return columns
        bounds = parsed[f"{joined.class_key}/splits"]
        boxes = np.split(parsed[joined.name].reshape(-1, 4), bounds[1:-1])
        labels = Labels([], parsed[joined.class_key], np.diff(bounds))
        return dict(joined.to_records([(each, {}) for each in boxes], labels)) | columns


class _MaskJoin(Join):
    def fit(self) -> Layout:
        ignore_id = self.features[0].ignore_id
        for feature, new_ids in zip(self.features, self.new_ids, strict=True):
            is_used = np.any([each["class_counts"] for each in feature.statistics.values()], axis=0)
            ignore_id = -1 if ignore_id in new_ids[is_used] else ignore_id
        if any(each.ignore_id != ignore_id for each in self.features):
            message = f"the ignored pixels of every part have the id {ignore_id}. Tell the loss."
            self.notices.append(self._notice("other ignore_id", message))
        meanings = [
            {(kind, value): int(new_ids[number]) for kind, value, number in each.layout["values"]}
            for each, new_ids in zip(self.features, self.new_ids, strict=True)
        ]
        values = [[*key, number] for key, number in _undisputed(meanings).items()]
        return Layout({"ignore_id": ignore_id, "values": values})

    def statistics(self, split: str) -> Statistics:
        counts = super().statistics(split)["class_counts"]
        shares = [count / max(sum(counts), 1) for count in counts]
        pixels = [
            f.image.statistics[split]["pixels"] for f in self.features if split in f.statistics
        ]
        return {
            "class_counts": counts,
            "class_shares": dict(zip(self.class_names, shares, strict=True)),
            "share_ignored": 1 - sum(counts) / sum(pixels),
        }

    def columns(self, part: int, parsed: Arrays, joined: Any) -> Columns:
        feature, new_ids = self.features[part], self.new_ids[part]
        is_alike = (feature.ignore_id, feature.dtype) == (joined.ignore_id, joined.dtype)
        if is_alike and (new_ids == np.arange(len(new_ids))).all():
            return {joined.name: column_of(parsed, joined.name)}
        table = np.full(1 << 8 * feature.dtype.itemsize, joined.ignore_id, joined.dtype)
        table[: len(new_ids)] = new_ids
        table[feature.ignore_id] = joined.ignore_id
        masks = map(feature.getters(parsed)[joined.name], range(len(parsed["id"])))
        return {joined.name: pa.array([_png(table, mask) for mask in masks], pa.large_binary())}


def _png(table: np.ndarray, mask: np.ndarray) -> bytes:
    """It is decoded at once, so it is not compressed."""
    ids = cv2.LUT(mask, table) if mask.dtype == np.uint8 else table[mask]
    plain = (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE, cv2.IMWRITE_PNG_COMPRESSION, 0)
    return bytes(cv2.imencode(".png", ids.view(f"u{ids.itemsize}"), plain)[1])


class _TensorJoin(Join):
    def fit(self) -> Layout:
        fields = [f"{each.field.dtype}{list(each.field.shape)}" for each in self.features]
        self._require_same("the numbers are", fields, "Declare them alike")
        return Layout()

    def statistics(self, split: str) -> Statistics:
        own = self._of_split(split)
        return {
            "least": min(each["least"] for each in own),
            "mean": _mean(own, [each["mean"] for each in own]),
            "most": max(each["most"] for each in own),
        }


class _ValuesJoin(Join):
    """One value may have any name. Several are joined by name."""

    def fit(self) -> Layout:
        remedy = "Give both the same values"
        self._require_same("the target's shape is", [f.field.shape for f in self.features], remedy)
        names = self.features[0].value_names
        if len(names) > 1:
            self._require_same(
                "the values are", [sorted(f.value_names) for f in self.features], remedy
            )
        self._orders = [
            [*map(f.value_names.index, names)] if names[1:] else [0] for f in self.features
        ]
        return Layout()

    def statistics(self, split: str) -> Statistics:
        own, described = self._of_split(split), {}
        for position, name in enumerate(self.features[0].value_names):
            columns = [
                feature.statistics[split]["values"].get(feature.value_names[order[position]])
                for feature, order in zip(self.features, self._orders, strict=True)
                if split in feature.statistics
            ]
            if all(columns):
                described[name] = _described_together(own, columns)
        return {"values": described}

    def columns(self, part: int, parsed: Arrays, joined: Any) -> Columns:
        values = parsed[joined.name].reshape(len(parsed["id"]), -1)[:, self._orders[part]]
        return {joined.name: column_of({"values": values}, "values")}


def _described_together(splits: list[Statistics], columns: list[Statistics]) -> Statistics:
    """Exact, but for the histogram, where each bar goes whole to the bar that its middle is in."""
    least, most = min(each["least"] for each in columns), max(each["most"] for each in columns)
    mean = _mean(splits, [each["mean"] for each in columns])
    variances = [each["spread"] ** 2 + (each["mean"] - mean) ** 2 for each in columns]
    bars = [each["histogram"] for each in columns]
    middles = [
        np.linspace(each["least"], each["most"], 2 * len(own) + 1)[1::2]
        for each, own in zip(columns, bars, strict=True)
    ]
    histogram, _ = np.histogram(
        np.concatenate(middles), max(map(len, bars)), (least, most), weights=np.concatenate(bars)
    )
    spread = math.sqrt(_mean(splits, variances))
    return {
        "least": least,
        "mean": mean,
        "most": most,
        "spread": spread,
        "histogram": histogram.tolist(),
    }


# By the name that manifests give the kind. Any other kind is joined as `Join` does it.
JOINS: dict[str, type[Join]] = {
    "Boxes": _BoxesJoin,
    "Image": _ImageJoin,
    "Mask": _MaskJoin,
    "MultiLabel": _MultiLabelJoin,
    "Tensor": _TensorJoin,
    "Text": _TextJoin,
    "TextPair": _TextJoin,
    "Values": _ValuesJoin,
}
