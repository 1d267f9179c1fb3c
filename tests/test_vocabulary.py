import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rca_fab_bench import BenchError, bag_of_words, load_task
from rca_fab_bench.features.vocabulary import VOCABULARY
from rca_fab_bench.generator.sources import DATA, LABELS


def plain_bag_of_words(texts):
    rows = []
    for text in texts:
        words = Counter(word.lower() for word in re.findall("[A-Za-z]+", text))
        counts = np.array([words[token] for token in VOCABULARY], float)
        rows.append([*counts / (np.linalg.norm(counts) or 1), 1])
    return np.array(rows).reshape(-1, 64)


def test_the_vocabulary_is_the_63_words_of_the_public_corpus():
    assert sorted(VOCABULARY) == sorted(
        set((DATA / "public_corpus.txt").read_text().replace(",", "").split())
    )
    assert len(VOCABULARY) == 63
    assert {word for label in LABELS for word in label.split("_")} <= set(VOCABULARY)


def test_each_token_has_its_own_column():
    features = bag_of_words(VOCABULARY)
    assert features.dtype == np.float32
    np.testing.assert_array_equal(features, np.c_[np.eye(63), np.ones(63)])


def test_counts_are_normalised_without_the_intercept():
    (row,) = bag_of_words(["Drift, DRIFT—drift; drifting: worn\nworn worn/worn"])
    assert row[VOCABULARY.index("drift")] == pytest.approx(0.6)
    assert row[VOCABULARY.index("worn")] == pytest.approx(0.8)
    assert (row.sum(), row[-1]) == pytest.approx((2.4, 1))


def test_many_records_match_a_plain_loop():
    texts = load_task(clients=22).texts  # several blocks
    np.testing.assert_allclose(bag_of_words(texts), plain_bag_of_words(texts), atol=1e-6)


tokens = st.sampled_from(VOCABULARY)
pieces = st.one_of(
    tokens,
    tokens.map(str.upper),
    tokens.map(lambda token: token[:-1]),
    st.sampled_from([" ", " ", "s", "\0", "\n", "é", "İ", "😀", "\ud800", "7", "_"]),
)


@given(st.lists(st.lists(pieces).map("".join)))
def test_any_text_matches_a_plain_loop(texts):
    np.testing.assert_allclose(bag_of_words(texts), plain_bag_of_words(texts), atol=1e-6)


def test_near_misses_and_empty_texts_have_only_the_intercept():
    texts = ["", "contaminations", "contaminatiox", "procedura", "environmental" * 3, "dri", "ft"]
    np.testing.assert_array_equal(bag_of_words(texts), [[0] * 63 + [1]] * len(texts))
    assert bag_of_words([]).shape == (0, 64)


@pytest.mark.parametrize("texts", ["one text", ["drift", None], [float("nan")]])
def test_what_is_not_a_list_of_texts_is_refused(texts):
    with pytest.raises(BenchError, match="bag_of_words takes"):
        bag_of_words(texts)
