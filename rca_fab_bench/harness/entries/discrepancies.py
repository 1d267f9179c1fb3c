"""What in a stored entry does not follow: from its own counts, and from scoring its source again."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from rca_fab_bench.results import intervals, metrics
from rca_fab_bench.results.model import Result, Scores
from rca_fab_bench.results.scoring import site_scores, spread

# What float32 rounding on another machine may move a score by: two records of a test set of 480.
TOLERANCE = 0.005
# The relative error allowed in all else, such as ε.
_EXACT = 1e-6
_UNCHECKED = ("name", "versions", "source")  # The board holds a source to its hashes.
_FROM_OTHER_RUNS = ("draws", "random_labels", "diagnostics", "curve")
_NOT_IN_SCHEMA_1 = ("server_saw", "bytes_down", "bytes_up")
_FROM_OTHER_FIELDS = ("ci95", "sampling_ci95", "std")


def inconsistencies(entry: Result) -> list[str]:
    """The fields that do not follow exactly from the entry's other fields."""
    claims: dict[str, tuple[Any, Any]] = {"gap": (entry.gap, entry.implied_gap)}
    for test, scores in entry.scores.items():
        claims |= {f"scores.{test}.{field}": pair for field, pair in _implied(scores).items()}
    for test, draws in (entry.draws or {}).items():
        claims[f"draws.{test}"] = draws, spread(draws.data_seeds, draws.per_draw)
    return [
        problem
        for field, (stored, implied) in msgspec.to_builtins(claims).items()
        for problem in _compare(field, stored, implied, 0, "the entry's own numbers give")
    ]


def differences(entry: Result, found: Result, tolerance: float) -> list[str]:
    """The fields in which `entry` differs from what its source gave just now."""
    stored, again = entry.to_dict(), found.to_dict()
    problems: list[str] = []
    for field in [field for field in stored if field not in (*_UNCHECKED, "scores", "gap")]:
        if field in _NOT_IN_SCHEMA_1 and stored[field] is None:
            continue
        if (
            field == "personalised"
            and entry.personalised is None
            and not (entry.privacy and found.personalised)
        ):
            continue  # Schema 1 did not record it, and had no such entry that was private.
        allowed = tolerance if field in _FROM_OTHER_RUNS else 0
        problems += _compare(field, stored[field], again[field], allowed)
    if entry.scores.keys() != found.scores.keys():
        return [*problems, *_compare("scores", list(entry.scores), list(found.scores), 0)]
    for test, scores in entry.scores.items():
        # Rounding acts only by changing predictions. Where none has changed, there is nothing to allow for.
        allowed = 0 if _outcome(scores) == _outcome(found.scores[test]) else tolerance
        mine, other = stored["scores"][test], again["scores"][test]
        problems += _compare(f"scores.{test}.recall", list(mine["recall"]), list(other["recall"]), 0)
        for field in mine:
            if field in ("confusion", "group_correct") and np.shape(mine[field]) == np.shape(other[field]):
                # A changed prediction leaves one cell of the confusion matrix and enters another.
                moved = np.abs(np.subtract(mine[field], other[field])).sum() / (1 + (field == "confusion"))
                if moved > allowed * np.sum(other["confusion"]):
                    problems.append(
                        f"scores.{test}.{field} differs from its source's in {moved:g} predictions"
                    )
            elif field == "sites" and mine[field] and other[field]:
                problems += _site_differences(f"scores.{test}.sites", mine[field], other[field], allowed)
            elif field != "recall":
                limit = 0 if field == "group_sizes" else allowed
                problems += _compare(f"scores.{test}.{field}", mine[field], other[field], limit)
        rows, true_rows = [np.sum(each["confusion"], axis=1).tolist() for each in (mine, other)]
        problems += _compare(f"the row sums of scores.{test}.confusion", rows, true_rows, 0)
    return problems


def _site_differences(field: str, stored: dict[str, Any], found: dict[str, Any], allowed: float) -> list[str]:
    """One changed prediction moves a small site's accuracy far, so the tolerance is on all sites' records together."""
    if problems := [
        p for key in ("names", "sizes") for p in _compare(f"{field}.{key}", stored[key], found[key], 0)
    ]:
        return problems[:1]
    moved = np.average(np.abs(np.subtract(stored["accuracy"], found["accuracy"])), weights=found["sizes"])
    return (
        [f"{field}.accuracy differs from its source's by {moved:.3g} on average"] if moved > allowed else []
    )


def _outcome(scores: Scores) -> tuple[Any, ...]:
    return scores.confusion, scores.group_correct, scores.accuracy.per_seed


def _implied(scores: Scores) -> dict[str, tuple[Any, Any]]:
    confusion = np.array(scores.confusion)
    recalls = [None if math.isnan(value) else value for value in metrics.recall(confusion).tolist()]
    hits, total = int(confusion.trace()), int(confusion.sum())
    claims: dict[str, tuple[Any, Any]] = {
        "recall": (scores.recall, dict(zip(scores.recall, recalls, strict=True))),
        "group_correct (their sum)": (sum(scores.group_correct), hits),
        "accuracy.per_seed (their mean)": (statistics.fmean(scores.accuracy.per_seed), hits / max(1, total)),
    }
    if sites := scores.sites:
        implied = site_scores(sites.names, sites.sizes, sites.accuracy)
        claims |= {"sites.mean": (sites.mean, implied.mean), "sites.p10": (sites.p10, implied.p10)}
    counts = scores.group_sizes, scores.group_correct, scores.confusion
    sampling = intervals.sampling_intervals(*counts, scores.macro_f1.mean)
    for metric, estimate in (("accuracy", scores.accuracy), ("macro_f1", scores.macro_f1)):
        claims[f"{metric}.mean"] = estimate.mean, statistics.fmean(estimate.per_seed)
        claims[f"{metric}.ci95"] = estimate.ci95, intervals.t_interval(estimate.per_seed)
        claims[f"{metric}.sampling_ci95"] = estimate.sampling_ci95, sampling[metric]
    return claims


def _compare(
    field: str, stored: Any, found: Any, allowed: float, by: str = "its source gives"
) -> Iterator[str]:
    """Where two JSON values differ. Under a tolerance, what `inconsistencies` ties to other fields is left out."""
    if isinstance(stored, dict) and isinstance(found, dict) and stored.keys() == found.keys():
        for key in stored:
            if not (allowed and key in _FROM_OTHER_FIELDS):
                yield from _compare(f"{field}.{key}", stored[key], found[key], allowed, by)
    elif isinstance(stored, list | tuple) and isinstance(found, list | tuple) and len(stored) == len(found):
        for index, (mine, other) in enumerate(zip(stored, found, strict=True)):
            yield from _compare(f"{field}[{index}]", mine, other, allowed, by)
    elif isinstance(stored, float) and isinstance(found, float):
        if not math.isclose(stored, found, rel_tol=_EXACT, abs_tol=allowed + 1e-12):
            yield f"{field} is {stored:.8g}, but {by} {found:.8g}"
    elif stored != found:
        yield f"{field} is {_short(stored)}, but {by} {_short(found)}"


def _short(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= 160 else f"{text[:157]}..."
