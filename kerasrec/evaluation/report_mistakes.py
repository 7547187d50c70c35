"""A mistake as the report shows it: the example, with the truth beside the guess."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.evaluation.answers import Answer
from kerasrec.evaluation.targets import Target
from kerasrec.evaluation.targets.scores import Mistake
from kerasrec.features.reading import StoreReader
from kerasrec.features.sample import Sample
from kerasrec.viewing import page
from kerasrec.viewing.drawing import Lettering
from kerasrec.viewing.samples import ids_and_texts, stored_sample
from kerasrec.viewing.wording import counted, cut, share

_SIDE = 240
_MOST_VALUES = 8
_MOST_NAMED_BOXES = 6
_MOST_LISTED_LETTERS = 160


class DrawnMistake(NamedTuple):
    """`cards` is the example alone or, where a target lies on it, its truth and its guess."""

    cards: list[page.Card]
    truth: str
    guess: str
    is_confident: bool


def drawn(
    mistake: Mistake, target: Target, reader: StoreReader, lettering: Lettering
) -> DrawnMistake:
    sample, _ = stored_sample(reader, mistake.number, with_targets=False)
    samples = _painted(sample, mistake, target) if target.lies_on_image else [sample]
    cards = [page.card_of(each, lettering, _SIDE)._replace(label=sample.label) for each in samples]
    return DrawnMistake(cards, *in_words(mistake, target), mistake.is_confident)


def listed(mistakes: Sequence[Mistake], target: Target, reader: StoreReader) -> list[list[str]]:
    """For each, its id, how its texts begin, the truth and the guess."""
    if not mistakes:
        return []
    stored = ids_and_texts(reader, np.array([each.number for each in mistakes]))
    rows = []
    for mistake, own in zip(mistakes, stored, strict=True):
        texts = (text for key, text in own.items() if key != "id" and isinstance(text, str))
        start = " | ".join(cut(text, _MOST_LISTED_LETTERS) for text in texts)
        rows.append([mistake.answer.id, start, *in_words(mistake, target)])
    return rows


def _painted(sample: Sample, mistake: Mistake, target: Target) -> list[Sample]:
    answer, names = mistake.answer, target.class_names
    if "mask" in answer:
        masks = (
            np.where(m == target.feature.ignore_id, -1, m.astype(np.int16))
            for m in (answer.truth, answer.mask)
        )
        return [dataclasses.replace(sample, class_maps=[(each, names)]) for each in masks]
    scale = np.tile(np.divide(sample.pictures[0].shape[:2], mistake.size)[::-1], 2)
    ids = {name: number for number, name in enumerate(names)}

    def with_boxes(own: Answer, notes: list[str | None]) -> Sample:
        labels = [ids[name] for name in own.labels[: len(notes)]]
        boxes = own.boxes[: len(notes)] * scale
        return dataclasses.replace(
            sample, boxes=boxes, labels=labels, box_classes=names, box_notes=notes
        )

    is_missed, is_wrong = mistake.faults
    scored = zip(answer.scores, is_wrong, strict=False)
    return [
        with_boxes(answer.truth, ["missed" if each else None for each in is_missed]),
        with_boxes(answer, [f"{score:.0%}" if each else None for score, each in scored]),
    ]


def in_words(mistake: Mistake, target: Target) -> tuple[str, str]:
    """The truth and the guess, by the fields that the answer has."""
    answer = mistake.answer
    if "boxes" in answer:
        is_missed, is_wrong = mistake.faults
        wrong = [(answer.labels[at], answer.scores[at]) for at in np.flatnonzero(is_wrong)]
        surest = _scored(wrong[:_MOST_NAMED_BOXES]) + ", ..." * (len(wrong) > _MOST_NAMED_BOXES)
        missed = Counter(answer.truth.labels[at] for at in np.flatnonzero(is_missed))
        names = ", ".join(f"{n:,} {name}" for name, n in missed.most_common(_MOST_NAMED_BOXES))
        return (
            f"{counted(len(is_missed), 'box', 'es')}, {is_missed.sum():,} missed"
            + f": {names}" * bool(missed)
            + ", ..." * (len(missed) > _MOST_NAMED_BOXES),
            f"{counted(len(is_wrong), 'box', 'es')}, {len(wrong):,} wrong"
            + f": {surest}" * bool(wrong),
        )
    if "mask" in answer:
        return "", _wrong_pixels(answer.truth, answer.mask, target)
    if "label" in answer:
        return answer.truth, _scored([(answer.label, answer.score)])
    if "labels" in answer:
        guess = _scored([*zip(answer.labels, answer.scores, strict=True)])
        return ", ".join(answer.truth) or "(no label)", guess or "(no label)"
    value_names = getattr(target.feature, "value_names", ())
    return _values(answer.truth, value_names), _values(answer.value, value_names)


def _wrong_pixels(truth: np.ndarray, guess: np.ndarray, target: Target) -> str:
    ignore_id, names = target.feature.ignore_id, target.class_names
    counts = truth != ignore_id
    is_wrong = counts & (truth != guess)
    # The id after the last class stands for no guess, as of the pixels that a crop hid.
    guesses = np.where(guess == ignore_id, np.int32(len(names)), guess)
    pairs = truth[is_wrong].astype(np.int64) * (len(names) + 1) + guesses[is_wrong]
    distinct, areas = np.unique(pairs, return_counts=True)
    true, guessed = divmod(int(distinct[areas.argmax()]), len(names) + 1)
    fate = "that the model did not see" if guessed == len(names) else f"taken for {names[guessed]}"
    return (
        f"{share(len(pairs), counts.sum())} of the pixels are wrong, "
        f"most often {names[true]} {fate}"
    )


def _scored(pairs: list[tuple[str, float]]) -> str:
    return ", ".join(f"{name} ({score:.0%})" for name, score in pairs)


def _values(value: Any, names: Sequence[str]) -> str:
    values = np.ravel(value)
    leads = [f"{name} " for name in names] if len(names) > 1 else [""] * _MOST_VALUES
    words = (f"{lead}{n:,.6g}" for lead, n in zip(leads, values[:_MOST_VALUES], strict=False))
    return ", ".join(words) + ", ..." * (len(values) > _MOST_VALUES)
