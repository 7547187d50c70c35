"""Fills the templates of the pages, and turns samples into what those show."""

import base64
import dataclasses
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from kerasrec.features.sample import Sample
from kerasrec.viewing import drawing, texts
from kerasrec.viewing.outputs import writing
from kerasrec.viewing.wording import counted, cut, one_line

SUFFIXES = (".html", ".htm")
MOST_ROWS = 1000
_SMALL_WIDE_SIDE, _SMALL_LETTERS = 256, 300

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kerasrec", ""),
    autoescape=True,
    # Control characters are spelt out, as they are in a terminal.
    finalize=lambda value: value if hasattr(value, "__html__") else one_line(cut(str(value))),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.globals.update(MOST_ROWS=MOST_ROWS, counted=counted, zip=zip)


class Card(NamedTuple):
    """One example on a page.

    Attributes:
        jpeg: Its picture as a data URL, if it has one.
        text: Its text as HTML, if it has one.
        is_wide: Whether the picture has details that need room.
    """

    id: str
    label: str
    jpeg: str
    text: str
    is_wide: bool


def card_of(
    sample: Sample,
    lettering: drawing.Lettering,
    side: int,
    with_tokens: bool = False,
    is_small: bool = False,
) -> Card:
    """`side` is the most pixels of a plain picture's side. One of very many cards `is_small`."""
    jpeg, is_wide = "", sample.has_tags or len(sample.pictures) > 1
    if sample.pictures:
        tile = drawing.tile(sample, lettering)
        if is_small or not is_wide:
            tile.thumbnail((_SMALL_WIDE_SIDE if is_wide else side,) * 2)
        jpeg = data_url(tile, "jpeg")
    if is_small and sample.text:
        sample = dataclasses.replace(sample, text=cut(sample.text, _SMALL_LETTERS))
    label = "; ".join(filter(None, [sample.label, *_classes_on_picture(sample)]))
    return Card(sample.id, label, jpeg, texts.as_markup(sample, with_tokens), is_wide)


def _classes_on_picture(sample: Sample) -> Iterator[str]:
    """In words too, since a small picture's tags are hard to read and cannot be searched for."""
    if sample.boxes is not None:
        counts = Counter(sample.labels).most_common()
        yield ", ".join(f"{n} {sample.box_classes[label]}" for label, n in counts) or "no boxes"
    for ids, names in sample.class_maps:
        labels, areas = np.unique(ids[ids >= 0], return_counts=True)
        yield ", ".join(names[label] for label in labels[np.argsort(-areas)].tolist())


def data_url(picture: Image.Image, kind: str) -> str:
    data = io.BytesIO()
    picture.save(data, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def rendered(template: str, is_page: bool = False, **values: Any) -> str:
    """A whole page, or else a piece for a notebook. The template's path is from the package's."""
    return _TEMPLATES.get_template(template).render(is_page=is_page, **values)


def write_page(path: Path, template: str, **values: Any) -> Path:
    page = rendered(template, is_page=True, **values)
    with writing(path):
        path.write_text(page, "utf-8")
    return path
