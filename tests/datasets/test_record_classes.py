"""Classes go by name in every format of records and arrays, alone and joined."""

import numpy as np
import pytest

import kerasrec
from kerasrec import KerasrecError
from tests.datasets.formats.class_trees import encoded, kinds, write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

ANIMALS = ["cat", "dog", "owl"]
CORNERS = {"xmin": [0.1], "ymin": [0.1], "xmax": [0.5], "ymax": [0.5]}
OBJECTS = {f"image/object/bbox/{corner}": value for corner, value in CORNERS.items()}


def pixels(name, folder):
    """The first pixel tells the animal."""
    image = np.random.default_rng([*f"{folder.name} {name}".encode()]).integers(
        0, 256, (12, 16, 3), np.uint8
    )
    image[0, 0] = ANIMALS.index(name)
    return image


def records(folder, names, row, file="a.tfrecord"):
    folder.mkdir(exist_ok=True)
    rows = [row(encoded(pixels(name, folder)), n, name) for n, name in enumerate(names)]
    kerasrec.records.write(rows, folder / file)
    return folder


def label_map(names):
    return "".join(f"item {{ id: {n} name: '{name}' }}\n" for n, name in enumerate(names, 1))


def with_names_file(folder, names):
    write(folder, {"labels.txt": "\n".join(names)})
    return records(folder, names, lambda image, n, _: {"image": image, "label": n})


def with_class_text(folder, names):
    keys = ("image/encoded", "image/class/label", "image/class/text")
    return records(folder, names, lambda *values: dict(zip(keys, values, strict=True)))


def boxes_with_names_file(folder, names):
    write(folder, {"labels.txt": "".join(f"{5 * n + 1}:{x}\n" for n, x in enumerate(names))})
    return records(folder, names, lambda x, n, _: {"image": x, "label": [5 * n + 1], **CORNERS})


def boxes_with_class_text(folder, names):
    def row(image, number, name):
        return {"image": image, "label": [number + 1], "label_text": [name], **CORNERS}

    return records(folder, names, row)


def objects(image, number, _):
    ids = dict.fromkeys(
        ("image/object/class/label", "image/segmentation/object/class"), (number + 1,)
    )
    mask = encoded(np.ones((12, 16), np.uint8))
    return {"image/encoded": image, "image/object/mask": [mask], **OBJECTS, **ids}


def with_label_map(folder, names):
    return records(write(folder, {"map.pbtxt": label_map(names)}), names, objects)


def objects_with_text(folder, names):
    return records(
        folder, names, lambda *row: objects(*row) | {"image/object/class/text": [row[2]]}
    )


def as_npz(folder, names):
    folder.mkdir()
    images = [pixels(name, folder) for name in names]
    np.savez(folder / "a.npz", x=images, y=np.eye(len(names)), class_names=names)
    return folder


def as_tfds(folder, names):
    from tests.datasets.formats.test_tfds import features, prepared

    rows = [{"image": pixels(name, folder), "label": name} for name in names]
    described = {"image": features.Image(), "label": features.ClassLabel(names=names)}
    return prepared(folder, described, {"train": rows})


every_form = pytest.mark.parametrize(
    "make",
    [
        *(with_names_file, with_class_text, boxes_with_names_file, boxes_with_class_text),
        *(with_label_map, objects_with_text, as_npz, as_tfds),
    ],
)


def read(builder):
    """The animal that each example shows, and the class that it has."""
    names, found = builder.info.class_names, []
    for example in (e for split in builder.info.splits for e in builder.examples(split)):
        ids = [example["label"]] if "label" in example else example["labels"]
        found += [(ANIMALS[example["image"][0, 0, 0]], names[number]) for number in ids]
    return found


@every_form
def test_the_options_go_by_name(tmp_path, make):
    path = make(tmp_path / "a", ANIMALS)
    builder = kerasrec.builder(path, class_names=["owl", "cat", "dog"])
    assert (builder.info.class_names, kinds(builder)) == (["owl", "cat", "dog"], [])
    assert read(builder) == [(name, name) for name in ANIMALS]
    builder = kerasrec.builder(path, classes=["owl", "cat"])
    assert builder.info.class_names == ["owl", "cat"]
    assert read(builder) == [("cat", "cat"), ("owl", "owl")]
    builder = kerasrec.builder(path, class_map={"cat": None, "owl": "bird"})
    assert builder.info.class_names == ["dog", "bird"]
    assert read(builder) == [("dog", "dog"), ("owl", "bird")]


@every_form
@pytest.mark.parametrize("others", [["dog", "cat"], ["owl", "cat", "dog"]])
@pytest.mark.parametrize("options", [{}, {"class_names": ["owl", "dog", "cat"]}])
def test_sources_in_other_orders_are_joined_by_name(tmp_path, make, others, options):
    one, other = make(tmp_path / "a", ["cat", "dog"]), make(tmp_path / "b", others)
    for path in ([one, other], {"train": one, "test": other}):
        builder = kerasrec.builder(path, **options)
        assert read(builder) == [(name, name) for name in ["cat", "dog", *others]]
        assert set(builder.info.class_names) == {*others, *options.get("class_names", ())}


@pytest.mark.parametrize("make", [with_names_file, with_class_text, with_label_map])
def test_each_splits_folder_has_its_own_names(tmp_path, make):
    make(tmp_path / "train", ANIMALS), make(tmp_path / "valid", ANIMALS[::-1])
    builder = kerasrec.builder(tmp_path)
    assert read(builder) == [(name, name) for name in ANIMALS + ANIMALS[::-1]]
    assert (builder.info.class_names, list(builder.info.splits)) == (
        ANIMALS,
        ["train", "validation"],
    )


@pytest.mark.parametrize(
    "make", [with_names_file, with_class_text, boxes_with_class_text, as_npz, as_tfds]
)
def test_wholly_other_names_stand_for_the_ids(tmp_path, make):
    names = ["none"] * (make is boxes_with_class_text) + ["chat", "chien"]
    builder = kerasrec.builder(make(tmp_path / "a", ["cat", "dog"]), class_names=names)
    assert read(builder) == [("cat", "chat"), ("dog", "chien")]


def test_class_names_take_the_place_of_a_damaged_names_file(tmp_path):
    write(with_names_file(tmp_path, ["cat", "dog"]), {"labels.txt": "a\na\n"})
    with pytest.raises(KerasrecError, match="repeats 'a'"):
        kerasrec.builder(tmp_path).prepare()
    builder = kerasrec.builder(tmp_path, class_names=["cat", "dog"])
    assert read(builder) == [("cat", "cat"), ("dog", "dog")]


@pytest.mark.parametrize(
    ("stem", "expected"), [("a-0000{}-of-00002", ["crane", "crane (1)"]), ("part{}", ["crane"])]
)
def test_one_name_under_two_ids_is_two_classes_only_in_one_set_of_shards(tmp_path, stem, expected):
    for n in range(2):
        row = {"text": f"words {n}", "label": n, "label_name": "crane"}
        kerasrec.records.write([row], tmp_path / stem.format(n))
    assert kerasrec.builder(tmp_path).info.class_names == expected


@pytest.mark.parametrize(
    "options",
    [{"classes": ["owl", "cat"]}, {"class_names": ANIMALS[::-1]}, {"class_map": {"cat": "owl"}}],
)
def test_the_classes_of_masks_and_the_original_ids_follow_the_options(tmp_path, options):
    builder = kerasrec.builder(with_label_map(tmp_path, ANIMALS), **options)
    for example in builder.examples():
        assert example["mask_classes"].tolist() == example["labels"].tolist()
    expected = [ANIMALS.index(name) + 1 for name in builder.info.class_names]
    assert builder.info.details["category_ids"] == expected


def test_each_reader_of_a_config_has_its_own_label_map(tmp_path):
    inputs = "tf_record_input_reader {{ input_path: '{n}.record' }}"
    reader = "{}_input_reader {{ label_map_path: '{n}.txt' " + inputs + " }}\n"
    config = reader.format("train", n="x") + reader.format("eval", n="y")
    for name, order in (("x", ANIMALS), ("y", ANIMALS[::-1])):
        write(
            records(tmp_path, order, objects, f"{name}.record"), {f"{name}.txt": label_map(order)}
        )
    builder = kerasrec.builder(write(tmp_path, {"a.config": config}) / "a.config")
    assert read(builder) == [(name, name) for name in ANIMALS + ANIMALS[::-1]]


def under(tmp_path, text):
    return kerasrec.builder(write(records(tmp_path, ANIMALS, objects), {"map.pbtxt": text}))


@pytest.mark.parametrize(
    "text",
    [
        "item { id: 1 name: 'cat' id: 2 name: 'dog' id: 3 name: 'owl' }",
        "item { name: 'owl' id: 3, name: 'cat' id: 1 } item { id: 2 id: 2 name: 'dog' }",
        "item { id: [1, 2, 3] name: ['a', 'b', 'c'] display_name: ['cat', 'dog', 'owl'] }",
        label_map(ANIMALS) * 2,
    ],
)
def test_several_classes_in_one_item(tmp_path, text):
    builder = under(tmp_path, text)
    assert (read(builder), kinds(builder)) == ([(name, name) for name in ANIMALS], [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item { id: 1 name: 'cat' name: 'dog' }", "not one `id` for each name"),
        ("item { id: 1 id: 2 name: 'cat' }", "not one `id` for each name"),
        ("item { id: 1 name: 'cat' item { id: 2 name: 'dog' } }", "inside another"),
    ],
)
def test_an_item_that_cannot_be_paired_is_refused(tmp_path, text, message):
    with pytest.raises(KerasrecError, match=message):
        under(tmp_path, text).prepare()


@pytest.mark.parametrize("item", ["item { id: 3 name: 'fox' }", "item { id: 4 name: 'owl' }"])
def test_a_repeated_id_or_name_is_reported(tmp_path, item):
    builder = under(tmp_path, label_map(ANIMALS) + item)
    assert (builder.info.class_names, kinds(builder)) == (ANIMALS, ["repeated class in label map"])


@pytest.mark.parametrize("name", ["tfrecords", "tf_object_detection"])
def test_rival_label_maps_give_a_line_each(tmp_path, name):
    write(with_label_map(tmp_path, ANIMALS), {"other.pbtxt": label_map("xyz")})
    with pytest.raises(KerasrecError) as caught:
        kerasrec.builder(name, path=tmp_path).prepare()
    lines = [line.replace(".load", ".builder") for line in str(caught.value).splitlines()[2::2]]
    assert [eval(line.strip()).info.class_names for line in lines] == [ANIMALS, [*"xyz"]]
