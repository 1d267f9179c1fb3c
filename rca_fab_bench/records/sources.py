"""The table files behind some paths, which may be folders, zip archives or gzipped. Nothing is unpacked to disk."""

import contextlib
import functools
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.records.cells import check_size

Opener = Callable[[], contextlib.AbstractContextManager[Any]]

_NO_RECORDS = (".", "~$", "__MACOSX")  # hidden files, Excel's locks and what macOS adds to an archive
_NOTES = ("readme", "license", "licence")


@dataclass(frozen=True)
class File:
    """A table file. `name` is for messages, `size` counts its bytes unpacked, and `open` gives them."""

    name: str
    suffix: str
    size: int
    packed: bool
    open: Opener

    @contextlib.contextmanager
    def text(self, encoding: str | None) -> Iterator[Iterator[str]]:
        """The file's lines, with their ends and without a byte order mark."""
        with self.open() as file, io.TextIOWrapper(file, encoding or "utf-8", newline="") as lines:
            yield _checked(lines)

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The file's bytes, for a format that jumps about in them."""
        with self.open() as file:
            yield io.BytesIO(file.read()) if self.packed else file


def _checked(lines: Iterator[str]) -> Iterator[str]:
    first = next(lines, "")
    if "\0" in first:
        raise UnicodeError  # UTF-16 without its byte order mark can pass for UTF-8
    yield first.removeprefix("\ufeff")
    yield from lines


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the failures of a disk or an archive into a message."""
    try:
        yield
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise BenchError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def table_files(paths: Sequence[str | os.PathLike[str]], suffixes: Collection[str]) -> list[File]:
    """The files in the order given, and those of a folder or an archive in the order of their names."""
    files: list[File] = []
    seen = set()
    for given in paths:
        name, path, before = os.fspath(given), Path(given).expanduser(), len(files)
        with reading(name):
            found = list(_walk(name, path, suffixes)) if path.is_dir() else [(name, path)]
        for shown, each in found:
            with reading(shown):
                size = each.stat().st_size
                if each.resolve() in seen:
                    raise BenchError(f"{shown} is given twice. Give each file once.")
                seen.add(each.resolve())
                if each.suffix.lower() == ".zip":
                    files += _members(shown, each, suffixes)
                elif _suffix(each) in suffixes:
                    files.append(_file(shown, size, False, functools.partial(each.open, "rb")))
                else:
                    raise BenchError(
                        f"{shown} is not a table file. Give one of: {', '.join(suffixes)}; "
                        "or a folder, .zip or .gz of them."
                    )
            check_size(name, size=sum(file.size for file in files if file.packed))
        if len(files) == before:
            raise BenchError(f"{name} holds no table file ({', '.join(suffixes)}).")
    return files


def _suffix(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


def _holds_records(path: PurePath, suffixes: Collection[str]) -> bool:
    hidden = any(part.startswith(_NO_RECORDS) and part != ".." for part in path.parts)
    return not hidden and path.stem.lower() not in _NOTES and _suffix(path) in (*suffixes, ".zip")


def _walk(name: str, folder: Path, suffixes: Collection[str]) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()):
        shown = os.path.join(name, path.name)
        if path.is_dir():
            if not path.name.startswith(_NO_RECORDS):
                yield from _walk(shown, path, suffixes)
        elif _holds_records(PurePath(path.name), suffixes):
            yield shown, path


def _members(name: str, path: Path, suffixes: Collection[str]) -> Iterator[File]:
    with zipfile.ZipFile(path) as archive:
        members = {PurePosixPath(each.filename.replace("\\", "/")): each for each in archive.infolist()}
    total = 0
    for inner, member in sorted(members.items()):
        if not member.is_dir() and _holds_records(inner, suffixes):
            if _suffix(inner) == ".zip":
                raise BenchError(f"{name} holds another archive, {inner.name!r}. Unpack the outer one first.")
            file = _file(f"{name}/{inner}", member.file_size, True, functools.partial(_member, path, member))
            total += file.size
            check_size(name, size=total)
            yield file


@contextlib.contextmanager
def _member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        try:
            file = archive.open(member)  # which gives no more bytes than the archive declares
        except RuntimeError as error:
            raise OSError("it has a password or an unusual compression, so unpack it first") from error
        with file:
            yield file


def _file(name: str, size: int, packed: bool, opener: Opener) -> File:
    if not name.lower().endswith(".gz"):
        return File(name, _suffix(PurePath(name)), size, packed, opener)

    @contextlib.contextmanager
    def unzipped() -> Iterator[gzip.GzipFile]:
        with opener() as file, gzip.GzipFile(fileobj=file, mode="rb") as content:
            yield content

    size = 0
    with unzipped() as content:  # gzip does not record a size that can be trusted
        while piece := content.read(1 << 20):
            size += len(piece)
            check_size(name, size=size)
    return File(name, _suffix(PurePath(name)), size, True, unzipped)
