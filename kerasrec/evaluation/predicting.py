"""A model's answers for new inputs."""

import contextlib
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from kerasrec.builders import Builder
from kerasrec.core.errors import OptionError, StoreError, brief, listed
from kerasrec.core.machine import usable_cores
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Problem, for_user
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.validation import validated
from kerasrec.evaluation import originals
from kerasrec.evaluation.answers import Answer, Answers
from kerasrec.evaluation.batches import (
    Batch,
    PlainBatches,
    in_order,
    loaded_pipeline,
    mapped,
    unmapped,
)
from kerasrec.evaluation.frames import Frames
from kerasrec.evaluation.models import Model
from kerasrec.evaluation.saving import Origin, Part
from kerasrec.evaluation.targets import Target, targets_of
from kerasrec.evaluation.unlabelled import Finder
from kerasrec.evaluation.unlabelled_values import Input, Inputs, Wanted
from kerasrec.features.feature import Fitted
from kerasrec.features.text_pair import FittedTextPair
from kerasrec.info import DatasetInfo
from kerasrec.interop.tracebacks import public_entry
from kerasrec.interop.warning_place import warn
from kerasrec.pipeline.buffers import Buffers
from kerasrec.pipeline.preprocessor import Preprocessor, preprocessor_of, raw_batcher
from kerasrec.preparing.freshness import read_receipt

_MOST_PROBLEMS_SHOWN = 5
# To tokenize costs several milliseconds a call, however few the texts.
_TEXTS_AT_ONCE = 1024


@public_entry
def predict(
    model: Any,
    source: Any,
    split: str | None = None,
    *,
    like: Any = None,
    batch_size: int | None = None,
    threshold: float | None = None,
    **options: Any,
) -> Answers:
    """Gives a model's answer for each input, in order and with the input's id.

    Boxes and masks are in the pixels of the original images. An input that cannot be read keeps
    its place, with None in every field but `id`, and is named in a warning and in `problems`.

    Args:
        model: A Keras model or a function from a batch of inputs to outputs, as for `evaluate`.
        source: A folder, a glob, a file or a table; a list or an iterator of texts, paths, bytes,
            arrays or dicts; an array; a dataset from `load`; or, with `split`, any source that
            `load` takes. A lone string is a path, so put a single text in a list.
        split: Which split of `source` to predict. It does not need to have labels.
        like: The training dataset, its `Preprocessor`, or the file in which that was saved. It says
            how to prepare the inputs, and is required unless `source` is a dataset from `load`.
        batch_size: How many inputs the model gets at once. By default, as many as in a dataset
            that is given, or else 32.
        threshold: For multi-label data, the score above which a label is predicted, 0.5 by default.
            For detection, the score above which a box is kept; by default all are, as mAP needs.
        **options: For a table, `text_column`, `image_column`, `id_column`, `images`, `encoding`,
            `separator`, `header`, `quoting` and `sheet`. With `split`, any source options of
            `load`.

    Returns:
        A sequence of answers, which `save(path)` writes to a file. Each has an `id`. It also has
        `label` and `score` for classification, `labels` and `scores` for multi-label data, `value`
        for regression, `boxes`, `labels` and `scores` for detection, or `mask` for segmentation.

    Example:
        ```python
        import numpy as np

        train = kerasrec.load("topics")
        model = lambda token_ids: np.ones((len(token_ids), 4))
        answers = kerasrec.predict(model, ["The match ended in a draw"], like=train)
        print(answers[0].label, answers[0].score)
        ```
    """
    return Prediction(source, split, like, batch_size, threshold, options).by(model)


class Prediction:
    """All that can be settled without the model, so that a mistake shows before it is loaded.

    Attributes:
        origin: What `saving.checked_output` needs.
    """

    origin: Origin
    _finish: Callable[[list[Answer], Origin], Answers]

    def __init__(
        self,
        source: Any,
        split: str | None,
        like: Any,
        batch_size: int | None,
        threshold: float | None,
        options: dict[str, Any],
    ) -> None:
        if batch_size is not None:
            validated(PipelineOptions, {"batch_size": batch_size})
        if not isinstance(split, str | None):
            raise OptionError(f"`split` is the name of one split. Received: {brief(split)}.")
        self._threshold = threshold
        if hasattr(source, "element_spec"):
            given = [*options, *["split"] * bool(split), *["batch_size"] * bool(batch_size)]
            if given:
                raise OptionError(
                    f"The dataset is loaded already, so {listed(given)} cannot apply. Pass that "
                    "to `load`, or give `predict` the source itself."
                )
            self._of_dataset(source, like)
            return
        if like is None:
            raise OptionError(
                "New inputs must be prepared as the training data was. Pass that dataset, its "
                "Preprocessor or the Preprocessor's file as `like=`."
            )
        preprocessor = preprocessor_of(like)
        self._size = batch_size or preprocessor.options.batch_size
        self._settle_targets(preprocessor.features, preprocessor.options)
        finder = _finder(preprocessor, self.origin.parts, options)
        found = finder.find(source, split)
        if isinstance(found, Builder):
            dataset = finder.stored_split(source, split, preprocessor, self._size)
            self._of_dataset(dataset, preprocessor if isinstance(source, Builder) else None)
        else:
            self._batches: Any = _RawBatches(found, preprocessor, self._targets, self._size)
            self._count, self._finish = found.count, self._batches.finish
            ids = _category_ids(preprocessor, self._targets, found)
            self.origin = self.origin._replace(category_ids=ids, files=found.files)

    def _settle_targets(self, features: Sequence[Fitted], options: PipelineOptions) -> None:
        threshold = 0.5 if self._threshold is None else self._threshold
        self._targets = targets_of(features, options, threshold)
        parts = [Part.of(each.feature, len(each.declared) == 1) for each in self._targets]
        self.origin = Origin(parts)

    def _of_dataset(self, dataset: Any, like: Any) -> None:
        dataset, maps = unmapped(dataset)
        pipeline = loaded_pipeline(dataset, like)
        reader, numbers = pipeline.reader, pipeline.numbers
        self._size, self._count = pipeline.options.batch_size, len(numbers)
        self._settle_targets(reader.features, pipeline.options)
        self._batches = PlainBatches(pipeline, self._targets, maps)
        source = getattr(reader, "source", None)
        if receipt := read_receipt(reader.store.path):
            others = [path for path in receipt.source_files if not has_image_suffix(path)]
            self.origin = self.origin._replace(files=others)
        for target, part in zip(self._targets, self.origin.parts, strict=True):
            if part.has_boxes:
                try:
                    images, classes = originals.own_ids(reader, source, target.feature, numbers)
                    self.origin = self.origin._replace(image_ids=images, category_ids=classes)
                except StoreError as error:
                    self.origin = self.origin._replace(lost_ids=str(error))
        splits = originals.splits_of(reader, numbers)
        left_out = [
            each
            for each in DatasetInfo(reader).problems
            if each.action == "example left out" and each.split in splits
        ]
        self._finish = lambda answers, origin: Answers(answers, left_out, origin)

    def by(self, model: Any) -> Answers:
        called = Model(model, self._targets, self._size)
        answers = called.run(
            self._batches,
            lambda guessed: [*map(self._sure_boxes, called.answers(guessed))],
            "Predicting",
            self._count,
        )
        return self._finish(answers, self.origin)

    @property
    def num_unusable(self) -> int:
        """How many of the answers that `by` gave are empty."""
        return len(getattr(self._batches, "unusable", ()))

    def _sure_boxes(self, answer: Answer) -> Answer:
        for part in self.origin.parts if self._threshold is not None else ():
            if part.has_boxes:
                own = part.within(answer)
                # The surest come first.
                count = int((np.float32(own["scores"]) > np.float32(self._threshold)).sum())
                own = Answer(own, **{k: own[k][:count] for k in ("boxes", "labels", "scores")})
                answer = Answer(answer, **{part.key: own}) if part.key else own
        return answer


def _finder(preprocessor: Preprocessor, parts: Sequence[Part], options: dict[str, Any]) -> Finder:
    features = {
        key: each
        for each in preprocessor.features
        if not each.entry.is_target
        for key in [each.name, *[f"{each.name}_pair"] * isinstance(each, FittedTextPair)]
    }
    details = preprocessor.details
    wanted = Wanted(features, details.get("columns", {}), raw_batcher(preprocessor).as_many)
    return Finder(wanted, parts, "_text_files" in details, options)


def _category_ids(
    preprocessor: Preprocessor, targets: Sequence[Target], inputs: Inputs
) -> list[Any] | None:
    """Those of the inputs' own annotation file, or else those of the training data."""
    names = next((each.class_names for each in targets if each.feature.entry.leads), [])
    trained, own = preprocessor.details.get("category_ids"), inputs.category_ids
    if not own.keys() & names:
        return trained
    pairs = [*zip(names, trained or [None] * len(names), strict=True)]
    # A class that was renamed has its id only from training.
    is_numbered_alike = all(own.get(name, number) == number for name, number in pairs if number)
    return [own.get(name, number if is_numbered_alike else None) for name, number in pairs]


class _RawBatches:
    """Makes batches of the usable inputs on all cores, and remembers where the others stood."""

    def __init__(
        self, inputs: Inputs, preprocessor: Preprocessor, targets: Sequence[Target], size: int
    ) -> None:
        self._inputs, self._size, self._batcher = inputs, size, raw_batcher(preprocessor)
        images = [each.feature.image for each in targets if each.lies_on_image]
        self._frames = Frames(preprocessor.chains[images[0].name]) if images else None
        # Texts hold the GIL, so more threads would not help them.
        self._has_images = bool(preprocessor.chains)
        is_plain_text = all(f.is_text for f in preprocessor.features if not f.entry.is_target)
        is_one_width = is_plain_text and not preprocessor.options.length_buckets
        self._block = size * max(_TEXTS_AT_ONCE // size, 1) if is_one_width else size
        self._buffers = Buffers(most_idle=2)
        self._own_ids: list[Any] = []
        self.unusable: dict[int, tuple[str, Problem]] = {}

    def __iter__(self) -> Iterator[Batch]:
        self._own_ids, self.unusable = [], {}
        inputs = self._inputs.read()
        groups = iter(lambda: [*itertools.islice(inputs, self._block)], [])
        # The cores share each batch, so that none idles behind a large photo or at the end.
        with ThreadPoolExecutor(usable_cores(), "kerasrec") as pool:
            make = functools.partial(self._batch, pool.map if self._has_images else map)
            with contextlib.closing(in_order(make, groups, 1 + self._has_images)) as made:  # type: ignore[type-var]
                for group, batch, problems in made:
                    for at, problem in problems.items():
                        self.unusable[len(self._own_ids) + at] = group[at].id, problem
                    self._own_ids += [each.own_id for each in group]
                    yield from self._cut(batch)

    def _cut(self, block: Batch) -> Iterator[Batch]:
        for start in range(0, len(block.ids), self._size):
            part = operator.itemgetter(slice(start, start + self._size))
            yield Batch(part(block.ids), mapped(part, block.inputs), part(block.frames))

    def _batch(
        self, spread: Any, group: list[Input]
    ) -> tuple[list[Input], Batch, dict[int, Problem]]:
        problems = {at: e.value for at, e in enumerate(group) if isinstance(e.value, Problem)}
        tried = [at for at in range(len(group)) if at not in problems]
        values, ids = [group[at].value for at in tried], [group[at].id for at in tried]
        # Padding here saves the model a copy of the batch.
        made = self._batcher.batch(values, ids, self._size, self._buffers.empty, spread)
        for row, problem in made.problems.items():
            where = group[tried[row]].where or problem.where
            problems[tried[row]] = dataclasses.replace(problem, where=where)
        rows = [row for row in range(len(tried)) if row not in made.problems]
        if not rows:
            return group, Batch([], None), problems
        inputs = mapped(lambda array: array[rows], made.inputs) if made.problems else made.inputs
        sizes = filter(None, (made.sizes[row] for row in rows))
        frames = [self._frames.of(s.stored, s.original) for s in sizes] if self._frames else []
        return group, Batch([group[tried[row]].id for row in rows], inputs, frames), problems

    def finish(self, answers: list[Answer], origin: Origin) -> Answers:
        """Puts an empty answer in the place of each unusable input, and warns of those."""
        blank = _blank(origin.parts)
        given, unusable = iter(answers), self.unusable
        every = [
            Answer(blank, id=unusable[at][0]) if at in unusable else next(given)
            for at in range(len(self._own_ids))
        ]
        problems = [*(unusable[at][1] for at in sorted(unusable)), *self._inputs.notices()]
        problems = [for_user(each) for each in problems]
        if problems:
            lead = f"{len(unusable):,} of {len(every):,} inputs have no answer." * bool(unusable)
            shown = [f"{each.where}: {each.message}" for each in problems[:_MOST_PROBLEMS_SHOWN]]
            rest = ["`answers.problems` lists them all."] * (len(problems) > len(shown))
            warn("\n  ".join([*filter(None, [lead]), *shown, *rest]))
        return Answers(every, problems, origin._replace(image_ids=self._own_ids))


def _blank(parts: Sequence[Part]) -> dict[str, Any]:
    blank: dict[str, Any] = {"id": None}
    for part in parts:
        own = dict.fromkeys(part.fields)
        blank |= {part.key: Answer(own)} if part.key else own
    return blank
