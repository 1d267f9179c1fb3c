"""Time six sites of `freeform` as a consortium on this machine: exact, and then with ε = 8 for each record."""

import csv
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import rca_fab_bench as rfb

COMMAND = [sys.executable, "-m", "rca_fab_bench", "consortium"]


def measure(root: Path, policy: list[str], budget: list[str]) -> dict[str, object]:
    """The clock runs from the start of the link and the sites until `train` ends."""
    task = rfb.load_task("freeform")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    invitations = rfb.consortium_init(root / "hub", host, task.site_names, task.label_names)
    commands = [["serve", root / "hub"]]
    for invitation, rows in zip(
        invitations, np.split(np.arange(len(task.texts)), np.cumsum(task.sizes)[:-1]), strict=True
    ):
        table = root / f"{invitation.stem}.csv"
        with table.open("w", encoding="utf-8", newline="") as file:
            records = [(task.texts[row], task.label_names[task.labels[row]]) for row in rows]
            csv.writer(file).writerows([("text", "label"), *records])
        commands.append(["join", invitation, table, *policy, "--state", root / invitation.stem])
    start, before = time.monotonic(), os.times()
    processes = [subprocess.Popen([*COMMAND, *command], stdout=sys.stderr) for command in commands]
    try:
        subprocess.run(
            [*COMMAND, "train", root / "hub", "--out", root / "model", *budget], stdout=sys.stderr, check=True
        )
        seconds = time.monotonic() - start
    finally:
        for process in processes:
            process.terminate()
            process.wait()
    model, test, after = rfb.load_model(root / "model"), task.tests["test_id"], os.times()
    chances = model.predict_proba(test.texts)
    return {
        "sites": len(invitations),
        "records": len(task.texts),
        "seconds": round(seconds),
        "cpu_seconds": round(sum(after[2:4]) - sum(before[2:4])),
        "load_average": round(psutil.getloadavg()[0], 1),
        "test_id": round(float((chances.argmax(1) == test.labels).mean()), 4),
        "mean_confidence": round(float(chances.max(1).mean()), 4),
    }


if __name__ == "__main__":
    for policy, budget in (
        (["--exact"], []),
        (["--max-epsilon", "8"], ["--epsilon", "8", "--protect", "record"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({"policy": policy} | measure(Path(folder), policy, budget)), flush=True)
