"""Results and rankings as text for a terminal."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rca_fab_bench.errors import BenchError
from rca_fab_bench.reports import wording
from rca_fab_bench.reports.columns import Column, columns
from rca_fab_bench.reports.text_table import printable, text_table
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.ranking import Ranking, Standing, all_rankings, rank_among
from rca_fab_bench.tasks.registry import can_redraw

_LEGEND = (
    "Scores in %, ranked by Mean: the mean accuracy of the test sets. Sampling is its 95% interval over test samples.",
    "F1 is macro-F1, and Random the accuracy of a private method trained on random labels, both averaged likewise.",
    "≈ marks an entry that a paired comparison cannot tell from its group's leader.",
)
_SITES = "Sites is the mean accuracy over the sites of the first test set, and P10 their 10th percentile."
_SAMPLING = Column("sampling", "Sampling", lambda each: each.accuracy.sampling_ci95, wording.interval)
_TOP = 5


class Table(NamedTuple):
    """`rows` start with the header. One that is a string heads a section."""

    title: str
    rows: list[Sequence[str] | str]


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
        *(text_table(rows, "<>") for test in result.scores if (rows := wording.site_rows(result, test))),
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
    return "\n\n".join(["\n".join(lines), text_table(rows, "<<>"), "\n".join(_legend(found[:1]))])


def tables_of(entries: Iterable[Result], config: str | None = None) -> tuple[list[Table], list[str]]:
    """One table for each dataset and track, with a section for each group, and their legend."""
    ranked = all_rankings(entries)
    present = dict.fromkeys(ranking.group.dataset.config for ranking in ranked)
    if config is not None and config not in present:
        known = printable(", ".join(present)) or "none"
        raise BenchError(f"This leaderboard has no table for {config!r}. It has: {known}.")
    ranked = [ranking for ranking in ranked if config in (None, ranking.group.dataset.config)]
    by_track = itertools.groupby(ranked, lambda ranking: ranking.group[:4])
    return [_track_table(list(found)) for _, found in by_track], _legend(ranked)


def as_text(tables: Sequence[Table], legend: Sequence[str]) -> str:
    parts = [f"{printable(title)}\n{text_table(rows, '<<>')}" for title, rows in tables]
    return "\n\n".join([*parts, "\n".join(legend)]) if tables else "There are no entries yet."


def leaderboard_tables(entries: Iterable[Result]) -> str:
    return as_text(*tables_of(entries))


def _legend(found: list[Ranking]) -> list[str]:
    results = [standing.result for ranking in found for standing in ranking.standings]
    sites = (
        [_SITES]
        if any(column.key == "sites" for each in found for column in columns(each.standings[0].result))
        else []
    )
    return [*_LEGEND, *sites, *([f"† {wording.PERSONALISED}."] if any(map(wording.mark, results)) else [])]


def _track_table(found: list[Ranking]) -> Table:
    group, table = found[0].group, _columns(found[0].standings[0].result)
    rows: list[Sequence[str] | str] = [_header(table)]
    for ranking in found:
        if standings := ranking.listed:
            note = wording.listed_elsewhere(ranking)
            rows.append(wording.group_title(ranking.group) + (f" ({note})" if note else ""))
            rows += [_row(standing, table) for standing in standings]
    return Table(f"{wording.TRACK_NAMES[group.track]} on {wording.data_title(group)}", rows)


def _columns(entry: Result) -> list[Column]:
    """The page's columns, with the sampling interval in place of the gap: a terminal cannot draw its bar."""
    found = [column for column in columns(entry) if column.key != "gap"]
    found.insert([column.key for column in found].index("accuracy") + 1, _SAMPLING)
    return found


def _header(table: list[Column]) -> list[str]:
    return ["Rank", "Entry", *(column.short or column.heading for column in table)]


def _row(standing: Standing, table: list[Column], pointer: str = " ") -> list[str]:
    rank = f"{pointer}{standing.rank:>3}{'≈' if standing.near_leader else ''}"
    return [
        rank,
        standing.result.name + wording.mark(standing.result),
        *(column.text(standing.result) for column in table),
    ]
