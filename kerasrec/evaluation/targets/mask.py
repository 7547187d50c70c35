"""A class for each pixel."""

from typing import Any, NamedTuple

import numpy as np

from kerasrec.evaluation.answers import PackedMask
from kerasrec.evaluation.batches import Batch
from kerasrec.evaluation.frames import Frame
from kerasrec.evaluation.targets.scores import Mistakes, Scores, by_class, class_figures
from kerasrec.evaluation.targets.target import Scorer, Target
from kerasrec.features.feature import Arrays, Getters


class _Guess(NamedTuple):
    """The ids of the pixels of the batch's image."""

    ids: np.ndarray
    frame: Frame


class MaskTarget(Target):
    """A pixel that a crop kept from the model is `ignore_id` in an answer, and counts as wrong."""

    metric_names = ("miou", "pixel_accuracy")
    lies_on_image = True

    def read(self, outputs: Any, batch: Batch) -> list[_Guess]:
        count, size = len(self.class_names), batch.frames[0].size
        is_first = self.options.data_format == "channels_first"
        shape = ", ".join(map(str, (count, *size) if is_first else (*size, count)))
        wanted = f"There are {count:,} classes, so give scores of shape [B, {shape}]."
        scores = self.numbers(outputs, wanted)
        found = self.shape_of(scores)
        if is_first and scores.ndim == 4:
            scores = np.moveaxis(scores, 1, -1)
        if scores.shape[1:] == (*size, count):
            ids = scores.argmax(axis=-1)
            # NaN, too, is taken for the largest.
            self.require_finite(
                np.isfinite(np.take_along_axis(scores, ids[..., None], -1)), batch.ids
            )
        elif scores.shape[1:] == size and outputs.dtype.kind in "iu":
            ids = outputs
            if (((ids < 0) | (ids >= count)) & (ids != self.feature.ignore_id)).any():
                raise self.misfit(f"class ids from {ids.min()} to {ids.max()}", wanted)
        elif count == 2 and scores.shape[1:] in (size, (*size, 1)):
            self.settle_reading(scores, batch, add_up=False)
            ids = scores.reshape(-1, *size) > (0 if self.gives_logits else 0.5)
        else:
            hint = self.other_classes if scores.shape[1:3] == size else ""
            raise self.misfit(f"the shape {found}", wanted + hint)
        return [*map(_Guess, ids.astype(self.feature.dtype), batch.frames)]

    def answer(self, guesses: list[_Guess], position: int) -> dict[str, Any]:
        return {"mask": PackedMask(*guesses[position], self.feature.ignore_id)}

    def getters(self, parsed: Arrays) -> Getters:
        """A true mask stays a PNG until it is scored, since a batch of them may take gigabytes."""
        decode = self.feature.getters(parsed)[self.name]
        return {self.name: lambda position: lambda: decode(position)}

    def truths_in(self, served: Any, unmapped: Any) -> tuple[()]:
        if served is not unmapped:
            before, after = self._ids_in(unmapped), self._ids_in(served)
            counts = before != self.feature.ignore_id
            if after.shape != before.shape or (after != before)[counts].any():
                raise self.lost_in_map()
        return ()

    def _ids_in(self, masks: Any) -> np.ndarray:
        """From the masks of a batch, in any `label_mode`."""
        axis = 1 if self.options.data_format == "channels_first" else -1
        if np.ndim(masks) != 4:
            return np.asarray(masks)
        return np.asarray(masks.squeeze(axis) if masks.shape[axis] == 1 else masks.argmax(axis))

    def scorer(self, mistakes: Mistakes) -> Scorer:
        return _MaskScorer(self, mistakes)


class _MaskScorer(Scorer):
    def __init__(self, target: Target, mistakes: Mistakes) -> None:
        super().__init__(target, mistakes)
        self._ignore_id, self._count = target.feature.ignore_id, len(self.class_names)
        # The last column counts the pixels that the model never saw.
        self._confusion = np.zeros((self._count, self._count + 1), np.int64)

    def add(self, guesses: list[_Guess], batch: Batch) -> None:
        for at, (ids, frame) in enumerate(guesses):
            truth = frame.stored_mask_back(batch.truths[at][self.name]())
            rows, columns, counts = self._pairs(truth, frame.mask_back(ids, self._ignore_id))
            np.add.at(self._confusion, (rows, columns), counts)
            wrong = counts[rows != columns].sum()
            if wrong and self.mistakes.is_wanted:
                fields = self.target.answer(guesses, at) | {"truth": PackedMask(truth)}
                size = sum(each.nbytes for each in fields.values())
                self.mistakes.add(batch, at, fields, wrong / counts.sum(), num_bytes=size)

    def _pairs(self, truth: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, ...]:
        """The true id, the guessed id and the length of each run of pixels that is not ignored."""
        truth, guess = truth.ravel(), guess.ravel()
        is_start = np.ones(len(truth), bool)
        is_start[1:] = (truth[1:] != truth[:-1]) | (guess[1:] != guess[:-1])
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(truth))
        counts = truth[starts] != self._ignore_id
        rows, columns = (each[starts[counts]].astype(np.int32) for each in (truth, guess))
        columns[columns == self._ignore_id] = self._count
        return rows, columns, lengths[counts]

    def scores(self) -> Scores:
        confusion, names = self._confusion[:, :-1].copy(), self.class_names
        right, true, guessed = confusion.diagonal(), self._confusion.sum(1), confusion.sum(0)
        union = true + guessed - right
        # A class that is neither true nor guessed has no IoU, and does not count.
        iou = np.divide(right, union, out=np.full(len(names), np.nan), where=union > 0)
        metrics = dict.fromkeys(self.target.metric_names, np.nan)
        if true.any():
            metrics = {
                "miou": float(np.nanmean(iou)),
                "pixel_accuracy": float(right.sum() / true.sum()),
            }
        figures = {"iou": iou, **class_figures(right, true, guessed)}
        return Scores(metrics, by_class(names, figures), confusion, names)
