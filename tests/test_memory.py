"""Sizes that do not fit in memory."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rca_fab_bench as rfb
from rca_fab_bench.cli import main


@pytest.fixture
def memory(monkeypatch):
    return lambda size: monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=size))


@pytest.mark.parametrize(
    ("words", "need"),
    [
        ("run fedavg --clients 100 --features hashed:65536", "5.3 GB"),  # 100 × 204 × 65,536 × 4 bytes
        ("sweep fedavg --clients 2,10000 --features hashed:65536", "535.2 GB"),  # and one process
        ("sweep fedavg --draws 20 --seeds 300 --workers 10", "4.4 GB"),
    ],
)
def test_a_size_that_cannot_fit_is_refused(memory, capsys, monkeypatch, tmp_path, words, need):
    memory(1e9)
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 1
    assert f"would need {need} of memory, and there is 1.0 GB" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_too_many_seeds_are_refused_after_the_first_few(memory):
    memory(5e8)
    with pytest.raises(rfb.BenchError, match=r"would need 0\.8 GB"):  # 100,000 × 960 predictions × 8 bytes
        rfb.run("majority", seeds=100_000)


@pytest.mark.parametrize("library", [np, torch])
def test_a_failed_allocation_is_one_message(monkeypatch, capsys, library):
    monkeypatch.setattr("rca_fab_bench.cli.run.main", lambda args: library.empty(2**58))
    assert main(["run", "fedavg"]) == 1
    assert capsys.readouterr().err.startswith("error: Out of memory")
