"""`local_sgd` for the softmax model on features that are mostly zeros, which it skips."""

import functools
from typing import Any

import numpy as np
import torch
from scipy import sparse

# The kernels behind SciPy's `@` and `[]`. Making a sparse array of each batch would take longer than the whole step.
from scipy.sparse._sparsetools import csc_matvecs, csr_matvecs, csr_row_index
from torch import Tensor

from rca_fab_bench.federation.arrays import is_plain_tensor
from rca_fab_bench.federation.views import Client


class SparseClient(Client):
    """Its features are a copy of some `rows` of a CSR array. They become `x`, perhaps dense, only if that is read."""

    def __init__(self, matrix: Any, rows: slice, dense: bool, *view: Any) -> None:
        super().__init__(*view)
        starts = matrix.indptr[rows.start : rows.stop + 1]
        cells, self._dense = slice(starts[0], starts[-1]), dense
        self._csr = matrix.data[cells].copy(), matrix.indices[cells].copy(), starts - starts[0]
        del self.x

    @functools.cached_property
    def x(self) -> Tensor:  # type: ignore[override]
        matrix = sparse.csr_array(self._csr, (self.n_records, self.n_features))
        return self._facts.tensor(matrix.toarray() if self._dense else matrix)

    def can_skip_zeros(self, model: Any) -> bool:
        """Not once the method has had `x`, which it may have changed. The kernels check no shape themselves."""
        return (
            "x" not in vars(self)
            and self.y.shape == (len(self._csr[2]) - 1,)
            and is_plain_tensor(model)
            and (model.dtype, model.device.type) == (torch.float32, "cpu")
            and model.shape == (self.n_classes, self.n_features)
            and not torch._C._are_functorch_transforms_active()
        )

    def softmax_sgd(
        self, start: Tensor, order: Tensor, batch_size: int, lr: float, proximal: float, pull: Tensor | None
    ) -> Tensor:
        """`start` [classes, features] after a pass in each `order` [epochs, records]."""
        (classes, width), records = start.shape, self.n_records
        weights = start.detach().numpy().T.copy()
        drift = None if pull is None else (lr * pull).detach().float().T.contiguous().numpy()
        one_hot, size = self.one_hot.numpy(), 0
        own_values, own_columns, own_starts = self._csr
        values, columns, starts = map(np.zeros_like, self._csr)  # in an epoch's order
        for rows in order.numpy().astype(starts.dtype):
            csr_row_index(records, rows, own_starts, own_columns, own_values, columns, values)
            np.cumsum(own_starts[rows + 1] - own_starts[rows], out=starts[1:])
            targets = one_hot.take(rows, 0)
            for first in range(0, records, batch_size):
                if size != (size := min(batch_size, records - first)):
                    # One buffer holds the logits, then the probabilities, then the errors.
                    buffer, step = torch.empty(size, classes, dtype=torch.float32), np.float32(-lr / size)
                    errors = buffer.numpy()
                batch = starts[first : first + size + 1], columns, values
                errors.fill(0)
                csr_matvecs(size, width, classes, *batch, weights, errors)  # errors += batch @ weights
                torch.softmax(buffer, 1, out=buffer)
                errors -= targets[first : first + size]
                errors *= step
                if drift is not None:
                    weights *= np.float32(1 - lr * proximal)
                    weights += drift
                csc_matvecs(width, size, classes, *batch, errors, weights)  # weights += batch.T @ errors
        return torch.from_numpy(weights.T.copy())
