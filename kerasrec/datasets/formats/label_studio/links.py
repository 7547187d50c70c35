"""The addresses by which tasks name their files. None is ever fetched."""

import base64
import contextlib
import re
from typing import Any
from urllib.parse import parse_qs, unquote

from kerasrec.core.signatures import has_image_suffix

_ADDRESS = re.compile(r"([a-z][a-z0-9-]*://[^/?#]*)?([^?]*)\??(.*)", re.I | re.S)
_LINK = re.compile(r"([a-z][a-z0-9-]*://|/)\S*|/data/(upload|local-files)/.*", re.I)
_OTHER_MEDIA = re.compile(
    r".+\.(wav|mp[34]|flac|ogg|m4a|webm|avi|mov|pdf|txt|html?|csv|json)", re.I
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-|^[0-9a-f]{8}-")


def path_in(value: Any) -> str:
    """The path alone, without the host or a signature, which must not reach a message."""
    if not isinstance(value, str) or is_inline(value):
        return ""
    found = _ADDRESS.fullmatch(value.strip())
    assert found is not None
    query = parse_qs(found[3].replace("+", "%2B"))
    if "d" in query and "local-files" in found[2]:
        return query["d"][0]
    if "fileuri" in query:
        with contextlib.suppress(ValueError):
            inner = base64.urlsafe_b64decode(query["fileuri"][0] + "==").decode()
            return path_in(inner.partition("?")[0])
    return unquote(found[2]) if found[1] or found[2].startswith("/") else found[2]


def is_inline(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("data:image/")


def is_image(value: Any) -> bool:
    return is_inline(value) or (has_image_suffix(path_in(value)) and _is_one_name(value))


def is_uploaded_image(value: Any) -> bool:
    return is_image(value) and "/data/upload/" in value


def is_link(value: Any) -> bool:
    """Whether it names any file, and so is no text to learn from."""
    return isinstance(value, str) and (bool(_LINK.fullmatch(value)) or is_image(value))


def is_other_media(value: Any) -> bool:
    return is_link(value) and bool(_OTHER_MEDIA.fullmatch(path_in(value)))


def _is_one_name(value: str) -> bool:
    return len(value.split()) < 8 and "\n" not in value.strip()


def as_uploaded(name: str) -> str:
    """In an upload's name, spaces become underscores and other signs are dropped."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def has_prefix(name: str) -> bool:
    """An upload gets a random one."""
    return bool(_UPLOAD_PREFIX.match(name))


def without_prefix(name: str) -> str:
    return _UPLOAD_PREFIX.sub("", name)
