"""Featurizers by name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError
from rca_fab_bench.features.encoder import PINNED, Encoder, find_encoder
from rca_fab_bench.features.hashed import DEFAULT_WIDTH, hashed_ngrams

MAX_WIDTH = 65_536


@dataclass(frozen=True)
class Featurizer:
    """A fixed map from a text to a vector. `featurizer(self.name)` gives the same map again."""

    name: str
    kind: Literal["vocabulary", "hashed", "encoder"]
    cache: bool = field(default=True, repr=False)
    width: int = field(default=0, repr=False)
    encoder: Encoder | None = field(default=None, repr=False)

    def __call__(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """Features [n, d]: a vector of unit length (zero if a text has no word to count), then a 1."""
        if isinstance(texts, str):
            raise BenchError("A featurizer takes a list of texts. Put a single text in a list.")
        texts = list(texts)
        for position, text in enumerate(texts):
            if not isinstance(text, str):
                raise BenchError(f"Text {position} is a {type(text).__name__}, not a string.")
        if self.encoder:
            return self.encoder.embed(texts, self.cache)
        if self.kind == "hashed":
            return hashed_ngrams(texts, self.width)
        from rca_fab_bench.features.vocabulary import bag_of_words

        return bag_of_words(texts)


def featurizer(name: str, *, cache: bool = True) -> Featurizer:
    """The features called `name`.

    The names are "vocabulary", "hashed[:WIDTH]", "minilm", "mpnet", "encoder:HUB_ID[@REVISION]" and
    "encoder:FOLDER". An encoder keeps its embeddings on disk unless `cache` is false; the rest write nothing.
    """
    family, colon, argument = name.strip().partition(":")
    family = family.lower()
    if family == "vocabulary" and not colon:
        return Featurizer(family, "vocabulary")
    if family == "hashed":
        width = argument if colon else str(DEFAULT_WIDTH)
        if not (width.isdecimal() and 2 <= int(width) <= MAX_WIDTH):
            raise BenchError(f"The width in {name!r} must be a whole number from 2 to {MAX_WIDTH}.")
        canonical = family if int(width) == DEFAULT_WIDTH else f"hashed:{int(width)}"
        return Featurizer(canonical, "hashed", width=int(width))
    if family in PINNED and not colon:
        return Featurizer(family, "encoder", cache, encoder=PINNED[family])
    if family == "encoder":
        encoder = find_encoder(argument)
        return Featurizer(f"encoder:{encoder.model}@{encoder.revision}", "encoder", cache, encoder=encoder)
    raise BenchError(
        f"Unknown features {name!r}. Use vocabulary, hashed, hashed:WIDTH, {', '.join(PINNED)}, "
        "encoder:HUB_ID[@REVISION] or encoder:FOLDER."
    )
