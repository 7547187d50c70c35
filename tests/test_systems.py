"""What differs on Windows and macOS, as far as it can be shown on Linux."""

import ntpath
import os
import select
import sys
import types
import zipfile
from pathlib import PureWindowsPath

import pytest

import kerasrec
from kerasrec import readers
from kerasrec.core import files, machine, paths, slashed, unpacking
from kerasrec.core.file_names import suits_windows
from kerasrec.readers import pipe
from kerasrec.records import claims
from kerasrec.records.manifest import MANIFEST_NAME

WINDOWS = types.SimpleNamespace(platform="win32")


@pytest.fixture
def windows_paths(monkeypatch):
    system = types.SimpleNamespace(path=ntpath, fspath=os.fspath, getcwd=lambda: r"C:\work")
    monkeypatch.setattr(slashed, "os", system)
    monkeypatch.setenv("USERPROFILE", r"C:\Users\me")


@pytest.mark.usefixtures("windows_paths")
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (r"C:\data\pets", "C:/data/pets"),
        ("C://data//pets", "C:/data/pets"),
        (PureWindowsPath("C:/data/pets"), "C:/data/pets"),
        (r"..\pets", "C:/pets"),
        (r"~\pets", "C:/Users/me/pets"),
        (r"\\server\share\pets", "//server/share/pets"),
        ("s3://bucket/pets", "s3://bucket/pets"),
    ],
)
def test_a_windows_path_gets_forward_slashes(given, expected):
    assert paths.absolute(given, slashed.getcwd()) == expected
    assert files.is_remote(os.fspath(given)) == expected.startswith("s3")


@pytest.mark.usefixtures("windows_paths")
def test_urls_and_ids_hold_no_backslash_on_windows():
    assert slashed.join("s3://bucket/stores", "pets", "") == "s3://bucket/stores/pets/"
    cat, dog = (slashed.join(r"C:\pets", kind, "1.jpg") for kind in ("cat", "dog"))
    assert paths.namer([cat, dog])(cat) == slashed.relpath(cat, r"C:\pets") == "cat/1.jpg"


@pytest.mark.usefixtures("windows_paths")
def test_paths_on_two_drives_are_no_error():
    assert slashed.relpath(r"D:\pets", r"C:\work") == "D:/pets"
    assert slashed.commonpath([r"D:\pets", r"C:\work"]) == "/"


@pytest.mark.usefixtures("windows_paths")
def test_every_way_out_of_a_folder_is_known_on_windows():
    assert all(map(slashed.is_anchored, [r"C:\a", "D:a", r"\a", "/a", r"\\server\share\a"]))
    assert not any(map(slashed.is_anchored, [r"a\b", "a.jpg", ""]))


@pytest.mark.skipif(os.sep != "/", reason="Windows has no such names")
def test_a_backslash_in_a_name_stays_elsewhere():
    assert slashed.join("/pets", r"a\b.jpg") == r"/pets/a\b.jpg"


def test_names_that_windows_cannot_hold():
    assert not any(map(suits_windows, ["aux.jpg", "NUL", "com1 .txt", "ab:c.jpg", "a.", "a ", "?"]))
    assert all(map(suits_windows, ["auxiliary.jpg", "com10", "a.con", "猫 1.jpg"]))


@pytest.mark.parametrize("member", ["cat/aux.txt", "cat/12:30.txt", "cat./1.txt"])
def test_windows_unpacks_no_member_into_a_device_or_a_hidden_stream(tmp_path, monkeypatch, member):
    with zipfile.ZipFile(tmp_path / "texts.zip", "w") as archive:
        archive.writestr(member, "purrs")
    monkeypatch.setattr(unpacking, "sys", WINDOWS)
    with pytest.raises(kerasrec.DataError, match=f"{member}.* Windows cannot hold"):
        kerasrec.builder(tmp_path / "texts.zip")


def test_on_windows_a_store_is_in_use_while_its_manifest_cannot_be_renamed(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError("The file is being used by another process")

    (tmp_path / MANIFEST_NAME).touch()
    monkeypatch.setattr(claims, "sys", WINDOWS)
    monkeypatch.delattr(claims, "fcntl", raising=False)
    with claims.unclaimed(str(tmp_path)) as is_free:
        assert is_free
    monkeypatch.setattr(os, "rename", refuse)
    with claims.unclaimed(str(tmp_path)) as is_free:
        assert not is_free


def test_a_windows_command_keeps_its_backslashes_and_quotes(monkeypatch):
    monkeypatch.setattr(pipe, "sys", WINDOWS)
    command = r'"C:\Program Files\tool.exe" C:\data\a.txt'
    assert pipe._arguments(command) == command


def test_readers_and_the_count_of_cores_need_no_call_of_linux(monkeypatch):
    for module, name in [(select, "poll"), (select, "epoll"), (os, "sched_getaffinity")]:
        monkeypatch.delattr(module, name, raising=False)
    assert machine.usable_cores() >= 1
    assert [*readers.PipeReader([sys.executable, "-Sc", "print(1)"]).get_line()] == ["1"]
    assert [*readers.multiprocess_reader([lambda: [1, 2]])()] == [1, 2]
