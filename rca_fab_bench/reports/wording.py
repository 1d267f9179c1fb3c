"""How numbers, groups and results are put into words, the same in the terminal and on a page."""

import math

from rca_fab_bench.results.model import DISJOINT, IN_DISTRIBUTION, Privacy, Result
from rca_fab_bench.results.ranking import Group

MISSING = "–"
TEST_NAMES = {IN_DISTRIBUTION: "In-distribution", DISJOINT: "Template-disjoint"}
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
    "federated": "Records stay in their fabs, with no privacy guarantee.",
    "client-dp": "The guarantee covers all of a fab's records at once.",
    "record-dp": "The guarantee covers one record: a weaker unit than a whole fab.",
    "local": "Each fab trains alone and sends nothing.",
    "self-reported": "Predictions made elsewhere and scored here. Nothing about their training is checked.",
}
FEATURE_NAMES = {
    "vocabulary": "Vocabulary features",
    "hashed": "Hashed features",
    "encoder": "Encoder features",
    "text": "Raw text",
    "unknown": "Unknown features",
}
BENCHMARK_DELTA = 1e-5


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


def group_title(group: Group) -> str:
    """What sets a group apart within its track."""
    parts = [FEATURE_NAMES[group.features]]
    if group.budget is not None:
        parts.append(f"{budget(group.budget)}, {group.track.removesuffix('-dp')}-level")
    if group.delta not in (None, BENCHMARK_DELTA):
        parts.append(f"δ = {group.delta:g}")
    return " · ".join(parts)


def data_title(group: Group) -> str:
    """The data and scorer behind a group, in full."""
    data = group.dataset
    return f"{data.config} (data {data.version} {data.sha256[:12]}, scorer {group.scorer_version})"


def count(number: int, one: str) -> str:
    """A number with its noun."""
    return f"{number:,} {one if number == 1 else f'{one}s'}"


def facts(result: Result) -> list[tuple[str, str]]:
    """Everything about a result but its scores, as (heading, text). What does not apply is left out."""
    data, privacy = result.dataset, result.privacy
    params = ", ".join(f"{name}={value}" for name, value in result.params.items())
    features = result.features
    rows = [
        ("Method", f"{result.method} ({params})" if params else result.method),
        ("Data", " ".join(filter(None, [data.config, data.version, data.sha256[:12]]))),
        ("Track", result.track),
        (
            "Features",
            features if result.featurizer in (None, features) else f"{features} ({result.featurizer})",
        ),
        ("Seeds", ", ".join(map(str, result.seeds))),
        ("Cost", _cost(result)),
        ("Privacy", _guarantee(privacy) if privacy else ""),
        (
            "Gap",
            "" if result.gap is None else f"{percent(result.gap)} points, in-distribution minus disjoint",
        ),
    ]
    if result.diagnostics:
        values = ", ".join(f"{name}={value:.3g}" for name, value in result.diagnostics.items())
        rows.append(("Diagnostics", f"{values} (outside the privacy guarantee)"))
    return [(heading, text) for heading, text in rows if text]


def score_rows(result: Result) -> list[list[str]]:
    """A header, then each metric and each kind of uncertainty by name, with one column for each test set."""
    tests = list(result.scores.values())
    draws = [(result.draws or {}).get(name) for name in result.scores]
    over_draws = [
        f"{percent(spread.mean)} {interval(spread.ci95)}" if spread else MISSING for spread in draws
    ]
    rows = [
        ["%, with 95% intervals", *(TEST_NAMES.get(name, name) for name in result.scores)],
        ["Accuracy", *(percent(scores.accuracy.mean) for scores in tests)],
        ["  training seeds", *(interval(scores.accuracy.ci95) for scores in tests)],
        ["  test sampling", *(interval(scores.accuracy.sampling_ci95) for scores in tests)],
        ["  partition draws", *over_draws],
        ["Macro-F1", *(percent(scores.macro_f1.mean) for scores in tests)],
        ["  training seeds", *(interval(scores.macro_f1.ci95) for scores in tests)],
        ["  test sampling", *(interval(scores.macro_f1.sampling_ci95) for scores in tests)],
    ]
    if result.random_labels:
        rows.append(["Trained on random labels", *map(percent, map(result.random_labels.get, result.scores))])
    return rows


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
