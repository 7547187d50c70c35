"""Traces an error back to the config, and the key in it, that caused it."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from kerasrec.core.errors import DataError, KerasrecError, OptionError, listed


@dataclasses.dataclass(frozen=True)
class ConfigOrigin:
    """The config that made a builder. With no `path`, none did.

    Attributes:
        values: Its values by key. One for a split has a key such as "per_split.test.seed".
        keywords: The options that the caller gave as well.
    """

    path: str = ""
    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    keywords: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def under(self, keywords: Mapping[str, Any]) -> "ConfigOrigin":
        """The config as these keywords override it."""
        kept = {key: value for key, value in self.values.items() if _option(key) not in keywords}
        return ConfigOrigin(self.path, kept, {**self.keywords, **keywords})

    @contextlib.contextmanager
    def naming(self) -> Iterator[None]:
        """Puts the file and the key in front of an error, unless it is about a keyword."""
        try:
            yield
        except KerasrecError as error:
            if not self.path or not (message := self._traced(error)):
                raise
            error.args = (message,)
            # Some errors about a file word themselves from their parts.
            if str(error) != message:
                raise DataError(message) from None
            raise

    def _traced(self, error: KerasrecError) -> str | None:
        message = str(error)
        if message.startswith(self.path):
            return None
        keys = _keys_meant(message, {**self.values, **self.keywords})
        if own := [key for key in keys if key in self.values]:
            unsaid = " or ".join(key for key in own if not _names(message, key))
            return ": ".join(filter(None, [self.path, unsaid, message]))
        if keys or not isinstance(error, OptionError | DataError):
            return None
        sets = f"\nThe config sets {listed(self.values, 30)}." if self.values else ""
        return f"{self.path}: {message}{sets}"


def _keys_meant(message: str, values: Mapping[str, Any]) -> list[str]:
    """Those that a message names, or else those whose values it shows."""

    def shows(key: str, text: str) -> bool:
        # Many a message says where the data lies, and only one that opens so is about `path`.
        start = "^" if key == "path" else r"(?<![\w/])"
        return bool(re.search(rf"{start}{re.escape(text)}(?![\w/])", message))

    named = [key for key in values if _names(message, _option(key))]
    return named or [k for k, value in values.items() if any(shows(k, t) for t in _texts(value))]


def _names(message: str, key: str) -> bool:
    return bool(re.search(r"`{0}`|\b{0}=|option '{0}'".format(re.escape(key)), message))


def _option(key: str) -> str:
    return key.rpartition(".")[2]


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    # A message may show a split without its slice.
    return [value, value.partition("[")[0] or value] if isinstance(value, str) and value else []
