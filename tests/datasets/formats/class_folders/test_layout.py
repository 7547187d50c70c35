import shutil

import pytest

import kerasrec
from tests.datasets.formats.class_trees import counts, expanded, kinds, offered, photo_tree, write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

TWO, ONE = {"cat": 2, "dog": 2}, {"cat": 1, "dog": 1}


@pytest.mark.parametrize(
    "batches",
    [
        "part1,part2",
        "Part~A,Part~B",
        "batch_03,batch_04",
        "fold1,fold2",
        "images_001,images_002",
        "2023-01-05,2023-02-11",
        "scan_20230105,scan_20230211",
        "05.01.2023,11.02.2023",
        "Jan2024,Feb2024",
        "2023,2024",
        "2023/01,2023/02",
        "2023/jan,2024/feb",
        "day1,day2",
        "part1/images,part2/images",
        "part1/session1,part1/session2",
    ],
)
def test_batches_above_the_classes_are_joined(tmp_path, batches):
    builder = kerasrec.builder(photo_tree(tmp_path, f"{{{batches}}}/{{cat,dog}}/1.jpg"))
    assert (counts(builder), kinds(builder)) == ({"train": TWO}, [])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("part1/cat/1.jpg part2/dog/1.jpg", {"train": ONE}),
        ("part{1,2}/{0,1}/1.jpg", {"train": {"0": 2, "1": 2}}),
        ("part{1,2}/{train,test}/{cat,dog}/1.jpg", {"train": TWO, "test": TWO}),
        ("train/part{1,2}/{cat,dog}/1.jpg test/part3/{cat,dog}/1.jpg", {"train": TWO, "test": ONE}),
        ("train/{x,y}/{cat,dog}/1.jpg test/{cat,dog}/1.jpg", {"train": TWO, "test": ONE}),
        ("{cat,dog}/1.jpg batch2/{cat,dog}/1.jpg", {"train": TWO}),
        ("{cat,dog}/{1,2}.jpg test/{cat,dog}/3.jpg", {"train": TWO, "test": ONE}),
    ],
)
def test_batches_with_splits_and_beside_classes(tmp_path, names, expected):
    builder = kerasrec.builder(photo_tree(tmp_path, names))
    assert (counts(builder), kinds(builder)) == (expected, [])


def test_batches_of_texts(tmp_path):
    names = expanded("2024-0{1,2}-01/{neg,pos}/1.txt")
    builder = kerasrec.builder(write(tmp_path, {name: name for name in names}))
    assert counts(builder) == {"train": {"neg": 2, "pos": 2}}
    assert "joined across '2024-01-01', '2024-02-01'" in " ".join(builder.info.how_read)


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("cats,dogs", "indoor,outdoor"),
        ("cats,dogs", "persian,siamese,tabby"),
        ("gull,tern", "2023,2024"),
        ("gull,tern", "part1,part2,part3"),
        ("gull,tern", "1,2,3"),
        ("0,1", "session1,session2"),
        ("0,1,2,3", "1,2"),
        ("happy,sad", "male,female"),
        ("0,1", "alice,bob,carol"),
        ("class1,class2", "a,b,c"),
        ("person_01,person_02", "session_1,session_2"),
        ("part1,part2", "top,side"),
    ],
)
def test_classes_with_folders_inside_stay_classes(tmp_path, outer, inner):
    builder = kerasrec.builder(photo_tree(tmp_path, f"{{{outer}}}/{{{inner}}}/1.jpg"))
    assert builder.info.class_names == outer.split(",")


@pytest.mark.parametrize(
    "names",
    [
        "test{1,2}/1.jpg",
        "{train,test_tube}/1.jpg",
        "{train,test,bus,car}/1.jpg",
        "{2019,2020}/1.jpg",
        "day{1,2}/1.jpg",
        "2019/alice/1.jpg 2020/bob/1.jpg",
        "{cat/cat,dog/dog}/1.jpg",
    ],
)
def test_classes_that_resemble_splits_or_batches(tmp_path, names):
    builder = kerasrec.builder(photo_tree(tmp_path, names))
    assert builder.info.class_names == sorted({n.split("/")[0] for n in expanded(names)})
    assert kinds(builder) == []


@pytest.mark.parametrize(
    ("names", "outer", "inner"),
    [
        ("{indoor,outdoor}/{cat,dog}/1.jpg", "indoor outdoor", "cat dog"),
        ("{train,test}/{indoor,outdoor}/{gull,tern}/1.jpg", "indoor outdoor", "gull tern"),
        ("{alice,bob}/{train,test}/{cat,dog}/1.jpg", "alice bob", "cat dog"),
        ("{alice,bob}/{gull,skua,tern}/1.jpg", "alice bob", "gull skua tern"),
        ("batch{1,2}/{day,night}/1.jpg", "batch1 batch2", "day night"),
        ("{8863,8864}/{0,1}/1.jpg", "8863 8864", "0 1"),
        ("farm{1,2}/{gull,tern}/1.jpg", "farm1 farm2", "gull tern"),
        ("{cat,dog}/1.jpg more/{cat,dog}/1.jpg", "cat dog more", "cat dog"),
    ],
)
def test_either_level_may_be_the_classes(tmp_path, names, outer, inner):
    builders = offered(photo_tree(tmp_path, names))
    assert [each.info.class_names for each in builders] == [outer.split(), inner.split()]
    assert [kinds(each) for each in builders] == [[], []]
    named = kerasrec.builder("image_folder", path=tmp_path)
    assert kinds(named) == ["same folders in every class"]


@pytest.mark.parametrize("classes", [["outdoor", "indoor"], ["dog", "cat"]])
def test_class_names_say_which_level(tmp_path, classes):
    photo_tree(tmp_path, "{indoor,outdoor}/{cat,dog}/1.jpg")
    builder = kerasrec.builder(tmp_path, class_names=classes)
    assert (counts(builder), kinds(builder)) == ({"train": dict.fromkeys(classes, 2)}, [])


def test_folds_with_their_own_splits_are_not_joined(tmp_path):
    builders = offered(photo_tree(tmp_path, "fold{1,2}/{train,val}/{cat,dog}/1.jpg"))
    assert [counts(each) for each in builders] == [{"train": ONE, "validation": ONE}] * 2


def test_batches_with_no_classes_are_reported(tmp_path):
    builder = kerasrec.builder(photo_tree(tmp_path, "batch_{1,2}/{1,2}.jpg"))
    assert kinds(builder) == ["batches as classes"]


@pytest.mark.parametrize(
    ("splits", "original", "copy"),
    [
        ("", "", "pets"),
        ("", "", "backup/old"),
        ("{train,test}/", "", "pets"),
        ("{train,test}/", "train", "train/train"),
        ("", "../pets", "../pets (1)"),
    ],
)
def test_a_copy_is_read_once(tmp_path, splits, original, copy):
    root = photo_tree(tmp_path / "all/pets", splits + "{cat,dog}/{1,2}.jpg")
    shutil.move(shutil.copytree(root / original, tmp_path / "copy"), root / copy)
    builder = kerasrec.builder(root.parent)
    assert counts(builder) == dict.fromkeys(["train", "test"] if splits else ["train"], TWO)
    assert kinds(builder) == ["copy of the dataset"]


def test_what_only_the_copy_has_is_read(tmp_path):
    root = photo_tree(tmp_path / "pets", "{cat,dog}/{1,2}.jpg")
    shutil.move(shutil.copytree(root, tmp_path / "copy"), root / "pets")
    builder = kerasrec.builder(photo_tree(root, "pets/dog/3.jpg"))
    assert counts(builder) == {"train": {"cat": 2, "dog": 3}}


@pytest.mark.parametrize(
    "splits",
    ["train,test1", "train_images,test_set", "Train2017,Val2017", "train,eval", "a_train,a_test"],
)
def test_split_folders_are_never_classes(tmp_path, splits):
    with pytest.raises(kerasrec.DataError, match="neither do their file names"):
        kerasrec.builder(photo_tree(tmp_path, f"{{{splits}}}/{{1,2}}.jpg")).prepare()


@pytest.mark.parametrize("content", ["", '{"images": [{"id": 1, "file_na'])
@pytest.mark.parametrize("splits", ["train2017", "train2017,val2017"])
def test_a_damaged_coco_file_is_named(tmp_path, splits, content):
    write(tmp_path, {"annotations/instances_train2017.json": content})
    with pytest.raises(kerasrec.KerasrecError, match=r"instances_train2017\.json"):
        kerasrec.builder(photo_tree(tmp_path, f"{{{splits}}}/{{1,2}}.jpg")).prepare()


def test_labels_in_a_matlab_file_are_named(tmp_path):
    write(photo_tree(tmp_path, "jpg/image_000{1,2}.jpg"), {"imagelabels.mat": "MATLAB 5.0"})
    with pytest.raises(kerasrec.OptionError, match=r"imagelabels\.mat.*CSV"):
        kerasrec.builder(tmp_path).prepare()
    assert [counts(each) for each in offered(tmp_path)] == [{"train": {"jpg": 2}}]


def test_an_index_of_first_letters_is_not_the_classes(tmp_path):
    builder = kerasrec.builder(photo_tree(tmp_path, "{a/abbey,a/airport,b/beach}/1.jpg"))
    assert (builder.info.class_names, kinds(builder)) == (["abbey", "airport", "beach"], [])


@pytest.mark.parametrize(
    ("names", "kind", "other"),
    [
        ("{no,yes,pred}/1.jpg", "doubtful class", ["no", "yes"]),
        ("{cat,dog,test}/1.jpg", "doubtful class", ["cat", "dog"]),
        ("{cat,dog,plots}/1.jpg", "doubtful class", ["cat", "dog"]),
        (
            "fish/{cod,eel}/1.jpg tree/{elm,oak}/1.jpg",
            "folders in every class",
            ["cod", "eel", "elm", "oak"],
        ),
    ],
)
def test_a_less_likely_reading_is_reported_with_its_line(tmp_path, names, kind, other):
    (problem,) = kerasrec.builder(photo_tree(tmp_path, names)).info.problems
    second = eval("kerasrec.builder" + problem.message.rpartition("kerasrec.load")[2])
    assert (problem.kind, kinds(second)) == (kind, [])
    assert second.info.class_names == other
