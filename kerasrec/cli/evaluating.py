"""The command that scores a saved model."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kerasrec
from kerasrec.cli import printing
from kerasrec.cli.commands import AsJson, Options, Source, _source, app
from kerasrec.cli.flags import SERVING, STORING, taking
from kerasrec.viewing.wording import counted

if TYPE_CHECKING:
    from kerasrec.evaluation.evaluating import Evaluation

_PLAIN_SERVING = {name: SERVING[name] for name in ("split", "batch_size", "image_size")}
_MOST_MISTAKES_SHOWN = 5


@app.command()
@taking(STORING | _PLAIN_SERVING)
def evaluate(
    model: Annotated[str, typer.Argument(help="A .keras file.")],
    source: Source,
    threshold: Annotated[
        float,
        typer.Option(
            metavar="SCORE", help="The score above which a box or a multi-label class counts."
        ),
    ] = 0.5,
    report: Annotated[
        str | None,
        typer.Option("--report", "-o", metavar="FILE", help="Write an HTML page of the mistakes."),
    ] = None,
    as_json: AsJson = False,
    *,
    options: Options,
) -> None:
    """Score a saved model on a labelled source: by default on validation, or else on test."""
    from kerasrec.tuning.saved_models import load_model
    from kerasrec.viewing.outputs import output_path

    page = output_path(report, ".html", ".htm") if report else None
    loaded = load_model(model, "kerasrec.evaluate(model, source)", compiled=False)
    result = kerasrec.evaluate(loaded, _source(source), threshold=threshold, **options)
    if as_json:
        printing.as_json(_as_json(result))
    else:
        _print(result)
    if page:
        result.report(page)
        if not as_json:
            printing.line(f"Wrote {page}")


def _as_json(result: "Evaluation") -> dict[str, Any]:
    found = result._findings
    return {
        "split": found.split,
        "num_examples": found.num_examples,
        "metrics": _without_nan(result.metrics),
        "per_class": _without_nan(result.per_class),
        "confusion": found.by_target(
            lambda s: None if s.confusion is None else s.confusion.tolist()
        ),
        "mistakes": found.by_target(lambda scores: [each.answer.id for each in scores.mistakes]),
    }


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, which is the figure of a class that never occurs."""
    if isinstance(value, dict):
        return {key: _without_nan(each) for key, each in value.items()}
    return value if math.isfinite(value) else None


def _print(result: "Evaluation") -> None:
    found = result._findings
    printing.line(f"{counted(found.num_examples, 'example')} of {found.split}")
    for target, scores in zip(found.targets, found.scores, strict=True):
        metrics = (f"{name} {_figure(value)}" for name, value in scores.metrics.items())
        printing.line(target.feature.lead + ", ".join(metrics))
        titles = [*next(iter(scores.per_class.values()))]
        rows = [[name, *map(_figure, own.values())] for name, own in scores.per_class.items()]
        printing._table([["", *titles], *rows], range(1, len(titles) + 1), printing._MOST_CLASSES)
        printing.line(
            f"{counted(scores.num_mistakes, 'mistake')}{', the worst in:' * bool(scores.mistakes)}"
        )
        for each in scores.mistakes[:_MOST_MISTAKES_SHOWN]:
            printing.line(f"  {each.answer.id}")


def _figure(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return "-"
    return f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:,.4f}"
