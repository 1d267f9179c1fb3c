"""Carrying out many runs at once.

Each run's server code is ordinary Python in a greenlet of its own. A call that can be batched parks it; once all are
parked, their calls are served together. Any other call is served on the spot, so that run ends before the next starts.
Client code runs outside the greenlet, so the server cannot even catch its exceptions.
"""

import gc
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from greenlet import getcurrent, greenlet

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation import hardware
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.models import with_offset
from rca_fab_bench.federation.server import Call, Checkpoint, Federation, Link, LocalModels, Personalised
from rca_fab_bench.runtimes import batched, loop, sparse_records
from rca_fab_bench.runtimes.limit import enforce_limit
from rca_fab_bench.runtimes.run import Run, seed_global_generators


def execute(runs: Sequence[Run]) -> None:
    """Run the methods to their end, filling in each run's `models` and `ledger`."""
    servers = {run: greenlet(_server) for run in runs}
    with hardware.one_thread(), _generators_restored(), torch.enable_grad():
        gc.freeze()  # Copies bring on many collections, which need not search torch's own objects.
        try:
            replies: list[tuple[Run, Any]] = [(run, run) for run in runs]
            while replies:
                parked = [
                    (run, call) for run, reply in replies if (call := _advance(run, servers[run], reply))
                ]
                hardware.use_cores(False)
                replies = list(batched.serve(parked))
        finally:
            gc.unfreeze()
            for server in servers.values():
                if server:
                    server.throw()


@contextmanager
def _generators_restored() -> Iterator[None]:
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


def _server(run: Run) -> Any:
    scheduler: Any = getcurrent().parent

    def switch(request: Call | Checkpoint) -> Any:
        if getcurrent() is scheduler:
            raise MethodError("a model cannot make a call while it predicts")
        if torch.is_grad_enabled():
            return scheduler.switch(request)
        with torch.enable_grad():  # It belongs to the thread, which all greenlets share.
            return scheduler.switch(request)

    def ask(request: Call | Checkpoint) -> Any:
        return run.tap(run, request, switch) if run.tap and isinstance(request, Call) else switch(request)

    with blaming(run.method, run.hint), torch.enable_grad():
        return run.method(
            Federation(run.roster.facts, run.seed, Link(ask, run.code, run.public, run.secret)), **run.params
        )


def _advance(run: Run, server: greenlet, reply: Any) -> Call | None:
    """Resume a server until it ends, or makes a call that can be batched."""
    hardware.use_cores(False)
    seed_global_generators(run.key("server"))
    large = False
    while True:
        request = server.switch(reply)
        if server.dead:
            break
        if isinstance(request, Checkpoint):
            with _generators_restored():
                _hand_over(run, request.model, final=False)
            reply = None
            continue
        enforce_limit(run, request)
        run.functions[getattr(request.function, "__code__", None)] = request.function
        if not run.runtime and batched.takes(run, request):
            return request
        large = request.parcel.size + sum(size for _, size in request.parcel.lasting) >= 4 * hardware.LARGE
        hardware.use_cores(large)
        serve = run.runtime or (sparse_records if sparse_records.takes(run, request) else loop).serve
        reply = serve(run, request)
        seed_global_generators(run.key("server"))
    run.ledger.scored_at_clients = isinstance(request, LocalModels | Personalised)
    enforce_limit(run)
    _hand_over(run, request, final=True)
    run.forget()
    if large:
        gc.collect()  # A module's functions and globals refer to each other.
    return None


def _hand_over(run: Run, model: Any, final: bool) -> None:
    shared, local = [model], None
    if isinstance(model, LocalModels):
        shared, local = [], model
    elif isinstance(model, Personalised):
        shared, local = [model.shared], model.local
    run.models, run.owners = shared, [None] * len(shared)
    if local is not None:
        if not isinstance(local, LocalModels) or local not in run.local_models:
            raise MethodError("The sites' own models must be what fed.local returned in this run.")
        run.models += [with_offset(shared, own) for own in run.local_models[local]]
        run.owners += run.ledger.exchanges[local.call].sites
    if run.observe:
        with blaming(run.method, run.hint), torch.no_grad():
            run.observe(run, final)
