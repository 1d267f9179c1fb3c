"""How numbers, groups and results are put into words, the same in the terminal and on a page."""

import math

from rca_fab_bench.results.model import TEXT_COUNTS, Privacy, Result
from rca_fab_bench.results.ranking import Group, Ranking

MISSING = "–"
TRACK_NAMES = {
    "centralized": "Centralized",
    "federated": "Federated",
    "client-dp": "Client-level DP",
    "record-dp": "Record-level DP",
    "local": "Local only",
    "self-reported": "Self-reported",
}
TRACK_RULES = {
    "centralized": "The server sees the pooled records.",
    "federated": "Records stay at their sites, with no privacy guarantee.",
    "client-dp": "The guarantee covers all of a site's records at once.",
    "record-dp": "The guarantee covers one record: a weaker unit than a whole site.",
    "local": "Each site trains alone and sends nothing.",
    "self-reported": "Predictions made elsewhere and scored here. Nothing about their training is checked.",
}
FEATURE_NAMES = {
    "vocabulary": "Vocabulary features",
    "hashed": "Hashed features",
    "encoder": "Encoder features",
    "text": "Raw text",
    "unknown": "Unknown features",
}
SERVER_VIEWS = {
    "nothing": "nothing from the sites",
    "sums": "only sums over sites, which secure aggregation could carry",
    "messages": "single sites' messages",
    "records": "the records themselves",
}
PERSONALISED = (
    "each site's own model has seen its records without noise, so ε holds for the server and other sites"
)
BENCHMARK_DELTA = 1e-5
MOST_CURVE_ROWS = 12
MOST_SITE_ROWS = 10


def percent(fraction: float | None) -> str:
    """A fraction in percentage points, without the sign."""
    return MISSING if fraction is None else f"{100 * fraction:z.1f}"


def interval(ends: tuple[float, float] | None) -> str:
    """An interval of fractions in percentage points."""
    return MISSING if ends is None else f"[{percent(ends[0])}, {percent(ends[1])}]"


def byte_count(count: float | None) -> str:
    """Bytes in decimal units, to three digits."""
    if count is None:
        return MISSING
    count = float(f"{count:.3g}")
    power = min(int(math.log10(max(count, 1))) // 3, 4)
    return f"{count / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def epsilon(value: float) -> str:
    """Epsilon rounded up, so that a table never promises more than was computed."""
    scale = 100 if value >= 0.1 else 10_000
    return f"{math.ceil(round(value * scale, 9)) / scale:.10g}"


def budget(limit: float) -> str:
    """A limit on epsilon."""
    return "any ε" if math.isinf(limit) else f"ε ≤ {limit:g}"


def trust(privacy: Privacy) -> str:
    """Whether the server sees updates before noise is added."""
    return "trusted" if privacy.trusted_server else "untrusted"


def mark(result: Result) -> str:
    """What follows an entry's name in a table, for `PERSONALISED` to explain."""
    return " †" if result.privacy and result.personalised else ""


def group_title(group: Group) -> str:
    """What sets a group apart within its track."""
    parts = [FEATURE_NAMES[group.features]]
    if group.budget is not None:
        parts.append(f"{budget(group.budget)}, {group.track.removesuffix('-dp')}-level")
    if group.delta not in (None, BENCHMARK_DELTA):
        parts.append(f"δ = {group.delta:g}")
    return " · ".join(parts)


def listed_elsewhere(ranking: Ranking) -> str:
    """A note on the entries that an overview leaves out, which explains any gaps in the ranks."""
    left_out = len(ranking.standings) - len(ranking.listed)
    return f"ranked with {left_out} more from tighter budgets" if left_out else ""


def data_title(group: Group) -> str:
    """The data and scorer behind a group, in full."""
    data = group.dataset
    return f"{data.config} (data {data.version} {data.sha256[:12]}, scorer {group.scorer_version})"


def count(number: int, one: str) -> str:
    """A number with its noun."""
    return f"{number:,} {one if number == 1 else f'{one}s'}"


def test_title(result: Result, test: str) -> str:
    return result.tests[test].title if test in result.tests else test


def facts(result: Result) -> list[tuple[str, str]]:
    """Everything about a result but its scores, as (heading, text). What does not apply is left out."""
    data, features, down, up = result.dataset, result.features, result.bytes_down or 0, result.bytes_up or 0
    params = ", ".join(f"{name}={value}" for name, value in result.params.items())
    compared = " minus ".join([about.title.lower() for about in result.tests.values()][:2])
    cut, unreadable = (int(result.diagnostics.get(name, 0)) for name in TEXT_COUNTS)
    others = ", ".join(f"{k}={v:.3g}" for k, v in result.diagnostics.items() if k not in TEXT_COUNTS)
    rows = {
        "Method": f"{result.method} ({params})" if params else result.method,
        "Helper files": result.source and ", ".join(result.source.helpers),
        "Data": " ".join(filter(None, [data.config, data.version, data.sha256[:12]])),
        "Track": result.track,
        "Server saw": result.server_saw and SERVER_VIEWS[result.server_saw],
        "Features": features
        if result.featurizer in (None, features)
        else f"{features} ({result.featurizer})",
        "Texts cut": cut and f"{cut:,}, being longer than the model reads",
        "Texts unread": unreadable and f"{unreadable:,}, in a script that the model does not know",
        "Seeds": ", ".join(map(str, result.seeds)),
        "Cost": _cost(result),
        "Sent": (down or up) and f"{down:,} bytes to the sites, {up:,} to the server",
        "Privacy": result.privacy and _guarantee(result.privacy),
        "Personalised": result.personalised
        and (PERSONALISED if result.privacy else "sites have their own models"),
        "Mean accuracy": len(result.tests) > 1
        and f"{percent(result.accuracy.mean)} {interval(result.accuracy.sampling_ci95)} over the test sets",
        "Gap": result.gap is not None and f"{percent(result.gap)} points, {compared}",
        "Diagnostics": others and f"{others} (outside the privacy guarantee)",
    }
    return [(heading, text) for heading, text in rows.items() if isinstance(text, str) and text]


def curve_rows(result: Result) -> list[list[str]]:
    """A header, then the accuracy at evenly spaced checkpoints and at the last. Without checkpoints, no rows."""
    step = math.ceil(len(result.curve) / MOST_CURVE_ROWS) or 1
    rows = [
        [f"after {count(point.rounds, 'round')}", byte_count(point.bytes)]
        + [percent(point.accuracy.get(test)) for test in result.scores]
        for point in result.curve[::-step][::-1]
    ]
    return rows and [
        ["Learning curve, %", "Bytes", *(test_title(result, test) for test in result.scores)],
        *rows,
    ]


def score_rows(result: Result) -> list[list[str]]:
    """A header, then each metric and each kind of uncertainty by name, with one column for each test set."""
    tests = list(result.scores.values())
    draws = [(result.draws or {}).get(name) for name in result.scores]
    over_draws = [
        f"{percent(spread.mean)} {interval(spread.ci95)}" if spread else MISSING for spread in draws
    ]
    rows = [
        ["%, with 95% intervals", *(test_title(result, name) for name in result.scores)],
        ["Accuracy", *(percent(scores.accuracy.mean) for scores in tests)],
        ["  training seeds", *(interval(scores.accuracy.ci95) for scores in tests)],
        ["  test sampling", *(interval(scores.accuracy.sampling_ci95) for scores in tests)],
        ["  partition draws", *over_draws],
        ["Macro-F1", *(percent(scores.macro_f1.mean) for scores in tests)],
        ["  training seeds", *(interval(scores.macro_f1.ci95) for scores in tests)],
        ["  test sampling", *(interval(scores.macro_f1.sampling_ci95) for scores in tests)],
    ]
    if any(sites := [scores.sites for scores in tests]):
        rows += [
            ["Sites", *(f"{len(each.names):,}" if each else MISSING for each in sites)],
            ["  mean accuracy", *(percent(each.mean if each else None) for each in sites)],
            ["  10th percentile", *(percent(each.p10 if each else None) for each in sites)],
        ]
    if result.random_labels:
        rows.append(["Trained on random labels", *map(percent, map(result.random_labels.get, result.scores))])
    return rows


def site_rows(result: Result, test: str) -> list[list[str]]:
    """A header, then the largest sites of a test set. Without sites, no rows."""
    if not (sites := result.scores[test].sites):
        return []
    largest = sorted(zip(sites.names, sites.sizes, sites.accuracy, strict=True), key=lambda site: -site[1])
    which = f"{MOST_SITE_ROWS} largest sites" if len(largest) > MOST_SITE_ROWS else "by site"
    return [
        [f"{test_title(result, test)}, {which}", "Records", "Accuracy"],
        *([name, f"{size:,}", percent(accuracy)] for name, size, accuracy in largest[:MOST_SITE_ROWS]),
    ]


def _cost(result: Result) -> str:
    parts = []
    if result.communication_bytes is not None:
        parts.append(count(result.communication_bytes, "byte"))
    if result.rounds is not None:
        parts.append(count(result.rounds, "round"))
    if result.passes is not None:
        parts.append(f"{result.passes:.4g} {'pass' if result.passes == 1 else 'passes'} over the data")
    return ", ".join(parts)


def _guarantee(privacy: Privacy) -> str:
    bound = "" if privacy.epsilon_rdp is None else f" (the paper's bound: {privacy.epsilon_rdp:.2f})"
    releases = count(privacy.releases, "sampled release" if privacy.sampled else "release")
    return (
        f"{privacy.unit}-level ε = {epsilon(privacy.epsilon)}{bound} at δ = {privacy.delta:g}, "
        f"{releases}, {trust(privacy)} server"
    )
