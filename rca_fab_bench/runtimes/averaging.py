"""The mean of one call's messages, plain or private, built up as they come."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation import arrays
from rca_fab_bench.federation.parcels import NOTE, Parcel
from rca_fab_bench.privacy.clipping import Outer, Part, clipped_sum, factors
from rca_fab_bench.privacy.release import Release, standard_normals

# Private messages wait until they are this many or have this many bytes, and are then clipped together.
MOST_WAITING = 1_000
MOST_WAITING_BYTES = 4_000_000
_WIDE = (torch.float64, torch.int64, torch.int32)  # float32 would round these


class Mean:
    """`weights` has one for each unit that will send. `known` has the digests of what the server holds itself.

    A module's frozen tensors and buffers are set aside, and come back bit for bit unless a client changed them.
    """

    def __init__(self, release: Release | None, weights: NDArray[np.float64], known: set[Hashable]) -> None:
        self.release, self.weights, self._known = release, weights, known
        self._clipped = np.zeros(len(weights), bool)
        self._first: tuple[int, Parcel] | None = None
        self._aside: dict[int, int] = {}
        self._changes: dict[int, Tensor] = {}
        self._waiting: dict[int, list[Part]] = {}
        self._sparse: list[list[Tensor]] = []
        self._sparse_bytes = 0
        self.sums: list[Tensor] = []

    def admit(self, sender: int, message: Parcel) -> Parcel:
        """Refuse a message whose form is not that of the first, and return the first."""
        if self._first is None:
            if not message.arrays:
                raise MethodError("the client function returned nothing to average")
            self._first = sender, message
            self._aside = {i: d for i, d in message.digests.items() if not self.release or d in self._known}
        number, first = self._first
        # Whether a buffer gets noise must not depend on who changed it.
        differs = message.form != first.form and (self.release or _but_notes(message) != _but_notes(first))
        if differs or (self.release and self._changed(message)):
            raise MethodError(
                "a mean needs messages of one form, with the same keys, shapes and attributes, but "
                f"number {number} returned {_described(first)} and number {sender} {_described(message)}"
            )
        return first

    def add(self, place: int, sender: int, message: Parcel) -> None:
        """Take in the message of the unit at `place`."""
        first, weight = self.admit(sender, message), self.weights[place]
        for position in self._changed(message):
            new, old = numbers([message.arrays[position], first.arrays[position]])
            change = weight * (new - old).where(new != old, 0)
            self._changes[position] = self._changes.get(position, 0) + change
        parts = numbers([each for position, each in enumerate(message.arrays) if position not in self._aside])
        if not self.release:
            terms = [torch.outer(*map(Tensor.to_dense, p)) if isinstance(p, Outer) else p for p in parts]
            refuse_unusable([*terms, *self._changes.values()], sender)
            terms = [term * weight for term in terms]
            if not any(term.is_sparse for term in terms):
                return self.add_sums([], terms, [])
            # Adding to a sparse sum takes as long as the sum is large, so terms wait until they are as large.
            self._sparse.append(terms)
            self._sparse_bytes += sum(map(arrays.size, terms))
            if self._sparse_bytes >= max(8 * MOST_WAITING_BYTES, sum(map(arrays.size, self.sums))):
                self._add_sparse()
            return None
        self._waiting[place] = parts
        stored = sum(map(arrays.size, factors(parts)))
        if len(self._waiting) >= MOST_WAITING or len(self._waiting) * stored >= MOST_WAITING_BYTES:
            self._clip_waiting()

    def add_sums(self, places: Any, sums: Sequence[Tensor], clipped: Any) -> None:
        """Take in the weighted sums of the units at `places`, and which of those were clipped."""
        self.sums = [a.add_(b) for a, b in zip(self.sums, sums, strict=True)] if self.sums else list(sums)
        if self.release:
            self._clipped[places] = clipped

    @property
    def clipped_fraction(self) -> float:
        """It has no noise, so it must never reach a method."""
        return int(np.count_nonzero(self._clipped)) / len(self._clipped)

    def close(self, key: Callable[[str], int], normals: Sequence[Tensor] = ()) -> Any:
        """The mean, in the form that was sent. With an adaptive clip, also the noisy count that it needs.

        `normals` are the standard normals of the stream `key("noise")`, if they have been drawn already.
        """
        self._clip_waiting()
        self._add_sparse()
        assert self._first
        release, first = self.release, self._first[1]
        means = iter(self.sums)
        if release and self.sums:
            means = iter(
                release.noisy_mean(self.sums, lambda: normals or standard_normals(key("noise"), self.sums))
            )
        contents = []
        for position, sent in enumerate(first.arrays):
            if position not in self._aside:
                contents.append(arrays.like(next(means) if release else _as_precise(next(means), sent), sent))
            elif position in self._changes:
                contents.append(arrays.like(numbers([sent])[0] + self._changes[position], sent))
            else:
                contents.append(arrays.copy(sent))
        [mean] = first.unpack(contents)
        if release and release.count_share:
            return mean, release.noisy_unclipped_fraction(self.weights, self._clipped, key)
        return mean

    def _changed(self, message: Parcel) -> list[int]:
        return [position for position, digest in self._aside.items() if message.digests[position] != digest]

    def _add_sparse(self) -> None:
        if self._sparse:
            self.sums = list(map(_total, zip(*self._sparse, *filter(None, [self.sums]), strict=True)))
        self._sparse, self._sparse_bytes = [], 0

    def _clip_waiting(self) -> None:
        if self.release and any(self._waiting.values()):
            places = list(self._waiting)
            stacked = list(map(_stacked, zip(*self._waiting.values(), strict=True)))
            device = factors(stacked)[0].device
            weights, clip = torch.from_numpy(self.weights[places]).to(device), torch.tensor(self.release.clip)
            stacked = self.release.precise(stacked)
            sums, clipped = clipped_sum(stacked, weights, clip, self.release.gaussian.nonnegative)
            self.add_sums(places, sums, clipped.cpu().numpy())
        self._waiting = {}


def numbers(sent: Sequence[Any]) -> list[Any]:
    """Arrays as the float tensors that their mean is taken in."""
    return [Outer(*(_floats(f).float() for f in a)) if isinstance(a, Outer) else _floats(a) for a in sent]


def _floats(array: Any) -> Tensor:
    tensor = arrays.as_tensor(array)
    return tensor.double() if tensor.dtype in _WIDE else tensor.float()


def refuse_unusable(tensors: Sequence[Tensor], sender: int) -> None:
    """−∞ may stand for a mask or for the logarithm of zero."""
    for tensor in tensors:
        values = tensor.values() if tensor.is_sparse else tensor
        if values.is_floating_point() and values.numel() and not values.max().item() < math.inf:
            raise MethodError(f"client {sender} returned NaN or infinity; is a step too large?")


def _as_precise(mean: Tensor, sent: Any) -> Tensor:
    """A plain mean at the precision that was sent. That of equal integers is exactly that integer."""
    mean = mean.coalesce() if mean.is_sparse else mean
    if isinstance(sent, Outer) or getattr(sent, "is_quantized", False):
        return mean
    dtype = sent.dtype if isinstance(sent, Tensor) else arrays.as_tensor(sent).dtype
    if dtype.is_floating_point or mean.is_sparse:
        return mean.to(dtype) if dtype.is_floating_point else mean
    whole = mean.round()
    return whole.where(torch.isclose(mean, whole, 8 * torch.finfo(mean.dtype).eps, 0), mean)


def _total(terms: Sequence[Tensor]) -> Tensor:
    if not terms[0].is_sparse:
        return torch.stack(list(terms)).sum(0)
    indices, values = torch.cat([t._indices() for t in terms], 1), torch.cat([t._values() for t in terms])
    return torch.sparse_coo_tensor(indices, values, terms[0].shape, check_invariants=False).coalesce()


def _stacked(parts: Sequence[Any]) -> Part:
    if isinstance(parts[0], Outer):
        return Outer(*map(_stacked, zip(*parts, strict=True)))  # type: ignore[arg-type]
    stacked = torch.stack(list(parts))
    return stacked.coalesce() if stacked.is_sparse else stacked


def _but_notes(message: Parcel) -> list[tuple[Any, ...]]:
    return [token for token in message.form if token[1] is not NOTE]


def _described(message: Parcel) -> str:
    keys = [each for each in message.shared() if isinstance(each, str)]
    return f"{[list(array.shape) for array in message.arrays]}" + (f" under {keys[:8]}" if keys else "")
