"""Small rosters, and a short way to run a method on them."""

import numpy as np
import torch

from rca_fab_bench import featurizer
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.run import Run
from rca_fab_bench.federation.scheduler import execute


def roster(sizes=(5,) * 6, features=4, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    count = sum(sizes)
    x = torch.tensor(rng.normal(size=(count, features)), dtype=torch.float32)
    return roster_of(x, rng.integers(classes, size=count), sizes, classes)


def roster_of(x, y, sizes, classes):
    texts = [f"the report numbered {row}." for row in range(len(y))]
    names = tuple(f"class{label}" for label in range(classes))
    x = torch.as_tensor(x, dtype=torch.float32)
    return Roster(texts, x, torch.as_tensor(y), tuple(sizes), names, featurizer("vocabulary"))


def fit(method, on=None, seed=0, **params):
    """The finished run, with its `models` and `ledger`."""
    run = Run(method, params, on or roster(), seed)
    execute([run])
    return run


def model(method, on=None, seed=0, **params):
    return fit(method, on, seed, **params).models[0]


def plain(function):
    """The same client function, without its opting in to batching."""
    return lambda *args, **kwargs: function(*args, **kwargs)
