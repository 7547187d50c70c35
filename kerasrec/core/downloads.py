"""Fetches one file over HTTP. No message quotes the library's own, which hold the full address."""

import email.message
import hashlib
import http.client
import os
import re
import shutil
import time
import urllib.parse
from typing import IO, Any

from kerasrec.core import archives, origins, slashed
from kerasrec.core.credentials import without_secrets
from kerasrec.core.errors import DataError
from kerasrec.core.file_names import is_device
from kerasrec.core.unpacking import MOST_BYTES, Report

# The pauses before each further try, where the last one brought nothing new.
PAUSES = (0.25, 1.0, 3.0)
TIMEOUT_SECONDS = 60

_CHUNK_BYTES = 1 << 16
_PASSING = (408, 429, 500, 502, 503, 504)
_SCRIPT = re.compile(r"\.(php|aspx?|ashx|jsp|cgi|do|html?)$", re.IGNORECASE)
_SIGNATURE = re.compile(r"[?&]([\w-]*-)?sig(nature)?=", re.IGNORECASE)
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head|body|meta)\b",
    re.IGNORECASE | re.DOTALL,
)


class NotFound(DataError):
    """The server has no file at this address."""


class _Interrupted(Exception):
    """A failure that another try may get past."""


def shown(address: str) -> str:
    """Without its user, password and query, any of which may be a secret."""
    scheme, _, rest = address.partition("://")
    # A password may hold a "/" or a "#" that was not escaped.
    rest = re.sub(r"^[^/?#@:\[]*:(?![0-9]*(?:[/?#]|$))[^@]*@", "", rest)
    host, slash, path = re.split("[?#]", rest)[0].partition("/")
    plain = f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    origins.note_address(address, plain)
    return plain


def identity(address: str) -> str:
    """What tells one file from another, so that a link which is signed anew is the same file."""
    plain, query = shown(address), address.partition("#")[0].partition("?")[2]
    whole = f"{plain}?{query}" if query else plain
    # In "/download?token=abc", nothing but the token says which file is meant.
    names_file = os.path.splitext(_SCRIPT.sub("", "".join(plain.split("/", 3)[3:])))[1]
    return without_secrets(whole) if names_file or _SIGNATURE.search(whole) else whole


def download(address: str, folder: str, report: Report) -> str:
    """Returns the path of the new file."""
    partial = slashed.join(folder, ".partial")
    with open(partial, "w+b") as file:
        transfer, failures, furthest = _Transfer(address, file, report), 0, 0
        while cause := transfer.attempt():
            failures = 0 if file.tell() > furthest else failures
            furthest = max(furthest, file.tell())
            if failures == len(PAUSES):
                raise DataError(
                    f"{shown(address)} could not be downloaded in {failures + 1} tries: {cause}. "
                    "Check the address and the connection, and load it again."
                )
            time.sleep(PAUSES[failures])
            failures += 1
    name = transfer.name
    if not os.path.getsize(partial):
        raise DataError(f"{shown(address)} gave an empty file. Check the address.")
    # A version, as in "data-1.2", is no suffix.
    if not re.search(r"\.[A-Za-z]\w*$", name) and (kind := archives.kind_of(partial)):
        name += f".{kind}"
    os.rename(partial, slashed.join(folder, name))
    return slashed.join(folder, name)


def sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in iter(lambda: file.read(1 << 20), b""):
        digest.update(chunk)
    return digest.hexdigest()


class _Transfer:
    def __init__(self, address: str, file: IO[bytes], report: Report) -> None:
        self._address, self._shown, self._file, self._report = address, shown(address), file, report
        self.name = ""
        self._total: int | None = None
        # What the server calls this state of the file. Without it, two parts may not fit together.
        self._version: str | None = None

    def attempt(self) -> str | None:
        """Goes on from where the last one ended. Returns why it failed, if it did."""
        import requests
        import urllib3

        headers = {"Accept-Encoding": "identity"}
        if self._version and self._file.tell():
            headers |= {"Range": f"bytes={self._file.tell()}-", "If-Range": self._version}
        try:
            with requests.get(
                self._address, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as response:
                self._receive(response)
        except _Interrupted as error:
            return str(error)
        except requests.exceptions.SSLError as error:
            # A handshake may also fail because the connection was dropped.
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                return "no secure connection could be made"
            cause = "its certificate is not trusted. Name your own in REQUESTS_CA_BUNDLE"
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            return f"the server was silent for {TIMEOUT_SECONDS} s"
        except requests.ConnectionError:
            return "the server cannot be reached"
        except requests.TooManyRedirects:
            cause = "it redirects without end. Check the address"
        except (requests.RequestException, urllib3.exceptions.LocationValueError):
            cause = "it is no valid address. Check it"
        except urllib3.exceptions.HTTPError:
            return f"the connection was cut after {self._file.tell():,} bytes"
        else:
            return None
        raise DataError(f"{self._shown} cannot be downloaded: {cause}.")

    def _receive(self, response: Any) -> None:
        file, headers = self._file, response.headers
        if response.status_code == http.HTTPStatus.PARTIAL_CONTENT:
            if not headers.get("Content-Range", "").startswith(f"bytes {file.tell()}-"):
                self._version = None
                raise _Interrupted("the server sent another part than was asked for")
        else:
            self._begin(response)
        # A server may call a .gz file's own compression an encoding.
        decodes = not self.name.lower().endswith((".gz", ".tgz"))
        # The library would drop the last bytes before a cut. The length is checked below.
        response.raw.enforce_content_length = not self._total
        for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=decodes):
            if not file.tell() and _PAGE.match(chunk):
                raise NotFound(
                    f"{self._shown} is a web page (HTML), and not a file of data. It may ask you "
                    "to sign in, or only show the file. Use the direct link, which is often called "
                    '"raw", or download the file in a browser.'
                )
            file.write(chunk)
            self._refuse_past_limit(file.tell())
            self._report(file.tell(), self._total)
        if self._total and file.tell() < self._total:
            raise _Interrupted(f"the connection was cut after {file.tell():,} bytes")

    def _begin(self, response: Any) -> None:
        status, headers = response.status_code, response.headers
        answer = f"the server answered {status} {http.client.responses.get(status, '')}".strip()
        if status in _PASSING or status == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            self._version = self._version if status in _PASSING else None
            raise _Interrupted(answer)
        if status != http.HTTPStatus.OK:
            remedy = "Check the address."
            if status in (401, 403):
                remedy = "Check its credentials: a signed link may have expired."
            raise NotFound(f"{self._shown} cannot be downloaded: {answer}. {remedy}")
        self._file.seek(0)
        self._file.truncate()
        is_plain = headers.get("Content-Encoding", "identity") == "identity"
        length, tag = headers.get("Content-Length", ""), headers.get("ETag", "W/")
        version = headers.get("Last-Modified") if tag.startswith("W/") else tag
        self._total = int(length) if is_plain and length.isdecimal() else None
        self._version = version if is_plain else None
        self.name = _file_name(self._shown, response)
        self._refuse_past_limit(self._total or 0)
        free = shutil.disk_usage(self._file.name).free
        if (self._total or 0) > free:
            raise DataError(
                f"{self._shown} has {self._total:,} bytes, and only {free:,} are free. Make room, "
                "or choose another place with `data_dir=` or KERASREC_DATA_DIR."
            )

    def _refuse_past_limit(self, size: int) -> None:
        if size > MOST_BYTES:
            raise DataError(
                f"{self._shown} is past the limit of {MOST_BYTES:,} bytes. If it is what you "
                "expect, download it yourself."
            )


def _file_name(address: str, response: Any) -> str:
    """The name in the address, or else the server's, or else that of where it led."""
    message = email.message.Message()
    message["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    asked, reached = (urllib.parse.unquote(each) for each in (address, shown(response.url)))
    names = [
        _SCRIPT.sub("", re.sub(r'[\0-\x1f:*?"<>|]', "_", re.split(r"[\\/]", each)[-1])).strip(". ")
        for each in (asked.split("/", 3)[3:] or [""]) + [message.get_filename(""), reached]
    ]
    with_suffix = [name for name in names if re.search(r"\.[A-Za-z]\w*$", name)]
    name = next(filter(None, [*with_suffix, *names]), "download")
    name = name.encode(errors="replace")[-200:].decode(errors="ignore")
    return f"_{name}" if is_device(name) else name
