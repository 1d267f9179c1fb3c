"""The paper's features: counts of the words of a public corpus file.

A word is a run of ASCII letters, in either case. Texts are matched as one byte array, not word by word.
"""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError
from rca_fab_bench.generator.sources import DATA

VOCABULARY: tuple[str, ...] = tuple(
    dict.fromkeys(re.findall("[a-z]+", (DATA / "public_corpus.txt").read_text(encoding="utf-8").lower()))
)

_BLOCK = 2048  # texts at a time, so that the working arrays stay in cache
_WIDTH = 16  # bytes compared for each word: two 64-bit halves, and more than the longest token
_FOLD = bytes(ord(chr(byte).lower()) if bytes([byte]).isalpha() else 0 for byte in range(256))
_MASKS = np.array([b"\xff" * length for length in range(_WIDTH + 1)], f"S{_WIDTH}").view("<u8").reshape(-1, 2)
_TOKENS = np.array(VOCABULARY, f"S{_WIDTH}").view("<u8").reshape(-1, 2)


def _hash(heads: NDArray[np.uint64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """A 16-bit hash of words' first eight bytes and lengths. No two tokens share one."""
    mixed = (heads + lengths.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(48)).view(np.int64)


_CANDIDATES = np.full(1 << 16, -1, np.int8)
_CANDIDATES[_hash(_TOKENS[:, 0], np.fromiter(map(len, VOCABULARY), np.int64))] = np.arange(len(VOCABULARY))


def bag_of_words(texts: Iterable[str]) -> NDArray[np.float32]:
    """The L2-normalised counts of the 63 vocabulary tokens, then an intercept of 1: [texts, 64]."""
    if isinstance(texts, str):
        raise BenchError("bag_of_words takes a list of texts, not one text: pass [text].")
    texts = list(texts)
    features = np.ones((len(texts), len(VOCABULARY) + 1), np.float32)
    for start in range(0, len(texts), _BLOCK):
        counts = _count_tokens(texts[start : start + _BLOCK]).astype(np.float32)
        norms = np.sqrt(np.einsum("ij,ij->i", counts, counts))
        np.divide(counts, np.maximum(norms, 1)[:, None], out=features[start : start + _BLOCK, :-1])
    return features


def _count_tokens(texts: list[str]) -> NDArray[np.int64]:
    """How often each token occurs in each text: [texts, 63]."""
    try:
        joined = " ".join(["", *texts, " " * _WIDTH])
    except TypeError:
        stray = next(text for text in texts if not isinstance(text, str))
        raise BenchError(f"bag_of_words takes strings, but one text is {stray!r}.") from None
    letters = joined.encode("ascii", "replace").translate(_FOLD)  # one byte for each character
    is_letter = np.frombuffer(letters, np.uint8) != 0
    edges = np.flatnonzero(is_letter[1:] != is_letter[:-1]) + 1
    starts, lengths = edges[::2], np.minimum(edges[1::2] - edges[::2], _WIDTH)

    eight_bytes_at = np.ndarray(len(letters) - 7, "<u8", letters, strides=(1,))
    heads = eight_bytes_at[starts] & _MASKS[:, 0].take(lengths)
    candidates = _CANDIDATES.take(_hash(heads, lengths))
    words = np.flatnonzero(candidates >= 0)
    starts, tokens = starts[words], candidates[words]
    tails = eight_bytes_at[starts + 8] & _MASKS[:, 1].take(lengths[words])
    matches = (heads[words] == _TOKENS[tokens, 0]) & (tails == _TOKENS[tokens, 1])

    text_ends = (np.fromiter(map(len, texts), np.int64, len(texts)) + 1).cumsum()
    cells = text_ends.searchsorted(starts[matches]) * len(VOCABULARY) + tokens[matches]
    return np.bincount(cells, minlength=len(texts) * len(VOCABULARY)).reshape(len(texts), -1)
