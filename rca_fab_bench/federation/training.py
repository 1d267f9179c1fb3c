"""Mini-batch SGD with cross-entropy on one client's records (the paper's section 2.3)."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from rca_fab_bench.errors import MethodError, whole_number
from rca_fab_bench.federation.arrays import row_picker
from rca_fab_bench.federation.hardware import at_full_speed
from rca_fab_bench.federation.models import logits
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.sparse_sgd import SparseClient
from rca_fab_bench.federation.views import Client, Party

Model = TypeVar("Model", Tensor, nn.Module)
Batches = Iterable[tuple[Any, Tensor]]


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
    x: Any = None,
) -> Model:
    """A trained copy of `model`: softmax weights [classes, features], or any `nn.Module` that gives logits.

    Each step's gradient gains `proximal × (weights − model)` and `correction`, which for a module maps
    parameter names to tensors. `x` [records, ...] replaces the client's features. For a module it may be a tuple
    or a dict of such tensors, which become its arguments.
    """
    epochs = whole_number("epochs", epochs, 1, 10**6)
    batch_size = whole_number("batch_size", batch_size, 1, 10**18)
    if x is None and isinstance(client, SparseClient) and client.can_skip_zeros(model):
        pull = steady_pull(model, proximal, correction)  # type: ignore[arg-type]
        return client.softmax_sgd(model, client.shuffles(epochs), batch_size, lr, proximal, pull)  # type: ignore[arg-type,return-value]
    x = client.x if x is None else x
    for column in x.values() if isinstance(x, Mapping) else x if isinstance(x, tuple | list) else [x]:
        if len(column) != client.n_records:
            raise MethodError(f"x has {len(column)} rows for {client.n_records} records")
    if isinstance(model, Tensor) and list(model.shape) != (expected := [client.n_classes, x.shape[-1]]):
        raise MethodError(f"softmax weights must be {expected}, not {list(model.shape)}")
    order = client.shuffles(epochs)
    if client.sgd:
        return client.sgd(model, order, client.y, x, correction, batch_size, lr=lr, proximal=proximal)
    pick, y = row_picker(x), client.y
    if isinstance(model, Tensor):
        y = one_hot(y, client.n_classes).to(model.dtype)
    batches = ((pick(rows), y.index_select(0, rows)) for epoch in order for rows in epoch.split(batch_size))
    train: Any = _softmax_sgd if isinstance(model, Tensor) else _module_sgd
    return train(model, batches, lr, proximal, correction)


def descend(
    parameters: Mapping[str, Tensor],
    losses: Iterator[Tensor],
    lr: float,
    proximal: float,
    corrections: Mapping[str, Tensor],
) -> None:
    """One step, in place, for each of `losses`."""
    tensors = list(parameters.values())
    pulls = [steady_pull(start, proximal, corrections.get(name)) for name, start in parameters.items()]
    with torch.enable_grad():
        for loss in losses:
            gradients = torch.autograd.grad(loss, tensors, allow_unused=True)
            with torch.no_grad():
                for tensor, gradient, pull in zip(tensors, gradients, pulls, strict=True):
                    if pull is not None:
                        tensor.mul_(1 - lr * proximal).add_(pull, alpha=lr)
                    if gradient is not None:
                        tensor.add_(gradient, alpha=-lr)


def steady_pull(start: Tensor, proximal: float, correction: Tensor | None = None) -> Tensor | None:
    """The part of the negative gradient that is the same at every step."""
    if correction is None:
        return proximal * start.detach() if proximal else None
    return proximal * start.detach() - correction.to(start.device)


def _softmax_sgd(
    start: Tensor, batches: Batches, lr: float, proximal: float, correction: Tensor | None
) -> Tensor:
    weights, pull = start.detach().clone(), steady_pull(start, proximal, correction)
    with torch.no_grad():
        for x, targets in batches:
            x = x.to(weights.dtype)
            errors = torch.mm(x, weights.T).softmax(1).sub_(targets)
            if pull is not None:
                weights.mul_(1 - lr * proximal).add_(pull, alpha=lr)
            if x.is_sparse:
                rows, columns = x.indices()
                weights.index_add_(1, columns, errors[rows].T * x.values(), alpha=-lr / len(targets))
            else:
                weights.addmm_(errors.T, x, alpha=-lr / len(targets))
    return weights


def _module_sgd(
    start: nn.Module, batches: Batches, lr: float, proximal: float, corrections: Mapping[str, Tensor] | None
) -> nn.Module:
    [module] = pack(start, lenient=True).unpack()
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise MethodError("the module has no parameter to train")
    with at_full_speed(module.train(), next(module.parameters()).device) as device, ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                hooks.enter_context(layer.register_forward_pre_hook(_normalize_a_lone_record))
        parameters = {name: each for name, each in module.named_parameters() if each.requires_grad}
        losses = (cross_entropy(logits(module, x, device), y.to(device)) for x, y in batches)
        descend(parameters, losses, lr, proximal, corrections or {})
    return module.train(start.training)


def _normalize_a_lone_record(layer: nn.Module, inputs: tuple[Tensor]) -> None:
    """One value for each channel has no variance, so the running statistics stand in."""
    layer.training = inputs[0].numel() > inputs[0].shape[1]
