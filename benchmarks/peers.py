"""FedAvg in the harness beside pfl, Flower and plain loops, with a check that all reach one model.

    OMP_NUM_THREADS=1 PYTHONPATH=.venv-peers python benchmarks/peers.py

Only training is timed, warm. The peers are handed batch orders and starting weights. The harness draws its own and
keeps its ledger within its time.
"""

import dataclasses
import functools
import os
from pathlib import Path

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

import numpy as np
import torch
from simulators import flower_direct, numpy_loop, pfl_simulator, torch_loop
from simulators.job import Job
from timing import in_turns, show

import rca_fab_bench as rfb
from rca_fab_bench import randomness
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.snapshots import Snapshot
from rca_fab_bench.harness.study import study_experiments
from rca_fab_bench.harness.trials import Experiment, prepare
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute

SUBMITTED = Path(__file__).with_name("submitted.py")
SIMULATORS = {
    "pfl": pfl_simulator,
    "Flower": flower_direct,
    "torch loop": torch_loop,
    "NumPy loop": numpy_loop,
}
OWN_NOISE = ("pfl", "Flower")
# Float32 rounding, which a ReLU that tips the other way can amplify.
TOLERANCE = {1: 1e-3, 4: 2e-2}


def workloads() -> dict[str, tuple[list[Experiment], list[str]]]:
    task, everyone = rfb.load_task("alpha1"), list(SIMULATORS)
    return {
        "The study's 65 runs": (study_experiments(), everyone),
        "One FedAvg run": ([prepare("fedavg", task, seeds=1)], everyone),
        "One run, clipping without noise": (
            [prepare("dp-fedavg", task, {"noise_multiplier": 0}, seeds=1)],
            everyone,
        ),
        "One run, 600 clients": ([prepare("fedavg", rfb.load_task(clients=600), seeds=1)], everyone),
        "A submitted FedAvg variant, 5 seeds": ([prepare(f"{SUBMITTED}:decaying", task)], everyone[2:]),
        "A submitted two-layer network, 5 seeds": (
            [prepare(f"{SUBMITTED}:two_layers", task)],
            ["torch loop"],
        ),
    }


def train(experiments: list[Experiment], rosters: dict[object, Roster]) -> None:
    snapshots = {e: Snapshot(e.method, e.params) for e in experiments}
    fresh = {task: dataclasses.replace(roster) for task, roster in rosters.items()}  # with nothing cached
    execute([Run(snapshots[e].copy(None), {}, fresh[e.task], s) for e in experiments for s in e.seeds])


def arrays(model) -> list[np.ndarray]:
    return [
        tensor.detach().numpy().copy()
        for tensor in ([model] if torch.is_tensor(model) else model.parameters())
    ]


def jobs_and_models(experiment: Experiment, roster: Roster, seed: int) -> list[tuple[Job, list[np.ndarray]]]:
    """A run as jobs that use the harness's random draws, each with the model that the harness reaches."""
    calls = []

    def tap(run, call, ask):
        settings = dict(zip(call.settings, call.parcel.unpack()[2:], strict=True))
        calls.append(([tensor.detach().numpy().copy() for tensor in call.parcel.arrays], settings["lr"]))
        return ask(call)

    run = Run(experiment.method.function, experiment.params, roster, seed, tap=tap)
    execute([run])
    cuts = [] if run.ledger.track == "centralized" else roster.starts[1:-1]
    x, y = np.split(roster.x, cuts), np.split(roster.y, cuts)
    keys = np.array([randomness.bits(randomness.key(seed, "client", t), len(y)) for t in range(len(calls))])
    if run.ledger.track in ("centralized", "local"):
        draws = randomness.bits(keys[0], 25)
        starts = (0.01 * randomness.normal(draws[:, 0], 512)).astype(np.float32).reshape(-1, 8, 64)
        orders = randomness.permutation(draws[:, 1:], len(y[0]))
        return [
            (Job([x[k]], [y[k]], [starts[k]], [[orders[k]]], [0.5]), arrays(run.models[k]))
            for k in range(len(y))
        ]
    orders = [list(map(randomness.permutation, epochs, map(len, y))) for epochs in randomness.bits(keys, 2)]
    job = Job(x, y, calls[0][0], orders, [lr for _, lr in calls])
    if "noise_multiplier" in experiment.params:
        noise = [randomness.normal(randomness.key(seed, "noise", t), 512) for t in range(len(calls))]
        job = dataclasses.replace(
            job,
            noise_multiplier=experiment.params["noise_multiplier"],
            noise=np.array(noise, np.float32).reshape(-1, 8, 64),
        )
    return [(job, arrays(run.models[0]))]


def beside(work: str, experiments: list[Experiment], peers: list[str], turns: int) -> None:
    """Fails unless each peer reaches the harness's models, but for runs in which it draws its own noise."""
    rosters = {e.task: Roster.of(e.task, e.featurizer) for e in experiments}
    cases = [case for e in experiments for s in e.seeds for case in jobs_and_models(e, rosters[e.task], s)]

    def simulate(peer: str) -> list[list[np.ndarray]]:
        return [SIMULATORS[peer].simulate(job) for job, _ in cases]

    sides = {peer: functools.partial(simulate, peer) for peer in peers}
    seconds, models = in_turns({"rca_fab_bench": lambda: train(experiments, rosters), **sides}, turns)
    for peer in peers:
        for (job, ours), theirs in zip(cases, models[peer], strict=True):
            if not (job.noise_multiplier and peer in OWN_NOISE):
                for mine, other in zip(ours, theirs, strict=True):
                    np.testing.assert_allclose(other, mine, atol=TOLERANCE[len(ours)], err_msg=peer)
    show(work, seconds)


def rail() -> None:
    beside("FedAvg on rail", [prepare("fedavg", rfb.load_task("rail"), seeds=1)], ["pfl", "Flower"], 3)


if __name__ == "__main__":
    for name, workload in workloads().items():
        beside(name, *workload, turns=2)
