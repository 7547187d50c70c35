"""Keeps passwords, keys and signatures out of whatever is stored or shown."""

import re
from collections.abc import Mapping
from typing import Any

# Azure's `container@account` names a place, and no user.
_USER = re.compile(r"(?<!abfs)(?<!abfss)(?<!\baz)(?<!wasb)(?<!wasbs)://[^\s/?\"<>]*@")
_QUERY = re.compile(r"(://[^\s?\"'<>]{0,4096})\?([^\s\"'<>#]*[^\s\"'<>#.,:;)\]])")
_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|signature|credential|auth(?!or\b)|cookie|connection_string"
    r"|(\b|_|api|access|rl)key(_?id)?$|^(sig|pwd|jwt|hmac)$",
    re.IGNORECASE,
)
# These come with a signature, and differ each time that the same file is signed.
_SIGNING_NAME = re.compile(
    r"x-(amz|goog|oss)-.*|expires|policy|key-pair-id|googleaccessid|s(k?[etsv]|pr?|rt?|ip?|k[ot]id)",
    re.IGNORECASE,
)
_PUBLIC_NAMES = {
    *("anon", "endpoint_url", "region_name", "profile", "requester_pays", "use_ssl", "verify"),
    *("addressing_style", "project", "account_name", "account_host", "host", "port"),
}
# A shorter value, such as gcsfs's token="anon", would also be found in ordinary words.
_SHORTEST_SECRET = 8

_secrets: set[str] = set()


def without_secrets(text: str) -> str:
    """Strips the user, password and signature from each URL in a text."""
    return _QUERY.sub(_unsigned, _USER.sub("://", text)) if "://" in text else text


def fit_to_show(text: str) -> str:
    """As `without_secrets`, and also hides the noted secrets, which a server may quote."""
    text = without_secrets(text)
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def note_secrets(options: Mapping[str, Any]) -> None:
    """Remembers the values of the `storage_options` that are credentials."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            note_secrets(value)
        elif _SECRET_NAME.search(str(name)) and len(str(value)) >= _SHORTEST_SECRET:
            _secrets.add(str(value))


def public_part(options: Mapping[str, Any]) -> dict[str, Any]:
    """The `storage_options` that are known to be no credentials, and so may be written down."""
    kept: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            kept |= {name: inner} if (inner := public_part(value)) else {}
        elif name in _PUBLIC_NAMES:
            kept[name] = without_secrets(value) if isinstance(value, str) else value
    return kept


def _unsigned(url: re.Match[str]) -> str:
    pairs = [(pair.partition("=")[0], pair) for pair in url[2].split("&")]
    secret = {name for name, pair in pairs if "=" in pair and _SECRET_NAME.search(name)}
    if not secret:
        return url[0]
    kept = [pair for name, pair in pairs if not (name in secret or _SIGNING_NAME.fullmatch(name))]
    return f"{url[1]}?{'&'.join(kept)}" if kept else url[1]
