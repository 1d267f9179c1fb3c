"""Frozen sentence encoders as features. Only a text that is not in the cache loads the model."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError, import_extra
from rca_fab_bench.features.cache import EmbeddingCache

CHUNK = 2048  # texts encoded between writes to the cache, so that an interrupted run keeps its work
_CHANGED = "The files in {} have changed. Leave out '@DIGEST' for the model that is there now."


@dataclass(frozen=True)
class Encoder:
    """A model: a hub name at a commit, or a folder with the digest of its files."""

    model: str
    revision: str
    local: bool = False

    @property
    def store(self) -> EmbeddingCache:
        return EmbeddingCache(self.revision if self.local else f"{self.model}@{self.revision}")

    def embed(self, texts: Sequence[str], cache: bool) -> NDArray[np.float32]:
        """Embeddings of unit length, then an intercept: [n, dimensions + 1]."""
        distinct = list(dict.fromkeys(texts)) or [""]  # even no texts need the model's width
        vectors = self.store.get(distinct) if cache else {}
        missing = sorted((text for text in distinct if text not in vectors), key=len)  # least padding
        for start in range(0, len(missing), CHUNK):
            chunk = missing[start : start + CHUNK]
            rows = _load(self).encode(well_formed(chunk), normalize_embeddings=True, show_progress_bar=False)
            encoded = dict(zip(chunk, np.asarray(rows, np.float32), strict=True))
            vectors.update(self.store.put(encoded) if cache else encoded)
        features = np.ones((len(texts), len(vectors[distinct[0]]) + 1), np.float32)
        for row, text in zip(features, texts, strict=True):
            row[:-1] = vectors[text]
        return features

    def network(self) -> Any:
        """A new copy of the `transformers` model, frozen. No code of the model's own is run."""
        import torch

        transformers = import_extra("transformers", "encoders")
        with loading(self), torch.random.fork_rng(devices=[]), contextlib.ExitStack() as after:
            torch.default_generator.manual_seed(0)  # for layers that the files lack, such as a pooler
            if transformers.logging.is_progress_bar_enabled():
                transformers.logging.disable_progress_bar()
                after.callback(transformers.logging.enable_progress_bar)
            load = transformers.AutoModel.from_pretrained
            return (
                load(self.model, revision=self.revision, trust_remote_code=False).requires_grad_(False).eval()
            )

    def read(self, name: str, download: bool) -> str:
        """One of the model's text files, or "" if it is absent."""
        path: object = Path(self.model, name)
        if not self.local:
            import huggingface_hub as hub

            path = hub.try_to_load_from_cache(self.model, name, revision=self.revision)
            if path is None and download:
                with contextlib.suppress(hub.errors.EntryNotFoundError):
                    path = hub.hf_hub_download(self.model, name, revision=self.revision)
        return Path(path).read_text("utf-8") if isinstance(path, str | Path) and Path(path).exists() else ""


PINNED = {
    "minilm": Encoder("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    "mpnet": Encoder("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130"),
}


def find_encoder(name: str, marker: str = "modules.json") -> Encoder:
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
            raise BenchError(_CHANGED.format(encoder.model))
        return encoder
    if folder.is_absolute() or model.startswith("."):
        raise BenchError(f"There is no encoder folder at {model}.")
    return Encoder(model, _commit(model, revision or "main", marker))


def _commit(model: str, revision: str, marker: str) -> str:
    """The commit that `revision` names: the one already downloaded, if any, so that no network is needed."""
    import huggingface_hub as hub

    try:
        path = hub.try_to_load_from_cache(model, marker, revision=revision)
        if not isinstance(path, str):
            path = hub.hf_hub_download(model, marker, revision=revision)
    except Exception as error:  # the hub's errors share no base class across its versions
        raise BenchError(
            f"{model!r} is not a folder, and no model of that name with a {marker} could be fetched "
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
    load = import_extra("sentence_transformers", "encoders").SentenceTransformer
    with loading(encoder):
        return load(encoder.model, revision=None if encoder.local else encoder.revision)


@contextlib.contextmanager
def loading(encoder: Encoder) -> Iterator[None]:
    """Refuse a folder that has changed, and give one message for any failure to load."""
    if encoder.local and _digest(Path(encoder.model)) != encoder.revision:
        raise BenchError(_CHANGED.format(encoder.model))
    try:
        yield
    except Exception as error:  # a model's files can be wrong in any number of ways
        raise BenchError(f"Cannot load the encoder {encoder.model}: {_first_line(error)}") from error


def well_formed(texts: Sequence[str]) -> list[str]:
    """Tokenizers refuse half of a surrogate pair, which a JSON export can hold."""
    return [text.encode(errors="replace").decode() for text in texts]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
