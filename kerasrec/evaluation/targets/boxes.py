"""The objects in an image."""

import json
from typing import Any, NamedTuple

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.boxes import to_xyxy
from kerasrec.core.errors import OptionError, listed
from kerasrec.evaluation.answers import Answer
from kerasrec.evaluation.batches import Batch
from kerasrec.evaluation.frames import Frame
from kerasrec.evaluation.targets.scores import CONFIDENT, Mistakes, Scores, by_class, class_figures
from kerasrec.evaluation.targets.target import Scorer, Target
from kerasrec.features.feature import Arrays, Getters
from kerasrec.interop.coco_matching import MOST_GUESSES, OVERLAPS, RECALLS, match
from kerasrec.records.store import Store

# The fields that mark a box which need not be found, and on which no guess is wrong.
_CROWD_FIELDS = ("is_crowd", "iscrowd", "difficult", "group_of")
_AT_50, _AT_75 = 0, 5
# The outcome of a guess at one IoU.
_WRONG, _RIGHT, _IGNORED = 0, 1, 2
_WANTED = (
    'Give a dict of "boxes" [B, N, 4], "labels" [B, N] and "confidence" [B, N], where the label '
    "-1 pads."
)


class _Guess(NamedTuple):
    """One image's boxes as `xyxy` in the original's pixels, the surest first."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


class BoxesTarget(Target):
    """The threshold decides which boxes count in the confusion and the mistakes, but not in mAP."""

    metric_names = ("map", "map50", "map75")
    keys = ("boxes", "labels", "confidence")
    lies_on_image = True
    _decoded_format: str | None = None
    _image_ids: np.ndarray | None = None

    def suit_store(self, store: Store) -> None:
        self._image_ids = store.side_table(f"{self.feature.prefix}image_id")

    def rank(self, number: int) -> tuple[Any, ...]:
        """Of boxes with equal scores, COCO takes first those of the image with the lower id."""
        own = None if self._image_ids is None else json.loads(self._image_ids[number])
        return type(own).__name__, own, number

    def suit_detector(self, detector: Any) -> None:
        count, own = len(self.class_names), self.options.bounding_box_format
        if detector.num_classes not in (None, count):
            raise self.misfit(
                f"boxes of {detector.num_classes:,} classes",
                f"There are {count:,} classes.{self.other_classes}",
            )
        size = detector.resizes_to
        chain = size and self.feature.image.chain(self.options, [self.feature])
        if chain and chain.size != size:
            raise OptionError(
                f"The detector's own preprocessor resizes images of {chain.size} to {size}, so its "
                f"boxes lie elsewhere. Load the data with image_size={size}, or make the detector "
                "with preprocessor=None."
            )
        self._decoded_format = detector.decoded_format
        if not self._decoded_format and detector.box_format not in (None, own):
            raise self.misfit(
                f"boxes as {detector.box_format!r}, and those of the data are {own!r}",
                f"Load the data with bounding_box_format={detector.box_format!r}.",
            )

    def read(self, outputs: Any, batch: Batch) -> list[_Guess]:
        if not isinstance(outputs, dict):
            raise self.misfit("one array", _WANTED)
        if missing := [key for key in self.keys if key not in outputs]:
            raise self.misfit(f"a dict without {listed(missing)}", _WANTED)
        rows = zip(batch.ids, batch.frames, *(outputs[key] for key in self.keys), strict=True)
        return [self._guess(*row) for row in rows]

    def _guess(self, name: str, frame: Frame, *parts: Any) -> _Guess:
        boxes, labels, scores = (self.numbers(np.asarray(each), _WANTED) for each in parts)
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        if labels.ndim != 1 or scores.shape != labels.shape or boxes.shape != (len(labels), 4):
            shapes = (self.shape_of(each[None]) for each in (boxes, labels, scores))
            raise self.misfit(f"the shapes {', '.join(shapes)}", _WANTED)
        is_real = ~(labels < 0)
        boxes, labels, scores = boxes[is_real], labels[is_real], scores[is_real]
        self.require_finite(np.isfinite(np.column_stack([boxes, labels, scores])), [name])
        count = len(self.class_names)
        for label in labels[(labels >= count) | (labels % 1 > 0)]:
            remedy = f"There are {count:,} classes, with ids from 0.{self.other_classes}"
            raise self.misfit(f"the label {label:g}", remedy)
        box_format = self._decoded_format or self.options.bounding_box_format
        boxes = to_xyxy(boxes, box_format, *frame.size)
        has_area = np.asarray((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        boxes = frame.boxes_back(boxes)
        # A box that lies in the padding has none left.
        has_area &= (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        order = np.argsort(-scores, kind="stable")
        order = order[has_area[order]]
        return _Guess(boxes[order], labels[order].astype(int), scores[order])

    def answer(self, guesses: list[_Guess], position: int) -> dict[str, Any]:
        boxes, labels, scores = guesses[position]
        return {"boxes": boxes, "labels": [self.class_names[n] for n in labels], "scores": scores}

    @property
    def crowd_fields(self) -> list[str]:
        return [name for name in _CROWD_FIELDS if name in self.feature.per_object]

    def spec(self) -> dict[str, Any]:
        return dict(self.feature.spec(self.crowd_fields))

    def getters(self, parsed: Arrays) -> Getters:
        """Under one key, since a field may have the name of another target."""
        own = self.feature.getters(parsed, self.crowd_fields).items()
        return {self.name: lambda position: {key: get(position) for key, get in own}}

    def truths_in(self, served: Any, unmapped: Any) -> tuple[()]:
        def parts(value: Any) -> list[Any]:
            return [value.get(key) for key in self.keys[:2]] if isinstance(value, dict) else [value]

        if not all(map(np.array_equal, parts(served), parts(unmapped))):
            raise self.lost_in_map()
        return ()

    def scorer(self, mistakes: Mistakes) -> Scorer:
        return _BoxScorer(self, mistakes)


class _Truth(NamedTuple):
    boxes: np.ndarray
    labels: np.ndarray
    is_crowd: np.ndarray


class _BoxScorer(Scorer):
    def __init__(self, target: Target, mistakes: Mistakes) -> None:
        super().__init__(target, mistakes)
        count = len(self.class_names)
        # For each image: its rank, and the labels, scores and outcomes of its guesses.
        self._matched: list[tuple[Any, ...]] = []
        # The last row counts the boxes where nothing is, and the last column the objects missed.
        self._confusion = np.zeros((count + 1, count + 1), np.int64)

    def add(self, guesses: list[_Guess], batch: Batch) -> None:
        for at, guess in enumerate(guesses):
            truth = self._truth(batch.truths[at][self.name], batch.frames[at])
            partners = self._match(guess, truth, self.target.rank(batch.numbers[at]))
            faults = is_missed, is_wrong = self._count(guess, truth, partners)
            missed, wrong_scores = is_missed.sum(), guess.scores[: len(is_wrong)][is_wrong]
            if (missed or len(wrong_scores)) and self.mistakes.is_wanted:
                names = [self.class_names[n] for n in truth.labels]
                shown = Answer(boxes=truth.boxes, labels=names, is_crowd=truth.is_crowd)
                fields = self.target.answer(guesses, at) | {"truth": shown}
                is_confident = (wrong_scores >= CONFIDENT).any()
                badness = missed + wrong_scores.sum()
                size = sum(each.nbytes for each in guess)
                self.mistakes.add(batch, at, fields, badness, is_confident, size, faults)

    def _truth(self, stored: Example, frame: Frame) -> _Truth:
        is_crowd = np.zeros(len(stored["labels"]), bool)
        for name in self.target.crowd_fields:
            is_crowd |= stored[name] != 0
        return _Truth(frame.stored_boxes_back(stored[self.name]), stored["labels"], is_crowd)

    def _match(self, guess: _Guess, truth: _Truth, rank: Any) -> np.ndarray:
        """Notes the matches within each class. Gives each guess's true box at IoU 0.5, or -1."""
        partners = np.full(len(guess.labels), -1)
        outcomes = np.full((len(guess.labels), len(OVERLAPS)), _WRONG, np.uint8)
        for label in np.unique(guess.labels).tolist():
            own, theirs = (np.flatnonzero(each.labels == label) for each in (guess, truth))
            if len(theirs):
                found = match(guess.boxes[own], truth.boxes[theirs], truth.is_crowd[theirs])
                partners[own] = np.append(theirs, -1)[found.partners[_AT_50]]
                outcomes[own] = np.where(found.is_ignored, _IGNORED, found.partners >= 0).T
            outcomes[own[MOST_GUESSES:]] = _IGNORED
        self._matched.append((rank, guess.labels, guess.scores, outcomes))
        return partners

    def _count(self, guess: _Guess, truth: _Truth, partners: np.ndarray) -> tuple[np.ndarray, ...]:
        """Adds to the confusion. Marks the objects that were missed, and the wrong sure boxes."""
        is_sure = guess.scores.astype(np.float32) > np.float32(self.target.threshold)
        boxes, labels, _, partners = (each[is_sure] for each in (*guess, partners))
        is_wrong = partners < 0
        is_unfound = ~truth.is_crowd
        is_unfound[partners[~is_wrong]] = False
        # What is left may be an object that was found, but given another class.
        left = np.flatnonzero(is_unfound)
        found = match(boxes[is_wrong], truth.boxes[left], truth.is_crowd[left], OVERLAPS[:1])
        partners[is_wrong] = np.append(left, -1)[found.partners[0]]
        is_unfound[partners[partners >= 0]] = False
        counts = ~np.append(truth.is_crowd, False)[partners]
        np.add.at(
            self._confusion, (np.append(truth.labels, -1)[partners[counts]], labels[counts]), 1
        )
        np.add.at(self._confusion, (truth.labels[is_unfound], -1), 1)
        return is_unfound, is_wrong

    def _outcomes_by_class(self) -> list[np.ndarray]:
        """For each class, `[guesses, overlaps]` of all the images, the surest guess first."""
        _, *parts = zip(*sorted(self._matched, key=lambda each: each[0]), strict=True)
        labels, scores, outcomes = map(np.concatenate, parts)
        ends = np.bincount(labels, minlength=len(self.class_names)).cumsum()
        return np.split(outcomes[np.lexsort((-scores, labels))], ends[:-1])

    def scores(self) -> Scores:
        confusion, names = self._confusion, self.class_names
        true, guessed = confusion[:-1].sum(axis=1), confusion[:, :-1].sum(axis=0)
        # A class with no true box has no precision, and does not count.
        averages, curves = np.full((len(names), len(OVERLAPS)), np.nan), {}
        outcomes = self._outcomes_by_class()
        for label in np.flatnonzero(true).tolist():
            precisions = np.array([_precisions(each, true[label]) for each in outcomes[label].T])
            averages[label] = precisions.mean(axis=1)
            curves[names[label]] = RECALLS, precisions[_AT_50]
        figures = {"ap": averages.mean(1), "ap50": averages[:, _AT_50], "ap75": averages[:, _AT_75]}
        means = [float(each[true > 0].mean()) if curves else np.nan for each in figures.values()]
        figures |= class_figures(confusion.diagonal()[:-1], true, guessed)
        metrics = dict(zip(self.target.metric_names, means, strict=True))
        return Scores(metrics, by_class(names, figures), confusion, [*names, "(none)"], curves)


def _precisions(outcomes: np.ndarray, count: int) -> np.ndarray:
    """The best precision at each of COCO's recalls or beyond it, for `count` true boxes."""
    hits = (outcomes[outcomes != _IGNORED] == _RIGHT).cumsum()
    best = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return np.asarray(np.append(best, 0)[np.searchsorted(hits / count, RECALLS)])
