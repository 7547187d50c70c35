"""The command that writes a saved model's answers."""

from pathlib import Path
from typing import Annotated

import typer

from kerasrec.cli import printing
from kerasrec.cli.commands import Options, Source, _source, app
from kerasrec.cli.flags import SERVING, STORING, taking
from kerasrec.cli.messages import PROBLEMS_FOUND
from kerasrec.viewing.wording import counted

_FLAGS = {
    **{name: SERVING[name] for name in ("split", "batch_size")},
    **{name: STORING[name] for name in ("path", "task", "validation_split", "data_dir")},
}
_FORMATS = "A .csv, a .jsonl, a .json for COCO results, or a folder for masks."


@app.command()
@taking(_FLAGS)
def predict(
    model: Annotated[str, typer.Argument(help="A .keras file.")],
    source: Source,
    like: Annotated[
        str,
        typer.Option(metavar="FILE", help="The saved Preprocessor of the model's training data."),
    ],
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT", help=_FORMATS)],
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE", help="The score above which a box or a multi-label class is kept."
        ),
    ] = None,
    *,
    options: Options,
) -> None:
    """Write a saved model's answers for new inputs. Exits with 1 if none could be read."""
    from kerasrec.evaluation.predicting import Prediction
    from kerasrec.evaluation.saving import checked_output
    from kerasrec.tuning.saved_models import load_model

    # Several are files, even for a model of texts.
    given = _source(source) if len(source) == 1 else [*map(Path, source)]
    split, batch_size = options.pop("split", None), options.pop("batch_size", None)
    prediction = Prediction(given, split, like, batch_size, threshold, options)
    checked_output(output, prediction.origin._replace(files=[*prediction.origin.files, like]))
    answers = prediction.by(load_model(model, "kerasrec.predict(model, source)", compiled=False))
    count = len(answers) - prediction.num_unusable
    if not count:
        printing.line("No input could be read, so nothing was written.")
        raise typer.Exit(PROBLEMS_FOUND)
    printing.line(f"Wrote {counted(count, 'answer')} to {answers.save(output)}")
