"""Embeddings kept on disk by model and by the hash of their text."""

import contextlib
import hashlib
import os
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vectors = dict[str, NDArray[np.float32]]


class EmbeddingCache:
    """One model's embeddings, in an SQLite file that processes may share. A failure costs only time."""

    def __init__(self, model: str) -> None:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.path = root / "rca_fab_bench" / "embeddings" / f"{_key(model).hex()[:32]}.sqlite"

    def get(self, texts: Iterable[str]) -> Vectors:
        """The embeddings of those texts that have one."""
        found: Vectors = {}
        with self._tolerating_failure(), self._transaction() as database:
            database.execute("BEGIN")  # one lock for all the reads
            found = _select(database, texts)
        return found

    def put(self, vectors: Mapping[str, NDArray[np.float32]]) -> Vectors:
        """Store `vectors`, and return them as stored: the first writer wins, so that all runs agree."""
        stored = dict(vectors)
        rows = [(_key(text), vector.astype("<f4").tobytes()) for text, vector in vectors.items()]
        with self._tolerating_failure(), self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
            stored = _select(database, vectors)
        return stored

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.path, timeout=120)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS embeddings (text BLOB PRIMARY KEY, vector BLOB)")
            yield database

    @contextlib.contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            warnings.warn(f"Not using the cache {self.path} ({error}). It is safe to delete.", stacklevel=1)


def _select(database: sqlite3.Connection, texts: Iterable[str]) -> Vectors:
    query = "SELECT vector FROM embeddings WHERE text = ?"
    return {
        text: np.frombuffer(row[0], "<f4") for text in texts for row in database.execute(query, [_key(text)])
    }


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
