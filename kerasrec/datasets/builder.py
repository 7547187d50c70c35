"""The base of every builder."""

import functools
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic

from kerasrec.augment.specs import parse_steps
from kerasrec.core import files, registry
from kerasrec.core.errors import OptionError, brief, unknown
from kerasrec.core.forks import refuse_if_forked
from kerasrec.core.problems import Action, Problem
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.core.validation import validated
from kerasrec.datasets import builtin, paths
from kerasrec.datasets.declared_options import options_model
from kerasrec.datasets.info import DatasetInfo
from kerasrec.datasets.preparing.finding import find_or_prepare
from kerasrec.datasets.preparing.policy import warn_on_opening
from kerasrec.pipeline.options import PipelineOptions, Preset
from kerasrec.pipeline.selection import select
from kerasrec.records.claims import Claim, claim
from kerasrec.records.store import Store
from kerasrec.tasks.catalogue import form_of
from kerasrec.tasks.task import Form
from kerasrec.tasks.text_classification import TextForm

if TYPE_CHECKING:
    import tensorflow as tf

# Files are stamped by a clock that runs up to this far behind.
_CLOCK_TICK_NS = 20_000_000


def _names_from(value: Any) -> Any:
    """Reads a file of one name a line."""
    if not isinstance(value, str | os.PathLike):
        return value.tolist() if isinstance(value, np.ndarray) else value
    try:
        lines = files.read_bytes(paths.absolute(value)).decode("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(
            f"should be a list, or a UTF-8 file of one name a line ({error})"
        ) from None
    return [line.strip() for line in lines if line.strip()]


ClassNames = Annotated[
    list[str], pydantic.Field(min_length=1), pydantic.BeforeValidator(_names_from)
]


class Builder:
    """Checks a source once, stores it, and serves the store.

    Subclass a task's builder, not this. Annotated class attributes are the source options: they
    arrive as keywords, are checked against their types, and are read as attributes.

    Attributes:
        name: Registers the class under this name.
        version: Change it to rebuild stores after a change that kerasrec cannot see.
        splits: The names that `generate` is called with.
    """

    name: ClassVar[str] = ""
    version: ClassVar[int | str] = 1
    splits: ClassVar[Sequence[str]] = (TRAIN,)
    _task: ClassVar[str]

    path: Any = None
    class_names: ClassNames | None = None
    validation_split: Annotated[float, pydantic.Field(ge=0, lt=1)] | None = None
    on_error: Literal["warn", "raise", "skip"] = "warn"
    data_dir: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = set(cls.__annotations__) - {"bounding_box_format"}
        for clash in sorted(own & {*PipelineOptions.model_fields, "split", "builder", "per_split"}):
            raise OptionError(
                f"{cls.__name__} declares the option `{clash}`, which `load` already has. "
                "Give it another name."
            )
        name = vars(cls).get("name")
        if name is not None:
            if not isinstance(name, str) or not name:
                raise OptionError(f"{cls.__name__}.name must be a str. Received: {brief(name)}.")
            if not cls.__module__.startswith("kerasrec."):
                builtin.register_all()
            registry.register(name, cls)

    def __init__(self, **options: Any) -> None:
        model = options_model(type(self))
        for name in options.keys() & {*PipelineOptions.model_fields, "split"}:
            raise OptionError(f"`{name}` decides how data is served: pass it to `as_dataset`.")
        self._options = dict(vars(validated(model, options)))
        vars(self).update(self._options)
        for name in ("path", "data_dir"):
            allowed = (str, os.PathLike, list, tuple, Mapping)[: 5 if name == "path" else 2]
            if not isinstance(self._options[name], (*allowed, type(None))):
                raise OptionError(
                    f"`{name}` must be a path. Received: {brief(self._options[name])}."
                )
        self._preset = Preset()
        self._config_path = ""
        self._forget_source()
        self._opened: Form | None = None
        self._opening = threading.Lock()
        self._claim: Claim | None = None

    def generate(self, split: str) -> Iterable[Any]:
        """Yields the examples of a split. Override it."""
        raise OptionError(f"{type(self).__name__} must define `generate(self, split)`.")

    def prepare(self, *, beam_options: Any = None) -> None:
        """Checks and stores the data unless that is done already. First use calls it.

        Args:
            beam_options: Apache Beam `PipelineOptions`, to spread the work over a Beam runner.
        """
        with self._opening:
            if self._opened is None:
                try:
                    store = self._open(beam_options)
                except BaseException:
                    # The user may mend the source, and call again.
                    self._forget_source()
                    raise
                self._claim = claim(store.path)
                warn_on_opening(self, store.manifest)
                self._opened = form_of(store)

    @functools.cached_property
    def info(self) -> DatasetInfo:
        """The task, classes, splits, vocabulary, problems and path of the store."""
        return DatasetInfo(self._form)

    def as_dataset(self, split: str | Sequence[str] | None = None, **options: Any) -> Any:
        """A batched `tf.data.Dataset` of `(inputs, targets)`, or a list for a list of splits.

        docs/options.md lists the options.
        """
        from kerasrec.pipeline.datasets import datasets_for

        refuse_if_forked()
        # A mistyped option should not have to wait for the store.
        validated(PipelineOptions, options)
        options |= {
            n: parse_steps(options[n], n) for n in ("augment", "preprocess") if n in options
        }
        return datasets_for(self._form, split, self._whole_preset(), options)

    def examples(self, split: str | None = None) -> Iterator[dict[str, Any]]:
        """Yields plain dicts in source order, which is also the order of `shuffle=False`."""
        return self._form.read(select(self._form.store, split).numbers)

    def encode(self, texts: str | Sequence[str]) -> np.ndarray:
        """Encodes texts exactly as in training: int32 `[len(texts), max_length]`.

        One `str` gives a batch of one.
        """
        return self._text_form().inputs([texts] if isinstance(texts, str) else list(texts))

    def decode(self, ids: "np.ndarray | tf.Tensor | Sequence[Any]") -> str | list[str]:
        """The text of one row of token ids, or the texts of a batch, without the padding."""
        form = self._text_form()
        rows = np.asarray(ids).tolist() if hasattr(ids, "__array__") else list(ids)
        if rows and np.ndim(rows[0]):
            return [form.decode(np.asarray(row).tolist()) for row in rows]
        return form.decode(rows)

    def __repr__(self) -> str:
        source = "" if self.path is None else f" of {brief(self.path, 200)}"
        return f"<{self._name} builder{source}>"

    # The hooks below are for the source formats.

    def _open(self, beam_options: Any) -> Store:
        return find_or_prepare(self, beam_options)

    def _forget_source(self) -> None:
        """Drops all that was learnt from the files. A format that keeps more extends it."""
        for each in type(self).__mro__:
            for name, member in vars(each).items():
                is_ours = each.__module__.startswith("kerasrec.")
                if is_ours and isinstance(member, functools.cached_property):
                    vars(self).pop(name, None)
        self._source_seen_at = time.time_ns() - _CLOCK_TICK_NS
        self._listings: dict[str, paths.Listing] = {}
        self._reported: list[Problem] = []
        # Names that the source gives to class ids, which `generate` may learn as it goes.
        self._id_names: dict[int, str] = {}

    def _task_name(self) -> str:
        return self._task

    def _split_names(self) -> Sequence[str]:
        return [self.splits] if isinstance(self.splits, str) else self.splits

    def _declared_classes(self) -> Sequence[str] | None:
        """The class names in the source's own order. `class_names` overrides them."""
        return None

    def _source_files(self) -> Iterable[str]:
        """Every file whose change must rebuild the store."""
        for listing in self._all_listings():
            yield from map(listing.full, listing.names)

    def _count_hint(self, split: str) -> int | None:
        """About how many examples a split has, if that is cheap to know, for the progress bar."""
        return None

    def _details(self) -> dict[str, Any]:
        """JSON data for `info.details`; asked for after `generate` has run."""
        return {}

    def _source_preset(self) -> Preset:
        """Pipeline options that the source itself sets."""
        return Preset()

    @classmethod
    def _recognise(cls, listing: paths.Listing) -> int:
        """How sure this format is of a bare path: 0 no, 1 for want of better, 2 likely, 3 sure."""
        return 0

    @classmethod
    def _source_option(cls, listing: paths.Listing) -> str:
        """The option that a recognised bare path is passed as."""
        return "path"

    def _report(
        self,
        where: str,
        kind: str,
        message: str,
        action: Action = "example left out",
        label: str | int | None = None,
    ) -> None:
        """Records a problem in the split that is being generated; `on_error` decides the rest."""
        self._reported.append(Problem(where, kind, message, action, label=label))

    def _whole_preset(self) -> Preset:
        for name in self._preset.per_split:
            # A usual split may be absent this time, as with `validation_split=None`.
            if not usual_split(name) and name not in self.info.splits:
                error = unknown("split", name, self.info.splits)
                raise OptionError(f"{self._config_path}: per_split: {error}")
        return self._preset.over(self._source_preset())

    def _listing(self, path: str) -> paths.Listing:
        if path not in self._listings:
            self._listings[path] = paths.Listing(path)
        return self._listings[path]

    @functools.cached_property
    def _paths(self) -> dict[str | None, list[str]]:
        return {} if self.path is None else paths.by_split(self.path)

    def _all_listings(self) -> list[paths.Listing]:
        return [self._listing(path) for group in self._paths.values() for path in group]

    @property
    def _name(self) -> str:
        return self.name or type(self).__name__

    @property
    def _form(self) -> Form:
        self.prepare()
        assert self._opened is not None
        return self._opened

    def _text_form(self) -> TextForm:
        if not isinstance(self._form, TextForm):
            raise OptionError(f"Only text has tokens, and this is {self.info.task} data.")
        return self._form
