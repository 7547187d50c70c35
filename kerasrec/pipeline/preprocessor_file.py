"""The one JSON file of a `Preprocessor`. docs/preprocessor.md gives the format."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import google_crc32c
import numpy as np
import pydantic

from kerasrec.augment.chain import StepError
from kerasrec.augment.saving import not_data, spec_of
from kerasrec.augment.specs import parse_steps
from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, OptionError, brief
from kerasrec.core.pipeline_options import PipelineOptions, Side
from kerasrec.core.validation import Positive, Whole, validated
from kerasrec.features.feature import Fitted, Statistics
from kerasrec.features.pinning import fixed_settings
from kerasrec.features.pins import Pin, fitted_from
from kerasrec.features.schema import KINDS, MOST_FEATURES, pipeline_options_of
from kerasrec.pipeline.batch_maker import BatchMaker
from kerasrec.pipeline.raw_batches import blank

FORMAT, FORMAT_VERSION = "kerasrec preprocessor", 1
# The largest tokenizers take a quarter of this.
LARGEST_FILE = 128 << 20
DEEPEST_NESTING = 64
# What batchers and steps read of the statistics. The rest would only tell of the training data.
_STATISTICS = ("num_examples", "pixels", "heights", "widths", "image_sizes")


class Content(NamedTuple):
    features: list[Fitted]
    options: PipelineOptions
    details: dict[str, Any]


class _Details(pydantic.BaseModel):
    columns: dict[str, str | int | list[str | int]] = {}
    category_ids: list[int | str | None] | None = None


class _File(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    format: str
    format_version: int
    features: Annotated[list[Pin], pydantic.Field(min_length=1, max_length=MOST_FEATURES)]
    statistics: list[dict[str, Statistics]]
    options: dict[str, Any]
    details: dict[str, Any]


class _ImageLayout(pydantic.BaseModel):
    encoding: Literal["encoded", "uint8", "float32"]
    channels: Literal[1, 3] | None
    shape: Annotated[list[Positive], pydantic.Field(max_length=3)] | None
    bits: Literal[8, 10, 12, 14, 16] = 16
    size: tuple[Side, Side] | None = None


class _TextLayout(pydantic.BaseModel):
    vocabulary_size: Whole | None
    pad_id: Whole


def write(maker: BatchMaker, details: Mapping[str, Any], path: str) -> None:
    """Replaces the file whole, or not at all."""
    own = pipeline_options_of([each.entry for each in maker.features])
    options = {name: getattr(maker.options, name) for name in sorted(own)}
    content = _File(
        format=FORMAT,
        format_version=FORMAT_VERSION,
        features=[*map(Pin.of, maker.features)],
        statistics=[_statistics(each, maker.options) for each in maker.features],
        options=options | {"preprocess": [*map(spec_of, maker.steps)]},
        details=dict(details),
    ).model_dump()
    content = json.loads(json.dumps(content))
    _require_same_steps(maker, content)
    data = json.dumps({**content, "checksum": _checksum(content)}, indent=1).encode()
    if len(data) > LARGEST_FILE:
        raise OptionError(f"The file would be past the limit of {LARGEST_FILE >> 20} MiB.")
    try:
        _replace(path, data)
    except OSError as error:
        raise OptionError(
            f"{path} cannot be written: {error.strerror or error}. Any earlier file is intact. "
            "Give the path of a file, in a place that you may write to and that has room."
        ) from error


def _statistics(feature: Fitted, options: PipelineOptions) -> dict[str, Statistics]:
    """Figures that would only cause a warning about the training data are made harmless."""
    kept = {}
    for split, own in feature.statistics.items():
        kept[split] = {key: own[key] for key in _STATISTICS if key in own}
        kept[split] |= {"share_ignored": 0} if "share_ignored" in own else {}
        if "most_boxes" in own:
            most = min(own["most_boxes"], options.max_boxes or own["most_boxes"])
            kept[split] |= {"most_boxes": most, "num_boxes": own["num_boxes"]}
    return kept


def _require_same_steps(maker: BatchMaker, content: dict[str, Any]) -> None:
    """A library may keep in a step what its arguments do not tell, so the steps are tried."""
    foreign = [s.name for s in maker.steps if s.name.startswith(("albumentations.", "keras."))]
    if not foreign:
        return
    try:
        again = BatchMaker(*_content(content)[:2])
    except OptionError as error:
        raise not_data(" or ".join(foreign), f"it cannot be made again ({error})") from None
    # Steps such as a crop may refuse the trial image. They must then do so both times.
    if not np.array_equal(_tried(maker), _tried(again), equal_nan=True):
        raise not_data(" or ".join(foreign), "its arguments alone give other pixels")


def _tried(maker: BatchMaker) -> np.ndarray:
    image = next(each for each in maker.images if each.chain)
    chain, stored = maker.chains[image.name], image.feature.layout["shape"] or (480, 640)
    pixels = np.random.default_rng(0).integers(0, 256, (*stored[:2], image.channels), np.uint8)
    example = {"id": "", image.name: pixels}
    for batcher in maker.batchers:
        example = blank(batcher, pixels.shape[:2]) | example
    result = np.zeros((1, *chain.size, image.channels), np.float32)
    with contextlib.suppress(StepError):
        list(chain.run([chain.prepare(example)], [0], result, lambda _: example))
    return result


def _replace(path: str, data: bytes) -> None:
    ending = f".{uuid.uuid4().hex[:8]}.partial"
    if files.is_remote(path):
        with files.uploading(path) as stream:
            stream.write(data)
        return
    _require_file(path)
    path = slashed.realpath(path)
    partial = path + ending
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            # Or a power cut could leave the new name on a file with no content.
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def _require_file(path: str) -> None:
    """Reading a pipe would wait for ever, and saving would put a file in its place."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError("it is a folder" if os.path.isdir(path) else "it is no plain file")


def checked_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A Preprocessor's file is given by its path. Received: {brief(path)}.")
    return paths.absolute(path)


def read(path: str) -> Content:
    content = _parsed(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise DataError(f"{path} is not a file that `Preprocessor.save` wrote. Give one of those.")
    version = content.get("format_version")
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} that "
            "this kerasrec reads. Upgrade kerasrec."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise damaged(path, "it was edited or changed, so its checksum is wrong")
    with damage_named(path):
        return _content(content)


def _parsed(path: str) -> Any:
    try:
        _require_file(path)
        if files.size_and_time(path)[0] > LARGEST_FILE:
            raise damaged(path, f"it is past the limit of {LARGEST_FILE >> 20} MiB")
        data = files.read_bytes(path)
    except OSError as error:
        raise OptionError(
            f"{path} cannot be read: {error.strerror or error}. Give the file that "
            "`Preprocessor.save` wrote."
        ) from error
    try:
        if _nests_within(content := json.loads(data), DEEPEST_NESTING):
            return content
    except RecursionError:
        pass
    except ValueError as error:
        raise damaged(path, f"it is cut short, or is not JSON ({str(error)[:100]})") from None
    raise damaged(path, f"it is nested deeper than the limit of {DEEPEST_NESTING}")


def _nests_within(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_nests_within(each, depth - 1) for each in items)


def _content(content: dict[str, Any]) -> Content:
    file = _File.model_validate(content)
    _Details.model_validate(file.details)
    for pin in file.features:
        if pin.entry.kind not in KINDS:
            raise ValueError(f"this kerasrec knows no feature {brief(pin.entry.kind)}")
        if pin.entry.kind != "Values":
            KINDS[pin.entry.kind](**fixed_settings(pin))
        if pin.entry.kind == "Image":
            _ImageLayout.model_validate(pin.layout | pin.settings)
        if pin.entry.kind in ("Text", "TextPair"):
            _TextLayout.model_validate(pin.layout)
    steps = {"augment": [], "preprocess": parse_steps(file.options["preprocess"], "preprocess")}
    options = validated(PipelineOptions, file.options | steps | {"training": False})
    return Content(fitted_from(file.features, file.statistics), options, file.details)


@contextlib.contextmanager
def damage_named(path: str) -> Iterator[None]:
    """For a file whose checksum is right, though `save` cannot have written it."""
    try:
        yield
    except OptionError as error:
        raise OptionError(f"{path}: {error}") from None
    except ImportError as error:
        raise OptionError(f"{path} needs a library that is missing: {error}. Install it.") from None
    except Exception as error:  # Any part of it may be of any type.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise damaged(path, f"it does not hold what it should ({cause})") from error


def damaged(path: str, cause: str) -> DataError:
    return DataError(
        f"{path} is damaged, or is not a Preprocessor's file: {cause}. Restore it, or write it "
        "again with `Preprocessor.of(dataset).save(path)`."
    )


def _checksum(content: dict[str, Any]) -> int:
    # Of the values, so that other line ends, indentation or order of keys do no harm.
    text = json.dumps(content, separators=(",", ":"), sort_keys=True)
    return int(google_crc32c.value(text.encode()))
