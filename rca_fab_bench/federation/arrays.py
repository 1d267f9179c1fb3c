"""The kinds of array that may cross: tensors of any type and layout, NumPy's and SciPy's, and `Outer`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import xxhash
from scipy import sparse
from torch import Tensor

from rca_fab_bench.privacy.clipping import Outer

NUMBER_BYTES = 4
# From this many numbers, copies share their memory until one is written to.
LAZY_NUMBERS = 100_000


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return isinstance(value, Tensor | Outer) or sparse.issparse(value)


def is_plain_tensor(array: Any) -> bool:
    return isinstance(array, Tensor) and array.layout == torch.strided and not array.is_quantized


def is_sparse(array: Any) -> bool:
    return getattr(array, "layout", torch.strided) != torch.strided or sparse.issparse(array)


def as_tensor(array: Any) -> Tensor:
    """The same numbers as a tensor that is dense or in coalesced COO form."""
    if isinstance(array, np.ndarray):
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if sparse.issparse(array):
        in_order = array.format == "csr" and array.ndim == 2 and bool(array.has_canonical_format)
        if in_order:  # For a few rows, SciPy's conversion takes far longer than this.
            cells, coords = array, (np.arange(array.shape[0]).repeat(np.diff(array.indptr)), array.indices)
        else:
            coords = (cells := array.tocoo()).coords
        places = torch.from_numpy(np.stack(coords, dtype=np.int64))
        return torch.sparse_coo_tensor(
            places, cells.data, cells.shape, check_invariants=False, is_coalesced=in_order
        ).coalesce()
    if array.layout != torch.strided:
        return array.detach().to_sparse().coalesce()
    return array.dequantize() if array.is_quantized else array.detach()


def as_scipy(matrix: Tensor) -> Any:
    """A matrix in coalesced COO form as a CSR array."""
    return sparse.csr_array((matrix.values().cpu().numpy(), matrix.indices().cpu().numpy()), matrix.shape)


def like(tensor: Tensor, sent: Any) -> Any:
    """The inverse of `as_tensor`, for the mean of arrays such as `sent`."""
    if isinstance(sent, Tensor) and sent.is_quantized:
        return _quantized(tensor, sent)
    if not isinstance(sent, Tensor | Outer):
        return type(sent)(as_scipy(tensor)) if tensor.is_sparse else tensor.cpu().numpy()
    if not tensor.is_sparse or isinstance(sent, Outer):
        return tensor
    blocks = sent.values().shape[1:3] if sent.layout in (torch.sparse_bsr, torch.sparse_bsc) else None
    return tensor.to_sparse(layout=sent.layout, blocksize=blocks)


def copy(array: Any) -> Any:
    if not isinstance(array, Tensor):
        return array.copy()
    array = array.detach()
    if array.numel() < LAZY_NUMBERS or not is_plain_tensor(array):
        return array.clone()
    # Memory that NumPy owns or can see would change behind torch's back, and a slice would pin its whole base.
    memory = array.untyped_storage()
    owned = memory.resizable() and memory.nbytes() == array.nbytes
    return torch._lazy_clone(array) if owned else array.clone()


def indexed(array: Any) -> Any:
    """The array itself, or the factor of an `Outer` whose cells say which lines of the matrix are filled."""
    if not isinstance(array, Outer):
        return array
    return array.right if array.right.is_sparse else array.left


def size(array: Any) -> int:
    """In bytes. An `Outer` counts as the matrix that it stands for, with a line for each cell of a factor."""
    if isinstance(array, Outer):
        cells = indexed(array)
        line = math.prod(array.shape) // len(cells) * array.left.element_size()
        return as_tensor(cells)._nnz() * (line + 8) if cells.is_sparse else len(cells) * line
    return sum(piece.nbytes for piece in _pieces(array))


def digest(array: Any) -> int:
    found = xxhash.xxh3_128(f"{array.dtype}{tuple(array.shape)}".encode())
    for piece in _pieces(array):
        if isinstance(piece, Tensor):
            # Of a copy, because a tensor that NumPy has seen cannot be copied lazily any more.
            piece = piece.detach().flatten().to("cpu", copy=True).view(torch.uint8).numpy()
        found.update(np.ascontiguousarray(piece).data)
    return found.intdigest()


def row_picker(x: Any) -> Callable[[Tensor], Any]:
    """A function from row numbers to those rows of `x`: a tensor, or a tuple or dict of them."""
    if isinstance(x, Mapping):
        return lambda rows: {name: column[rows] for name, column in x.items()}
    if isinstance(x, tuple | list):
        return lambda rows: tuple(column[rows] for column in x)
    if x.layout == torch.strided:
        return lambda rows: x.index_select(0, rows)
    matrix = as_scipy(as_tensor(x))  # torch would search all of its cells for each batch
    return lambda rows: as_tensor(matrix[rows.cpu().numpy()]).to(x.device)


def _quantized(tensor: Tensor, sent: Tensor) -> Tensor:
    """With scales of its own: those of `sent` might not span it, and may be private."""
    limits = torch.iinfo(sent.dtype)
    zero = (limits.min + limits.max + 1) // 2
    steps = tensor.abs().clamp(min=1e-20) / min(limits.max - zero, 2**23)
    if sent.qscheme() == torch.per_tensor_affine:
        return torch.quantize_per_tensor(tensor, steps.max().item(), zero, sent.dtype)
    axis = sent.q_per_channel_axis()
    scales = steps.movedim(axis, 0)[..., None].flatten(1).amax(1)
    return torch.quantize_per_channel(tensor, scales, torch.full(scales.shape, zero), axis, sent.dtype)


def _pieces(array: Any) -> list[Any]:
    """The dense arrays that one is stored in."""
    if isinstance(array, np.ndarray):
        return [array]
    if not isinstance(array, Tensor):
        cells = array if hasattr(array, "indptr") else array.tocoo()
        return [cells.data, *(cells.coords if cells.format == "coo" else (cells.indices, cells.indptr))]
    if array.is_quantized:
        per_tensor = array.qscheme() == torch.per_tensor_affine
        scales = torch.tensor([array.q_scale()]) if per_tensor else array.q_per_channel_scales().float()
        zeros = torch.tensor([array.q_zero_point()]) if per_tensor else array.q_per_channel_zero_points()
        return [array.int_repr(), scales, zeros.float()]
    if array.layout == torch.strided:
        return [array]
    if array.is_sparse:
        return [array._values(), array._indices()]
    if array.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [array.values(), array.col_indices(), array.crow_indices()]
    return [array.values(), array.row_indices(), array.ccol_indices()]
