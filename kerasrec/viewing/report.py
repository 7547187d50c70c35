"""One self-contained HTML page about a dataset."""

import base64
import io
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from kerasrec.builders import Builder, state_of
from kerasrec.core.problems import Problem
from kerasrec.features.sample import Bars, Histogram, Sample, SizeScatter
from kerasrec.interop.tracebacks import public_entry
from kerasrec.loading import Source, builder_and_options
from kerasrec.viewing import drawing, plots
from kerasrec.viewing.outputs import output_path, writing
from kerasrec.viewing.overview import Overview
from kerasrec.viewing.samples import first_rows, samples_of
from kerasrec.viewing.texts import Texts
from kerasrec.viewing.wording import one_line

_SAMPLES_A_SPLIT = 12
# Unaugmented, from all over a split, and in small batches, since masks are large.
_PLAIN_SAMPLES: dict[str, Any] = {
    "training": False,
    "shuffle": True,
    "seed": 0,
    "batch_size": 4,
    "cache": False,
    "drop_remainder": False,
}
_MOST_ROWS = 1000
_PLOTTERS: dict[type, Callable[..., str]] = {
    Bars: plots.bars,
    Histogram: plots.histogram,
    SizeScatter: plots.size_scatter,
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kerasrec.viewing", ""),
    autoescape=True,
    # Control characters are spelt out, as they are in a terminal.
    finalize=lambda value: value if hasattr(value, "__html__") else one_line(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


@public_entry
def report(
    source: Source, output: str | os.PathLike[str] = "kerasrec-report.html", **options: Any
) -> Path:
    """Writes one self-contained HTML page of a dataset's samples, plots, leaks and problems.

    Args:
        source: Anything that `load` takes.
        output: The page to write, which ends in .html or .htm.
        **options: As for `load`. `split` chooses the splits whose samples are shown.

    Returns:
        The path of the page.

    Example:
        ```python
        kerasrec.report("shapes", "shapes.html")
        ```
    """
    return write_report(source, options, output)


def write_report(
    source: Source, options: Mapping[str, Any], output: str | os.PathLike[str]
) -> Path:
    path = output_path(output, ".html", ".htm")
    page = _page(*builder_and_options(source, options))
    with writing(path):
        path.write_text(page, "utf-8")
    return path


def _page(builder: Builder, options: dict[str, Any]) -> str:
    overview, info = Overview(builder), builder.info
    chosen = options.pop("split", None) or list(info.splits)
    sampled = chosen if isinstance(chosen, list) else [chosen]
    options = _PLAIN_SAMPLES | overview.revealing_options | options
    places = [path for group in state_of(builder).source.paths_by_split.values() for path in group]
    return _TEMPLATES.get_template("report.html").render(
        title=overview.headline,
        places=places or [info.path],
        splits=overview.split_table(),
        class_tables=overview.class_tables(),
        plots=_plots(overview),
        problems=info.problems,
        count_kinds=_count_kinds,
        samples=[(split, _samples(builder.as_dataset(split, **options))) for split in sampled],
        most_rows=_MOST_ROWS,
        zip=zip,
    )


def _plots(overview: Overview) -> dict[str, dict[str, str]]:
    """The SVG of each plot, by subject and split."""
    drawn: dict[str, dict[str, str]] = defaultdict(dict)
    reader = overview.reader
    for feature in reader.features:
        for split, statistics in feature.statistics.items():
            numbers = reader.store.numbers(split)
            sizes = reader.store.index["size"][numbers.start : numbers.stop]
            for plot in feature.plots(statistics, sizes if feature.name == reader.sized else None):
                drawn[feature.lead + plot.title][split] = _PLOTTERS[type(plot)](*plot[1:])
    return drawn


def _count_kinds(problems: Sequence[Problem]) -> str:
    kinds = Counter(problem.kind for problem in problems).most_common()
    return "; ".join(f"{count:,} x {kind}" for kind, count in kinds)


def _samples(dataset: Any) -> dict[str, Any]:
    from kerasrec.pipeline.datasets import pipeline_of

    pipeline = pipeline_of(dataset)
    assert pipeline is not None
    samples = samples_of(pipeline, first_rows(dataset, pipeline, _SAMPLES_A_SPLIT))
    if not pipeline.reader.has_image:
        return {"texts": Texts(samples)._repr_html_()}
    lettering = drawing.Lettering()
    photos = [_photo(sample, lettering) for sample in samples]
    lettering.warn_of_lacking_fonts()
    return {"photos": photos}


def _photo(sample: Sample, lettering: drawing.Lettering) -> dict[str, Any]:
    jpeg = io.BytesIO()
    drawing.tile(sample, lettering).save(jpeg, "JPEG", quality=85)
    boxes = ", ".join(f"{n} {sample.box_classes[i]}" for i, n in Counter(sample.labels).items())
    has_boxes = sample.boxes is not None
    return {
        "caption": "; ".join(filter(None, [sample.label, boxes or "no boxes" * has_boxes])),
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
        "is_wide": sample.has_tags or len(sample.pictures) > 1,
    }
