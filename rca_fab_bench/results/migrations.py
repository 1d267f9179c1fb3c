"""Bringing a stored result up to the current schema as it is read. The file itself is left as it is.

To change the schema, raise `SCHEMA_VERSION` and add a step to `_STEPS`. A new field with a default needs no step.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.results.intervals import sampling_intervals
from rca_fab_bench.results.model import SCHEMA_VERSION, Privacy, Result, Scores

Fields = dict[str, Any]


def migrated(fields: Fields) -> Result:
    """The result that this JSON object holds, whichever release wrote it."""
    for version in range(stored_version(fields), SCHEMA_VERSION):
        for step in _STEPS[version]:
            fields = fields | step(fields)
    return msgspec.convert(fields | {"schema_version": SCHEMA_VERSION}, Result)


def stored_version(fields: Fields) -> int:
    """The schema of a result or a leaderboard, if this release can read it."""
    version = fields.get("schema_version", 1)
    if type(version) is not int or not 1 <= version <= SCHEMA_VERSION:
        raise BenchError(
            f"its schema_version is {version!r}, and this release reads 1 to {SCHEMA_VERSION}. "
            "If a later release wrote it, upgrade rca_fab_bench."
        )
    return version


def _beta_intervals(fields: Fields) -> Fields:
    """Schema 1 held bootstrap intervals, which were too narrow near a perfect score."""
    tests = msgspec.convert(fields, _Scored).scores
    plain = msgspec.to_builtins(tests)
    for test, scores in tests.items():
        counts = scores.group_sizes, scores.group_correct, scores.confusion
        for metric, interval in sampling_intervals(*counts, scores.macro_f1.mean).items():
            plain[test][metric]["sampling_ci95"] = interval
    return {"scores": plain}


def _limit_in_command(fields: Fields) -> Fields:
    """A command of schema 1 did not hold the method to the ε that it had spent."""
    if not fields.get("privacy") or not isinstance(command := fields.get("command"), str) or not command:
        return {}
    return {"command": f"{command} --max-epsilon {msgspec.convert(fields['privacy'], Privacy).limit:g}"}


class _Scored(msgspec.Struct):
    scores: dict[str, Scores]


# From each schema to the next. A step is given the unchecked JSON object, and returns the fields that change.
_STEPS: dict[int, list[Callable[[Fields], Fields]]] = {1: [_beta_intervals, _limit_in_command]}
