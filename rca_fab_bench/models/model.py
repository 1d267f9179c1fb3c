"""A trained model, as `train` gives it and `load_model` gives it back."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError, text_list
from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.models.calibration import FLAGGED_WEIGHT, Calibration
from rca_fab_bench.models.familiarity import Familiarity
from rca_fab_bench.models.linear import Linear
from rca_fab_bench.models.manifest import About, Confidence
from rca_fab_bench.records.writing import folded, name_key

Sites = str | Iterable[str | None] | None

_BLOCK = 20_000  # texts at a time, where their features are not kept
_WORD = re.compile(r"[^\W_]")


class Assessment(NamedTuple):
    """`probabilities` [texts, labels], a flag for each text ("", "empty" or "unfamiliar"), and the raw `features`."""

    probabilities: NDArray[np.float64]
    flags: list[str]
    features: Any


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A classifier of reports. Where a method takes `sites`, that is one name for all texts, or one for each.

    A site with a `personal` part is answered by that, and any other by the `shared` model.
    """

    labels: tuple[str, ...]
    featurizer: Featurizer
    shared: Linear
    personal: Mapping[str, Linear]
    familiarity: Familiarity
    confidence: Confidence
    about: About

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites that have a personal part."""
        return tuple(self.personal)

    @property
    def uses_sites(self) -> bool:
        """Whether a text's site can change its answer, or the confidence in it."""
        return bool(self.personal or self.confidence.by_site)

    def linear_for(self, site: str | None = None) -> Linear:
        """The model that answers for `site`, whose name may be in any case."""
        return self.shared if site is None else self._by_key.get(name_key(str(site)), self.shared)

    def predict(self, texts: Iterable[str], sites: Sites = None) -> list[str]:
        """The likeliest label of each text. `assess` tells which are mere guesses."""
        return [self.labels[best] for best in self.predict_proba(texts, sites).argmax(1).tolist()]

    def predict_proba(self, texts: Iterable[str], sites: Sites = None) -> NDArray[np.float64]:
        """Calibrated probabilities [texts, labels]."""
        texts = text_list("A model", texts)
        names = _site_list(sites, len(texts))
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(texts) or 1, _BLOCK))
        return np.concatenate([self.assess(texts[rows], names[rows]).probabilities for rows in blocks])

    def assess(self, texts: Iterable[str], sites: Sites = None) -> Assessment:
        """Featurize once, and give all that follows. A flagged text's probabilities are close to even."""
        texts = text_list("A model", texts)
        # Training texts are case-folded, which only an encoder can tell.
        x = self.featurizer(map(folded, texts) if self.featurizer.encoder else texts)
        probabilities, unfamiliar = self.from_features(x, sites)
        empty = np.array([not _WORD.search(text) for text in texts], bool)
        probabilities[empty] = 1 / len(self.labels)
        flags = np.where(empty, "empty", np.where(unfamiliar, "unfamiliar", ""))
        return Assessment(probabilities, flags.tolist(), x)

    def from_features(self, x: Any, sites: Sites = None) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The probabilities for the featurizer's rows `x`, and which of them are unfamiliar."""
        familiarity, probabilities = self.familiarity(x), np.empty((x.shape[0], len(self.labels)))
        answerer, answers = functools.cache(self._answerer), dict[tuple[Linear, Calibration], list[int]]()
        for row, site in enumerate(_site_list(sites, x.shape[0])):
            answers.setdefault(answerer(site), []).append(row)
        for (linear, curve), rows in answers.items():
            probabilities[rows] = curve.probabilities(linear.scores(x[rows]), familiarity[rows])
        unfamiliar = familiarity < self.confidence.least_familiarity
        probabilities[unfamiliar] *= FLAGGED_WEIGHT
        probabilities[unfamiliar] += (1 - FLAGGED_WEIGHT) / len(self.labels)
        return probabilities, unfamiliar

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write model.safetensors, model.json and the card, README.md."""
        from rca_fab_bench.models.folder import save_model

        save_model(self, folder)

    def __repr__(self) -> str:
        return f"<Model: {self.about.method} on {self.featurizer.name} features, {len(self.labels)} labels>"

    def _answerer(self, site: str | None) -> tuple[Linear, Calibration]:
        linear, by_site, key = self.linear_for(site), self.confidence.by_site, name_key(str(site or ""))
        if linear is not self.shared:
            return linear, self.confidence.personal
        if not (by_site and key):
            return linear, self.confidence.shared
        return linear, by_site.members if key in self._members else by_site.new

    @functools.cached_property
    def _members(self) -> set[str]:
        return set(map(name_key, self.confidence.by_site.names if self.confidence.by_site else ()))

    @functools.cached_property
    def _by_key(self) -> dict[str, Linear]:
        return {name_key(site): linear for site, linear in self.personal.items()}


def _site_list(sites: Sites, count: int) -> list[str | None]:
    names: list[str | None] = [sites] * count if sites is None or isinstance(sites, str) else list(sites)
    if len(names) != count:
        raise BenchError(f"Give one site, or one for each of the {count:,} texts, not {len(names):,}.")
    return names
