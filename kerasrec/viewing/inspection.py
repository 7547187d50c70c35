"""What any TFRecord files hold, and the call that opens them."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, KerasrecError, brief, load_line
from kerasrec.core.origins import as_given, copy_holding
from kerasrec.core.signatures import image_format
from kerasrec.loading import builder
from kerasrec.preparing.copies import Copies
from kerasrec.records.features import Features, Values
from kerasrec.records.scanning import compression_of
from kerasrec.records.schema import FeatureSummary, Schema, summarise
from kerasrec.viewing.checking import read_first

_MOST_VALUES, _MOST_STEPS, _MOST_LETTERS = 8, 3, 200


def inspect_records(given: Sequence[str], sample_size: int) -> dict[str, Any]:
    """What `kerasrec inspect --json` prints. It reads every record, and checks its checksum."""
    schema: Schema = {}
    described: list[dict[str, Any]] = []
    sample: list[dict[str, Any]] = []
    faults: list[str] = []
    copies = Copies({"path": given})
    found = copies.expand(given)
    record_files = _record_files(found)
    for path in record_files:
        summary = summarise(path, sample_size - len(sample))
        if summary.compression is None and summary.faults:
            raise summary.faults[0]
        described.append(
            {
                "path": as_given(path),
                "compression": summary.compression or None,
                "records": summary.num_records,
            }
        )
        sample += map(_shortened, summary.sample)
        faults += map(str, summary.faults)
        _merge(schema, summary.schema)
    has_lists = any(feature.is_feature_list for feature in schema.values())
    return {
        "files": described,
        "num_records": sum(each["records"] for each in described),
        "message": "SequenceExample" if has_lists else "Example",
        "schema": {
            key: {**vars(feature), "kinds": sorted(feature.kinds), "type": str(feature)}
            for key, feature in sorted(schema.items())
        },
        "sample": sample,
        "faults": faults,
        **_how_to_open(given, found, record_files),
    }


def _record_files(given: Sequence[str]) -> list[str]:
    found = []
    for listing in map(paths.Listing, given):
        inside = [listing.full(name) for name in listing.names]
        if listing.is_folder:
            inside = [path for path in inside if compression_of(path) is not None]
        if not inside:
            raise DataError(f"{listing.path} holds no TFRecord file. Try `kerasrec info` on it.")
        found += inside
    return list(dict.fromkeys(found))


def _merge(schema: Schema, more: dict[str, FeatureSummary]) -> None:
    for key, feature in more.items():
        known = schema.setdefault(key, feature)
        if known is not feature:
            known.kinds |= feature.kinds
            known.shortest = min(known.shortest, feature.shortest)
            known.longest = max(known.longest, feature.longest)
            known.records += feature.records


def _how_to_open(
    given: Sequence[str], found: Sequence[str], record_files: list[str]
) -> dict[str, str | None]:
    """Tries the `load` call before it offers it."""
    # A bare word could be taken for a dataset's name.
    named = [slashed.join(os.curdir, each) if each.isidentifier() else each for each in given]
    source = named[0] if len(named) == 1 else named
    try:
        read_first(builder(source))
    except KerasrecError as error:
        if any(files.is_folder(path) or copy_holding(path) for path in found):
            source = record_files
        return {"call": f"kerasrec.records.read({source!r})", "why_not_load": str(error)}
    return {"call": load_line(source), "why_not_load": None}


def _shortened(features: Features) -> dict[str, list[Any]]:
    record = {key: _first_values(values) for key, values in features.items()}
    for key, steps in features.lists.items():
        record[key] = [*map(_first_values, steps[:_MOST_STEPS]), *_rest(len(steps), _MOST_STEPS)]
    return dict(sorted(record.items()))


def _first_values(values: Values) -> list[Any]:
    if isinstance(values, list):
        return [*map(_readable, values[:_MOST_VALUES]), *_rest(len(values), _MOST_VALUES)]
    first = values.ravel()[:_MOST_VALUES]
    if first.dtype.kind == "f":
        # By way of text, so that a float32 0.1 stays 0.1; JSON has no NaN.
        shown = [float(str(value)) if np.isfinite(value) else str(value) for value in first]
    else:
        shown = first.tolist()
    return [*shown, *_rest(values.size, _MOST_VALUES)]


def _rest(count: int, shown: int) -> list[str]:
    return [f"<{count - shown:,} more>"] if count > shown else []


def _readable(value: bytes) -> str:
    try:
        text = value.decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        if kind := image_format(value):
            return f"<{kind}, {len(value):,} bytes>"
        return f"<{len(value):,} bytes: {brief(value[:12])}>"
    return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}..."
