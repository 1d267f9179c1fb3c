"""Results and rankings as text for a terminal."""

import itertools
from collections.abc import Iterable, Sequence

from rca_fab_bench.reports import wording
from rca_fab_bench.reports.columns import Column, columns, listed_elsewhere, listed_here
from rca_fab_bench.reports.text_table import printable, text_table
from rca_fab_bench.results.model import IN_DISTRIBUTION, Result
from rca_fab_bench.results.ranking import Ranking, Standing, rank_among, rankings

_LEGEND = (
    "Scores in %, ranked by in-distribution accuracy. Sampling is its 95% interval over test frames,\n"
    "F1 is macro-F1, and Random is the accuracy of a private method trained on random labels.\n"
    "≈ marks an entry that a paired comparison over test frames cannot tell from its group's leader."
)
_SAMPLING = Column(
    "sampling",
    "Sampling",
    lambda result: result.scores[IN_DISTRIBUTION].accuracy.sampling_ci95,
    wording.interval,
)
_SHORT_HEADINGS = {"accuracy": "In-dist.", "random": "Random", "f1": "F1"}
_TOP = 5


def describe(result: Result) -> str:
    """A readable summary of one result, with its three uncertainties by name."""
    notes = []
    if len(result.seeds) == 1:
        notes.append("One seed gives no interval over training seeds.")
    if not result.draws and result.track != "self-reported":
        notes.append("Partition draws were not measured: `--draws N` adds them.")
    parts = [
        f"{printable(result.name)}\n{text_table(wording.facts(result), header=False)}",
        text_table(wording.score_rows(result), "<>"),
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, parts))


def describe_rank(result: Result, others: Iterable[Result]) -> str:
    """Where `result` stands among its like in `others`, with the top of its tightest group."""
    found = rank_among(result, others)
    lines = []
    for group, standings in found:
        own = next(standing for standing in standings if standing.result is result)
        where = f"{group.dataset.config} · {wording.TRACK_NAMES[group.track]} · {wording.group_title(group)}"
        tie = " (cannot be told from the leader)" if own.near_leader else ""
        lines.append(printable(f"Rank {own.rank} of {len(standings)} in {where}{tie}"))
    shown = [each for place, each in enumerate(found[0].standings) if place < _TOP or each.result is result]
    rows = [_header(result.track), *(_row(each, ">" if each.result is result else " ") for each in shown)]
    return "\n\n".join(["\n".join(lines), text_table(rows, "<<>"), _LEGEND])


def leaderboard_tables(entries: Iterable[Result]) -> str:
    """One table for each dataset and track, with a section for each group."""
    by_track = itertools.groupby(rankings(entries), lambda ranking: ranking.group[:3])
    tables = [_track_table(list(found)) for _, found in by_track]
    return "\n\n".join([*tables, _LEGEND]) if tables else "There are no entries yet."


def _track_table(found: list[Ranking]) -> str:
    group = found[0].group
    rows: list[Sequence[str] | str] = [_header(group.track)]
    for ranking in found:
        if standings := listed_here(ranking):
            note = listed_elsewhere(ranking)
            rows.append(wording.group_title(ranking.group) + (f" ({note})" if note else ""))
            rows.extend(map(_row, standings))
    title = printable(f"{wording.TRACK_NAMES[group.track]} on {wording.data_title(group)}")
    return f"{title}\n{text_table(rows, '<<>')}"


def _columns(track: str) -> list[Column]:
    """The page's columns, with the sampling interval in place of the gap: a terminal cannot draw its bar."""
    found = [column for column in columns(track) if column.key != "gap"]
    found.insert([column.key for column in found].index("disjoint"), _SAMPLING)
    return found


def _header(track: str) -> list[str]:
    return ["Rank", "Entry", *(_SHORT_HEADINGS.get(column.key, column.heading) for column in _columns(track))]


def _row(standing: Standing, pointer: str = " ") -> list[str]:
    result = standing.result
    rank = f"{pointer}{standing.rank:>3}{'≈' if standing.near_leader else ''}"
    return [rank, result.name, *(column.text(result) for column in _columns(result.track))]
