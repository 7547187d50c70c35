import gzip
import hashlib
import os
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import fsspec
import numpy as np
import pytest

import kerasrec
from kerasrec.core import unpacking
from kerasrec.core.errors import DataError, DataWarning, OptionError
from kerasrec.core.origins import COPIES
from kerasrec.preparing.cleaning import cache_report
from kerasrec.preparing.copies import Copies
from tests.core.packing import KINDS, packed, serving, tar_of, zip_of
from tests.datasets import layouts
from tests.datasets.formats.painted import write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.core.errors.DataWarning")

ROWS = layouts.rows(("text", "label"), layouts.sentences("a")).encode()


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    monkeypatch.setenv("KERASREC_DATA_DIR", str(tmp_path / "stores"))
    return tmp_path / "stores"


@pytest.fixture
def pets(tmp_path):
    layouts.class_folders(tmp_path / "pets")
    return tmp_path / "pets"


@pytest.fixture
def server():
    with serving() as server:
        yield server


def seen(source, place=None, **options):
    """All that a user sees of a dataset, with `place` left out of it."""
    builder = kerasrec.builder(source, **options)
    info = builder.info
    ids = {split: [each["id"] for each in builder.examples(split)] for split in info.splits}
    said = [str(each).replace(str(place or source), "") for each in info.problems]
    assert "/content/" not in repr([ids, said, info.how_read, info.details])
    return builder.name, info.class_names, ids, said


def copies_in(stores):
    return [each for each in (stores / COPIES).iterdir() if each.is_dir()]


@pytest.mark.parametrize(("number", "layout"), [*enumerate(layouts.LAYOUTS)])
def test_every_layout_reads_as_its_folder_does(tmp_path, number, layout):
    layouts.LAYOUTS[layout](folder := tmp_path / "data")
    with_top = number % 2 == 0 or len(os.listdir(folder)) == 1
    archive = packed(folder, tmp_path / "packed", [*KINDS][number % 5], with_top)
    assert seen(archive, archive + "/data" * with_top) == seen(folder)
    assert os.listdir(tmp_path / "packed") == [os.path.basename(archive)]


@pytest.mark.parametrize("layout", ["class folders", "COCO", "split tables"])
def test_several_archives_give_the_ids_of_folders_side_by_side(tmp_path, layout):
    for name in ("north", "south"):
        layouts.LAYOUTS[layout](tmp_path / name)
    north, south = packed(tmp_path / "north", tmp_path), packed(tmp_path / "south", tmp_path)
    expected = seen([tmp_path / "north", tmp_path / "south"])[:3]
    assert seen(f"{tmp_path}/*.zip")[:3] == seen([north, tmp_path / "south"])[:3] == expected
    by_split = seen({"train": tmp_path / "north", "test": tmp_path / "south"})[:3]
    assert seen(expected[0], path={"train": north, "test": south})[:3] == by_split


def test_lone_files_in_archives_keep_their_own_ids(tmp_path):
    plain = {split: write(tmp_path / f"{split}.csv", ROWS) for split in ("train", "test")}
    zips = {split: zip_of(f"{path}.zip", [(path.name, ROWS)]) for split, path in plain.items()}
    assert seen(zips, exclude=["test.csv:2"])[:3] == seen(plain, exclude=["test.csv:2"])[:3]


def test_top_folders_of_one_name_do_not_share_ids(pets, tmp_path):
    shutil.copy(packed(pets, tmp_path), tmp_path / "more.zip")
    ids = seen(f"{tmp_path}/*.zip")[2]["train"]
    assert len({*ids}) == 16 and ids[0] == "more.zip/pets/cat/cax.jpg"


def test_images_and_masks_may_be_archives(tmp_path):
    names = layouts.images(tmp_path / "images")
    layouts.masks(tmp_path / "masks/x", names)
    layouts.coco(tmp_path / "coco/boxes", names)
    layouts.image_table(tmp_path / "table/pets", names)
    images, masks = (packed(tmp_path / name, tmp_path) for name in ("images", "masks"))
    expected = seen("image_masks", images=tmp_path / "images", masks=tmp_path / "masks")
    assert seen("image_masks", images=images, masks=masks) == expected
    layouts.image_table(tmp_path / "both/pets", names)
    shutil.copy(images, tmp_path / "both")
    found = seen(packed(tmp_path / "both", tmp_path), images="images.zip")
    assert found[2]["train"] == names and not [each for each in found[3] if "not opened" in each]
    for path in (tmp_path / "coco/boxes.json", tmp_path / "table/pets.csv"):
        assert seen(path, images=images) == seen(path, images=tmp_path / "images")


def test_a_config_names_an_archive_beside_it(pets, tmp_path):
    packed(pets, tmp_path)
    assert seen(write(tmp_path / "a.yaml", "path: pets.zip")) == seen(pets)


def test_a_lone_split_is_no_top_folder(tmp_path):
    layouts.class_folders(tmp_path / "pets/train")
    assert seen(packed(tmp_path / "pets", tmp_path, with_top=False)) == seen(tmp_path / "pets")


def test_messages_name_the_member_and_their_paths_can_be_used(pets, tmp_path):
    write(pets / "cat/bad.jpg", "no image")
    archive = packed(pets, tmp_path)
    with pytest.warns(DataWarning, match=r"pets\.zip/pets/cat/bad\.jpg: "):
        (problem, *_) = kerasrec.builder(archive).info.problems
    assert problem.where == f"{archive}/pets/cat/bad.jpg"
    with pytest.raises(DataError, match=f"^{problem.where}: "):
        kerasrec.builder(archive, on_error="raise").prepare()
    assert not [p for p in seen(archive, exclude=[problem.where])[3] if "bad.jpg" in p]
    with pytest.raises(DataError, match=r"pets\.zip/pets/cats does not exist. Did you mean 'cat'"):
        kerasrec.builder(f"{archive}/pets/cats")


def test_a_path_may_lead_into_archives(tmp_path):
    inner = Path(tar_of(tmp_path / "in.tgz", [("b.csv", ROWS), ("c.md", b"")])).read_bytes()
    members = [("top/a.csv", ROWS), ("top/in.tgz", inner), ("top/other.tsv", b"")]
    archive = zip_of(tmp_path / "all[1], old.zip", members)
    for rest, first in {"top/a.csv": "a", "*.csv": "a", "top/in.tgz/b.csv": "b"}.items():
        assert seen(f"{archive}/{rest}")[2]["train"][0] == f"{first}.csv:2"
    with pytest.raises(OptionError, match="leads out"):
        kerasrec.builder(f"{archive}/a\\..\\..\\b")


def test_a_folder_or_an_archive_of_nothing_but_archives_is_opened(tmp_path):
    layouts.split_folders(tmp_path / "pets")
    packed(tmp_path / "pets/train", tmp_path / "parts")
    packed(tmp_path / "pets/test", tmp_path / "parts", ".tar.gz", with_top=False)
    write(tmp_path / "parts/README.md", "Pets")
    expected = seen(tmp_path / "pets")[:3]
    assert seen(tmp_path / "parts")[:3] == expected
    assert seen(packed(tmp_path / "parts", tmp_path))[:3] == expected


def test_archives_within_each_other_have_a_limit(tmp_path):
    content = ROWS
    for name in ("a.csv", *["a.zip"] * 4):
        content = Path(zip_of(tmp_path / "a.zip", [(name, content)])).read_bytes()
    with pytest.raises(DataError, match="limit of 3 archives"):
        kerasrec.builder(tmp_path / "a.zip")


def test_an_archive_among_other_files_is_reported_unless_it_repeats_them(pets, tmp_path):
    shutil.move(packed(pets, tmp_path), pets)
    assert not [each for each in seen(pets)[3] if "not opened" in each]
    layouts.images(tmp_path / "bird", "b")
    packed(tmp_path / "bird", pets)
    assert [p[:10] for p in seen(pets)[3] if "not opened" in p] == ["/bird.zip:"]


def test_shards_are_never_unpacked_but_an_archive_of_them_is(tmp_path, stores):
    (tmp_path / "set").mkdir()
    for shard in "01":
        members = [
            (f"{shard}{n}.{field}", value.encode())
            for n in range(4)
            for field, value in (("cls", str(n % 2)), ("txt", f"text {shard} {n}"))
        ]
        tar_of(tmp_path / f"set/train-{shard}.tar", members)
    expected = seen(tmp_path / "set")[:3]
    assert expected[0] == seen(tmp_path / "set/train-0.tar")[0] == "webdataset"
    assert not (stores / COPIES).exists()
    for suffix in (".zip", ".tar"):
        assert seen(packed(tmp_path / "set", tmp_path, suffix))[:3] == expected
    assert len(copies_in(stores)) == 2


def test_an_archive_may_be_remote(pets, tmp_path):
    url = f"memory://{tmp_path.name}/pets.zip"
    fsspec.filesystem("memory").pipe(url, Path(packed(pets, tmp_path)).read_bytes())
    assert seen(url, f"{url}/pets") == seen(pets)
    assert kerasrec.builder(url).info.path == kerasrec.builder(url).info.path


def test_a_packed_store_opens(pets, tmp_path):
    builder = kerasrec.builder(packed(Path(kerasrec.builder(pets).info.path), tmp_path))
    assert builder.info.class_names == ["cat", "dog"]
    assert [each["state"] for each in cache_report(None, True)["copies"]] == ["in use"]


def test_names_that_macos_has_decomposed_match_their_annotations(tmp_path):
    names = layouts.images(tmp_path / "set/images", unicodedata.normalize("NFD", "é"))
    layouts.coco(tmp_path / "set/boxes", [unicodedata.normalize("NFC", name) for name in names])
    assert len(seen(packed(tmp_path / "set", tmp_path))[2]["train"]) == 4


def test_a_guessed_encoding_is_told_and_can_be_corrected(tmp_path):
    members = [(f"{name}/{n}.txt".encode("gbk"), f"{name} {n}") for name in "猫狗" for n in "ab"]
    info = kerasrec.builder(archive := zip_of(tmp_path / "a.zip", members)).info
    assert info.class_names == ["狗", "猫"] and "read as gb18030" in " ".join(info.how_read)
    assert "猫" not in seen(archive, archive_encoding="cp949")[1]


def test_an_archive_is_unpacked_once_and_again_when_it_changes(pets, tmp_path, stores, monkeypatch):
    archive, calls, unpack = packed(pets, tmp_path), [], unpacking.unpack
    monkeypatch.setattr(unpacking, "unpack", lambda *given: calls.append(unpack(*given)))
    with ThreadPoolExecutor(3) as pool:
        assert len({*pool.map(lambda _: Copies({}).expand(archive)[0], range(3))}) == 1
    first = kerasrec.builder(archive).info.path
    assert kerasrec.builder(archive).info.path == first and len(calls) == 1
    shutil.rmtree(stores / COPIES)
    assert kerasrec.builder(archive).info.path == first
    layouts.images(pets / "bird", "b")
    assert kerasrec.builder(packed(pets, tmp_path)).info.class_names == ["bird", "cat", "dog"]

    found = cache_report(None, clean=True)
    assert sorted(each["state"] for each in found["removed"]) == ["superseded", "unused"]
    kept = [(each["state"], each["sources"]) for each in found["stores"] + found["copies"]]
    assert kept == [("current", [f"{archive}/pets"]), ("current", [archive])]


def test_a_refused_archive_leaves_nothing_and_a_killed_one_is_cleared(tmp_path, stores):
    with pytest.raises(DataError, match="points outside"):
        kerasrec.builder(zip_of(tmp_path / "a.zip", [("a.csv", ROWS), ("../b", "")]))
    assert copies_in(stores) == []
    archive = zip_of(tmp_path / "a.zip", [("a.csv", ROWS)])
    Copies({}).expand(archive)
    (copy,) = copies_in(stores)
    write(copy.rename(copy.with_name(f".unfinished-{copy.name}")) / "content/a.csv", "cut")
    assert [each["state"] for each in cache_report(None, False)["copies"]] == ["abandoned"]
    assert len(seen(archive)[2]["train"]) == 12 and copies_in(stores) == [copy]


def test_cleaning_leaves_what_is_in_use_or_read_in_place(tmp_path, stores):
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    examples = [{"image": png(each), "label": n % 2} for n, each in enumerate(images)]
    (tmp_path / "set").mkdir()
    kerasrec.records.write(examples, tmp_path / "set/train.tfrecord")
    archive = packed(tmp_path / "set", tmp_path)
    builder = kerasrec.builder(archive, in_place=True)
    assert [each["state"] for each in cache_report(None, True)["copies"]] == ["in use"]
    store = builder.info.path
    del builder
    os.remove(archive)
    assert cache_report(None, True)["removed"] == []
    assert np.array_equal(next(kerasrec.builder(store).examples())["image"], images[0])
    shutil.rmtree(store)
    assert len(cache_report(None, True)["removed"]) == 1 and copies_in(stores) == []


def png(image):
    return cv2.imencode(".png", image[..., ::-1])[1].tobytes()


def test_a_download_is_made_once_and_leaves_no_secret(server, pets, tmp_path, stores, capsys):
    write(pets / "cat/bad.jpg", "no image")
    server.files["/pets.zip"] = Path(packed(pets, tmp_path)).read_bytes()
    address = server.url.replace("//", "//ann:SECRET@") + "/pets.zip?X-Amz-Signature=SECRET"
    assert seen(address, f"{server.url}/pets.zip/pets") == seen(pets)
    again = kerasrec.builder(address.replace("SECRET", "SECRET2"))
    assert again.info.path == kerasrec.builder(address).info.path
    assert [(path, "Authorization" in headers) for path, headers in server.requests] == [
        ("/pets.zip?X-Amz-Signature=SECRET", True)
    ]
    kerasrec.report(again, stores / "report.html")
    with pytest.raises(OptionError) as caught:
        kerasrec.builder(address, task="detection")
    progress = capsys.readouterr().err
    assert f"Downloading {server.url}/pets.zip ..." in progress
    assert "SECRET" not in repr([again, caught.value, progress, cache_report(None, False)])
    for path in filter(Path.is_file, stores.rglob("*")):
        data = (
            gzip.decompress(path.read_bytes()) if path.suffix == ".receipt" else path.read_bytes()
        )
        assert b"SECRET" not in data + bytes(path)
        assert COPIES.encode() not in data or path.suffix == ".receipt" or b"left_out" in data


def test_a_checksum_is_checked_and_a_new_one_fetches_again(server, stores):
    address, newer = f"{server.url}/a.csv", ROWS + b"one more,cat\n"
    old_sum, new_sum = (hashlib.sha256(each).hexdigest() for each in (ROWS, newer))
    server.files["/a.csv"] = ROWS
    with pytest.raises(DataError, match=f"a.csv has the SHA-256 {old_sum}, and .* {new_sum}"):
        kerasrec.builder(address, sha256=new_sum)
    assert copies_in(stores) == []
    assert kerasrec.builder(address, sha256=old_sum.upper()).info.path == (
        kerasrec.builder(address).info.path
    )
    server.files["/a.csv"] = newer
    assert len(seen(address, sha256=new_sum)[2]["train"]) == 13
    assert len(server.requests) == 3
    with pytest.raises(OptionError, match="64 hexadecimal"):
        kerasrec.builder(address, sha256="abc")


def test_a_checksum_is_checked_for_local_files_too(pets, tmp_path):
    for path in (Path(packed(pets, tmp_path)), write(tmp_path / "a.csv", ROWS)):
        assert seen(path, sha256=hashlib.sha256(path.read_bytes()).hexdigest()) == seen(path)
        with pytest.raises(DataError, match="has the SHA-256"):
            kerasrec.builder(path, sha256="0" * 64)
    with pytest.raises(OptionError, match="is a folder"):
        kerasrec.builder(pets, sha256="0" * 64)


def test_addresses_by_split_by_query_and_into_an_archive(server, tmp_path):
    archive = Path(zip_of(tmp_path / "a.zip", [("a.csv", ROWS), ("b.tsv", "")])).read_bytes()
    server.files |= {"/a.csv?id=1,2": ROWS, "/a.csv?id=3": ROWS + b"more,cat\n"}
    server.files |= {"/a.zip": archive, "/b.zip/content": archive}
    ids = seen({"train": f"{server.url}/a.csv?id=1,2", "test": f"{server.url}/a.csv?id=3"})[2]
    assert [*map(len, ids.values())] == [12, 13]
    assert seen(f"{server.url}/a.zip/a.csv")[2]["train"][0] == "a.csv:2"
    assert sorted(os.listdir(Copies({}).expand(f"{server.url}/b.zip/content")[0])) == [
        "a.csv",
        "b.tsv",
    ]


def test_predict_takes_archives(pets, tmp_path):
    like = kerasrec.load(pets, image_size=8)
    write(pets / "cat/bad.jpg", "no image")
    archive = packed(pets, tmp_path)

    def answers(source, **options):
        return kerasrec.predict(lambda x: np.ones((len(x), 2)), source, like=like, **options)

    found = answers(archive)
    assert [each.id for each in found] == [each.id for each in answers(pets)]
    assert found.problems[0].where == f"{archive}/pets/cat/bad.jpg"
    assert len(answers([archive])) == len(answers(archive, split="train")) == 9
