"""Small rosters, and a short way to run a method on them."""

import numpy as np
import torch

from rca_fab_bench import featurizer
from rca_fab_bench.federation.roster import Facts, Roster
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute


def roster(sizes=(5,) * 6, features=4, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    count = sum(sizes)
    return roster_of(rng.normal(size=(count, features)), rng.integers(classes, size=count), sizes, classes)


def roster_of(x, y, sizes, classes):
    texts = [f"the report numbered {row}." for row in range(len(y))]
    names = tuple(f"class{label}" for label in range(classes))
    x, fabs = np.array(x, np.float32), tuple(f"fab{site}" for site in range(len(sizes)))
    facts = Facts(names, fabs, tuple(sizes), featurizer("vocabulary"), x.shape[1], torch.device("cpu"))
    return Roster(facts, texts, x, np.array(y, np.int64))


def tensors(roster):
    """Its features and labels."""
    return torch.from_numpy(roster.x), torch.from_numpy(roster.y)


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
