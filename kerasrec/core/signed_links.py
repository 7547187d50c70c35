"""Reads ranges from S3 through signed links, which takes a fraction of botocore's processor time.

An epoch asks for hundreds of ranges a second, and the time would be taken from decoding. Whatever
is not a plain success is left to s3fs, which has the retries and the messages.
"""

import functools
import time
from typing import Any
from urllib.parse import urlsplit

from kerasrec.core.file_systems import MOST_REQUESTS

_RENEWAL_SECONDS = 300
_TIMEOUT_SECONDS = 15
# A server that refuses this many links in a row is not offered another until they are renewed.
_MOST_REFUSALS = 8


def read_range(system: Any, path: str, start: int, end: int) -> bytes | None:
    """None if `system` must make the request itself."""
    if "s3" not in getattr(system, "protocol", ()):
        return None
    return _links(system, int(time.time() // _RENEWAL_SECONDS)).read(path, start, end)


class _Links:
    def __init__(self, system: Any) -> None:
        import urllib3

        self._pool = urllib3.PoolManager(
            maxsize=2 * MOST_REQUESTS, retries=False, timeout=_TIMEOUT_SECONDS
        )
        self._faults = urllib3.exceptions.HTTPError
        self._link = functools.cache(lambda path: system.sign(path, 4 * _RENEWAL_SECONDS))
        self._refusals = 0 if _connects_plainly(system) else _MOST_REFUSALS

    def read(self, path: str, start: int, end: int) -> bytes | None:
        if self._refusals >= _MOST_REFUSALS:
            return None
        headers = {"Range": f"bytes={start}-{end - 1}"}
        try:
            reply = self._pool.request(
                "GET", self._link(path), headers=headers, preload_content=False
            )
            # Not the status, since some servers send a range with 200.
            if reply.headers.get("Content-Range", "").startswith(f"bytes {start}-{end - 1}/"):
                content, self._refusals = reply.read(decode_content=False), 0
                return content
            reply.close()
        except self._faults:
            pass
        self._refusals += 1
        return None


@functools.lru_cache(8)
def _links(system: Any, _period: int) -> _Links:
    return _Links(system)


def _connects_plainly(system: Any) -> bool:
    """Whether the user has set no proxy, certificate or header that a link would go without."""
    import urllib.request

    proxies = urllib.request.getproxies()
    is_proxied = proxies.keys() - {"no"} and not (
        system.endpoint_url and urllib.request.proxy_bypass(urlsplit(system.endpoint_url).netloc)
    )
    return not (
        is_proxied
        or system.requester_pays
        or system.s3_additional_kwargs
        or "verify" in system.client_kwargs
        or any(name.startswith(("prox", "client_cert")) for name in system.config_kwargs)
    )
