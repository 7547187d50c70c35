import numpy as np
import pytest

from kerasrec.records.ranges import Places, runs


@pytest.mark.parametrize("share", [0.02, 0.5, 0.9, 1])
def test_requests_cover_the_records_with_no_more_than_the_spare_bytes(share):
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.integers(50, 5000, 4000))
    places = Places(ends // 3_000_000, np.append(0, ends[:-1]), ends).at(rng.random(4000) < share)
    found = [places.at(run) for run in runs(places, 0.15, 1 << 20)]
    assert np.array_equal(np.concatenate([run.ends for run in found]), places.ends)
    assert all(len(set(run.shards)) == 1 for run in found)
    sizes = [run.ends[-1] - run.starts[0] for run in found]
    assert sum(sizes) <= 1.15 * (places.ends - places.starts).sum()
    assert max(sizes) < (1 << 20) + 5000
    assert share < 0.9 or len(found) < 20
