"""Frozen sentence encoders as features. Only a text that is not in the cache loads the model."""

import functools
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError, import_extra
from rca_fab_bench.features.cache import EmbeddingCache

_CHUNK = 2048  # texts encoded between writes to the cache, so that an interrupted run keeps its work


@dataclass(frozen=True)
class Encoder:
    """A sentence-transformers model: a hub name at a commit, or a folder with the digest of its files."""

    model: str
    revision: str
    local: bool = False

    def embed(self, texts: Sequence[str], cache: bool) -> NDArray[np.float32]:
        """Embeddings of unit length, then an intercept: [n, dimensions + 1]."""
        distinct = list(dict.fromkeys(texts)) or [""]  # even no texts need the model's width
        store = EmbeddingCache(self.revision if self.local else f"{self.model}@{self.revision}")
        vectors = store.get(distinct) if cache else {}
        missing = sorted((text for text in distinct if text not in vectors), key=len)  # least padding
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            encoded = dict(zip(chunk, self._encode(chunk), strict=True))
            vectors.update(store.put(encoded) if cache else encoded)
        features = np.ones((len(texts), len(vectors[distinct[0]]) + 1), np.float32)
        for row, text in zip(features, texts, strict=True):
            row[:-1] = vectors[text]
        return features

    def _encode(self, texts: list[str]) -> NDArray[np.float32]:
        # The tokenizer refuses half of a surrogate pair, which a JSON export can hold.
        texts = [text.encode(errors="replace").decode() for text in texts]
        vectors = _load(self).encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)


PINNED = {
    "minilm": Encoder("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    "mpnet": Encoder("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130"),
}


def find_encoder(name: str) -> Encoder:
    """Pin `HUB_ID[@REVISION]` to a commit, or `FOLDER[@DIGEST]` to the files that it holds now."""
    model, revision = name, ""
    if "@" in name and not Path(name).expanduser().is_dir():
        model, _, revision = name.rpartition("@")
    if not model:
        raise BenchError("Name the encoder: 'encoder:HUB_ID', 'encoder:HUB_ID@REVISION' or 'encoder:FOLDER'.")
    if re.fullmatch("[0-9a-f]{40}", revision):
        return Encoder(model, revision)
    folder = Path(model).expanduser()
    if folder.is_dir():
        encoder = Encoder(str(folder.resolve()), _digest(folder), local=True)
        if revision not in ("", encoder.revision):
            raise BenchError(_changed(encoder.model))
        return encoder
    if folder.is_absolute() or model.startswith("."):
        raise BenchError(f"There is no encoder folder at {model}.")
    return Encoder(model, _commit(model, revision or "main"))


def _commit(model: str, revision: str) -> str:
    """The commit that `revision` names: the one already downloaded, if any, so that no network is needed."""
    import huggingface_hub as hub

    try:
        path = hub.try_to_load_from_cache(model, "modules.json", revision=revision)
        if not isinstance(path, str):
            path = hub.hf_hub_download(model, "modules.json", revision=revision)
    except Exception as error:  # the hub's errors share no base class across its versions
        raise BenchError(
            f"{model!r} is not a folder, and no sentence-transformers model of that name could be fetched "
            f"at revision {revision!r}: {_first_line(error)}"
        ) from error
    return Path(path).parent.name


def _digest(folder: Path) -> str:
    """A digest of the names and contents of a folder's files, hidden ones aside."""
    digest = hashlib.sha256()
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    for name in sorted(name.as_posix() for name in names if not any(p.startswith(".") for p in name.parts)):
        with (folder / name).open("rb") as file:
            digest.update(name.encode() + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


@functools.lru_cache(maxsize=1)
def _load(encoder: Encoder) -> Any:
    """The model, on the best device that sentence-transformers finds. No code of the model's own is run."""
    if encoder.local and _digest(Path(encoder.model)) != encoder.revision:
        raise BenchError(_changed(encoder.model))
    load = import_extra("sentence_transformers", "encoders").SentenceTransformer
    try:
        return load(encoder.model, revision=None if encoder.local else encoder.revision)
    except Exception as error:  # a model's files can be wrong in any number of ways
        raise BenchError(f"Cannot load the encoder {encoder.model}: {_first_line(error)}") from error


def _changed(folder: str) -> str:
    return f"The files in {folder} have changed. Use 'encoder:{folder}' for the model that is there now."


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
