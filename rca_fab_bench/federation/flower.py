"""A Flower strategy as the server's rule. It runs in this process: no Ray, no server and no network."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from numpy.typing import NDArray

from rca_fab_bench.errors import MethodError, import_extra
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.server import ClientFunction, Federation
from rca_fab_bench.federation.training import Model

Arrays = list[NDArray[Any]]
# From the arrays and the config that the clients are sent, to each client's arrays and metrics.
Exchange = Callable[[Arrays, dict[str, Any]], list[tuple[Arrays, dict[str, float]]]]


def run_flower(
    fed: Federation, strategy: Any, train: ClientFunction, model: Model, /, rounds: int = 12, **settings: Any
) -> Model:
    """`model` after `rounds` of a strategy from `flwr.serverapp.strategy` or the classic `flwr.server.strategy`.

    `train(client, model, **settings)` returns the trained model, or that and a dict of metrics. If it has a
    parameter `config`, it gets the strategy's config for the round. A strategy sees single messages, so the
    track is `federated`. All clients train and count in the bytes, even those that the strategy leaves out.
    """
    _silence_flower()
    if not hasattr(strategy, "aggregate_train") and not hasattr(strategy, "aggregate_fit"):
        raise MethodError(f"run_flower needs a Flower strategy, such as FedAvg(), not {strategy!r}")
    _require_clients(strategy, fed.n_clients)
    takes_config = "config" in inspect.signature(train).parameters

    def exchange(arrays: Arrays, config: dict[str, Any]) -> list[tuple[Arrays, dict[str, float]]]:
        messages = fed.gather(
            train, _like(model, arrays), **settings, **({"config": config} if takes_config else {})
        )
        pairs = [message if isinstance(message, tuple) else (message, {}) for message in messages]
        return [
            (_arrays(each), {key: float(value) for key, value in metrics.items()}) for each, metrics in pairs
        ]

    names = list(map(str, range(len(_arrays(model)))))
    play = _message_rounds if hasattr(strategy, "aggregate_train") else _classic_rounds
    return _like(
        model, play(strategy, exchange, dict(zip(names, _arrays(model), strict=True)), fed.sizes, rounds)
    )


def _arrays(model: Any) -> Arrays:
    return [tensor.detach().cpu().numpy().copy() for tensor in pack(model).arrays]


def _like(model: Any, arrays: Arrays) -> Any:
    """A copy of `model` that holds `arrays`."""
    parcel = pack(model)
    return parcel.unpack(torch.tensor(new).to(old) for new, old in zip(arrays, parcel.arrays, strict=True))[0]


def _silence_flower() -> None:
    """Turn off Flower's telemetry, its update check and its log of every round."""
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
    # The method has imported Flower by now, which read the old value.
    telemetry: Any = import_extra("flwr.supercore.telemetry", "flower")
    telemetry.FLWR_TELEMETRY_ENABLED = "0"
    logging.getLogger("flwr").setLevel(logging.WARNING)


def _require_clients(strategy: Any, count: int) -> None:
    """Flower would wait for ever for more clients to connect."""
    for name in ("min_available_nodes", "min_train_nodes", "min_available_clients", "min_fit_clients"):
        if getattr(strategy, name, 0) > count:
            raise MethodError(
                f"the strategy's {name} is {getattr(strategy, name)}, but there are {count} clients"
            )
    if hasattr(strategy, "strategy"):
        _require_clients(strategy.strategy, count)


def _message_rounds(
    strategy: Any, exchange: Exchange, named: Mapping[str, NDArray[Any]], sizes: Sequence[int], rounds: int
) -> Arrays:
    from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.supercore.task_identity import TaskIdentity

    # A message carries these, which Flower's own runtime would have set.
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    def record(arrays: Arrays) -> ArrayRecord:
        return ArrayRecord({name: Array(array) for name, array in zip(named, arrays, strict=True)})

    def unpack(arrays: ArrayRecord) -> Arrays:
        return [arrays[name].numpy() for name in named]

    grid = SimpleNamespace(get_node_ids=lambda: list(range(len(sizes))))
    current, config = record(list(named.values())), ConfigRecord()
    for number in range(1, rounds + 1):
        requests = list(strategy.configure_train(number, current, config, grid))
        if not requests:
            continue
        content = _same_for_all([request.content for request in requests])
        [(key, arrays)] = content.array_records.items()
        trained = exchange(
            unpack(arrays), {k: v for each in content.config_records.values() for k, v in each.items()}
        )
        replies = []
        for request in sorted(requests, key=lambda request: request.metadata.dst_node_id):
            client = request.metadata.dst_node_id
            metrics = MetricRecord({"num-examples": sizes[client], **trained[client][1]})
            replies.append(
                Message(RecordDict({key: record(trained[client][0]), "metrics": metrics}), reply_to=request)
            )
        current = strategy.aggregate_train(number, replies)[0] or current
    return unpack(current)


def _classic_rounds(
    strategy: Any, exchange: Exchange, named: Mapping[str, NDArray[Any]], sizes: Sequence[int], rounds: int
) -> Arrays:
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server import SimpleClientManager

    manager: Any = SimpleClientManager()
    for client in range(len(sizes)):
        manager.register(SimpleNamespace(cid=str(client), node_id=client, properties={}))
    current = strategy.initialize_parameters(manager) or ndarrays_to_parameters(list(named.values()))
    for number in range(1, rounds + 1):
        requests = sorted(strategy.configure_fit(number, current, manager), key=lambda pair: pair[0].node_id)
        if not requests:
            continue
        sent = _same_for_all([instructions for _, instructions in requests])
        trained, results = exchange(parameters_to_ndarrays(sent.parameters), dict(sent.config)), []
        for proxy, _ in requests:
            arrays, metrics = trained[proxy.node_id]
            status, parameters = Status(Code.OK, ""), ndarrays_to_parameters(arrays)
            results.append((proxy, FitRes(status, parameters, sizes[proxy.node_id], {**metrics})))
        current = strategy.aggregate_fit(number, results, [])[0] or current
    return parameters_to_ndarrays(current)


def _same_for_all(requests: list[Any]) -> Any:
    if any(request is not requests[0] and request != requests[0] for request in requests):
        raise MethodError("the strategy sends its clients different messages, and run_flower only broadcasts")
    return requests[0]
