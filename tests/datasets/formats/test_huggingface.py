import json

import datasets
import fsspec
import numpy as np
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Image, List, Value
from fsspec.implementations.memory import MemoryFileSystem

from kerasrec.core.boxes import from_xyxy
from kerasrec.core.errors import DataError, OptionError
from kerasrec.datasets.formats.webdataset import shards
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
from tests.datasets.formats.painted import HEIGHT, WIDTH, assert_boxes_cover_the_paint, paint, write

datasets.disable_progress_bars()
NAMES = ["dog", "cat", "owl"]
BOX_LIST = List(List(Value("float32"), length=4))


def photos(numbers, **columns):
    """Each further column is its values and its feature."""
    data = {"image": ([{"bytes": photo(n), "path": None} for n in numbers], Image()), **columns}
    features = Features({name: feature for name, (_, feature) in data.items()})
    return Dataset.from_dict({name: values for name, (values, _) in data.items()}, features)


def pets(numbers, label=lambda n: n % 2):
    return photos(numbers, label=([*map(label, numbers)], ClassLabel(names=NAMES)))


def reviews(numbers):
    data = {"text": [f"review number {n}" for n in numbers], "label": [n % 2 for n in numbers]}
    return Dataset.from_dict(data).cast_column("label", ClassLabel(names=["neg", "pos"]))


def with_objects(box_format, boxes=BOXES, count=3):
    cell = {"bbox": from_xyxy(boxes, box_format, HEIGHT, WIDTH).tolist(), "category": [2, 0]}
    feature = {"bbox": BOX_LIST, "category": List(ClassLabel(names=NAMES))}
    return photos(range(count), objects=([cell] * count, feature))


def shard(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.to_parquet(path)
    return path


def lines(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows))


def test_saved_splits_with_class_names_and_withheld_labels(tmp_path):
    splits = {"train": pets(range(6)), "dev": pets([6, 7]), "test": pets([8], lambda n: -1)}
    DatasetDict(splits).save_to_disk(tmp_path, num_shards={"train": 3, "dev": 1, "test": 1})
    datasets.load_from_disk(tmp_path)["train"].map(lambda row: {"label": 2})
    builder = built(tmp_path)
    assert (builder.name, sizes(builder)) == ("huggingface", {"train": 6, "validation": 2})
    assert (list(builder.info.class_names), column(builder, "label")) == (NAMES, [0, 1] * 3)
    assert kinds(builder) == ["table without labels"]


def test_a_cut_or_missing_arrow_file(tmp_path):
    reviews(range(4)).save_to_disk(tmp_path, num_shards=2)
    path = tmp_path / "data-00001-of-00002.arrow"
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(DataError, match="not a whole Arrow stream"):
        built(tmp_path)
    path.unlink()
    with pytest.raises(DataError, match=r"state\.json lists 'data-00001"):
        built(tmp_path)


def test_a_dataset_in_memory_is_read_as_it_stands_and_keyed_by_content():
    whole = reviews(range(10))
    chosen = whole.filter(lambda row: row["text"][-1] != "3").shuffle(seed=1).select(range(6))
    builder = built(chosen.with_format("numpy"))
    assert column(builder, "text") == list(chosen["text"])
    assert column(builder, "label") == list(chosen["label"])
    assert built(chosen.flatten_indices()).info.path == builder.info.path
    assert built(whole.select(range(6))).info.path != builder.info.path
    renamed = chosen.cast_column("label", ClassLabel(names=["bad", "good"]))
    assert list(built(renamed).info.class_names) == ["bad", "good"]
    both = built(DatasetDict(train=whole, val=reviews([20, 21])))
    assert sizes(both) == {"train": 10, "validation": 2}
    with pytest.raises(OptionError, match="streaming=True"):
        built(whole.to_iterable_dataset())


def test_images_by_path_are_watched(tmp_path):
    paths = [str(tmp_path / f"{n}.png") for n in range(2)]
    for n in range(2):
        write(tmp_path / f"{n}.png", photo(n))
    dataset = Dataset.from_dict({"image": paths, "label": ["a", "b"]}).cast_column("image", Image())
    before = column(built(dataset), "image")
    write(tmp_path / "0.png", photo(5))
    after = column(built(dataset), "image")
    assert (before[0] != after[0], before[1] == after[1]) == (True, True)


def test_an_unlabelled_row_is_reported():
    builder = built(pets(range(12), lambda n: n % 2 if n else -1))
    assert (sizes(builder), kinds(builder)) == ({"train": 11}, ["no label"])


def test_other_tasks():
    tags = ([[0, 2], [1], []], List(ClassLabel(names=NAMES)))
    assert column(built(photos(range(3), labels=tags)), "labels") == [[0, 2], [1], []]
    numbers = range(30)
    pairs = {f"sentence{k}": [f"text {k} of row {n}" for n in numbers] for k in (1, 2)}
    builder = built(Dataset.from_dict(pairs | {"label": [n / 7 for n in numbers], "idx": numbers}))
    assert builder.info.task == "text_regression"
    assert column(builder, "text_pair")[1] == "text 2 of row 1"


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "rel_xyxy", "rel_center_xywh"])
def test_the_one_box_format_that_fits_is_found(tmp_path, box_format):
    boxes = [BOXES[0], (56, 40, 96, 64)]
    shard(with_objects(box_format, boxes), tmp_path / "data/train-00000-of-00001.parquet")
    builder = built(tmp_path)
    np.testing.assert_allclose(column(builder, "boxes")[0], boxes, atol=1e-3)
    assert (column(builder, "labels")[0], list(builder.info.class_names)) == ([2, 0], NAMES)
    assert builder.info.details["box_format"] == box_format


def test_box_formats_that_both_fit_are_asked_about():
    dataset = with_objects("xyxy", [(2, 4, 20, 24), (4, 2, 30, 20)])
    with pytest.raises(OptionError, match="several fit") as error:
        built(dataset)
    firsts = [column(each, "boxes")[0][0] for each in offered(error, dataset=dataset)]
    assert firsts == [[2, 4, 22, 28], [2, 4, 20, 24]]


def test_masks_with_the_names_beside_them(tmp_path):
    masks = ([{"bytes": encoded(mask()), "path": None}] * 2, Image())
    dataset = photos([0, 1], label=masks).rename_column("image", "pixel_values")
    shard(dataset, tmp_path / "data/train-00000-of-00001.parquet")
    write(tmp_path / "id2label.json", json.dumps({"0": "ground", "2": "car", "1": "road"}))
    builder = built(tmp_path)
    assert list(builder.info.class_names) == ["ground", "road", "car"]
    assert column(builder, "mask")[0] == mask().tolist()


CORNERS = [dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)) for box in BOXES]
OBJECTS = {
    "dict of lists": {"objects": {"bbox": BOXES, "categories": ["a", "b"]}},
    "list of dicts": {
        "objects": [{"bbox": b, "label": n} for n, b in zip("ab", BOXES, strict=True)]
    },
    "named corners": {"boxes": [each | {"name": n} for n, each in zip("ab", CORNERS, strict=True)]},
    "two columns": {"bboxes": BOXES, "labels": ["a", "b"]},
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("form", OBJECTS)
def test_objects_in_metadata(tmp_path, form, suffix):
    rows = [{"file_name": f"in/{n}.png", **json.loads(json.dumps(OBJECTS[form]))} for n in range(2)]
    for split in ("train", "test"):
        for n, row in enumerate(rows):
            paint(tmp_path / split / row["file_name"], BOXES, orientation=(1, 6)[n])
        path = tmp_path / split / f"metadata.{suffix}"
        if suffix == "csv":
            import pandas as pd

            pd.DataFrame(rows).to_csv(path, index=False)
        else:
            lines(path, rows) if suffix == "jsonl" else shard(Dataset.from_list(rows), path)
    builder = built(tmp_path)
    assert column(builder, "id", "test") == ["test/in/0.png", "test/in/1.png"]
    for example in builder.examples():
        assert_boxes_cover_the_paint(example)
        assert list(example["labels"]) == [0, 1]


def test_faults_in_metadata_are_reported(tmp_path):
    good = {"bbox": BOXES, "category": [3, 7]}
    cells = [good] * 6 + [None, {"bbox": BOXES, "category": [3]}, "x", good | {"category": [3, -1]}]
    rows = [{"file_name": f"{n}.png", "objects": cell} for n, cell in enumerate(cells)]
    for n in range(len(rows) + 1):
        write(tmp_path / f"data/{n}.png", photo(n))
    write(tmp_path / "outside.png", photo(50))
    rows += [{"file_name": name, "objects": good} for name in ("../outside.png", "gone.png")]
    builder = built(lines(tmp_path / "data/metadata.jsonl", rows).parent, on_error="skip")
    assert [*map(len, column(builder, "boxes"))] == [2] * 6 + [0, 1]
    assert list(builder.info.class_names) == ["3", "7"]
    assert kinds(builder) == [
        *("bad objects", "image not in table", "image outside the dataset", "misaligned field"),
        *("missing image", "no label"),
    ]


def test_masks_in_metadata_and_class_options(tmp_path):
    rows = [{"file_name": f"{n}.png", "mask_file_name": f"m/{n}.png"} for n in range(2)]
    for n, row in enumerate(rows):
        write(tmp_path / row["file_name"], photo(n))
        write(tmp_path / row["mask_file_name"], encoded(mask()))
    lines(tmp_path / "metadata.jsonl", rows)
    assert column(built("huggingface", path=tmp_path), "mask")[1] == mask().tolist()
    builder = built(with_objects("xyxy"), class_map={"owl": "bird", "dog": None})
    assert column(builder, "boxes")[0] == [list(BOXES[0])]


def test_a_label_beside_objects(tmp_path):
    dataset = with_objects("xyxy").add_column("label", ["day", "night", "day"])
    path = shard(dataset, tmp_path / "a.parquet")
    assert (built(path).name, kinds(built(path))) == ("image_table", ["unused objects"])
    assert not kinds(built(path, task="classification"))
    assert built(path, task="detection").info.task == "detection"
    with pytest.raises(OptionError, match="which target") as error:
        built(dataset)
    tasks = [each.info.task for each in offered(error, dataset=dataset)]
    assert tasks == ["detection", "image_classification"]


CARD = """---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/train-*}
  - {split: validation_matched, path: en/other.parquet}
- config_name: de
  data_files: de/*.parquet
---
"""


def repository(folder):
    shard(reviews(range(4)), folder / "en/train-00000-of-00001.parquet")
    shard(reviews([4, 5]), folder / "en/other.parquet")
    shard(reviews(range(6, 12)), folder / "de/train-00000-of-00001.parquet")
    return write(folder / "README.md", CARD).parent


def test_configs(tmp_path):
    with pytest.raises(OptionError, match="several configs") as error:
        built(repository(tmp_path))
    english, german = offered(error)
    assert (sizes(english), sizes(german)) == ({"train": 4, "validation_matched": 2}, {"train": 6})
    assert not kinds(german)
    with pytest.raises(OptionError, match="Unknown config 'fr'"):
        built(tmp_path, config="fr")
    (tmp_path / "README.md").unlink()
    assert sizes(built(tmp_path, config="de")) == {"train": 6}


def test_a_repository_through_a_mock_of_the_hub(tmp_path):
    class Hub(MemoryFileSystem):
        protocol, store, pseudo_dirs, cachable = "hf", {}, [""], False
        root_marker = ""

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("hf://").strip("/")

    before = fsspec.get_filesystem_class("hf")
    fsspec.register_implementation("hf", Hub, clobber=True)
    try:
        for path in repository(tmp_path).rglob("*.*"):
            Hub().pipe(f"datasets/owner/name/{path.relative_to(tmp_path)}", path.read_bytes())
        builder = built("hf://datasets/owner/name", config="de")
    finally:
        fsspec.register_implementation("hf", before, clobber=True)
    assert (sizes(builder), list(builder.info.class_names)) == ({"train": 6}, ["neg", "pos"])


def test_what_the_table_formats_read_stays_theirs(tmp_path):
    shard(pets(range(4)), tmp_path / "a/data/train-00000-of-00001.parquet")
    reviews(range(4)).to_csv(write(tmp_path / "b/train.csv", ""))
    reviews(range(2)).save_to_disk(tmp_path / "b/saved")
    for n in range(4):
        write(tmp_path / f"c/{n}.png", photo(n))
    rows = "".join(f"{n}.png,{NAMES[n % 2]}\n" for n in range(4))
    write(tmp_path / "c/metadata.csv", f"file_name,label\n{rows}")
    assert [built(tmp_path / n).name for n in "abc"] == ["image_table", "text_table", "image_table"]
    for name in "ac":
        own, usual = built("huggingface", path=tmp_path / name), built(tmp_path / name)
        assert [column(own, k) for k in ("id", "label")] == [
            column(usual, k) for k in ("id", "label")
        ]


def test_one_metadata_file_above_the_split_folders(tmp_path):
    names = ["train/0.png", "train/1.png", "test/2.png"]
    for n, name in enumerate(names):
        write(tmp_path / name, photo(n))
    lines(tmp_path / "metadata.jsonl", [{"file_name": n, **OBJECTS["two columns"]} for n in names])
    assert sizes(built(tmp_path)) == {"train": 2, "test": 1}


def test_what_is_no_label_is_not_taken_for_one():
    captions = ([f"a photo of thing {n}" for n in range(3)], Value("string"))
    with pytest.raises(OptionError, match="no column that looks like the label"):
        built(photos(range(3), text=captions))
    ids = ([0, 1, 0, 1], ClassLabel(names=NAMES))
    with pytest.raises(OptionError, match="several columns that could be the label"):
        built(photos(range(4), fine_label=ids, coarse_label=ids))


def test_class_names_in_the_card(tmp_path):
    card = """---
dataset_info:
  features:
  - {name: image, dtype: image}
  - name: objects
    sequence:
    - {name: bbox, sequence: float32}
    - {name: category, dtype: {class_label: {names: {'0': dog, '1': cat, '2': dog}}}}
---
"""
    write(tmp_path / "README.md", card)
    write(tmp_path / "0.png", photo(0))
    row = {"file_name": "0.png", "objects": {"bbox": BOXES, "category": [2, 1]}}
    builder = built(lines(tmp_path / "metadata.jsonl", [row]).parent, box_format="xyxy")
    assert list(builder.info.class_names) == ["dog", "cat", "dog (2)"]
    assert column(builder, "labels") == [[2, 1]]


def test_a_mask_beside_a_column_of_other_classes(tmp_path):
    masks = ([{"bytes": encoded(mask()), "path": None}] * 2, Image())
    dataset = photos([0, 1], annotation=masks, scene=([0, 1], ClassLabel(names=NAMES)))
    assert column(built(shard(dataset, tmp_path / "a.parquet")), "mask")[0] == mask().tolist()


def test_one_box_and_one_label_for_each_image(tmp_path):
    dataset = pets([0, 1]).add_column("bbox", [[*BOXES[1]]] * 2)
    with pytest.raises(OptionError, match="which target") as error:
        built(shard(dataset, tmp_path / "a.parquet"))
    boxes, labels = offered(error)
    assert (column(boxes, "boxes")[1], column(boxes, "labels")) == ([[*BOXES[1]]], [[0], [1]])
    assert (list(boxes.info.class_names), column(labels, "label")) == (NAMES, [0, 1])


def test_arrays_of_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 9, 3))
    features = Features(image=datasets.Array3D((8, 9, 3), "uint8"), label=ClassLabel(names=NAMES))
    dataset = Dataset.from_dict({"image": pixels, "label": [0, 1]}, features)
    for source in (dataset, shard(dataset, tmp_path / "a.parquet")):
        assert column(built(source), "image") == pixels.tolist()


def with_labels(labels, **columns):
    texts = [f"review number {n}" for n in range(len(labels))]
    dataset = Dataset.from_dict({"text": texts, "labels": labels, **columns})
    return dataset.cast_column("labels", List(ClassLabel(names=NAMES)))


@pytest.mark.parametrize(
    ("cells", "names", "ids"),
    [
        ([[1, 0, 0], [1, 0, 1]], NAMES, [[0], [0, 2]]),
        ([[1, 0, 0, 0], [0, 0, 1, 1]], [*"0123"], [[0], [2, 3]]),
        ([[0, 1], [1, 0]], NAMES, [[0, 1], [0, 1]]),
    ],
)
def test_vectors_under_a_feature_that_names_classes(tmp_path, cells, names, ids):
    for source in (dataset := with_labels(cells), shard(dataset, tmp_path / "a.parquet")):
        builder = built(source)
        assert list(builder.info.class_names) == names
        assert [sorted(each) for each in column(builder, "labels")] == ids


def test_tags_of_tokens_are_not_taken_for_labels_of_the_text():
    dataset = with_labels([[0, 0, 2], [1, 0, 0]], tokens=[["review", "number", "0"]] * 2)
    with pytest.raises(OptionError, match="a tag for each item of 'tokens'") as error:
        built(dataset)
    assert column(offered(error, dataset=dataset)[0], "labels") == [[0, 2], [0, 1]]
    named = with_labels([[0, 2], [1]], names=[["dog", "owl"], ["cat"]])
    assert column(built(named), "labels") == [[0, 2], [1]]


@pytest.mark.parametrize("name", ["train.parquet", "train.arrow"])
def test_a_clone_without_git_lfs(tmp_path, name):
    write(tmp_path / name, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(DataError, match="git lfs pull"):
        built(tmp_path)


@pytest.mark.parametrize("form", ["saved", "metadata"])
def test_real_digits(real_data, tmp_path, form):
    facts = json.loads((real_data / "facts.json").read_bytes())["webdataset_sample"]["sample.tgz"]
    found = [*shards.samples(str(real_data / "webdataset_sample/sample.tgz"), lambda *_: True)]
    if form == "saved":
        rows = [{"image": each.fields["png"], "label": int(each.fields["cls"])} for each in found]
        features = Features(image=Image(), label=ClassLabel(num_classes=10))
        Dataset.from_list(rows, features).save_to_disk(tmp_path, num_shards=2)
    else:
        for each in found:
            write(tmp_path / f"{each.key}.png", each.fields["png"])
        rows = [{"file_name": f"{e.key}.png", "label": int(e.fields["cls"])} for e in found]
        lines(tmp_path / "metadata.jsonl", rows)
    assert built(tmp_path).info.splits["train"].class_counts == facts["samples_per_class"]
