"""The paper's features: counts of the words of a public corpus file. A word is a run of ASCII letters."""

import itertools
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import text_list
from rca_fab_bench.generator.sources import DATA

VOCABULARY: tuple[str, ...] = tuple(
    dict.fromkeys(re.findall("[a-z]+", (DATA / "public_corpus.txt").read_text(encoding="utf-8").lower()))
)

_BLOCK = 256  # texts at a time, so that their words stay in the processor's cache
_FOLD = bytes(ord(chr(byte).lower() if bytes([byte]).isalpha() else " ") for byte in range(256))
_COLUMNS = {word.encode(): column for column, word in enumerate(VOCABULARY)}


def bag_of_words(texts: Iterable[str]) -> NDArray[np.float32]:
    """The L2-normalised counts of the 63 vocabulary tokens, then an intercept of 1: [texts, 64]."""
    texts, width = text_list("bag_of_words", texts), len(VOCABULARY) + 1
    features = np.ones((len(texts), width), np.float32)
    for start in range(0, len(texts), _BLOCK):
        words = [
            text.encode("ascii", "replace").translate(_FOLD).split() for text in texts[start : start + _BLOCK]
        ]
        rows = np.arange(len(words)).repeat(list(map(len, words)))
        # Other words fall in the last column, which is dropped.
        columns = np.fromiter(
            map(_COLUMNS.get, itertools.chain(*words), itertools.repeat(width - 1)), np.int64
        )
        counts = np.bincount(rows * width + columns, minlength=len(words) * width).reshape(-1, width)
        known = counts[:, :-1].astype(np.float32)
        features[start : start + _BLOCK, :-1] = known / np.linalg.norm(known, axis=1, keepdims=True).clip(1)
    return features
