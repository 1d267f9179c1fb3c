"""Featurizers by name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from rca_fab_bench.errors import BenchError, whole_number
from rca_fab_bench.features.encoder import PINNED, Encoder, find_encoder
from rca_fab_bench.features.hashed import DEFAULT_WIDTH, hashed_ngrams, sparse_ngrams

MAX_DENSE_WIDTH = 2**16
MAX_WIDTH = 2**20


@dataclass(frozen=True)
class Featurizer:
    """A fixed map from a text to a vector. `featurizer(self.name)` gives the same map again."""

    name: str
    kind: Literal["vocabulary", "hashed", "encoder"]
    cache: bool = field(default=True, repr=False)
    width: int = field(default=0, repr=False)
    encoder: Encoder | None = field(default=None, repr=False)
    sparse: bool = field(default=False, repr=False, kw_only=True)

    def __call__(self, texts: Iterable[str]) -> Any:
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
            return (sparse_ngrams if self.sparse else hashed_ngrams)(texts, self.width)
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
    if family in ("hashed", "sparse"):
        defaults = {"hashed": DEFAULT_WIDTH, "sparse": MAX_WIDTH}
        width = _number(argument, "width", name) if colon else defaults[family]
        family = "sparse" if width > MAX_DENSE_WIDTH else family
        canonical = family if width == defaults[family] else f"{family}:{width}"
        return Featurizer(canonical, "hashed", width=width, sparse=family == "sparse")
    if family in PINNED and not colon:
        return Featurizer(family, "encoder", cache, encoder=PINNED[family])
    if family == "encoder":
        encoder = find_encoder(argument)
        return Featurizer(f"encoder:{encoder.model}@{encoder.revision}", "encoder", cache, encoder=encoder)
    raise BenchError(
        f"Unknown features {name!r}. Use vocabulary, hashed[:WIDTH], sparse[:WIDTH], {', '.join(PINNED)}, "
        "encoder:HUB_ID[@REVISION] or encoder:FOLDER."
    )


def _number(digits: str, what: str, name: str) -> int:
    return whole_number(
        f"The {what} in {name!r}", int(digits) if digits.isdecimal() else digits, 2, MAX_WIDTH
    )
