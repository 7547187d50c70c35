"""One self-contained HTML page about a dataset."""

import base64
import io
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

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
from kerasrec.viewing.wording import as_html

_SAMPLES_A_SPLIT = 12
# Unaugmented, from all over a split, and in small batches, since masks are large.
_PLAIN_SAMPLES = {
    "training": False,
    "shuffle": True,
    "seed": 0,
    "batch_size": 4,
    "cache": False,
    "drop_remainder": False,
}
_MOST_ROWS = 1000
# The page may load nothing and run nothing, whatever the data holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --mark: #3b7dd8; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1080px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em } h2 { font-size: 1.2em; margin-top: 1.8em } h3 { font-size: 1em }
h1, p, th, td, figcaption { overflow-wrap: break-word }
table { border-collapse: collapse }
th, td { padding: .25em .7em; border-bottom: 1px solid var(--rule); text-align: left;
  vertical-align: top; max-width: 44em }
tr > :first-child { max-width: 24em }
.numbers tr > :not(:first-child) { text-align: right; font-variant-numeric: tabular-nums }
.long { max-height: 36em; overflow: auto }
.bar { display: inline-block; width: 8em; margin-left: .6em; text-align: left }
.bar i { display: inline-block; height: .7em; background: var(--mark) }
.row { display: flex; flex-wrap: wrap; gap: 12px }
figure { margin: 0 } figcaption { font-size: .9em }
.photo { width: 168px } .photo.boxes { width: 344px } .photo img { width: 100% }
code { background: #8882; border-radius: 3px; padding: 0 .2em; white-space: pre-wrap }
svg { fill: var(--mark); max-width: 100% } svg circle { fill-opacity: .5 }
svg text { fill: currentColor; font-size: 11px }
.grid { stroke: var(--rule) } .limit { stroke: #d8483b; stroke-dasharray: 4 3 }
"""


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
    leaks = [problem for problem in facts["problems"] if problem["kind"] == "leak"]
    others = [problem for problem in facts["problems"] if problem["kind"] != "leak"]
    heading, *rows = ([*map(as_html, row)] for row in overview.split_table(facts))
    chosen = options.pop("split", None) or list(facts["splits"])
    sampled = chosen if isinstance(chosen, list) else [chosen]
    sections = {
        "Splits": _table(heading, rows, "numbers"),
        "Class balance": _class_balance(facts),
        **_plots(builder, facts),
        "Leaks between splits": _problems(leaks, "No example is in two splits."),
        "Problems": _problems(others, "None were found."),
        "Samples": "".join(
            f"<h3>{as_html(split)}</h3>{_samples(builder, split, options)}" for split in sampled
        ),
    }
    title = as_html(overview.headline(facts))
    places = [
        path for group in state_of(builder).source.paths_by_split.values() for path in group
    ] or [facts["path"]]
    more = f" and {len(places) - 3:,} more" if len(places) > 3 else ""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{title}</h1><p>{as_html(', '.join(places[:3]))}{more}</p>\n"
        + "".join(f"<h2>{name}</h2>\n{content}\n" for name, content in sections.items())
        + "</body></html>\n"
    )


def _class_balance(facts: dict[str, Any]) -> str:
    heading, *rows = overview.class_table(facts)
    counts = [split["class_counts"] for split in facts["splits"].values()]
    largest = [max(each.values(), default=0) or 1 for each in counts]
    cells = [
        [
            as_html(name),
            *(
                f'{text}<span class="bar"><i style="width:{each[name] / most:.1%}"></i></span>'
                for text, each, most in zip(texts, counts, largest, strict=True)
            ),
        ]
        for name, *texts in rows
    ]
    return _table(map(as_html, heading), cells, "numbers")


def _plots(builder: Builder, facts: dict[str, Any]) -> dict[str, str]:
    figures: dict[str, list[str]] = {}
    for name, split in facts["splits"].items():
        sizes, drawn = overview.sizes(builder, name), {}
        if "median_length" in split:
            unit = overview.length_unit(facts)
            drawn["Text lengths"] = plots.histogram(sizes, unit, facts["max_length"])
        if "image_sizes" in split:
            drawn["Image sizes"] = plots.size_scatter(split["image_sizes"])
        if "num_boxes" in split:
            drawn["Boxes per image"] = plots.histogram(sizes, "boxes")
        for title, svg in drawn.items():
            figure = f"<figure><figcaption>{as_html(name)}</figcaption>{svg}</figure>"
            figures.setdefault(title, []).append(figure)
    return {title: f'<div class="row">{"".join(row)}</div>' for title, row in figures.items()}


def _problems(problems: Sequence[dict[str, Any]], if_none: str) -> str:
    if not problems:
        return f"<p>{if_none}</p>"
    kinds = Counter(problem["kind"] for problem in problems).most_common()
    counts = as_html("; ".join(f"{count:,} x {kind}" for kind, count in kinds))
    keys = ("where", "split", "message", "action")
    rows = [[as_html(problem[key]) for key in keys] for problem in problems]
    return f"<p>{counts}</p>{_table(keys, rows)}"


def _samples(builder: Builder, split: str, options: dict[str, Any]) -> str:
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
        return Texts(text_samples(pipeline, rows))._repr_html_()
    samples, class_names = image_samples(pipeline, rows), builder.info.class_names
    has_boxes = "boxes" in pipeline.loader.fields
    names = drawing.drawable_names(samples, class_names) if has_boxes else {}
    photos = (_photo(sample, class_names, names, has_boxes) for sample in samples)
    return f'<div class="row">{"".join(photos)}</div>'


def _photo(
    sample: ImageSample, class_names: list[str], drawable: dict[int, str], has_boxes: bool
) -> str:
    jpeg = io.BytesIO()
    drawing.tile(sample, drawable, has_boxes).save(jpeg, "JPEG", quality=85)
    boxes = ", ".join(f"{n} {class_names[label]}" for label, n in Counter(sample.labels).items())
    words = as_html(caption(sample.shares, class_names) or boxes or "no boxes")
    return (
        f'<figure class="photo{" boxes" if has_boxes else ""}"><img alt="{words}" '
        f'src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'
        f"<figcaption>{words}</figcaption></figure>"
    )


def _table(heading: Iterable[str], rows: Sequence[Sequence[str]], kind: str = "") -> str:
    """A table of cells that are HTML already."""
    lines = ["".join(f"<th>{cell}</th>" for cell in heading)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows[:_MOST_ROWS]]
    body = "".join(f"<tr>{line}</tr>\n" for line in lines)
    table = f'<div class="long"><table class="{kind}">{body}</table></div>'
    if len(rows) <= _MOST_ROWS:
        return table
    rest = len(rows) - _MOST_ROWS
    return f"{table}<p>{rest:,} more are in <code>kerasrec info --json</code>.</p>"
