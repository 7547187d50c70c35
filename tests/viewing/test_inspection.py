import json

import pytest

import kerasrec
from kerasrec.viewing.inspection import inspect_records


def opened(call):
    return eval(call, {"kerasrec": kerasrec})


def test_shards_are_counted_together_and_the_call_loads_them(tmp_path):
    for name, count in (("it's-a", 3), ("b", 4)):
        rows = [{"text": f"{name} {n}", "label": n % 2} for n in range(count)]
        kerasrec.records.write(rows, tmp_path / f"{name}.tfrecord")
    found = inspect_records([str(path) for path in sorted(tmp_path.iterdir())], 5)
    assert (found["num_records"], len(found["sample"])) == (7, 5)
    assert (found["schema"]["label"]["type"], found["schema"]["label"]["records"]) == (
        "int64[1]",
        7,
    )
    assert found["call"].startswith("kerasrec.load(")
    assert len(next(iter(opened(found["call"])))[1]) == 7


def test_records_of_no_task_get_a_call_that_reads_them(tmp_path):
    row = {"blob": b"\xff\x00" * 500, "readings": [0.1, float("nan"), *[0.0] * 98]}
    kerasrec.records.write([row], tmp_path / "r.tfrecord")
    (tmp_path / "README").write_text("About these")
    found = inspect_records([str(tmp_path)], 1)
    (sample,) = json.loads(json.dumps(found, allow_nan=False))["sample"]
    assert sample["readings"] == [0.1, "nan", *[0.0] * 6, "<92 more>"]
    assert sample["blob"][0].startswith("<1,000 bytes")
    assert found["why_not_load"]
    assert next(opened(found["call"]))["blob"] == row["blob"]


def test_a_folder_without_records_is_an_error(tmp_path):
    with pytest.raises(kerasrec.KerasrecError, match="holds no TFRecord file"):
        inspect_records([str(tmp_path)], 1)


def test_a_real_sequence_example(real_data):
    found = inspect_records([str(real_data / "tfrecord_sequence_serengeti")], 1)
    assert found["message"] == "SequenceExample"
    assert found["schema"]["image/encoded"]["type"] == "10 steps of bytes"
    assert found["sample"][0]["image/encoded"][0] == ["<JPEG, 69,261 bytes>"]
    assert len(list(opened(found["call"]))) == 1
