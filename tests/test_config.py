import warnings
from pathlib import Path

import pytest

import kerasrec
from kerasrec import DataWarning, KerasrecError
from kerasrec.builders import state_of
from kerasrec.config import read_config
from kerasrec.core.declared_options import options_model
from kerasrec.core.pipeline_options import PipelineOptions
from tests.tiny_sources import reviews, table


@pytest.fixture(autouse=True)
def _beside_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews("r.csv")


def config(text, encoding="utf-8"):
    Path("c.yaml").write_text(text, encoding)
    return "c.yaml"


def blank(keys, indent=""):
    return "".join(f"{indent}{key}:\n" for key in keys if key not in ("tokenizer", "repeat"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["text_table", "image_folder", "coco_json", "yolo", "pascal_voc"])
def test_a_blank_source_option_is_its_default(name):
    plain = kerasrec.builder(name, path=".")
    keys = options_model(type(plain)).model_fields.keys() - {"path"}
    made = kerasrec.builder(config(f"builder: {name}\npath: .\n{blank(keys)}"))
    assert {key: getattr(made, key) for key in keys} == {key: getattr(plain, key) for key in keys}


def test_a_blank_pipeline_option_is_its_default():
    keys = PipelineOptions.model_fields
    text = f"builder:\npath: r.csv\nsplit:\nlabel_column:\non_error:\n{blank(keys)}"
    text += blank(["classes", "class_map"])
    text += f"per_split:\n  validation:\n  train:\n{blank(keys, '    ')}"
    with warnings.catch_warnings(action="error", category=DataWarning):
        dataset = kerasrec.load(config(text))
    assert dataset.element_spec == kerasrec.load("r.csv").element_spec
    assert len(dataset) == 1


def test_a_blank_for_one_split_leaves_the_shared_value():
    text = "path: r.csv\nbatch_size: 5\nper_split: {train: {batch_size: }}"
    assert len(kerasrec.load(config(text))) == 4


@pytest.mark.parametrize("key", ["tokenizer", "repeat"])
def test_a_blank_that_means_null_still_does_and_says_so(key):
    def value(text):
        builder = kerasrec.builder(config(f"path: r.csv\n{key}:{text}"))
        return {**vars(builder), **state_of(builder).config_preset.shared}[key]

    with warnings.catch_warnings(action="error"):
        assert value(" null") is None
    with pytest.warns(DataWarning, match=f"c.yaml: `{key}` is blank, which means null"):
        assert value("") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path:", "`path` must name a file"),
        ("builder: text_table\npath:", "needs a path"),
        ("path:\n  train: r.csv\n  test:", "line 3: path.test: it is blank"),
        ("path:\n  - r.csv\n  -", "line 3: path: an item of the list is blank"),
        ("path: r.csv\naugment:\n  -", "line 3: augment: an item"),
        ("path: r.csv\n: 3", "line 2"),
        ("path: r.csv\n?\n: 3", "line 2: a value has no key"),
        ("path: r.csv\nbatchsize:", "Did you mean 'batch_size'"),
        ("path: r.csv\nbatch_size: null", "`batch_size` should be"),
        ("path: r.csv\nclass_map: {bad: }", "class_map.bad: write null to drop"),
        ("path: r.csv\nclass_map: {bad: None}", "class_map.bad: write null to drop"),
        # These are found only while preparing or serving.
        ("path: r.csv\nlabel_column: nope", "label_column='nope'"),
        ("path: r.csv\nseparator: '3'", r"(?s:.*)separator"),
        ("path: r.csv\ndata_dir: r.csv/x", "`data_dir=`"),
        ("builder: yolo\npath: r.csv", "r.csv"),
        ("path: r.csv\nclasses: [god]", "classes"),
        ("path: r.csv\nsplit: nope", "split: Unknown split"),
        ("path: r.csv\nimage_size: 8", "`image_size` does not apply"),
        ("path: r.csv\nper_split: {train: {image_size: 8}}", "per_split.train.image_size: "),
        ("path: r.csv\naugment: [RandomFlip]", "augment: RandomFlip is for images"),
        ("path: r.csv\ndrop_remainder: true", "drop_remainder"),
    ],
)
def test_an_error_names_the_file_once_and_the_key(text, message):
    with pytest.raises(KerasrecError, match=f"c.yaml.*{message}") as caught:
        kerasrec.load(config(text))
    assert str(caught.value).count("c.yaml") == 1


@pytest.mark.parametrize(
    "keywords", [{"image_size": 8}, {"split": "nope"}, {"max_length": 0}, {"label_column": "nope"}]
)
def test_a_keyword_that_overrides_it_is_not_blamed_on_the_config(keywords):
    with pytest.raises(KerasrecError) as caught:
        kerasrec.load(config("path: r.csv\nmax_length: 4\nsplit: train"), **keywords)
    assert "c.yaml" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
def test_a_config_with_a_byte_order_mark(encoding):
    text = "\ufeff" * ("16" in encoding) + "path: r.csv\r\nclass_names: [good, bad, 猫]\r\n"
    assert kerasrec.builder(config(text, encoding)).info.class_names == ["good", "bad", "猫"]


def test_the_names_of_classes_arrive_as_they_are_written():
    names = ["1", "007", "1.10", "1.1", "1.0", "no", "true", "null", "~", "1e3", "+1"]
    lines = "".join(f"  {name}: {name if name not in ('null', '~') else 'x'}\n" for name in names)
    text = f"path: r.csv\nclasses: [{', '.join(names)}]\nclass_map:\n{lines}  a: null\n  b: 'None'"
    options = read_config(config(text)).source_options
    assert options["classes"] == names
    renamed = {"null": "x", "~": "x", "a": None, "b": "None"}
    assert options["class_map"] == {name: name for name in names} | renamed


def test_classes_are_chosen_by_their_written_names():
    labels = ["1", "007", "1.10", "no", "true", "x"]
    table("t.csv", [(f"text {n}", labels[n % 6]) for n in range(24)])
    Path("configs").mkdir()
    Path("configs/kept.txt").write_text("b\na\n")
    Path("configs/c.yaml").write_text(
        "path: ../t.csv\nclasses: kept.txt\nclass_map: {1: a, 007: a, 1.10: b, no: a, true: null}"
    )
    counts = kerasrec.builder("c").info.splits["train"].class_counts
    assert list(counts.items()) == [("b", 4), ("a", 12)]


def test_a_builders_own_options_of_those_names_are_plain_yaml():
    class Digits(kerasrec.TextClassificationBuilder):
        name = "own_classes"
        classes: str = "all"
        class_map: dict = {}

    builder = kerasrec.builder(config("builder: own_classes\nclasses: odd\nclass_map: {1: 2}"))
    assert (builder.classes, builder.class_map) == ("odd", {1: 2})


def test_neither_a_config_nor_load_runs_a_python_file():
    Path("reviews.py").write_text("open('ran', 'w')")
    for source in ("reviews.py:Reviews", "reviews.py"):
        with pytest.raises(KerasrecError, match="`from reviews import "):
            kerasrec.load(source)
        for key in ("builder", "path"):
            with pytest.raises(KerasrecError, match=f"c.yaml: {key}: .*`from reviews import "):
                kerasrec.load(config(f"{key}: {source}"))
    assert not Path("ran").exists()


def test_a_folder_may_be_named_like_a_python_file():
    Path("data.py").mkdir()
    reviews("data.py/train.csv")
    assert kerasrec.builder("data.py").info.num_classes == 2
