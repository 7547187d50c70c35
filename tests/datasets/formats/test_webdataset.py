import gzip
import io
import json
import pickle
import tarfile

import numpy as np
import pytest

from kerasrec.core.errors import DataError, OptionError
from kerasrec.datasets.formats.webdataset import shards, table
from tests.datasets.formats.packed import (
    BOXES,
    built,
    column,
    encoded,
    kinds,
    mask,
    offered,
    photo,
    sizes,
)
from tests.datasets.formats.painted import assert_boxes_cover_the_paint


def tar(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, value in members:
            text = value if isinstance(value, str | bytes) else json.dumps(value)
            data = text if isinstance(text, bytes) else text.encode()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def samples(numbers, **fields):
    """Each field is a function of the sample's number, and "_" in its name is a dot."""
    return [
        (f"{n:03d}.{name.replace('_', '.')}", make(n))
        for n in numbers
        for name, make in fields.items()
    ]


def labelled(numbers):
    return samples(numbers, png=photo, cls=lambda n: f"{n % 2}\n")


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def sentence(n):
    return f"this is review number {n} of them all"


def test_the_published_sample(real_data):
    folder = real_data / "webdataset_sample"
    builder = built(folder / "sample.tgz")
    facts = json.loads((real_data / "facts.json").read_bytes())["webdataset_sample"]
    counts = facts["sample.tgz"]["samples_per_class"]
    assert (builder.name, builder.info.splits["train"].class_counts) == ("webdataset", counts)
    assert column(builder, "id")[::89] == ["sample.tgz:10", "sample.tgz:99"]
    found = shards.samples(str(folder / "compressed.tar"), lambda *_: True)
    texts = [gzip.decompress(each.fields["txt.gz"]) for each in found]
    assert texts == [b"hello\n", b"world\n", b"gzip\n"]
    with pytest.raises(DataError, match=r"holds only 'txt\.gz' \('hello'"):
        built(folder / "compressed.tar")


def test_a_folder_of_shards_in_order_with_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_RUN_BYTES", 1)
    for n in range(11):
        tar(tmp_path / f"train-{n}.tar", labelled(range(2 * n, 2 * n + 2)))
    tar(tmp_path / "val-0.tar.gz", labelled([30, 31]), "w:gz")
    tar(tmp_path / "test-0.tar", samples([40], png=photo))
    builder = built(tmp_path, class_names=["cat", "dog"])
    assert sizes(builder) == {"train": 22, "validation": 2}
    assert column(builder, "id") == [f"train-{n // 2}.tar:{n:03d}" for n in range(22)]
    assert column(builder, "label") == [0, 1] * 11
    assert kinds(builder) == ["table without labels"]


def test_patterns_and_missing_shards(tmp_path):
    for n in (0, 1, 3):
        tar(tmp_path / f"s-{n:02d}.tar", labelled([2 * n, 2 * n + 1]))
    assert sizes(built(f"{tmp_path}/s-{{00..01}}.tar")) == {"train": 4}
    assert sizes(built(f"{tmp_path}/s-*.tar")) == {"train": 6}
    assert kinds(built(tmp_path)) == ["missing shards"]
    with pytest.raises(DataError, match=r"s-02\.tar"):
        built(f"{tmp_path}/s-{{00..03}}.tar")


TARGETS = {
    "image_multilabel": (lambda n: {"labels": ["a", "b"][: 1 + n % 2]}, "labels", [0, 1]),
    "image_regression": (lambda n: {"score": n + 0.5}, "value", 1.5),
    "image_classification": (lambda n: {"label": "ab"[n % 2], "width": 96}, "label", 1),
}


@pytest.mark.parametrize("task", TARGETS)
def test_targets_in_json(tmp_path, task):
    make, key, second = TARGETS[task]
    builder = built(tar(tmp_path / "a.tar", samples(range(24), png=photo, json=make)))
    assert (builder.info.task, column(builder, key)[1]) == (task, second)


def test_texts_pairs_and_groups(tmp_path):
    fields = {"txt_gz": lambda n: gzip.compress(sentence(n).encode()), "cls": lambda n: str(n % 2)}
    path = tar(tmp_path / "a.tar", samples(range(20), **fields, json=lambda n: {"user": n // 4}))
    builder = built(path, group_by="user", validation_split=0.2)
    held_out = {int(each[-3:]) // 4 for each in column(builder, "id", "validation")}
    assert (len(held_out), sizes(builder)) == (1, {"train": 16, "validation": 4})
    assert column(built(path), "text")[3] == sentence(3)
    pairs = samples(range(6), premise_txt=sentence, hypothesis_txt=lambda n: "so it is", cls=str)
    assert column(built(tar(tmp_path / "b.tar", pairs)), "text_pair")[0] == "so it is"


def test_boxes_and_masks(tmp_path):
    objects = {"objects": [{"bbox": box, "label": "ab"[n]} for n, box in enumerate(BOXES)]}
    fields = {"png": photo, "json": lambda n: objects, "seg_png": lambda n: encoded(mask())}
    with pytest.raises(OptionError, match="which target") as error:
        built(tar(tmp_path / "a.tar", samples(range(3), **fields)))
    boxes, masks = offered(error)
    assert_boxes_cover_the_paint(next(boxes.examples()))
    assert column(masks, "mask")[0] == mask().tolist()


def test_arrays_and_images_of_several_types(tmp_path):
    pixels = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    arrays = samples([0, 1], image_npy=lambda n: npy(pixels + n), label_npy=npy)
    assert column(built(tar(tmp_path / "a.tar", arrays)), "image")[1] == (pixels + 1).tolist()
    mixed = [*labelled([0, 1]), ("2.JPG", photo(2, "JPEG")), ("2.cls", "0"), ("._2.JPG", "x")]
    assert sizes(built(tar(tmp_path / "b.tar", mixed))) == {"train": 3}


def test_a_caption_beside_a_label_is_asked_about(tmp_path):
    members = samples(range(4), png=photo, txt=sentence, cls=lambda n: str(n % 2))
    with pytest.raises(OptionError, match="both images and texts") as error:
        built(tar(tmp_path / "a.tar", members))
    tasks = [each.info.task for each in offered(error)]
    assert tasks == ["image_classification", "text_classification"]


def test_faulty_samples_are_reported(tmp_path):
    faulty = [("a.png", photo(90)), *samples([91], png=photo, cls=str), ("091.cls", "1")]
    faulty += [("c.png", b"not an image"), ("c.cls", "0"), ("d.png", photo(92)), ("d.cls", b"\xff")]
    builder = built(tar(tmp_path / "a.tar", [*labelled(range(4)), *faulty]), on_error="skip")
    found = {each.where.rpartition(":")[2]: each.kind for each in builder.info.problems}
    assert "image" in found.pop("c")
    assert found == {"a": "missing field", "091": "repeated field", "d": "bad field"}
    assert sizes(builder) == {"train": 4}


@pytest.mark.parametrize("place", ["between members", "in a header", "in a member", "gzip"])
def test_a_cut_shard_is_never_silent(tmp_path, place):
    path = tar(tmp_path / "a.tar", labelled(range(8)))
    with tarfile.open(path) as archive:
        start = archive.getmember("005.png").offset
    data = path.read_bytes()
    ends = {"between members": start, "in a header": start + 9, "in a member": start + 600}
    packed = gzip.compress(data, compresslevel=0)
    path.write_bytes(data[: ends[place]] if place in ends else packed[: start + 600])
    with pytest.raises(DataError, match=r'a\.tar is cut or damaged after.*on_error="skip"'):
        built(path)
    builder = built(path, on_error="skip")
    assert kinds(builder) == ["damaged shard"]
    assert 4 <= sizes(builder)["train"] < 8


def test_shards_joined_with_cat_are_read_whole(tmp_path):
    one, other = (tar(tmp_path / f"{n}.tar", labelled([n, n + 1])) for n in (0, 2))
    one.write_bytes(one.read_bytes() + other.read_bytes())
    assert sizes(built(one)) == {"train": 4}


def test_nothing_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    path = tar(tmp_path / "a.tar", samples([0, 1], png=photo, pyd=lambda n: pickle.dumps(Trap())))
    with pytest.raises(DataError, match="A pickle can run code"):
        built(path)
    with pytest.raises(OptionError, match="runs a command"):
        built("webdataset", path=f"pipe:touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_a_field_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "LARGEST_FIELD", 500)
    texts = {0: "a good one", 1: "a bad one", 2: "a " * 900}
    fields = {"txt_gz": lambda n: gzip.compress(texts[n].encode()), "cls": lambda n: str(n % 2)}
    builder = built(tar(tmp_path / "a.tar", samples(texts, **fields)), on_error="skip")
    assert kinds(builder) == ["field too large"]


PACKED_FOLDERS = {
    "classes": [(f"{name}/{n}.png", "") for name in ("cat", "dog") for n in range(3)],
    "dotted": [(f"train/{name}.{n}.jpg", "") for name in ("cat", "dog") for n in range(3)],
    "voc": samples(range(3), jpg=str, xml=str),
    "yolo": samples(range(3), jpg=str, txt=lambda n: "0 .5 .5 .1 .1\n" * n),
    "labelme": samples(range(3), jpg=str, json=lambda n: {"shapes": [], "imagePath": "a.jpg"}),
    "masks": samples(range(3), jpg=str, png=str),
    "tables": [(f"{split}.{end}", "") for split in ("train", "test") for end in ("csv", "json")],
}


@pytest.mark.parametrize("name", PACKED_FOLDERS)
def test_a_packed_folder_is_no_shard(tmp_path, name):
    assert not shards.is_shard(str(tar(tmp_path / "a.tar", PACKED_FOLDERS[name])))


def test_a_label_in_a_nested_record(tmp_path):
    members = samples(range(4), png=photo, json=lambda n: {"meta": {"label": "ab"[n % 2], "w": 9}})
    assert column(built(tar(tmp_path / "a.tar", members)), "label") == [0, 1, 0, 1]


def test_fields_that_the_first_samples_lack_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "SAMPLE_ROWS", 4)
    members = samples(range(4), txt=sentence, json=lambda n: {"label": "ab"[n % 2]})
    members += samples([4, 5], txt=sentence, json=lambda n: {"label": "a", "split": "test"})
    members += samples([6], txt=sentence, json=lambda n: {"label": "a"}, cls=str)
    problems = built(tar(tmp_path / "a.tar", members)).info.problems
    found = [(each.where[-3:], each.kind, each.message.split("'")[1]) for each in problems]
    assert found == [("004", "late field", "split"), ("006", "late field", "cls")]


def test_pairs_of_images_are_shards_if_they_are_numbered_so(tmp_path):
    names = ("train-0000.tar", "photos-2024.tar")
    paths = [tar(tmp_path / name, PACKED_FOLDERS["masks"]) for name in names]
    assert [shards.is_shard(str(path)) for path in paths] == [True, False]


def test_the_class_names_beside_the_shards(tmp_path):
    tar(tmp_path / "train/0.tar", samples(range(4), png=photo, cls=lambda n: str(n % 2 * 2)))
    for names in (["owl", "cat", "dog"], ["eel", "cat", "ant", "bee"]):
        (tmp_path / "classnames.txt").write_text("\n".join(names), encoding="utf-8")
        builder = built(tmp_path)
        assert (list(builder.info.class_names), column(builder, "label")) == (names, [0, 2] * 2)
