"""A comparison in plain words. Every claim of a difference rests on a paired interval that leaves out zero."""

import itertools
from collections.abc import Sequence

from rca_fab_bench.harness.comparison.findings import Findings, MethodScores, Site
from rca_fab_bench.reports.wording import count, epsilon, percent
from rca_fab_bench.results.resampling import Metrics, Value

# The budget that the verdict quotes, or the nearest to it. It is fixed so that no score picks it.
QUOTED_EPSILON = 8.0
SMALL_SITE = 30
RARE_LABEL = 5
MOST_LISTED = 12

UNITS = {"record": "one record", "client": "a whole site"}
PUBLIC = (
    "the label set",
    "the list of sites",
    "each site's number of records, and so its weight",
    "the features and the methods' settings, none of which is fitted on the records",
)


def verdict(findings: Findings) -> list[str]:
    """The answers, the main one first."""
    overall = findings.overall
    lines = [_gain(overall), _floor(overall), _by_site(findings.sites), _pooling(overall), _new_site(overall)]
    first = findings.methods[0]
    if first.track in ("centralized", "local"):
        lines[0] = (
            f"The federated scores are those of {first.name}, which is {first.track}, not federated. {lines[0]}"
        )
    curves = itertools.groupby(findings.private, lambda point: point.name)
    lines += [
        _privacy(min(curve, key=lambda p: abs(p.params["epsilon"] - QUOTED_EPSILON))) for _, curve in curves
    ]
    return list(filter(None, lines))


def notes(findings: Findings) -> list[str]:
    """What was left out, merged or is too small to judge."""
    data, sites = findings.data, findings.sites
    copies = "Copies never straddle training and test."
    counted = [
        *((number, "row", f"Skipped {{}} without a {role}.") for role, number in data.skipped.items()),
        (data.repeats, "row", "Left out {} repeating another's text, label and site."),
        (data.texts_at_several_sites, "text", f"Found {{}} at several sites. {copies}"),
        (data.texts_with_several_labels, "text", f"Found {{}} with conflicting labels. {copies}"),
        (data.texts_cut, "text", "Cut {} short, at the limit of the model's tokens."),
        (data.texts_unreadable, "text", "The model cannot read {}: it lacks their script."),
    ]
    lines = [sentence.format(count(number, noun)) for number, noun, sentence in counted if number]
    named = {
        "Sites with no complete row": data.sites_without_records,
        "Labels with no complete row": data.labels_without_records,
        f"Sites with under {SMALL_SITE} records, whose scores say little": [
            f"{site.name} ({site.records})" for site in sites if site.records < SMALL_SITE
        ],
        "Sites with no test records": [site.name for site in sites if not site.majority],
        "Sites with nothing to train on alone for some test records, which that score leaves out": [
            site.name for site in sites if _records(site.alone) < _records(site.majority)
        ],
        "Sites that cannot be held out, as the others then give no shared model": [
            site.name
            for site in sites
            if site.majority and not site.held_out and findings.methods[0].track != "local"
        ],
        f"Labels with under {RARE_LABEL} records, which can hardly be learnt and lower macro-F1": [
            f"{label} ({number})" for label, number in data.labels.items() if number < RARE_LABEL
        ],
    }
    lines += [f"{heading}: {_listed(names)}." for heading, names in named.items() if names]
    gain, protocol = findings.overall.federated_minus_alone, findings.protocol
    open_question = gain and not gain.accuracy.sign and max(map(abs, gain.accuracy.ci95)) > 0.01
    if open_question and not protocol.cutoff and protocol.splits < 15:
        lines.append("More splits, such as --repeats 5, usually narrow the intervals.")
    return lines


def privacy_caveat(findings: Findings) -> str:
    """What the guarantees do not cover."""
    trusting = dict.fromkeys(
        each.name for each in findings.private if each.privacy and each.privacy.trusted_server
    )
    return (
        "The private mechanisms are simulated on this machine, and each ε covers one training. "
        + (f"The server is trusted to add the noise in {_listed(list(trusting))}. " if trusting else "")
        + "This report is not private: its counts and scores come from the records without noise."
    )


def _gain(overall: Site) -> str:
    gain = overall.federated_minus_alone
    if not gain:
        return "No site has both training and test records, so federating cannot be compared with training alone."
    effect = {1: "helps", -1: "hurts", 0: "makes no clear difference to accuracy"}[gain.accuracy.sign]
    return (
        f"Federating {effect}: against each site training alone, accuracy changes by "
        f"{_change(gain.accuracy)} and macro-F1 by {_change(gain.macro_f1)}."
    )


def _floor(overall: Site) -> str:
    lead = overall.federated_minus_majority
    if not lead or lead.accuracy.sign > 0:
        return ""
    return (
        "The federated model is not clearly better than always guessing the commonest label: it differs by "
        f"{_change(lead.accuracy)}. These texts may be too few, or say little about their labels."
    )


def _by_site(sites: Sequence[Site]) -> str:
    signs = {site.name: gain.accuracy.sign for site in sites if (gain := site.federated_minus_alone)}
    words = {1: "accuracy rises at", -1: "accuracy falls at", 0: "the change in accuracy is within noise at"}
    named = {phrase: [name for name in signs if signs[name] == sign] for sign, phrase in words.items()}
    parts = [
        f"{phrase} {'every site' if len(names) == len(sites) else _listed(names)}"
        for phrase, names in named.items()
        if names
    ]
    chance = " Among so many sites, up to one in twenty stands out by chance." if len(signs) >= 10 else ""
    return f"Taking each site's records by themselves, {'; '.join(parts)}.{chance}" if parts else ""


def _pooling(overall: Site) -> str:
    gap = overall.federated_minus_pooled
    if not gap:
        return ""
    opening = {1: "beats", -1: "falls short of", 0: "cannot be told from"}[gap.accuracy.sign]
    return f"Federating {opening} pooling the records: accuracy differs by {_change(gap.accuracy)}."


def _new_site(overall: Site) -> str:
    if not (overall.held_out and overall.federated):
        return ""
    accuracy = overall.held_out.accuracy
    return (
        f"A site that took no part in training gets {percent(accuracy.mean)}% accuracy "
        f"({percent(accuracy.ci95[0])} to {percent(accuracy.ci95[1])}). "
        f"With no site left out, it is {percent(overall.federated.accuracy.mean)}%."
    )


def _privacy(point: MethodScores) -> str:
    if not point.privacy:
        return ""
    relation = {1: "better than", -1: "worse than", 0: "within noise of"}
    standing = f"{relation[point.minus_majority.accuracy.sign]} guessing the commonest label"
    if point.minus_alone:
        standing = f"{relation[point.minus_alone.accuracy.sign]} training alone, and {standing}"
    return (
        f"Protecting {UNITS[point.privacy.unit]} at ε = {epsilon(point.privacy.epsilon)} with {point.name} changes "
        f"accuracy by {_change(point.minus_first.accuracy)}, to {percent(point.scores.accuracy.mean)}%. "
        f"That is {standing}."
    )


def in_points(difference: Value) -> list[str]:
    """A difference and its interval's ends in percentage points, with enough digits to show each end's sign."""
    digits = next((n for n in (1, 2) if all(round(100 * end, n) for end in difference.ci95)), 3)
    return [f"{100 * each:+z.{digits}f}" for each in (difference.mean, *difference.ci95)]


def _change(value: Value) -> str:
    mean, low, high = in_points(value)
    return f"{mean} points ({low} to {high}{'' if value.sign else ', within noise'})"


def _records(metrics: Metrics | None) -> int:
    return metrics.records if metrics else 0


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more
