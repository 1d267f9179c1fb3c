"""What a reader needs to weigh a comparison's verdict: what is shared, what ε means, and what was left out."""

from collections.abc import Sequence

from rca_fab_bench.harness.comparison.findings import Findings
from rca_fab_bench.reports.comparison.verdict import NEGLIGIBLE, protection
from rca_fab_bench.reports.wording import byte_count, count

SMALL_SITE = 30
RARE_LABEL = 5
MOST_LISTED = 12

PUBLIC = (
    "the label set",
    "the list of sites",
    "each site's number of records, and so its weight",
    "the features and the methods' settings, none of which is fitted on the records",
)
_SENT = {
    "centralized": "With this method the reports themselves go to a coordinator",
    "local": "With this method each site keeps to itself, and sends nothing",
    "sums": "Reports stay at their sites. Each sends a coordinator totals over its reports, and gets the shared model",
    None: "Reports stay at their sites. Each sends a coordinator numbers computed from them, and gets a model",
}


def site_legend(findings: Findings) -> str:
    """How to read the sites' sentences."""
    private = "".join(
        f" “With privacy” is joining with {protection(point)}." for point in findings.quoted[:1]
    )
    return (
        "The share of a site's own reports whose cause is named correctly. Gains and losses are against staying "
        f"alone, with the range that holds the true one 95 times in 100.{private}"
    )


def terms(findings: Findings) -> list[tuple[str, str]]:
    """(heading, text) for a reader who is new to federating."""
    first = findings.methods[0]
    sent = _SENT.get(first.track) or _SENT.get(first.server_saw, _SENT[None])
    risk = (
        ""
        if first.track != "federated"
        else " Without privacy, those numbers can still give away words of a report."
    )
    lines = [
        ("What is shared", f"{sent}: {byte_count(first.communication_bytes)} in all for one training.{risk}"),
        (
            "Too uncertain to tell",
            "There are too few records to say whether it is a gain or a loss. It does not mean that there is no "
            "difference: the range shows how large one could be.",
        ),
    ]
    privacy = [
        (
            "Privacy",
            "Random noise is added to what is shared, so that the model would be nearly the same without any one "
            "record. Protecting each whole site hides all of its records at once, and takes dozens of sites to work.",
        ),
        (
            "What ε means",
            "ε (epsilon) limits what the model can give away about what is protected, and smaller is safer. At ε = 1 "
            "an outsider's odds on a guess can grow about 3 times, and at ε = 3 about 20 times. At ε = 8 the limit is "
            "loose, about 3,000 times, and at ε = 30 it promises next to nothing.",
        ),
        ("Limits", privacy_caveat(findings)),
    ]
    return lines + privacy if findings.private else lines


def notes(findings: Findings) -> list[str]:
    """What was left out, merged or is too small to judge."""
    data, sites = findings.data, findings.sites
    copies = "Copies never straddle training and test."
    counted = [
        *((number, "row", f"Skipped {{}} without a {role}.") for role, number in data.skipped.items()),
        (data.repeats, "row", "Left out {} repeating another's text, label and site."),
        (data.texts_at_several_sites, "text", f"Found {{}} at several sites. {copies}"),
        (data.texts_with_several_labels, "text", f"Found {{}} with conflicting labels. {copies}"),
        (data.near_copies, "text", f"Found {{}} repeating another but for a number or a few words. {copies}"),
        (data.texts_cut, "text", "Cut {} short, at the limit of the model's tokens."),
        (data.texts_unreadable, "text", "The model cannot read {}: it lacks their script."),
    ]
    named = {
        "Sites that may be one, and are scored apart unless you rename them": [
            " / ".join(names) for names in data.similar_sites
        ],
        "Sites with no complete row": data.sites_without_records,
        "Labels with no complete row": data.labels_without_records,
        f"Sites with under {SMALL_SITE} records, whose scores say little": [
            f"{site.name} ({site.records})"
            for site in sites
            if site.records < SMALL_SITE and not site.members
        ],
        "Tiny sites, which are reported together, and alone can often only guess the commonest label": [
            name for site in sites for name in site.members
        ],
        "Sites with no test records": [site.name for site in sites if not site.majority],
        "Sites that cannot be held out, as the others then give no shared model": [
            site.name
            for site in sites
            if site.majority and not site.held_out and findings.methods[0].track != "local"
        ],
        f"Labels with under {RARE_LABEL} records, which can hardly be learnt and lower macro-F1": [
            f"{label} ({number})" for label, number in data.labels.items() if number < RARE_LABEL
        ],
    }
    lines = [sentence.format(count(number, noun)) for number, noun, sentence in counted if number]
    lines += [f"{heading}: {_listed(names)}." for heading, names in named.items() if names]
    gains = [gain.accuracy for site in (findings.overall, *sites) if (gain := site.federated_minus_alone)]
    open_question = any(not gain.sign and max(map(abs, gain.ci95)) > NEGLIGIBLE for gain in gains)
    if open_question and 1 < findings.protocol.splits < 15:
        lines.append("More splits, such as --repeats 5, usually narrow the ranges.")
    return lines


def privacy_caveat(findings: Findings) -> str:
    """What the guarantees do not cover."""
    trusting = any(each.privacy and each.privacy.trusted_server for each in findings.private)
    return (
        "The private mechanisms are simulated on this machine, and each ε covers one training. "
        + ("The coordinator is trusted to add the noise. " if trusting else "")
        + "This report is not private: its counts and scores come from the records without noise."
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more
