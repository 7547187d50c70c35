import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kerasrec
from kerasrec.core.errors import DataError
from kerasrec.testing import check_builder
from tests.datasets.formats.tables.support import picture, reported, write, written

LABELS = ["cat", "dog", "cat", "dog"]


def dataset(root, folder="images", name="{}.png", table="labels.csv", header=("file", "label")):
    for number in range(4):
        picture(root / folder / f"{number}.png", 10 * number + len(folder))
    rows = [(name.format(number), label) for number, label in enumerate(LABELS)]
    return write(root / table, written([header, *rows] if header else rows))


def read(source, split="train", **options):
    builder = kerasrec.builder(source, **options)
    assert builder.name == "image_table"
    return [(e["id"], e["label"]) for e in builder.generate(split)], reported(builder)


def expected(folder):
    return [(f"{folder}{number}.png", label) for number, label in enumerate(LABELS)], []


def test_conformance(tmp_path):
    check_builder(kerasrec.builder(dataset(tmp_path)))


@pytest.mark.parametrize(
    "name", ["{}.png", "{}.PNG", "images/{}.png", ".\\images\\{}.png", "C:\\old\\{}.png", "{}"]
)
def test_names_as_people_write_them(tmp_path, name):
    table = dataset(tmp_path, name=name, header=("id" if name == "{}" else "file", "label"))
    assert read(tmp_path) == read(table) == expected("images/")


def test_no_header_and_images_beside_the_tables_folder(tmp_path):
    table = dataset(tmp_path, table="annotations/a.csv", header=None)
    assert read(tmp_path) == read(table) == expected("images/")


def test_images_elsewhere(tmp_path):
    table = dataset(tmp_path, folder="far/away", table="a/b/labels.csv")
    with pytest.raises(DataError, match=r"'0\.png'.*`images=`"):
        read(table)
    assert read(table, images=tmp_path / "far/away") == expected("")


def test_splits_that_share_file_names_never_borrow_images(tmp_path):
    dataset(tmp_path, "train", table="train.csv")
    dataset(tmp_path, "val", table="val.csv")
    assert read(tmp_path, "validation")[0] == expected("val/")[0]
    (tmp_path / "train/2.png").unlink()
    with pytest.warns(kerasrec.DataWarning, match=r"train\.csv:4"):
        info = kerasrec.builder(tmp_path).info
    assert [split.num_examples for split in info.splits.values()] == [3, 4]


def test_doubtful_rows_and_unlisted_images_are_reported(tmp_path):
    table = dataset(tmp_path)
    for name in ("a/twin.png", "b/twin.png", "images/spare.png"):
        picture(tmp_path / name, 99)
    write(table, table.read_text() + "twin.png,cat\n,dog\n1.png,cat\n")
    assert read(tmp_path)[1] == [
        ("labels.csv:6", "several images fit", "example left out"),
        ("labels.csv:7", "no image name", "example left out"),
        ("labels.csv:8", "image named twice", "kept"),
        ("images", "image not in table", "kept"),
    ]


def test_a_competitions_layout(tmp_path):
    dataset(tmp_path, "train_images", "{}", "train.csv", ("id_code", "diagnosis"))
    picture(tmp_path / "test_images/7.png", 200)
    write(tmp_path / "test.csv", "id_code\n7\n")
    write(tmp_path / "sample_submission.csv", "id_code,diagnosis\n7,cat\n")
    problem = ("test.csv", "table without labels", "kept")
    assert read(tmp_path) == (expected("train_images/")[0], [problem])
    with pytest.warns(kerasrec.DataWarning):
        assert list(kerasrec.builder(tmp_path).info.splits) == ["train"]


def test_only_images_and_tables_rebuild_the_store(tmp_path):
    dataset(tmp_path)
    first = kerasrec.builder(tmp_path).info.path
    write(tmp_path / "history.csv", "epoch,loss\n0,0.5\n1,0.4\n")
    assert kerasrec.builder(tmp_path).info.path == first
    picture(tmp_path / "images/1.png", 77, (9, 9))
    assert kerasrec.builder(tmp_path).info.path != first


def test_credits_beside_class_folders_are_not_labels(tmp_path):
    picture(tmp_path / "cats/1.png", 1)
    picture(tmp_path / "dogs/2.png", 2)
    write(tmp_path / "credits.csv", "file,author\n1.png,Ann\n2.png,Bo\n")
    assert kerasrec.builder(tmp_path).name == "image_folder"


def test_images_inside_parquet(tmp_path):
    dataset(tmp_path)
    images = [{"bytes": p.read_bytes(), "path": None} for p in sorted(tmp_path.glob("images/*"))]
    pq.write_table(pa.table({"image": images, "label": LABELS}), tmp_path / "a.parquet")
    examples = kerasrec.builder(tmp_path / "a.parquet").examples()
    assert [(e["image"][0, 0, 0], e["label"]) for e in examples] == [
        (6, 0),
        (16, 1),
        (26, 0),
        (36, 1),
    ]


@pytest.mark.parametrize(
    "stray", ["{}/private/x.png", "../private/x.png", "images/../../private/x.png"]
)
def test_a_row_that_leaves_the_dataset_is_reported(tmp_path, stray):
    table = dataset(tmp_path / "set")
    picture(tmp_path / "private/x.png", 3)
    write(table, f"{table.read_text()}{stray.format(tmp_path)},cat\n")
    problem = ("labels.csv:6", "image outside the dataset", "kept")
    assert read(table)[1] == read(table.parent)[1] == [problem]


@pytest.mark.parametrize("name", ["../images/{}.png", "ROOT/images/{}.png"])
def test_a_table_that_reaches_all_its_images_so_is_not(tmp_path, name):
    table = dataset(tmp_path, name=name.replace("ROOT", str(tmp_path)), table="annotations/a.csv")
    assert read(table)[1] == read(table.parent)[1] == read(tmp_path)[1] == []


def test_a_copy_whose_rows_name_the_original_is_reported_once(tmp_path):
    dataset(tmp_path / "old")
    dataset(tmp_path / "copy", name=f"{tmp_path}/old/images/{{}}.png")
    assert read(tmp_path / "copy")[1] == [("labels.csv:2", "image outside the dataset", "kept")]
