"""Hashed word n-grams: features for any language that need no vocabulary and no download."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from rca_fab_bench.randomness import bits_at

_STEM_LENGTH = 5  # cutting words short joins "crack", "cracks" and "cracked" with no rules of any language
# For stems, long words and pairs. The last two are many and rare: at full weight they would drown the stems.
_WEIGHTS = np.array([1, 0.5, 0.25], np.float32)
_BATCH_CHARACTERS = 1 << 16  # keeps every temporary array in the processor's cache
_GAP, _LETTER, _WORD = range(3)
# Letters that are no part of a spaced word, by Unicode's line-breaking classes (UAX #14): ideographs, kana,
# Hangul, whose words take their particles with no space, and the scripts of South-East Asia.
_UNSPACED = r"[\p{lb=ID}\p{lb=CJ}\p{lb=NS}\p{Hangul}\p{lb=SA}\p{lb=AK}\p{lb=AP}\p{lb=AS}]+"


def hashed_ngrams(texts: Sequence[str], width: int) -> Any:
    """Counts of stems, long words and adjacent stems, of unit length before the intercept.

    The result is a `csr_array` [n, width] with sorted, unique indices and no negative value. In a script without
    spaces each character counts as a word.
    """
    from scipy import sparse

    blocks = [sparse.csr_array((0, width), dtype=np.float32)]
    for batch in _batches(texts):
        rows, columns, weights = _terms(batch, width)
        cells = np.r_[rows, : len(batch)], np.r_[columns, [width - 1] * len(batch)]
        values = np.r_[weights, [1] * len(batch)]
        block = sparse.csr_array((values, np.array(cells, np.int32)), (len(batch), width), np.float64)
        norms = np.sqrt(np.add.reduceat(block.data**2, block.indptr[:-1]) - 1)  # less the intercept
        np.divide(
            block.data, norms.repeat(np.diff(block.indptr)), block.data, where=block.indices < width - 1
        )
        blocks.append(block.astype(np.float32))
    return sparse.vstack(blocks, format="csr")


def joined(ngrams: Any, embedded: NDArray[np.float32]) -> Any:
    """N-grams and then embeddings, with one intercept at the end."""
    from scipy import sparse

    return sparse.hstack([ngrams[:, :-1], sparse.csr_array(embedded)], format="csr")


def _terms(texts: list[str], width: int) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
    """The row, column and weight of every term."""
    rows, stems, words = _words(texts)
    long = stems != words
    adjacent = rows[1:] == rows[:-1]
    terms = [stems, words[long], bits_at(stems[:-1], stems[1:])[adjacent]]
    columns = (np.concatenate(terms) >> np.uint64(32)) * np.uint64(width - 1) >> np.uint64(32)
    weights = np.repeat(_WEIGHTS, [len(hashes) for hashes in terms])
    return np.concatenate([rows, rows[long], rows[1:][adjacent]]), columns.view(np.int64), weights


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    """Runs of normalised texts."""
    batch: list[str] = []
    size = 0
    for position, text in enumerate(texts, 1):
        batch.append(unicodedata.normalize("NFKC", text).casefold())
        size += len(text) + 1
        if size >= _BATCH_CHARACTERS or position == len(texts):
            yield batch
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
    characters = "".join(map(chr, range(min(1 << bits, 0x110000))))
    kinds = np.fromiter((unicodedata.category(character)[0] in "LMN" for character in characters), np.uint8)
    for run in regex.finditer(_UNSPACED, characters):
        kinds[run.start() : run.end()] *= _WORD
    return kinds


@functools.lru_cache(maxsize=2)
def _powers(bits: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """The first 2**bits powers of an odd base and of its inverse, modulo 2**64."""
    base = 0xD1342543DE82EF95
    powers, inverses = (np.full(1 << bits, factor, np.uint64) for factor in (base, pow(base, -1, 1 << 64)))
    return powers.cumprod(), inverses.cumprod()
