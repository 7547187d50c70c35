"""The errors and warnings that users meet."""

import difflib
import os
from collections.abc import Iterable, Mapping

from kerasrec.core.origins import as_given


class KerasrecError(Exception):
    """The base of every error that kerasrec raises on purpose."""

    def __str__(self) -> str:
        return as_given(super().__str__())


class OptionError(KerasrecError, ValueError):
    """A name, option or config that cannot be used."""


class DataError(KerasrecError, ValueError):
    """Source data that cannot be used."""


class StoreError(KerasrecError):
    """A store that is damaged or cannot be written."""


class DataWarning(UserWarning):
    """Something in the data was left out, was repaired, or may mislead."""


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey. Line breaks are kept."""
    return "".join(c if c.isprintable() or c in "\n\u3000" else repr(c)[1:-1] for c in text)


def brief(value: object, limit: int = 60) -> str:
    """A `repr` short enough for a message."""
    text = as_given(repr(value))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def listed(names: Iterable[object], limit: int = 12) -> str:
    """Quotes the first few names and counts the rest."""
    quoted = [brief(name) for name in names]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggestion(name: object, known: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the nearest known name, or "" if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold()[:200], by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def unknown(what: str, name: object, known: Iterable[str]) -> OptionError:
    """The error for an unknown name: it offers the nearest match and lists the choices."""
    choices = sorted(known)
    return OptionError(
        f"Unknown {what} {brief(name)}.{suggestion(name, choices)} "
        f"Choices: {listed(choices, limit=60) or 'none'}."
    )


def ambiguous(seen: str, readings: Mapping[str, str]) -> OptionError:
    """The error for data that can be read in more than one way.

    Args:
        seen: What was found, in full sentences.
        readings: For each purpose, such as "To read the boxes", the line that achieves it.
    """
    lines = (f"{purpose}:\n    {line}" for purpose, line in readings.items())
    return OptionError(printable("\n  ".join([seen, *lines])))


def load_line(source: object, **options: object) -> str:
    """A call of `load` that the user can paste as it is."""
    keywords = (f"{name}={_plain(value)!r}" for name, value in options.items())
    return as_given(f"kerasrec.load({', '.join([repr(_plain(source)), *keywords])})")


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
