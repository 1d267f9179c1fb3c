"""The paper's Tables 1 to 3 and its byte counts, with our figures beside its own."""

import tomllib
from importlib import resources
from typing import Any

from rca_fab_bench.harness.study import Study
from rca_fab_bench.reports.text_table import text_table
from rca_fab_bench.reports.wording import epsilon, percent
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.paper import CONFIGS, TESTS

TEST_TITLES = {test: about.title for test, about in TESTS.items()}
PAPER = tomllib.loads(resources.files(__package__).joinpath("paper.toml").read_text("utf-8"))

Rows = list[list[str]]


def published(result: Result) -> dict[str, Any]:
    """The paper's figures for the same configuration."""
    return PAPER[result.dataset.config][result.name]


def tables(study: Study, intervals: bool = True) -> dict[str, Rows]:
    """Each table's rows, the header first, by its title."""
    fedavg, pooled = study.result("FedAvg"), study.result("Centralized")
    regimes = [study.result("Local-only"), fedavg, pooled]
    skews = [study.result("FedAvg", config) for config in CONFIGS]
    columns = ["Paper", *(["Redrawn"] if fedavg.draws else [])]
    header = [cell for title in TEST_TITLES.values() for cell in (title, *columns)]
    private = [
        [
            f"{result.params['noise_multiplier']:g}",
            epsilon(result.privacy.epsilon),
            f"{result.privacy.epsilon_rdp:.2f}",
            f"{published(result)['epsilon']:.2f}",
            f"{result.diagnostics['clipped_fraction']:.2f}",
            f"{published(result)['clipped']:.2f}",
            *_accuracies(result, intervals),
        ]
        for result in study.results
        if result.privacy
    ]
    return {
        "Table 1. Training regimes at α = 1": [
            ["Method", *header],
            *([result.name, *_accuracies(result, intervals)] for result in regimes),
        ],
        "Table 2. DP-FedAvg at α = 1, δ = 1e-5 (the clipped fraction is outside the guarantee)": [
            ["σ", "Exact ε", "RDP ε", "Paper", "Clipped", "Paper", *header],
            *private,
        ],
        "Table 3. FedAvg under label skew": [
            ["α", *header],
            *(
                [result.dataset.config.removeprefix("alpha"), *_accuracies(result, intervals)]
                for result in skews
            ),
        ],
        "Communication": [
            ["Transfer", "Bytes", "Paper"],
            ["FedAvg", f"{fedavg.communication_bytes:,}", f"{PAPER['federated_bytes']:,}"],
            ["Pooling the texts", f"{pooled.communication_bytes:,}", f"{PAPER['pooled_bytes']:,}"],
        ],
    }


def markdown(study: Study) -> str:
    sections = [_legend(study, ", with its 95% t-interval")]
    for title, (header, *rows) in tables(study).items():
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        sections.append(f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(sections) + "\n"


def summary(study: Study) -> str:
    """The tables without their intervals, so that they fit a terminal, and the outcome of the checks."""
    sections = [
        f"{title}\n{text_table(rows, '<>')}" for title, rows in tables(study, intervals=False).items()
    ]
    failed = [f"\nFAILED: {name}" for name, holds in study.checks.items() if not holds]
    checks = f"{len(study.checks) - len(failed)} of {len(study.checks)} checks pass."
    return "\n\n".join([*sections, _legend(study), checks + "".join(failed)])


def _accuracies(result: Result, intervals: bool) -> list[str]:
    cells = []
    for test in TEST_TITLES:
        accuracy = result.scores[test].accuracy
        ours = [100 * value for value in (accuracy.mean, *(accuracy.ci95 or ()))]
        for mean, *bounds in (ours, published(result)[test]):
            cells.append(f"{mean:.1f}" + (" [{:.1f}, {:.1f}]".format(*bounds) if intervals else ""))
        if spread := (result.draws or {}).get(test):
            cells.append(percent(spread.mean) + ("" if spread.std is None else f" ± {percent(spread.std)}"))
    return cells


def _legend(study: Study, intervals: str = "") -> str:
    text = f"Accuracy in %: the mean of five seeds{intervals}. The paper's is on its own records."
    if draws := study.results[0].draws:
        count = len(draws["test_id"].data_seeds)
        text += f"\nRedrawn: the mean ± standard deviation over {count} fresh partitions."
    return text
