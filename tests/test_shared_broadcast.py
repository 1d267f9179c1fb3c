"""A large broadcast is shared between records under vmap. That must change no result."""

import numpy as np
import pytest
import torch

import rca_fab_bench as rfb
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.runtimes.batched import SHARED_ELEMENTS
from rca_fab_bench.runtimes.run import Run
from rca_fab_bench.runtimes.scheduler import execute
from rca_fab_bench.tasks.task import Task

TASK = Task(("a", "b"), [f"word{i} other{i % 3}" for i in range(9)], np.arange(9) % 2, (4, 5), {})


@rfb.batched
def reads(record, vector):
    return vector + record.x


@rfb.batched
def writes(record, vector):
    vector += record.x
    return vector


@pytest.mark.parametrize("function", [reads, writes])
@pytest.mark.parametrize("levels", [[1.0], [1.0, 2.0, 3.0]])
def test_every_record_gets_its_own_runs_broadcast(function, levels):
    def method(fed, level):
        vector = torch.full([fed.n_features], level)
        return fed.private_mean(function, vector, clip=1e6, noise_multiplier=0, unit="record")

    roster = Roster.of(TASK, rfb.featurizer(f"hashed:{SHARED_ELEMENTS}"))
    runs = [Run(method, {"level": level}, roster, 0) for level in levels]
    execute(runs)
    for run, level in zip(runs, levels, strict=True):
        torch.testing.assert_close(run.models[0], level + torch.from_numpy(roster.x).mean(0))
