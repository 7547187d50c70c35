"""Which file system a URL is on, with which `storage_options`, and how its failures are told.

Options are remembered here by URL and nowhere else, so no key, manifest or report can hold them.
"""

import errno
import functools
import os
import re
import sys
import time
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, TypeVar

from kerasrec.core.credentials import fit_to_show, note_secrets, without_secrets
from kerasrec.core.errors import KerasrecError, OptionError, suggestion
from kerasrec.core.tf_file_system import TensorFlowFileSystem, tensorflow_reads

Result = TypeVar("Result")
Access = tuple[dict[str, Mapping[str, Any]], dict[str, str]]

MOST_REQUESTS = 32
# The pauses before each further try. Most file systems also try again by themselves.
_PAUSES = (0.5, 1, 2, 4, 8)
_PATIENCE_SECONDS = 60
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_EXTRAS |= dict.fromkeys(("az", "abfs", "abfss"), "azure")
# The first is also that of a range which begins past the end of its file.
_LASTING_FAULTS = (errno.EINVAL, errno.EEXIST, errno.ENAMETOOLONG, errno.ENOSPC, errno.EROFS)
_S3_CONFIG = {
    "max_pool_connections": 2 * MOST_REQUESTS,
    # Links would otherwise be signed in a way that most servers have given up.
    "signature_version": "s3v4",
    # Some servers send the checksum of the whole file with a range of it.
    "response_checksum_validation": "when_required",
}
_WEB = ("http", "https")
_ROOT = re.compile(r"(?:\w+::)*([\w+.-]+)://[^/]*")
# A login that the file system would take for the name of a bucket or a host, and would quote.
_BUCKET_LOGIN = re.compile(r"\b(s3a?|gc?s)://(?!arn:)[^/:@]*:[^@]*@", re.IGNORECASE)
_CUT_LOGIN = re.compile(r"://(?!arn:)[^/:@\[]*:(?![0-9]*/)[^/@]*/[^@]*@")

# By the URL that the user gave, by its bucket or host, and by the scheme of an object store.
_options: dict[str, Mapping[str, Any]] = {}
# For a host, the form of it that has the user and password.
_logins: dict[str, str] = {}
_answered: set[str] = set()


class Unreachable(KerasrecError):
    """A server has failed. It is no `OSError`, lest a sound file be left out as unreadable."""


class Refused(KerasrecError, PermissionError):
    """A server does not accept the credentials."""


class NoFileSystem(OptionError, OSError):
    """Nothing that is installed reads this kind of URL."""


def scheme_of(url: str) -> str:
    return found[1].lower() if (found := _ROOT.match(url)) else ""


def is_object_store(url: str) -> bool:
    """Whether it has no real folders, and shows a file only once all of it is written."""
    return scheme_of(url) in _EXTRAS


def noted(options: Mapping[str, Any]) -> dict[str, Any]:
    """Source options less `storage_options` and logins, which are remembered for their URLs."""
    rest = dict(options)
    given = rest.pop("storage_options", None)
    if given is not None and not isinstance(given, Mapping):
        raise OptionError(
            '`storage_options` must map names to values, as in {"anon": True}. '
            f"Received a {type(given).__name__}."
        )
    note_secrets(given or {})
    # Any other list is data, such as `x`.
    places = {
        name: _without_logins(value)
        for name, value in rest.items()
        if name in ("path", "images", "masks") or isinstance(value, str)
    }
    data_dir = rest.get("data_dir") or without_login(os.environ.get("KERASREC_DATA_DIR", ""))
    urls = [*_urls_in([*places.values(), data_dir])]
    folders = {url.rstrip("/") for url in urls}
    if given is not None:
        inner = [place for place in [*_options] if nearest(place, folders)]
        _options.update(dict.fromkeys([*inner, *folders, *map(_root_of, urls)], given))
    for url in urls:
        _options.setdefault(_root_of(url), {})
    # A table or a user's builder may name files in another bucket of the same service.
    for scheme in ({*map(scheme_of, urls)} or _EXTRAS.keys()) & _EXTRAS.keys() if given else ():
        _options[f"{scheme}:/"] = given or {}
    return rest | places


def noted_with_path(path: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As `noted`, for a path that is given apart from its options."""
    # A local path may be that of a config, which names the URLs.
    if not any(_urls_in(path)):
        return path, noted(options) | {k: options[k] for k in options.keys() & {"storage_options"}}
    rest = noted({**options, "path": path})
    return rest.pop("path"), rest | {key: options[key] for key in options.keys() & {"path"}}


def nearest(url: str, folders: Container[str]) -> str:
    """The innermost of these folders that is the URL or holds it, or else ""."""
    while url and url not in folders:
        url = url.rpartition("/")[0]
    return url


def without_login(url: str) -> str:
    """Sets a user and password aside for the host. Those of a download stay with it."""
    root = _root_of(url)
    if not root or scheme_of(url) in _WEB:
        return url
    if _BUCKET_LOGIN.search(url) or _CUT_LOGIN.search(url):
        raise OptionError(
            f"A URL that begins with {scheme_of(url)}:// holds a login that cannot be used there. "
            "Take it out of the URL, and give it in `storage_options` or the environment."
        )
    if (host := without_secrets(root)) == root:
        return url
    _logins[host] = root
    return host + url[len(root) :]


def access() -> Access:
    """What a worker process must be given to reach the same URLs."""
    return dict(_options), dict(_logins)


def adopt(given: Access) -> None:
    _options.update(given[0])
    _logins.update(given[1])
    note_secrets(given[0])


def is_tensorflows(url: str) -> bool:
    """Whether this URL is read through `tf.io.gfile`, and not through a library of fsspec's."""
    scheme = scheme_of(url)
    if _options_for(url) and scheme in _EXTRAS:
        return False
    if not _is_installed(scheme):
        return tensorflow_reads(scheme)
    # A plugin, such as tensorflow-io, that the program has loaded.
    may_be_plugged_in = scheme not in ("file", "gs") and "tensorflow" in sys.modules
    return may_be_plugged_in and tensorflow_reads(scheme)


def call(url: str, request: Callable[[Any, str], Result]) -> Result:
    """Gives `request` the file system and the path on it, and tries again if the server fails."""
    deadline, root = None, _root_of(url)
    # A server that has never answered is more likely misnamed than busy.
    pauses = iter(_PAUSES if root in _answered else _PAUSES[:1])
    while True:
        try:
            result = request(*_file_system(url))
        except KerasrecError:
            raise
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            _answered.add(root)
            raise type(error)(fit_to_show(f"{url} is not there, or is no file ({error})")) from None
        except Exception as error:
            cause = str(error).rstrip(".") or type(error).__name__
            if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
                message = (
                    f"Access to {url} is refused: {cause}. Give credentials that allow it in "
                    '`storage_options` or the environment; a public bucket needs {"anon": True}.'
                )
                raise Refused(fit_to_show(message)) from None
            if isinstance(error, TypeError) and "keyword argument" in cause:
                message = (
                    f"The file system of {url} does not take these `storage_options`: {cause}."
                )
                raise OptionError(fit_to_show(f"{message} Check their names.")) from None
            if isinstance(error, OSError) and error.errno in _LASTING_FAULTS:
                raise OSError(fit_to_show(f"{url}: {cause}")) from None
            pause = next(pauses, None)
            # From the first failure, since a sound upload or download may itself take minutes.
            deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
            if pause is None or time.monotonic() > deadline:
                message = (
                    f"{url} cannot be reached, and the retries have ended: {cause}. Check the "
                    "connection, the address and `storage_options`, and try again."
                )
                raise Unreachable(fit_to_show(message)) from None
            time.sleep(pause)
        else:
            _answered.add(root)
            return result


def _file_system(url: str) -> tuple[Any, str]:
    import fsspec

    scheme, root, options = scheme_of(url), _root_of(url), _options_for(url)
    # Data may name any address, and only the user may send us to one.
    if not scheme or (scheme in _WEB and root not in _options):
        raise NoFileSystem(f"{without_secrets(url)} is not fetched. Download it first.")
    if is_tensorflows(url):
        return TensorFlowFileSystem(), url.rstrip("/")
    if not _is_installed(scheme):
        raise NoFileSystem(f"{without_secrets(url)} cannot be used: {_remedy(scheme)}")
    if scheme in _EXTRAS:
        options = {"use_listings_cache": False, **options}
    if _EXTRAS.get(scheme) == "s3":
        # With a higher `max_concurrency`, s3fs asks for the size of each file before reading it.
        config = {**_S3_CONFIG, **options.get("config_kwargs", {})}
        options = {"max_concurrency": 1, **options, "config_kwargs": config}
    if "::" in root:
        options = {**_given_for(url), scheme: options}
    return fsspec.url_to_fs(_logins.get(root, root) + url[len(root) :], **options)


@functools.cache
def _is_installed(scheme: str) -> bool:
    import fsspec

    try:
        fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError):
        return False
    return True


def _remedy(scheme: str) -> str:
    from fsspec.registry import known_implementations as known

    if scheme in _EXTRAS:
        return f'{scheme}:// needs its file system: pip install "kerasrec[{_EXTRAS[scheme]}]".'
    if scheme in known:
        return f"the file system of {scheme}:// is not installed. {known[scheme].get('err', '')}"
    return f"no file system is known as {scheme}://.{suggestion(scheme, known)}"


def _given_for(url: str) -> Mapping[str, Any]:
    """The options of the nearest folder that has any."""
    return _options.get(nearest(url, _options), {})


def _options_for(url: str) -> dict[str, Any]:
    """Options may also be given by scheme, as in `{"s3": {...}, "gs": {...}}`."""
    import fsspec

    given, scheme = _given_for(url), scheme_of(url)
    schemes = {
        name
        for name, value in given.items()
        if isinstance(value, Mapping) and name in {*_EXTRAS, *fsspec.available_protocols()}
    }
    own = [name for name in schemes if _EXTRAS.get(name, name) == _EXTRAS.get(scheme, scheme)]
    return {k: v for k, v in given.items() if k not in schemes} | dict(given[own[0]] if own else {})


def _root_of(url: str) -> str:
    return found[0] if (found := _ROOT.match(url)) else ""


def _urls_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and _ROOT.match(value):
        yield from re.split(r",\s*(?=\w+://)", value)
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _urls_in(each)


def _without_logins(value: Any) -> Any:
    if isinstance(value, str):
        return without_login(value)
    if not any(_urls_in(value)):
        return value
    if isinstance(value, dict):
        return {key: _without_logins(each) for key, each in value.items()}
    return (tuple if isinstance(value, tuple) else list)(map(_without_logins, value))
