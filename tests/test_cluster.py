"""A real Dask scheduler and two worker processes. Every address is given, so Dask never looks for an outside one."""

import json
import subprocess
import sys
import time

import pandas as pd
import pytest

from rca_fab_bench import MethodError, sweep
from rca_fab_bench.harness.workers import completed

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

METHOD = """
import os, pathlib, random, signal
import rca_fab_bench as rfb

def update(client, weights, lr):
    return rfb.local_sgd(client, weights, epochs=1, lr=lr * random.uniform(0.5, 1.5)) - weights

def mine(fed, lr=0.5):
    notes = pathlib.Path({notes!r})
    with open(notes / "trained", "a") as log:
        print(os.getppid(), lr, file=log)
    if lr == 0.75 and (notes / "kill").exists():
        (notes / "kill").unlink()
        os.kill(os.getppid(), signal.SIGKILL)  # the Dask worker, whose child runs this
    if lr == 1.5 and (notes / "crash").exists():
        (notes / "crash").unlink()
        os._exit(1)
    if lr < 0:
        raise ValueError("a step goes forwards")
    weights = rfb.initial_weights(fed)
    return weights + fed.mean(update, weights, lr=lr)
"""


@pytest.fixture
def cluster(tmp_path):
    def start(module, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.{module}", *arguments, *LOOPBACK]
        processes.append(subprocess.Popen(command, cwd=home, stderr=log))

    home, processes = tmp_path / "cluster", []
    home.mkdir()
    log = (home / "log").open("w")
    try:
        start("dask_scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        while not (home / "scheduler.json").exists() or not (home / "scheduler.json").read_text().endswith(
            "}"
        ):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads((home / "scheduler.json").read_text())["address"]
        for _ in range(2):
            start("dask_worker", address, "--nthreads", "1", "--local-directory", str(home))
        import distributed

        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()
        log.close()


def test_a_sweep_on_a_cluster_equals_the_serial_one_survives_a_kill_and_resumes(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # The workers are elsewhere, and cannot open mine.py.
    monkeypatch.setattr("rca_fab_bench.harness.sweep.training.FEWEST_JOB_RUNS", 1)
    (tmp_path / "mine.py").write_text(METHOD.format(notes=str(tmp_path)))

    def trained():
        lines = (tmp_path / "trained").read_text().splitlines()
        (tmp_path / "trained").unlink()
        return [(int(pid), float(lr)) for pid, lr in map(str.split, lines)]

    def swept(rates, **where):
        return sweep(["mine.py", "dp-fedavg"], params={"lr": rates}, seeds=2, **where)

    rates = [0.25, 0.5, 0.75, 1.0, 1.5, 2.0]
    serial = swept([*rates, 3.0], out="serial", workers=1)
    trained()

    (tmp_path / "kill").touch()
    (tmp_path / "crash").touch()
    first = swept(rates, scheduler=cluster)
    pd.testing.assert_frame_equal(
        first, serial[serial["param_lr"] < 3].reset_index(drop=True), check_exact=True
    )
    assert len({worker for worker, _ in trained()}) >= 2
    assert not (tmp_path / "kill").exists() and not (tmp_path / "crash").exists()

    pd.testing.assert_frame_equal(swept([*rates, 3.0], scheduler=cluster), serial, check_exact=True)
    assert [lr for _, lr in trained()] == [3.0, 3.0]

    messages = []
    for where in ({"workers": 1}, {"scheduler": cluster}):
        with pytest.raises(MethodError, match="ValueError: a step goes forwards") as raised:
            sweep("mine.py", params={"lr": -1}, **where)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]

    offset = 3
    assert sorted(completed(lambda x: x + offset, [1, 1, 2], scheduler=cluster)) == [(0, 4), (1, 4), (2, 5)]
