"""Finding a table's header, and the column that plays each role."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import regex

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.writing import folded, letters

HEADER_ROWS = 100  # how far down a file or sheet the header may be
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


@dataclass(frozen=True)
class Wanted:
    """The columns to read from `source`: for each role, the user's name for it or a tuple of obvious ones."""

    source: str
    columns: Mapping[str, str | tuple[str, ...]]
    optional: Collection[str]

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether `row` names every column that is required."""
        return all(found or role in self.optional for role, found in self._matches(row).items())

    def count(self, row: Sequence[str]) -> int:
        """How many roles `row` has a name for."""
        return sum(map(bool, self._matches(row).values()))

    def likely_header(self, rows: Sequence[Sequence[str]]) -> Sequence[str]:
        """The row to list in an error when none is the header: title rows fill fewer cells than it does."""
        return max(rows, key=lambda row: (self.count(row), sum(map(bool, row))), default=[])

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """The position in `header` of each role that it has."""
        matches = self._matches(header)
        problems = []
        for role, found in matches.items():
            names = self.columns[role]
            if len(found) > 1:
                problems.append(
                    f"more than one column could be the {role} ({listing([header[i] for i in found])}); "
                    f"keep one, or call it alone {names if isinstance(names, str) else names[0]!r}"
                )
            elif not found and role not in self.optional:
                tried = [names] if isinstance(names, str) else names
                problems.append(f"no {role} column (looked for {listing(tried)})")
        if problems:
            raise BenchError(f"{self.source}: {'; '.join(problems)}. Columns found: {listing(header)}.")
        return {role: found[0] for role, found in matches.items() if found}

    def _matches(self, header: Sequence[str]) -> dict[str, list[int]]:
        keyed = [fold(name) for name in header]

        def named(*names: str) -> list[int]:
            keys = {fold(name) for name in names}
            return [i for i, key in enumerate(keyed) if key and key in keys]

        # The exact spelling comes first, so that a user can choose between "Label" and "label".
        given = {
            role: [i for i, cell in enumerate(header) if cell and cell == name] or named(name)
            for role, name in self.columns.items()
            if isinstance(name, str)
        }
        taken = {i for found in given.values() for i in found}

        def obvious(names: Sequence[str]) -> list[int]:
            found = [i for i in named(*names) if i not in taken]
            return [i for i in named(names[0]) if i in found] or found

        return {
            role: given[role] if role in given else obvious(names) for role, names in self.columns.items()
        }
