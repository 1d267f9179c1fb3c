import pickle
import tracemalloc
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from rca_fab_bench import BenchError, featurizer
from rca_fab_bench.harness.comparison.shared_features import share
from rca_fab_bench.randomness import bits_at

LETTERS = {
    letter: unicodedata.name(letter, "")
    for letter in map(chr, range(0x20000))
    if unicodedata.category(letter) == "Lo" and unicodedata.is_normalized("NFKC", letter)
}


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
    [
        *["", "bert", "hashed:", "hashed:1", "hashed:2k", "hashed:99999999", "encoder:", "encoder:./absent"],
        *["sparse:", "sparse:1", "sparse:1048577", "tokens:1", "tokens:mpnet:0", "tokens:./absent:8"],
    ],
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
        ("CMP후 오염이 발견", ["cmp", *"후오염이발견"]),
        ("تلوث الرقاقة", ["تلوث", "الرقاقة"]),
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


def test_korean_particles_and_endings_leave_texts_similar():
    texts = ["오염이 발견되었다", "오염을 발견했다", "펌프 압력 저하", "오염이발견되었다"]
    first, second, other, unspaced = featurizer("hashed")(texts)[:, :-1]
    assert first @ second > 0.6 > 0.1 > first @ other
    assert np.array_equal(first, unspaced)


@pytest.mark.parametrize(
    "script",
    [
        *["CJK UNIFIED", "HIRAGANA", "KATAKANA", "HANGUL SYLLABLE", "BOPOMOFO", "YI SYLLABLE", "THAI", "LAO"],
        *[
            "KHMER",
            "MYANMAR",
            "TAI LE",
            "NEW TAI LUE",
            "TAI THAM",
            "TAI VIET",
            "JAVANESE",
            "BALINESE",
            "NUSHU",
        ],
    ],
)
def test_every_letter_of_an_unspaced_script_is_a_word(script):
    letters = [letter for letter, name in LETTERS.items() if name.startswith(f"{script} ")]
    letters = letters[:: len(letters) // 20]
    row = featurizer("hashed")(["".join(letters)])[0]
    np.testing.assert_allclose(row, by_definition(letters, 2048), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "canonical", "width"),
    [
        ("sparse", "sparse", 2**20),
        ("hashed:1048576", "sparse", 2**20),
        ("hashed:65537", "sparse:65537", 65537),
        ("sparse:2048", "sparse:2048", 2048),
    ],
)
def test_sparse_names_and_values(name, canonical, width):
    features = featurizer(name)
    assert (features.name, features.kind, features([]).shape) == (canonical, "hashed", (0, width))
    assert featurizer(canonical) == features
    row = features(["Cracked, cracked wafer"]).toarray()[0]
    np.testing.assert_allclose(row, by_definition(["cracked", "cracked", "wafer"], width), atol=1e-6)


@given(st.lists(st.text(max_size=30), max_size=6), st.sampled_from([2, 7, 65_536]), st.booleans())
def test_sparse_rows_are_the_dense_ones(texts, width, two_batches):
    texts = ["filler " * 9363] * two_batches + texts
    rows = featurizer(f"sparse:{width}")(texts)
    assert (type(rows), rows.dtype) == (csr_array, np.float32)
    assert np.array_equal(rows.toarray(), featurizer(f"hashed:{width}")(texts))
    assert np.array_equal(rows.indices, rows.toarray().nonzero()[1])  # sorted, unique and never zero


def test_sparse_memory_follows_the_non_zeros():
    texts = [f"lot {i} shows haze and residue near the wafer edge after the clean" for i in range(30_000)]
    tracemalloc.start()
    rows = featurizer("sparse")(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 * rows.nnz


@pytest.mark.parametrize("name", ["vocabulary", "hashed:64", "sparse:64"])
def test_shared_features_answer_as_their_source_does(name):
    source, texts = featurizer(name), ["worn pad", "", "drift after etch", "worn pad"]
    shared = share(source, texts)
    for asked in texts[::-1], [], ["a public text"]:
        found, expected = shared(asked), source(asked)
        assert (type(found), found.dtype, found.shape) == (type(expected), expected.dtype, expected.shape)
        assert (found != expected).sum() == 0
    rotated, rows = shared.in_span_of(texts)(texts), source(texts)
    assert abs(rotated @ rotated.T - rows @ rows.T).max() < 1e-5


@pytest.mark.parametrize(
    ("name", "canonical"),
    [
        ("tokens", "tokens:minilm:128"),
        ("Tokens:64", "tokens:minilm:64"),
        ("tokens:MPNet", "tokens:mpnet:128"),
    ],
)
def test_token_names(name, canonical):
    features = featurizer(name)
    assert (features.name, features.kind, features.pinned) == (canonical, "text", True)
    assert featurizer(canonical) == features == pickle.loads(pickle.dumps(features))


@pytest.mark.parametrize("name", ["vocabulary", "hashed", "sparse"])
def test_counts_have_no_model(name):
    features = featurizer(name)
    assert (features.losses(["污染 " * 999]), features.pinned) == ({}, False)
    with pytest.raises(BenchError, match="have no model"):
        features.network()
