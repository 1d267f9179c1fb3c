"""A Flower strategy as the server's rule. It runs in this process: no Ray, no server and no network."""

import inspect
import logging
import math
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rca_fab_bench.errors import MethodError, import_extra
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.server import ClientFunction, Federation
from rca_fab_bench.federation.training import Model

Arrays = list[NDArray[Any]]
# From some clients, and the arrays and config that they are sent, to each one's arrays, size and metrics.
Exchange = Callable[[list[int], Arrays, dict[str, Any]], list[tuple[Arrays, int, dict[str, Any]]]]


def run_flower(
    fed: Federation, strategy: Any, train: ClientFunction, model: Model, /, rounds: int = 12, **settings: Any
) -> Model:
    """`model` after `rounds` of a strategy from `flwr.serverapp.strategy` or the classic `flwr.server.strategy`.

    `train(client, model, **settings)` returns the trained model, or that and a dict of metrics. If it has a
    parameter `config`, it gets the strategy's config for the round. A strategy sees single messages, so the
    track is `federated`. Of a module it sees the `state_dict`, without the frozen parameters.
    """
    _silence_flower()
    if not hasattr(strategy, "aggregate_train") and not hasattr(strategy, "aggregate_fit"):
        raise MethodError(f"run_flower needs a Flower strategy, such as FedAvg(), not {strategy!r}")
    _check(strategy, fed.n_clients)

    def exchange(clients: list[int], arrays: Arrays, config: dict[str, Any]) -> list[Any]:
        chosen = fed.select(fed.clients[client] for client in clients)
        extra = {"config": config} if "config" in inspect.signature(train).parameters else {}
        messages = chosen.gather(train, _like(model, arrays), **settings, **extra)
        return [_reply(*pair, arrays, config) for pair in zip(messages, chosen.sizes, strict=True)]

    play = _message_rounds if hasattr(strategy, "aggregate_train") else _classic_rounds
    return _like(model, play(strategy, exchange, model, fed.n_clients, rounds))


def _named(model: Any) -> dict[str, Tensor]:
    if not isinstance(model, nn.Module):
        return {str(place): tensor for place, tensor in enumerate(pack(model).arrays)}
    state = model.state_dict(keep_vars=True)
    return {key: t for key, t in state.items() if t.requires_grad or not isinstance(t, nn.Parameter)}


def _arrays(model: Any) -> Arrays:
    """As floats that NumPy knows, because strategies scale them in place."""
    tensors = [tensor.detach().cpu() for tensor in _named(model).values()]
    return [t.numpy().copy() if t.dtype == torch.float32 else t.double().numpy().copy() for t in tensors]


def _like(model: Any, arrays: Arrays) -> Any:
    """A copy of `model` that holds `arrays`."""
    [copy] = pack(model).unpack()
    shapes = {name: list(tensor.shape) for name, tensor in _named(copy).items()}
    if (given := [list(array.shape) for array in arrays]) != list(shapes.values()):
        raise MethodError(f"the strategy's arrays, such as initial_parameters, must be {shapes}, not {given}")
    for old, new in zip(_named(copy).values(), map(torch.tensor, arrays), strict=True):
        old.detach().copy_(new if old.is_floating_point() else new.double().round())
    return copy


def _reply(message: Any, size: int, sent: Arrays, config: dict[str, Any]) -> tuple[Arrays, int, Any]:
    """A message as a strategy gets it. One that asks for client-side clipping gets what Flower's mods give."""
    trained, metrics = message if isinstance(message, tuple) else (message, {})
    arrays = _arrays(trained)
    metrics = {
        key: value if isinstance(value, str | bytes) else torch.as_tensor(value, dtype=torch.double).tolist()
        for key, value in metrics.items()
    }
    if clip := config.get("clipping_norm"):
        norm = math.hypot(*(np.linalg.norm(new - old) for new, old in zip(arrays, sent, strict=True)))
        scale = clip / max(norm, clip)
        arrays = [np.asarray(old + scale * (new - old)) for new, old in zip(arrays, sent, strict=True)]
        metrics.setdefault("norm_bit", int(scale < 1))
    return arrays, size, metrics


def _silence_flower() -> None:
    """Turn off Flower's telemetry, its update check and its log of every round."""
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
    # The method has imported Flower by now, which read the old value.
    telemetry: Any = import_extra("flwr.supercore.telemetry", "flower")
    telemetry.FLWR_TELEMETRY_ENABLED = "0"
    logging.getLogger("flwr").setLevel(logging.WARNING)


def _check(strategy: Any, count: int) -> None:
    """Refuse a strategy that would wait for ever for more clients, fail obscurely, or never clip."""
    for name in ("min_available_nodes", "min_train_nodes", "min_available_clients", "min_fit_clients"):
        if (least := getattr(strategy, name, 0)) > count:
            raise MethodError(f"the strategy's {name} is {least}, but there are {count} clients")
    kinds = [kind.__name__ for kind in type(strategy).__mro__]
    if "QFedAvg" in kinds and getattr(strategy, "evaluate_fn", True) is None:
        raise MethodError("the classic QFedAvg needs an evaluate_fn, from which it takes its loss")
    if "DPFedAvgFixed" in kinds:
        raise MethodError(f"Flower has deprecated {kinds[0]}: use one of its DifferentialPrivacy wrappers")
    if hasattr(strategy, "strategy"):
        _check(strategy.strategy, count)


def _message_rounds(strategy: Any, exchange: Exchange, model: Any, count: int, rounds: int) -> Arrays:
    from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.supercore.task_identity import TaskIdentity

    # A message carries these, which Flower's own runtime would have set.
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    names, grid = list(_named(model)), SimpleNamespace(get_node_ids=lambda: list(range(count)))

    def record(arrays: Arrays) -> ArrayRecord:
        return ArrayRecord({name: Array(array) for name, array in zip(names, arrays, strict=True)})

    current, config = record(_arrays(model)), ConfigRecord()
    for number in range(1, rounds + 1):
        requests = strategy.configure_train(number, current, config, grid)
        if not (by_client := {request.metadata.dst_node_id: request for request in requests}):
            continue
        content, clients = _same_for_all([each.content for each in by_client.values()]), sorted(by_client)
        [(key, sent)], replies = content.array_records.items(), []
        told = {name: value for each in content.config_records.values() for name, value in each.items()}
        trained = exchange(clients, [sent[name].numpy() for name in names], told)
        for client, (arrays, size, metrics) in zip(clients, trained, strict=True):
            # A MetricRecord holds only numbers.
            texts = {k: metrics.pop(k) for k in list(metrics) if isinstance(metrics[k], str | bytes)}
            numbers = MetricRecord({"num-examples": size, **metrics})
            reply = RecordDict({key: record(arrays), "metrics": numbers, "texts": ConfigRecord(texts)})
            replies.append(Message(reply, reply_to=by_client[client]))
        current = strategy.aggregate_train(number, replies)[0] or current
    return [current[name].numpy() for name in names]


def _classic_rounds(strategy: Any, exchange: Exchange, model: Any, count: int, rounds: int) -> Arrays:
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server import SimpleClientManager

    manager: Any = SimpleClientManager()
    for client in range(count):
        manager.register(SimpleNamespace(cid=str(client), node_id=client, properties={}))
    current = strategy.initialize_parameters(manager) or ndarrays_to_parameters(_arrays(model))
    for number in range(1, rounds + 1):
        requests = sorted(strategy.configure_fit(number, current, manager), key=lambda pair: pair[0].node_id)
        if not requests:
            continue
        sent, clients = _same_for_all([each for _, each in requests]), [each.node_id for each, _ in requests]
        trained = exchange(clients, parameters_to_ndarrays(sent.parameters), dict(sent.config))
        results = [
            (proxy, FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), size, metrics))
            for (proxy, _), (arrays, size, metrics) in zip(requests, trained, strict=True)
        ]
        current = strategy.aggregate_fit(number, results, [])[0] or current
    return parameters_to_ndarrays(current)


def _same_for_all(requests: list[Any]) -> Any:
    if any(request is not requests[0] and request != requests[0] for request in requests):
        raise MethodError("the strategy sends its clients different messages, and run_flower only broadcasts")
    return requests[0]
