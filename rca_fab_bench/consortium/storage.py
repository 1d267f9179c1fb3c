"""The files that a consortium depends on: for their owner alone, and on the disk before anything relies on them."""

import os
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

from rca_fab_bench.errors import BenchError

FORMAT = 1

Stored = TypeVar("Stored", bound="Versioned")


class Versioned(msgspec.Struct, kw_only=True):
    format: int = FORMAT


def write_private(path: Path, content: bytes) -> None:
    """Replace `path` in one step that outlasts a power cut."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(".tmp", ".", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if os.name == "posix":  # The new name is part of the folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def store(path: Path, value: Versioned) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def load(path: Path, kind: type[Stored], what: str) -> Stored:
    try:
        content = path.read_bytes()
        if (found := msgspec.json.decode(content, type=Versioned).format) != FORMAT:
            raise BenchError(
                f"{path} has format {found}, and this version reads {FORMAT}. Upgrade rca_fab_bench."
            )
        return msgspec.json.decode(content, type=kind)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise BenchError(f"There is no {what} at {path}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BenchError(f"{path} is no {what}, or is damaged: {error}.") from None
