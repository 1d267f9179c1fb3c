import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rca_fab_bench import randomness


def test_bits_are_splitmix64():
    assert randomness.bits(1234567, 3).tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]


def test_distributions():
    assert stats.kstest(randomness.uniform(1, 50_000), "uniform").pvalue > 0.01
    assert stats.kstest(randomness.normal(2, 50_000), "norm").pvalue > 0.01
    _, counts = np.unique(randomness.permutation(randomness.bits(3, 24_000), 4), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=4), st.integers(0, 300))
def test_a_stream_does_not_depend_on_the_others(keys, count):
    orders = randomness.permutation(np.array(keys, np.uint64), count)
    assert orders[-1].tolist() == randomness.permutation(keys[-1], count).tolist()
    assert sorted(orders[0]) == list(range(count))
