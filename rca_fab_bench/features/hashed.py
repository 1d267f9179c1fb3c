"""Hashed word n-grams: features for any language that need no vocabulary and no download."""

import bisect
import functools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
        block = _counts(batch, width)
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


class Words(NamedTuple):
    """The words of some texts in order, and the terms that they take part in."""

    rows: NDArray[np.int64]  # each word's text
    starts: NDArray[np.int64]  # where in that text it starts and ends
    ends: NDArray[np.int64]
    ids: NDArray[np.uint64]  # the same for the same word
    word: NDArray[
        np.int64
    ]  # for each part in a term: the word, the term's column, and what it adds to the count
    column: NDArray[np.int64]
    weight: NDArray[np.float32]


def located_words(texts: Sequence[str], width: int) -> Words:
    """The words behind `hashed_ngrams`. Each has half of a pair. `as_written` reads their places."""
    normal = list(map(_normal, texts))
    rows, stems, words, starts, ends = _words(normal)
    _, columns, kinds = _terms(rows, stems, words, width)
    weights = _WEIGHTS[kinds]
    firsts = np.flatnonzero(rows[1:] == rows[:-1])
    pairs = len(columns) - len(firsts)
    weights[pairs:] /= 2
    offsets = np.cumsum([1, *(len(text) + 1 for text in normal)])[rows]
    word = np.concatenate([np.arange(len(rows)), np.flatnonzero(stems != words), firsts, firsts + 1])
    parts = np.r_[columns, columns[pairs:]], np.r_[weights, weights[pairs:]]
    return Words(rows, starts - offsets, ends + 1 - offsets, words, word, *parts)


def as_written(text: str, start: int, end: int) -> str:
    """The piece of `text` that stands from `start` to `end` once it is normalised, with all its accents."""
    if text.isascii():
        return text[start:end]
    if len(text.casefold()) != len(text) or not unicodedata.is_normalized("NFKC", text):
        cuts, length = range(len(text) + 1), lambda cut: len(_normal(text[:cut]))
        whole = length(bisect.bisect_left(cuts, end, key=length))
        start, end = (bisect.bisect_right(cuts, place, key=length) - 1 for place in (start, whole))
    while start and unicodedata.category(text[start])[0] == "M":
        start -= 1
    while end < len(text) and unicodedata.category(text[end])[0] == "M":
        end += 1
    return text[start:end]


def _counts(texts: list[str], width: int) -> Any:
    """Weighted counts and the intercept. One sort of packed row, column and kind is far quicker than SciPy's."""
    from scipy import sparse

    rows, columns, kinds = _terms(*_words(texts)[:3], width)
    intercepts = np.arange(1, len(texts) + 1) * width - 1
    keys = np.concatenate([(rows * width + columns) << 2 | kinds, intercepts << 2])
    keys = keys.astype(np.uint32) if len(texts) * width <= 1 << 30 else keys
    keys.sort()
    cells = keys >> 2
    lasts = np.flatnonzero(np.append(cells[1:] != cells[:-1], True))
    counts = np.diff(
        _WEIGHTS.take(keys & 3).cumsum(dtype=np.float64)[lasts], prepend=0
    )  # exact: all are quarters
    cells = cells[lasts]
    ends = np.append(0, np.searchsorted(cells, intercepts) + 1)
    return sparse.csr_array(
        (counts, (cells % width).astype(np.int32), ends.astype(np.int32)), (len(texts), width)
    )


def _normal(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def _terms(
    rows: NDArray[np.int64], stems: NDArray[np.uint64], words: NDArray[np.uint64], width: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.uint8]]:
    """The row, column and kind of every term. Its kind is its place in `_WEIGHTS`."""
    long = stems != words
    adjacent = rows[1:] == rows[:-1]
    terms = [stems, words[long], bits_at(stems[:-1], stems[1:])[adjacent]]
    columns = (np.concatenate(terms) >> np.uint64(32)) * np.uint64(width - 1) >> np.uint64(32)
    kinds = np.repeat(np.arange(3, dtype=np.uint8), [len(hashes) for hashes in terms])
    return np.concatenate([rows, rows[long], rows[1:][adjacent]]), columns.view(np.int64), kinds


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    """Runs of normalised texts."""
    batch: list[str] = []
    size = 0
    for position, text in enumerate(texts, 1):
        batch.append(_normal(text))
        size += len(text) + 1
        if size >= _BATCH_CHARACTERS or position == len(texts):
            yield batch
            batch, size = [], 0


def _words(texts: list[str]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each word in order: its text, its stem's hash, its own hash, and its first and last place in the batch."""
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
    return np.repeat(np.arange(len(texts)), counts), stems, words, starts, ends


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
