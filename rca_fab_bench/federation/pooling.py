"""Finding records in what a parcel contains. Sending them pools them as surely as `Federation.pooled` does."""

import base64
import bz2
import contextlib
import functools
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rca_fab_bench.federation.arrays import as_tensor
from rca_fab_bench.federation.parcels import Parcel
from rca_fab_bench.privacy.clipping import Outer

# Enough of a client's texts or a message's rows to look at, to notice a bulk upload cheaply.
SOUGHT = 256
# A shorter text, such as "no fault", could be in a message by chance.
FEWEST_TEXT_BYTES = 16
SKETCH_WIDTH = 8
SEARCHED_BYTES = 1_000_000
# A flat array has a row for each record if it has at least this many numbers for each.
SHORTEST_FLAT_ROW = 8

_NOT_LETTERS = re.compile(r"[\W_]+")
_NUMBER = re.compile(rb"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_DECODERS: Any = (
    functools.partial(base64.b64decode, validate=True),
    functools.partial(zlib.decompress, wbits=47),  # and gzip
    bz2.decompress,
    functools.partial(lzma.decompress, format=lzma.FORMAT_XZ),
)


def quotes(parcel: Parcel, texts: Sequence[str]) -> bool:
    """Whether it holds one of `texts`, whatever its letter case, spacing and punctuation, or most of them in pieces."""
    pieces = [_letters(each.decode(errors="ignore")) for each in _strings(parcel)]
    joined, apart = "".join(pieces), " ".join(pieces)
    if len(joined.encode()) < FEWEST_TEXT_BYTES:
        return False
    sought = _sought(tuple(texts[:: 1 + len(texts) // SOUGHT]))
    found = [text for text in sought if text in joined]
    # A list of the words that a client has met begins with its first text, so pieces must add up to many.
    return any(text in apart for text in found) or len(found) > max(2, len(sought) / 2)


def holds_rows(parcel: Parcel, x: Any, classes: int) -> bool:
    """Whether it holds rows of the features `x`, in any order, layout and precision.

    It takes more than `classes` of them, because the centroid of a class with one record is that record.
    """
    if isinstance(x, np.ndarray) and _rows_written_out(parcel, x, classes):
        return True
    matrices = list(matrices_in(parcel, x.shape[1], classes))
    if sum(map(len, matrices)) <= classes:
        return False
    own, sent = _sketch(as_tensor(x), x.shape[1]), torch.cat([_sketch(each, x.shape[1]) for each in matrices])
    lengths, sent_lengths = own.norm(dim=1), sent.norm(dim=1)
    own, lengths = own[lengths > 0], lengths[lengths > 0]
    if not len(own):
        return False
    sent = sent[(sent_lengths > 0.99 * lengths.min()) & (sent_lengths < 1.01 * lengths.max())][:SOUGHT]
    distances, nearest = (torch.cdist(sent, own) / lengths).min(1)
    return len(nearest[distances < 0.01].unique()) > classes


def matrices_in(parcel: Parcel, width: int, classes: int) -> Iterator[Tensor]:
    """Its arrays, wherever they can be read as rows of features: without the intercept, or with labels after it."""
    for array in parcel.arrays:
        if isinstance(array, Outer) or not array.ndim:
            continue
        fits = [axis for axis in (-1, -2)[: array.ndim] if -1 <= array.shape[axis] - width <= classes]
        flat = [each for each in (width, width - 1) if array.ndim == 1 and each and not array.shape[0] % each]
        if (fits or flat) and (tensor := as_tensor(array)).numel():
            if not tensor.is_sparse:
                yield from (tensor.movedim(axis, -1).reshape(-1, tensor.shape[axis]) for axis in fits)
                yield from (tensor.reshape(-1, each) for each in flat if not fits)
            elif tensor.ndim == 2 and not tensor.dense_dim():
                yield from (tensor if axis == -1 else tensor.T for axis in fits)


def row_lengths(parcel: Parcel, rows: int) -> Counter[int]:
    """The parts of it that have so many `rows`, counted by the length of a row if they are flat and else under 0.

    Parts are containers, bytes, arrays along any axis, and like matrices laid end to end.
    """
    lengths: list[int] = []
    flat = [len(each) for each in parcel.shared() if isinstance(each, bytes)]
    stacked: Counter[tuple[int, ...]] = Counter()
    for kind, *details in parcel.form:
        if kind in ("sequence", "dict"):
            lengths.append(details[-1])
        elif kind == "array" and len(shape := details[1]) > 1:
            lengths += shape
            stacked[shape[1:]] += shape[0]
        elif kind == "array":
            flat += shape
    found = [each // rows for each in flat if each >= SHORTEST_FLAT_ROW * rows and not each % rows]
    return Counter(found + [0 for each in (*lengths, *stacked.values()) if each == rows])


def _strings(parcel: Parcel) -> Iterator[bytes]:
    """Its texts and bytes, with the standard library's encodings and compressions undone."""
    strings = [each for each in parcel.shared() if isinstance(each, str | bytes)]
    strings += [as_tensor(each).cpu().numpy().tobytes() for each in parcel.arrays if _is_bytes(each)]
    for each in strings:
        data = each.encode(errors="ignore") if isinstance(each, str) else each
        for decode in _DECODERS if len(data) > SOUGHT else ():
            with contextlib.suppress(Exception):
                data = decode(data)
        yield data


def _rows_written_out(parcel: Parcel, x: Any, classes: int) -> bool:
    """As in a file's bytes, in JSON or CSV, or in lists of numbers."""
    data = b" ".join(_strings(parcel))[:SEARCHED_BYTES]
    numbers = [
        each for each in parcel.shared() if isinstance(each, int | float | np.floating) and -1e4 < each < 1e4
    ]
    if len(data) + len(numbers) <= classes * x.shape[1]:
        return False
    with np.errstate(over="ignore"):
        data += np.array([*map(float, numbers), *map(float, _NUMBER.findall(data))], np.float16).tobytes()
    # A row with fewer non-zeros could be there by chance.
    rows = [row for row in x[:: 1 + len(x) // SOUGHT, :-1] if np.count_nonzero(row) > 2]
    precisions = {x.dtype, np.float16, np.float64}
    found = {row.tobytes() for row in rows if any(row.astype(each).tobytes() in data for each in precisions)}
    return len(found) > classes


def _is_bytes(array: Any) -> bool:
    return str(getattr(array, "dtype", "")).endswith(("uint8", ".int8")) and not getattr(
        array, "is_sparse", False
    )


@functools.lru_cache(maxsize=1024)
def _sought(texts: tuple[str, ...]) -> list[str]:
    return [text for text in map(_letters, texts) if len(text.encode()) >= FEWEST_TEXT_BYTES]


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", text.casefold())


def _sketch(rows: Tensor, width: int) -> Tensor:
    """A few fixed projections of each row's first `width` − 1 columns, which tell rows apart as well as all do."""
    return rows.cpu().float() @ _directions(rows.shape[1], width)


@functools.lru_cache(maxsize=4)
def _directions(columns: int, width: int) -> Tensor:
    directions = torch.zeros(columns, SKETCH_WIDTH)
    directions[: width - 1].normal_(generator=torch.Generator().manual_seed(0))
    return directions
