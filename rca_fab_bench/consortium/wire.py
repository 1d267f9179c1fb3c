"""What crosses between machines: a letter and a value as one line of JSON, then the bytes of the value's arrays.

Reading runs no code and unpickles nothing. It checks every type, shape and index, and bounds the memory used.
"""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
import numpy as np
import torch
from msgspec import Meta, Struct
from torch import Tensor

from rca_fab_bench import __version__
from rca_fab_bench.errors import BenchError

MOST_JSON_BYTES = 2**22
MOST_ARRAY_BYTES = 120_000_000

Letter = TypeVar("Letter")
Shape = Annotated[tuple[Annotated[int, Meta(ge=0, le=2**31)], ...], Meta(max_length=8)]
Number = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


class RefusalError(BenchError):
    """Its message says nothing of any record, so it may leave a site."""


class _Node(Struct, tag=True, array_like=True, forbid_unknown_fields=True):
    pass


class _Array(_Node):
    dtype: Number
    shape: Shape


class _Tensor(_Node):
    array: _Array


class _Sparse(_Node):
    shape: Shape
    indices: _Array
    values: _Array


class _Columns(_Node):
    """A dense matrix that is 0 outside the columns that are `filled`."""

    width: Annotated[int, Meta(ge=0, le=2**31)]
    filled: _Array
    values: _Array


class _List(_Node):
    items: "list[Node]"


class _Tuple(_Node):
    items: "list[Node]"


class _Dict(_Node):
    items: "list[tuple[str | int, Node]]"


Node = bool | int | float | str | _Array | _Tensor | _Sparse | _Columns | _List | _Tuple | _Dict | None


class _Stamp(Struct):
    version: Annotated[str, Meta(pattern=r"\A[\w.+-]{1,40}\Z")]


class _Envelope(_Stamp, Generic[Letter], forbid_unknown_fields=True):
    letter: Letter
    value: Node


def encode(letter: Any, value: Any = None) -> bytes:
    arrays: list[np.ndarray] = []
    head = msgspec.json.encode(_Envelope(__version__, letter, _node(value, arrays)))
    if len(head) > MOST_JSON_BYTES or sum(array.nbytes for array in arrays) > MOST_ARRAY_BYTES:
        raise BenchError(f"a message between machines holds at most {MOST_ARRAY_BYTES // 10**6} MB of arrays")
    return b"".join([head, b"\n", *(array.tobytes() for array in arrays)])


def decode(content: bytes, kind: Any) -> tuple[Any, Any]:
    """The letter, which is of the type `kind`, and the value."""
    stream = io.BytesIO(content)
    head = stream.readline(MOST_JSON_BYTES + 1)
    try:
        if (version := msgspec.json.decode(head, type=_Stamp).version) != __version__:
            raise RefusalError(f"The versions of rca_fab_bench differ: {version} wrote to {__version__}.")
        envelope = msgspec.json.decode(head, type=_Envelope[kind])
        value = _Reader(stream).value(envelope.value)
        if stream.read(1):
            raise ValueError("bytes are left over")
    except RefusalError:
        raise
    except (ValueError, TypeError, IndexError, RuntimeError, OverflowError) as error:
        raise RefusalError(f"The message is malformed: {printable(str(error))}") from None
    return envelope.letter, value


def printable(text: str, most: int = 400) -> str:
    """Another party's words, made safe for a terminal and for one line of a log."""
    return "".join(each if each.isprintable() else " " for each in text[:most])


def shapes(value: Any) -> Iterator[list[int]]:
    """Those of the arrays in a value."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from shapes(item)
    elif hasattr(value, "shape"):
        yield list(value.shape)


def _node(value: Any, arrays: list[np.ndarray]) -> Node:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) in (list, tuple):
        return (_List if type(value) is list else _Tuple)([_node(item, arrays) for item in value])
    if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
        return _Dict([(key, _node(item, arrays)) for key, item in value.items()])
    if isinstance(value, np.ndarray) and value.dtype.name in Number.__args__:  # type: ignore[attr-defined]
        return _array(value, arrays)
    if isinstance(value, Tensor) and str(value.dtype).removeprefix("torch.") in Number.__args__:  # type: ignore[attr-defined]
        tensor = value.detach().cpu()
        if tensor.is_sparse:
            tensor = tensor.coalesce()
            parts = (_array(each.numpy(), arrays) for each in (tensor.indices(), tensor.values()))
            return _Sparse(tuple(tensor.shape), *parts)
        if tensor.layout == torch.strided:
            dense = tensor.numpy()
            if dense.ndim == 2 and 2 * len(filled := np.flatnonzero(dense.any(0))) < dense.shape[1]:
                return _Columns(dense.shape[1], _array(filled, arrays), _array(dense[:, filled], arrays))
            return _Tensor(_array(dense, arrays))
    raise BenchError(
        f"a {type(value).__name__} of this kind cannot pass between machines. Send finite numbers, strings, NumPy "
        "arrays and dense or COO tensors, alone or in lists, tuples and dicts"
    )


def _array(array: np.ndarray, arrays: list[np.ndarray]) -> _Array:
    arrays.append(array.astype(array.dtype.newbyteorder("<"), copy=False))
    return _Array(array.dtype.name, array.shape)  # type: ignore[arg-type]


@dataclass
class _Reader:
    stream: io.BytesIO
    used: int = 0

    def value(self, node: Node) -> Any:
        match node:
            case _Array():
                return self.array(node)
            case _Tensor():
                return torch.from_numpy(self.array(node.array))
            case _Sparse() if node.indices.dtype == "int64":
                indices, values = (torch.from_numpy(self.array(each)) for each in (node.indices, node.values))
                return torch.sparse_coo_tensor(indices, values, node.shape, check_invariants=True).coalesce()
            case _Sparse():
                raise ValueError("indices are int64")
            case _Columns():
                filled, kept = self.array(node.filled), self.array(node.values)
                self.reserve(len(kept) * (node.width - kept.shape[1]) * kept.itemsize)
                dense = np.zeros((len(kept), node.width), kept.dtype)
                dense[:, filled] = kept
                return torch.from_numpy(dense)
            case _List() | _Tuple():
                return (list if isinstance(node, _List) else tuple)(map(self.value, node.items))
            case _Dict():
                return {key: self.value(item) for key, item in node.items}
        return node

    def array(self, node: _Array) -> np.ndarray:
        dtype = np.dtype(node.dtype)
        size = self.reserve(math.prod(node.shape) * dtype.itemsize)
        return (
            np.frombuffer(self.stream.read(size), dtype.newbyteorder("<")).reshape(node.shape).astype(dtype)
        )

    def reserve(self, size: int) -> int:
        self.used += size
        if size < 0 or self.used > MOST_ARRAY_BYTES:
            raise ValueError(f"its arrays would take more than {MOST_ARRAY_BYTES // 10**6} MB")
        return size
