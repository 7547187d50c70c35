"""A model's inputs from other people's TFRecords, which need have no labels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kerasrec.core.errors import OptionError, listed, unknown
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.splits import TRAIN
from kerasrec.datasets.formats.tfrecords.source import InputDecoder, TfRecords
from kerasrec.datasets.record_files import by_split
from kerasrec.datasets.record_source import RecordSource
from kerasrec.datasets.record_values import text_of
from kerasrec.evaluation.unlabelled_values import Input, Wanted
from kerasrec.features.boxes import own_image_id
from kerasrec.records.features import Features, read_features
from kerasrec.records.scanning import RecordFault, place

_OPTIONS = ("feature_keys", "dtypes", "image_shape")


def files_of_split(source: RecordSource, split: str | None) -> Sequence[str] | None:
    """`load` takes the only files of a folder for train. Here their own name will do too."""
    parts = source.parts
    if len(parts) == 1 and split is None:
        return source.record_files
    named = by_split([*map(os.path.basename, source.record_files)])
    if split and [*parts] == [TRAIN] and [*named] == [split]:
        return source.record_files
    if split is None:
        raise OptionError(f"{source!r} has the splits {listed(parts)}. Pass `split=`.")
    return parts.get(split)


class Records:
    """The inputs in some files of a source. A record that cannot be read keeps its place."""

    def __init__(
        self, source: RecordSource, paths: Sequence[str], wanted: Wanted, id_key: Any
    ) -> None:
        options = {n: source.options[n] for n in _OPTIONS if n in source.options}
        self._source = TfRecords({"path": [*paths], **options})
        self._decoder = InputDecoder.for_role(self._source, "image" if wanted.is_image else "text")
        self._names = {path: source.name_of(path) for path in paths}
        keys = self._source.sampled_schema
        if id_key is not None and id_key not in keys:
            raise unknown("feature for `id_column`:", id_key, keys)
        self._id_key = id_key or "id"

    def __iter__(self) -> Iterator[Input]:
        for path, name in self._names.items():
            faults: list[RecordFault] = []
            for record, features in read_features(path, faults.append):
                yield from _in_place(faults, name)
                yield self._input(features, f"{name}:{record.number}", place(path, record.number))
            yield from _in_place(faults, name)

    def _input(self, features: Features, name: str, where: str) -> Input:
        try:
            self._source.tidy(features)
            name = _first(features, self._id_key) or name
            own_id = own_image_id({"source_id": _first(features, "image/source_id")})
            return Input(name, self._decoder.inputs(features), where, own_id)
        except Unusable as fault:
            return Input(name, Problem(where, fault.kind, fault.message))


def _in_place(faults: list[RecordFault], name: str) -> Iterator[Input]:
    while faults:
        fault = faults.pop(0)
        number = fault.where.rpartition(" ")[2]
        yield Input(
            f"{name}:{number}" if number.isdigit() else name,
            Problem(fault.where, fault.kind, fault.cause),
        )


def _first(features: Mapping[str, Any], key: str) -> str:
    values = features.get(key, [])
    return next((text_of(each) if isinstance(each, bytes) else str(each) for each in values), "")
