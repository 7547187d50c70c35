"""A real S3-compatible server on loopback, behind a proxy that counts, delays and fails."""

import collections
import contextlib
import itertools
import os
import re
import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

KEY, SECRET = "made-up-access-key", "made-up-secret-key"
# "503" and "drop" never reach the server. "cut" ends the connection half-way through the reply.
FAULTS = ("503", "drop", "cut")
_BUSY = b"<Error><Code>ServiceUnavailable</Code><Message>Try again later</Message></Error>"
_START_SECONDS = 30


class Proxy(socketserver.ThreadingTCPServer):
    """Passes requests on unchanged, so that their signatures hold.

    Attributes:
        folder: What the server serves. Each folder in it is a bucket.
        delay: The seconds that are added to each request.
        counts: "bytes" of replies, with their headers; requests by method; "pages" of listings
            after the first; signed "links"; and each of the `FAULTS`.
    """

    daemon_threads, request_queue_size = True, 256

    def __init__(self, folder: Path, server_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.folder, self.server_port = folder, server_port
        self.lock = threading.Lock()
        self.reset()

    @property
    def storage_options(self) -> dict[str, Any]:
        endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        return {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}

    def reset(self, delay: float = 0, faults: Sequence[str] = ("",), only: str = "") -> None:
        """Requests whose first line holds `only` meet the `faults` in turn, where "" is none."""
        self.delay, self.faults, self.only = delay, itertools.cycle(faults), only
        self.counts: collections.Counter[str] = collections.Counter()
        self.under_way = self.most_at_once = 0

    def count(self, **amounts: int) -> None:
        with self.lock:
            self.counts.update(amounts)


class _Relay(socketserver.StreamRequestHandler):
    server: Proxy
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._buffer = memoryview(bytearray(256 << 10))
        with contextlib.suppress(OSError):
            while (head := self._head(self.rfile)) and self._answer(head):
                pass

    def _answer(self, head: bytes) -> bool:
        """Returns whether the connection stays open."""
        proxy, line = self.server, head.partition(b"\r\n")[0].decode()
        method = line.split()[0]
        if b"100-continue" in head:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        length = re.search(rb"(?im)^content-length: (\d+)", head)
        body = self.rfile.read(int(length[1])) if length else b""
        with proxy.lock:
            fault = next(proxy.faults) if proxy.only in line else ""
            kinds = {"pages": "continuation-token" in line, "links": "X-Amz-Signature" in line}
            proxy.counts.update({method: 1, fault: 1, **kinds})
            proxy.under_way += 1
            proxy.most_at_once = max(proxy.most_at_once, proxy.under_way)
        time.sleep(proxy.delay)
        with proxy.lock:
            proxy.under_way = max(proxy.under_way - 1, 0)
        if fault == "503":
            status = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: %d\r\n\r\n" % len(_BUSY)
            self.wfile.write(status + _BUSY * (method != "HEAD"))
        elif fault != "drop":
            self._pass_on(head[:-2] + b"Connection: close\r\n\r\n" + body, fault == "cut")
        return fault in ("", "503")

    def _pass_on(self, request: bytes, is_cut: bool) -> None:
        address = ("127.0.0.1", self.server.server_port)
        with socket.create_connection(address) as server, server.makefile("rb") as reply:
            server.sendall(request)
            while (head := self._head(reply)).startswith(b"HTTP/1.1 100"):
                pass
            head = head.replace(b"Connection: close\r\n", b"")
            if is_cut:
                body = reply.read()
                head += body[: len(body) // 2]
            self.server.count(bytes=len(head))
            self.wfile.write(head)
            while size := reply.readinto(self._buffer):
                self.server.count(bytes=size)
                self.wfile.write(self._buffer[:size])

    @staticmethod
    def _head(stream: Any) -> bytes:
        lines = [*itertools.takewhile(bytes.strip, stream)]
        return b"".join([*lines, b"\r\n"]) if lines else b""


@contextlib.contextmanager
def serving(folder: Path, etags: bool = True, listings_last: str = "0") -> Iterator[Proxy]:
    """Runs `rclone serve s3`. With `etags` it hashes a whole file for each request.

    If listings do not last, it sees each change in `folder` at once, but spins a timer for every
    folder that it has listed.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["rclone", "serve", "s3", str(folder), "--addr", f"127.0.0.1:{port}"]
    command += ["--auth-key", f"{KEY},{SECRET}", "--etag-hash", "MD5" if etags else ""]
    command += ["--config", os.devnull, "--dir-cache-time", listings_last, "--buffer-size", "0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            _await_port(server, port)
            with Proxy(folder, port) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                try:
                    yield proxy
                finally:
                    proxy.shutdown()
        finally:
            server.kill()


def _await_port(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise RuntimeError("`rclone serve s3` did not start. It needs rclone 1.65 or later.")
