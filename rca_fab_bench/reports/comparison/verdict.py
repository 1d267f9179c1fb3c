"""A comparison's answers in plain words. A claim of a difference rests on a paired interval that leaves out zero."""

from rca_fab_bench.harness.comparison.findings import Findings, MethodScores, Site
from rca_fab_bench.reports.wording import count, epsilon, percent
from rca_fab_bench.results.resampling import Metrics, Value

UNITS = {"record": "each record", "client": "each whole site"}
# A difference is called negligible only if its whole interval lies within this of zero.
NEGLIGIBLE = 0.01


def verdict(findings: Findings) -> list[str]:
    """The answers for all sites together, the main one first."""
    overall, first = findings.overall, findings.methods[0]
    lines = [_gain(overall), _floor(overall), _tally(findings)]
    if first.track in ("centralized", "local"):
        lines[0] = (
            f"The federated scores are those of {first.name}, which is {first.track}, not federated. {lines[0]}"
        )
    units = [point.privacy and point.privacy.unit for point in findings.quoted]
    lines += [_privacy(point, named=len(set(units)) < len(units)) for point in findings.quoted]
    return list(filter(None, [*lines, _pooling(overall), _new_site(overall)]))


def site_verdicts(findings: Findings) -> dict[str, str]:
    """What each site gains by joining, from its own records. Each sentence follows the site's name."""
    private = next(iter(findings.quoted), None)
    return {site.name: _site(site, private) for site in findings.sites}


def protection(point: MethodScores) -> str:
    """Such as "each record protected at ε = 8"."""
    assert point.privacy
    return f"{UNITS[point.privacy.unit]} protected at ε = {epsilon(point.privacy.epsilon)}"


def in_points(difference: Value) -> list[str]:
    """A difference and its interval's ends in percentage points, with enough digits to show each end's sign."""
    digits = next((n for n in (1, 2) if all(round(100 * end, n) for end in difference.ci95)), 3)
    return [f"{100 * each:+z.{digits}f}" for each in (difference.mean, *difference.ci95)]


def _site(site: Site, private: MethodScores | None) -> str:
    if not site.federated:
        return "None of its records was tested."
    joined = f"{_share(site.federated)} by joining"
    if not (site.alone and site.federated_minus_alone):
        return f"It has too few records to train alone, and gets {joined}."
    sentence = f"{_share(site.alone)} right alone and {joined}: {_effect(site.federated_minus_alone)}."
    if private and (scores := private.by_site.get(site.name)):
        gain = private.minus_alone_by_site.get(site.name)
        sentence += f" With privacy, {_share(scores)}{f': {_effect(gain)}' if gain else ''}."
    return sentence


def _gain(overall: Site) -> str:
    gain = overall.federated_minus_alone
    if not (gain and overall.alone and overall.federated):
        return "No site has both training and test records, so federating cannot be compared with training alone."
    opening = {1: "Federating helps", -1: "Federating hurts"}.get(gain.accuracy.sign) or (
        "Federating makes next to no difference"
        if _negligible(gain.accuracy)
        else "It is too uncertain to tell whether federating helps"
    )
    return (
        f"{opening}: together the sites name the right cause for {_share(overall.federated)} of reports, against "
        f"{_share(overall.alone)} each alone, a change of {_change(gain.accuracy)}."
    )


def _floor(overall: Site) -> str:
    lead = overall.federated_minus_majority
    if not lead or lead.accuracy.sign > 0:
        return ""
    return (
        "The federated model is not clearly better than always guessing the commonest label: it differs by "
        f"{_change(lead.accuracy)}. These texts may be too few, or say little about their labels."
    )


def _tally(findings: Findings) -> str:
    gains = [
        gain.accuracy for site in findings.sites if not site.members and (gain := site.federated_minus_alone)
    ]
    if not gains:
        return ""
    signs, negligible = [gain.sign for gain in gains], sum(not g.sign and _negligible(g) for g in gains)
    kinds = {
        "a clear gain for {}": signs.count(1),
        "a clear loss for {}": signs.count(-1),
        "next to no change for {}": negligible,
        "too uncertain to tell for {}": signs.count(0) - negligible,
    }
    parts = ", ".join(kind.format(count(number, "site")) for kind, number in kinds.items() if number)
    chance = " Among so many, up to one in twenty stands out by chance." if len(gains) >= 10 else ""
    return f"Judged on each site's own records, joining is {parts}.{chance}"


def _pooling(overall: Site) -> str:
    gap = overall.federated_minus_pooled
    if not gap:
        return ""
    if overall.federated == overall.pooled:
        return "Pooling all records in one place would score the same as federating."
    return f"Against pooling all records in one place, federating is {_effect(gap)}."


def _new_site(overall: Site) -> str:
    if not overall.held_out:
        return ""
    low, high = map(percent, overall.held_out.accuracy.ci95)
    return f"A newcomer that took no part in training would get {_share(overall.held_out)} ({low} to {high})."


def _privacy(point: MethodScores, named: bool) -> str:
    sentence = f"With {protection(point)}{f' by {point.name}' if named else ''}, the sites get {_share(point.scores)}"
    sentence += f". Against staying alone that is {_effect(point.minus_alone)}." if point.minus_alone else "."
    if point.without_noise and point.minus_without_noise:
        sentence += (
            f" The same learner gets {_share(point.without_noise)} without noise, so the noise "
            f"{_cost(point.minus_without_noise.accuracy)}."
        )
    if point.minus_majority.accuracy.sign <= 0:
        sentence += " The protected model is not clearly better than guessing the commonest label."
    return sentence


def _cost(difference: Value) -> str:
    mean, low, high = in_points(Value(-difference.mean, (-difference.ci95[1], -difference.ci95[0])))
    if difference.sign < 0:
        return f"costs {mean[1:]} points ({low[1:]} to {high[1:]})"
    if difference.sign > 0:
        return f"even helps, by {_change(difference)}"
    return f"costs at most {high[1:]} points"


def _effect(difference: Metrics) -> str:
    value = difference.accuracy
    mean, low, high = in_points(value)
    if value.sign:
        return f"a {'gain' if value.sign > 0 else 'loss'} of {mean[1:]} points ({low} to {high})"
    return (
        f"{'next to no change' if _negligible(value) else 'too uncertain to tell'} ({low} to {high} points)"
    )


def _negligible(value: Value) -> bool:
    return max(map(abs, value.ci95)) <= NEGLIGIBLE


def _change(value: Value) -> str:
    return "{} points ({} to {})".format(*in_points(value))


def _share(scores: Metrics) -> str:
    return f"{percent(scores.accuracy.mean)}%"
