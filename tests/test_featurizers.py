import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rca_fab_bench import BenchError, featurizer
from rca_fab_bench.randomness import bits_at


@pytest.mark.parametrize(
    ("name", "canonical", "kind", "width"),
    [
        ("vocabulary", "vocabulary", "vocabulary", 64),
        ("Hashed:2048", "hashed", "hashed", 2048),
        ("hashed:4096", "hashed:4096", "hashed", 4096),
    ],
)
def test_names_and_shapes(name, canonical, kind, width):
    features = featurizer(name)
    assert (features.name, features.kind) == (canonical, kind)
    assert featurizer(canonical) == features == pickle.loads(pickle.dumps(features))
    rows = features(["particle on the wafer after etch", ""])
    assert (rows.shape, rows.dtype, features([]).shape) == ((2, width), np.float32, (0, width))
    np.testing.assert_allclose(np.linalg.norm(rows[:, :-1], axis=1), [1, 0], atol=1e-6)
    assert rows[:, -1].tolist() == [1, 1]


@pytest.mark.parametrize(
    "name",
    ["", "bert", "hashed:", "hashed:1", "hashed:2k", "hashed:99999999", "encoder:", "encoder:./absent"],
)
def test_bad_names(name):
    with pytest.raises(BenchError):
        featurizer(name)


@pytest.mark.parametrize("texts", ["one text", ["a", None]])
def test_only_lists_of_texts(texts):
    with pytest.raises(BenchError):
        featurizer("hashed")(texts)


def by_definition(words, width):
    def hashed(word):
        polynomial = sum(ord(letter) * 0xD1342543DE82EF95**i for i, letter in enumerate(word))
        return bits_at(polynomial % 2**64, 0)[0]

    stems = [hashed(word[:5]) for word in words]
    terms = [(stem, 1) for stem in stems] + [(hashed(word), 0.5) for word in words if len(word) > 5]
    terms += [(bits_at(stems[i - 1], stems[i])[0], 0.25) for i in range(1, len(words))]
    row = np.zeros(width - 1)
    for term, weight in terms:
        row[(int(term) >> 32) * (width - 1) >> 32] += weight
    return np.append(row / np.linalg.norm(row), 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Cracked, CRACKED wafer_12!", ["cracked", "cracked", "wafer", "12"]),
        ("cafe\u0301 \uff25\uff34\uff23\uff28\xa0Straße", ["café", "etch", "strasse"]),
        ("CMP后划伤。ok", ["cmp", "后", "划", "伤", "ok"]),
        ("हिन्दी दोष", ["हिन्दी", "दोष"]),
    ],
)
def test_hashed_matches_its_definition(text, words):
    np.testing.assert_allclose(featurizer("hashed:64")([text])[0], by_definition(words, 64), atol=1e-6)


def test_hashed_columns_never_move():
    assert np.flatnonzero(featurizer("hashed")(["etch residue"])).tolist() == [696, 1284, 1904, 2015, 2047]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(max_codepoint=0x1FFFF), max_size=30), min_size=1, max_size=6))
def test_each_row_depends_on_its_own_text_alone(texts):
    features = featurizer("hashed:128")
    alone = np.concatenate([features([text]) for text in texts])
    assert np.array_equal(features(["filler " * 9360, *texts])[1:], alone)  # spans two batches
    assert alone.min() >= 0


def test_hashed_makes_no_copy_of_its_output():
    texts = [f"lot {i} shows haze and residue near the wafer edge after the clean" for i in range(8000)]
    tracemalloc.start()
    rows = featurizer("hashed")(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * rows.nbytes
