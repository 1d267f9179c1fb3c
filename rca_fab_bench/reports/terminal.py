"""Results and rankings as text for a terminal."""

import itertools
from collections.abc import Iterable, Sequence

from rca_fab_bench.reports import wording
from rca_fab_bench.reports.columns import Column, columns
from rca_fab_bench.reports.text_table import printable, text_table
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.ranking import Ranking, Standing, rank_among, rankings
from rca_fab_bench.tasks.registry import can_redraw

_LEGEND = (
    "Scores in %, ranked by accuracy on the first test set. Sampling is its 95% interval over test samples,\n"
    "F1 is macro-F1, and Random is the accuracy of a private method trained on random labels.\n"
    "≈ marks an entry that a paired comparison on that test set cannot tell from its group's leader."
)
_SAMPLING = Column("sampling", "Sampling", lambda each: each.ranked.accuracy.sampling_ci95, wording.interval)
_TOP = 5


def describe(result: Result) -> str:
    """A readable summary of one result, with its three uncertainties by name."""
    notes = []
    if len(result.seeds) == 1:
        notes.append("One seed gives no interval over training seeds.")
    if not result.draws and result.track != "self-reported" and can_redraw(result.dataset.config):
        notes.append("Partition draws were not measured: `--draws N` adds them.")
    parts = [
        f"{printable(result.name)}\n{text_table(wording.facts(result), header=False)}",
        text_table(wording.score_rows(result), "<>"),
        text_table(wording.curve_rows(result), "<>") if result.curve else "",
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
    table = _columns(result)
    rows = [_header(table), *(_row(each, table, ">" if each.result is result else " ") for each in shown)]
    return "\n\n".join(["\n".join(lines), text_table(rows, "<<>"), _LEGEND])


def leaderboard_tables(entries: Iterable[Result]) -> str:
    """One table for each dataset and track, with a section for each group."""
    by_track = itertools.groupby(rankings(entries), lambda ranking: ranking.group[:4])
    tables = [_track_table(list(found)) for _, found in by_track]
    return "\n\n".join([*tables, _LEGEND]) if tables else "There are no entries yet."


def _track_table(found: list[Ranking]) -> str:
    group, table = found[0].group, _columns(found[0].standings[0].result)
    rows: list[Sequence[str] | str] = [_header(table)]
    for ranking in found:
        if standings := ranking.listed:
            note = wording.listed_elsewhere(ranking)
            rows.append(wording.group_title(ranking.group) + (f" ({note})" if note else ""))
            rows += [_row(standing, table) for standing in standings]
    title = printable(f"{wording.TRACK_NAMES[group.track]} on {wording.data_title(group)}")
    return f"{title}\n{text_table(rows, '<<>')}"


def _columns(entry: Result) -> list[Column]:
    """The page's columns, with the sampling interval in place of the gap: a terminal cannot draw its bar."""
    found = [column for column in columns(entry) if column.key != "gap"]
    found.insert([column.key for column in found].index("accuracy") + 1, _SAMPLING)
    return found


def _header(table: list[Column]) -> list[str]:
    return ["Rank", "Entry", *(column.short or column.heading for column in table)]


def _row(standing: Standing, table: list[Column], pointer: str = " ") -> list[str]:
    rank = f"{pointer}{standing.rank:>3}{'≈' if standing.near_leader else ''}"
    return [rank, standing.result.name, *(column.text(standing.result) for column in table)]
