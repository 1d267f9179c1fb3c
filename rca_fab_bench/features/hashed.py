"""Hashed word n-grams: features for any language that need no vocabulary and no download."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.randomness import bits_at

DEFAULT_WIDTH = 2048

_STEM_LENGTH = 5  # cutting words short joins "crack", "cracks" and "cracked" with no rules of any language
# For stems, long words and pairs. The last two are many and rare: at full weight they would drown the stems.
_WEIGHTS = np.array([1, 0.5, 0.25], np.float32)
_BATCH_CHARACTERS = 1 << 16  # keeps every temporary array in the processor's cache
_GAP, _LETTER, _WORD = range(3)
# Scripts written without spaces: Thai and Lao, Myanmar, Khmer, kana and the Han characters.
_UNSPACED = (
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3040, 0x30FF),
    (0x3400, 0x9FFF),
    (0x20000, 0x3FFFF),
)


def hashed_ngrams(texts: Sequence[str], width: int = DEFAULT_WIDTH) -> NDArray[np.float32]:
    """Counts of stems, long words and adjacent stems: [n, width], of unit length before the intercept.

    In a script without spaces each character counts as a word. No value is negative.
    """
    features = np.zeros((len(texts), width), np.float32)
    features[:, -1] = 1
    for start, batch in _batches(texts):
        rows, stems, words = _words(batch)
        long = stems != words
        adjacent = rows[1:] == rows[:-1]
        terms = [stems, words[long], bits_at(stems[:-1], stems[1:])[adjacent]]
        weights = np.repeat(_WEIGHTS, [len(hashes) for hashes in terms])
        rows = np.concatenate([rows, rows[long], rows[1:][adjacent]])
        columns = (np.concatenate(terms) >> np.uint64(32)) * np.uint64(width - 1) >> np.uint64(32)
        cells = rows * width + columns.view(np.int64)
        block = features[start:].reshape(-1)
        np.add.at(block, cells, weights)
        # A cell is the sum of its terms' weights, so this sums the squares without a pass over the zeros.
        counts = block[cells]
        block[cells] = counts / np.sqrt(np.bincount(rows, counts * weights))[rows]
    return features


def _batches(texts: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Runs of normalised texts, each with the position of its first."""
    batch: list[str] = []
    size = 0
    for position, text in enumerate(texts, 1):
        batch.append(unicodedata.normalize("NFKC", text).casefold())
        size += len(text) + 1
        if size >= _BATCH_CHARACTERS or position == len(texts):
            yield position - len(batch), batch
            batch, size = [], 0


def _words(texts: list[str]) -> tuple[NDArray[np.int64], NDArray[np.uint64], NDArray[np.uint64]]:
    """For each word in order, the index of its text, the hash of its stem and its own hash."""
    codes = np.frombuffer(f" {' '.join(texts)} ".encode("utf-32-le", "surrogatepass"), "<u4")
    kinds = _kinds(int(codes.max()).bit_length()).take(codes)
    inside = kinds != _GAP
    letters = kinds == _LETTER
    boundary = ~(letters[1:] & letters[:-1])
    starts = np.flatnonzero(boundary & inside[1:]) + 1
    ends = np.flatnonzero(boundary & inside[:-1])
    # A word's hash is a polynomial in its characters, modulo 2**64: a difference of two running sums,
    # divided by the power at its start so that its place in the batch does not matter.
    powers, inverses = _powers(len(codes).bit_length())
    sums = np.cumsum(codes * powers[: len(codes)])
    lasts = np.stack([np.minimum(ends, starts + _STEM_LENGTH - 1), ends])
    stems, words = bits_at((sums[lasts] - sums[starts - 1]) * inverses[starts], 0)
    counts = np.diff(np.searchsorted(starts, np.cumsum([len(text) + 1 for text in texts])), prepend=0)
    return np.repeat(np.arange(len(texts)), counts), stems, words


@functools.cache
def _kinds(bits: int) -> NDArray[np.uint8]:
    """Whether each code point below 2**bits is a gap, a letter (or digit or accent) or a word in itself."""
    count = min(1 << bits, 0x110000)
    kinds = np.fromiter((unicodedata.category(chr(code))[0] in "LMN" for code in range(count)), np.uint8)
    for first, last in _UNSPACED:
        kinds[first : last + 1] *= _WORD
    return kinds


@functools.lru_cache(maxsize=2)
def _powers(bits: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """The first 2**bits powers of an odd base and of its inverse, modulo 2**64."""
    base = 0xD1342543DE82EF95
    powers, inverses = (np.full(1 << bits, factor, np.uint64) for factor in (base, pow(base, -1, 1 << 64)))
    return powers.cumprod(), inverses.cumprod()
