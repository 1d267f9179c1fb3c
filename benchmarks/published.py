"""The entries of the repository's leaderboard. Run it to score them all again and replace them there.

    python benchmarks/published.py [--leaderboard DIR]

The settings that are not defaults come from `tuning.py`. The encoder entries need the `encoders` extra.
"""

import argparse
from pathlib import Path
from typing import Any

from rca_fab_bench.generator.configs import CONFIGS
from rca_fab_bench.harness.entries.submission import Submission
from rca_fab_bench.harness.study import CONFIGURATIONS
from rca_fab_bench.verbs.submit import submit_all

EPSILONS = (1.0, 3.56, 8.0)
SKEWED = ("alpha1", "alpha0.1")

# name: method
OPEN = {
    "Centralized": "centralized",
    "Local-only": "local",
    "FedAvg": "fedavg",
    "FedProx": "fedprox",
    "SCAFFOLD": "scaffold",
    "FedAvgM": "fedavgm",
    "FedAdam": "fedadam",
    "FedYogi": "fedyogi",
    "Ridge": "ridge",
    "Majority class": "majority",
    "Zero-shot": "zero-shot",
}
PRIVATE = {
    "DP-FedAvg": "dp-fedavg",
    "DP-FedAvg adaptive clip": "dp-fedavg-adaptive",
    "DP-Centroids": "dp-centroids",
    "DP-SGD": "dp-sgd",
    "DP-Ridge": "dp-ridge",
}

# (name, method, params, features, configs)
OTHERS: list[tuple[str, str, dict[str, Any], str, tuple[str, ...]]] = [
    ("Ridge (hashed)", "ridge", {}, "hashed", SKEWED),
    ("Ridge (MiniLM)", "ridge", {}, "minilm", SKEWED),
    ("Ridge (mpnet)", "ridge", {"penalty": 0.3}, "mpnet", SKEWED),
    ("Ridge + descriptions (mpnet)", "ridge", {"prior": 8.0}, "mpnet", SKEWED),
    ("Zero-shot (hashed)", "zero-shot", {}, "hashed", SKEWED),
    ("Zero-shot (MiniLM)", "zero-shot", {}, "minilm", SKEWED),
    ("Zero-shot (mpnet)", "zero-shot", {}, "mpnet", SKEWED),
]
# (name, method, params, features), each at every ε
OTHERS_PRIVATE: list[tuple[str, str, dict[str, Any], str]] = [
    ("DP-SGD noise in fabs ε={:g}", "dp-sgd", {"noise_at": "client"}, "vocabulary"),
    ("DP-Ridge ε={:g} (mpnet)", "dp-ridge", {}, "mpnet"),
    ("DP-Ridge + descriptions ε={:g} (mpnet)", "dp-ridge", {"prior": 8.0}, "mpnet"),
]

_PAPER = {(name, config) for name, _, config, _ in CONFIGURATIONS}
ENTRIES = [
    *(Submission(method, name, config, params) for name, method, config, params in CONFIGURATIONS),
    *(
        Submission(method, name, config)
        for name, method in OPEN.items()
        for config in CONFIGS
        if (name, config) not in _PAPER
    ),
    *(
        Submission(method, f"{name} ε={epsilon:g}", "alpha1", {"epsilon": epsilon})
        for name, method in PRIVATE.items()
        for epsilon in EPSILONS
    ),
    *(
        Submission(method, name, config, params, features)
        for name, method, params, features, configs in OTHERS
        for config in configs
    ),
    *(
        Submission(method, name.format(epsilon), "alpha1", {"epsilon": epsilon, **params}, features)
        for name, method, params, features in OTHERS_PRIVATE
        for epsilon in EPSILONS
    ),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--leaderboard", default=Path(__file__).parents[1] / "leaderboard", metavar="DIR")
    folder = parser.parse_args().leaderboard
    print(f"{len(submit_all(ENTRIES, leaderboard=folder, overwrite=True))} entries written to {folder}")
