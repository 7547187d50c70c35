"""The command that writes a dataset in another format."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from kerasrec.cli import printing
from kerasrec.cli.commands import Options, Source, _divided, app
from kerasrec.cli.flags import STORING, taking
from kerasrec.core.errors import OptionError, listed
from kerasrec.viewing.wording import counted


@app.command()
@taking(STORING)
def convert(
    source: Source,
    out: Annotated[str, typer.Argument(help="A new or empty folder.")],
    to: Annotated[
        str, typer.Option("--to", metavar="FORMAT", help="coco, yolo, voc, folders or csv.")
    ],
    *,
    options: Options,
) -> None:
    """Write the checked and repaired data in another format, with its splits."""
    from kerasrec.features.text import NoTrainTexts

    builder, serving = _divided(source, options)
    if serving:
        raise OptionError(
            f"{listed(serving)} can only change how data is served, and `convert` writes every "
            "split as it is stored. Leave that out."
        )
    with _ending_tidily():
        try:
            path = builder.export(out, to)
        except NoTrainTexts:
            # Only a vocabulary needs a train split, and none is written.
            builder, _ = _divided(source, options | {"tokenizer": None})
            path = builder.export(out, to)
    counts = {name: each.num_examples for name, each in builder.info.splits.items()}
    splits = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    printing.line(f"Wrote {counted(sum(counts.values()), 'example')} to {path} ({splits})")


@contextlib.contextmanager
def _ending_tidily() -> Iterator[None]:
    """By default `kill` ends Python with no chance to remove what is half written."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
