"""Finding a table's header, and the column that plays each role."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import regex

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.writing import folded, letters

HEADER_ROWS = 100  # how far down a file or sheet the header may be
TEXT_COLUMNS = ("text", "description", "report", "narrative", "summary")
LABEL_COLUMNS = ("label", "root cause", "cause", "class", "category")
# A label column with a loose name is not taken unasked beside one whose name has any of these in it.
_LOOSE_LABELS = ("cause", "class", "category")
_LABEL_HINTS = ("cause", "label", "failuremode", "defecttype", "reasoncode")

Names = str | tuple[str, ...] | list[str]  # a column's name, the obvious names for it, or columns to join

_JOINERS = regex.compile(r"[ \p{Pd}\p{Pc}]+")


def fold(name: str) -> str:
    """`name` without what people type differently: letter case, spaces, hyphens and underscores."""
    return _JOINERS.sub("", folded(name))


def listing(names: Sequence[str], most: int = 40) -> str:
    """Quoted names for a message, cut short if they are many or long."""
    shown = [repr(_shortened(name)) for name in names if name]
    if len(shown) > most:
        shown[most:] = [f"and {len(shown) - most} more"]
    return ", ".join(shown) or "none"


def _shortened(name: str) -> str:
    if len(name) <= 60 and letters(name) <= 60:
        return name
    return name[: bisect.bisect(range(1, 58), 57, key=lambda end: letters(name[:end]))] + "..."


def text_names(text: object) -> Names:
    """The columns of text that a user named, or else the obvious names."""
    names = [str(name) for name in (text if isinstance(text, list | tuple) else [text]) if name is not None]
    return names or (*TEXT_COLUMNS, "report text", "problem description", "reason for recall")


@dataclass(frozen=True)
class Wanted:
    """What to read from `source`: the names for each role's column, and the roles that may be absent.

    With `flags`, the user has `--encoding` and a flag for each role, so a doubt is answered by asking for one.
    `every_row` keeps the rows that are no records: empty ones, and repeats of the header.
    """

    columns: Mapping[str, Names]
    optional: Collection[str] = ()
    encoding: str | None = None
    flags: bool = False
    every_row: bool = False
    source: str = ""

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether `row` names every column that is required."""
        return all(found or role in self.optional for role, found in self._matches(row).items())

    def header_at(self, rows: Sequence[Sequence[str]]) -> int | None:
        """The first row that is a header, unless it is a title of one cell, such as "Report", above the real one."""
        first = next((i for i, row in enumerate(rows) if self.is_header(row)), None)
        if first is None:
            return None
        wide = next((i for i in range(first, len(rows)) if sum(map(bool, rows[i])) > 1), first)
        return wide if self.is_header(rows[wide]) else first

    def count(self, row: Sequence[str]) -> int:
        """How many roles `row` has a name for."""
        return sum(map(bool, self._matches(row).values()))

    def likely_header(self, rows: Sequence[Sequence[str]]) -> Sequence[str]:
        """The row to list in an error when none is the header: title rows fill fewer cells than it does."""
        return max(rows, key=lambda row: (self.count(row), sum(map(bool, row))), default=[])

    def locate(self, header: Sequence[str]) -> dict[str, list[int]]:
        """The positions in `header` of each role that it has: one, unless columns are to be joined."""
        matches = self._matches(header)
        problems = []
        for role, found in matches.items():
            names = self.columns[role]
            doubtful = [] if isinstance(names, list) else found + self._rivals(role, header, matches)
            if len(doubtful) > 1:
                fix = f"keep one, or call it alone {names if isinstance(names, str) else names[0]!r}"
                if self.flags and not isinstance(names, str):
                    fix = f"choose with --{role}"
                shown = listing([header[i] for i in doubtful])
                problems.append(f"more than one column could be the {role} ({shown}); {fix}")
            elif not found and role not in self.optional:
                tried = [names] if isinstance(names, str) else names
                lacking = [name for name in tried if not _named(header, name)] or tried
                fix = f"; name it with --{role}" if self.flags and isinstance(names, tuple) else ""
                problems.append(f"no {role} column (looked for {listing(lacking)}{fix})")
        if problems:
            raise BenchError(f"{self.source}: {'; '.join(problems)}. Columns found: {listing(header)}.")
        positions = {role: found for role, found in matches.items() if found}
        used = [i for found in positions.values() for i in found]
        if self.flags and len(set(used)) < len(used):
            roles = ", ".join(
                f"{role} is {listing([header[i] for i in at])}" for role, at in positions.items()
            )
            raise BenchError(f"{self.source}: each role needs a column of its own, but {roles}.")
        return positions

    def _rivals(self, role: str, header: Sequence[str], matches: Mapping[str, list[int]]) -> list[int]:
        guessed = self.flags and role == "label" and isinstance(self.columns[role], tuple)
        if not guessed or not any(fold(header[i]) in _LOOSE_LABELS for i in matches[role]):
            return []
        taken = {i for found in matches.values() for i in found}
        free = (i for i in range(len(header)) if i not in taken)
        return [i for i in free if any(hint in fold(header[i]) for hint in _LABEL_HINTS)]

    def _matches(self, header: Sequence[str]) -> dict[str, list[int]]:
        def given(names: Sequence[str]) -> list[int]:
            # The exact spelling comes first, so that a user can choose between "Label" and "label".
            found = [
                [i for i, cell in enumerate(header) if cell and cell == name] or _named(header, name)
                for name in names
            ]
            return list(dict.fromkeys(i for each in found for i in each)) if all(found) else []

        named = {
            role: given([names] if isinstance(names, str) else names)
            for role, names in self.columns.items()
            if not isinstance(names, tuple)
        }
        taken = {i for found in named.values() for i in found}

        def obvious(names: Sequence[str]) -> list[int]:
            found = [i for i in _named(header, *names) if i not in taken]
            return [i for i in _named(header, names[0]) if i in found] or found

        return {
            role: named[role] if role in named else obvious(names) for role, names in self.columns.items()
        }


def _named(header: Sequence[str], *names: str) -> list[int]:
    keys = set(map(fold, names)) - {""}
    return [i for i, cell in enumerate(header) if fold(cell) in keys]
