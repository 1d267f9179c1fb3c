"""A leaderboard folder.

    entries/SLUG.json   one result each: the truth, from which the rest is derived
    sources/HASH.EXT    the code or predictions that entries came from, named by content; a folder for several files
    leaderboard.json    all entries in one file, described by schema.json
    index.html          the page

Writers hold a lock and replace whole files, sources first and derived files last. Readers need no lock.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import RECORD, OutputFolder
from rca_fab_bench.results.model import SCHEMA_VERSION, DatasetId, Result, Source, json_schema
from rca_fab_bench.results.stored import check_complete, read_results

LISTING = "leaderboard.json"
_DERIVED = (LISTING, "schema.json", "index.html")
_CONFLICT = re.compile(rb"(?ms)^<{7} .*^>{7} ")

Identity = tuple[str, DatasetId]
Helpers = tuple[tuple[str, bytes], ...]


class Addition(NamedTuple):
    """A result and the file it came from, with those that it imports. Only the suffix of `filename` is kept."""

    result: Result
    source_bytes: bytes | None = None
    filename: str = ".py"
    helpers: Helpers = ()


def name_taken(name: str, config: str) -> BenchError:
    return BenchError(
        f"{name!r} is already on this leaderboard for {config}. "
        "Choose another name, or replace it with --overwrite (overwrite=True in Python)."
    )


def _refuse(file: str, error: BenchError) -> None:
    raise error


class Board:
    """The entries in one folder. An entry is identified by its name and its dataset.

    `page` gives index.html, which is then written along with the entries. `writer` is as for `OutputFolder`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        page: Callable[[list[Result]], str] | None = None,
        writer: str = "board",
    ) -> None:
        self.files = OutputFolder(folder, writer)
        self.folder, self._page = self.files.path, page

    def entries(self) -> list[Result]:
        """All entries, in the order of their files' names. A folder that does not exist has none."""
        return list(self.by_file().values())

    def listed(self) -> list[Result]:
        """The entries as leaderboard.json lists them. They equal `entries()` unless it is stale or edited."""
        path = self.folder / LISTING
        return [check_complete(result) for result in read_results(path)] if path.exists() else []

    def by_file(self, damaged: Callable[[str, BenchError], None] = _refuse) -> dict[str, Result]:
        """Each entry under its file's name. One that only leaderboard.json holds has the name that it will get.

        `damaged` is told of each file that cannot be an entry. If it returns, the others are still read.
        """
        listed = self._readable_listing() if (self.folder / "entries").is_dir() else self.listed()
        entries: dict[str, Result] = {}
        for path in self.folder.glob("entries/[!.]*.json"):
            try:
                if len(results := read_results(path)) != 1:
                    raise BenchError(f"{str(path)!r} must hold one result, not {len(results)}.")
                entries[f"entries/{path.name}"] = check_complete(results[0])
            except BenchError as error:
                damaged(f"entries/{path.name}", error)
        filed = set(map(_identity, entries.values()))
        missing = [entry for entry in listed if _identity(entry) not in filed]
        if missing and not self._withdrawn(missing, listed):
            for result in missing:
                entries[_free_name(result, entries)] = result
        seen: dict[Identity, str] = {}
        for file, result in entries.items():
            if (first := seen.setdefault(_identity(result), file)) != file:
                damaged(file, BenchError(f"{result.name!r} is entered twice: {first!r} and {file!r}."))
        return dict(sorted(entries.items()))

    def check(self) -> None:
        """Refuse, before any training, a folder that is damaged or cannot take an entry."""
        self.files.check(_DERIVED if self._page else _DERIVED[:2], self._granted(self.by_file()))

    def source_path(self, entry: Result) -> Path:
        """The main file kept with an entry, once all of its files are known to be those that it records."""
        if entry.source is None:
            raise BenchError(f"{entry.name!r} has no kept source.")
        for file, sha256 in entry.source.files.items():
            path = self.folder / file
            if not (path.resolve().is_relative_to((self.folder / "sources").resolve()) and path.is_file()):
                raise BenchError(f"The source of {entry.name!r}, {file!r}, is not in sources/.")
            if hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
                raise BenchError(f"The source of {entry.name!r}, {file!r}, has been changed.")
        return self.folder / entry.source.file

    def read_source(self, entry: Result) -> bytes:
        """The content of `source_path(entry)`."""
        return self.source_path(entry).read_bytes()

    def add(
        self,
        result: Result,
        source_bytes: bytes | None = None,
        filename: str = ".py",
        overwrite: bool = False,
    ) -> Result:
        """Enter one result with its source, and return it as stored. See `add_all`."""
        return self.add_all([Addition(result, source_bytes, filename)], overwrite)[0]

    def add_all(self, additions: Iterable[Addition], overwrite: bool = False) -> list[Result]:
        """Enter results, and return them as stored: with `source` pointing to the kept file.

        If any is invalid, or would replace a different entry without `overwrite`, nothing is written.
        """
        prepared = [(_as_stored(*addition), Addition(*addition)) for addition in additions]
        self.check()
        with self.files.lock:
            before = self.by_file()
            names = {_identity(entry): file for file, entry in before.items()}
            after = dict(before)
            written = [file for file in before if not (self.folder / file).exists()]
            unpacking = len(written)
            for result, _ in prepared:
                file = names.get(_identity(result)) or _free_name(result, after)
                if after.get(file, result) != result and not overwrite:
                    raise name_taken(result.name, result.dataset.config)
                names[_identity(result)], after[file] = file, result
                written += [file] if overwrite or file not in before else []

            files: dict[str, bytes] = {}
            for result, (_, content, _, helpers) in prepared:
                if result.source and content is not None:
                    files.update(zip(result.source.files, [content, *dict(helpers).values()], strict=True))
            files |= {file: f"{after[file].to_json()}\n".encode() for file in written}
            files |= self._derived([after[file] for file in sorted(after)])
            granted = [*self._granted(before), *written]
            if unpacking and self.files.written_by(LISTING):
                self.files.disown(LISTING)  # or, after a kill, those not yet unpacked would seem withdrawn
            self.files.write(files, granted)
            kept = {entry.source.file for entry in after.values() if entry.source}
            for entry in before.values():
                if entry.source and entry.source.file not in kept:
                    with contextlib.suppress(BenchError):  # A source that was changed is its editor's.
                        self.source_path(entry)
                        for file in entry.source.files:
                            (self.folder / file).unlink()
        return [result for result, _ in prepared]

    def refresh(self) -> list[Result]:
        """Bring the derived files up to date, and return the entries."""
        self.add_all([])
        return self.entries()

    def _derived(self, entries: list[Result]) -> dict[str, bytes]:
        files = {LISTING: leaderboard_json(entries).encode(), "schema.json": json_schema().encode()}
        return files | ({"index.html": self._page(entries).encode()} if self._page else {})

    def _readable_listing(self) -> list[Result]:
        try:
            return self.listed()
        except BenchError:
            return []

    def _withdrawn(self, missing: list[Result], listed: list[Result]) -> bool:
        """Whether listed entries lack a file because it was deleted. In doubt they are kept."""
        if not (self.folder / "entries").is_dir():
            return False
        if (self.folder / RECORD).exists():
            return bool(self.files.written_by(LISTING))  # We list only entries that have a file.
        # Release 1.0.0 kept no record, but a board that it unpacked has a schema, and files or sources.
        has_sources = all(each.source and (self.folder / each.source.file).exists() for each in missing)
        return (self.folder / "schema.json").exists() and (has_sources or 2 * len(missing) < len(listed))

    def _granted(self, entries: dict[str, Result]) -> list[str]:
        """The derived files that may be replaced whatever the record says, as after a merge by git."""
        present = {name: path.read_bytes() for name in _DERIVED if (path := self.folder / name).is_file()}
        granted = [name for name in present if entries and _CONFLICT.search(present[name])]
        listed = self._readable_listing()
        # A listing may go if no result goes with it: each is an entry's, or was withdrawn.
        now = {_identity(entry): entry for entry in entries.values()}
        if listed and all(now.get(_identity(entry), entry) == entry for entry in listed):
            granted.append(LISTING)
        if not all(map(self.files.written_by, present)):
            same = [name for name, data in self._derived(listed).items() if present.get(name) == data]
            granted += [name for name in same if name != LISTING or not listed]
        return granted


def _free_name(result: Result, taken: dict[str, Result]) -> str:
    """A readable file name. The hash keeps apart names that slug alike or differ only in case."""
    words = re.findall(r"[a-z0-9]+", f"{result.name[:48]} {result.dataset.config[:24]}".lower())
    digest = hashlib.sha256(msgspec.json.encode(_identity(result))).hexdigest()
    stem = f"entries/{'-'.join([*words, digest[:8]])}"
    while f"{stem}.json" in taken:
        stem += "_"
    return f"{stem}.json"


def leaderboard_json(entries: Iterable[Result]) -> str:
    """The text of leaderboard.json: one entry a line."""
    lines = ",".join(f"\n{msgspec.json.encode(entry).decode()}" for entry in entries)
    return f'{{"schema_version": {SCHEMA_VERSION}, "entries": [{lines}\n]}}\n'


def source_record(
    content: bytes, filename: str, *, predictions: bool, entry: str | None = None, helpers: Helpers = ()
) -> Source:
    """Where a leaderboard keeps this content. A method of several files gets a folder."""
    sha256 = hashlib.sha256(content).hexdigest()
    others = {path: hashlib.sha256(each).hexdigest() for path, each in helpers}
    suffix = re.search(r"\.[a-z0-9]{1,10}\Z", filename.lower())
    file = f"sources/{sha256[:16]}{suffix[0] if suffix else ''}"
    if others:
        file = f"sources/{hashlib.sha256(msgspec.json.encode([sha256, others])).hexdigest()[:16]}/__main__.py"
    kind: Literal["code", "predictions"] = "predictions" if predictions else "code"
    return Source(kind=kind, file=file, sha256=sha256, entry=entry, helpers=others)


def _as_stored(result: Result, source_bytes: bytes | None, filename: str, helpers: Helpers = ()) -> Result:
    """The result as it will be read back: what could not be, would make the whole board unreadable."""
    if source_bytes is not None:
        entry = result.source.entry if result.source else None
        source = source_record(
            source_bytes, filename, predictions=result.track == "self-reported", entry=entry, helpers=helpers
        )
        result = msgspec.structs.replace(result, source=source)
    try:
        return check_complete(msgspec.convert(result.to_dict(), Result))
    except msgspec.ValidationError as error:
        raise BenchError(f"{result.name!r} is not a valid result: {error}") from None


def _identity(result: Result) -> Identity:
    return result.name, result.dataset
