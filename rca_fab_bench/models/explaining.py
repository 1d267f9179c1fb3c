"""The words of a report that drove a linear model to one cause over another.

The margin between two causes is a sum over the report's terms. Each term's part goes to the words that made it.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rca_fab_bench.features.hashed import Words, as_written, located_words
from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.models.linear import Linear
from rca_fab_bench.models.model import Model
from rca_fab_bench.randomness import bits_at

MOST_WORDS = 5
_BLOCK = 250  # texts at a time, so that the working arrays stay small
_FAINT = 0.1  # of the strongest word's pull: anything less is not worth reading


def has_words(featurizer: Featurizer) -> bool:
    """Whether any of the features count words. An encoder's embedding alone does not."""
    return featurizer.sparse or not featurizer.encoder


def explain(
    model: Model, texts: Sequence[str], sites: Sequence[str] | None, features: Any, order: NDArray[np.int64]
) -> list[list[str]]:
    """The words that drove each text's first label in `order` over its second, by the model of its site."""
    linear_for, answers = functools.cache(model.linear_for), dict[Linear, list[int]]()
    for row, site in enumerate(sites or [None] * len(texts)):
        answers.setdefault(linear_for(site), []).append(row)
    parts = [term_pulls(linear, features[rows], *order[rows].T[:2]) for linear, rows in answers.items()]
    pulls = sparse.vstack(parts, format="csr")[np.argsort(np.concatenate(list(answers.values())))]
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(texts), _BLOCK))
    return [words for rows in blocks for words in driving_words(model.featurizer, texts[rows], pulls[rows])]


def term_pulls(linear: Linear, features: Any, chosen: NDArray[np.int64], rivals: NDArray[np.int64]) -> Any:
    """What each feature adds to the logit of a row's `chosen` class, less its rival's: sparse [rows, features]."""
    x = sparse.coo_array(linear.reweighting(features) if linear.reweighting else features)
    pulls = np.zeros(x.nnz)
    for weights in (linear.weights, linear.offset) if x.nnz else ():
        if weights is not None:
            weights = sparse.csr_array(weights) if sparse.issparse(weights) else weights
            pulls += x.data * (weights[chosen[x.row], x.col] - weights[rivals[x.row], x.col])
    columns = x.col
    if linear.reweighting:
        columns = np.r_[linear.reweighting.columns, linear.reweighting.n_terms : features.shape[1]][columns]
    return sparse.csr_array((pulls, (x.row, columns)), features.shape)


def driving_words(featurizer: Featurizer, texts: Sequence[str], pulls: Any) -> list[list[str]]:
    """Each text's words with the largest of the `term_pulls`, as written there, the strongest first."""
    hashed = featurizer.kind != "vocabulary"
    words = located_words(texts, featurizer.width) if hashed else _vocabulary_words(texts)
    found: list[list[str]] = [[] for _ in texts]
    if not len(words.rows):
        return found
    rows = words.rows[words.word]
    cells, cell = np.unique(rows * pulls.shape[1] + words.column, return_inverse=True)
    each = pulls[np.divmod(cells, pulls.shape[1])] / np.bincount(cell, words.weight)
    pull = np.bincount(words.word, each[cell] * words.weight, len(words.rows))
    for row, start, end in _strongest(words, pull, len(texts)):
        found[row].append(as_written(texts[row], start, end) if hashed else texts[row][start:end])
    return [list(dict.fromkeys(row)) for row in found]


def _strongest(words: Words, pull: NDArray[Any], n_texts: int) -> list[list[int]]:
    """The text, start and end of the strongest words, each counted over all its occurrences.

    Where no spaces part words, each character is one. Strong ones that touch are read together.
    """
    _, word, totals = _totals(words.rows, words.ids, pull)
    most = np.zeros(n_texts)
    np.maximum.at(most, words.rows, totals[word])
    strong = totals[word] > _FAINT * most[words.rows]
    rows, starts, ends, ids, pull = (each[strong] for each in (*words[:4], pull))
    if not len(rows):
        return []
    firsts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]) | (starts[1:] != ends[:-1])])
    runs = np.c_[rows[firsts], starts[firsts], np.maximum.reduceat(ends, firsts)]
    distinct, _, totals = _totals(runs[:, 0], np.add.reduceat(ids, firsts), np.add.reduceat(pull, firsts))
    runs = runs[distinct[np.lexsort((distinct, -totals, runs[distinct, 0]))]]
    return runs[np.arange(len(runs)) - np.searchsorted(runs[:, 0], runs[:, 0]) < MOST_WORDS].tolist()


def _totals(rows: NDArray[np.int64], ids: NDArray[np.uint64], pull: NDArray[Any]) -> tuple[Any, Any, Any]:
    """The first occurrence of each word of each text, which of those each occurrence is, and their pulls."""
    keys = bits_at(ids, rows)
    _, firsts, word = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, word, np.bincount(word, pull)


def _vocabulary_words(texts: Sequence[str]) -> Words:
    from rca_fab_bench.features.vocabulary import VOCABULARY

    columns = {word: column for column, word in enumerate(VOCABULARY)}
    found = [
        (row, *match.span(), columns[match[0].lower()])
        for row, text in enumerate(texts)
        for match in re.finditer("[A-Za-z]+", text)
        if match[0].lower() in columns
    ]
    rows, starts, ends, column = np.array(found, np.int64).reshape(-1, 4).T
    ids = bits_at(column, 0)
    return Words(rows, starts, ends, ids, np.arange(len(rows)), column, np.ones(len(rows), np.float32))
