"""A floor that reads no record (ε = 0): predict the class whose descriptions are nearest to the text.

The descriptions are model-written, from the class names alone and without sight of either frame bank.
"""

import tomllib
from importlib import resources

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from rca_fab_bench import Federation


def zero_shot(fed: Federation) -> Tensor:
    """Labels other than the benchmark's are described by their own names."""
    known = tomllib.loads(
        resources.files("rca_fab_bench.baselines").joinpath("descriptions.toml").read_text("utf-8")
    )
    if not known.keys() >= set(fed.label_names):
        known = {name: [name.replace("_", " ")] for name in fed.label_names}
    centroids = torch.stack([fed.featurize(known[name])[:, :-1].mean(0) for name in fed.label_names])
    return pad(normalize(centroids), (0, 1))
