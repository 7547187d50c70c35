"""`like=` gives new data the ids, vocabulary and preprocessing of earlier data."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import kerasrec
from kerasrec import OptionError, Preprocessor, augment, features
from kerasrec.cli import run
from kerasrec.records.manifest import manifest_text, read_manifest
from tests.pipeline.test_preprocessor import FILES, FROZEN, Pictures, assert_same, deep, smooth

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def table(folder, rows, header="text,label"):
    path = folder / f"{len([*folder.iterdir()])}.csv"
    path.write_text("\n".join([header, *rows]))
    return path


def labels_of(builder, key="label"):
    return [np.asarray(each[key]).tolist() for each in builder.examples()]


def kinds_of(builder):
    return [each.kind for each in builder.info.problems]


def yielding(base, examples, **attributes):
    class Given(base):
        rows: Any

        def generate(self, split):
            yield from self.rows

    kind = type("Given", (Given,), attributes)
    return lambda **options: kind(rows=examples, **options)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    rows = ["it purrs,cat", "it barks a lot,dog", "it swims,fish", "it mews,kitten", "what,misc"]
    made = kerasrec.builder(table(folder, rows), class_map={"kitten": "cat", "misc": None})
    return Preprocessor.of(made.as_dataset(label_mode="categorical", input_format="dict"))


def test_new_rows_keep_the_ids_of_words_and_classes(pets, tmp_path):
    texts = ["fins and fins and fins it swims", "it purrs", "it hops", "so small", "unsure"]
    labels = ["Fish", "cat", "frog", "kitten", "misc"]
    new = kerasrec.builder(table(tmp_path, map("{},{}".format, texts, labels)), like=pets)
    inputs, targets = next(new.as_dataset(shuffle=False).as_numpy_iterator())
    assert_same(inputs, pets([texts[0], texts[1], texts[3]]))
    assert targets.tolist() == [[0, 0, 1], [1, 0, 0], [1, 0, 0]]
    assert new.info.class_names == ["cat", "dog", "fish"]
    problems = {each.kind: each for each in new.info.problems}
    assert "'frog' is not among those of `like`" in problems["unknown class"].message
    assert "4" in problems["unknown class"].where
    assert "'misc' was left out" in problems["classes left out"].message


def test_a_source_with_no_train_and_its_own_class_map(pets, tmp_path):
    path = {"test": table(tmp_path, ["woof,2", "blub,7", "ribbit,9"])}
    new = kerasrec.builder(path, like=pets, class_map={2: "dog", 7: "fish", 9: None})
    assert [each["label"] for each in new.examples("test")] == [1, 2]


def test_an_appended_table_with_no_header_is_read_as_before(tmp_path):
    path = table(tmp_path, ["cold day,2.5,20.5"], "warm day,1.5,10.5")
    earlier = kerasrec.builder(path, task="regression", text_column=0, label_column=2, header=False)
    pre = Preprocessor.of(earlier)
    path.write_text(path.read_text() + "\nan icy icy icy night,3.5,30.5")
    new = kerasrec.builder(path, like=pre)
    assert labels_of(new, "value") == [10.5, 20.5, 30.5]
    assert new.info.vocabulary == earlier.info.vocabulary


def test_numbers_are_ids_unless_they_count_from_one(pets, tmp_path):
    new = kerasrec.builder(table(tmp_path, ["blub,2", "woof,1"]), like=pets)
    assert labels_of(new) == [2, 1]
    assert "so 1 is 'dog'" in new.info.how_read[-1]
    one_hot = kerasrec.builder("arrays", x=["blub", "mew"], y=np.eye(3)[[2, 0]], like=pets)
    assert labels_of(one_hot) == [2, 0]
    with pytest.raises(OptionError, match=r"from 1 to 3.*class_map=\{1: 'cat', 2: 'dog'"):
        kerasrec.load(table(tmp_path, ["mew,1", "woof,2", "blub,3"]), like=pets)


def test_the_command_takes_it_and_no_tokenizer_is_fetched(tmp_path, capsys):
    like, path = FROZEN / "pairs.json", table(tmp_path, ["a cat,a dog,1"], "text,text_pair,label")
    assert Preprocessor.load(like).features[0].layout["tokenizer"].startswith("hf:")
    with pytest.raises(SystemExit, match="0"):
        run(["info", str(path), "--like", str(like)])
    assert "(hf:" in capsys.readouterr().out


def test_it_enters_the_key_by_content(pets, tmp_path):
    path = table(tmp_path, ["it purrs,cat", "it barks,dog"])
    pets.save(tmp_path / "pets.json")
    (tmp_path / "new.yaml").write_text(f"path: {path.name}\nlike: pets.json")
    store = kerasrec.builder(path, like=pets).info.path
    assert kerasrec.builder(tmp_path / "new.yaml").info.path == store
    Preprocessor.of(kerasrec.builder(path)).save(tmp_path / "pets.json")
    assert kerasrec.builder(tmp_path / "new.yaml").info.class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    "options",
    [
        {"max_length": 99},
        {"tokenizer": "char"},
        {"max_tokens": 50},
        {"class_names": ["dog", "cat", "fish"]},
        {"classes": ["cat"]},
        {"task": "multilabel"},
        {"label_mode": "int"},
        {"input_format": "array"},
        {"preprocess": lambda example, rng: example},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_contradiction_is_an_error(pets, options, tmp_path):
    with pytest.raises(OptionError, match=f"{next(iter(options))}=.* contradicts `like`"):
        kerasrec.load(table(tmp_path, ["it purrs,cat"]), like=pets, **options)


def test_another_task_is_an_error(pets, tmp_path):
    with pytest.raises(OptionError, match="for text classification, and this data is for image"):
        kerasrec.load("shapes", like=pets)
    pairs = table(tmp_path, ["a b,c d,cat"], "one,two,label")
    with pytest.raises(OptionError, match=r"text \(Text\).*text \(TextPair\)"):
        kerasrec.load(pairs, like=pets, text_column=["one", "two"])
    with pytest.raises(OptionError, match="comes from one dataset"):
        kerasrec.load(pairs, like=7)


def test_a_folder_with_one_class_of_grey_images(tmp_path):
    (folder := tmp_path / "new" / "b").mkdir(parents=True)
    (folder / "0.jpg").write_bytes(FILES[2])
    preset = kerasrec.image_augmentor(
        output_shape=[32, 48], fill_mode="CONSTANT", constant_values=7
    )
    options = {
        "augment": preset,
        "preprocess": augment.Normalize(),
        "data_format": "channels_first",
    }
    train = Pictures(images=FILES[:2], max_side=50).as_dataset(**options)
    new = kerasrec.load(folder.parent, like=train, training=False, preprocess=augment.Normalize())
    images, labels = next(new.as_numpy_iterator())
    assert_same(images, Preprocessor.of(train)([FILES[2]]))
    assert (images.shape, labels.tolist()) == ((1, 3, 32, 48), [1])
    with pytest.raises(OptionError, match=r"image_size=64 contradicts `like`.*\(32, 48\)"):
        kerasrec.load(folder.parent, like=train, image_size=64)


def test_dim_16_bit_images_keep_the_earlier_scale():
    pre = Preprocessor.of(Pictures(images=[deep(0), deep(1)]))
    with pytest.raises(kerasrec.DataError, match="read as 12-bit"):
        pre([deep(0) * 2])
    new = Pictures(images=[deep(2) // 8, deep(3) * 2], like=pre, on_error="skip")
    assert_same(np.array(labels_of(new, "image"), "f4"), pre([deep(2) // 8]))
    assert "bad image" in kinds_of(new)


def test_values_come_in_the_earlier_order(tmp_path):
    options = {"task": "regression", "label_column": ["low", "high"]}
    earlier = kerasrec.builder(table(tmp_path, ["so warm,1,2"], "text,low,high"), **options)
    earlier = Preprocessor.of(earlier)
    path = table(tmp_path, ["so cold,20,10,0"], "text,high,low,mean")
    new = kerasrec.builder(path, like=earlier, label_column=["high", "low"])
    assert labels_of(new, "value") == [[10, 20]]
    assert labels_of(kerasrec.builder(path, like=earlier), "value") == [[10, 20]]
    with pytest.raises(OptionError, match="has the values 'low', 'high', and this data has"):
        kerasrec.load(path, like=earlier, label_column=["mean", "low"])


def test_multi_label_columns_are_matched_by_name(tmp_path):
    rows = ["rain stops play,1,0,1", "new chip,0,1,0"]
    options = {"task": "multilabel", "label_column": ["sport", "tech", "weather"]}
    earlier = kerasrec.builder(table(tmp_path, rows, "text,sport,tech,weather"), **options)
    earlier = Preprocessor.of(earlier)
    path = table(tmp_path, ["hot day,1,0", "a wet match,1,1"], "text,weather,sport")
    new = kerasrec.builder(path, like=earlier, label_column=["weather", "sport"])
    assert labels_of(new, "labels") == [[2], [0, 2]]
    path = table(tmp_path, ["hot day,1,0,0,1", "a goal,0,1,0,0"], "text,weather,sport,tech,art")
    new = kerasrec.builder(path, like=earlier)
    assert labels_of(new, "labels") == [[2], [0]]
    assert ["'art' may be" in each.message for each in new.info.problems] == [True]


def coco(folder, categories, points):
    """One box of each category. Its keypoints lie at x = 1, 2 and so on."""
    folder.mkdir()
    smooth(0, 40, 40).save(folder / "a.jpg")
    shared = {"image_id": 1, "keypoints": [v for n in range(len(points)) for v in (n + 1, 5, 2)]}
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 40, "width": 40}],
        "categories": [{"id": n, "name": c, "keypoints": points} for n, c in categories.items()],
        "annotations": [
            {"id": n, "category_id": n, "bbox": [0, 0, 10 + n, 20], **shared} for n in categories
        ],
    }
    (folder / "annotations.json").write_text(json.dumps(content))
    return folder


def test_boxes_and_keypoints_are_matched_by_name(tmp_path):
    earlier = coco(tmp_path / "old", {1: "ant", 2: "bee", 3: "fly"}, ["head", "tail"])
    options = {"bounding_box_format": "xywh", "image_size": 80, "extra_fields": "keypoints"}
    train = kerasrec.load(earlier, **options)
    new = coco(tmp_path / "new", {1: "fly", 2: "moth", 7: "ant"}, ["tail", "head"])
    new = kerasrec.builder(new, like=train)
    _, target = next(new.as_dataset().as_numpy_iterator())
    assert target["labels"].tolist() == [[2, 0]]
    assert target["boxes"].tolist() == [[[0, 0, 22, 40], [0, 0, 34, 40]]]
    assert target["keypoints"][0, 0, :, 0].tolist() == [4, 2]
    assert new.info.details["category_ids"] == [7, None, 1]
    assert [(p.kind, p.action) for p in new.info.problems] == [("unknown class", "box left out")]


def stripes(values):
    return np.repeat(np.array(values, np.uint8), 8, axis=0)[None].repeat(8, axis=0)


def masks(*rows, **attributes):
    examples = [{"image": smooth(0, 8, 8 * len(row)), "mask": stripes(row)} for row in rows]
    return yielding(kerasrec.SegmentationBuilder, examples, **attributes)


RED, GREEN, BLUE = (200, 0, 9), (9, 200, 0), (0, 9, 200)


@pytest.mark.parametrize(
    ("earlier", "options", "new", "expected"),
    [
        ([0, 60, 120, 180], {}, masks([180, 0], [90, 0]), [3, 0]),
        ([RED, GREEN, BLUE], {}, masks([RED, BLUE], [RED, (99, 99, 0)]), [2, 0]),
        ([0, 1, 2, 255], {}, masks([255, 0], [0, 5]), [255, 0]),
        ([0, 2], {"class_names": [*"abcd"]}, masks([3, 1], [0, 4]), [3, 1]),
        ([0, 1, 2, 3], {"classes": [3, 1]}, masks([1, 2, 3], [1, 7]), [1, 255, 0]),
        ([0, 1, 2], {"class_names": [*"abc"]}, masks([0, 1], [2], class_names=[*"cax"]), [2, 0]),
    ],
    ids=["shades", "colours", "void", "unseen id", "chosen", "own names"],
)
def test_pixel_values_keep_their_classes(earlier, options, new, expected):
    made = new(like=masks(earlier)(**options), on_error="skip")
    assert [mask[0][::8] for mask in labels_of(made, "mask")] == [expected]
    assert {"unknown class", "class id out of range"} & {*kinds_of(made)}


def test_a_builder_with_its_own_features():
    def homes(towns, rows, size):
        inputs = {"town": features.ClassLabel(towns), "photo": features.Image()}
        inputs |= {"plan": features.Image(), "title": features.Text()}
        targets = {"kind": features.ClassLabel(), "tags": features.MultiLabel()}
        shared = {"photo": smooth(0, *size), "plan": smooth(1, 6, 6).convert("L")}
        keys = ("town", "title", "kind", "tags")
        examples = [dict(zip(keys, row, strict=True)) | shared for row in rows]
        return yielding(kerasrec.Builder, examples, inputs=inputs, targets=targets)

    rows = [(0, "big flat", "flat", ["lift"]), (1, "house", "house", ["pool", "shed"])]
    earlier = homes(["Ayr", "Ely"], rows, (10, 12))()
    rows = [(0, "flat", "house", ["shed"]), (1, "hut", "flat", ["moat"])]
    new = homes(["Ely", "Ayr"], rows, (20, 20))(like=earlier, on_error="skip")
    inputs, targets = next(new.as_dataset().as_numpy_iterator())
    assert (inputs["town"].tolist(), inputs["title"].tolist()) == ([1], [[3, 0]])
    assert (inputs["photo"].shape, inputs["plan"].shape) == ((1, 10, 12, 3), (1, 6, 6, 1))
    assert (targets["kind"].tolist(), targets["tags"].tolist()) == ([1], [[0, 0, 1]])


def test_a_store_without_settings_takes_them_from_its_source():
    store = Path(Pictures(images=FILES[:2], max_side=20).info.path)
    expected = Preprocessor.of(kerasrec.builder(store))(FILES[:2])
    manifest = read_manifest(str(store))
    for entry in manifest.features:
        entry.settings = {}
    (store / "kerasrec.json").write_text(manifest_text(manifest))
    assert_same(Preprocessor.of(Pictures(images=FILES[:2], max_side=20))(FILES[:2]), expected)
    with pytest.warns(kerasrec.DataWarning, match="does not record `max_side`"):
        Preprocessor.of(kerasrec.builder(store))(FILES[:2])


def test_a_builder_that_is_already_made_takes_like_and_stays_as_it_was(tmp_path):
    earlier = kerasrec.builder(table(tmp_path, ["red sky,a", "blue sea,b", "green hill,c"]))
    made = kerasrec.builder(table(tmp_path, ["green sea,c", "blue sky,b"]))
    inputs, labels = next(iter(kerasrec.load(made, like=earlier, training=False)))
    assert_same(inputs.numpy(), earlier.encode(["green sea", "blue sky"]))
    assert (labels.numpy().tolist(), labels_of(made)) == ([2, 1], [1, 0])
    with pytest.raises(OptionError, match="tokenizer"):
        kerasrec.builder(kerasrec.builder(made.path, tokenizer="char"), like=earlier)
