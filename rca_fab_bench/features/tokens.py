"""A model's tokenizer, read from its files without torch: token ids, and what of a text they lose."""

import functools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from rca_fab_bench.errors import import_extra, whole_number
from rca_fab_bench.features.encoder import CHUNK, Encoder, loading, well_formed

_SETTINGS = ("config.json", "special_tokens_map.json", "tokenizer_config.json", "sentence_bert_config.json")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hangul}]")  # large enough to deserve a token of its own


@dataclass(frozen=True)
class Tokenizer:
    backend: Any
    pad_id: int
    special_ids: frozenset[int]  # "unknown" is one of them
    longest: int  # tokens that the network can take
    embedded: int  # tokens that sentence-transformers gives it

    def ids(self, texts: Sequence[str], length: int) -> NDArray[np.int64]:
        """Token ids, cut or padded on the right: [n, length]."""
        shortest = self.backend.num_special_tokens_to_add(False) + 1
        whole_number("The length in 'tokens:MODEL:LENGTH'", length, shortest, self.longest)
        ids = np.full((len(texts), length), self.pad_id, np.int64)
        for row, encoding in zip(ids, self._encode(texts, length), strict=True):
            row[: len(encoding)] = encoding.ids
        return ids

    def losses(self, texts: Sequence[str], length: int) -> dict[str, int]:
        """How many texts have more than `length` tokens, and how many are unreadable. Zeros are left out."""
        counts: Counter[str] = Counter()
        for text, encoding in zip(texts, self._encode(texts, length + 1), strict=True):
            counts["texts_cut"] += len(encoding) > length
            counts["texts_unreadable"] += not text.isascii() and self._unreadable(text, encoding)
        return dict(+counts)

    def _encode(self, texts: Sequence[str], length: int) -> Iterator[Any]:
        self.backend.enable_truncation(length)
        for start in range(0, len(texts), CHUNK):
            yield from self.backend.encode_batch(well_formed(texts[start : start + CHUNK]))

    @functools.cached_property
    def _pieces(self) -> Counter[str]:
        """How often each letter occurs in the vocabulary. One of a foreign script is there only to spell with."""
        return Counter("".join(self.backend.get_vocab()))

    def _unreadable(self, text: str, encoding: Any) -> bool:
        """Whether most letters are unknown, broken into several tokens, or spelled out in a foreign script."""
        read: Counter[int] = Counter()
        for number, token, (start, end) in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
            known = number not in self.special_ids and token != "▁"  # a space has the next letter's offset
            piece = text[start:end]
            if known and (len(piece) > 1 or self._pieces[piece] > 5 or _SYLLABLE.match(piece)):
                read.update(range(start, end))
        kept = text[: max((end for _, end in encoding.offsets), default=0)]
        lost = [not letter.isascii() and read[i] != 1 for i, letter in enumerate(kept) if letter.isalpha()]
        return sum(lost) > len(lost) / 2


@functools.lru_cache(maxsize=2)
def load_tokenizer(encoder: Encoder, download: bool) -> Tokenizer:
    tokenizers = import_extra("tokenizers", "encoders")
    with loading(encoder):
        if not (spec := encoder.read("tokenizer.json", download)):
            raise FileNotFoundError("it has no tokenizer.json, or that could not be downloaded.")
        backend = tokenizers.Tokenizer.from_str(spec)
        backend.no_padding()
        files = (json.loads(encoder.read(name, download) or "{}") for name in _SETTINGS)
        settings = {key: value for file in files for key, value in file.items() if value is not None}
        pad = settings.get("pad_token", "")
        pad_id = backend.token_to_id(pad["content"] if isinstance(pad, dict) else pad)
        if pad_id is None:  # RoBERTa's files name no pad token, and GPT-2 has none
            pad_id = settings.get("pad_token_id", settings.get("eos_token_id", 0))
        special = frozenset(i for i, token in backend.get_added_tokens_decoder().items() if token.special)
        longest = int(
            min(settings.get(key, 2**20) for key in ("model_max_length", "max_position_embeddings"))
        )
        return Tokenizer(backend, pad_id, special, longest, settings.get("max_seq_length", longest))
