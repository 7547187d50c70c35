"""One self-contained HTML page about a dataset."""

import base64
import io
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from kerasrec.builders import Builder, state_of
from kerasrec.features.text_classification import TextForm
from kerasrec.loading import Source, builder_and_options
from kerasrec.viewing import drawing, overview, plots
from kerasrec.viewing.outputs import output_path, writing
from kerasrec.viewing.samples import (
    ImageSample,
    caption,
    first_examples,
    image_samples,
    text_samples,
)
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
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kerasrec.viewing", ""),
    autoescape=True,
    # Control characters are spelt out, as they are in a terminal.
    finalize=lambda value: value if hasattr(value, "__html__") else one_line(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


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
    facts = overview.overview(builder)
    chosen = options.pop("split", None) or list(facts["splits"])
    sampled = chosen if isinstance(chosen, list) else [chosen]
    places = [path for group in state_of(builder).source.paths_by_split.values() for path in group]
    class_heading, *class_rows = overview.class_table(facts)
    return _TEMPLATES.get_template("report.html").render(
        title=overview.headline(facts),
        places=places or [facts["path"]],
        splits=overview.split_table(facts),
        class_heading=class_heading,
        class_rows=_with_bars(class_rows, facts),
        plots=_plots(builder, facts),
        problems=facts["problems"],
        count_kinds=_count_kinds,
        samples=[(split, _samples(builder, split, options)) for split in sampled],
        most_rows=_MOST_ROWS,
    )


def _with_bars(rows: Sequence[Sequence[str]], facts: dict[str, Any]) -> list[dict[str, Any]]:
    """Gives each count in the table of classes its share of the split's largest class."""
    counts = [split["class_counts"] for split in facts["splits"].values()]
    largest = [max(each.values(), default=0) or 1 for each in counts]
    return [
        {
            "name": name,
            "bars": [
                (text, each[name] / most)
                for text, each, most in zip(texts, counts, largest, strict=True)
            ],
        }
        for name, *texts in rows
    ]


def _plots(builder: Builder, facts: dict[str, Any]) -> dict[str, dict[str, str]]:
    """The SVG of each plot, by subject and split."""
    drawn: dict[str, dict[str, str]] = defaultdict(dict)
    for name, split in facts["splits"].items():
        sizes = overview.sizes(builder, name)
        if "median_length" in split:
            unit = overview.length_unit(facts)
            drawn["Text lengths"][name] = plots.histogram(sizes, unit, facts["max_length"])
        if "image_sizes" in split:
            drawn["Image sizes"][name] = plots.size_scatter(split["image_sizes"])
        if "num_boxes" in split:
            drawn["Boxes per image"][name] = plots.histogram(sizes, "boxes")
    return drawn


def _count_kinds(problems: Sequence[dict[str, Any]]) -> str:
    kinds = Counter(problem["kind"] for problem in problems).most_common()
    return "; ".join(f"{count:,} x {kind}" for kind, count in kinds)


def _samples(builder: Builder, split: str, options: dict[str, Any]) -> dict[str, Any]:
    from kerasrec.pipeline.datasets import pipeline_of

    form = state_of(builder).form
    if overview.has_masks(builder):
        options = {"extra_fields": ["masks"], "target_format": "dict", **options}
    if form.layout.get("channels") and not form.layout["shape"]:
        options = {"resize": "pad", **options}
    dataset = builder.as_dataset(split, **(_PLAIN_SAMPLES | options))
    pipeline, rows = pipeline_of(dataset), first_examples(dataset, _SAMPLES_A_SPLIT)
    assert pipeline is not None
    if isinstance(form, TextForm):
        return {"texts": Texts(text_samples(pipeline, rows))._repr_html_()}
    samples, class_names = image_samples(pipeline, rows), builder.info.class_names
    has_boxes = "boxes" in pipeline.loader.fields
    names = drawing.drawable_names(samples, class_names) if has_boxes else {}
    return {"photos": [_photo(sample, class_names, names, has_boxes) for sample in samples]}


def _photo(
    sample: ImageSample, class_names: list[str], drawable: dict[int, str], has_boxes: bool
) -> dict[str, Any]:
    jpeg = io.BytesIO()
    drawing.tile(sample, drawable, has_boxes).save(jpeg, "JPEG", quality=85)
    boxes = ", ".join(f"{n} {class_names[label]}" for label, n in Counter(sample.labels).items())
    return {
        "caption": caption(sample.shares, class_names) or boxes or "no boxes",
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
        "has_boxes": has_boxes,
    }
