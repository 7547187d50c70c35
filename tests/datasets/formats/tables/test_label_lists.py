import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kerasrec
from tests.datasets.formats.tables.support import (
    kinds,
    labels,
    offered,
    picture,
    places,
    table_of,
    tags,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
TEXT = "this is text number {n} of many"
NAMES = ["art", "film", "food", "news", "tech"]
SETS = [list(each) for size in range(4) for each in itertools.combinations(NAMES, size)]
IDS = [[NAMES.index(name) for name in each] for each in SETS]
EXPECTED = [*map(set, SETS)]


def posts(tmp_path, cells, column="tags", **options):
    path = table_of(tmp_path / "a.csv", len(cells), plot=TEXT, **{column: cells})
    return kerasrec.builder(path, **options)


@pytest.mark.parametrize(
    "spell",
    [
        *(sign.join for sign in ("|", ", ", ";", " ")),
        str,
        json.dumps,
        lambda each: str(each).replace(",", ""),
        lambda each: "{" + ",".join(each) + "}",
        lambda each: str(set(each)),
    ],
)
def test_cells_of_several_labels_are_found(tmp_path, spell):
    builder = posts(tmp_path, [*map(spell, SETS)])
    assert (builder.info.task, tags(builder), kinds(builder)) == ("text_multilabel", EXPECTED, [])


@pytest.mark.parametrize(
    "spell",
    [
        lambda ids: ",".join(map(str, ids)),
        lambda ids: str(ids).replace(",", ""),
        lambda ids: str([int(n in ids) for n in range(5)]),
        lambda ids: " ".join(str(int(n in ids)) for n in range(5)),
    ],
)
def test_ids_take_class_names(tmp_path, spell):
    assert tags(posts(tmp_path, [*map(spell, IDS)], "label", class_names=NAMES)) == EXPECTED


def test_lists_in_json_and_a_missing_one(tmp_path):
    rows = [{"text": f"post {n}", "genres": each} for n, each in enumerate([*SETS, None, [["a"]]])]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    builder = kerasrec.builder(path)
    assert tags(builder) == EXPECTED
    found = sorted(each[:2] for each in places(builder.info.problems))
    assert found == [("a.jsonl:27", "no label"), ("a.jsonl:28", "bad label")]


def test_parquet_names_the_ids_of_its_lists(tmp_path):
    features = {"labels": {"feature": {"names": NAMES}}}
    table = pa.table({"text": [f"post {n}" for n in range(len(IDS))], "labels": IDS})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    assert tags(kerasrec.builder(tmp_path)) == EXPECTED


def test_classes_and_class_map(tmp_path):
    cells = ["art|film", "food", "film|news", "news|art"]
    builder = posts(tmp_path, cells, classes=["news", "art"], class_map={"film": "art"})
    assert builder.info.class_names == ["news", "art"]
    assert tags(builder) == [{"art"}, set(), {"art", "news"}, {"art", "news"}]


def test_a_name_may_hold_another_separator(tmp_path):
    cells = ["food, drink|art", "art", "art|food, drink", "food, drink", "film noir|art"]
    builder = posts(tmp_path, cells, task="multilabel")
    assert builder.info.class_names == ["art", "film noir", "food, drink"]


def test_names_with_commas_stay_classes(tmp_path):
    cells = ["Paris, Texas", "Paris, France", "Austin, Texas", "Texas"] * 3
    builder = posts(tmp_path, cells, "label")
    assert (labels(builder), kinds(builder)) == (cells, ["doubtful classes"])


def test_lists_that_begin_after_many_empty_cells(tmp_path):
    builder = posts(tmp_path, [""] * 500 + [*map(str, SETS)], "labels", task="multilabel")
    with pytest.raises(kerasrec.DataError, match=r"Write \[\] if the example has none"):
        builder.prepare()


def test_spaces_that_may_be_separators_are_asked_about(tmp_path):
    path = table_of(tmp_path / "a.csv", text=TEXT, label=["film noir", "art"])
    found = [each.info.class_names for each in offered(path, "spaces", task="multilabel")]
    assert found == [["art", "film", "noir"], ["art", "film noir"]]


def test_cells_that_the_user_calls_classes_stay_whole(tmp_path):
    cells = ["a", "b", "a,b"] * 3
    assert labels(posts(tmp_path, cells, class_names=cells[:3])) == cells
    assert labels(posts(tmp_path, cells, task="classification")) == cells
    with pytest.raises(kerasrec.OptionError, match="label_separator"):
        posts(tmp_path, cells, task="regression", label_separator=",")


def test_a_label_in_each_of_several_columns(tmp_path):
    path = table_of(tmp_path / "a.csv", 3, text=TEXT, first=["a", "b", "a"], second=["b", "", "c"])
    (builder,) = offered(path, "neither", label_column=["first", "second"])
    assert tags(builder) == [{"a", "b"}, {"b"}, {"a", "c"}]


def test_an_export_of_images_whose_splits_have_other_columns(tmp_path):
    exports = {"train": {"bus": [1, 0, 1, 0], "car": [1, 1, 0, 0]}, "valid": {"van": [1, 0]}}
    exports["valid"]["bus"] = [1]
    for shade, (split, flags) in enumerate(exports.items()):
        for n in range(4):
            picture(tmp_path / split / f"{n}.png", 10 * n + shade)
        table_of(tmp_path / split / "_classes.csv", 4, filename="{n}.png", **flags)
    builder = kerasrec.builder(tmp_path)
    assert (builder.info.task, kinds(builder)) == ("image_multilabel", ["class not in train"])
    assert tags(builder) == [{"bus", "car"}, {"car"}, {"bus"}, set()]
    assert tags(builder, "validation") == [{"bus", "van"}, {"bus"}] * 2


@pytest.mark.parametrize(
    ("name", "splits"),
    [
        ("multilabel_goemotions", {"train": "train", "validation": "dev", "test": "test"}),
        ("multilabel_roboflow", {"train": "valid"}),
    ],
)
def test_real_data(real_data, name, splits):
    facts = json.loads((real_data / "facts.json").read_text())[name]
    info = kerasrec.builder(real_data / name, class_names=facts.get("classes")).info
    for split, own in splits.items():
        found, wanted = info.splits[split], facts["splits"][own]
        assert (found.num_examples, found.class_counts) == (
            wanted["rows"],
            wanted["rows_per_class"],
        )


TOPICS = [["c++"], ["c++", "java"], ["java", ".net"], [".net"], [".net", "c++"], ["java"]]


@pytest.mark.parametrize(
    "spell", ["，".join, "、".join, "::".join, "\n".join, lambda each: f"<{'><'.join(each)}>"]
)
def test_other_signs_between_labels(tmp_path, spell):
    path = table_of(tmp_path / "a.csv", text="post number {n}", label=[*map(spell, TOPICS)])
    assert tags(kerasrec.builder(path)) == [*map(set, TOPICS)] * 2


def test_a_dict_of_flags(tmp_path):
    cats = [{name: float(name in each) for name in ("c++", "java", ".net")} for each in TOPICS]
    rows = [{"text": f"post {n}", "cats": each} for n, each in enumerate(cats)]
    assert tags(kerasrec.builder(write(tmp_path / "a.json", json.dumps(rows)))) == [
        *map(set, TOPICS)
    ]


def test_an_unfamiliar_header_above_lists(tmp_path):
    path = table_of(tmp_path / "a.csv", 6, summaries="post number {n}", terms=TOPICS)
    assert tags(kerasrec.builder(path)) == [*map(set, TOPICS)]


def test_the_end_of_a_name_with_a_comma_is_no_label(tmp_path):
    others = {"Spacing[x": [0.143], "y]": [0.143]}
    findings = [*map("|".join, TOPICS)]
    path = table_of(tmp_path / "a.csv", text="post number {n}", findings=findings, **others)
    assert tags(kerasrec.builder(path)) == [*map(set, TOPICS)] * 2


@pytest.mark.parametrize("count", [4, 120])
def test_tags_beside_a_column_that_never_changes(tmp_path, count):
    cells = ["art", "art|news", "film|food", "news"]
    path = table_of(tmp_path / "a.csv", count, text=TEXT, tags=cells, note=["checked"])
    assert tags(kerasrec.builder(path))[:4] == [set(each.split("|")) for each in cells]


def test_an_ampersand_between_labels_is_no_label(tmp_path):
    assert tags(posts(tmp_path, [*map(" & ".join, SETS)], task="multilabel")) == EXPECTED
