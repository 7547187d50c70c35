import numpy as np
import pytest

from kerasrec.pipeline.sampler import Draw, Sampler, composed, sharded, shuffled, sliced


def test_slices_shuffles_and_shards_compose():
    numbers = np.arange(100, 200)
    held_out = sliced(80, None)(numbers, Draw())

    def shares(draw):
        stages = (composed(sliced(None, 80), shuffled, sharded(n, 3)) for n in range(3))
        return [stage(numbers, Draw(*draw)).tolist() for stage in stages]

    for draw in ((1, 0), (1, 1), (2, 0)):
        assert sorted(np.concatenate([*shares(draw), held_out])) == numbers.tolist()
    assert shares((1, 0)) == shares((1, 0)) != shares((1, 1))


@pytest.mark.parametrize(
    ("options", "released"),
    [
        ({}, [9, 6, 11, 3, 12, 13, 1, 19, 4, 14]),
        ({"buckets": np.arange(21) % 2}, [6, 12, 9, 11, 3, 13, 1, 19, 4, 14]),
        ({"window_steps": 2}, [10, 5, 14, 6, 20, 13, 16, 8, 4, 17]),
        ({"window_steps": 2, "buckets": np.arange(21) % 2}, [10, 14, 6, 20, 16, 8, 5, 13, 4, 17]),
    ],
)
def test_a_seed_gives_the_order_that_was_released(options, released):
    sampler = Sampler(21, 4, seed=5, shuffle=True, training=True, shard=(1, 2), **options)
    assert sampler.positions(3).tolist() == released
