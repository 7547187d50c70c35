import gzip
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from kerasrec.core import downloads
from kerasrec.core.errors import DataError
from tests.core.packing import serving, zip_of

DATA = os.urandom(200_000)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    with serving() as server:
        server.files["/a.bin"] = DATA
        yield server


def fetched(address, folder):
    return Path(downloads.download(address, str(folder), lambda *_: None))


def test_a_cut_download_goes_on_where_it_ended(server, tmp_path):
    server.plans += [{"status": 503}, *[{"cut": 30_000}] * 5]
    assert fetched(f"{server.url}/a.bin", tmp_path).read_bytes() == DATA
    assert server.requests[-1][1]["Range"] == "bytes=150000-"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_over_tls_only_a_trusted_server_is_read_and_a_cut_is_survived(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    command += " -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    with serving(tls) as server:
        server.files["/a.bin"] = DATA
        with pytest.raises(DataError, match="certificate is not trusted"):
            fetched(f"{server.url}/a.bin", tmp_path)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        server.plans += [{"cut": 70_000}]
        assert fetched(f"{server.url}/a.bin", tmp_path).read_bytes() == DATA


def test_a_file_that_changes_meanwhile_is_fetched_whole(server, tmp_path):
    server.plans += [{"cut": 70_000, "then": lambda: server.files.update({"/a.bin": DATA[::-1]})}]
    assert fetched(f"{server.url}/a.bin", tmp_path).read_bytes() == DATA[::-1]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ({"status": 404}, "answered 404 Not Found"),
        ({"status": 403}, "may have expired"),
        ({"status": 503}, "in 3 tries: the server answered 503"),
        ({"cut": 9, "headers": {"ETag": "W/1"}}, "the connection was cut"),
        ({"body": b"\n<!DOCTYPE html><p>Sign in"}, "is a web page"),
        ({"body": b""}, "an empty file"),
        ({"headers": {"Content-Length": 10**12}, "cut": 0}, "past the limit"),
        ({"status": 302, "headers": {"Location": "/a.bin?sig=SECRET"}, "body": b""}, "without end"),
    ],
)
def test_a_failure_is_named_without_the_secrets(server, tmp_path, plan, cause):
    server.plans += [plan] * 40
    with pytest.raises(DataError, match=cause) as caught:
        fetched(server.url.replace("//", "//ann:SECRET@") + "/a.bin?sig=SECRET", tmp_path)
    assert caught.value.args[0].startswith(f"{server.url}/a.bin ")
    assert "SECRET" not in repr(caught.value) and not caught.value.__context__


def test_a_failed_handshake_is_not_blamed_on_the_certificate(server, tmp_path):
    with pytest.raises(DataError, match="in 3 tries: no secure connection"):
        fetched(server.url.replace("http:", "https:") + "/a.bin", tmp_path)


def test_a_password_that_was_not_escaped_is_not_shown():
    assert downloads.shown("https://ann:a/b#c@host:80/a@2.zip?x") == "https://host:80/a@2.zip"
    assert downloads.shown("https://host:80/a@2.zip") == "https://host:80/a@2.zip"


def test_a_file_is_named_by_its_address_the_server_or_its_content(server, tmp_path):
    server.files |= {"/my%20rows.csv": b"a,b", "/get.php": b"a,b"}
    server.files["/1.2"] = Path(zip_of(tmp_path / "z", [("a", "b")])).read_bytes()
    assert fetched(f"{server.url}/my%20rows.csv", tmp_path).name == "my rows.csv"
    assert fetched(f"{server.url}/1.2", tmp_path).name == "1.2.zip"
    server.plans += [{"headers": {"Content-Disposition": 'attachment; filename="../../b.csv"'}}]
    assert fetched(f"{server.url}/get.php", tmp_path) == tmp_path / "b.csv"


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_compression_on_the_way_is_undone_unless_it_is_the_files_own(server, tmp_path, name):
    server.files[f"/{name}"] = packed = gzip.compress(b"a,b")
    server.plans += [{"headers": {"Content-Encoding": "gzip"}}]
    found = fetched(f"{server.url}/{name}", tmp_path).read_bytes()
    assert found == (packed if name.endswith("gz") else b"a,b")


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("ann:a@host/a.zip", "bob:b@host/a.zip", True),
        ("host/a?X-Amz-Signature=1&X-Amz-Date=1", "host/a?X-Amz-Signature=2&X-Amz-Date=2", True),
        ("host/a.zip?sv=1&se=1&sig=1", "host/a.zip?sv=1&se=2&sig=2", True),
        ("host/a.zip?token=1", "host/a.zip?token=2", True),
        ("host/a.zip?versionId=1&sig=1", "host/a.zip?versionId=2&sig=1", False),
        ("host/get?token=1", "host/get?token=2", False),
        ("host/get.php?key=a.csv", "host/get.php?key=b.csv", False),
        ("host/a.csv?author=1", "host/a.csv?author=2", False),
        ("host/a.csv?code=US", "host/a.csv?code=FR", False),
        ("host/a.csv?size=1&sig=1", "host/a.csv?size=2&sig=1", False),
        ("host.test?key=1", "host.test?key=2", False),
    ],
)
def test_only_a_secret_makes_no_other_file(one, other, is_same):
    assert (
        downloads.identity(f"https://{one}") == downloads.identity(f"https://{other}")
    ) == is_same
