"""Output folders. A file is ours to replace only while it has the content that we recorded for it."""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING

from rca_fab_bench.errors import BenchError

if TYPE_CHECKING:
    from filelock import BaseFileLock

RECORD = ".rca-fab-bench"
_OUTGOING = "outgoing"  # in place of a writer: a file that is not ours, which a killed write was to replace

# Release 1.0.0 kept no record. Its manifests hold digests, and its schema.json was always the same.
_MANIFESTS = {"manifest.json": "reproduce", "data/manifest.json": "generate"}
_FIRST_SCHEMA = "schema.json", "e64e8a829dac186848cca95fdd0b97357d05f8a69c17ce0ca77d6b8053188cf1"
# These mark its pages, listings, comparisons, sweep tables and plots. They show no edit, so the file is set aside.
_MARKS = re.compile(
    rb'<footer class="wrap note">Written by rca_fab_bench \d'
    rb'|\A{"schema_version": 1, "entries": \[\r?\n'
    rb'|\A{\n "schema_version": 1,\n "data": {\n  "columns"'
    rb"|\A(\xef\xbb\xbf)?method,alpha,clients,data_seed,.*,dataset_sha256,scorer_version,command,"
    rb"|\A\x89PNG(?s:.{33})pHYs\0\0\x13\xfe\0\0\x13\xfe(?s:.{9})IDAT"
)


class OutputFolder:
    """A folder in which the command `writer` writes. Files are named by their path in it, with forward slashes."""

    def __init__(self, path: str | os.PathLike[str], writer: str) -> None:
        self.path, self.writer = Path(path).expanduser(), writer
        self._drafts = self.path / f"{RECORD}.tmp"

    @functools.cached_property
    def lock(self) -> "BaseFileLock":
        """Held by whoever writes to the folder. The system releases it if the holder is killed."""
        from filelock import FileLock

        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / f"{RECORD}.lock")

    def written_by(self, name: str) -> str | None:
        """The command that wrote this file, if nobody has changed it since."""
        writer = self._record().get((name, self._digest(name)))
        return None if writer == _OUTGOING else writer

    def check(self, names: Collection[str], granted: Collection[str] = ()) -> list[str]:
        """Refuse unless all of `names` can be written, and return those that must be set aside first.

        This writes nothing, so call it before long work. `granted` are files that the caller knows may be replaced.
        """
        record, unproven = self._record(), []
        recorded = {name for name, _ in record}
        for name in names:
            path = self.path / name
            parent = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
            if not (parent.is_dir() and os.access(parent, os.W_OK)):
                what = "a file, not a folder" if parent.is_file() else "not a folder that can be written to"
                raise BenchError(f"Cannot write {path}: {parent} is {what}.")
            digest = self._digest(name)
            writer = record.get((name, digest))
            if not os.path.lexists(path) or writer not in (None, _OUTGOING) or (digest and name in granted):
                continue
            if writer or (digest and name not in recorded and _MARKS.search(path.read_bytes())):
                unproven.append(name)
            elif not self.lock.is_locked and os.path.exists(self.lock.lock_file):
                with self.lock:  # A writer may have been between the record and the file.
                    return self.check(names, granted)
            else:
                raise BenchError(
                    f"{path} is in the way: rca-fab-bench did not write it, or it has been changed since. "
                    "Move it, or choose another folder."
                )
        return unproven

    def write(self, files: Mapping[str, bytes], granted: Collection[str] = ()) -> None:
        """Put `files` in place, in order. If one is refused, or the disk cannot take them all, none is."""
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        self.check(self.changed(files), granted)  # A refused folder does not even get a lock file.
        with self.lock:
            shutil.rmtree(self._drafts, ignore_errors=True)  # what a killed writer left
            changed, before = self.changed(files), self._record()
            unproven = self.check(changed, granted)
            # Until the last file is in place the record has both contents, so a kill leaves each one ours.
            during = {(name, old): _OUTGOING for name in changed if (old := self._digest(name))} | before
            during |= {(name, digests[name]): self.writer for name in changed}
            after = {key: writer for key, writer in before.items() if key[0] not in files}
            after |= dict.fromkeys(digests.items(), self.writer)
            if changed or after != before:
                steps = [(name, files[name]) for name in changed]
                self._commit([(RECORD, _text(during)), *steps, (RECORD, _text(after))], unproven)

    def changed(self, files: Mapping[str, bytes]) -> list[str]:
        """The files that do not have this content yet."""
        return [name for name in files if self._digest(name) != hashlib.sha256(files[name]).hexdigest()]

    def disown(self, name: str) -> None:
        """Take a file off the record. Hold the lock."""
        record = {key: writer for key, writer in self._record().items() if key[0] != name}
        write_atomically(self.path / RECORD, _text(record))

    def set_aside(self, name: str) -> None:
        """Rename a file that is in our place, but may hold someone's work."""
        path = self.path / name
        kept = path.replace(path.with_name(f"{path.name}.{self._digest(name)[:8]}.old"))
        print(f"The earlier {path.name} is kept as {kept}", file=sys.stderr)

    def _commit(self, steps: list[tuple[str, bytes]], unproven: list[str]) -> None:
        stored: list[str] = []
        try:
            self._drafts.mkdir(exist_ok=True)
            for number, (_, content) in enumerate(steps):
                (self._drafts / str(number)).write_bytes(content)
            for number, (name, content) in enumerate(steps):
                if name in unproven:
                    self.set_aside(name)
                try:
                    os.replace(self._drafts / str(number), self.path / name)
                except OSError:  # Its subfolder is new, or a link to another disk.
                    write_atomically(self.path / name, content)
                stored += [name] if name != RECORD else []
        except OSError as error:
            outcome = f"Only these were stored: {', '.join(stored)}." if stored else "Nothing was stored."
            raise BenchError(f"Cannot write in {self.path}: {error.strerror or error}. {outcome}") from error
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def _digest(self, name: str) -> str:
        """Empty for anything but a plain file: we make no links, so a link is someone else's."""
        path = self.path / name
        plain = path.is_file() and not path.is_symlink()
        return hashlib.sha256(path.read_bytes()).hexdigest() if plain else ""

    def _record(self) -> dict[tuple[str, str], str]:
        """The writer of each (name, digest). Other lines are skipped, so both sides of a git conflict count."""
        if (self.path / RECORD).is_file():
            text = (self.path / RECORD).read_text("utf-8", "replace")
            lines = re.findall(r"(?m)^([0-9a-f]{64}) (\w+) (.+)$", text)
            return {(name, digest): writer for digest, writer, name in lines}
        record = {_FIRST_SCHEMA: "board"} if self._digest(_FIRST_SCHEMA[0]) else {}
        for name, writer in _MANIFESTS.items():
            with contextlib.suppress(OSError, ValueError, KeyError, AttributeError, TypeError):
                manifest = json.loads((self.path / name).read_bytes())
                if "rca_fab_bench" in (*manifest, manifest.get("dataset")) and self._digest(name):
                    record |= dict.fromkeys([*manifest["files"].items(), (name, self._digest(name))], writer)
        return record


class OutputFile:
    """One file among the user's own, of any size. Its record is in the cache, so its folder gets nothing else."""

    def __init__(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        self.path, self.overwrite = Path(path).expanduser(), overwrite
        name = hashlib.sha256(os.fsencode(os.path.realpath(self.path))).hexdigest()
        self._record = cache_folder() / "written" / name

    def check(self) -> None:
        """Refuse unless the place is free, or holds what we wrote there, or may be overwritten."""
        if self.path.exists() and not self.path.is_file():
            raise BenchError(f"{self.path} is not a file. Give the name of a file to write.")
        if os.path.lexists(self.path) and not self.overwrite:
            recorded = self._record.is_file() and not self.path.is_symlink()
            if not (recorded and self._record.read_bytes() == _file_digest(self.path)):
                raise BenchError(
                    f"{self.path} is in the way: rca-fab-bench did not write it, or it has been changed since. "
                    "Choose another name, or replace it with --overwrite."
                )

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A draft, which takes the file's place in one step if all goes well."""
        draft = self.path.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as file:
                if self.path.exists():
                    shutil.copymode(self.path, draft)
                yield file
            digest = _file_digest(draft)
            self.check()  # Someone may have saved a file there meanwhile.
            os.replace(draft, self.path)
        except OSError as error:
            raise BenchError(
                f"Cannot write {self.path}: {error.strerror or error}. Nothing was stored."
            ) from error
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
        with contextlib.suppress(OSError):  # With no record, the next run only has to ask.
            write_atomically(self._record, digest)


def _file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _text(record: Mapping[tuple[str, str], str]) -> bytes:
    lines = [f"{digest} {writer} {name}\n" for (name, digest), writer in sorted(record.items())]
    return "".join(["# The files here that rca-fab-bench wrote, and so may replace.\n", *lines]).encode()


def cache_folder() -> Path:
    """Where we keep what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rca_fab_bench"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content` (text as UTF-8) in one step. Commands write through `OutputFolder`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
