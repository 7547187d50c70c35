"""Texts with their tokens, as plain lines and as HTML."""

import dataclasses
from collections.abc import Iterator

from kerasrec.features.sample import Sample
from kerasrec.viewing.wording import as_html, one_line

_MOST_LETTERS, _MOST_TOKENS = 2000, 512


@dataclasses.dataclass(frozen=True, repr=False)
class Texts:
    """What `show` gives without images. It prints as lines, and a notebook shows a table."""

    samples: list[Sample]

    def __repr__(self) -> str:
        lines = []
        for sample in self.samples:
            lines.append(one_line(sample.label))
            lines += _lines("text", sample)
            lines += _lines("pair", sample.pair) if sample.pair else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{as_html(sample.label)}</th>"
            f'<td style="text-align:left">{_cell(sample)}</td></tr>'
            for sample in self.samples
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def _lines(title: str, sample: Sample) -> Iterator[str]:
    for name, value in ((title, sample.text), ("tokens", sample.tokens), ("ids", sample.ids)):
        if value is not None:
            between = " | " if name == "tokens" else " "
            shown = _cut(value) if isinstance(value, str) else between.join(_first(value))
            yield f"  {name:<7}{one_line(shown)}"


def _cell(sample: Sample) -> str:
    parts = [] if sample.text is None else [as_html(_cut(sample.text))]
    if sample.ids is not None:
        pairs = zip(_first(sample.tokens or sample.ids), _first(sample.ids), strict=True)
        parts.append(
            " ".join(f'<code title="id {n}">{as_html(token)}</code>' for token, n in pairs)
        )
    parts += [_cell(sample.pair)] if sample.pair else []
    return "<br>".join(parts)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}..."


def _first(values: list[str] | list[int]) -> list[str]:
    return [*map(str, values[:_MOST_TOKENS]), *(["..."] if len(values) > _MOST_TOKENS else [])]
