"""Tune the standard optimizers on `validation`, with twelve settings each.

    python benchmarks/optimizers.py [METHOD ...]

A method gets one setting for the paper's three configs and one for the four tasks of reports: that with the best
mean accuracy. All keep the paper's 12 rounds of 2 epochs. The choices go to tuned.json, which published.py reads.
"""

import itertools
import json
import statistics
import sys
from pathlib import Path

import rca_fab_bench as rfb
from rca_fab_bench.generator.configs import CONFIGS
from rca_fab_bench.tasks.registry import SUITE

CHOICES = Path(__file__).with_name("tuned.json")
# name: (configs, seeds)
GROUPS = {"paper": (list(CONFIGS), 5), "reports": (list(SUITE), 1)}
ADAPTIVE = {"lr": [0.5, 2.0, 8.0], "server_lr": [0.1, 0.3, 1.0, 3.0]}
STEPS = {"lr": [0.5, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0, 48.0]}
GRIDS = {
    "fedavg": STEPS,
    "fedprox": {"lr": [2.0, 4.0, 8.0, 16.0], "mu": [0.0001, 0.001, 0.01]},
    "scaffold": {"lr": [0.5, 2.0, 4.0, 8.0], "server_lr": [1.0, 2.0, 4.0]},
    "fedavgm": {"lr": [1.0, 2.0, 4.0, 8.0], "momentum": [0.5, 0.7, 0.9]},
    "fedadam": ADAPTIVE,
    "fedyogi": ADAPTIVE,
    "ditto": {"lr": [2.0, 4.0, 8.0, 16.0], "pull": [0.001, 0.01, 0.1]},
    "local": STEPS,
}


def best(method: str, group: str) -> dict[str, float]:
    (configs, seeds), grid, rows = GROUPS[group], GRIDS[method], []
    for values in itertools.product(*grid.values()):
        params = dict(zip(grid, values, strict=True))
        scores = [
            rfb.run(method, each, params=params, seeds=seeds, validation=True).accuracy.mean
            for each in configs
        ]
        rows.append((statistics.fmean(scores), params))
        print(method, group, params, *(f"{score:.1%}" for score in (rows[-1][0], *scores)), flush=True)
    return max(rows, key=lambda row: row[0])[1]


if __name__ == "__main__":
    chosen = json.loads(CHOICES.read_text("utf-8")) if CHOICES.exists() else {}
    for name in sys.argv[1:] or GRIDS:
        chosen[name] = {group: best(name, group) for group in GROUPS}
        CHOICES.write_text(json.dumps(chosen, indent=1) + "\n", "utf-8")
