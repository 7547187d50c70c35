import re
from pathlib import Path

import pytest

import kerasrec
from kerasrec.core.yaml_files import read_yaml
from kerasrec.viewing.templates import write_config
from tests.tiny_sources import photos, reviews


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["a: b #c", "1e3", "null", "true", "~x", "猫 [1], *", "x\nseed: 1", "\x1b\x85\u2028", "!t &a"],
)
def test_any_file_name_stays_one_string(name):
    photos(Path(name), count=1)
    path = write_config(f"./{name}", {}, None)
    assert list(read_yaml(str(path))) == ["builder", "path"]
    assert kerasrec.builder(path).path == str(Path(name).absolute())


@pytest.mark.parametrize("source", ["r.csv", "pets", "shapes_detection"])
def test_every_commented_option_loads_when_switched_on(source):
    reviews("r.csv"), photos(Path("pets"), count=5)
    path = write_config(source, {}, "c.yaml")
    path.write_text(re.sub(r"(?m)^# (?=[a-z_]+: )", "", path.read_text()))
    assert len(read_yaml(str(path))) > 8
    assert len(next(iter(kerasrec.load(path)))) == 2


def test_given_options_are_written_relative_to_the_config():
    Path("names.txt").write_text("good\nbad\n")
    options = {"path": {"train": reviews("r.csv")}, "class_names": "names.txt"}
    path = write_config("text_table", options, "configs/r.yaml")
    assert read_yaml(str(path))["class_names"] == "../names.txt"
    assert kerasrec.builder("r").info.class_names == ["good", "bad"]


def test_a_store_gets_a_config():
    store = kerasrec.builder(reviews("r.csv")).info.path
    assert kerasrec.builder(write_config(store, {}, None)).info.path == store


@pytest.mark.parametrize("options", [{"text_column": "none such"}, {"augment": "Flop"}])
def test_nothing_is_left_that_would_not_load(options):
    with pytest.raises(kerasrec.KerasrecError):
        write_config(reviews("r.csv"), options, None)
    assert not Path("r.yaml").exists()


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
@pytest.mark.parametrize(
    ("source", "builder"),
    [("yolo_cones_cubes/data.yaml", "yolo"), ("tfod_raccoon/data", "tf_object_detection")],
)
def test_real_layouts(real_data, source, builder):
    path = write_config(str(real_data / source), {}, None)
    assert kerasrec.builder(path).info.name == builder


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
def test_a_pipeline_config_keeps_its_place_beside_the_records(real_data):
    root = real_data / "tfod_raccoon"
    source = str(root / "training/ssd_mobilenet_v1_pets.config")
    options = {
        "path": str(root / "data/test.record"),
        "label_map": str(root / "training/object-detection.pbtxt"),
    }
    builder = kerasrec.builder(write_config(source, options, None))
    assert (builder.pipeline_config, builder.info.class_names) == (source, ["raccoon"])


def test_a_config_is_no_source_for_another():
    write_config(reviews("r.csv"), {}, "configs/mine.yaml")
    for source in ("mine", "configs/mine.yaml"):
        with pytest.raises(kerasrec.KerasrecError, match="is a config already"):
            write_config(source, {}, None)
