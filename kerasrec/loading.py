"""From whatever names a dataset to its builder."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Unpack, cast, overload

from kerasrec import config
from kerasrec.builders import Builder, StoredBuilder, register_built_ins, state_of
from kerasrec.combining import CombinedBuilder, configured_combination, with_options
from kerasrec.core import files, paths, registry, slashed
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import OptionError, brief, suggestion, unknown
from kerasrec.core.file_systems import noted_with_path
from kerasrec.core.keywords import LoadKeywords, PipelineKeywords, SourceKeywords, lists_keywords
from kerasrec.core.pipeline_options import LATER_OPTIONS, PipelineOptions, pipeline_names
from kerasrec.core.source_options import ClassOptions, SplitOptions
from kerasrec.core.yaml_options import Blank
from kerasrec.datasets import tasks
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.formats.huggingface.arrow import is_dataset
from kerasrec.datasets.formats.tables import frames
from kerasrec.datasets.formats.tables.frame_format import format_of
from kerasrec.datasets.recognition import is_read_packed, recognise
from kerasrec.interop.tracebacks import public_entry
from kerasrec.pipeline.preprocessor import preprocessor_of
from kerasrec.preparing.copies import COPY_OPTIONS, Copies
from kerasrec.preparing.folds import refuse_idle_options
from kerasrec.records.manifest import MANIFEST_NAME, is_store


class _Frame(Protocol):
    """A pandas or Polars frame, told by its shape since neither library is required."""

    @property
    def columns(self) -> Any: ...


class _HuggingFaceDataset(Protocol):
    @property
    def column_names(self) -> Any: ...


_Frames = _Frame | Sequence[_Frame | paths.OnePath]
_InMemory = _Frames | _HuggingFaceDataset
Source = (
    paths.PathOption | _InMemory | Mapping[str, _InMemory | paths.Paths] | Builder | type[Builder]
)
Splits = str | Sequence[str] | None

_TFDS_PREFIX = "tfds:"


# Each second overload lets the options of a format, or of a user's builder, past a type checker.
@overload
def load(source: Source, split: Splits = None, **options: Unpack[LoadKeywords]) -> Any: ...
@overload
def load(source: Source, split: Splits = None, **options: Any) -> Any: ...
@lists_keywords(SourceKeywords, PipelineKeywords)  # type: ignore[misc]
@public_entry
def load(source: Source, split: Splits = None, **options: Unpack[LoadKeywords]) -> Any:
    """Returns a dataset that is ready for `model.fit`.

    The first call checks the data and saves it as a store, a folder of TFRecord files under
    `data_dir`. Later calls reuse that store until the files or the source options change. By
    default the train split is shuffled and augmented, and other splits are not.

    Args:
        source: The path or URL of a dataset, such as `"flowers/"` or `"reviews.csv"`, or a name
            from `list_datasets` or the TFDS catalogue. It may also be a YAML config, the path of
            a store, a pandas or Polars frame, a Hugging Face `Dataset`, or a builder or its class.
        split: A name (`"train"` by default), a slice such as `"train[:80%]"`, or a list of those.
        **options: Source options, such as `validation_split`, which decide what is stored, and
            pipeline options, such as `batch_size`, which decide how batches are made.

    Returns:
        A batched `tf.data.Dataset` of `(inputs, targets)`, or a list of them for a list of splits.

    Example:
        ```python
        train, validation = kerasrec.load("shapes", split=["train", "validation"], batch_size=64)
        ```
    """
    chosen, pipeline_options = builder_and_options(source, options)
    if options.keys() & {"group_by", "stable_split"}:
        refuse_idle_options(state_of(chosen).source, options, lambda: chosen.info.splits)
    return chosen.as_dataset(split, **pipeline_options)


@overload
def builder(source: Source, **options: Unpack[SourceKeywords]) -> Builder: ...
@overload
def builder(source: Source, **options: Any) -> Builder: ...
@lists_keywords(SourceKeywords)  # type: ignore[misc]
@public_entry
def builder(source: Source, **options: Unpack[SourceKeywords]) -> Builder:
    """Returns the object that `load` uses to check, store and batch a dataset.

    Use it to get the class names, the vocabulary or the problems that were found, or to make
    several datasets from one source. Nothing is stored until it is first used.

    Args:
        source: Anything that `load` takes.
        **options: Source options.

    Returns:
        A `Builder`, which has `info`, `examples`, `encode` and `as_dataset`.

    Example:
        ```python
        builder = kerasrec.builder("topics", max_tokens=5000)
        print(builder.info.class_names)
        train = builder.as_dataset("train", batch_size=64)
        ```
    """
    return _builder(source, dict(options))


@public_entry
def combine(sources: Sequence[Source], weights: Sequence[float] | None = None) -> Builder:
    """Returns one builder for several datasets of the same task. No store is copied.

    Splits of the same name are joined, and so are classes of the same name. Texts get one
    vocabulary. Each example's id begins with the name of the dataset that it came from.

    Args:
        sources: The datasets, each of which may be anything that `load` takes. To give one of them
            its own options, pass `builder(source, **options)`.
        weights: How much of a training epoch comes from each dataset, as in `[3, 1]`. By default
            an epoch has every example once. Evaluation always has every example once.

    Returns:
        A `Builder` to pass to `load`, `show` or `report`. The source options that `load` and
        `builder` accept with it are `validation_split`, `group_by`, `stable_split`, `exclude`
        and `drop_duplicates`.

    Example:
        ```python
        short = kerasrec.builder("topics", max_tokens=50)
        train = kerasrec.load(kerasrec.combine(["topics", short], weights=[3, 1]))
        ```
    """
    if not isinstance(sources, list | tuple) or not sources:
        raise OptionError(
            f"`combine` takes a list of sources, as in combine([a, b]). Received: {brief(sources)}."
        )
    return CombinedBuilder([_builder(each, {}) for each in sources], weights)


def list_datasets() -> list[str]:
    """Lists the names that `load` knows, apart from those of the TFDS catalogue.

    Returns:
        The names of the registered builders, the plugins and the configs, in sorted order.

    Example:
        ```python
        assert "shapes" in kerasrec.list_datasets()
        ```
    """
    register_built_ins()
    return sorted({*registry.names(), *config.config_names()})


_PIPELINE_NAMES = (*PipelineOptions.model_fields, "split")


def builder_and_options(
    source: Source, options: Mapping[str, Any]
) -> tuple[Builder, dict[str, Any]]:
    """Divides `load`'s keywords between a new builder and its `as_dataset`."""
    names = [
        *pipeline_names(_declared_options(source) if LATER_OPTIONS & options.keys() else ()),
        "split",
    ]
    pipeline_options = {k: v for k, v in options.items() if k in names}
    source_options = {k: v for k, v in options.items() if k not in names}
    return _builder(source, source_options), pipeline_options


def _declared_options(source: Source) -> Mapping[str, Any]:
    """The options of a builder that is still to be made from its class, its name or a config."""
    register_built_ins()
    found = registry.find(source) if isinstance(source, str) else source
    if isinstance(found, type):
        return options_model(found).model_fields
    if not isinstance(source, str | os.PathLike):
        return {}
    path = slashed.expanduser(source)
    path = path if os.path.exists(path) else config.find_config(path) or path
    return config.declared_options(path) if config.is_config(path) else {}


def _builder(source: Source, options: dict[str, Any]) -> Builder:
    register_built_ins()
    if isinstance(source, CombinedBuilder) and options.keys() - {"task"}:
        task = options.pop("task", None)
        return _builder(with_options(source, options), {"task": task})
    if isinstance(source, Builder):
        like = options.pop("like", None)
        if like is not None and isinstance(source, StoredBuilder):
            raise OptionError(f"{source.path} is a finished store. Load its source with `like`.")
        source = source if like is None else state_of(source).made_like(like)
        for name in sorted(options.keys() - {"task"}):
            raise unknown("option for a builder that is already made:", name, _PIPELINE_NAMES)
        state_of(source).require(options.get("task"))
        return source
    if isinstance(source, type) and issubclass(source, Builder):
        return _construct(source, options)
    if isinstance(source, str) and source.startswith(_TFDS_PREFIX):
        return _from_name("tfds", {"dataset": source.removeprefix(_TFDS_PREFIX), **options})
    if isinstance(source, str):
        return _from_name(source, options)
    if is_dataset(source):
        return _construct(_registered("huggingface"), {**options, "dataset": source})
    if frames.holds_frames(source):
        return _from_frames(frames.captured(source), options)
    if isinstance(source, os.PathLike | list | tuple | Mapping):
        return _from_path(cast(paths.PathOption, source), options)
    raise OptionError(
        f"A source is a name, a path or a builder. Received: {brief(source)}. For arrays, call "
        'load("arrays", x=..., y=...).'
    )


def _from_name(name: str, options: dict[str, Any]) -> Builder:
    if registry.find(name):
        # A format's name says how to read `path`, so a folder of that name cannot be meant.
        if os.path.exists(name) and not options.keys() & {"path", "dataset", "x"}:
            raise OptionError(
                f"{name!r} is both a registered builder and a path here. Write './{name}' for the "
                "path; for the builder, rename the path or run from another folder."
            )
        return _construct(_registered(name), options)
    if files.is_remote(name) or os.path.exists(slashed.expanduser(name)):
        return _from_path(name, options)
    if found := config.find_config(name):
        return _from_config(found, options)
    if re.fullmatch(r"\w+(/[\w.-]+)?(:[0-9*.]+)?", name):
        from kerasrec.datasets.formats.tfds.source import catalogue_names

        known = catalogue_names()
        if re.split("[/:]", name)[0] in known:
            return _from_name("tfds", {"dataset": name, **options})
        if "/" not in name:
            hint = suggestion(name, [*list_datasets(), *files.children(".")]) or suggestion(
                name, known
            )
            raise OptionError(
                f"{name!r} is not a registered builder, a path, a config or a TFDS dataset.{hint} "
                f"The registered names are: {', '.join(list_datasets())}."
            )
    return _from_path(name, options)


@files.one_look()
def _from_path(path: paths.PathOption, options: dict[str, Any]) -> Builder:
    if isinstance(options.get("storage_options"), Blank):
        options = options | {"storage_options": None}
    path, options = noted_with_path(path, options)
    config.refuse_python_file(path)
    options = {k: v for k, v in options.items() if k != "task" or not isinstance(v, Blank)}
    copies = Copies(_without_blanks(options) | {"path": path}, is_read_packed)
    found = [each for group in copies.by_split(path).values() for each in group]
    if len(found) == 1 and not isinstance(path, Mapping):
        if config.is_config(found[0]):
            return _from_config(found[0], options)
        folder = found[0].removesuffix(f"/{MANIFEST_NAME}")
        if is_store(folder):
            spent = (*COPY_OPTIONS, "data_dir") if copies.held else ()
            options = {key: value for key, value in options.items() if key not in spent}
            return StoredBuilder(paths.absolute(folder), **options)
    exclude = options.get("exclude")
    unseen = paths.absolute(exclude) if isinstance(exclude, str | os.PathLike) else None
    listing = paths.Listing(found[0], unseen)
    task = tasks.checked(options.get("task"))
    if options.get("masks") and not isinstance(options["masks"], Blank):
        return _construct(_registered("image_masks"), {"path": path, **options})
    found_format = None
    if task is None and not isinstance(options.get("like"), Blank | None):
        options["like"] = preprocessor_of(options["like"])
        # Where its task cannot be read from the data, the builder says so.
        with contextlib.suppress(OptionError):
            found_format = recognise(listing, path, options["like"].task)
    found_format = found_format or recognise(listing, path, task)
    # An OD pipeline config is itself the source, and there `path` means its records.
    own_option = found_format.path_option(listing)
    if own_option in options:
        raise OptionError(f"The source is already a path, so `{own_option}` cannot be given too.")
    chosen = _construct(_registered(found_format.name), {own_option: path, **options})
    source = state_of(chosen).source
    source.known_listings[listing.path], source.was_recognised = listing, True
    if isinstance(source, FileSource):
        source.copies.held |= copies.held
    return chosen


def _from_frames(path: Any, options: dict[str, Any]) -> Builder:
    if "path" in options:
        raise OptionError("The source is already a frame, so `path` cannot be given too.")
    like = None if options.get("like") is None else preprocessor_of(options["like"])
    name = format_of(path, options, like.task if like else "")
    return _construct(_registered(name), {"path": path, **options})


def _from_config(path: str, overrides: dict[str, Any]) -> Builder:
    return _configured(config.read_config(path), overrides, {})


def _configured(read: config.Config, overrides: dict[str, Any], shared: dict[str, Any]) -> Builder:
    """`shared` are the source options that a combination has for all its parts."""
    options = shared | read.source_options | overrides
    origin = read.origin.under(overrides)
    with origin.naming():
        if read.parts:
            chosen = configured_combination(read.parts, options, overrides, _configured)
        elif read.builder is None:
            source = options.pop("path")
            if isinstance(source, str) and config.is_config(source):
                raise OptionError("`path` names another config. Name the data itself.")
            chosen = _from_path(source, options)
        elif read.builder.startswith(_TFDS_PREFIX):
            chosen = _builder(read.builder, options)
        else:
            chosen = _construct(_registered(read.builder), options)
            # So that a missing file is blamed on the config.
            state_of(chosen).source.listings()
    state = state_of(chosen)
    state.config_preset, state.config_origin = read.preset, origin
    return chosen


def _without_blanks(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if not isinstance(value, Blank)}


def _registered(name: str) -> type[Builder]:
    found = registry.find(name)
    if found is None:
        raise unknown("builder", name, registry.names())
    if not issubclass(found, Builder):
        raise OptionError(f"The plugin {name!r} offers {found}, which is not a kerasrec builder.")
    return found


def _construct(builder_class: type[Builder], options: dict[str, Any]) -> Builder:
    # A user's subclass of a format stays what it is.
    source = vars(builder_class).get("_kerasrec_source")
    given = _without_blanks(options)
    if source and issubclass(source, FileSource) and (other := source.stand_in(given)):
        builder_class = _registered(other)
    model = options_model(builder_class)
    options = config.without_blanks(options, model)
    known = [
        *model.model_fields,
        *ClassOptions.model_fields,
        *SplitOptions.model_fields,
        *_PIPELINE_NAMES,
        "task",
        "like",
        "storage_options",
    ]
    # A builder with its own `__init__` may take further keywords.
    if builder_class.__init__.__module__.startswith("kerasrec."):
        for name in sorted(options.keys() - known):
            raise unknown(f"{builder_class.name or builder_class.__name__} option", name, known)
    return builder_class(**options)
