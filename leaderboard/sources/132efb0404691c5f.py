"""A floor that reads no record (ε = 0): predict the class whose descriptions are nearest to the text.

The descriptions are model-written, without sight of either frame bank.
"""

import tomllib
from importlib import resources

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rca_fab_bench import Federation


def zero_shot(fed: Federation) -> Tensor:
    """Labels other than the benchmark's are described by their own names."""
    file = resources.files("rca_fab_bench.baselines") / "descriptions.toml"
    descriptions = tomllib.loads(file.read_text(encoding="utf-8"))
    if not descriptions.keys() >= set(fed.label_names):
        descriptions = {name: [name.replace("_", " ")] for name in fed.label_names}
    rows = (fed.featurize(descriptions[name]).to_dense() for name in fed.label_names)
    centroids = torch.stack([each[:, :-1].mean(0) for each in rows])
    # What all the descriptions have in common says nothing about the class.
    centre = centroids.mean(0)
    slopes = normalize(centroids - centre)
    return torch.cat([slopes, -slopes @ centre[:, None]], 1)
