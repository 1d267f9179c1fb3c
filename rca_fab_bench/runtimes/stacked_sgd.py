"""`local_sgd` under vmap, for all the models of a block at once.

`_Unbatched` hands the loops each level of vmap as a plain leading axis, so that their many small steps do not each
pay for `torch.vmap`.
"""

import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.training import descend, steady_pull

# The most elements gathered into batch order at a time, so that they are still in cache when used.
GATHER_ELEMENTS = 262_144


def stacked_sgd(
    model: Any, order: Tensor, y: Tensor, x: Tensor, correction: Any, batch_size: int, **rule: Any
) -> Any:
    """What the plain loops of `local_sgd` give. A module here has no tensors but the parameters that it trains."""
    if isinstance(model, Tensor):
        loop, corrections = (
            functools.partial(_softmax_sgd, **rule),
            [] if correction is None else [correction],
        )
        return _Unbatched.apply(loop, batch_size, order, y, x, model, *corrections)[0]
    parcel, named = pack(model), correction or {}
    if parcel.digests:
        raise RuntimeError("frozen tensors and buffers are for the loop")
    [template] = parcel.unpack(torch.empty(array.shape, dtype=array.dtype) for array in parcel.arrays)
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    in_order = [names[id(array)] for array in parcel.arrays]
    loop = functools.partial(_module_sgd, template.train(), in_order, list(named), **rule)
    trained = _Unbatched.apply(loop, batch_size, order, y, x, *parcel.arrays, *named.values())
    return parcel.unpack(trained, under_vmap=True)[0]


class _Unbatched(torch.autograd.Function):
    """Runs `loop` with each level of vmap as a leading axis, of length 1 for a tensor that is shared."""

    @staticmethod
    def forward(loop: Any, batch_size: int, order: Tensor, y: Tensor, x: Tensor, *tensors: Tensor) -> Any:
        steps = _Steps(order, y, x, tensors, batch_size)
        trained = loop(steps, *map(steps.per_model, tensors))
        return tuple(tensor.detach().view((*steps.leading, *tensor.shape[2:])) for tensor in trained)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, loop: Any, batch_size: int, *tensors: Tensor) -> Any:
        pairs = zip(tensors, in_dims[2:], strict=True)
        exposed = [tensor[None] if dim is None else tensor.movedim(dim, 0) for tensor, dim in pairs]
        outputs = _Unbatched.apply(loop, batch_size, *exposed)
        return outputs, (0,) * len(outputs)


# torch looks this signature up at every call, and would otherwise work it out anew.
_Unbatched.forward.__signature__ = inspect.signature(_Unbatched.forward)  # type: ignore[attr-defined]


class _Steps:
    """The mini-batches of many models, where models next to each other may share their records.

    `order` is [..., epochs, records], `y` [..., records] and `x` [..., records, ...]. The leading axes are
    split into `datasets` distinct ones, each used by `sharing` models.
    """

    def __init__(
        self, order: Tensor, y: Tensor, x: Tensor, tensors: tuple[Tensor, ...], batch_size: int
    ) -> None:
        axes = y.ndim - 1
        own = [max(sizes) for sizes in zip(*(t.shape[:axes] for t in (order, y, x)), strict=True)]
        self.leading = [max(sizes) for sizes in zip(own, *(t.shape[:axes] for t in tensors), strict=True)]
        last = max((axis + 1 for axis in range(axes) if own[axis] > 1), default=0)
        own[:last] = self.leading[:last]
        self.datasets = math.prod(own)
        self.sharing = math.prod(self.leading) // self.datasets
        epochs, records = order.shape[-2:]
        order, y, x = (
            t.expand(*own, *t.shape[axes:]).reshape(self.datasets, *t.shape[axes:]) for t in (order, y, x)
        )
        self.labels = y.gather(1, order.flatten(1))
        self.sizes = [min(batch_size, records - start) for start in range(0, records, batch_size)] * epochs
        self._x = x.flatten(0, 1)
        self._rows = order.flatten(1) + records * torch.arange(self.datasets, device=x.device)[:, None]

    def per_model(self, tensor: Tensor) -> Tensor:
        """A copy of `tensor` for each model [datasets, sharing, ...]."""
        shape = tensor.shape[len(self.leading) :]
        copy = tensor.detach().expand((*self.leading, *shape)).clone(memory_format=torch.contiguous_format)
        return copy.view(self.datasets, self.sharing, *shape)

    def features(self) -> Iterator[Tensor]:
        """Each step's records [datasets, batch, ...]."""
        span = max(1, GATHER_ELEMENTS // (self.datasets * self.sizes[0] * self._x.shape[1:].numel()))
        groups = [self.sizes[start : start + span] for start in range(0, len(self.sizes), span)]
        for sizes, rows in zip(groups, self._rows.split([sum(g) for g in groups], 1), strict=True):
            x = self._x.index_select(0, rows.flatten()).view(self.datasets, -1, *self._x.shape[1:])
            yield from x.split_with_sizes(sizes, 1) if span > 1 else (x,)


def _softmax_sgd(steps: _Steps, models: Tensor, *correction: Tensor, lr: float, proximal: float) -> Any:
    datasets, sharing, classes, width = models.shape
    # Models that share records stack their classes, and one matrix product serves them all.
    weights = models.view(datasets, sharing * classes, width)
    pull = steady_pull(models, proximal, *correction)
    # One-hot labels. Comparing floats straight into floats is three times as fast as a scatter.
    column = torch.arange(classes, dtype=torch.float32, device=models.device)[:, None]
    targets = models.new_empty(datasets, 1, classes, steps.labels.shape[1])
    torch.eq(steps.labels[:, None, None].float(), column, out=targets)
    # One buffer for each batch size holds the logits, then the probabilities, then the errors.
    buffers = {size: models.new_empty(datasets, sharing, classes, size) for size in set(steps.sizes)}
    views = {size: (buffer, buffer.view(datasets, -1, size)) for size, buffer in buffers.items()}
    with torch.inference_mode():
        for batch, target, size in zip(
            steps.features(), targets.split(steps.sizes, 3), steps.sizes, strict=True
        ):
            by_model, stacked = views[size]
            torch.bmm(weights, batch.mT, out=stacked)
            torch.softmax(by_model, 2, out=by_model).sub_(target)
            weights.baddbmm_(stacked, batch, beta=1 - lr * proximal, alpha=-lr / size)
            if pull is not None:
                models.add_(pull, alpha=lr)
    return [models]


def _module_sgd(
    template: nn.Module, names: list[str], corrected: list[str], steps: _Steps, *tensors: Tensor, **rule: Any
) -> list[Tensor]:
    copies = [tensor.flatten(0, 1).detach() for tensor in tensors]
    parameters = {name: copy.requires_grad_() for name, copy in zip(names, copies, strict=False)}
    corrections = dict(zip(corrected, copies[len(names) :], strict=True))
    forward = torch.vmap(lambda own, batch: torch.func.functional_call(template, own, (batch,)))

    def losses() -> Iterator[Tensor]:
        for batch, labels in zip(steps.features(), steps.labels.split(steps.sizes, 1), strict=True):
            if steps.sharing > 1:
                batch, labels = (t.repeat_interleave(steps.sharing, 0) for t in (batch, labels))
            yield cross_entropy(forward(parameters, batch).mT, labels, reduction="sum") / labels.shape[1]

    descend(parameters, losses(), corrections=corrections, **rule)
    return list(tensors[: len(names)])  # The steps were taken in place.
