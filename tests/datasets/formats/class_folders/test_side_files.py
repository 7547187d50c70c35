import json

import pytest

import kerasrec
from tests.datasets.formats.class_trees import counts, expanded, kinds, offered, photo_tree, write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

PETS = "images/cat/{1,2,3}.jpg images/dog/{4,5,6}.jpg"
TRAIN, TEST = ["cat/1", "cat/2", "dog/4", "dog/5"], ["cat/3", "dog/6"]
TWO, ONE = {"cat": 2, "dog": 2}, {"cat": 1, "dog": 1}


def lines(form, names):
    rows = (form.format(n, file=n[4:], code=int("dog" in n), label=n[:3]) for n in names)
    return "".join(f"{row}\n" for row in rows)


def labelled(builder, split):
    return {e["id"]: builder.info.class_names[e["label"]] for e in builder.examples(split)}


@pytest.mark.parametrize(
    "contents",
    [
        {"val/val_annotations.txt": "v1.jpg\tdog\t0\t0\t9\t9\nv2.jpg\tcat\t1\t1\t9\t9\n"},
        {"val_labels.txt": "v1.jpg dog\nv2.jpg cat\n"},
        {"val/labels.csv": "filename,label\r\nv1.jpg,Dog\r\nv2.jpg,Cat\r\n"},
        {"LOC_val_solution.csv": "ImageId,PredictionString\nv1,dog 1 2 3 4 \nv2,cat 1 2 3 4 cat 5"},
        {
            "LOC_val_solution.csv": "ImageId,PredictionString\nv1,dog 1 2 3 4\nv2,cat 1 2 3 4\n",
            "LOC_train_solution.csv": "ImageId,PredictionString\nc1,cat 1 2 3 4\nd1,dog 1 2 3 4\n",
        },
        {"train.txt": "cat/c1.jpg 7\ndog/d1.jpg 3\n", "val.txt": "v1.jpg 3\nv2.jpg 7\n"},
    ],
)
def test_a_flat_split_is_labelled_by_a_side_file(tmp_path, contents):
    photo_tree(tmp_path, "train/cat/c1.jpg train/dog/d1.jpg val/images/v{1,2}.jpg")
    builder = kerasrec.builder(write(tmp_path, contents))
    assert labelled(builder, "validation") == {
        "val/images/v1.jpg": "dog",
        "val/images/v2.jpg": "cat",
    }
    assert (counts(builder)["train"], kinds(builder)) == (ONE, [])


def test_tiny_imagenet(tmp_path):
    photo_tree(tmp_path, "train/n01/images/n01_{0,1}.JPEG train/n02/images/n02_{0,1}.JPEG")
    photo_tree(tmp_path, "val/images/val_{0,1}.JPEG test/images/test_{0,1}.JPEG")
    contents = {
        f"train/{n}/{n}_boxes.txt": f"{n}_0.JPEG\t0\t0\t9\t9\n{n}_1.JPEG\t0\t1\t9\t8\n"
        for n in ("n01", "n02")
    }
    contents["val/val_annotations.txt"] = "val_0.JPEG\tn02\t0\t0\t9\t9\nval_1.JPEG\tn01\t0\t0\t9\t9"
    contents |= {"wnids.txt": "n01\nn02\n", "words.txt": "n01\tgoldfish\nn02\tshark, white\n"}
    builder = kerasrec.builder(write(tmp_path, contents))
    assert counts(builder) == {"train": {"n01": 2, "n02": 2}, "validation": {"n01": 1, "n02": 1}}
    assert kinds(builder) == ["unlabelled folder"]
    assert counts(kerasrec.builder(tmp_path / "train")) == {"train": {"n01": 2, "n02": 2}}


def test_placeholders_for_answers_are_no_labels(tmp_path):
    photo_tree(tmp_path, "train/{cat,dog}/1.jpg test/t{1,2}.jpg")
    write(tmp_path, {"sample_submission.csv": "file,species\nt1.jpg,cat\nt2.jpg,cat\n"})
    assert counts(kerasrec.builder(tmp_path)) == {"train": ONE}


def test_flat_images_with_lists_of_labels(tmp_path):
    photo_tree(tmp_path, "images/{1,2,3,4,5,6}.jpg")
    form = "{file}.jpg {label}"
    write(tmp_path, {"train.txt": lines(form, TRAIN), "test.txt": lines(form, TEST)})
    assert counts(kerasrec.builder(tmp_path)) == {"train": TWO, "test": ONE}


@pytest.mark.parametrize(
    ("train", "test", "form"),
    [
        ("meta/train.txt", "meta/test.txt", "{}"),
        ("TrainImages.txt", "TestImages.txt", "{}.jpg"),
        ("trainlist01.txt", "testlist01.txt", "{}.jpg {code}"),
        ("trainval.txt", "test.txt", "{file}"),
        ("train.csv", "test.csv", "{file}.jpg"),
        ("lists/train.lst", "lists/test.lst", "0\t{code}\t/home/me/images/{}.jpg"),
        (None, "testing_list.txt", ".\\images\\{}.JPG"),
    ],
)
def test_split_lists_are_followed(tmp_path, train, test, form):
    contents = {test: lines(form, TEST)} | ({train: lines(form, TRAIN)} if train else {})
    builder = kerasrec.builder(write(photo_tree(tmp_path, PETS), contents))
    assert labelled(builder, "test") == {"images/cat/3.jpg": "cat", "images/dog/6.jpg": "dog"}
    assert (counts(builder)["train"], kinds(builder)) == (TWO, [])


def test_food_101(tmp_path):
    contents = {"meta/classes.txt": "cat\ndog\n", "meta/labels.txt": "Cat\nDog\n"}
    for split, some in {"train": TRAIN, "test": TEST}.items():
        by_class = {c: [name for name in some if c in name] for c in ONE}
        contents[f"meta/{split}.txt"] = lines("{}", some)
        contents[f"meta/{split}.json"] = json.dumps(by_class)
    builder = kerasrec.builder(write(photo_tree(tmp_path, PETS), contents))
    assert (counts(builder), kinds(builder)) == ({"train": TWO, "test": ONE}, [])
    write(tmp_path, {"meta/test.txt": "cat/3\n"})
    changed = kerasrec.builder(tmp_path)
    assert (counts(changed)["test"], kinds(changed)) == ({"cat": 1, "dog": 0}, ["in no split"])


def test_cub_lists_by_id(tmp_path):
    every = list(enumerate(sorted(TRAIN + TEST, reverse=True), 1))
    contents = {
        "images.txt": "".join(f"{n} {name}.jpg\n" for n, name in every),
        "train_test_split.txt": "".join(f"{n} {int(name in TRAIN)}\n" for n, name in every),
        "image_class_labels.txt": "".join(f"{n} {1 + ('dog' in name)}\n" for n, name in every),
    }
    builder = kerasrec.builder(write(photo_tree(tmp_path, PETS), contents))
    assert list(labelled(builder, "test")) == ["images/cat/3.jpg", "images/dog/6.jpg"]
    assert kinds(builder) == []


def test_a_column_of_splits(tmp_path):
    table = "file,set\n" + lines("{}.jpg,train", TRAIN) + lines("{}.jpg,val", TEST)
    builder = kerasrec.builder(write(photo_tree(tmp_path, PETS), {"partition.csv": table}))
    assert counts(builder) == {"train": TWO, "validation": ONE}


def test_lists_of_texts_are_not_a_class(tmp_path):
    contents = {f"{name}.txt": f"A text on {name}" for name in TRAIN + TEST}
    contents |= {"meta/train.txt": lines("{}.txt", TRAIN), "meta/test.txt": lines("{}.txt", TEST)}
    builder = kerasrec.builder(write(tmp_path, contents))
    assert (counts(builder), kinds(builder)) == ({"train": TWO, "test": ONE}, [])


def test_several_sets_of_lists_are_several_readings(tmp_path):
    contents = {}
    for n, test in enumerate([TEST, ["cat/1", "dog/4"]], 1):
        contents[f"labels/test{n}.txt"] = lines("{}.jpg", test)
        contents[f"labels/train{n}.txt"] = lines("{}.jpg", sorted({*TRAIN, *TEST} - {*test}))
    builders = offered(write(photo_tree(tmp_path, PETS), contents))
    assert [min(labelled(b, "test")) for b in builders] == ["images/cat/3.jpg", "images/cat/1.jpg"]
    assert [kinds(each) for each in builders] == [[], []]
    assert kinds(kerasrec.builder("image_folder", path=tmp_path)) == ["several sets of split lists"]


def test_split_lists_under_any_name(tmp_path):
    kept = write(tmp_path, {"kept.txt": lines("{}.jpg", TEST)}) / "kept.txt"
    root = photo_tree(tmp_path / "pets", PETS)
    assert counts(kerasrec.builder(root, split_lists={"test": kept})) == {"train": TWO, "test": ONE}
    with pytest.raises(kerasrec.DataError, match="not named for a split"):
        kerasrec.builder(root, split_lists=kept).prepare()


def test_faults_in_lists_are_reported(tmp_path):
    train, test = lines("{}.jpg", [*TRAIN, "cat/3", "cat/4"]), lines("{}.jpg", TEST)
    write(photo_tree(tmp_path, PETS), {"train.txt": train, "test.txt": test})
    builder = kerasrec.builder(tmp_path)
    assert counts(builder) == {"train": TWO, "test": ONE}
    assert {problem.kind: problem.where for problem in builder.info.problems} == {
        "listed file missing": f"{tmp_path}/train.txt:6",
        "listed in several splits": f"{tmp_path}/test.txt",
    }


def test_split_lists_of_matlab_are_named(tmp_path):
    write(photo_tree(tmp_path, PETS), {"train_list.mat": "MATLAB", "test_list.mat": "MATLAB"})
    assert [kinds(each) for each in offered(tmp_path)] == [["split lists not read"]]


@pytest.mark.parametrize(
    "contents",
    [
        {"all.txt": lines("{}.jpg {code}", TRAIN + TEST)},
        {"train.txt": lines("{}.jpg", TRAIN + TEST)},
        {"credits.csv": ("file,author\n" + lines("{}.jpg,Zoë", TRAIN + TEST)).encode("cp1252")},
        {"sizes.csv": "file,width,height\n" + lines("{}.jpg,24,24", TRAIN + TEST)},
        {"test_errors.txt": lines("{}.jpg", TEST)},
        {"history.csv": "epoch,loss\n1,0.9\n2,0.5\n3,0.4\n"},
    ],
)
def test_harmless_side_files_change_nothing(tmp_path, contents):
    builder = kerasrec.builder(write(photo_tree(tmp_path, PETS), contents))
    assert (counts(builder), kinds(builder)) == ({"train": {"cat": 3, "dog": 3}}, [])


def test_lists_that_agree_with_split_folders(tmp_path):
    photo_tree(tmp_path, "{train,val}/{cat,dog}/1.jpg")
    listed = {f"{s}.txt": "\n".join(expanded(s + "/{cat,dog}/1.jpg")) for s in ("train", "val")}
    builder = kerasrec.builder(write(tmp_path, listed))
    assert (counts(builder), kinds(builder)) == ({"train": ONE, "validation": ONE}, [])


def test_numbers_for_named_classes_are_not_guessed(tmp_path):
    photo_tree(tmp_path, "train/{cat,dog}/1.jpg val/v{1,2}.jpg")
    counted, without = offered(write(tmp_path, {"val.csv": "file,label\nv1.jpg,1\nv2.jpg,0\n"}))
    assert labelled(counted, "validation") == {"val/v1.jpg": "dog", "val/v2.jpg": "cat"}
    assert counts(without) == {"train": ONE}


def test_lists_of_a_larger_dataset(tmp_path):
    gone = [f"ant/{n}" for n in range(10, 50)]
    contents = {"train.txt": lines("{}", gone + TRAIN), "test.txt": lines("{}", gone + TEST)}
    builder = kerasrec.builder(write(photo_tree(tmp_path, PETS), contents))
    assert counts(builder) == {"train": TWO, "test": ONE}
    assert set(kinds(builder)) == {"listed folder missing"}


def test_other_labels_for_texts_in_a_list(tmp_path):
    write(tmp_path, {f"{name}.txt": f"A text on {name}" for name in TRAIN + TEST})
    table = lines("{}.txt young", TRAIN) + lines("{}.txt old", TEST)
    (builder,) = offered(write(tmp_path, {"labels.txt": table}))
    assert kinds(builder) == ["labels not read"]


def test_sets_of_lists_with_different_labels_are_each_offered(tmp_path):
    photo_tree(tmp_path, "images/10{0,1,2,3,4,5,6,7}{0,1}.jpg")
    sets = {
        "maker": ["Boeing", "Cessna", "Boeing", "Piper"],
        "model": ["707", "C 172", "737", "PA 28"],
    }
    for kind, names in sets.items():
        for last, split in enumerate(("train", "test")):
            rows = "".join(f"10{n}{last} {names[n % 4]}\n" for n in range(8))
            write(tmp_path, {f"images_{kind}_{split}.txt": rows})
    makers, models = offered(tmp_path)
    assert counts(makers)["test"] == {"Boeing": 4, "Cessna": 2, "Piper": 2}
    assert counts(models) == dict.fromkeys(("train", "test"), dict.fromkeys(sets["model"], 2))


def test_a_table_that_repeats_the_folders_with_more_columns_asks_nothing(tmp_path):
    names = expanded(pattern := "{train,val}/{cat,dog}/{a,b}.jpg")
    rows = (f"{n},{n.split('/')[1]},{'cat' if 'a.' in n else 'dog'}\n" for n in names)
    write(photo_tree(tmp_path, pattern), {"noisy.csv": f"path,labels_0,labels_50\n{''.join(rows)}"})
    builder = kerasrec.builder(tmp_path)
    assert counts(builder) == {"train": TWO, "validation": TWO}
    assert kinds(builder) == ["other columns"]


@pytest.mark.parametrize(("first", "second"), [("part_1", "part_2"), ("north", "south")])
def test_batches_beside_a_table_are_not_taken_for_classes(tmp_path, first, second):
    photo_tree(tmp_path, first + "/ISIC_{1,2,3,4}.jpg " + second + "/ISIC_{5,6,7,8}.jpg")
    rows = (f"HAM_{n},ISIC_{n},{'nv' if n % 2 else 'mel'}\n" for n in range(1, 9))
    write(tmp_path, {"metadata.csv": f"lesion_id,image_id,dx\n{''.join(rows)}"})
    assert counts(offered(tmp_path)[0]) == {"train": {"mel": 4, "nv": 4}}


def test_files_that_are_only_watched_do_not_count_as_read(tmp_path):
    texts = {name: f"on {name}" for name in expanded("{neg,pos}/{1,2}.txt stray.txt")}
    builder = kerasrec.builder(write(tmp_path, {**texts, "pos/scores.bin": "1"}))
    assert builder.info.how_read[-1] == (
        f"Of the 6 files in {tmp_path}, 4 were read. Not read: files that are not texts (1); "
        "files that lie in no class folder (1)."
    )


@pytest.mark.parametrize("row", ["a fine film of {word},{label}", "it is part {n} of it,{word}"])
def test_numbers_in_a_table_are_not_taken_for_the_names_of_texts(tmp_path, row):
    texts = {name: f"on {name}" for name in expanded("neg/{0,2,4}.txt pos/{1,3,5}.txt")}
    rows = (row.format(n=n, word="ab"[n % 2] * 3, label=n % 2) for n in range(6))
    write(tmp_path, {**texts, "train_extra.csv": "\n".join(["text,label", *rows])})
    assert "unexplained files" in kinds(kerasrec.builder("text_folder", path=tmp_path))


def test_facts_about_the_images_are_reported_when_they_are_added(tmp_path):
    assert not kinds(kerasrec.builder(photo_tree(tmp_path, PETS)))
    rows = "".join(f"{n}.jpg,{'mf'[n % 2]}\n" for n in range(1, 7))
    builder = kerasrec.builder(write(tmp_path, {"metadata.csv": f"image,sex\n{rows}"}))
    assert (builder.info.class_names, kinds(builder)) == (["cat", "dog"], ["other columns"])


def test_a_number_with_a_point_names_its_file(tmp_path):
    photo_tree(tmp_path, "train/{cat,dog}/{a,b}.jpg val/{1,2}.jpg")
    write(tmp_path, {"val_labels.csv": "id,label\n1.0,cat\n2.0,dog\n"})
    assert counts(kerasrec.builder(tmp_path)) == {"train": TWO, "validation": ONE}
