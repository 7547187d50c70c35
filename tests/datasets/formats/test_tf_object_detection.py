import csv

import numpy as np
import pytest

import kerasrec
from kerasrec import DataWarning, KerasrecError
from tests.records.plain_tensorflow import noise, png, write_records

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")

LABEL_MAP = """
# Gapped ids, both quotes, and a nested id.
item { id: 0 name: 'background' }
item { name: "/m/z" id: 3 display_name: "zebra" keypoints { id: 9 label: "nose" } }
item { name: 'ant', id: 7 frequency: RARE }
item: < name: "\\347\\214\\253" id: 8 >
"""
CONFIG = """
model { ssd { num_classes: 3 image_resizer { fixed_shape_resizer { height: 24 width: 40 } } } }
train_config { batch_size: 2 optimizer { adam_optimizer { epsilon: 1e-8 } } }
train_input_reader {
  tf_record_input_reader { input_path: "data/a-?.record" }
  label_map_path: "data/names.txt"
  shuffle: false num_epochs: 2 max_number_of_boxes: 5
  load_instance_masks: true mask_type: PNG_MASKS num_readers: 2 min_after_dequeue: 50
}
eval_config { batch_size: 1 }
eval_input_reader { tf_record_input_reader { input_path: ["data/b.record"] } }
"""
MASKS = np.zeros((2, 12, 16), np.uint8)
MASKS[0, 3:6, 4:12], MASKS[1, 6:, :8] = 1, 255
PNG_MASKS = [png(mask[..., None]) for mask in MASKS]


def record(seed=0, ids=(7, 3), texts=(), **more):
    corners = {"xmin": [0.25, 0], "ymin": [0.25, 0.5], "xmax": [0.75, 0.5], "ymax": [0.5, 1]}
    objects = {f"bbox/{name}": values for name, values in corners.items()}
    objects |= {"class/label": ids, "class/text": texts, **more}
    image = {"image/encoded": png(noise(seed)), "image/height": 12, "image/width": 16}
    return image | {f"image/object/{key}": value for key, value in objects.items()}


def labels(builder):
    names = builder.info.class_names
    return [[names[number] for number in example["labels"]] for example in builder.examples()]


@pytest.fixture
def opened(tmp_path):
    def open_rows(rows, label_map=LABEL_MAP, **options):
        if label_map:
            (tmp_path / "label_map.pbtxt").write_text(label_map)
        return kerasrec.builder(write_records(tmp_path / "train.record", rows), **options)

    return open_rows


@pytest.fixture
def config(tmp_path):
    for name, seeds in {"a-0": (0, 1), "a-1": (2,), "b": (3, 4)}.items():
        rows = [record(seed, mask=PNG_MASKS) for seed in seeds]
        write_records(tmp_path / "data" / f"{name}.record", rows)
    (tmp_path / "data" / "names.txt").write_text(LABEL_MAP)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "pipeline.config").write_text(CONFIG)
    return tmp_path / "model" / "pipeline.config"


def test_every_field_is_decoded(opened):
    strings = {"image/filename": "a.png", "image/source_id": "17", "image/key/sha256": "f00"}
    numbers = {"area": [24.0, 48.0], "is_crowd": [0, 1], "difficult": [1, 0], "weight": [0.5, 2.0]}
    no_objects = {"image/encoded": png(noise(2))}
    builder = opened([no_objects, record(**numbers) | strings, record(1)])
    assert (builder.name, builder.info.class_names) == (
        "tf_object_detection",
        ["zebra", "ant", "猫"],
    )
    assert builder.info.details["category_ids"] == [3, 7, 8]
    empty, full, bare = builder.examples()
    np.testing.assert_array_equal(full["image"], noise(0))
    assert full["boxes"].tolist() == [[4, 3, 12, 6], [0, 6, 8, 12]]
    assert (full["labels"].tolist(), empty["boxes"].shape) == ([1, 0], (0, 4))
    assert [full[name] for name in ("filename", "source_id", "key")] == [*strings.values()]
    assert {name: full[name].tolist() for name in numbers} == numbers
    assert bare["weight"].tolist() == [1, 1]
    _, target = next(iter(builder.as_dataset(shuffle=False, extra_fields=[*numbers])))
    assert {name: target[name][1].numpy().tolist() for name in numbers} == numbers
    kerasrec.testing.check_builder(builder)


@pytest.mark.parametrize("masks", [PNG_MASKS, MASKS.astype(float).ravel().tolist()])
def test_masks_and_their_classes(opened, masks):
    [example] = opened(
        [record(mask=masks) | {"image/segmentation/object/class": [8, 3]}]
    ).examples()
    np.testing.assert_array_equal(example["masks"], MASKS > 0)
    assert example["mask_classes"].tolist() == [2, 0]


def test_without_a_label_map_the_records_name_and_order_the_classes(opened):
    builder = opened([record(texts=["ant", "zebra"]), record(1, ids=[3, 5])], None)
    assert builder.info.class_names == ["zebra", "5", "ant"]
    assert labels(builder) == [["ant", "zebra"], ["zebra", "5"]]
    assert labels(opened([record(ids=[2, 1])], None, class_names=["a", "b"])) == [["b", "a"]]


def test_text_wins_and_unknown_classes_are_reported(opened):
    rows = [record(texts=["/m/z", "zebra"]), record(1, ids=[1, 7]), record(2, (), ["1", "ant"])]
    builder = opened([*rows, record(3, **{"bbox/xmin": [0.5]}), record(4, mask=[1.0])])
    with pytest.warns(DataWarning):
        assert labels(builder) == [["zebra", "zebra"], ["ant"], ["ant"]]
    assert sorted((each.where.split(", ", 1)[1], each.kind) for each in builder.info.problems) == [
        ("record 0", "class id differs from label map"),
        ("record 1, object 1", "unknown label"),
        ("record 2, object 1", "unknown label"),
        ("record 3", "bad boxes"),
        ("record 4", "bad mask"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item {\n id: 1\n name: cat\n}", r"map.pbtxt:3: this is not valid protobuf text"),
        ("item { id: 1 name: 'a'", "not valid protobuf text"),
        ("item { name: 'a' }", "needs an `id`"),
        ("item { id: 3 name: 'a' } itme { id: 7 name: 'b' }", "has 'itme'"),
        ("item {" + " a {" * 5000, "past the limit of 64"),
    ],
)
def test_a_bad_label_map_is_named(opened, text, message):
    with pytest.raises(KerasrecError, match=message):
        opened([record()], text).prepare()


def test_label_maps_that_differ_need_a_choice(opened, tmp_path):
    (tmp_path / "other.pbtxt").write_text("item { id: 3 name: 'a' } item { id: 7 name: 'b' }")
    with pytest.raises(KerasrecError, match="Choose one with `label_map=`"):
        opened([record()]).prepare()
    builder = kerasrec.builder(tmp_path, label_map=tmp_path / "other.pbtxt")
    assert labels(builder) == [["b", "a"]]


def test_a_pipeline_config_sets_the_pipeline(config):
    train, validation = kerasrec.load(config, split=["train", "validation"])
    assert (len(train), len(validation)) == (4, 2)
    images, target = next(iter(train))
    assert (images.shape, target["masks"].shape) == ((2, 24, 40, 3), (2, 5, 24, 40))
    assert target["boxes"][0, 0].numpy().tolist() == [6, 10, 12, 30]
    assert target["labels"][0].numpy().tolist() == [1, 0, -1, -1, -1]
    assert set(validation.element_spec[1]) == {"boxes", "labels"}
    in_order, _ = next(iter(kerasrec.load(config, batch_size=3, image_size=(12, 16))))
    np.testing.assert_array_equal(in_order, [noise(seed) for seed in range(3)])
    options = kerasrec.builder(config)._kerasrec.preset().for_split("train")
    assert (options["num_readers"], options["shuffle_buffer_size"]) == (2, 50)


def test_a_config_names_what_it_ignores_and_rebuilds_only_for_its_data(config):
    first = kerasrec.builder("tf_object_detection", path=config).info.path
    steps = "data_augmentation_options { random_horizontal_flip { probability: 1 } }"
    text = CONFIG.replace("batch_size: 2", steps).replace("shuffle:", "shufle:")
    config.write_text(text.replace("num_classes: 3", "num_classes: 90"))
    names = r"random_horizontal_flip, train_input_reader.shufle, num_classes: 90 \(there are 3"
    with pytest.warns(DataWarning, match=names):
        assert kerasrec.builder(config).info.path == first
    config.write_text(CONFIG.replace("load_instance_masks: true", ""))
    assert "masks" not in next(kerasrec.builder(config).examples())


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_a_config_reads_alike_however_it_was_saved(config, line_end):
    expected = kerasrec.builder(config)._kerasrec.preset()
    config.write_bytes(f"# A comment{CONFIG}".replace("\n", line_end).encode("utf-8-sig"))
    assert kerasrec.builder(config)._kerasrec.preset() == expected
    config.write_text("")
    with pytest.raises(KerasrecError, match="no pipeline config"):
        kerasrec.builder("tf_object_detection", pipeline_config=config, path=config.parent.parent)


def test_path_replaces_placeholders(config, tmp_path):
    config.write_text(CONFIG.replace('"data/', '"PATH_TO_BE_CONFIGURED/'))
    with pytest.raises(KerasrecError, match=r"a-\?.record' is a placeholder.*path="):
        kerasrec.load(config)
    info = kerasrec.builder(config, path=tmp_path / "data").info
    assert {name: s.num_examples for name, s in info.splits.items()} == {
        "train": 3,
        "validation": 2,
    }
    assert info.class_names == ["zebra", "ant", "猫"]


def test_real_raccoon_matches_its_table(real_data):
    builder = kerasrec.builder(real_data / "tfod_raccoon")
    assert builder.info.splits["train"].class_counts == {"raccoon": 44}
    examples = list(builder.examples())
    found = [[e["filename"], *np.rint(box).tolist()] for e in examples for box in e["boxes"]]
    with open(real_data / "tfod_raccoon/data/test_labels.csv") as file:
        expected = [[row[0], *map(float, row[4:])] for row in list(csv.reader(file))[1:]]
    assert (len(examples), sorted(found)) == (40, sorted(expected))


@pytest.mark.parametrize(
    ("pattern", "side", "batches", "ignored"),
    [
        ("tfod_raccoon/training/*.config", 300, 2, "ssd_random_crop"),
        ("tfod_configs/faster*", 1333, 3, "random_square_crop_by_scale, min_dimension"),
        ("tfod_configs/ssd_eff*", 640, 1, "random_scale_crop_and_pad_to_square"),
        ("tfod_configs/ssd_mob*", 320, 1, "random_crop_image"),
    ],
)
def test_real_configs(real_data, pattern, side, batches, ignored):
    [path] = real_data.glob(pattern)
    with pytest.raises(KerasrecError, match="is a placeholder"):
        kerasrec.load(path)
    with pytest.warns(DataWarning, match=ignored):
        dataset = kerasrec.load(path, path=real_data / "tfod_raccoon/data/test.record")
    assert (dataset.element_spec[0].shape[1:], len(dataset)) == ((side, side, 3), batches)


def test_real_coco_label_map(real_data, tmp_path):
    path = write_records(tmp_path / "a.record", [record(ids=[90, 1])])
    builder = kerasrec.builder(path, label_map=real_data / "tfod_configs/mscoco_label_map.pbtxt")
    assert (builder.info.num_classes, labels(builder)) == (80, [["toothbrush", "person"]])
    with pytest.raises(KerasrecError, match=r"holds pipeline configs.*but no records"):
        kerasrec.load(real_data / "tfod_configs")


def test_a_yaml_config_finds_the_pipeline_config_beside_it(config):
    path = config.with_name("run.yaml")
    path.write_text("builder: tf_object_detection\npipeline_config: pipeline.config\nbatch_size: 3")
    assert len(kerasrec.load(path)) == 2


def test_boxes_in_pixels_are_named_and_not_clipped_to_the_whole_image(opened):
    pixels = {"bbox/xmin": [0.0], "bbox/ymin": [0.0], "bbox/xmax": [8.0], "bbox/ymax": [6.0]}
    builder = opened([record(), record(1, [7], **pixels)])
    with pytest.warns(DataWarning, match="record 1: a box .* looks like pixels"):
        assert labels(builder) == [["ant", "zebra"]]


def test_a_config_that_wants_masks_which_the_records_lack(config, tmp_path):
    path = write_records(tmp_path / "bare.record", [record()])
    with pytest.warns(DataWarning, match="ignored: load_instance_masks"):
        assert set(kerasrec.load(config, path=path).element_spec[1]) == {"boxes", "labels"}


def test_braces_in_comments_and_strings_do_not_hide_a_misspelt_setting(config):
    misspelt = "name: 'a } \\' # b' # c: {\n  shufle # d\n  :"
    config.write_text(CONFIG.replace("shuffle:", misspelt))
    with pytest.warns(DataWarning, match=r"ignored: train_input_reader\.shufle\.$"):
        kerasrec.builder(config).prepare()
