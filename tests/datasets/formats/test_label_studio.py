import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

from kerasrec import DataError, OptionError
from kerasrec.datasets.formats.tables import delimited
from tests.datasets.formats.packed import column, sizes
from tests.datasets.formats.painted import (
    BOX,
    HEIGHT,
    OTHER_BOX,
    WIDTH,
    ids,
    kinds,
    offered,
    paint,
    prepared,
    white,
    write,
)
from tests.datasets.formats.test_labelme import faults

SIZE = {"original_width": WIDTH, "original_height": HEIGHT}


def result(kind, value, control="label", about="image", **more):
    return {"type": kind, "value": value, "from_name": control, "to_name": about, **more}


def percent(x, y):
    return [100 * x / WIDTH, 100 * y / HEIGHT]


def place(box=BOX):
    sides = [*percent(*box[:2]), *percent(box[2] - box[0], box[3] - box[1])]
    return dict(zip(("x", "y", "width", "height"), sides, strict=True))


def rectangle(box=BOX, rotation=0, **more):
    value = {**place(box), "rotation": rotation, "rectanglelabels": ["cat"]}
    return result("rectanglelabels", value, **more)


def choice(*names, control="mood", about="text"):
    return result("choices", {"choices": names}, control, about)


def task(data, *results, **more):
    data = {"image": data} if isinstance(data, str) else data
    return {"data": data, "annotations": [{"result": results}], **more}


def export(root, *tasks):
    numbered = [{"id": number, **each} for number, each in enumerate(tasks, 1)]
    return write(root / "export.json", json.dumps(numbered))


def brush(mask):
    """Packs RGBA row by row: an empty row as one run, and any other value by value."""
    bits = f"{4 * mask.size:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for row in np.repeat(mask * 255, 4, axis=1):
        values = row if row.any() else row[:1]
        bits += f"{not row.any():b}11{len(row) - 1:016b}" + "".join(f"{n:08b}" for n in values)
    return np.packbits([*map(int, bits)]).tolist()


@pytest.mark.parametrize("name", ["data.json", "data_polygons.json", "data_obb.json"])
def test_real_exports(real_data, tmp_path, name):
    facts = json.loads((real_data / "facts.json").read_text())
    facts = facts.get("datasets", facts)["labelstudio_samples"]["annotation_files"][name]
    path = real_data / "labelstudio_samples" / name
    with pytest.raises(DataError, match="none of its images"):
        prepared(path)
    for each in facts["image_values"]:
        paint(tmp_path / f"{each[1:]}.jpg")
    for each in (name, facts["config"]):
        write(tmp_path / each, (path.parent / each).read_bytes())
    info = prepared(tmp_path).info
    assert prepared(path, images=tmp_path).info.splits["train"].num_examples == facts["tasks"]
    (counts,) = facts.get("last_annotation_only", facts["regions_per_type_and_class"]).values()
    assert info.splits["train"].num_examples == facts["tasks"]
    assert info.splits["train"].class_counts == dict.fromkeys(facts["config_classes"], 0) | counts


def test_each_kind_of_region(tmp_path):
    drawn = white(paint(tmp_path / "a.png"))
    x, y = percent(10, 20)
    radii = dict(zip(("radiusX", "radiusY"), percent(20, 10), strict=True))
    results = [
        rectangle((40, 8, 72, 24), 90, id="turned", image_rotation=90),
        result("rectangle", place(), id="bare"),
        result("labels", {**place(), "labels": ["dog"]}, id="bare"),
        result("choices", {**place(), "choices": ["asleep"]}, "state", id="bare"),
        result("keypointlabels", {"x": x, "y": y, "keypointlabels": ["nose"]}, parentID="bare"),
        result("polygonlabels", {"points": [[0, 0], [50, 0], [50, 50]], "polygonlabels": ["cat"]}),
        result("ellipselabels", {"x": 50, "y": 50, **radii, "ellipselabels": ["cat"]}),
        result("brushlabels", {"rle": brush(drawn), "brushlabels": ["cat"]}, **SIZE),
        result("brushlabels", {"rle": brush(drawn)[:40], "brushlabels": ["cat"]}, **SIZE),
        {"type": "relation", "from_id": "bare", "to_id": "turned"},
    ]
    export(tmp_path, task("a.png", *results))
    (example,) = (builder := prepared(tmp_path)).examples()
    boxes = [(24, 8, 40, 40), BOX, (0, 0, 48, 32), (28, 22, 68, 42), BOX]
    np.testing.assert_allclose(example["boxes"], boxes, atol=1e-4)
    assert example["labels"].tolist() == [0, 1, 0, 0, 0]
    np.testing.assert_array_equal(example["masks"][4], drawn)
    np.testing.assert_allclose(example["keypoints"][1], [[10, 20, 2]])
    assert faults(builder) == ["bad shape", "labels not read", "rotated box"]


@pytest.mark.parametrize("task_name", ["detection", "segmentation"])
def test_percentages_follow_rotated_and_resized_photos(tmp_path, task_name):
    left, top, right, bottom = BOX
    points = [percent(*xy) for xy in ((left, top), (right, top), (right, bottom), (left, bottom))]
    outline = result("polygonlabels", {"points": points, "polygonlabels": ["cat"]})
    paint(tmp_path / "turned.jpg", orientation=6)
    drawn = white(pixels := paint(tmp_path / "large.png"))
    Image.fromarray(pixels.repeat(2, 0).repeat(2, 1)).save(tmp_path / "large.png")
    export(
        tmp_path,
        task("turned.jpg", outline | {"original_width": HEIGHT, "original_height": WIDTH}),
        task(
            "large.png",
            result("brushlabels", {"rle": brush(drawn), "brushlabels": ["cat"]}, **SIZE),
        ),
    )
    builder = prepared(tmp_path, task=task_name)
    examples = list(builder.examples())
    assert (len(examples), kinds(builder)) == (2, [])
    for example in examples:
        mask = example["mask"] if task_name == "segmentation" else example["masks"][0]
        np.testing.assert_array_equal(mask, white(example["image"]))


def test_one_annotation_of_each_task_is_read(tmp_path):
    right, wrong = {"result": [rectangle()]}, {"result": [rectangle(OTHER_BOX)]}
    cases = [
        [right | {"updated_at": "2024-02"}, wrong | {"updated_at": "2024-01"}],
        [right | {"ground_truth": True}, wrong],
        [right, wrong | {"was_cancelled": True}],
        [wrong | {"was_cancelled": True}],
        [],
    ]
    for number in range(len(cases)):
        paint(tmp_path / f"{number}.png")
    paint(tmp_path / "empty.png", [])
    others = {"predictions": [wrong], "drafts": [wrong]}
    tasks = [task(f"{n}.png", annotations=own, **others) for n, own in enumerate(cases)]
    builder = prepared(export(tmp_path, *tasks, task("empty.png")))
    assert ids(builder) == {"train": ["0.png", "1.png", "2.png", "empty.png"]}
    assert faults(builder) == ["several annotations", "unlabelled"]
    assert "1 cancelled, 1 only predicted or drafted" in str([*map(str, builder.info.problems)])


def test_links_are_matched_with_local_files(tmp_path):
    found = {
        "/data/upload/3/0a1b2c3d-my_photo_1.png": "my photo (1).png",
        "/data/upload/3/0a1b2c3e-kept.png": "0a1b2c3e-kept.png",
        "/data/local-files/?d=set/b%20c/1.png": "b c/1.png",
        "/data/local-files/?d=set/d/1.png": "d/1.png",
        "https://files.invalid/x/web%20one.png?signature=SECRET": "web one.png",
    }
    lost = [
        "https://user:SECRET@files.invalid/gone.png?signature=SECRET",
        "s3://bucket/set/e/1.png",
        "/data/upload/3/11111111-twin.png",
        "/data/upload/3/22222222-twin.png",
    ]
    for name in (*found.values(), "twin.png"):
        paint(tmp_path / "images" / name)
    export(tmp_path, *(task({"photo": link}, rectangle()) for link in (*found, *lost)))
    builder = prepared(tmp_path, on_error="skip")
    assert ids(builder) == {"train": [f"images/{name}" for name in found.values()]}
    assert faults(builder) == [
        *["ambiguous image"] * 2,
        *["missing image"] * 2,
    ]
    assert "SECRET" not in str([*map(str, builder.info.problems)])


def test_each_control_is_offered(tmp_path):
    tasks = [
        task(
            {"text": f"some words about {mood} things", "user": n},
            choice(mood),
            choice(*topics, control="topics"),
            result("rating", {"rating": n + 1}, "stars", "text"),
            result("labels", {"start": 0, "end": 4, "labels": ["WORD"]}, "spans", "text"),
        )
        for n, (mood, topics) in enumerate([("good", ["aa", "bb"]), ("bad", [])])
    ]
    with pytest.raises(OptionError, match="more than one task") as caught:
        prepared(export(tmp_path, *tasks))
    moods, topics, stars = offered(caught.value)
    assert [each["label"] for each in moods.examples()] == [1, 0]
    assert [each["labels"].tolist() for each in topics.examples()] == [[0, 1], []]
    assert (stars.info.task, [e["value"] for e in stars.examples()]) == ("text_regression", [1, 2])
    assert any("2 spans" in each.message for each in moods.info.problems)
    assert prepared(tmp_path, task="regression", group_by="user").info.task == "text_regression"
    with pytest.raises(OptionError, match="Did you mean 'mood'"):
        prepared(tmp_path, label_column="moods")


def test_pairs_and_other_keys(tmp_path):
    def tasks(first, second):
        data = {first: "the first of two", second: "and then the second"}
        return [
            task(data | {first: f"the {n} one"}, choice(n, about="view")) for n in ("yes", "no")
        ]

    example = next(prepared(export(tmp_path, *tasks("premise", "hypothesis"))).examples())
    assert (example["text"], example["text_pair"]) == ("the yes one", "and then the second")
    with pytest.raises(OptionError, match="several inputs") as caught:
        prepared(export(tmp_path, *tasks("title", "body")))
    assert ["text_pair" in next(e.examples()) for e in offered(caught.value)] == [
        False,
        False,
        True,
    ]
    sound = task({"audio": "/data/upload/1/a.wav"}, choice("yes", about="audio"))
    with pytest.raises(DataError, match="no image and no text"):
        prepared(export(tmp_path, sound))


def test_the_configuration_gives_the_classes_and_the_key(tmp_path):
    write(
        tmp_path / "config.xml",
        '<View><Image name="view" value="$back"/><Choices name="mood" toName="view" '
        'choice="multiple"><Choice value="sad"/><Choice value="unused"/><Choice value="glad"/>'
        "</Choices></View>",
    )
    for name in ("sad", "glad"):
        paint(tmp_path / f"{name}.png")
    data = {"front": "other.png"}
    export(
        tmp_path,
        *(task(data | {"back": f"{n}.png"}, choice(n, about="view")) for n in ("glad", "sad")),
    )
    info = prepared(tmp_path).info
    assert (info.task, list(info.class_names)) == ("image_multilabel", ["sad", "unused", "glad"])


def test_flat_rows_and_a_file_for_each_annotation(tmp_path):
    paint(tmp_path / "flat/a.png")
    rows = [
        {"image": "a.png", "id": 1, "label": [rectangle(box)["value"] | SIZE], "annotator": n}
        for n, box in enumerate([OTHER_BOX, BOX])
    ]
    assert ids(prepared(write(tmp_path / "flat/min.json", json.dumps(rows)))) == {
        "train": ["a.png"]
    }
    for n in range(2):
        paint(tmp_path / f"synced/{n}.png")
        annotation = {"result": [rectangle()], "task": {"id": n, "data": {"image": f"{n}.png"}}}
        write(tmp_path / f"synced/{n}.json", json.dumps(annotation))
    assert ids(prepared(tmp_path / "synced")) == {"train": ["0.png", "1.png"]}


def test_a_key_of_the_data_gives_the_splits(tmp_path):
    def tasks(*sets):
        data = ({"text": f"some words about thing {n}", "set": s} for n, s in enumerate(sets))
        return [task(each, choice("ab"[n % 2])) for n, each in enumerate(data)]

    path = export(tmp_path, *tasks(*["train"] * 8, "dev", "dev"))
    assert sizes(prepared(path)) == {"train": 8, "validation": 2}
    with pytest.raises(OptionError, match="asks for another validation split") as caught:
        prepared(path, validation_split=0.4)
    assert [sizes(each)["validation"] for each in offered(caught.value)] == [2, 4]
    path = export(tmp_path, *tasks("train", "train", "held out"))
    assert sizes(prepared(path, split_column="set")) == {"train": 2, "held_out": 1}


def flat_export(path, key, inputs, answers):
    """JSON-MIN, or the CSV file that has the same rows under sorted names."""
    rows = [
        {key: given, "id": n, **own, "annotator": 1, "annotation_id": n, "lead_time": n / 3}
        for n, (given, own) in enumerate(zip(inputs, answers, strict=True), 1)
    ]
    if path.suffix == ".json":
        return write(path, json.dumps(rows))
    writer = csv.DictWriter(text := io.StringIO(), sorted(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for row in rows:
        writer.writerow({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()})
    return write(path, text.getvalue())


@pytest.mark.parametrize("name", ["project.json", "project.csv"])
def test_flat_exports_of_images(tmp_path, name):
    for n in range(2):
        paint(tmp_path / f"images/{n}.png")
    links = [f"/data/upload/1/0a1b2c3d-{n}.png" for n in range(2)]
    apart = {"bbox": [place() | SIZE], "label": [place() | SIZE | {"labels": ["dog"]}]}
    builder = prepared(flat_export(tmp_path / name, "image", links, [apart] * 2))
    assert ids(builder) == {"train": ["images/0.png", "images/1.png"]}
    assert list(builder.info.class_names) == ["dog"]
    with pytest.raises(DataError, match="percentages"):
        prepared("huggingface", path=tmp_path / name, label_column="label", image_column="image")
    flat_export(tmp_path / name, "image", links, [{"choice": "b"}, {"choice": "a"}])
    assert column(prepared(tmp_path), "label") == [1, 0]


@pytest.mark.parametrize("name", ["project.json", "project.csv"])
def test_flat_exports_of_texts(tmp_path, monkeypatch, name):
    monkeypatch.setattr(delimited, "SAMPLE_ROWS", 20)
    texts = [f"some words about thing {n}" for n in range(25)]
    topics = [{"topic": each} for each in [*["aa", "bb"] * 12, {"choices": ["aa", "bb"]}]]
    builder = prepared(flat_export(tmp_path / name, "text", texts, topics))
    assert column(builder, "labels")[-3:] == [[0], [1], [0, 1]]
    assert (
        prepared(flat_export(tmp_path / name, "text", texts[:24], topics[:24])).name == "text_table"
    )
    stars = [{"stars": [{"rating": n}]} for n in (5, 1)]
    assert column(prepared(flat_export(tmp_path / name, "text", texts[:2], stars)), "value") == [
        5,
        1,
    ]


def test_a_cell_of_regions_that_was_cut(tmp_path):
    whole = [rectangle()["value"]]
    cells = [{"label": whole}, {"label": json.dumps(whole)[:-9]}]
    with pytest.raises(DataError, match=r"a\.csv:3.*'label' is not whole JSON"):
        prepared(flat_export(tmp_path / "a.csv", "image", ["a.png", "b.png"], cells))


@pytest.mark.parametrize("header", ["text,topic", "TEXT,TOPIC,Annotation ID,Annotator"])
def test_a_csv_export_whose_columns_were_edited(tmp_path, header):
    topics = ["aa", "bb", '"{""choices"": [""aa"", ""bb""]}"']
    more = ",1" * (header.count(",") - 1)
    rows = [f"some words about thing {n},{topic}{more}" for n, topic in enumerate(topics)]
    path = write(tmp_path / "a.csv", "\n".join([header, *rows]))
    assert column(prepared(path), "labels") == [[0], [1], [0, 1]]
