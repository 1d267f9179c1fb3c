"""A model's folder: arrays, a manifest and a card. Reading one runs no code and unpickles nothing."""

import hashlib
import os
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from rca_fab_bench import __version__
from rca_fab_bench.errors import BenchError
from rca_fab_bench.features.registry import Featurizer, featurizer
from rca_fab_bench.files import OutputFolder
from rca_fab_bench.models import arrays
from rca_fab_bench.models.manifest import FORMAT, Manifest
from rca_fab_bench.models.model import Model

FILES = ARRAYS, MANIFEST, CARD = "model.safetensors", "model.json", "README.md"
BESIDE = "encoder-beside:"  # in place of the path of an encoder's folder


class _Format(msgspec.Struct):
    format: int


def save_model(model: Model, folder: str | os.PathLike[str]) -> None:
    from rca_fab_bench.models.card import model_card

    parts = {"shared": arrays.linear_arrays(model.shared)}
    parts["familiarity"] = arrays.familiarity_arrays(model.familiarity)
    for number, own in enumerate(model.personal.values()):
        parts[f"site{number}"] = arrays.linear_arrays(own, model.shared)
    content = safetensors.numpy.save(
        {f"{part}.{name}": np.ascontiguousarray(each) for part in parts for name, each in parts[part].items()}
    )
    manifest = manifest_of(model)
    manifest = msgspec.structs.replace(manifest, sha256=_digest(content, msgspec.to_builtins(manifest)))
    text = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    OutputFolder(folder, "train").write(
        {ARRAYS: content, MANIFEST: text, CARD: model_card(manifest).encode()}
    )


def manifest_of(model: Model) -> Manifest:
    features, encoder = model.featurizer.name, model.featurizer.encoder
    if encoder and encoder.local:
        features = features.replace(f"encoder:{encoder.model}", BESIDE + Path(encoder.model).name)
    return Manifest(
        written_by=f"rca_fab_bench {__version__}",
        labels=list(model.labels),
        features=features,
        sites=list(model.sites),
        confidence=model.confidence,
        about=model.about,
    )


def load_model(folder: str | os.PathLike[str]) -> Model:
    """The model that `train` or `Model.save` wrote to `folder`."""
    path = Path(folder).expanduser()
    for name in (MANIFEST, ARRAYS):
        if not (path / name).is_file():
            raise BenchError(
                f"{path} is not a whole model's folder: it has no {name}. `train --out` writes one."
            )
    text, content = (path / MANIFEST).read_bytes(), (path / ARRAYS).read_bytes()
    try:
        if (version := msgspec.json.decode(text, type=_Format).format) > FORMAT:
            raise BenchError(
                f"{path} holds a model of format {version}, and rca_fab_bench {__version__} reads formats up to "
                f"{FORMAT}. Upgrade rca_fab_bench."
            )
        manifest = msgspec.json.decode(text, type=Manifest)
        if _digest(content, msgspec.json.decode(text)) != manifest.sha256:
            raise ValueError(f"{ARRAYS} or {MANIFEST} was cut short or changed")
        return _model(manifest, safetensors.numpy.load(content), _featurizer(manifest.features, path))
    except BenchError:
        raise
    except (ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise BenchError(
            f"The model in {path} is damaged ({error}). Copy it again, or train anew."
        ) from error


def _model(manifest: Manifest, stored: arrays.Arrays, features: Featurizer) -> Model:
    parts: dict[str, arrays.Arrays] = {}
    for key, array in stored.items():
        part, name = key.split(".")
        parts.setdefault(part, {})[name] = array
    shared = arrays.linear_from(parts["shared"])
    personal = {site: arrays.linear_from(parts[f"site{n}"], shared) for n, site in enumerate(manifest.sites)}
    if any(each.weights.shape[:-1] != (len(manifest.labels),) for each in [shared, *personal.values()]):
        raise ValueError("the weights do not fit the labels")
    familiarity = arrays.familiarity_from(parts["familiarity"])
    return Model(
        tuple(manifest.labels), features, shared, personal, familiarity, manifest.confidence, manifest.about
    )


def _featurizer(name: str, folder: Path) -> Featurizer:
    """New reports' embeddings are not kept on disk."""
    terms, beside, encoder = name.partition(BESIDE)
    if beside:
        place = folder.resolve().parent / Path(encoder.rpartition("@")[0]).name
        if not place.is_dir():
            raise BenchError(
                f"The model in {folder} needs its encoder's folder, or a link to it, at {place}."
            )
        name = f"{terms}encoder:{place}@{encoder.rpartition('@')[2]}"
    return featurizer(name, cache=False)


def _digest(content: bytes, manifest: dict[str, object]) -> str:
    """It covers the manifest's values and not its bytes, since git may change a text file's line ends."""
    digest = hashlib.sha256(content)
    digest.update(msgspec.json.encode(manifest | {"sha256": ""}, order="sorted"))
    return digest.hexdigest()
