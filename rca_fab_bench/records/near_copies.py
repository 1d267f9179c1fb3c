"""Finding texts that repeat each other but for a number or a few words, in any script and in about linear time.

A text is the set of its 6-byte pieces, summed up by one-permutation MinHash (Li, Owen and Zhang, 2012).
The prepared real tasks are pinned by digest, so a change in what is grouped needs new versions of them.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.randomness import bits_at
from rca_fab_bench.records.writing import bare, folded

Indices = NDArray[np.int64]
Sketches = NDArray[np.uint16]

# The share of their pieces that near copies have in common, and that the first texts of two groups need to join.
ALIKE, RELATED = 0.5, 0.3
MOST_WORDINGS = 50  # in one group
_PIECE, _BINS, _EMPTY, _CELL_BITS, _BLOCK = 6, 128, 0xFFFF, 24, 2000
_CODE = re.compile(r"(?<![a-z])[a-z]*+\d[a-z\d]*")


def near_copy_groups(texts: Sequence[str]) -> Indices:
    """A number for each text, from 0 in order of first appearance, that it shares with its near copies.

    Case, spacing, punctuation and numbers make no difference, and nor does the order of `texts`. Wording that
    more than a twentieth of the texts share is a template: reports are compared by what is filled into it.
    """
    wordings = _wordings(texts)
    distinct = sorted(set(wordings))
    leaders = dict(zip(distinct, _leaders(_sketches(distinct)), strict=True))
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(leaders[each], len(numbers)) for each in wordings], np.int64)


def _wordings(texts: Sequence[str]) -> list[str]:
    """Each text's letters, without its numbers and codes unless they are what it has to say."""
    plain = {text: folded(text) for text in set(texts)}
    forms = {text: (bare(each), bare(_CODE.sub("", each))) for text, each in plain.items()}
    variants = Counter(letters for _, letters in set(forms.values()))
    template = max(20, len(forms) // 10)
    return [
        whole if 2 * len(letters) < len(whole) or variants[letters] > template else letters
        for whole, letters in map(forms.__getitem__, texts)
    ]


def _pieces(wordings: list[str]) -> Iterator[tuple[Indices, NDArray[np.uint64]]]:
    """Block by block, the text that each piece lies in and the piece's hash."""
    for start in range(0, len(wordings), _BLOCK):
        block = [each.encode() for each in wordings[start : start + _BLOCK]]
        lengths = np.array([len(each) for each in block])
        data = b"".join([*block, bytes(8)])
        words = np.ndarray(len(data) - 8, "<u8", data, strides=(1,))  # the 8 bytes from each position
        inside = np.arange(len(words)) + _PIECE <= np.repeat(lengths.cumsum(), lengths)
        owners = np.repeat(np.arange(start, start + len(block)), lengths)
        yield owners[inside], bits_at(words[inside] & np.uint64(256**_PIECE - 1), 0)


def _sketches(wordings: list[str]) -> Sketches:
    """[texts, bins]: the least hash in each bin, over a text's pieces that are not part of a template."""
    counts, shift = np.zeros(2**_CELL_BITS, np.uint32), np.uint64(64 - _CELL_BITS)
    for _, hashes in _pieces(wordings):
        np.add.at(counts, hashes >> shift, np.uint32(1))
    sketches = np.full(len(wordings) * _BINS, _EMPTY, "<u2")
    for owners, hashes in _pieces(wordings):
        own = counts[hashes >> shift] <= max(20, len(wordings) // 20)
        bins = (hashes[own] >> np.uint64(16)).astype(np.int64) % _BINS
        np.minimum.at(sketches, owners[own] * _BINS + bins, hashes[own].astype(np.uint16))
    return sketches.reshape(-1, _BINS)


def _likeness(ours: Sketches, theirs: Sketches) -> NDArray[np.float64]:
    """An estimate of the share of their pieces that both texts have (Jaccard), along the last axis."""
    filled = (ours & theirs) != _EMPTY
    return (filled & (ours == theirs)).sum(-1) / np.maximum(filled.sum(-1), 1)


def _pairs(sketches: Sketches) -> list[list[int]]:
    """Pairs of near copies, the closest first. Only neighbours in an order by four bins are compared."""
    bands, found = sketches.view("<u8").T, []
    for band, following in zip(bands, np.roll(bands, -1, axis=0), strict=True):
        order = np.lexsort((following, band))
        keys = band[order]
        at = np.flatnonzero((keys[:-1] == keys[1:]) & (keys[1:] != np.iinfo(np.uint64).max))
        pairs = np.sort([order[at], order[at + 1]], axis=0)
        found.append(pairs[:, _likeness(*sketches[pairs]) >= ALIKE])
    pairs = np.unique(np.hstack(found), axis=1)
    blocks = np.array_split(pairs, pairs.shape[1] // _BLOCK + 1, axis=1)
    likeness = np.concatenate([_likeness(*sketches[block]) for block in blocks])
    return pairs.T[np.argsort(-likeness, kind="stable")].tolist()


def _leaders(sketches: Sketches) -> list[int]:
    """The text that stands for each one's group. Groups join only if their leaders are related, so none drifts."""
    leaders = list(range(len(sketches)))
    members: dict[int, list[int]] = {}
    for pair in _pairs(sketches):
        small, large = sorted((members.get(leaders[text], [text]) for text in pair), key=len)
        fits = small is not large and len(small) + len(large) <= MOST_WORDINGS
        if fits and _likeness(sketches[small[0]], sketches[large[0]]) >= RELATED:
            members[large[0]] = large + small
            for text in small:
                leaders[text] = large[0]
    return leaders
