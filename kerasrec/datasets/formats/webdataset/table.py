"""The shards of one split as a table: a column for each field, and for each key of its JSON."""

import contextlib
import functools
import gzip
import io
import itertools
import json
import tokenize
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import DataError, listed
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import has_image_suffix
from kerasrec.datasets.formats.tables.cells import plain
from kerasrec.datasets.formats.tables.objects import BOX_NAME
from kerasrec.datasets.formats.tables.table import (
    SAMPLE_ROWS,
    Block,
    ReadOptions,
    Report,
    Table,
    as_cell,
)
from kerasrec.datasets.formats.webdataset import shards
from kerasrec.datasets.formats.webdataset.shards import DamagedShard, Sample
from kerasrec.datasets.record_values import is_text

PICKLES = ("pkl", "pickle", "pyd", "pth", "pt")
_TEXTS = ("txt", "text", "cls", "cls2", "index", "inx", "id", "transcript")
_RECORDS = ("meta", "metadata", "info", "data", "attributes", "properties")
_MOST_COLUMNS, _LARGEST_UNKNOWN = 2000, 1 << 16
_UNDECODABLE = (ValueError, RecursionError, OSError, EOFError, zlib.error, tokenize.TokenError)


def kind_of(field: str) -> str:
    """A field's last suffix, or "image" for that of any image file."""
    kind = field.removesuffix(".gz").rpartition(".")[2]
    return "image" if has_image_suffix(f".{kind}") else kind


def _stem(field: str) -> str:
    return field.removesuffix(".gz").rpartition(".")[0]


class ShardTable(Table):
    """A row's number is the shard's name with the sample's key. `paths` has each shard by name.

    Attributes:
        unread: The fields that are no column, such as sound or pickles.
    """

    unit = id_prefix = ""

    def __init__(
        self, title: str, paths: Mapping[str, str], encoding: str, skips_damage: bool
    ) -> None:
        super().__init__(title, ReadOptions(encoding))
        self._paths, self._skips_damage = paths, skips_damage
        self.unread: dict[str, None] = {}
        # The field and the JSON key of each column.
        self._columns: list[tuple[str, str | None]] = []
        first = [*itertools.islice(self._first_values(), SAMPLE_ROWS)]
        self._find_columns(first)
        self.sample = [
            [_cell(values.get(self._own(field, values)), key) for field, key in self._columns]
            for values in first
        ]

    def _first_values(self) -> Iterator[dict[str, Any]]:
        def is_wanted(field: str, size: int) -> bool:
            kind = kind_of(field)
            is_small = kind not in ("image", *PICKLES) and size < _LARGEST_UNKNOWN
            return kind in (*_TEXTS, "json", "npy") or is_small

        for path in self._paths.values():
            try:
                for sample in shards.samples(path, is_wanted):
                    yield dict(self._sampled(sample))
            except DamagedShard as damage:
                self._meet(damage)

    def _sampled(self, sample: Sample) -> Iterator[tuple[str, Any]]:
        for field, data in sample.fields.items():
            kind = kind_of(field)
            if kind == "image":
                yield field, {"bytes": None, "path": f"{sample.key}.{field.removesuffix('.gz')}"}
            elif data is None or not (kind in (*_TEXTS, "json", "npy") or is_text(data)):
                self.unread[field] = None
            else:
                with contextlib.suppress(Unusable):
                    value = self._decoded(field, data)
                    is_pixels = kind == "npy" and isinstance(value, dict)
                    yield field, {"bytes": value["bytes"].shape} if is_pixels else value

    def _meet(self, damage: DamagedShard) -> None:
        # Nobody can say how many examples are lost, so the rule of a tenth cannot protect the user.
        if not self._skips_damage:
            raise DataError(f'{damage} To go on without the rest of it, pass on_error="skip".')

    def _find_columns(self, first: list[dict[str, Any]]) -> None:
        fields: list[str] = []
        for field in dict.fromkeys(itertools.chain(*first)):
            # jpg in some samples and png in others are one column.
            alike = (each for each in fields if _are_alike(each, field))
            if all(any(each in own and field in own for own in first) for each in alike):
                fields.append(field)
        self._fields = fields
        self.names = []
        for field in fields:
            dicts = [own[field] for own in first if isinstance(own.get(field), dict)]
            keys = dict.fromkeys(itertools.chain(*dicts)) if kind_of(field) == "json" else {}
            for key in itertools.islice(keys or [None], _MOST_COLUMNS):
                is_taken = key in fields or key in self.names
                self.names.append(field if key is None else f"{field}.{key}" if is_taken else key)
                self._columns.append((field, key))
        self.width = len(self.names)

    @functools.cached_property
    def plain_names(self) -> list[str]:
        """By which the columns' roles are told: `cls` is the label, and `seg.png` is "seg"."""
        usual = {"cls": "label", "txt": "text", "text": "text"}
        images = [each for each in self._fields if kind_of(each) == "image" and not _stem(each)]
        photo = min(images, key=lambda field: field.startswith("png"), default=None)
        found = []
        for (field, key), name in zip(self._columns, self.names or (), strict=True):
            if key is not None:
                record, _, inner = key.partition(".")
                own = plain(inner if inner and plain(record) in _RECORDS else key)
                is_outdone = own in ("label", "labels") and "cls" in self._fields
                found.append(f"json{own}" if is_outdone else own)
            elif field == photo:
                found.append("image")
            else:
                found.append(plain(_stem(field)) or usual.get(kind_of(field)) or plain(name))
        return found

    def holds_class_ids(self, position: int) -> bool:
        is_whole = all(str(cell).lstrip("-").isdigit() for cell in self.values(position))
        return kind_of(self._columns[position][0]) in ("cls", "cls2") and is_whole

    def _own(self, field: str, present: Any) -> str:
        """The field that stands for a column's in one sample."""
        if field in present:
            return field
        alike = (each for each in present if _are_alike(each, field) and each not in self._fields)
        return next(alike, field)

    def place(self, number: Any) -> str:
        # Both a shard's name and a key may hold colons.
        names = itertools.accumulate(number.split(":"), "{}:{}".format)
        name = next(filter(self._paths.__contains__, names))
        return f"{self._paths[name]}{number.removeprefix(name)}"

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        wanted = [self._columns[position] for position in positions]
        fields = [*dict.fromkeys(field for field, _ in wanted)]

        @functools.lru_cache(1024)
        def is_needed(field: str) -> bool:
            return any(_are_alike(field, each) for each in fields)

        names = {path: name for name, path in self._paths.items()}
        seen = {*self._columns, *((field, None) for field in (*self._fields, *self.unread))}
        for path, run, damage in shards.side_by_side([*names], lambda field, _: is_needed(field)):
            name: Any = names[path]
            rows = []
            for sample in run:
                number: Any = f"{name}:{sample.key}"
                try:
                    values = {field: self._value(sample, field) for field in fields}
                    rows.append((number, *(_cell(values[field], key) for field, key in wanted)))
                    if late := self._newcomers(sample, values, seen):
                        message = (
                            f"it has {listed(late)}, which the first {SAMPLE_ROWS} samples lack, "
                            "so that was not read. To read it, give it to the first sample too."
                        )
                        report(number, "late field", message, "kept")
                except Unusable as fault:
                    report(number, fault.kind, fault.message, "example left out")
            if rows:
                yield [*zip(*rows, strict=True)]
            if damage:
                self._meet(damage)
                message = f"it{str(damage).removeprefix(path)}"
                report(name, "damaged shard", message, "example left out")

    def _newcomers(
        self, sample: Sample, values: Mapping[str, Any], seen: set[tuple[str, str | None]]
    ) -> list[str]:
        """The fields and the JSON keys that no column holds. Each is named once."""
        own: list[tuple[str, str | None]] = [(field, None) for field in sample.fields]
        for field, value in values.items():
            if isinstance(value, dict) and kind_of(field) == "json":
                own += [(field, key) for key in value]
        late = [each for each in own if each not in seen] if len(seen) < _MOST_COLUMNS else []
        seen.update(late)
        return [k or f for f, k in late if k or not any(_are_alike(f, e) for e in self._fields)]

    def _value(self, sample: Sample, field: str) -> Any:
        if sample.fault:
            raise Unusable(*sample.fault)
        own = self._own(field, sample.fields)
        if (data := sample.fields.get(own)) is None:
            raise Unusable(
                "missing field",
                f"it has {listed(sample.fields)}, and no {field!r}. Add it. The files of a sample "
                "must be neighbours in the shard, as `tar --sort=name` puts them.",
            )
        return self._decoded(own, data)

    def _decoded(self, field: str, data: bytes) -> Any:
        kind = kind_of(field)
        try:
            if field.endswith(".gz"):
                data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(shards.LARGEST_FIELD + 1)
                if len(data) > shards.LARGEST_FIELD:
                    raise Unusable(*shards.too_large(field))
            if kind == "image":
                return {"bytes": data}
            if kind == "npy":
                return _of_array(field, data)
            text = data.decode(self.options.encoding).removeprefix("\ufeff")
            if kind == "json":
                return _flattened(json.loads(text))
            return text if kind in ("txt", "text") and not _stem(field) else text.strip()
        except (*_UNDECODABLE, MemoryError) as error:
            remedy = "Pass `encoding=`." if isinstance(error, UnicodeError) else "Write it again."
            message = f"the field {field!r} cannot be read: {str(error).rstrip('.')}. {remedy}"
            raise Unusable("bad field", message) from None


def _are_alike(one: str, other: str) -> bool:
    return _stem(one) == _stem(other) and kind_of(one) == kind_of(other)


def _flattened(value: Any) -> Any:
    """{"meta": {"label": 1}} gives "meta.label". Objects and flags of classes stay one cell."""
    if not isinstance(value, dict):
        return value
    found: dict[str, Any] = {}
    for key, inner in value.items():
        if isinstance(inner, dict) and plain(key) in _RECORDS:
            found |= {f"{key}.{name}": each for name, each in inner.items()}
        else:
            found[key] = inner
    return found


def _of_array(field: str, data: bytes) -> Any:
    array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    is_boxes = BOX_NAME.fullmatch(plain(_stem(field)))
    return {"bytes": array} if array.ndim > 1 and not is_boxes else array.tolist()


def _cell(value: Any, key: str | None) -> Any:
    if key is not None:
        value = value.get(key) if isinstance(value, dict) else None
    return as_cell(value)
