"""A leaderboard folder.

    entries/SLUG.json   one result each: the truth, from which the rest is derived
    sources/HASH.EXT    the code or predictions that entries came from, named by content
    leaderboard.json    all entries in one file, described by schema.json
    index.html          the page

Writers hold a lock and replace whole files, sources first and derived files last. Readers need no lock.
"""

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import write_atomically
from rca_fab_bench.results.model import SCHEMA_VERSION, DatasetId, Result, Source, json_schema
from rca_fab_bench.results.stored import check_complete, read_results

if TYPE_CHECKING:
    from filelock import BaseFileLock

Identity = tuple[str, DatasetId]


class Addition(NamedTuple):
    """A result and the file it came from. Only the suffix of `filename` is kept."""

    result: Result
    source_bytes: bytes | None = None
    filename: str = ".py"


def name_taken(name: str, config: str) -> BenchError:
    return BenchError(
        f"{name!r} is already on this leaderboard for {config}. "
        "Choose another name, or replace it with --overwrite (overwrite=True in Python)."
    )


class Board:
    """The entries in one folder. An entry is identified by its name and its dataset."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()

    @functools.cached_property
    def lock(self) -> "BaseFileLock":
        """Held by whoever writes to the folder. The system releases it if the holder is killed."""
        from filelock import FileLock

        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    def entries(self) -> list[Result]:
        """All entries, in the order of their files' names. A folder that does not exist has none."""
        return list(self._read().values())

    def listed(self) -> list[Result]:
        """The entries as leaderboard.json lists them. They equal `entries()` unless it is stale or edited."""
        path = self.folder / "leaderboard.json"
        return [check_complete(result) for result in read_results(path)] if path.exists() else []

    def source_path(self, entry: Result) -> Path:
        """The file kept with an entry, once it is known to be the one that the entry records."""
        if entry.source is None:
            raise BenchError(f"{entry.name!r} has no kept source.")
        path = self.folder / entry.source.file
        if path.resolve().parent != (self.folder / "sources").resolve() or not path.is_file():
            raise BenchError(f"The source of {entry.name!r}, {entry.source.file!r}, is not in sources/.")
        if hashlib.sha256(path.read_bytes()).hexdigest() != entry.source.sha256:
            raise BenchError(f"The source of {entry.name!r}, {entry.source.file!r}, has been changed.")
        return path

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
        prepared = [(_as_stored(*addition), addition[1]) for addition in additions]
        with self.lock:
            before = self._read()
            paths = {_identity(entry): path for path, entry in before.items()}
            after = dict(before)
            for result, _ in prepared:
                path = paths.get(_identity(result)) or self._free_path(result, after)
                if after.get(path, result) != result and not overwrite:
                    raise name_taken(result.name, result.dataset.config)
                paths[_identity(result)], after[path] = path, result

            self._make_entries_folder(before)
            for result, content in prepared:
                if result.source and content is not None:
                    write_if_changed(self.folder / result.source.file, content)
            for path, result in after.items():
                if result != before.get(path):
                    write_atomically(path, result.to_json() + "\n")
            self._write_derived([after[path] for path in sorted(after)])
            for file in _source_files(before.values()) - _source_files(after.values()):
                if re.fullmatch(r"sources/[0-9a-f]{16}(\.\w+)?", file):
                    (self.folder / file).unlink(missing_ok=True)
        return [result for result, _ in prepared]

    def refresh(self) -> list[Result]:
        """Bring leaderboard.json and schema.json up to date, and return the entries."""
        with self.lock:
            entries = self.entries()
            self._write_derived(entries)
        return entries

    def _read(self) -> dict[Path, Result]:
        entries: dict[Path, Result] = {}
        if not (self.folder / "entries").is_dir():
            for result in self.listed():
                entries[self._free_path(result, entries)] = result
            self._refuse_foreign_files()
        else:
            for path in (self.folder / "entries").glob("[!.]*.json"):
                results = read_results(path)
                if len(results) != 1:
                    raise BenchError(f"{str(path)!r} must hold one result, not {len(results)}.")
                entries[path] = check_complete(results[0])
        seen: dict[Identity, Path] = {}
        for path, result in entries.items():
            if (first := seen.setdefault(_identity(result), path)) != path:
                raise BenchError(f"{result.name!r} is entered twice: {first.name!r} and {path.name!r}.")
        return {path: entries[path] for path in sorted(entries)}

    def _refuse_foreign_files(self) -> None:
        """A website's folder, given by mistake, must not lose its index.html."""
        for name in ("index.html", "schema.json"):
            if (self.folder / name).exists() and not (self.folder / "leaderboard.json").exists():
                raise BenchError(f"{self.folder} is not a leaderboard, and its {name} would be overwritten.")

    def _free_path(self, result: Result, taken: dict[Path, Result]) -> Path:
        """A readable file name. The hash keeps apart names that slug alike or differ only in case."""
        words = re.findall(r"[a-z0-9]+", f"{result.name[:48]} {result.dataset.config[:24]}".lower())
        digest = hashlib.sha256(msgspec.json.encode(_identity(result))).hexdigest()
        path = self.folder / "entries" / f"{'-'.join([*words, digest[:8]])}.json"
        while path in taken:
            path = path.with_stem(f"{path.stem}_")
        return path

    def _make_entries_folder(self, listed: dict[Path, Result]) -> None:
        """Unpack a lone leaderboard.json. The folder appears whole, because from then on it is the truth."""
        if listed and not (self.folder / "entries").is_dir():
            draft = self.folder / ".entries.tmp"
            shutil.rmtree(draft, ignore_errors=True)
            for path, result in listed.items():
                write_atomically(draft / path.name, result.to_json() + "\n")
            draft.rename(self.folder / "entries")

    def _write_derived(self, entries: list[Result]) -> None:
        write_if_changed(self.folder / "leaderboard.json", leaderboard_json(entries).encode())
        write_if_changed(self.folder / "schema.json", json_schema().encode())


def leaderboard_json(entries: Iterable[Result]) -> str:
    """The text of leaderboard.json: one entry a line."""
    lines = ",".join(f"\n{msgspec.json.encode(entry).decode()}" for entry in entries)
    return f'{{"schema_version": {SCHEMA_VERSION}, "entries": [{lines}\n]}}\n'


def source_record(content: bytes, filename: str, *, predictions: bool, entry: str | None = None) -> Source:
    """Where a leaderboard keeps this content."""
    sha256 = hashlib.sha256(content).hexdigest()
    suffix = re.search(r"\.[a-z0-9]{1,10}\Z", filename.lower())
    file = f"sources/{sha256[:16]}{suffix[0] if suffix else ''}"
    return Source(kind="predictions" if predictions else "code", file=file, sha256=sha256, entry=entry)


def write_if_changed(path: Path, content: bytes) -> None:
    """Write atomically, but leave a file alone that already has this content."""
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)


def _as_stored(result: Result, source_bytes: bytes | None, filename: str) -> Result:
    """The result as it will be read back: what could not be, would make the whole board unreadable."""
    if source_bytes is not None:
        entry = result.source.entry if result.source else None
        source = source_record(
            source_bytes, filename, predictions=result.track == "self-reported", entry=entry
        )
        result = msgspec.structs.replace(result, source=source)
    try:
        return check_complete(msgspec.convert(result.to_dict(), Result))
    except msgspec.ValidationError as error:
        raise BenchError(f"{result.name!r} is not a valid result: {error}") from None


def _identity(result: Result) -> Identity:
    return result.name, result.dataset


def _source_files(entries: Iterable[Result]) -> set[str]:
    return {entry.source.file for entry in entries if entry.source}
