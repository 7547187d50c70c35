"""The commands. Each one calls a tool and prints its result."""

import dataclasses
from typing import Annotated, Any

import typer

import kerasrec
from kerasrec.cli import printing
from kerasrec.cli.flags import SERVING, STORING, DataDir, taking
from kerasrec.cli.messages import PROBLEMS_FOUND, skip_problem_summary
from kerasrec.viewing.wording import counted

# Plain help, because importing rich's formatter takes longer than all the rest.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Options = dict[str, Any]
Source = Annotated[
    list[str],
    typer.Argument(help="A dataset's path or name, a config, a store, or FILE.py:Builder."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _output(help: str) -> Any:
    return typer.Option("--output", "-o", metavar="FILE", help=help)


def _one(source: list[str]) -> str | list[str]:
    """Several are the files that a shell made of a pattern."""
    return source[0] if len(source) == 1 else source


def _source(source: list[str]) -> Any:
    """What to give `load`. For a Python file, that is the builder in it."""
    from kerasrec.cli.local_builders import builder_in
    from kerasrec.config import python_file

    found = python_file(_one(source))
    return builder_in(*found) if found else _one(source)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kerasrec {kerasrec.__version__}")
        raise typer.Exit


@app.callback()
def _before_any(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Look at a dataset, check it and store it, before you train on it."""


@app.command("list")
def list_sources(as_json: AsJson = False) -> None:
    """List the datasets, formats, plugins and configs that have a name."""
    from kerasrec.viewing.sources import known_sources

    (printing.as_json if as_json else printing.sources)(known_sources())


@app.command()
@taking(STORING)
def prepare(source: Source, as_json: AsJson = False, *, options: Options) -> None:
    """Check a source and store it, so that training starts at once."""
    from kerasrec.viewing.overview import Overview

    facts = Overview(_divided(source, options)[0])
    (printing.as_json if as_json else printing.prepared)(facts)


@app.command()
@taking(STORING)
def info(source: Source, as_json: AsJson = False, *, options: Options) -> None:
    """Print the splits, class counts, sizes or lengths, and problems."""
    from kerasrec.viewing.overview import Overview

    skip_problem_summary()
    facts = Overview(_divided(source, options)[0])
    if as_json:
        printing.as_json(facts.as_json())
    else:
        printing.overview(facts)


@app.command()
@taking(STORING)
def check(
    source: Source,
    as_json: AsJson = False,
    output: Annotated[
        str | None, _output("Add the ids of what is found to this .txt file, for --exclude.")
    ] = None,
    *,
    options: Options,
) -> None:
    """List every problem and verify the store's checksums. Exits with 1 if anything is wrong."""
    from kerasrec.viewing import checking

    skip_problem_summary()
    findings = checking.check(_source(source), options)
    if as_json:
        printing.as_json({"ok": findings.is_clean, **dataclasses.asdict(findings)})
    else:
        printing.findings(findings)
    if output:
        added = checking.write_exclusions(_source(source), options, output)
        if not as_json:
            printing.line(
                f"Added {counted(added, 'id')} to {output}. `--exclude {output}` leaves them out."
            )
    if not findings.is_clean:
        raise typer.Exit(PROBLEMS_FOUND)


@app.command()
@taking(STORING | SERVING)
def show(
    source: Source,
    output: Annotated[
        str | None, _output("The file to write. For images it is kerasrec-grid.png by default.")
    ] = None,
    count: Annotated[
        int, typer.Option("--count", "-n", metavar="N", help="How many examples to show.")
    ] = 16,
    *,
    options: Options,
) -> None:
    """Draw images, or print texts, exactly as the model gets them."""
    from kerasrec.builders import state_of
    from kerasrec.viewing.overview import Overview

    builder, serving = _divided(source, options)
    facts = Overview(builder)
    is_text = not facts.reader.has_image
    output = output or (None if is_text else "kerasrec-grid.png")
    shown = kerasrec.show(builder, count=count, output=output, **serving)
    if is_text:
        print(shown)
    if output:
        printing.line(f"Wrote {output}")
    given = serving | state_of(builder).config_preset.for_split("train")
    if "extra_fields" in facts.revealing_options.keys() - given.keys():
        print("This dataset has masks too. `--extra-fields masks` adds them to the batch.")


@app.command()
@taking(STORING | SERVING)
def report(
    source: Source,
    output: Annotated[str, _output("The page to write.")] = "kerasrec-report.html",
    *,
    options: Options,
) -> None:
    """Write one HTML page of samples, plots, leaks and problems."""
    from kerasrec.viewing.report import write_report

    printing.line(f"Wrote {write_report(_source(source), options, output)}")


@app.command()
def inspect(
    files: Annotated[list[str], typer.Argument(help="TFRecord files, patterns or folders.")],
    count: Annotated[
        int, typer.Option("--count", "-n", min=0, metavar="N", help="Records to print.")
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Print what TFRecord files hold, and how to open them."""
    from kerasrec.viewing.inspection import inspect_records

    found = inspect_records(files, count)
    (printing.as_json if as_json else printing.records)(found)
    if found["faults"]:
        raise typer.Exit(PROBLEMS_FOUND)


@app.command()
@taking(STORING | SERVING)
def init(
    source: Source,
    output: Annotated[str | None, _output("The new file to write, NAME.yaml by default.")] = None,
    *,
    options: Options,
) -> None:
    """Write a commented YAML config for the layout found at a path."""
    from kerasrec.viewing.templates import write_config

    printing.line(f"Wrote {write_config(_one(source), options, output)}")


@app.command()
@taking(STORING | SERVING)
def profile(
    source: Source,
    model: Annotated[
        str | None, typer.Option(metavar="FILE", help="A compiled .keras model to time as well.")
    ] = None,
    as_json: AsJson = False,
    *,
    options: Options,
) -> None:
    """Time each stage of the pipeline, and name the slowest."""
    from kerasrec.tuning.saved_models import load_model

    builder, serving = _divided(source, options)
    result = kerasrec.profile(builder, load_model(model) if model else None, **serving)
    if as_json:
        printing.as_json(dataclasses.asdict(result))
    else:
        printing.lines(str(result))


@app.command()
def cache(
    clean: Annotated[bool, typer.Option("--clean", help="Remove all that is stale.")] = False,
    clear_decoded: Annotated[
        bool, typer.Option("--clear-decoded", help="Remove every persistent cache not in use.")
    ] = False,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List the stores and persistent caches with their sizes, and remove the stale ones."""
    from kerasrec.preparing.cleaning import cache_report

    found = cache_report(data_dir, clean, clear_decoded)
    (printing.as_json if as_json else printing.stores)(found)


def _divided(source: list[str], options: Options) -> tuple[Any, Options]:
    from kerasrec.core.pipeline_options import PipelineOptions
    from kerasrec.core.validation import validated
    from kerasrec.loading import builder_and_options

    builder, serving = builder_and_options(_source(source), options)
    validated(PipelineOptions, {key: serving[key] for key in serving.keys() - {"split"}})
    return builder, serving
