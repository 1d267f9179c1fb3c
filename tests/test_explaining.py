"""The words behind a choice, and the nearest past cases."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from rca_fab_bench import Linear, featurizer
from rca_fab_bench.features.hashed import as_written, located_words
from rca_fab_bench.features.reweighting import Reweighting
from rca_fab_bench.models.explaining import driving_words, term_pulls
from rca_fab_bench.models.similar import PastCases

SPARSE = featurizer("sparse")


def explain(text, linear, features=SPARSE):
    pulls = term_pulls(linear, features([text]), np.array([0]), np.array([1]))
    return driving_words(features, [text], pulls)[0]


def favouring(first, second="", features=SPARSE):
    return Linear(sparse.csr_array(features([first, second])).toarray())


@pytest.mark.parametrize(
    ("text", "cue", "word"),
    [
        ("The pump was LEAKING, badly.", "leaking", "LEAKING"),
        ("Maße ﬁt… Große Straße", "strasse", "Straße"),
        ("cafe\u0301 cafe\u0301 fuite\u0301 x", "fuité", "fuite\u0301"),
        ("昨日ﾊﾞﾙﾌﾞ、ﾎﾟﾝﾌﾟが止まった", "ポンプ", "ﾎﾟﾝﾌﾟ"),
        ("发现晶圆表面污染严重", "污染", "污染"),
        ("표면에서 오염이 발견되었다", "오염", "오염"),
        ("พบปั๊มเสีย", "ปั๊ม", "ปั๊ม"),
        ("İİ обнаружена УТЕЧКА газа", "утечка", "УТЕЧКА"),
    ],
)
def test_the_cue_is_given_as_written(text, cue, word):
    assert explain(text, favouring(cue)) == [word]


def test_words_for_the_runner_up_or_for_both_are_left_out():
    linear = favouring("leak leak seal pump", "pump pump dust")
    assert explain("Dust, pump, seal and Leak. leak", linear) == ["Leak", "seal"]
    assert explain("dust", linear) == explain("...", linear) == []


def test_at_most_five_words_the_strongest_first():
    linear = favouring(" ".join(word for n, word in enumerate("abcdefg", 3) for _ in range(n)))
    assert explain("a c e g b d f", linear) == list("gfedc")


def test_the_papers_vocabulary():
    features = featurizer("vocabulary")
    assert explain("é Particle!", favouring("particle", features=features), features) == ["Particle"]


def test_pulls_add_up_to_the_margin_with_a_sites_own_part():
    random, x = np.random.default_rng(0), featurizer("sparse:64")(["a b c", "cracked seal a", ""])
    kept = np.arange(1, 63, 2, dtype=np.int32)
    linear = Linear(random.normal(size=(3, 32)), Reweighting(63, kept, random.random(31), 0.5, np.ones(1)))
    linear = dataclasses.replace(linear, offset=sparse.csr_array(random.normal(size=(3, 32))))
    chosen, rivals, scores = np.array([0, 2, 1]), np.array([1, 0, 2]), linear.scores(x)
    pulls = term_pulls(linear, x, chosen, rivals)
    assert pulls.sum(1) == pytest.approx(scores[range(3), chosen] - scores[range(3), rivals], abs=1e-5)
    assert not pulls.toarray()[x.toarray() == 0].any()


@given(st.lists(st.text("ab Éßﬁ½.汚ｶﾞㄱㅏ\u0301\n", max_size=20), min_size=1, max_size=4))
def test_located_words_make_up_the_features(texts):
    words, counts = located_words(texts, 64), np.zeros((len(texts), 63))
    np.add.at(counts, (words.rows[words.word], words.column), words.weight)
    counts /= np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1e-9)
    assert counts == pytest.approx(featurizer("hashed:64")(texts)[:, :-1], abs=1e-6)
    for row, start, end, word in zip(*words[:4], strict=True):
        assert word in located_words([as_written(texts[row], start, end)], 64).ids


def test_nearest_cases_are_those_of_a_full_search():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in random.zipf(1.3, 12)) for _ in range(320)]
    counts = SPARSE(texts)[:, :-1].sqrt()
    x = TfidfTransformer().fit(counts[:300]).transform(counts)
    expected = (x[300:] @ x[:300].T).toarray()
    cases, cosines = PastCases(texts[:300]).nearest(texts[300:], 3)
    assert cosines == pytest.approx(-np.sort(-expected)[:, :3], abs=1e-5)
    assert cosines == pytest.approx(np.take_along_axis(expected, cases, 1), abs=1e-5)


def test_a_skipped_or_unrelated_case_is_not_near():
    cases, cosines = PastCases(["pump leak", "seal leak", "dust"]).nearest(["pump leak", ""], 4, [0, -1])
    assert cases[0, 0] == 1
    assert (cosines > 0).sum(1).tolist() == [1, 0]
