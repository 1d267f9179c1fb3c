"""The walker of Python values: its copies share nothing, and its digests follow content."""

import copy
import dataclasses
import functools
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rca_fab_bench import MethodError
from rca_fab_bench.federation.parcels import fingerprint, pack


@dataclasses.dataclass
class Box:
    content: object


_numbers = st.lists(st.integers(-5, 5), min_size=1, max_size=3)
values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | _numbers.map(torch.tensor) | _numbers.map(np.array),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(max_size=2), inner, max_size=3)
        | inner.map(Box)
    ),
    max_leaves=8,
)


def spoil(value):
    """Change all that can be changed in place."""
    if isinstance(value, torch.Tensor | np.ndarray):
        value += 1
    elif isinstance(value, dict):
        spoil(list(value.values()))
        value["spoilt"] = 1
    elif isinstance(value, list | tuple):
        for item in value:
            spoil(item)
        if isinstance(value, list):
            value.append(1)
    elif hasattr(value, "content"):
        spoil(vars(value))


@given(values)
def test_a_copy_is_equal_and_shares_nothing(value):
    before = repr(value)
    message, function = pack(value, [lambda: value]).unpack()
    assert repr(message) == repr(function()) == before
    spoil(message)
    assert repr(function()) == before
    spoil(function())
    assert repr(value) == before


@given(values, values)
def test_fingerprints_are_equal_where_values_are(first, second):
    assert fingerprint(first) == fingerprint(copy.deepcopy(first))
    assert fingerprint([first, 0, second]) != fingerprint([first, 1, second])
    assert (fingerprint(lambda: first) == fingerprint(lambda: second)) == (repr(first) == repr(second))


def test_a_large_tensor_is_copied_when_either_side_writes():
    tensor = torch.zeros(200_000)
    [[first], [second]] = pack(tensor).unpack(), pack(tensor).unpack()
    first.numpy()[0] = 1
    tensor[1] = 2
    assert (tensor[:2].tolist(), first[:2].tolist(), second[:2].tolist()) == ([0, 2], [1, 0], [0, 0])


def test_a_copied_class_default_attribute_and_cache_are_the_copys_own():
    class Counter:
        count = 0

    @functools.cache
    def cached():
        return []

    def visit(default=[]):  # noqa: B006
        Counter.count += 1
        visit.calls += 1
        default.append(1)
        cached().append(1)
        return Counter.count, visit.calls, len(default), len(cached())

    visit.calls = 0
    parcel = pack(None, [visit])
    assert [parcel.unpack()[1]() for _ in range(2)] == [(1, 1, 1, 1)] * 2 == [visit(), (1, 1, 1, 1)]


def test_what_is_one_object_in_the_code_is_one_in_the_copy():
    shared = []
    shared.append(shared)
    _, first, second = pack(None, [lambda: shared, lambda: shared]).unpack()
    assert first() is second() is first()[0] is not shared


def test_what_cannot_be_copied_is_refused_by_name():
    lock = threading.Lock()
    with pytest.raises(MethodError, match="a lock would pass between parties"):
        pack(None, [lambda: lock])
