"""Archives as tools write them, sound or not, and a server of files on loopback."""

import contextlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile

KINDS = {".zip": "zip", ".tar": "tar", ".tar.gz": "gztar", ".tar.bz2": "bztar", ".tar.xz": "xztar"}


def packed(folder, to, suffix=".zip", with_top=True):
    root, base = (folder.parent, folder.name) if with_top else (folder, ".")
    return shutil.make_archive(str(to / folder.name), KINDS[suffix], root, base)


class _Legacy(zipfile.ZipInfo):
    """A name in given bytes, without the flag for UTF-8."""

    def _encodeFilenameFlags(self):
        return self.filename.encode("cp437"), self.flag_bits


def zip_of(path, members, method=zipfile.ZIP_DEFLATED):
    """`members` are pairs of a name, as text or as bytes, and the content."""
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members:
            entry = _Legacy(name.decode("cp437")) if isinstance(name, bytes) else name
            archive.writestr(entry, content, method)
    return str(path)


def link(name, target, kind=tarfile.SYMTYPE):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = kind, target
    return entry, b""


def tar_of(path, members):
    with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w") as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name) if isinstance(name, str) else name
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return str(path)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, dict(self.headers)))
        plan = server.plans.pop(0) if server.plans else {}
        body = server.files.get(self.path, server.files.get(self.path.partition("?")[0]))
        status, headers = 404 if body is None else 200, {"ETag": f'"{hash(body)}"'}
        if body and self.headers["Range"] and self.headers["If-Range"] == headers["ETag"]:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        body = plan.get("body", body or b"")
        self.send_response(plan.get("status", status))
        for name, value in {
            "Content-Length": len(body),
            **headers,
            **plan.get("headers", {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: plan.get("cut")])
        plan.get("then", lambda: None)()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls=None):
    """The server has `files` by path, and `plans` that change its next answers."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.plans, server.requests = {}, [], []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
