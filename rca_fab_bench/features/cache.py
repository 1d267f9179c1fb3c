"""Embeddings kept on disk by model and by the hash of their text."""

import contextlib
import hashlib
import sqlite3
import warnings
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.files import cache_folder

Vectors = dict[str, NDArray[np.float32]]


class EmbeddingCache:
    """One model's embeddings, in an SQLite file that processes may share. A failure costs only time."""

    def __init__(self, model: str) -> None:
        self.path = cache_folder() / "embeddings" / f"{_key(model).hex()[:32]}.sqlite"

    def get(self, texts: Iterable[str]) -> Vectors:
        """The embeddings of those texts that have one."""
        return self._exchange({}, texts)

    def put(self, vectors: Mapping[str, NDArray[np.float32]]) -> Vectors:
        """Store `vectors`, and return them as stored: the first writer wins, so that all runs agree."""
        return self._exchange(vectors, vectors)

    def _exchange(self, new: Mapping[str, NDArray[np.float32]], wanted: Iterable[str]) -> Vectors:
        rows = [(_key(text), vector.astype("<f4").tobytes()) for text, vector in new.items()]
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS embeddings (text BLOB PRIMARY KEY, vector BLOB)")
                database.execute("BEGIN")  # one lock for all the reads
                database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
                query = "SELECT vector FROM embeddings WHERE text = ?"
                found = ((text, database.execute(query, [_key(text)]).fetchone()) for text in wanted)
                return {text: np.frombuffer(row[0], "<f4") for text, row in found if row}
        except (OSError, sqlite3.Error) as error:
            warnings.warn(f"Not using the cache {self.path} ({error}). It is safe to delete.", stacklevel=1)
            return dict(new)


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
