"""Digests of Python values that are the same in every process.

A pickle will not do: it holds memory addresses, the order of sets, and which equal strings are one object.
"""

import copyreg
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


def fingerprint(value: Any) -> bytes:
    """A digest that is equal for equal values. A function or a class counts by its name."""
    return _digest(value, ())


def _digest(value: Any, path: tuple[int, ...]) -> bytes:
    if id(value) in path:
        return b"cycle"
    digest = hashlib.sha256(type(value).__name__.encode())
    for piece in _pieces(value, (*path, id(value))):
        digest.update(piece)
    return digest.digest()


def _pieces(value: Any, path: tuple[int, ...]) -> Iterator[bytes]:
    if value is None or isinstance(value, int | float | complex | str | bytes):
        yield ascii(value).encode()
    elif isinstance(value, torch.Tensor):
        yield f"{value.dtype}{value.shape}".encode()
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().to_dense().reshape(-1))
        yield flat.view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        # The padding between the fields of a structured array holds whatever was in memory.
        yield _digest(value.tolist(), path) if value.dtype.kind in "OV" else value.tobytes()
    elif type(value) in (tuple, list):
        yield from (_digest(item, path) for item in value)
    elif type(value) is dict:
        yield from sorted(_digest(item, path) for item in value.items())
    elif isinstance(value, set | frozenset):
        yield from sorted(_digest(item, path) for item in value)
    elif inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        yield getattr(value, "__name__", "").encode()
    else:
        yield _digest(_state(value), path)


def _state(value: Any) -> Any:
    """What a pickle would keep of an object, or nothing if it cannot be pickled."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except TypeError:
        return None
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
