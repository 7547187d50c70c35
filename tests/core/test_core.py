import keras
import numpy as np
import pytest

from kerasrec.core import boxes, machine, seeds
from kerasrec.core.errors import printable


@pytest.mark.parametrize("name", boxes.BOX_FORMATS)
def test_box_formats_agree_with_keras(name):
    corners = np.array([[10, 4, 30, 20], [0, 1, 80, 39]], np.float32)
    expected = keras.utils.bounding_boxes.convert_format(corners, "xyxy", name, height=40, width=80)
    np.testing.assert_allclose(boxes.from_xyxy(corners, name, 40, 80), expected, atol=1e-5)
    np.testing.assert_allclose(boxes.to_xyxy(expected, name, 40, 80), corners, atol=1e-4)


def test_a_turned_box_is_enclosed():
    found = boxes.enclosing([[50, 90, 150, 110]] * 4, [0, 90, -180, 30])
    assert found[:3].tolist() == [[50, 90, 150, 110], [90, 50, 110, 150], [50, 90, 150, 110]]
    np.testing.assert_allclose(found[3], [51.699, 66.340, 148.301, 133.660], atol=1e-3)
    assert boxes.enclosing([0, 0, 4, 2], 90).tolist() == [1, -1, 3, 3]


def test_spread_is_splitmix64():
    assert seeds.spread(0, [1, 2]).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_seed_and_epoch_do_not_trade_off():
    assert len({seeds.derive(seed, epoch) for seed in range(30) for epoch in range(30)}) == 900


def test_terminal_codes_are_spelled_out():
    assert printable("a\x1b[31m\n猫") == "a\\x1b[31m\n猫"


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000", "memory.stat": "anon 1000\nfile 3000", "cpu.max": "50000 100000"},
        {
            "memory/memory.limit_in_bytes": "5000",
            "memory/memory.stat": "cache 3000\ntotal_rss 1000",
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_container_limits_are_respected(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert (machine.free_memory(), machine.usable_cores()) == (4000, 1)


def test_all_cores_are_used_without_a_limit(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("max 100000")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(48)), raising=False)
    assert machine.usable_cores() == 48
