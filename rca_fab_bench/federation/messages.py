"""Whatever passes between server and client, taken apart into tensors and a hashable layout, and sized."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.networks import Architecture
from rca_fab_bench.privacy.mechanism import Outer, Part

# (kind, detail, *the children's layouts)
Layout = tuple[Any, ...]

NUMBER_BYTES = 4


def flatten(tree: Any, parts: list[Any], averaged: bool = False) -> Layout:
    """Append the tensors of `tree` to `parts` and return the rest. An `averaged` tree is all numbers."""
    if isinstance(tree, Tensor):
        parts.append(tree.detach() if tree.requires_grad else tree)
        return ("tensor", tree.shape)
    if isinstance(tree, Outer):
        if not all(isinstance(factor, Tensor) and factor.ndim == 1 for factor in tree):
            raise MethodError("Outer takes two one-dimensional tensors")
        left, right = (factor.detach() for factor in tree)
        parts.append(Outer(left, right) if averaged else torch.outer(left, right))
        return ("tensor", (len(left), len(right)))
    if isinstance(tree, tuple | list):
        return ("sequence", type(tree), *[flatten(item, parts, averaged) for item in tree])
    if isinstance(tree, dict):
        return ("dict", tuple(tree), *[flatten(item, parts, averaged) for item in tree.values()])
    if isinstance(tree, np.ndarray | np.generic) and tree.dtype.kind in "biuf":
        parts.append(torch.from_numpy(np.array(tree)))
        return ("array", tree.shape)
    if isinstance(tree, nn.Module):
        architecture = Architecture(tree)
        return ("module", architecture, *[flatten(tensor, parts) for tensor in architecture.tensors])
    if averaged and isinstance(tree, int | float):
        return flatten(torch.tensor(float(tree)), parts)
    if tree is None or (not averaged and isinstance(tree, int | float | str)):
        return ("constant", (type(tree), tree))
    if averaged:
        raise MethodError(f"a mean needs numbers, arrays or modules, not {type(tree).__name__}")
    return ("pickle", cloudpickle.dumps(tree))


def unflatten(layout: Layout, tensors: Iterator[Tensor], under_vmap: bool = False) -> Any:
    """The inverse of `flatten`."""
    kind, detail = layout[:2]
    if kind == "tensor" or (kind == "array" and under_vmap):
        return next(tensors)
    if kind == "array":
        return next(tensors).cpu().numpy()
    if kind == "constant":
        return detail[1]
    if kind == "pickle":
        return pickle.loads(detail)
    children = [unflatten(child, tensors, under_vmap) for child in layout[2:]]
    if kind == "dict":
        return dict(zip(detail, children, strict=True))
    if kind == "module":
        return detail.build(children, under_vmap)
    return detail(*children) if hasattr(detail, "_fields") else detail(children)


def nodes(layout: Layout) -> Iterator[Layout]:
    """A layout and all those inside it."""
    yield layout
    for child in layout[2:]:
        yield from nodes(child)


def tensor_bytes(parts: Sequence[Part], batch_axes: int = 0) -> int:
    """The dense size of one message's tensors."""
    return sum(
        part.left.shape[-1] * part.right.shape[-1] * part.left.element_size()
        if isinstance(part, Outer)
        else part.shape[batch_axes:].numel() * part.element_size()
        for part in parts
    )


def other_bytes(layout: Layout) -> int:
    """The size of a message's numbers, strings and pickled objects."""
    size = 0
    for kind, detail, *_ in nodes(layout):
        if kind == "pickle":
            size += len(detail)
        elif kind == "constant" and detail[1] is not None:
            size += len(detail[1].encode()) if isinstance(detail[1], str) else NUMBER_BYTES
    return size
