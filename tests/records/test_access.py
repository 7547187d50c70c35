"""A file that may not be read is not called damaged, and nobody is told to delete it."""

import io
import shutil
from pathlib import Path

import pytest
from PIL import Image

import kerasrec
from kerasrec.core.checkpoints import Checkpoint
from kerasrec.preparing.cleaning import cache_report
from tests.fresh_process import complaint, result_of
from tests.permissions import bound_by_permissions


def refusals(root):
    root, file = Path(root), io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG")
    source = root / "source/photos.tfrecord"
    kerasrec.records.write([{"image": file.getvalue(), "label": n} for n in range(2)], source)

    def from_source():
        return kerasrec.builder(source, data_dir=root / "stores", in_place=True)

    store = Path(from_source().info.path)
    (shard,) = store.glob("*.tfrecord-*")
    found = {}
    for name, path in {
        "manifest": store / "kerasrec.json",
        "shard": shard,
        "index": store / "train.index",
        "folder": store,
        "folder of stores": store.parent,
        "linked file": source,
        "folder of the linked file": source.parent,
    }.items():
        dataset, mode = kerasrec.load(store, cache=False), path.stat().st_mode
        path.chmod(0)
        found[f"{name}, by path"] = complaint(kerasrec.load, store)
        if "linked" not in name:
            found[f"{name}, by source"] = complaint(lambda: from_source().prepare())
        if name != "manifest":
            found[f"{name}, in an epoch"] = complaint(list, dataset)
        if name in ("manifest", "shard", "folder"):
            found[f"{name}, listed"] = cache_report(root / "stores", True)["stores"][0]["state"]
        path.chmod(mode)
    Checkpoint(str(root)).write({}, [])
    (root / "checkpoint.zip").chmod(0)
    found["checkpoint"] = complaint(Checkpoint(str(root)).read)
    read_only = shutil.copytree(root / "stores", root / "read only")
    for path in read_only.rglob("*"):
        path.chmod(0o555)
    found["read only"] = len(kerasrec.load(source, data_dir=read_only, in_place=True))
    return found


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return result_of(refusals, tmp_path_factory.mktemp("access"), prefix=bound_by_permissions())


def test_a_refused_permission_is_reported_as_that(found):
    messages = {name: text for name, text in found.items() if not name.endswith(("listed", "only"))}
    assert len(messages) == 19
    for name, text in messages.items():
        assert "permission denied" in text.lower(), (name, text)
        assert "damaged" not in text and "delete" not in text.lower(), (name, text)


def test_the_list_of_stores_says_so_too(found):
    assert [state for name, state in found.items() if name.endswith("listed")] == ["no access"] * 3


def test_stores_open_from_a_folder_that_cannot_be_written(found):
    assert found["read only"] == 1
