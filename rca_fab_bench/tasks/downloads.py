"""The pinned files that a real task is made from: downloaded once, or supplied by hand."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import cache_folder

HOST = "https://raw.githubusercontent.com"
BY_HAND = "RCA_FAB_BENCH_SOURCES"


class Source(NamedTuple):
    """Files in one folder of a GitHub repository (OWNER/REPO) at one commit, with the SHA-256 of each."""

    repository: str
    commit: str
    folder: str
    files: Mapping[str, str]


def fetch(source: Source, name: str) -> bytes:
    """The content of one of the source's files, which has its pinned checksum."""
    relative = Path(source.repository, source.folder, name)
    if folder := os.environ.get(BY_HAND):
        path = Path(folder).expanduser() / relative
    else:
        path = cache_folder() / "sources" / relative
        _download(source, path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise _refusal(source, f"Cannot read {path}: {error.strerror}.") from error
    if hashlib.sha256(content).hexdigest() != source.files[name]:
        raise _refusal(source, f"{path} has the wrong checksum: its SHA-256 must be {source.files[name]}.")
    return content


def _download(source: Source, path: Path) -> None:
    import pooch

    url = f"{HOST}/{source.repository}/{source.commit}/{source.folder}/{path.name}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        pooch.retrieve(url, f"sha256:{source.files[path.name]}", path.name, path.parent, progressbar=True)
    except OSError as error:
        raise _refusal(source, f"Cannot download {url} ({error}).") from error
    except ValueError as error:
        raise _refusal(source, f"The download of {url} has the wrong checksum, and was deleted.") from error


def _refusal(source: Source, problem: str) -> BenchError:
    return BenchError(
        f"{problem}\nTo supply the files by hand, get {', '.join(source.files)} from "
        f"https://github.com/{source.repository}/tree/{source.commit}/{source.folder}, "
        f"put them unchanged in DIR/{source.repository}/{source.folder}, and set {BY_HAND}=DIR."
    )
