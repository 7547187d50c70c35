"""Texts with their tokens, as plain lines and as HTML."""

import dataclasses
import functools
import operator
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kerasrec.features.sample import Sample
from kerasrec.viewing.wording import as_html, cut, one_line

_MOST_TOKENS = 512
_MOST_OWN_WORDS = 8
# Scripts from U+2E80 on, such as Chinese, have no spaces, so each letter counts as a word.
_WORD = re.compile(r"[^\W\u2e80-\U0010ffff]+|\S")


@dataclasses.dataclass(frozen=True, repr=False)
class Texts:
    """What `show` gives without images. It prints as lines, and a notebook shows a table."""

    samples: list[Sample]

    def __repr__(self) -> str:
        lines = []
        for sample in self.samples:
            lines.append(one_line(f"[{sample.id}] {sample.label}".rstrip()))
            lines += _lines("text", sample)
            lines += _lines("pair", sample.pair) if sample.pair else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{as_html(sample.label)}<br><small>{as_html(sample.id)}</small></th>"
            f'<td style="text-align:left">{as_markup(sample)}</td></tr>'
            for sample in self.samples
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def _lines(title: str, sample: Sample) -> Iterator[str]:
    for name, value in ((title, sample.text), ("tokens", sample.tokens), ("ids", sample.ids)):
        if value is not None:
            between = " | " if name == "tokens" else " "
            shown = cut(value) if isinstance(value, str) else between.join(_first(value))
            yield f"  {name:<7}{one_line(shown)}"


def as_markup(sample: Sample, with_tokens: bool = True) -> str:
    """A sample's texts as HTML. Tokens stand in for a text that was given as ids."""
    parts = [] if sample.text is None else [as_html(cut(sample.text))]
    if sample.ids is not None and (with_tokens or not parts):
        pairs = zip(_first(sample.tokens or sample.ids), _first(sample.ids), strict=True)
        parts.append(" ".join(f'<code title="id {n}">{as_html(cut(t))}</code>' for t, n in pairs))
    parts += [as_markup(sample.pair, with_tokens)] if sample.pair else []
    return "<br>".join(parts)


def own_words(samples: Sequence[Sample]) -> list[list[str]]:
    """For each of some nearly identical texts, its first words that not all the others have."""
    texts = (" ".join(each.text or "" for each in (one, one.pair) if each) for one in samples)
    words = [Counter(_WORD.findall(text)) for text in texts]
    shared = functools.reduce(operator.and_, words)
    return [[*(own - shared)][:_MOST_OWN_WORDS] for own in words]


def _first(values: list[str] | list[int]) -> list[str]:
    return [*map(str, values[:_MOST_TOKENS]), *(["..."] if len(values) > _MOST_TOKENS else [])]
