import csv
import json
import os
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import kerasrec
from kerasrec import DataError, DataWarning, OptionError, features
from kerasrec.evaluation import models
from kerasrec.evaluation.saving import mask_names
from kerasrec.records.store import Store

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
CATEGORY_IDS = {"red": 3, "green": 7, "blue": 20}
pytestmark = pytest.mark.filterwarnings("ignore:.* has problems")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def picture(path, colour, box=None, size=(160, 100), orientation=1):
    """A coloured box on black, as a viewer shows it."""
    image, tags = Image.new("RGB", size), Image.Exif()
    image.paste(COLOURS[colour], box or (0, 0, *size))
    tags[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    (image.rotate(90, expand=True) if orientation == 6 else image).save(path, exif=tags)
    return path


def by_colour(images):
    """Scores for blue, green and red."""
    return images.mean(axis=(1, 2))[:, ::-1]


def detector(names):
    def detect(images):
        boxes, labels = (
            np.zeros((len(images), len(names), 4)),
            np.full((len(images), len(names)), -1),
        )
        for row, image in enumerate(images):
            for number, name in enumerate(names):
                ys, xs = np.nonzero(image[..., [*COLOURS].index(name)] > 127)
                if len(xs):
                    boxes[row, number] = ys.min(), xs.min(), ys.max() + 1, xs.max() + 1
                    labels[row, number] = number
        return {"boxes": boxes, "labels": labels, "confidence": np.full(labels.shape, 0.75)}

    return detect


def painter(images):
    return np.stack([np.full(images.shape[:3], 127), images[..., 0]], axis=-1)


def said(answers):
    return [(each.id, each.label) for each in answers]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("predicting")


@pytest.fixture(scope="module")
def colours(home):
    for name in COLOURS:
        picture(home / "colours/train" / name / "a.png", name)
    picture(home / "colours/test/2.png", "red")
    picture(home / "colours/test/1.png", "green")
    return kerasrec.load(home / "colours", image_size=8, batch_size=2)


@pytest.fixture(scope="module")
def reviews(home):
    rows = "".join(f"{n},a title,very {w} film,{w}\n" for n, w in enumerate(["good", "bad"] * 3))
    write(home / "reviews/train.csv", f"id,title,words,label\n{rows}")
    write(home / "reviews/test.csv", "id,title,words\n007,good,a bad one\n8,bad,so good\n")
    write(home / "reviews/sample_submission.csv", "id,label\n007,bad\n8,bad\n")
    builder = kerasrec.builder(home / "reviews", text_column="words")
    good = builder.info.vocabulary.index("good")
    dataset = builder.as_dataset(batch_size=2)

    def predict(source, *arguments, **options):
        model = lambda ids: (ids == good).any(axis=1) * 1.0  # noqa: E731
        return kerasrec.predict(model, source, *arguments, like=dataset, **options)

    return predict


@pytest.fixture(scope="module")
def coco(home):
    """Splits whose files give the same images and classes unusual ids."""
    for split, shift in (("train", 0), ("val", 100)):
        content = {"images": [], "annotations": []}
        content["categories"] = [{"id": n + shift, "name": k} for k, n in CATEGORY_IDS.items()]
        for n, name in enumerate(COLOURS):
            box = (20 + 10 * n + shift // 10, 20, 120, 80)
            picture(home / f"coco/{split}/{name}.png", name, box)
            content["images"].append({"id": 50 - n + shift, "file_name": f"{name}.png"})
            bbox = [*box[:2], box[2] - box[0], box[3] - box[1]]
            ids = {"image_id": 50 - n + shift, "category_id": CATEGORY_IDS[name] + shift}
            content["annotations"].append(
                {"id": n + 1, **ids, "bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0}
            )
        write(home / f"coco/annotations/instances_{split}.json", json.dumps(content))
    return home / "coco"


@pytest.fixture(scope="module")
def boxes(coco):
    return kerasrec.load(coco, image_size=80, max_side=80, batch_size=2)


@pytest.fixture(scope="module")
def masks():
    class Reds(kerasrec.SegmentationBuilder):
        def generate(self, split):
            yield {"image": np.zeros((8, 8, 3), np.uint8), "mask": np.eye(8, dtype=np.uint8)}

    return kerasrec.load(Reds, image_size=80, resize="pad", max_side=80, batch_size=2)


def test_a_folder_a_glob_and_a_file_keep_ids_and_order(colours, tmp_path, monkeypatch):
    for name, colour in {"b.png": "red", "a/c.jpg": "blue", "d.PNG": "green"}.items():
        picture(tmp_path / "new" / name, colour)
    write(tmp_path / "new/notes.txt", "taken in May")
    monkeypatch.chdir(tmp_path)

    def run(source):
        return said(kerasrec.predict(by_colour, source, like=colours))

    assert run("new") == [("a/c.jpg", "blue"), ("b.png", "red"), ("d.PNG", "green")]
    assert run("new/**/*.jpg") == [("a/c.jpg", "blue")]
    assert run(["new/*.png", "new/a/*"]) == [("new/b.png", "red"), ("new/a/c.jpg", "blue")]
    assert run("new/b.png") == [("new/b.png", "red")]
    assert run(["new/d.PNG", "new/b.png"]) == [("new/d.PNG", "green"), ("new/b.png", "red")]
    write(tmp_path / "new/list.csv", "photo\nb.png\nc\n")
    assert run("new/list.csv") == [("b.png", "red"), ("c", "blue")]
    write(tmp_path / "list.txt", "new/d.PNG\nnew/b.png\n")
    assert run("list.txt") == [("new/d.PNG", "green"), ("new/b.png", "red")]


def test_values_in_memory(colours, tmp_path):
    path = picture(tmp_path / "a.png", "red")
    green = np.full((5, 6, 3), COLOURS["green"], np.uint8)

    def run(source):
        return said(kerasrec.predict(by_colour, source, like=colours))

    given = [path.read_bytes(), green, Image.open(path), {"id": 9, "image": green}]
    assert run(given) == [("0", "red"), ("1", "green"), ("2", "red"), ("9", "green")]
    assert run(green) == [("0", "green")]
    assert run(np.stack([green, green[..., [1, 0, 2]]])) == [("0", "green"), ("1", "red")]
    assert run([]) == []

    def one_buffer():
        for colour in COLOURS.values():
            green[:] = colour
            yield green

    assert [label for _, label in run(one_buffer())] == [*COLOURS]


def test_an_unreadable_file_keeps_its_place(colours, tmp_path):
    whole = picture(tmp_path / "a.jpg", "red").read_bytes()
    for name in "bcd":
        (tmp_path / f"{name}.jpg").write_bytes(whole[:-200] if name == "b" else b"")
    picture(tmp_path / "e.jpg", "blue")
    with pytest.warns(DataWarning, match=r"3 of 5 inputs have no answer.\n.*b\.jpg"):
        answers = kerasrec.predict(by_colour, tmp_path, like=colours)
    assert [each.label for each in answers] == ["red", None, None, None, "blue"]
    assert [each.where for each in answers.problems] == [str(tmp_path / f"{n}.jpg") for n in "bcd"]
    assert pickle.loads(pickle.dumps(answers))[:]._answers == list(answers)


def test_answers_have_their_fields_even_if_no_input_is_usable(colours, boxes, masks):
    fields = [["label", "score"], ["boxes", "labels", "scores"], ["mask"]]
    for like, names in zip((colours, boxes, masks), fields, strict=True):
        with pytest.warns(DataWarning, match="1 of 1 inputs"):
            (answer,) = kerasrec.predict(by_colour, [b""], like=like)
        assert answer == {"id": "0", **dict.fromkeys(names)}


def test_every_batch_is_full_and_a_long_run_shows_progress(colours, capsys, monkeypatch):
    sizes = []

    def model(images):
        sizes.append(len(images))
        return by_colour(images)

    given = [np.full((4, 4, 3), each, np.uint8) for each in [*COLOURS.values()] * 3]
    kerasrec.predict(model, given, like=colours, batch_size=4)
    assert not capsys.readouterr().err
    monkeypatch.setattr(models, "_QUIET_SECONDS", -1)
    answers = kerasrec.predict(model, given, like=colours, batch_size=4)
    assert ([each.label for each in answers], sizes) == ([*COLOURS] * 3, [4] * 6)
    assert "Predicting ... 9 examples" in capsys.readouterr().err


def test_masks_take_no_memory_for_the_originals_pixels(masks, tmp_path):
    path = picture(tmp_path / "a.jpg", "red", (0, 0, 400, 400), size=(1000, 1000))
    kerasrec.predict(painter, [path], like=masks)
    tracemalloc.start()
    try:
        answers = kerasrec.predict(painter, [path] * 20, like=masks)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert answers[19].mask.shape == (1000, 1000)
    assert held < 1000 * 1000


def test_several_labels_and_several_values(tmp_path):
    table = write(tmp_path / "a.csv", "text,tags,x,y\none,a|b,1.5,2\ntwo,c,3,4.5\n")
    outputs = lambda row: lambda ids: np.tile(row, (len(ids), 1))  # noqa: E731
    tags = kerasrec.load(table, label_column="tags", task="multilabel")
    answers = kerasrec.predict(outputs([0.75, 0.25, 0.5]), ["one"], like=tags, threshold=0.4)
    assert answers.save(tmp_path / "out.csv").read_text().splitlines()[1:] == [
        '0,"[""a"", ""c""]","[0.75, 0.5]"'
    ]
    values = kerasrec.load(table, label_column=["x", "y"], task="regression")
    answers = kerasrec.predict(outputs([-1.5, 2]), ["one"], like=values)
    assert answers.save(tmp_path / "out.csv").read_text().splitlines() == ["id,x,y", "0,-1.5,2.0"]


def test_late_logits_start_an_iterator_again(reviews, home):
    dataset = kerasrec.load(home / "reviews", text_column="words")
    texts = iter(["film", "film film film"])
    answers = kerasrec.predict(lambda x: (x > 0).sum(1) - 0.5, texts, like=dataset, batch_size=1)
    np.testing.assert_allclose([a.score for a in answers], 1 / (1 + np.exp([-0.5, -2.5])))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "WORDS;id\nso good;x\nso bad;y\n", {"x": "good", "y": "bad"}),
        (
            "a.csv",
            'words\nwell, good\n"bad,\nreally"\ngood\n',
            {":2": "good", ":3": "bad", ":5": "good"},
        ),
        ("a.csv", "My export\n\nWords\nwell, good\n", {":4": "good"}),
        ("a.csv", "user_id,words\n1,good\n1,bad\n", {":2": "good", ":3": "bad"}),
        ("a.txt", 'oh, good\n"bad, he said\n\n', {":1": "good", ":2": "bad"}),
        ("a.txt", "id\twords\n4\tgood\n", {"4": "good"}),
        ("a.jsonl", '{"words": "good"}\n{"words": "bad"}\n', {":1": "good", ":2": "bad"}),
        ("a.csv", ",words\n0,good\n1,bad\n", {":2": "good", ":3": "bad"}),
        ("a.csv", "v2\ngood\nbad\n", {":2": "good", ":3": "bad"}),
        ("a.txt", "good\n\n \nbad\n", {":1": "good", ":4": "bad"}),
        ("a.json", '["good", "bad"]', {"0": "good", "1": "bad"}),
    ],
    ids=range(11),
)
def test_tables_and_lists_of_texts(reviews, tmp_path, name, content, expected):
    answers = reviews(write(tmp_path / name, content))
    assert {each.id.removeprefix(name): each.label for each in answers} == expected
    assert not answers.problems


@pytest.mark.parametrize(
    "content",
    ["words\ngood\n\nbad\n", "n,words\n1,good\n2,\n3,bad\n", "n,words\n1,good\n2,a,b,c\n3,bad\n"],
)
def test_an_empty_or_broken_row_keeps_its_place(reviews, tmp_path, content):
    with pytest.warns(DataWarning, match=r"a\.csv:3"):
        answers = reviews(write(tmp_path / "a.csv", content))
    assert said(answers) == [("a.csv:2", "good"), ("a.csv:3", None), ("a.csv:4", "bad")]


def test_another_column_than_in_training_is_named(reviews, tmp_path):
    path = write(tmp_path / "a.csv", "id,text\n1,a good one\n")
    with pytest.warns(DataWarning, match="no column 'words'"):
        assert said(reviews(path)) == [("1", "good")]
    assert not reviews(path, text_column="text").problems


def test_an_open_file_of_texts_gives_its_lines(reviews, tmp_path):
    with open(write(tmp_path / "a.txt", "good\nbad\n")) as file:
        assert said(reviews(file)) == [("0", "good"), ("1", "bad")]


def test_a_folder_of_texts_has_one_a_file(reviews, tmp_path):
    write(tmp_path / "a.txt", "really\ngood")
    write(tmp_path / "b/c.txt", "bad")
    assert said(reviews(tmp_path)) == [("a.txt", "good"), ("b/c.txt", "bad")]


@pytest.mark.parametrize("text", ["a good film", "tset.csv", "good, or bad?", "x" * 5000], ids=len)
def test_a_lone_string_is_never_a_text(reviews, text):
    with pytest.raises(OptionError, match="put it in a list"):
        reviews(text)
    assert len(reviews([text])) == 1


def test_pairs_and_a_builders_own_columns(tmp_path):
    class Flats(kerasrec.Builder):
        splits = ("train", "test")
        inputs = {"title": features.TextPair(), "rooms": features.Tensor((2,))}
        targets = {"kind": features.ClassLabel(), "price": features.Tensor(())}

        def generate(self, split):
            for kind in ("flat", "house"):
                labels = {"kind": kind, "price": 1} if split == "train" else {}
                yield {"title": "a", "title_pair": "b", "rooms": [2, len(kind)], **labels}

    class Labelled(Flats):
        splits = ("train",)

    def model(inputs):
        return {"kind": inputs["rooms"], "price": inputs["rooms"].sum(axis=1)}

    like = kerasrec.load(Labelled)
    table = write(tmp_path / "a.csv", 'Rooms,title_pair,title\n"[3, 1]",b,a\n1 5,b,a\nx,b,a\n')
    with pytest.warns(DataWarning, match="not made of numbers"):
        answers = kerasrec.predict(model, table, like=like)
    assert [(a.kind.label, a.price.value) for a in answers] == [
        ("flat", 4),
        ("house", 6),
        (None,) * 2,
    ]
    rows = [*csv.DictReader(answers.save(tmp_path / "out.csv").read_text().splitlines())]
    assert [(row["kind.label"], row["price.value"]) for row in rows[1:]] == [
        ("house", "6.0"),
        ("", ""),
    ]
    assert [a.price.value for a in kerasrec.predict(model, Flats, "test", like=like)] == [6, 7]
    one = {"title": "a", "title_pair": "b", "rooms": [1, 2]}
    assert [a.price.value for a in kerasrec.predict(model, one, like=like)] == [3]
    many = {key: [value] * 2 for key, value in one.items()}
    assert [a.price.value for a in kerasrec.predict(model, many, like=like)] == [3, 3]


def test_the_unlabelled_test_split_of_folders_and_tables(colours, reviews, home, tmp_path):
    answers = kerasrec.predict(by_colour, home / "colours", "test", like=colours)
    assert said(answers) == [("test/1.png", "green"), ("test/2.png", "red")]
    assert said(reviews(home / "reviews", "test")) == [("007", "bad"), ("8", "good")]
    rows = "bad,bad,train\ngood,good,train\nso good,,test\n"
    table = write(tmp_path / "all.csv", f"words,label,split\n{rows}")
    assert said(reviews(table, "test")) == [("all.csv:4", "good")]
    with pytest.raises(OptionError, match="no split 'validation'"):
        kerasrec.predict(by_colour, home / "colours", "val", like=colours)
    with pytest.raises(OptionError, match="several splits"):
        reviews(home / "reviews")


@pytest.mark.parametrize("content", ["id_code\n2\n1\n", "Scan\n2.png\n1.png\n"])
def test_a_competitions_table_orders_its_test_images(colours, home, tmp_path, content):
    shutil.copytree(home / "colours/test", tmp_path / "test_images")
    write(tmp_path / "test.csv", content)
    answers = kerasrec.predict(by_colour, tmp_path, "test", like=colours)
    assert said(answers) == [*zip(content.split()[1:], ["red", "green"], strict=True)]


def test_a_combination_is_a_source(colours, home, tmp_path):
    picture(tmp_path / "red/b.png", "red", (0, 0, 9, 9))
    picture(tmp_path / "blue/b.png", "blue", (0, 0, 9, 9))
    both = kerasrec.combine([home / "colours", tmp_path])
    for answers in (
        kerasrec.predict(by_colour, both, "train", like=colours),
        kerasrec.predict(by_colour, both.as_dataset(image_size=80)),
    ):
        assert [a.id for a in answers] == [each["id"] for each in both.examples("train")]


def test_a_slice_of_train_needs_no_more_words(colours, home):
    for source in (home / "colours", kerasrec.builder(home / "colours")):
        answers = kerasrec.predict(by_colour, source, "train[:100%]", like=colours)
        assert sorted(said(answers)) == [(f"train/{name}/a.png", name) for name in sorted(COLOURS)]


def test_an_image_in_several_rows_of_boxes_gets_one_answer(boxes, tmp_path):
    picture(tmp_path / "a.png", "red")
    table = write(tmp_path / "a.csv", "filename,xmin,ymin,xmax,ymax\n" + "a.png,1,2,3,4\n" * 2)
    assert [a.id for a in kerasrec.predict(detector(["red"]), table, like=boxes)] == ["a.png"]


def test_arrays_without_labels(colours, tmp_path):
    images = np.uint8([np.full((5, 5, 3), each) for each in COLOURS.values()])
    np.savez(tmp_path / "a.npz", x_train=images[:1], y_train=[0], x_test=images[1:])
    answers = kerasrec.predict(by_colour, tmp_path / "a.npz", "test", like=colours)
    assert said(answers) == [("a.npz:x_test[0]", "green"), ("a.npz:x_test[1]", "blue")]
    np.savez(tmp_path / "b.npz", scans=images)
    np.save(tmp_path / "b.npy", images)
    for name in ("b.npz", "b.npy"):
        answers = kerasrec.predict(by_colour, tmp_path / name, like=colours)
        assert [each.label for each in answers] == [*COLOURS]


def write_records(path, rows):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, value in row.items():
                feature = example.features.feature[key]
                (feature.bytes_list if type(value) is bytes else feature.int64_list).value.append(
                    value
                )
            writer.write(example.SerializeToString())


def test_records_without_labels(colours, reviews, home, tmp_path):
    red, green = ((home / f"colours/test/{n}.png").read_bytes() for n in (2, 1))
    write_records(tmp_path / "train.tfrec", [{"image": red, "class": 0, "id": b"r"}])
    rows = [{"image": red, "id": b"x"}, {"id": b"y"}, {"image": green, "id": b"z"}]
    write_records(tmp_path / "test.tfrec", rows)
    for source in ([tmp_path, "test"], [tmp_path / "test.tfrec"], [f"{tmp_path}/te*", "test"]):
        with pytest.warns(DataWarning, match="record 1"):
            answers = kerasrec.predict(by_colour, *source, like=colours)
        assert said(answers) == [("x", "red"), ("y", None), ("z", "green")]
    with pytest.raises(OptionError, match="Pass `split=`"):
        kerasrec.predict(by_colour, tmp_path, like=colours)
    write(tmp_path / "texts/labels.txt", "bad\ngood\n")
    write_records(tmp_path / "texts/a.tfrecord", [{"text": b"so good"}, {"text": b"so bad"}])
    assert said(reviews(tmp_path / "texts")) == [("a.tfrecord:0", "good"), ("a.tfrecord:1", "bad")]


def test_the_unlabelled_test_split_of_yolo_voc_and_coco(boxes, coco, tmp_path):
    def run(folder):
        answers = kerasrec.predict(detector([*COLOURS]), folder, "test", like=boxes)
        return answers, [(each.id, each.labels) for each in answers]

    picture(tmp_path / "yolo/a/images/1.png", "red")
    picture(tmp_path / "yolo/b/images/2.png", "blue")
    write(tmp_path / "yolo/a/labels/1.txt", "0 0.5 0.5 1 1")
    write(tmp_path / "yolo/data.yaml", "train: a/images\ntest: b/images\nnames: [red]")
    assert run(tmp_path / "yolo")[1] == [("b/images/2.png", ["blue"])]

    for name, split in (("red", "train"), ("green", "test")):
        picture(tmp_path / f"voc/JPEGImages/{name}.jpg", name)
        write(tmp_path / f"voc/ImageSets/Main/{split}.txt", name)
    write(
        tmp_path / "voc/Annotations/red.xml",
        "<annotation><filename>red.jpg</filename></annotation>",
    )
    assert run(tmp_path / "voc")[1] == [("JPEGImages/green.jpg", ["green"])]

    shutil.copytree(coco, tmp_path / "coco")
    picture(tmp_path / "coco/test/x.png", "blue")
    content = {"images": [{"id": 77, "file_name": "x.png"}]}
    write(tmp_path / "coco/annotations/image_info_test.json", json.dumps(content))
    answers, found = run(tmp_path / "coco")
    assert found == [("test/x.png", ["blue"])]
    (result,) = json.loads(answers.save(tmp_path / "out.json").read_text())
    assert (result["image_id"], result["category_id"]) == (77, 20)


def test_boxes_and_masks_are_in_the_upright_originals_pixels(boxes, masks, tmp_path):
    box = (40, 120, 200, 280)
    path = picture(tmp_path / "a.jpg", "red", box, size=(240, 320), orientation=6)
    (answer,) = kerasrec.predict(detector([*COLOURS]), path, like=boxes)
    np.testing.assert_allclose(answer.boxes, [box], atol=1)
    assert (answer["labels"], answer.scores.tolist()) == (["red"], [0.75])
    (answer,) = kerasrec.predict(painter, path, like=masks)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    np.testing.assert_array_equal(answer.mask, upright[..., 0] > 127)
    assert not kerasrec.predict(detector(["red"]), path, like=boxes, threshold=0.8)[0].labels


def map_of(answers, truth, output):
    real = COCO(str(truth))
    real.dataset["info"] = {}
    scoring = COCOeval(real, real.loadRes(str(answers.save(output))), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    return np.round(scoring.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1)), 3).tolist()


def test_coco_results_have_the_sources_own_ids(boxes, coco, tmp_path):
    truth, out = coco / "annotations/instances_val.json", tmp_path / "out.json"
    model = detector([*COLOURS])
    for source in ([coco, "val"], [truth], [coco / "val"]):
        assert map_of(kerasrec.predict(model, *source, like=boxes), truth, out) == [1, 1, 1]
    options = {"classes": ["sky", "red"], "class_map": {"blue": "sky"}, "max_side": 80}
    chosen = kerasrec.load(coco, "val", image_size=80, **options)
    answers = kerasrec.predict(detector(["blue", "red"]), chosen)
    assert map_of(answers, truth, out) == [1, 0, 1]
    assert map_of(answers[2:], truth, out) == [0, 0, 1]
    with pytest.raises(OptionError, match="a file of the source"):
        answers.save(truth)


def test_an_earlier_store_gets_its_sizes_and_ids_from_the_source(coco, tmp_path, monkeypatch):
    for kind in (features.Image, features.Boxes):
        monkeypatch.setattr(kind, "side_tables", lambda *_: {})
    # An earlier store has none of the other side tables either.
    monkeypatch.setattr(kerasrec.builders, "SIDE_TABLE_SUFFIX", ".none")
    builder = kerasrec.builder(coco, max_side=80, data_dir=tmp_path)
    assert Store(builder.info.path).side_table("original_size") is None
    model, truth = detector([*COLOURS]), coco / "annotations/instances_val.json"
    answers = kerasrec.predict(model, builder.as_dataset("val", image_size=80))
    assert map_of(answers, truth, tmp_path / "out.json") == [1, 1, 1]
    with pytest.warns(DataWarning, match="does not keep its images' original sizes"):
        answers = kerasrec.predict(model, kerasrec.load(builder.info.path, image_size=80))
    with pytest.raises(OptionError, match="does not keep its source's own ids"):
        answers.save(tmp_path / "out.json")


def test_tables_and_lines_of_boxes(boxes, tmp_path):
    given = [picture(tmp_path / "a.png", "red", (20, 20, 60, 80)), np.zeros((9, 9, 3), np.uint8)]
    answers = kerasrec.predict(detector(["red"]), given, like=boxes)
    assert answers.save(tmp_path / "out.csv").read_text().splitlines() == [
        "id,label,score,xmin,ymin,xmax,ymax",
        f"{given[0]},red,0.75,20.0,20.0,60.0,80.0",
        "1,,,,,,",
    ]
    first, second = map(json.loads, answers.save(tmp_path / "out.jsonl").read_text().splitlines())
    assert (first["boxes"], second["labels"]) == ([[20, 20, 60, 80]], [])


def test_cells_stay_text_in_a_spreadsheet(reviews, tmp_path):
    names = ["=1+1", " @x", "-2+3", "a;=b()", "-1", "a-b", 'x,"y"\nz']
    answers = reviews([{"id": name, "text": "good"} for name in names])
    with open(answers.save(tmp_path / "new/out.csv"), newline="") as file:
        found = [row["id"] for row in csv.DictReader(file)]
    assert found == ["'=1+1", "' @x", "'-2+3", "a;'=b()", *names[4:]]


@pytest.mark.parametrize("output", ["out.json", "out.xlsx", "masks"])
def test_a_format_that_does_not_fit_is_an_error(reviews, tmp_path, output):
    with pytest.raises(OptionError, match=r"Use \.csv"):
        reviews(["good"]).save(tmp_path / output)
    assert not os.listdir(tmp_path)


def test_masks_are_saved_as_pngs_and_replace_no_image(masks, tmp_path, monkeypatch):
    picture(tmp_path / "new/a/b.png", "red", (0, 0, 80, 100))
    picture(tmp_path / "new/c.jpg", "blue")
    answers = kerasrec.predict(painter, tmp_path / "new", like=masks)
    for _ in range(2):
        answers.save(tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["a", "c.png"]
    np.testing.assert_array_equal(Image.open(tmp_path / "out/a/b.png"), answers[0].mask)
    with pytest.raises(OptionError, match="is there already"):
        answers.save(tmp_path / "new")
    with pytest.raises(OptionError, match="Use a folder"):
        answers.save(tmp_path / "out.csv")

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", full_disk)
    with pytest.raises(OptionError, match="No space left"):
        answers.save(tmp_path / "other")
    assert sorted(os.listdir(tmp_path)) == ["new", "out"]
    assert sorted(os.listdir(tmp_path / "new")) == ["a", "c.jpg"]


def test_masks_of_many_classes_are_16_bit(tmp_path):
    class Many(kerasrec.SegmentationBuilder):
        def generate(self, split):
            yield {"image": np.zeros((4, 4, 3), np.uint8), "mask": np.full((4, 4), 299, np.uint16)}

    dataset = kerasrec.load(Many, class_names=[f"c{n}" for n in range(300)], ignore_id=-1)
    answers = kerasrec.predict(lambda images: np.full(images.shape[:3], 299), dataset)
    assert np.unique(Image.open(answers.save(tmp_path) / "train/0.png")).tolist() == [299]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["a.jpg", "A.png", "b.jpg"], ["a.jpg.png", "A.png.png", "b.png"]),
        (["a", "a", "a-2"], ["a.png", "a-2.png", "a-2-2.png"]),
        (["/data/x/a.jpg", "/data/y/a.jpg"], ["x/a.png", "y/a.png"]),
        (
            ["../../a.jpg", "b/../c", "C:\\d", ""],
            ["__/__/a.png", "b/__/c.png", "C_/d.png", "_.png"],
        ),
        (["a", "a.png/b", "t.record:3"], ["a-2.png", "a.png/b.png", "t.record_3.png"]),
        (["aux.jpg", "Nul/a.jpg", "b /c.jpg"], ["_aux.png", "_Nul/a.png", "b_/c.png"]),
    ],
    ids=range(6),
)
def test_mask_files_stay_apart_and_in_their_folder(ids, expected):
    assert mask_names(ids) == expected


def test_mistakes_in_the_call_are_clear(colours, boxes, tmp_path):
    with pytest.raises(OptionError, match="like="):
        kerasrec.predict(by_colour, tmp_path)
    with pytest.raises(DataError, match="nothing to predict"):
        kerasrec.predict(by_colour, tmp_path, like=colours)
    with pytest.raises(DataError, match="nothing to predict"):
        archive = shutil.make_archive(tmp_path / "a", "zip", write(tmp_path / "b/c", "").parent)
        kerasrec.predict(by_colour, archive, like=colours)
    with pytest.raises(OptionError, match="differs from `like` in its classes"):
        kerasrec.predict(by_colour, colours, like=boxes)
    with pytest.raises(OptionError, match="text_column"):
        kerasrec.predict(
            by_colour, write(tmp_path / "a.csv", "text\na"), like=colours, text_colum=0
        )
