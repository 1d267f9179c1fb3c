"""Mini-batch SGD with cross-entropy on one client's records (the paper's section 2.3).

Each loop is written once, for any number of models. Under `@batched`, `_Unbatched` hands it all the clients,
seeds and settings as plain leading axes, so that its many small steps do not each pay for `torch.vmap`.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.networks import Architecture
from rca_fab_bench.federation.views import Client, Party

Model = TypeVar("Model", Tensor, nn.Module)

# The most elements gathered into batch order at a time, so that they are still in cache when used.
GATHER_ELEMENTS = 262_144


def initial_weights(fed: Party) -> Tensor:
    """The paper's starting point for the softmax model: N(0, 0.01²) [classes, features]. A client may call it too."""
    return 0.01 * fed.normal(fed.n_classes, fed.n_features)


def local_sgd(
    client: Client,
    model: Model,
    *,
    epochs: int,
    lr: float = 0.5,
    batch_size: int = 32,
    proximal: float = 0.0,
    correction: Tensor | Mapping[str, Tensor] | None = None,
    x: Tensor | None = None,
) -> Model:
    """A trained copy of `model`: softmax weights [classes, features], or any `nn.Module` that gives logits.

    Each step's gradient gains `proximal × (weights − model)` and `correction`, which for a module maps
    parameter names to tensors. `x` [records, ...] replaces the client's features.
    """
    if not (isinstance(epochs, int) and isinstance(batch_size, int) and epochs >= 1 and batch_size >= 1):
        raise MethodError(
            f"epochs and batch_size must be whole numbers from 1 up, not {epochs} and {batch_size}"
        )
    x = client.x if x is None else x
    if len(x) != client.n_records:
        raise MethodError(f"x has {len(x)} rows for {client.n_records} records")
    data = (client.shuffles(epochs), client.y, x)
    rule: dict[str, Any] = {"lr": lr, "batch_size": batch_size, "proximal": proximal}
    if isinstance(model, Tensor):
        if model.shape != (client.n_classes, x.shape[-1]):
            raise MethodError(
                f"softmax weights must be [{client.n_classes}, {x.shape[-1]}], not {list(model.shape)}"
            )
        corrections = [] if correction is None else [correction]
        return _Unbatched.apply(functools.partial(_softmax_sgd, **rule), *data, model, *corrections)[0]
    architecture = Architecture(model)
    named: Mapping[str, Tensor] = correction or {}  # type: ignore[assignment]
    loop = functools.partial(_module_sgd, architecture, list(named), **rule)
    return architecture.build(
        _Unbatched.apply(loop, *data, *architecture.tensors, *named.values()), client.under_vmap
    )


class _Unbatched(torch.autograd.Function):
    """`loop(*tensors)` with each level of vmap as a leading axis, of length 1 for a tensor that is shared."""

    @staticmethod
    def forward(loop: Callable[..., tuple[Tensor, ...]], *tensors: Tensor) -> tuple[Tensor, ...]:
        return loop(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], loop: Any, *tensors: Tensor) -> Any:
        exposed = [
            t[None] if dim is None else t.movedim(dim, 0) for t, dim in zip(tensors, in_dims[1:], strict=True)
        ]
        outputs = _Unbatched.apply(loop, *exposed)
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

    def restore(self, tensor: Tensor) -> Tensor:
        """The inverse of `per_model`."""
        return tensor.detach().view((*self.leading, *tensor.shape[2:]))

    def features(self) -> Iterator[Tensor]:
        """Each step's records [datasets, batch, ...]."""
        span = max(1, GATHER_ELEMENTS // (self.datasets * self.sizes[0] * self._x.shape[1:].numel()))
        groups = [self.sizes[start : start + span] for start in range(0, len(self.sizes), span)]
        for sizes, rows in zip(groups, self._rows.split([sum(g) for g in groups], 1), strict=True):
            x = self._x.index_select(0, rows.flatten()).view(self.datasets, -1, *self._x.shape[1:])
            yield from x.split_with_sizes(sizes, 1) if span > 1 else (x,)


def _softmax_sgd(
    order: Tensor, y: Tensor, x: Tensor, *tensors: Tensor, lr: float, batch_size: int, proximal: float
) -> tuple[Tensor, ...]:
    steps = _Steps(order, y, x, tensors, batch_size)
    models, *correction = map(steps.per_model, tensors)
    datasets, sharing, classes, width = models.shape
    # Models that share records stack their classes, and one matrix product serves them all.
    weights = models.view(datasets, sharing * classes, width)
    pull = _pull(models, proximal, *correction)
    # One-hot labels. Comparing floats straight into floats is three times as fast as a scatter.
    column = torch.arange(classes, dtype=torch.float32, device=x.device)[:, None]
    targets = x.new_empty(datasets, 1, classes, steps.labels.shape[1])
    torch.eq(steps.labels[:, None, None].float(), column, out=targets)
    # One buffer for each batch size holds the logits, then the probabilities, then the errors.
    buffers = {size: x.new_empty(datasets, sharing, classes, size) for size in set(steps.sizes)}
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
    return (steps.restore(models),)


def _module_sgd(
    architecture: Architecture,
    corrected: list[str],
    order: Tensor,
    y: Tensor,
    x: Tensor,
    *tensors: Tensor,
    lr: float,
    batch_size: int,
    proximal: float,
) -> tuple[Tensor, ...]:
    steps = _Steps(order, y, x, tensors, batch_size)
    copies = [steps.per_model(tensor).flatten(0, 1).detach() for tensor in tensors]
    state = dict(zip(architecture.names, copies, strict=False))
    corrections = dict(zip(corrected, copies[len(state) :], strict=True))
    trained = [
        name for name, trains in zip(architecture.names, architecture.trainable, strict=True) if trains
    ]
    pulls = [_pull(state[name], proximal, corrections.get(name)) for name in trained]
    parameters = [state[name].requires_grad_() for name in trained]
    module = architecture.build([copy[0].detach() for copy in state.values()], under_vmap=False).train()

    def forward(state: dict[str, Tensor], x: Tensor) -> Tensor:
        return torch.func.functional_call(module, state, (x,))

    # A lone model may use dropout, as the harness seeds torch for each client. In a batch it would not repeat.
    forward_all = torch.vmap(forward, randomness="error" if steps.leading else "different")
    for batch, labels, size in zip(
        steps.features(), steps.labels.split(steps.sizes, 1), steps.sizes, strict=True
    ):
        if steps.sharing > 1:
            batch, labels = (t.repeat_interleave(steps.sharing, 0) for t in (batch, labels))
        with torch.enable_grad():
            loss = nn.functional.cross_entropy(forward_all(state, batch).mT, labels, reduction="sum")
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for parameter, gradient, pull in zip(parameters, gradients, pulls, strict=True):
            if pull is not None:
                parameter.mul_(1 - lr * proximal).add_(pull, alpha=lr)
            parameter.sub_(gradient, alpha=lr / size)
    return tuple(steps.restore(t.unflatten(0, (steps.datasets, steps.sharing))) for t in state.values())


def _pull(start: Tensor, proximal: float, correction: Tensor | None = None) -> Tensor | None:
    """The part of the negative gradient that is the same at every step."""
    if correction is None:
        return proximal * start if proximal else None
    return proximal * start - correction
