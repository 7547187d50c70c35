import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

import kerasrec
from kerasrec.preparing.cleaning import cache_report, list_stores, remove
from kerasrec.preparing.data_folder import lock_path
from kerasrec.preparing.freshness import receipt_path
from tests.fresh_process import result_of
from tests.tiny_sources import reviews

KEY = "0123456789abcdef"


@pytest.fixture
def root(tmp_path):
    return str(tmp_path / "stores")


def store(source, root, **options):
    return Path(kerasrec.builder(source, data_dir=root, **options).info.path)


@pytest.fixture
def old(tmp_path, root):
    path = store(reviews(tmp_path / "r.csv", 10), root)
    os.utime(path / "kerasrec.json", (1, 1))
    return path


@pytest.fixture
def new(tmp_path, root, old):
    return store(reviews(tmp_path / "r.csv", 20), root)


def states(root):
    return {Path(each["path"]): each["state"] for each in cache_report(root, clean=True)["stores"]}


def test_only_a_superseded_store_goes(tmp_path, root, old, new):
    other = store(tmp_path / "r.csv", root, max_length=2)
    sizes = {each["path"]: each["num_bytes"] for each in cache_report(root, clean=False)["stores"]}
    assert sizes[str(old)] == sum(file.stat().st_size for file in old.iterdir())
    assert states(root) == {new: "current", other: "current"}
    assert not old.exists()


def test_stores_whose_sources_are_gone_stay(tmp_path, root, old, new):
    (tmp_path / "r.csv").unlink()
    assert states(root) == {old: "sources gone", new: "sources gone"}


def test_a_damaged_store_supersedes_nothing(root, old, new):
    next(new.glob("*.tfrecord-*")).unlink()
    assert states(root) == {old: "current", new: "damaged"}


def test_what_kerasrec_did_not_write_stays(tmp_path, root, old, new):
    copy = shutil.copytree(old, old.parent / "backup")
    outside = shutil.copytree(old, tmp_path / "outside")
    (old.parent / f"{KEY}-01234567").symlink_to(outside)
    (old / "notes").mkdir()
    strays = [old / "mine.index", old / "notes" / "features.json"]
    for path in strays:
        path.write_text("mine")
    assert cache_report(root, clean=True)["left"] == [str(old / "mine.index"), str(old / "notes")]
    assert all(path.read_text() == "mine" for path in strays)
    assert all(kerasrec.builder(path).info.num_classes == 2 for path in (copy, outside))
    assert states(root) == {new: "current"}


def test_an_unfinished_folder_goes_only_when_its_lock_is_free(root, old):
    unfinished = shutil.copytree(old, old.parent / f".unfinished-{KEY}")
    (unfinished / "train.0.spool").write_text("")
    (unfinished / "beam-a1b2c3_4").mkdir()
    (unfinished / "beam-a1b2c3_4" / "0.job").write_text("")
    (unfinished / "notes.txt").write_text("")
    with filelock.FileLock(lock_path(str(old.parent), KEY)):
        assert states(root) == {old: "current", unfinished: "being written"}
    assert states(root) == {old: "current"}
    assert os.listdir(unfinished) == ["notes.txt"]
    assert [each["path"] for each in cache_report(root, clean=False)["stores"]] == [str(old)]


def test_a_folder_without_the_marker_is_not_looked_into(tmp_path):
    folder = tmp_path / "home" / f".unfinished-{KEY}"
    folder.mkdir(parents=True)
    assert states(str(tmp_path)) == {}
    assert os.listdir(folder.parent) == [folder.name]


def prepared(path):
    builder = kerasrec.builder(path)
    builder.prepare()
    return builder


HOLDERS = {
    "iterator": lambda path: iter(
        kerasrec.load(path, batch_size=1, cache=False).map(lambda x, y: y)
    ),
    "examples": lambda path: kerasrec.builder(path).examples(),
    "builder": prepared,
}


def hold(path, holder, ready):
    """Uses the store until the file `ready` is taken away, and then counts its examples."""
    held = HOLDERS[holder](path)
    Path(ready).touch()
    while os.path.exists(ready):
        time.sleep(0.02)
    return len(list(held.examples() if holder == "builder" else held))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_store_that_another_process_uses_stays(tmp_path, root, old, new, holder):
    ready = tmp_path / "ready"
    with ThreadPoolExecutor() as pool:
        count = pool.submit(result_of, hold, old, holder, ready)
        while not (ready.exists() or count.done()):
            time.sleep(0.02)
        try:
            while_held = states(root)
        finally:
            ready.unlink(missing_ok=True)
    assert count.result() == 10
    assert while_held == {old: "in use", new: "current"}
    assert states(root) == {new: "current"}


def test_a_store_claimed_after_the_listing_stays(root, old, new):
    (stale,) = [entry for entry in list_stores(root) if entry.is_stale]
    builder = kerasrec.builder(old)
    builder.prepare()
    assert remove(stale) is None
    assert len(list(builder.examples())) == 10


@pytest.mark.parametrize("change", ["edited", "added"])
def test_the_older_store_stays_once_a_change_is_undone(tmp_path, root, change):
    for name in ("a/1.txt", "b/2.txt"):
        (tmp_path / "set" / name).parent.mkdir(parents=True)
        (tmp_path / "set" / name).write_text(name)
    first = store(tmp_path / "set", root)
    file = tmp_path / "set" / ("a/1.txt" if change == "edited" else "a/3.txt")
    backup = shutil.copy2(file, tmp_path) if file.exists() else None
    file.write_text("something else")
    second = store(tmp_path / "set", root)
    os.utime(receipt_path(str(second)), (1, 1))
    assert [entry.path for entry in list_stores(root) if entry.is_stale] == [str(first)]
    os.utime(receipt_path(str(second)))
    shutil.copy2(backup, file) if backup else file.unlink()
    assert states(root) == {first: "current"}
    assert not list(first.parent.glob(f".{second.name}*"))


def cell_store(root, code, **values):
    names = {"kerasrec": kerasrec, "__name__": "__main__", **values}
    head = "class Cell(kerasrec.TextClassificationBuilder):\n  def generate(self, split):"
    exec(f"{head} yield {code}, 'a'", names)
    return Path(names["Cell"](data_dir=root).info.path)


def test_of_two_versions_of_a_builder_the_one_last_loaded_stays(root):
    first, second = cell_store(root, "'one'"), cell_store(root, "'two'")
    for path in (first, second):
        os.utime(receipt_path(str(path)), (1, 1 + (path == second)))
    assert cell_store(root, "'one'") == first
    assert states(root) == {first: "current"}


def test_one_builder_with_two_values_keeps_both_stores(root):
    paths = [cell_store(root, "LANGUAGE", LANGUAGE=name) for name in ("en", "fr")]
    assert states(root) == dict.fromkeys(paths, "current")
