"""Reading stored results: one result's JSON, a leaderboard.json, or the published entries."""

from pathlib import Path

import msgspec

import rca_fab_bench
from rca_fab_bench.errors import BenchError
from rca_fab_bench.results.migrations import Fields, migrated, stored_version
from rca_fab_bench.results.model import Result
from rca_fab_bench.tasks.registry import tests_of


def read_results(path: Path) -> list[Result]:
    """The results in a JSON file that holds one result or a whole leaderboard, in the current schema."""
    try:
        fields = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Fields)
        stored_version(fields)
        return [migrated(entry) for entry in msgspec.convert(fields.get("entries", [fields]), list[Fields])]
    except (msgspec.DecodeError, msgspec.ValidationError, UnicodeDecodeError, BenchError) as error:
        raise BenchError(f"{str(path)!r} is not a valid result file: {error}") from None


def published_entries() -> list[Result]:
    """The entries of the project's own leaderboard, as of this release."""
    return read_results(Path(rca_fab_bench.__path__[-1], "leaderboard", "leaderboard.json"))


def check_complete(result: Result) -> Result:
    """Refuse a result that lacks any of its task's test sets."""
    if result.validation:
        raise BenchError(f"{result.name!r} was scored on validation alone, so it cannot be an entry.")
    for test in tests_of(result.dataset.config):
        if test not in result.scores:
            raise BenchError(f"{result.name!r} has no score on {test}. An entry needs every test set.")
    return result
