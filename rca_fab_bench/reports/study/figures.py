"""The paper's Figures 1 and 2, with its own means marked beside ours."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rca_fab_bench.harness.study import Study
from rca_fab_bench.reports.figures import COLORS, GREY, new_figure
from rca_fab_bench.reports.study.tables import TEST_TITLES, published
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.paper import CONFIGS


def privacy_figure(study: Study) -> Figure:
    figure, axes = _accuracy_axes("Figure 1. Privacy and accuracy of DP-FedAvg (α = 1)")
    private = [result for result in study.results if result.privacy]
    epsilons = [result.privacy.epsilon_rdp or 0 for result in private if result.privacy]
    for (test, title), color in zip(TEST_TITLES.items(), COLORS, strict=False):
        means, errors, paper = _series(private, test)
        axes.errorbar(epsilons, means, errors, color=color, marker="o", markersize=4, capsize=2, label=title)
        axes.plot(epsilons, paper, "x", color=color, label=f"{title}, paper")
    fedavg = 100 * study.result("FedAvg").first_test.accuracy.mean
    axes.axhline(fedavg, color=COLORS[0], linestyle="--", linewidth=1, label="FedAvg without privacy")
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks([3, 10, 30, 100, 200], ["3", "10", "30", "100", "200"])
    axes.set_xlabel("ε by Rényi DP, as in the paper (δ = 1e-5)")
    axes.legend(loc="upper left", bbox_to_anchor=(0, fedavg / 100), frameon=False, fontsize=8)
    return figure


def skew_figure(study: Study) -> Figure:
    figure, axes = _accuracy_axes("Figure 2. FedAvg under label skew")
    results = [study.result("FedAvg", config) for config in CONFIGS]
    for (test, title), color, shift in zip(TEST_TITLES.items(), COLORS, (-0.19, 0.19), strict=False):
        means, errors, paper = _series(results, test)
        places = [place + shift for place in range(len(results))]
        axes.bar(places, means, 0.36, yerr=errors, color=color, capsize=3, label=title)
        marks = axes.plot(places, paper, "D", markerfacecolor="white", markeredgecolor="black")
    marks[0].set_label("Paper")
    axes.set_xticks(range(len(CONFIGS)), [config.replace("alpha", "α = ") for config in CONFIGS])
    axes.legend(loc="upper right", frameon=False, fontsize=8)
    return figure


def _accuracy_axes(title: str) -> tuple[Figure, Axes]:
    figure, [axes] = new_figure()
    # Fixed margins spare the pass that measures every label.
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.1, 0.13, 0.98, 0.92)
    axes.set_title(title, loc="left", fontsize=11, y=1)
    axes.set_ylabel("Accuracy (%), with 95% interval over seeds")
    axes.set_ylim(0, 100)
    axes.axhline(100 / 8, color=GREY, linestyle=":", linewidth=1, label="Chance")
    return figure, axes


def _series(results: Sequence[Result], test: str) -> tuple[list[float], list[float], list[float]]:
    """Our means, their half-widths and the paper's means, in percent."""
    estimates = [result.scores[test].accuracy for result in results]
    return (
        [100 * estimate.mean for estimate in estimates],
        [100 * (estimate.ci95[1] - estimate.mean) if estimate.ci95 else 0 for estimate in estimates],
        [published(result)[test][0] for result in results],
    )
