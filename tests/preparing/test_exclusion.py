import json
import os
import shutil

import pytest

import kerasrec
from kerasrec import DataError, OptionError
from kerasrec.viewing.checking import write_exclusions
from tests.builders import Texts
from tests.datasets.formats.tables.support import write, written
from tests.splitting import by_author, ids, kinds, message_of, sides_of, words
from tests.tiny_sources import photos, table

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

LEFT = ["cat/1.png", "cat/2.png", "dog/0.png", "dog/2.png"]


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return photos(tmp_path_factory.mktemp("pets"))


@pytest.mark.parametrize(
    "content",
    [
        "cat/0.png\ndog/1.png",
        '\ufeffid\r\n\r\n cat/0.png \r\n"dog/1.png",,\r\n,,\r\n',
        "# blurred\rcat\\0.png\r./dog/1.png\r".encode("utf-16"),
        "cat/0.png  # blurred, I think\ndog/1.png\t#\n",
        'why;ID;loss\n"dark; blurred";cat/0.png;2,5\n;dog/1.png;\n',
        "{0}/cat/0.png\ntrain:dog/1.png\n",
    ],
)
def test_a_file_reads_as_people_save_it(pets, tmp_path, content):
    path = write(tmp_path / "out.txt", content.format(pets) if type(content) is str else content)
    builder = kerasrec.builder(pets, exclude=path)
    assert ids(builder, "train") == LEFT
    assert not builder.info.problems
    assert "left out these examples: 2 of train" in builder.info.how_read[-1]


def test_the_file_may_lie_in_the_dataset_and_editing_it_makes_the_store_again(tmp_path):
    path = write(photos(tmp_path / "pets") / "exclude.txt", "cat/0.png\n")
    config = write(tmp_path / "pets.yaml", "path: pets\nexclude: pets/exclude.txt\n")
    assert len(ids(kerasrec.builder(config), "train")) == 5
    write(path, "cat/0.png\ndog/1.png\n")
    builder = kerasrec.builder(config)
    assert ids(builder, "train") == LEFT
    assert not builder.info.problems


def test_an_id_that_matches_nothing_is_reported_with_a_near_one(pets, tmp_path):
    path = write(tmp_path / "out.txt", "dog/1.png\nCat/0.PNG\ncat/1.png, cat/2.png\n")
    builder = kerasrec.builder(pets, exclude=path)
    assert len(ids(builder, "train")) == 5
    assert [each.where for each in builder.info.problems] == [f"{path}:2", f"{path}:3"]
    assert "Did you mean 'cat/0.png'?" in builder.info.problems[0].message


def test_the_others_keep_their_numbers_and_the_excluded_give_no_problem():
    rows = [(words(n), "ab"[n % 2]) for n in range(5)]
    rows[1] = ("no label", None)
    builder = Texts(rows=rows, exclude={"train/1", "train/2"}, on_error="raise")
    assert ids(builder, "train") == ["train/0", "train/3", "train/4"]
    assert not builder.info.problems
    assert ids(Texts(rows=by_author(4, 2), exclude=range(2)), "train") == ["2", "3"]


def test_rows_that_may_have_shifted_are_reported(tmp_path):
    path = table(tmp_path / "posts.csv", [(words(n), "ab"[n % 2]) for n in range(12)])
    listed = write(tmp_path / "out.txt", "posts.csv:3\n")
    assert not kerasrec.builder(path, exclude=listed).info.problems
    os.utime(listed, (0, 0))
    assert "posts.csv has changed" in message_of(
        kerasrec.builder(path, exclude=listed), "ids may have shifted"
    )


def coco(folder):
    photos(folder, ["images"], 8)
    names = [f"{n}.png" for n in range(8)] + ["gone.png"]
    boxes = [[1, 1, 9, 9]] * 6 + [[1, 1, 0, 0], "none", [1, 1, 9, 9]]
    content = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(names)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "bbox": b} for n, b in enumerate(boxes)
        ],
        "categories": [{"id": 1, "name": "cell"}],
    }
    write(folder / "boxes.json", json.dumps(content))
    return ["images/6.png", "images/7.png", "images/gone.png"]


def yolo(folder):
    photos(folder, ["images"], 8)
    write(folder / "classes.txt", "cell\n")
    for n, rows in enumerate(["0 .5 .5 .2 .2\n"] * 6 + ["0 .5 .5 .2 .2\n0 x\n", "0 x\n"]):
        write(folder / f"labels/{n}.txt", rows)
    return ["images/6.png", "images/7.png"]


def box_table(folder):
    photos(folder, ["images"], 8)
    rows = [[f"{n}.png", "cell", 1, 1, 9, 9] for n in range(8)]
    rows += [["6.png", "cell", 1, 1, "x", 9], ["7.png", "cell", 1, 1, 1, 1]]
    write(folder / "boxes.csv", written([["file", "class", "xmin", "ymin", "xmax", "ymax"], *rows]))
    return ["images/6.png", "images/7.png"]


@pytest.mark.parametrize("layout", [coco, yolo, box_table])
def test_what_is_wrong_with_an_excluded_images_boxes_does_not_matter(tmp_path, layout):
    faulty = layout(tmp_path / "data")
    builder = kerasrec.builder(tmp_path / "data", exclude=faulty, on_error="raise")
    assert ids(builder, "train") == [f"images/{n}.png" for n in range(6)]
    assert not builder.info.problems

    path = tmp_path / "found.txt"
    assert write_exclusions(tmp_path / "data", {}, path) >= len(faulty)
    builder = kerasrec.builder(tmp_path / "data", exclude=path)
    assert len(ids(builder, "train")) == 6
    assert not builder.info.problems


def test_the_written_file_clears_faults_leaks_and_conflicts_and_loses_no_line(tmp_path):
    rows = [(words(n), "ab"[n % 2]) for n in range(40)]
    faulty = [(words(50), ""), (words(0), "a"), (words(0), "b")]
    table(tmp_path / "train.csv", [*rows, *faulty, (words(51), "a", "a cell", "too many")])
    table(tmp_path / "test.csv", [rows[5], (words(60), "a")])
    path = write(tmp_path / "out" / "ids.txt", "# mine\r\ntrain.csv:10".encode("utf-16"))
    source = {name: tmp_path / f"{name}.csv" for name in ("train", "test")}
    assert write_exclusions(source, {}, path) == 4
    lines = path.read_text().splitlines()
    assert lines[0] == "# mine"
    assert sorted(lines[1:]) == sorted(f"train.csv:{n}" for n in (10, 7, 42, 44, 45))
    assert not kerasrec.builder(source, exclude=path).info.problems
    assert write_exclusions(source, {"exclude": path}, path) == 0
    assert path.read_text().splitlines() == lines


def test_where_splits_share_ids_only_train_gives_its_example_up(tmp_path):
    source = {"train": photos(tmp_path / "a"), "test": tmp_path / "b"}
    for name in ("cat", "dog"):
        shutil.copytree(
            tmp_path / "a" / name, tmp_path / "b" / name, ignore=lambda *_: ["1.png", "2.png"]
        )
    write_exclusions(source, {"exclude": ["dog/2.png"]}, tmp_path / "out.txt")
    builder = kerasrec.builder(source, exclude=tmp_path / "out.txt")
    assert ids(builder, "train") == ["cat/1.png", "cat/2.png", "dog/1.png"]
    assert ids(builder, "test") == ["cat/0.png", "dog/0.png"]
    assert not builder.info.problems


def test_train_gives_up_a_group_that_test_has_and_odd_ids_read_back(tmp_path):
    rows = by_author(12, 12)
    rows[1]["author"] = rows[0]["author"]
    rows[3]["id"] = 'two\n"lines" \x1b\udce9'
    options = {"rows": {"train": rows, "test": [{**rows[3], "id": "t", "text": "new"}]}}
    options["group_by"] = "author"
    assert kinds(Texts(**options)) == ["group in two splits"]
    assert write_exclusions(Texts, options, tmp_path / "out.txt") == 1
    builder = Texts(**options, exclude=tmp_path / "out.txt")
    assert len(sides_of(builder)) == 12 and not builder.info.problems


def test_no_file_of_the_dataset_is_written_to(tmp_path):
    content = "".join(f"{'ab'[n % 2]}\t{words(n)}\n" for n in range(12))
    path = write(tmp_path / "posts.txt", content)
    with pytest.raises(OptionError, match="is read as part of the dataset"):
        write_exclusions(path, {}, path)
    assert path.read_text() == content


class Frame(list):
    """Like a data frame, it iterates over the names of its columns."""

    ndim = 2


@pytest.mark.parametrize(
    "value", ["cat/0.png", 3, True, {"a": 1}, [["a"]], [True, False], Frame(["id"])]
)
def test_what_is_no_list_and_no_file_is_refused(pets, value):
    with pytest.raises(OptionError, match="`exclude` should be a list of ids"):
        kerasrec.builder(pets, exclude=value)


def test_excluding_everything_is_an_error():
    with pytest.raises(DataError, match=r"no usable example left.*`exclude`"):
        Texts(rows=by_author(2, 2), exclude=[0, 1]).prepare()
