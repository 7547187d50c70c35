"""A mistake as the report shows it: the example, with the truth beside the guess."""

import dataclasses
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
from kerasrec.viewing.samples import stored_sample
from kerasrec.viewing.wording import counted, share

_SIDE = 240
_MOST_VALUES = 8
_MOST_NAMED_BOXES = 6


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
        return (
            f"{counted(len(is_missed), 'box', 'es')}, {is_missed.sum():,} missed",
            f"{counted(len(is_wrong), 'box', 'es')}, {len(wrong):,} wrong"
            + f": {surest}" * bool(wrong),
        )
    if "mask" in answer:
        truth = answer.truth
        counts = truth != target.feature.ignore_id
        wrong_share = share((counts & (truth != answer.mask)).sum(), counts.sum())
        return "", f"{wrong_share} of the pixels are wrong"
    if "label" in answer:
        return answer.truth, _scored([(answer.label, answer.score)])
    if "labels" in answer:
        guess = _scored([*zip(answer.labels, answer.scores, strict=True)])
        return ", ".join(answer.truth) or "(no label)", guess or "(no label)"
    names = getattr(target.feature, "value_names", ())
    return _values(answer.truth, names), _values(answer.value, names)


def _scored(pairs: list[tuple[str, float]]) -> str:
    return ", ".join(f"{name} ({score:.0%})" for name, score in pairs)


def _values(value: Any, names: Sequence[str]) -> str:
    values = np.ravel(value)
    leads = [f"{name} " for name in names] if len(names) > 1 else [""] * _MOST_VALUES
    words = (f"{lead}{n:,.6g}" for lead, n in zip(leads, values[:_MOST_VALUES], strict=False))
    return ", ".join(words) + ", ..." * (len(values) > _MOST_VALUES)
