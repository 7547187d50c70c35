import gzip
import os
import stat
import struct
import tarfile
import unicodedata
import zipfile
import zlib
from pathlib import Path

import pytest

from kerasrec.core import archives, paths, unpacking
from kerasrec.core.errors import DataError, OptionError
from tests.core.packing import link, tar_of, zip_of

NOISE = os.urandom(3000)


def unpacked(path, encoding=None):
    folder = Path(path).parent / "out/in"
    archive = archives.Archive(path, path, encoding)
    allowance = unpacking.Allowance(os.path.getsize(path), os.path.dirname(path))
    unpacking.unpack(archive, str(folder), allowance, lambda *_: None)
    assert not any(each.is_symlink() for each in folder.rglob("*"))
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def patched(path, change):
    Path(path).write_bytes(change(Path(path).read_bytes()))
    return path


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8", ["猫", "кошка", unicodedata.normalize("NFD", "café")]),
        ("gbk", ["猫", "狗"]),
        ("gbk", ["体育", "财经", "图片 (1)", "数据集"]),
        ("cp932", ["ねこ", "イヌ", "表示"]),
        ("cp932", ["猫", "犬"]),
        ("cp949", ["고양이", "강아지"]),
        ("big5", ["貓咪", "小狗", "資料"]),
        ("cp866", ["кошки", "Собаки"]),
        ("cp866", ["коты", "псы"]),
        ("cp850", ["Käse", "Brötchen", "café", "São"]),
        ("cp437", ["Äpfel"]),
    ],
)
def test_names_without_the_flag_for_utf_8_are_read(tmp_path, encoding, words):
    members = [(f"{word}/1.jpg".encode(encoding), b"x") for word in words]
    assert {*unpacked(zip_of(tmp_path / "a.zip", members))} == {f"{w}/1.jpg" for w in words}


def test_the_encoding_of_names_may_be_given(tmp_path):
    path = zip_of(tmp_path / "a.zip", [("γάτα".encode("cp737"), b"x")])
    assert [*unpacked(path, "cp737")] == ["γάτα"]
    with pytest.raises(OptionError, match="are not ascii"):
        [*archives.Archive(path, path, "ascii").members()]


def test_a_second_name_in_unicode_is_preferred(tmp_path):
    path = zip_of(tmp_path / "a.zip", [("γάτα".encode("cp737"), b"x")])
    with zipfile.ZipFile(path) as archive:
        entry = archive.infolist()[0]
    field = struct.pack("<BI", 1, zlib.crc32("γάτα".encode("cp737"))) + "γάτα".encode()
    entry.extra = struct.pack("<HH", 0x7075, len(field)) + field
    assert archives.names_in([entry], None) == (["γάτα"], [])


@pytest.mark.parametrize("method", [0, 8, 12, 14])
def test_what_systems_add_is_undone(tmp_path, method):
    names = ["/", "a\\", "a\\b.txt", "./a//c.txt", "__MACOSX/a/._b.txt", "a/._c.txt", "a/b.txt"]
    members = [(name, b"" if name[-1] in "/\\" else NOISE) for name in names]
    found = unpacked(zip_of(tmp_path / "a.zip", members, method))
    assert found == {"a/b.txt": NOISE, "a/c.txt": NOISE}


@pytest.mark.parametrize("write", [zip_of, tar_of])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "C:\\x", "{}/x"])
def test_a_member_that_points_outside_is_refused(tmp_path, write, name):
    path = write(tmp_path / "a", [("ok", b"1"), (name.format(tmp_path), b"2")])
    with pytest.raises(DataError, match=r"its member .*x' points outside"):
        unpacked(path)
    assert not [*tmp_path.rglob("x")]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
@pytest.mark.parametrize("target", ["../../mine", "{}/mine"])
def test_a_link_that_points_outside_is_refused(tmp_path, kind, target):
    (tmp_path / "mine").write_text("kept")
    members = [link("x", target.format(tmp_path), kind), ("x", b"lost")]
    with pytest.raises(DataError, match="'x' is a link that points outside"):
        unpacked(tar_of(tmp_path / "a.tar", members))
    assert (tmp_path / "mine").read_text() == "kept"


def test_links_within_become_copies(tmp_path):
    pipe = link("pipe", "", tarfile.FIFOTYPE)
    members = [link("d", "a"), link("a/s", "../b/f"), link("a/up", ".."), ("b/f", b"1"), pipe]
    members += [link("h", "b/f", tarfile.LNKTYPE), link("b/f", "b/f", tarfile.LNKTYPE)]
    assert unpacked(tar_of(tmp_path / "a.tar", members)) == dict.fromkeys(
        ["a/s", "b/f", "d/s", "h"], b"1"
    )


def test_a_zip_has_links_too(tmp_path):
    entry = zipfile.ZipInfo("s")
    entry.external_attr = stat.S_IFLNK << 16
    assert unpacked(zip_of(tmp_path / "a.zip", [(entry, "f"), ("f", "1")]))["s"] == b"1"


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("a", b"1"), ("./a", b"12")], "'a' is there twice"),
        ([("a", b"1"), ("a/b", b"2")], "one name for a file and a folder"),
        ([("a/b", b"1"), ("a", b"2")], "one name for a file and a folder"),
        ([link("a", "b"), link("b", "a")], "in a circle"),
        ([("x" * 300, b"1")], "a name that this disk refuses"),
        ([("a/" * 40 + "b", b"1")], "32 nested folders"),
    ],
)
def test_members_that_no_folder_could_hold_are_refused(tmp_path, members, cause):
    with pytest.raises(DataError, match=cause):
        unpacked(tar_of(tmp_path / "a.tar", members))


def flipped(at):
    return lambda data: data[:at] + bytes([data[at] ^ 0x55]) + data[at:][1:]


def central(offset, value):
    """Changes a field of a zip's first entry in its list of members."""

    def change(data):
        at = data.index(b"PK\x01\x02") + offset
        return data[:at] + value + data[at + len(value) :]

    return change


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("a.zip", lambda data: data[:4000], "damaged or cut short: its list of members"),
        ("a.zip", flipped(500), "damaged or cut short at its member 'a'"),
        ("a.zip", central(8, b"\1"), "is encrypted"),
        ("a.zip", central(10, b"\x09"), "deflate64"),
        ("a.zip", central(24, struct.pack("<I", 10)), "at its member 'a': Bad CRC"),
        ("a.zip", central(24, struct.pack("<I", 4 * 10**9)), "limit of 200 times"),
        ("a.zip", lambda data: b"", "neither a zip nor a tar. It is empty"),
        ("a.zip", lambda data: b"version https://git-lfs", "begins with b'version"),
        ("a.tar", lambda data: data[:2000], "cut short at its member 'a'"),
        ("a.tar", lambda data: data[:3584], "a header is missing"),
        ("a.tar", flipped(3590), "a header is missing or wrong"),
        ("a.tar", lambda data: data * 2, "two tars are joined"),
        ("a.tgz", lambda data: data[:-4], "damaged or cut short"),
        ("a.tgz", flipped(-6), "CRC check failed"),
        ("a.tgz", lambda data: gzip.compress(b"text"), "damaged or cut short"),
    ],
)
def test_damage_is_named(tmp_path, name, change, cause):
    write = zip_of if name == "a.zip" else tar_of
    path = patched(write(tmp_path / name, [("a", NOISE), ("b", NOISE)]), change)
    with pytest.raises(DataError, match=cause) as caught:
        unpacked(path)
    assert str(caught.value).startswith(path)


@pytest.mark.parametrize(
    ("kind", "size", "cause"),
    [
        (tarfile.REGTYPE, 10**12, "limit of 500,000,000,000"),
        (tarfile.REGTYPE, 2 * 10**9, "limit of 200 times"),
        (tarfile.GNUTYPE_LONGNAME, 10**10, "a header claims"),
    ],
)
def test_a_huge_member_is_refused_by_its_header(tmp_path, kind, size, cause):
    entry = tarfile.TarInfo("a")
    entry.type, entry.size = kind, size
    (tmp_path / "a.tgz").write_bytes(gzip.compress(entry.tobuf(tarfile.GNU_FORMAT)))
    with pytest.raises(DataError, match=cause):
        unpacked(str(tmp_path / "a.tgz"))


@pytest.mark.parametrize("write", [zip_of, tar_of])
def test_too_many_members_are_refused(tmp_path, monkeypatch, write):
    monkeypatch.setattr(archives, "MOST_MEMBERS", 3)
    with pytest.raises(DataError, match="limit of 3 files"):
        unpacked(write(tmp_path / "a", [(name, b"") for name in "abcd"]))


def test_a_large_zip_is_refused_before_it_is_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
    path = zip_of(tmp_path / "a.zip", [("a", b"")])
    patched(path, lambda data: data[:-66] + struct.pack("<Q", 10**7) + data[-58:])
    with pytest.raises(DataError, match="limit of 2,000,000 files"):
        unpacked(path)


def test_copies_of_links_count_towards_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "MOST_BYTES", 10_000)
    members = [("a/f", NOISE), *(link(name, "a") for name in "bcd")]
    with pytest.raises(DataError, match="limit of 10,000"):
        unpacked(tar_of(tmp_path / "a.tar", members))


def test_braces_and_double_colons_name_several_files(tmp_path):
    names = ["a-08.tar", "a-09.tar", "a-10.tar", "b-1.tar", "c-1.tar"]
    for name in names:
        (tmp_path / name).touch()
    found = paths.expand(f"{tmp_path}/a-{{08..10}}.tar::{tmp_path}/{{b,c}}-1.tar")
    assert found == [str(tmp_path / name) for name in names]
    with pytest.raises(DataError, match=r"a-11\.tar does not exist"):
        paths.expand(f"{tmp_path}/a-{{08..11}}.tar")
    with pytest.raises(OptionError, match="limit of 99,999"):
        paths.expand("a{0..9999}{0..9999}")
