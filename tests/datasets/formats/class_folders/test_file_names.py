import pytest

import kerasrec
from tests.datasets.formats.class_trees import counts, expanded, kinds, offered, photo_tree, write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

TWO = {"cat": 2, "dog": 2}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("{cat,dog}.{1,2}.jpg", {"train": TWO}),
        ("{cat,dog}{1,2}.jpg", {"train": TWO}),
        ("{cat,dog}~({1,2}).jpg", {"train": TWO}),
        ("photos/{cat,dog}-{1,2}.png", {"train": TWO}),
        ("{1,2}_cat.jpg {3,4}_dog.jpg", {"train": TWO}),
        ("{cat,dog}_{1,2}_jpg.rf.0a1b.jpg", {"train": TWO}),
        ("part1/{cat,dog}.1.jpg part2/{cat,dog}.2.jpg", {"train": TWO}),
        ("images/{Bengal,shiba_inu}_{1,2}.jpg", {"train": {"Bengal": 2, "shiba_inu": 2}}),
        ("{bus,train}_{1,2}.jpg", {"train": {"bus": 2, "train": 2}}),
        ("{train,val}/{cat,dog}.{1,2}.jpg", {"train": TWO, "validation": TWO}),
        ("train/{cat,dog}/{1,2}.jpg test/{cat,dog}.{1,2}.jpg", {"train": TWO, "test": TWO}),
    ],
)
def test_labels_in_file_names(tmp_path, names, expected):
    builder = kerasrec.builder(photo_tree(tmp_path, names))
    assert (counts(builder), kinds(builder)) == (expected, [])
    assert "in the file names" in " ".join(builder.info.how_read)


def test_dogs_and_cats_with_a_sample_submission(tmp_path):
    photo_tree(tmp_path, "train/train/{cat,dog}.{1,2}.jpg test1/test1/{1,2,3}.jpg")
    builder = kerasrec.builder(write(tmp_path, {"sampleSubmission.csv": "id,label\n1,0\n2,0\n3,0"}))
    assert (counts(builder), kinds(builder)) == ({"train": TWO}, ["unlabelled folder"])


def test_labels_in_the_names_of_texts(tmp_path):
    names = expanded("{neg,pos}_{1,2,3}.txt")
    builder = kerasrec.builder(write(tmp_path, {name: f"A review in {name}" for name in names}))
    assert counts(builder) == {"train": {"neg": 3, "pos": 3}}


def test_an_odd_name_is_left_out(tmp_path):
    builder = kerasrec.builder(photo_tree(tmp_path, "{cat,dog}.{1,2,3,4,5}.jpg IMG_1.jpg"))
    assert (counts(builder), kinds(builder)) == ({"train": {"cat": 5, "dog": 5}}, ["no label"])


@pytest.mark.parametrize(
    "names",
    [
        "{IMG,DSC}_{1,2}.jpg",
        "{frame,image}_{1,2}.jpg",
        "{train,test}_{1,2}.jpg",
        "{left,right}_{1,2}.jpg",
        "{1,2}_{flair,dwi}.png",
        "{anna,bert,cleo}_1.jpg",
    ],
)
def test_other_prefixes_are_no_labels(tmp_path, names):
    with pytest.raises(kerasrec.KerasrecError, match="fits no known layout"):
        kerasrec.builder(photo_tree(tmp_path, names)).prepare()


@pytest.mark.parametrize(
    "names",
    [
        "cat/cat.{1,2}.jpg dog/dog.{1,2}.jpg",
        "cat/{persian,siamese}_1.jpg dog/{pug,beagle}_1.jpg",
        "{cat,dog}/{alice,bob}_1.jpg",
        "{cat,dog}/{IMG,DSC}_1.jpg",
    ],
)
def test_class_folders_come_first(tmp_path, names):
    builder = kerasrec.builder(photo_tree(tmp_path, names))
    assert (counts(builder), kinds(builder)) == ({"train": TWO}, [])


def test_file_names_that_cut_across_the_folders(tmp_path):
    builders = offered(photo_tree(tmp_path / "a", "{indoor,outdoor}/{cat,dog}.1.jpg"))
    assert [each.info.class_names for each in builders] == [["indoor", "outdoor"], ["cat", "dog"]]
    builder = kerasrec.builder(photo_tree(tmp_path / "b", "{alice,bob}/{cat,dog}.1.jpg"))
    assert kinds(builder) == ["labels in file names"]


def test_a_file_in_the_wrong_folder(tmp_path):
    photo_tree(tmp_path, "cat/cat.{1,2}.jpg dog/dog.{1,2}.jpg dog/cat.3.jpg")
    (problem,) = kerasrec.builder(tmp_path).info.problems
    assert (problem.kind, "'dog/cat.3.jpg'" in problem.message) == ("named for another class", True)
    builder = kerasrec.builder(tmp_path, labels_from="file_names")
    assert (counts(builder), kinds(builder)) == ({"train": {"cat": 3, "dog": 2}}, [])


def test_labels_in_a_train_folder_that_passes_for_a_class(tmp_path):
    builder = kerasrec.builder(photo_tree(tmp_path, "train/{cat,dog}.{1,2}.jpg other/{1,2}.jpg"))
    assert kinds(builder) == ["labels in file names"]


def test_a_leading_number_is_offered_as_the_class(tmp_path):
    photo_tree(tmp_path, "{training,validation}/{0,1,10}_{0,1}.jpg")
    with pytest.raises(kerasrec.DataError, match="labels_from='file_names'"):
        kerasrec.builder(tmp_path).prepare()
    found = counts(kerasrec.builder("image_folder", path=tmp_path, labels_from="file_names"))
    assert found["train"] == found["validation"] == {"0": 2, "1": 2, "10": 2}


def test_a_class_may_follow_a_camera_name(tmp_path):
    photo_tree(tmp_path, "img_{1,2}_cat.jpg img_{3,4}_dog.jpg")
    assert counts(kerasrec.builder(tmp_path)) == {"train": TWO}


def test_splits_in_file_names_are_reported(tmp_path):
    builder = kerasrec.builder(photo_tree(tmp_path, "{cat,dog}/{train,test}_1.jpg"))
    assert (counts(builder), kinds(builder)) == ({"train": TWO}, ["splits in file names"])
