"""One self-contained page of a model's scores and mistakes, and its short form for a notebook."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

from kerasrec.evaluation import report_mistakes
from kerasrec.evaluation.findings import Findings
from kerasrec.evaluation.report_confusion import confusion_of
from kerasrec.evaluation.targets import Target
from kerasrec.evaluation.targets.scores import CONFIDENT, Scores
from kerasrec.viewing import page, plots
from kerasrec.viewing.drawing import Lettering
from kerasrec.viewing.outputs import output_path
from kerasrec.viewing.titles import title_of_store
from kerasrec.viewing.wording import counted

_TEMPLATE = "evaluation/report.html"


class _Room(NamedTuple):
    """The most that is shown of each thing. A mistake on two pictures takes the room of three."""

    confused_classes: int
    rows: int
    curves: int
    mistakes: int
    doubts: int


_PAGE = _Room(confused_classes=15, rows=page.MOST_ROWS, curves=240, mistakes=48, doubts=200)
_NOTEBOOK = _Room(confused_classes=10, rows=10, curves=0, mistakes=6, doubts=0)


def write_report(findings: Findings, output: str | os.PathLike[str]) -> Path:
    path = output_path(output, *page.SUFFIXES)
    return page.write_page(path, _TEMPLATE, **_values(findings, _PAGE))


def summary_html(findings: Findings) -> str:
    return page.rendered(_TEMPLATE, **_values(findings, _NOTEBOOK))


def _values(findings: Findings, room: _Room) -> dict[str, Any]:
    lettering, reader = Lettering(), findings.reader
    pairs = zip(findings.targets, findings.scores, strict=True)
    sections = [_section(findings, target, scores, room, lettering) for target, scores in pairs]
    lettering.warn_of_lacking_fonts()
    return {
        "title": f"{title_of_store(reader.store)}: scores on {findings.split}",
        "subject": f"{reader.title}, {counted(findings.num_examples, 'example')}",
        "sections": sections,
        "room": room,
        "threshold": findings.threshold,
        "confident": f"{CONFIDENT:.0%}",
    }


def _section(
    findings: Findings, target: Target, scores: Scores, room: _Room, lettering: Lettering
) -> dict[str, Any]:
    names, counts = _ordered(scores, room), scores.confusion
    worst = scores.mistakes[: room.mistakes // 3 if target.lies_on_image else room.mistakes]
    doubts = [each for each in scores.mistakes if each.is_confident]
    curves = [name for name in names if name in scores.curves]
    confusion = None
    if counts is not None and counts.ndim == 2:
        confusion = confusion_of(counts, scores.confusion_names, room.confused_classes)
    return {
        "name": target.name if len(target.declared) > 1 else "",
        "metrics": {name: _figure(value) for name, value in scores.metrics.items()},
        "counted": target.feature.counted,
        "confusion": confusion,
        "outcomes": [] if confusion or counts is None else _outcomes(scores, names),
        "row_kind": "class" if target.class_names else "value",
        "figure_names": list(scores.per_class[names[0]]),
        "figures": [[name, *map(_figure, scores.per_class[name].values())] for name in names],
        "is_ranked": names != list(scores.per_class),
        "curves": {name: plots.curve(*scores.curves[name]) for name in curves[: room.curves]},
        "num_curves": len(curves),
        "points": {name: plots.guesses_by_truth(*own) for name, own in scores.points.items()},
        "num_mistakes": scores.num_mistakes,
        "worst": [
            report_mistakes.drawn(each, target, findings.reader, lettering) for each in worst
        ],
        "num_doubts": len(doubts),
        "doubts": report_mistakes.listed(doubts[: room.doubts], target, findings.reader),
    }


def _ordered(scores: Scores, room: _Room) -> list[str]:
    """A few classes keep their order. Of many, the weakest come first, and absent ones last."""
    figures = scores.per_class
    if len(figures) <= room.confused_classes:
        return list(figures)
    return sorted(figures, key=lambda n: (not figures[n].get("support"), figures[n].get("f1", 0)))


def _outcomes(scores: Scores, names: list[str]) -> list[list[str]]:
    """Where each class is a question of its own: found, missed, wrongly given, rightly not."""
    assert scores.confusion is not None
    own = dict(zip(scores.per_class, scores.confusion.reshape(-1, 4).tolist(), strict=True))
    return [[name, *map("{:,}".format, own[name][::-1])] for name in names]


def _figure(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return "n/a"
    if value and not 1e-3 <= abs(value) < 1e9:
        return f"{value:.2g}"
    return f"{value:,.3f}" if abs(value) < 1000 else f"{value:,.0f}"
