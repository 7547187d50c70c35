"""Every file system here is in memory, so no request leaves the process."""

import collections
import gzip
import types
import uuid
import zipfile
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import kerasrec
from kerasrec.core import file_systems, files, remote_files
from kerasrec.pipeline import modes
from kerasrec.preparing import building
from tests.remote_access import forgetting_access, paint_classes


@pytest.fixture(autouse=True)
def _no_access():
    with forgetting_access():
        yield


@pytest.fixture
def opened(monkeypatch):
    """The URL and the options of each file system that is asked for."""
    calls = []

    def url_to_fs(url, **options):
        calls.append((url, options))
        return MemoryFileSystem(), "/" + files.without_secrets(url).partition("://")[2]

    monkeypatch.setattr(fsspec, "url_to_fs", url_to_fs)
    monkeypatch.setattr(file_systems, "_is_installed", lambda _: True)
    return calls


@pytest.fixture
def requests(monkeypatch):
    counts, call = collections.Counter(), remote_files.call

    def counted(url, request):
        counts[url] += 1
        return call(url, request)

    monkeypatch.setattr(remote_files, "call", counted)
    return counts


def written(root, contents):
    root = f"{root}{uuid.uuid4().hex}"
    for name, content in contents.items():
        with files.uploading(f"{root}/{name}") as file:
            file.write(content)
    return root


@pytest.mark.parametrize("scheme", ["memory", "ram", "file"])
def test_each_kind_of_url_answers_alike(scheme, tmp_path):
    long = bytes(range(256)) * 4000
    contents = {"a/1.txt": long, "a/2.txt": b"", "b.txt": b"b"}
    root = written(f"file://{tmp_path}/" if scheme == "file" else f"{scheme}://", contents)
    assert files.children(root) == ["a", "b.txt"]
    assert files.children(f"{root}/none") == []
    assert files.matching(f"{root}/a/*.txt") == [f"{root}/a/1.txt", f"{root}/a/2.txt"]
    status = files.status(f"{root}/a/1.txt")
    with files.one_look():
        assert files.walk_remote(root) == [*contents]
        assert files.status(f"{root}/a/1.txt") == status
        assert files.is_folder(f"{root}/a/") and not files.exists(f"{root}/a/3.txt")
    with files.open_binary(f"{root}/a/1.txt") as file:
        assert b"".join(file) == long
        file.seek(-3, 2)
        assert file.read() == long[-3:]
    assert files.can_open(f"{root}/a/2.txt") and not files.can_open(f"{root}/a/3.txt")


def test_a_file_that_fails_while_being_written_does_not_appear():
    with pytest.raises(KeyError), files.uploading("memory://unwritten/a") as file:
        file.write(b"half")
        raise KeyError
    assert not files.exists("memory://unwritten/a")


def test_a_look_lists_once_reads_each_file_once_and_is_then_forgotten(requests):
    root = written("memory://", {f"{n:03}.txt": b"%d" % n for n in range(100)})
    urls = [f"{root}/{n:03}.txt" for n in range(100)]
    requests.clear()
    with files.one_look():
        assert all(map(files.status, urls))
        assert requests.total() < 10
        requests.clear()
        assert [*map(files.read_bytes, urls)] == [b"%d" % n for n in range(100)]
        assert requests == dict.fromkeys(urls, 1)
        MemoryFileSystem().rm(urls[50])
        assert files.exists(urls[50])
    assert not files.exists(urls[50])


def test_a_member_of_a_large_file_is_read_without_the_rest(monkeypatch):
    with files.uploading("memory://large/a.zip") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("large", bytes(4 << 20))
        archive.writestr("small", b"small")
    sizes, read = [], remote_files.read
    monkeypatch.setattr(remote_files, "read", lambda *a: sizes.append(a[2] - a[1]) or read(*a))
    with files.open_binary("memory://large/a.zip") as file:
        assert zipfile.ZipFile(file).read("small") == b"small"
    assert sum(sizes) < 1 << 19


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("az", "azure"), ("gcs", "gcs")])
def test_a_missing_file_system_names_its_extra_before_the_work(opened, monkeypatch, scheme, extra):
    monkeypatch.setattr(file_systems, "_is_installed", lambda _: False)
    monkeypatch.setattr(building, "_Preparation", None)
    for options in ({"source": "topics", "data_dir": f"{scheme}://b"}, {"source": f"{scheme}://b"}):
        with pytest.raises(kerasrec.KerasrecError, match=rf'pip install "kerasrec\[{extra}\]"'):
            kerasrec.builder(**options).prepare()
    assert not opened


def test_without_gcsfs_tensorflow_reads_gs_and_a_warning_tells_the_cost(monkeypatch):
    monkeypatch.setattr(file_systems, "_is_installed", lambda _: False)
    for module in (file_systems, modes):
        monkeypatch.setattr(module, "tensorflow_reads", lambda scheme: scheme == "gs")
    system, _ = file_systems._file_system("gs://bucket/a")
    assert isinstance(system, file_systems.TensorFlowFileSystem)
    store = type("Store", (), {"path": "gs://bucket/store", "is_remote": True})()
    with pytest.warns(kerasrec.DataWarning, match=r"kerasrec\[gcs\]"):
        modes.choose_mode(store, modes.PipelineOptions())


def test_options_go_only_to_the_places_that_they_were_given_for(opened):
    def token(url):
        files.exists(url)
        return opened[-1][1].get("token")

    file_systems.noted({"path": {"train": ["gcs://a/x"]}, "storage_options": {"token": 1}})
    file_systems.noted({"path": "gcs://a/y", "storage_options": {"token": 2}})
    file_systems.noted({"path": "gcs://b"})
    file_systems.noted({"path": "sftp://one/a", "storage_options": {"token": 3}})
    places = ["gcs://a/x/1", "gcs://a/y/1", "gcs://b/1", "gcs://c/1", "sftp://one/b", "sftp://two"]
    assert [*map(token, [*places, "az://a/x"])] == [1, 2, None, 2, 3, None, None]
    file_systems.noted({"path": "gcs://a", "storage_options": {"gs": {"token": 4}, "s3": {}}})
    assert token("gcs://a/x/1") == 4


def test_an_address_that_only_data_names_is_not_fetched(opened):
    assert files.status("https://files.invalid/a.png") is None
    assert not opened


def test_a_login_reaches_the_file_system_and_nothing_else(opened, tmp_path):
    paint_classes(tmp_path / "pets", 4)
    MemoryFileSystem().put(str(tmp_path / "pets"), "/host/pets", recursive=True)
    builder = kerasrec.builder("sftp://ann:hunter2@host/pets", data_dir=tmp_path / "stores")
    assert builder.info.splits["train"].num_examples == 4
    assert all(url.startswith("sftp://ann:hunter2@host") for url, _ in opened)
    manifest = files.read_bytes(f"{builder.info.path}/kerasrec.json").decode()
    assert "sftp://host/pets" in manifest
    assert "hunter2" not in manifest + repr(builder)


@pytest.mark.parametrize(
    "url", ["s3://ann:SECRET@bucket/a", "gs://ann:1/SECRET@bucket", "sftp://ann:a/SECRET@host/a"]
)
def test_a_login_that_would_be_taken_for_a_place_is_refused_unseen(opened, url):
    with pytest.raises(kerasrec.OptionError, match="Take it out of the URL") as caught:
        kerasrec.builder(url)
    assert "SECRET" not in repr(caught.value) and not opened


@pytest.mark.parametrize(
    "url", ["s3://b/a:1/c@2.png", "sftp://host:22/a@2.png", "s3://arn:aws:s3:::b/a@2", "hf://a/b@c"]
)
def test_an_at_sign_in_a_path_is_no_login(url):
    assert file_systems.without_login(url) == url


def test_a_request_that_fails_after_minutes_is_still_tried_again(monkeypatch):
    clock = types.SimpleNamespace(now=1, sleep=lambda _: None, monotonic=lambda: clock.now)
    monkeypatch.setattr(file_systems, "time", clock)
    monkeypatch.setattr(file_systems, "_answered", {"memory://a"})

    def slow_failure(*_):
        clock.now += 100
        raise ConnectionError

    with pytest.raises(file_systems.Unreachable):
        file_systems.call("memory://a/b", slow_failure)
    assert clock.now == 201


def test_a_signed_link_in_a_table_is_written_nowhere(opened, tmp_path):
    paint_classes(tmp_path / "set", 2)
    link = "https://files.invalid/a.png?X-Amz-Signature=hunter2"
    rows = f"image,label\ncat/0.png,a\ndog/1.png,b\n{link},a\n"
    (table := tmp_path / "set/labels.csv").write_text(rows)
    builder = kerasrec.builder(table, data_dir=tmp_path / "stores", on_error="skip")
    assert "files.invalid/a.png" in str(builder.info.problems)
    for path in filter(Path.is_file, (tmp_path / "stores").rglob("*")):
        content = path.read_bytes()
        assert b"hunter2" not in (gzip.decompress(content) if "receipt" in path.name else content)
    assert not opened


def test_storage_options_that_are_no_mapping_are_refused_unseen():
    with pytest.raises(kerasrec.KerasrecError, match="must map names") as caught:
        kerasrec.builder("topics", storage_options="secret=hunter2")
    assert "hunter2" not in str(caught.value)
