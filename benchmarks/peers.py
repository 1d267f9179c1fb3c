"""Time the harness beside pfl, Flower and plain loops, on one thread each, and check that all reach one model.

    python benchmarks/peers.py --pfl-python .venv-pfl/bin/python

Only training is timed, warm, and each time is the best of several. The peers are handed batch orders and starting
weights. The harness draws its own and keeps its ledger within its time.
"""

import argparse
import dataclasses
import os
import pickle
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch

import rca_fab_bench as rfb
from rca_fab_bench import randomness
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.snapshots import Snapshot
from rca_fab_bench.harness.study import study_experiments
from rca_fab_bench.harness.trials import Experiment, prepare
from rca_fab_bench.reports.text_table import text_table
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "simulators"))
from job import Job  # noqa: E402

SCRIPTS = {
    "pfl": "pfl_simulator",
    "Flower": "flower_direct",
    "torch loop": "torch_loop",
    "NumPy loop": "numpy_loop",
}
OWN_NOISE = ("pfl", "Flower")
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")},
    **{"OMP_NUM_THREADS": "1", "FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"},
}
# Float32 rounding, which a ReLU that tips the other way can amplify.
TOLERANCE = {1: 1e-3, 4: 2e-2}


def workloads() -> dict[str, tuple[list[Experiment], list[str]]]:
    task, everyone = rfb.load_task("alpha1"), list(SCRIPTS)
    return {
        "the study's 65 runs": (study_experiments(), everyone),
        "one FedAvg run": ([prepare("fedavg", task, seeds=1)], everyone),
        "one run, clipping without noise": (
            [prepare("dp-fedavg", task, {"noise_multiplier": 0}, seeds=1)],
            everyone,
        ),
        "one run, 600 clients": ([prepare("fedavg", rfb.load_task(clients=600), seeds=1)], everyone),
        "submitted FedAvg variant, 5 seeds": ([prepare(f"{HERE}/submitted.py:decaying", task)], everyone[2:]),
        "submitted two-layer network, 5 seeds": (
            [prepare(f"{HERE}/submitted.py:two_layers", task)],
            ["torch loop"],
        ),
    }


def time_harness(experiments: list[Experiment]) -> float:
    rosters = {e.task: Roster.of(e.task, e.featurizer) for e in experiments}

    def train() -> None:
        snapshots = {e: Snapshot(e.method, e.params) for e in experiments}
        execute([Run(snapshots[e].copy(None), {}, rosters[e.task], s) for e in experiments for s in e.seeds])

    return min(timeit.repeat(train, "import gc; gc.enable()", repeat=10, number=1))


def arrays(model) -> list[np.ndarray]:
    return [
        tensor.detach().numpy().copy()
        for tensor in ([model] if torch.is_tensor(model) else model.parameters())
    ]


def jobs_and_models(experiment: Experiment, seed: int) -> list[tuple[Job, list[np.ndarray]]]:
    """A run as jobs that use the harness's random draws, each with the model that the harness reaches."""
    roster, calls = Roster.of(experiment.task, experiment.featurizer), []

    def tap(run, call, ask):
        settings = dict(zip(call.settings, call.parcel.unpack()[2:], strict=True))
        calls.append(([tensor.detach().numpy().copy() for tensor in call.parcel.arrays], settings["lr"]))
        return ask(call)

    run = Run(experiment.method.function, experiment.params, roster, seed, tap=tap)
    execute([run])
    clients = 1 if run.ledger.track == "centralized" else len(roster.facts.sizes)
    x, y = roster.x.reshape(clients, -1, 64), roster.y.reshape(clients, -1)
    keys = np.array([randomness.bits(randomness.key(seed, "client", t), clients) for t in range(len(calls))])
    if run.ledger.track in ("centralized", "local"):
        draws = randomness.bits(keys[0], 25)
        starts = (0.01 * randomness.normal(draws[:, 0], 512)).astype(np.float32).reshape(clients, 8, 64)
        orders = randomness.permutation(draws[:, 1:], y.shape[1])
        return [
            (
                Job(x[k : k + 1], y[k : k + 1], [starts[k]], orders[None, k : k + 1], [0.5]),
                arrays(run.models[k]),
            )
            for k in range(clients)
        ]
    orders = randomness.permutation(randomness.bits(keys, 2), y.shape[1])
    job = Job(x, y, calls[0][0], orders, [lr for _, lr in calls])
    if "noise_multiplier" in experiment.params:
        noise = [randomness.normal(randomness.key(seed, "noise", t), 512) for t in range(len(calls))]
        job = dataclasses.replace(
            job,
            noise_multiplier=experiment.params["noise_multiplier"],
            noise=np.array(noise, np.float32).reshape(-1, 8, 64),
        )
    return [(job, arrays(run.models[0]))]


def time_peer(python: str, peer: str, cases: list[tuple[Job, list[np.ndarray]]], repeats: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "jobs"), Path(folder, "models")
        given.write_bytes(pickle.dumps(([job for job, _ in cases], repeats)))
        script = HERE / "simulators" / f"{SCRIPTS[peer]}.py"
        subprocess.run([python, "-Wignore::UserWarning", script, given, made], env=ENVIRONMENT, check=True)
        seconds, models = pickle.loads(made.read_bytes())
    for (job, ours), theirs in zip(cases, models, strict=True):
        if not (job.noise_multiplier and peer in OWN_NOISE):
            for mine, other in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(other, mine, atol=TOLERANCE[len(ours)], err_msg=f"{peer} differs")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pfl-python", required=True, help="a Python that has pfl 0.6 and torch")
    pfl_python = parser.parse_args().pfl_python
    rows = [["workload", "rca_fab_bench", *SCRIPTS]]
    for name, (experiments, peers) in workloads().items():
        print(name, file=sys.stderr)
        ours = time_harness(experiments)
        cases = [case for e in experiments for seed in e.seeds for case in jobs_and_models(e, seed)]
        repeats = 2 if ours > 0.05 else 9
        times = {p: time_peer(pfl_python if p == "pfl" else sys.executable, p, cases, repeats) for p in peers}
        cells = [f"{1000 * times[p]:,.0f} ms ({times[p] / ours:.1f}×)" if p in times else "" for p in SCRIPTS]
        rows.append([name, f"{1000 * ours:,.1f} ms", *cells])
    print(text_table(rows, "<>"))
    print(
        "Every simulator reached the harness's model, but for runs in which pfl and Flower draw their own noise."
    )


if __name__ == "__main__":
    main()
