"""Featurizers by name."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from rca_fab_bench.errors import BenchError, text_list, whole_number
from rca_fab_bench.features.encoder import PINNED, Encoder, find_encoder
from rca_fab_bench.features.hashed import hashed_ngrams, joined
from rca_fab_bench.features.tokens import load_tokenizer

DEFAULT_WIDTH = 2048
MAX_DENSE_WIDTH = 2**16
MAX_WIDTH = 2**20
DEFAULT_LENGTH = 128

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Featurizer:
    """A fixed map from a text to a vector. `featurizer(self.name)` gives the same map again."""

    name: str
    kind: Literal["vocabulary", "hashed", "encoder", "text"]
    cache: bool = field(default=True, repr=False)
    width: int = field(default=0, repr=False)
    encoder: Encoder | None = field(default=None, repr=False)
    sparse: bool = field(default=False, repr=False, kw_only=True)

    def __call__(self, texts: Iterable[str]) -> Any:
        """Features [n, d]: token ids, or a vector of unit length (zero with no word to count) and then a 1."""
        texts = text_list("A featurizer", texts)
        if self.kind == "text":
            return load_tokenizer(self._model, True).ids(texts, self.width)
        if self.encoder:
            embedded = self.encoder.embed(texts, self.cache)
            return joined(hashed_ngrams(texts, self.width), embedded) if self.sparse else embedded
        if self.kind == "hashed":
            counts = hashed_ngrams(texts, self.width)
            return counts if self.sparse else counts.toarray()
        from rca_fab_bench.features.vocabulary import bag_of_words

        return bag_of_words(texts)

    def n_terms(self, n_features: int) -> int:
        """How many of its features, from the first, count words or n-grams."""
        if not self.encoder:
            return n_features - 1
        return self.width - 1 if self.sparse else 0

    @property
    def pinned(self) -> bool:
        """Whether the model is on the hub, at a commit, so that every party can fetch the same one."""
        return self.encoder is not None and not self.encoder.local

    @property
    def pad_id(self) -> int:
        """The id that fills a row of tokens."""
        return load_tokenizer(self._model, True).pad_id

    def network(self) -> Any:
        """A new copy of the model, as `transformers` loads it: frozen, and in evaluation mode."""
        return self._model.network()

    def losses(self, texts: Iterable[str]) -> dict[str, int]:
        """The counts `texts_cut` and `texts_unreadable`, where above 0. Refuses if most are unreadable."""
        if not self.encoder:
            return {}
        texts, embeds = text_list("A featurizer", texts), self.kind == "encoder"
        download = not (embeds and self.cache and self.encoder.store.get(texts).keys() == set(texts))
        try:
            tokenizer = load_tokenizer(self.encoder, download)
        except BenchError as error:
            if not embeds:
                raise
            # Cached vectors need no files, and sentence-transformers reads older kinds of tokenizer too.
            warnings.warn(f"Cut and unreadable texts are not counted. {error}", stacklevel=2)
            return {}
        counts = tokenizer.losses(texts, tokenizer.embedded if embeds else self.width)
        if (unreadable := counts.get("texts_unreadable", 0)) > len(texts) / 2:
            raise BenchError(
                f"{self.encoder.model} cannot read {unreadable:,} of the {len(texts):,} texts: it has no words in "
                "their script. Use the features 'hashed', or a multilingual model such as "
                f"'{'encoder' if embeds else 'tokens'}:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2'."
            )
        return counts

    @property
    def _model(self) -> Encoder:
        if not self.encoder:
            raise BenchError(f"The features {self.name!r} have no model. Use 'tokens' or 'tokens:MODEL'.")
        return self.encoder


def featurizer(name: str, *, cache: bool = True) -> Featurizer:
    """The features called `name`. Only an encoder writes anything: its embeddings, unless `cache` is false."""
    if both := re.fullmatch(r"\s*(sparse[:\d]*)\+(.+)", name, re.IGNORECASE):
        terms, embedding = featurizer(both[1]), featurizer(both[2], cache=cache)
        if embedding.kind != "encoder" or embedding.sparse:
            raise BenchError(f"After the + in {name!r} comes an encoder, such as minilm.")
        return replace(embedding, name=f"{terms.name}+{embedding.name}", width=terms.width, sparse=True)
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
    if family == "tokens":
        model, _, length = argument.rpartition(":")
        if not length.isdecimal():
            model, length = argument, str(DEFAULT_LENGTH)
        model = model or "minilm"
        encoder = PINNED.get(model.lower()) or find_encoder(model, "config.json")
        model = model.lower() if model.lower() in PINNED else f"{encoder.model}@{encoder.revision}"
        width = _number(length, "length", name)
        return Featurizer(f"tokens:{model}:{width}", "text", width=width, encoder=encoder)
    raise BenchError(
        f"Unknown features {name!r}. Use vocabulary, hashed[:WIDTH], sparse[:WIDTH], {', '.join(PINNED)}, "
        "encoder:HUB_ID[@REVISION], encoder:FOLDER, sparse+ENCODER or tokens[:MODEL][:LENGTH]."
    )


def uses(features: str) -> Callable[[Function], Function]:
    """Name the features that a method gets where a run names none."""

    def named(method: Function) -> Function:
        method.features = features  # type: ignore[attr-defined]
        return method

    return named


def _number(digits: str, what: str, name: str) -> int:
    return whole_number(
        f"The {what} in {name!r}", int(digits) if digits.isdecimal() else digits, 2, MAX_WIDTH
    )
