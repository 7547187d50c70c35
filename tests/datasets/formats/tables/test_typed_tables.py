import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kerasrec
from kerasrec.core.errors import DataError
from tests.datasets.formats.tables.support import ROWS, read, write

OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
COLUMNS = {"text": [row[0] for row in ROWS], "label": [row[1] for row in ROWS]}
LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)
SHAPES = {
    "lines.jsonl": LINES,
    "lines.json": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lists.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "array.json": json.dumps(OBJECTS, indent=2),
    "lists.json": json.dumps([["text", "label"], *ROWS]),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "pandas_index.json": json.dumps(dict(enumerate(OBJECTS))),
    "pandas_split.json": json.dumps({"columns": ["text", "label"], "data": ROWS}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_json_shapes(tmp_path, name):
    assert read(write(tmp_path / name, SHAPES[name])) == (ROWS, [])


def test_an_array_streams_across_blocks(tmp_path):
    long = {"text": "word " * 60_000, "label": "good"}
    path = write(tmp_path / "a.json", json.dumps([*OBJECTS * 300, long]))
    assert read(path) == ([*ROWS * 300, tuple(long.values())], [])


def test_bad_lines_are_reported(tmp_path):
    path = write(tmp_path / "a.jsonl", LINES + '{"text": "cut\n7\n' + "[" * 100_000 + "\n" + LINES)
    pairs, problems = read(path)
    assert pairs == ROWS * 2
    assert sorted(place[:2] for place in problems) == [
        ("a.jsonl:13", "bad JSON"),
        ("a.jsonl:14", "not a row"),
        ("a.jsonl:15", "bad JSON"),
    ]


def test_a_cut_array_is_an_error_with_its_line(tmp_path):
    text = json.dumps(OBJECTS * 300, indent=0)[:-30]
    with pytest.raises(DataError, match=f"line {len(text.splitlines())}, is not valid"):
        read(write(tmp_path / "a.json", text))


def test_typed_labels_are_names(tmp_path):
    labels = [10, 2.0, -1, True, None]
    path = write(tmp_path / "a.json", json.dumps([{"text": 42, "label": x} for x in labels]))
    assert read(path)[0] == [("42", name) for name in ("10", "2", "-1", "True", "")]


def test_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({**COLUMNS, "label": pa.array(COLUMNS["label"]).dictionary_encode()})
    pq.write_table(table, path, row_group_size=5)
    assert read(path) == (ROWS, [])
    assert list(kerasrec.builder(path).generate("train"))[-1]["id"] == "a.parquet, row 12"
    with pytest.raises(DataError, match="not a whole Parquet file"):
        read(write(path, path.read_bytes()[:-9]))


def test_tables_are_read_through_tensorflows_file_systems(tmp_path):
    pq.write_table(pa.table(COLUMNS), tmp_path / "a.parquet")
    write(tmp_path / "a.jsonl.gz", gzip.compress(LINES.encode()))
    for name in ("a.parquet", "a.jsonl.gz"):
        assert read(f"file://{tmp_path / name}") == (ROWS, [])


def test_hugging_face_shards_bring_their_class_names(tmp_path):
    features = json.dumps({"info": {"features": {"label": {"names": ["pos", "neg"]}}}})
    for name, labels in (("train-0-of-2-a1", [1, 1]), ("train-1-of-2-fe", [0]), ("test", [-1])):
        table = pa.table({"sentence": [f"{name} {n}" for n in labels], "label": labels})
        table = table.replace_schema_metadata({"huggingface": features})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.warns(kerasrec.DataWarning, match="test.parquet: it has no labels"):
        info = kerasrec.builder(tmp_path).info
    assert list(info.class_names) == ["pos", "neg"]
    assert {name: split.num_examples for name, split in info.splits.items()} == {"train": 3}
    assert info.splits["train"].class_counts == {"pos": 1, "neg": 2}


def with_names(path, names, labels):
    features = json.dumps({"info": {"features": {"label": {"names": names}}}})
    texts = [f"{path.stem} text {n}" for n in range(len(labels))]
    table = pa.table({"text": texts, "label": labels})
    pq.write_table(table.replace_schema_metadata({"huggingface": features}), path)
    return path


def test_joined_files_match_their_classes_by_name(tmp_path):
    one = with_names(tmp_path / "a.parquet", ["pos", "neg"], [0, 1])
    other = with_names(tmp_path / "b.parquet", ["neg", "odd", "pos"], [0, 1, 2, -1, 3])
    with pytest.warns(kerasrec.DataWarning):
        builder = kerasrec.builder([one, other])
        assert [each["label"] for each in builder.examples()] == [0, 1, 1, 2, 0]
    assert builder.info.class_names == ["pos", "neg", "odd"]
    assert [each.kind for each in builder.info.problems] == ["no label", "class id out of range"]
