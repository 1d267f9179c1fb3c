"""The entries of the repository's leaderboard. Run it to score them all again and replace them there.

    python benchmarks/published.py [WORD ...] [--leaderboard DIR]

WORDs pick the entries whose names or configs hold them. The settings that are not defaults come from `tuning.py`,
`optimizers.py` and `text_learners.py`. Some entries need the extras `encoders` and `reference`, or the real tasks.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from rca_fab_bench.generator.configs import CONFIGS
from rca_fab_bench.harness.entries.submission import Submission
from rca_fab_bench.harness.study import CONFIGURATIONS
from rca_fab_bench.tasks.registry import SUITE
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

# (name, method, params, features), each on the four tasks of reports
ON_REPORTS: list[tuple[str, str, dict[str, Any], str | None]] = [
    ("Reference (scikit-learn)", "reference", {}, None),
    ("Majority class", "majority", {}, None),
    ("FedAvg", "fedavg", {}, None),
    ("DP-FedAvg ε=8", "dp-fedavg", {"epsilon": 8.0}, None),
    ("TF-IDF", "tfidf", {}, None),
    ("TF-IDF + MiniLM", "tfidf", {}, "sparse+minilm"),
    ("TF-IDF + site term", "site-term", {}, None),
    ("TF-IDF fine-tuned", "fine-tuned", {}, None),
    ("TF-IDF + MiniLM fine-tuned", "fine-tuned", {}, "sparse+minilm"),
    *((f"DP-TF-IDF ε={epsilon:g}", "dp-tfidf", {"epsilon": epsilon}, None) for epsilon in (1.0, 3.0, 8.0)),
    ("DP-TF-IDF ε=8 fine-tuned", "fine-tuned", {"epsilon": 8.0}, "sparse:262144"),
    ("Site-DP-TF-IDF ε=8", "site-dp-tfidf", {}, None),
    ("Site-DP-MiniLM ε=8", "site-dp-tfidf", {"rounds": 4, "lr": 40.0}, "minilm"),
]
TUNED = json.loads(Path(__file__).with_name("tuned.json").read_text("utf-8"))
TITLES = {method: name for name, method in OPEN.items()} | {"ditto": "Ditto"}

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
    *(
        Submission(method, name, config, params, features)
        for name, method, params, features in ON_REPORTS
        for config in SUITE
    ),
    *(
        Submission(method, f"{TITLES[method]} tuned", config, chosen[group])
        for method, chosen in TUNED.items()
        for group, configs in (("paper", SKEWED), ("reports", SUITE))
        for config in configs
    ),
    Submission("lora", "LoRA (MiniLM)", "freeform"),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--leaderboard", default=Path(__file__).parents[1] / "leaderboard", metavar="DIR")
    parser.add_argument("words", nargs="*", metavar="WORD")
    args = parser.parse_args()
    picked = [e for e in ENTRIES if not args.words or any(w in f"{e.name} {e.config}" for w in args.words)]
    for config in dict.fromkeys(each.config for each in picked):
        entries = [each for each in picked if each.config == config]
        submit_all(entries, leaderboard=args.leaderboard, overwrite=True)
        print(f"{len(entries)} entries on {config} written to {args.leaderboard}", flush=True)
