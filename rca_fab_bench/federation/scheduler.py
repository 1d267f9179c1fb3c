"""Carrying out many runs at once.

Each run's server code is ordinary Python in a greenlet of its own. A call to a `@batched` function parks it;
once all are parked, calls of one shape are served together. Any other call is served on the spot.
Client code runs outside the greenlet, so the server cannot even catch its exceptions.
"""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from greenlet import getcurrent, greenlet

from rca_fab_bench.federation.batch import Batch
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.run import Run, seed_global_generators
from rca_fab_bench.federation.server import Call, Federation, LocalModels
from rca_fab_bench.federation.serving import serve
from rca_fab_bench.federation.vmapping import worlds_at_once


def execute(runs: Sequence[Run]) -> None:
    """Run the methods to their end, filling in each run's `models` and `ledger`. All are in memory at once."""
    servers = {run: greenlet(_server) for run in runs}
    with isolated():
        try:
            replies: list[tuple[Run, Any]] = [(run, run) for run in runs]
            while replies:
                parked = [
                    (run, call) for run, reply in replies if (call := _advance(run, servers[run], reply))
                ]
                replies = []
                for batch in _batches(parked):
                    replies += zip(batch.runs, serve(batch), strict=True)
        finally:
            for server in servers.values():
                if server:
                    server.throw()


@contextmanager
def isolated() -> Iterator[None]:
    """Run methods on one thread, and leave the caller's thread count and global generators as they were.

    The steps are too small to gain from threads, and threads that wait on a busy core make them far slower.
    """
    threads, numpy_state, python_state = torch.get_num_threads(), np.random.get_state(), random.getstate()
    torch_state = torch.get_rng_state()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_rng_state(torch_state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _server(run: Run) -> None:
    scheduler: Any = getcurrent().parent

    def ask(call: Call) -> Any:
        grad_enabled = torch.is_grad_enabled()  # It belongs to the thread, which all greenlets share.
        if not grad_enabled:
            torch.set_grad_enabled(True)
        release = scheduler.switch(run.rewrite(call) if run.rewrite else call)
        if not grad_enabled:
            torch.set_grad_enabled(False)
        return run.tap(call, release) if run.tap else release

    with blaming(run.method), torch.enable_grad():
        model = run.method(Federation(run.roster, run.seed, ask), **run.params)
    run.ledger.scored_at_clients = isinstance(model, LocalModels)
    run.models = model._models if isinstance(model, LocalModels) else [model]
    run.states.clear()


def _advance(run: Run, server: greenlet, reply: Any) -> Call | None:
    """Resume a server until it ends or calls a batched function."""
    while True:
        seed_global_generators(run.key("server"))
        call = server.switch(reply)
        if call is None or call.batched:
            return call
        [reply] = serve(Batch([run], [call]))


def _batches(parked: Sequence[tuple[Run, Call]]) -> Iterator[Batch]:
    shapes: dict[Hashable, dict[Hashable, list[tuple[Run, Call]]]] = defaultdict(lambda: defaultdict(list))
    for run, call in parked:
        shapes[_shape(run, call)][run.roster, run.seed, len(run.ledger.exchanges)].append((run, call))
    for worlds in shapes.values():
        for settings in sorted(set(map(len, worlds.values()))):
            pairs = [pair for world in worlds.values() if len(world) == settings for pair in world]
            runs, calls = map(list, zip(*pairs, strict=True))
            step = settings * worlds_at_once(Batch(runs, calls, settings))
            for start in range(0, len(runs), step):
                yield Batch(runs[start : start + step], calls[start : start + step], settings)


def _shape(run: Run, call: Call) -> Hashable:
    """All that calls must share to be served together. They may differ in broadcast, clip and noise."""
    mechanism, roster = call.mechanism, run.roster
    return (
        call.kind,
        call.function,
        call.layout,
        call.settings,
        call.client_weights,
        call.quantile_share,
        (mechanism.unit, mechanism.sample_rate, mechanism.nonnegative)
        if mechanism
        else ("client", 1.0, False),
        tuple([tensor.dtype for tensor in call.tensors]),
        tuple([(k, v.shape, v.dtype) for k, v in run.states.get(0, {}).items() if torch.is_tensor(v)]),
        (roster.sizes, roster.label_names, roster.x.shape[1], roster.x.device),
    )
