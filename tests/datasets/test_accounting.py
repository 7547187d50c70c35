"""Every file of a folder is read, passed over for a reason, or brought to the user's notice."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kerasrec
from kerasrec import KerasrecError, OptionError
from tests.datasets import layouts
from tests.datasets.formats.painted import paint, write
from tests.datasets.layouts import LABELLED_FILES, LAYOUTS, images

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def sizes(builder):
    return {name: split.num_examples for name, split in builder.info.splits.items()}


def kinds(builder):
    return [each.kind for each in builder.info.problems]


def offered(error):
    """The builders that the lines in an error make."""
    lines = re.findall(r"^ +kerasrec\.load(\(.*\))$", str(error), re.M)
    return [eval(f"kerasrec.builder{line}") for line in lines]


def is_silent(root, layout, add, place, stem, are_new):
    """Whether labelled files that are added to a prepared dataset change nothing that one sees."""
    LAYOUTS[layout](root)
    before = kerasrec.builder(root)
    assert not before.info.problems
    own = sorted(path.name for path in root.rglob("*.jpg"))
    had = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    add(root / place / stem, images(root / place, "new") if are_new or not own else own)
    if any(path.read_bytes() != content for path, content in had.items()):
        return False
    try:
        after = kerasrec.builder(root)
        return not after.info.problems and (after.name, sizes(after)) == (
            before.name,
            sizes(before),
        )
    except KerasrecError:
        return False


PLACES = [".", "extra", "val", "test", "meta/2024", "cat", "train", "images", "annotations"]
STEMS = ["more", "labels", "valid", "batch_2", "train_extra"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(*map(st.sampled_from, (list(LAYOUTS), LABELLED_FILES, PLACES, STEMS)))
def test_added_labelled_data_is_never_silent(tmp_path_factory, layout, add, place, stem):
    assert not is_silent(tmp_path_factory.mktemp("set"), layout, add, place, stem, are_new=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_harmless_files_raise_nothing_and_rebuild_nothing(tmp_path, layout):
    LAYOUTS[layout](tmp_path)
    before = kerasrec.builder(tmp_path)
    assert before.info.how_read[-1] == f"Every file in {tmp_path} was read."
    write(tmp_path / "model.keras", "PK")
    write(tmp_path / "fit.py", "print('label')")
    write(tmp_path / "README.md", "pax.jpg cat\n")
    if layout != "arrays":
        assert kerasrec.builder(tmp_path).info.path == before.info.path
    after = kerasrec.builder(before.name, path=tmp_path, on_error="raise")
    assert (sizes(after), kinds(after)) == (sizes(before), [])
    assert after.info.how_read[-1].endswith("unexplained files (2: 'fit.py', 'model.keras').")
    assert after.info.how_read[-1] in repr(after.info)


def test_a_split_in_another_format_is_asked_about(tmp_path):
    LAYOUTS["described YOLO"](tmp_path)
    layouts.box_table(tmp_path / "valid/_annotations", images(tmp_path / "valid", "v", 3))
    with pytest.raises(
        OptionError, match=r"fits the format yolo.*valid/_annotations.csv"
    ) as caught:
        kerasrec.builder(tmp_path).prepare()
    without, alone = offered(caught.value)
    assert (without.name, sizes(without)) == ("yolo", {"train": 4})
    assert "unexplained files" in kinds(without)
    assert (alone.name, sizes(alone)) == ("box_table", {"train": 3})
    # The store of the named format is no answer for the bare path.
    with pytest.raises(OptionError, match="not all of it"):
        kerasrec.builder(tmp_path).prepare()


def test_images_that_another_tool_annotated_are_not_background(tmp_path):
    LAYOUTS["bare YOLO"](tmp_path)
    layouts.labelme(tmp_path / "images/x", images(tmp_path / "images", "new", 2))
    with pytest.raises(OptionError, match="labels in the format labelme"):
        kerasrec.builder(tmp_path).prepare()


@pytest.mark.parametrize("copy", [layouts.labelme, layouts.box_table, layouts.cvat])
def test_the_same_annotations_in_a_second_format_are_only_reported(tmp_path, copy):
    LAYOUTS["bare YOLO"](tmp_path)
    copy(tmp_path / "source/boxes", images(tmp_path / "images"))
    builder = kerasrec.builder(tmp_path)
    assert (builder.name, sizes(builder), kinds(builder)) == (
        "yolo",
        {"train": 4},
        ["unexplained files"],
    )


@pytest.mark.parametrize("layout", ["bare YOLO", "records"])
def test_a_list_of_labelled_images_is_not_taken_for_class_names(tmp_path, layout):
    LAYOUTS[layout](tmp_path)
    name = kerasrec.builder(tmp_path).name
    (tmp_path / "classes.txt").unlink(missing_ok=True)
    write(tmp_path / "labels.txt", "".join(f"{n}.jpg cat\n" for n in "abcd"))
    builder = kerasrec.builder(name, path=tmp_path)
    assert not any(".jpg" in each for each in builder.info.class_names)
    assert "unexplained files" in kinds(builder)


def test_split_lists_that_are_not_followed_are_asked_about(tmp_path):
    names = images(tmp_path / "images")
    layouts.coco(tmp_path / "boxes", names)
    write(tmp_path / "train.txt", "\n".join(names))
    assert not kinds(kerasrec.builder(tmp_path))
    write(tmp_path / "val.txt", names[0])
    with pytest.raises(OptionError, match=r"seem to give a split.*val\.txt"):
        kerasrec.builder(tmp_path).prepare()


def test_a_mapping_of_labels_is_a_rival_to_the_folders(tmp_path):
    names = [name for folder in ("north", "south") for name in images(tmp_path / folder, folder)]
    layouts.mapping(tmp_path / "answers", names)
    with pytest.raises(OptionError, match=r"answers\.json"):
        kerasrec.builder(tmp_path).prepare()


def test_class_folders_beside_a_table_are_not_lost(tmp_path):
    layouts.image_table(tmp_path / "train", images(tmp_path / "train"))
    layouts.class_folders(tmp_path / "val")
    with pytest.raises(OptionError, match="images in class folders") as caught:
        kerasrec.builder(tmp_path).prepare()
    assert [sizes(each) for each in offered(caught.value)] == [{"train": 4}, {"train": 8}]


def test_masks_beside_a_table_are_reported(tmp_path):
    for name in images(tmp_path / "images"):
        paint(tmp_path / "masks" / name)
    layouts.image_table(tmp_path / "pets", images(tmp_path / "images"))
    (problem,) = kerasrec.builder(tmp_path).info.problems
    assert (problem.where, problem.kind) == (str(tmp_path / "masks"), "unexplained files")
    assert "masks" in problem.message


def test_two_layouts_are_each_offered(tmp_path):
    names = images(tmp_path)
    layouts.voc(tmp_path / "x", names)
    layouts.coco(tmp_path / "boxes", names[:3])
    with pytest.raises(OptionError, match="fits several layouts") as caught:
        kerasrec.builder(tmp_path)
    assert {e.name: sizes(e)["train"] for e in offered(caught.value)} == {
        "coco_json": 3,
        "pascal_voc": 4,
    }


@pytest.mark.parametrize("folder", [".", "batch"])
def test_a_tool_that_is_not_read_yet_is_named(tmp_path, folder):
    regions = [{"shape_attributes": {"name": "rect"}}]
    content = {n: {"filename": n, "regions": regions} for n in images(tmp_path / folder)}
    for path in (tmp_path, write(tmp_path / folder / "via.json", json.dumps(content))):
        with pytest.raises(OptionError, match="annotations from VGG Image Annotator"):
            kerasrec.builder(path)


def test_label_studios_flat_export_of_texts_is_still_a_table(tmp_path):
    rows = [{"text": t, "sentiment": c, "annotation_id": 1} for t, c in layouts.sentences("a")]
    assert sizes(kerasrec.builder(write(tmp_path / "a.json", json.dumps(rows)))) == {"train": 12}
