import json

import pytest

import kerasrec
from tests.datasets.formats.tables.support import write, written
from tests.splitting import ids, words


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_column_named_id_serves_exclude_and_a_pattern(tmp_path, suffix):
    rows = [{"ID": f"doc{n // 4}_{n}", "text": words(n), "label": "ab"[n % 2]} for n in range(20)]
    content = {
        "csv": written([[*rows[0]], *(row.values() for row in rows)]),
        "jsonl": "".join(json.dumps(row) + "\n" for row in rows),
    }
    path = write(tmp_path / f"posts.{suffix}", content[suffix])
    gone = [f"doc0_{n}" for n in range(4)]
    builder = kerasrec.builder(path, exclude=gone, group_by=r"^(doc\d+)_", validation_split=0.25)
    first = 2 if suffix == "csv" else 1
    train, held = (
        [(int(name.rpartition(":")[2]) - first) // 4 for name in ids(builder, split)]
        for split in ("train", "validation")
    )
    assert len(held) == 4 and len(set(held)) == 1
    assert sorted(train + held) == [n // 4 for n in range(4, 20)]
    assert not builder.info.problems
