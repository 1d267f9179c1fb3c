"""A task that is not the paper's goes through every verb once it is in the registry."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.generator import parquet
from rca_fab_bench.tasks import registry
from rca_fab_bench.tasks.config import About, Config
from rca_fab_bench.tasks.task import Task, TestSet

WORDS = {"brakes": "brake pad worn", "signals": "signal lamp dark", "track": "rail joint cracked"}
SITES = {"north": 30, "harbour": 7, "spur": 2}
TESTS = {"held_out": About("Held out", "Records of the member lines."), "new_lines": About("New lines")}


def records(count, shift=0):
    labels = np.arange(count) % 3
    return [f"{list(WORDS.values())[label]} at post {n}" for n, label in enumerate(labels)], (
        labels + shift
    ) % 3


def depots():
    # Every label of the second test set is wrong, so a good model scores 100 and 0.
    ids = {name: [f"{name}-{n}" for n in range(12)] for name in TESTS}
    tests = {name: TestSet(ids[name], *records(12, shift), ids[name]) for shift, name in enumerate(TESTS)}
    return Task(tuple(WORDS), *records(39), tuple(SITES.values()), tests, site_names=tuple(SITES))


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(registry.CONFIGS, "depots", Config("depots", depots, TESTS))


def test_run_scores_the_tasks_own_test_sets(capsys):
    assert main(["run", "ridge", "--config", "depots", "--features", "hashed:256", "--seeds", "1"]) == 0
    shown = capsys.readouterr().out
    assert re.search(r"Held out +New lines\n.*\nAccuracy +100\.0 +0\.0\n", shown)
    assert "100.0 points, held out minus new lines" in shown
    assert "--draws" not in shown


def test_run_shows_what_the_server_saw_and_the_learning_curve(capsys):
    Path("steps.py").write_text(
        "import torch\n"
        "def ones(client, weights):\n    return torch.ones(5)\n"
        "def steps(fed):\n"
        "    for _ in range(2):\n"
        "        fed.mean(ones, torch.ones(2))\n"
        "        fed.checkpoint(torch.zeros(3, 64))\n"
        "    return torch.zeros(3, 64)\n"
    )
    assert (
        main(["run", "steps.py:steps", "--config", "depots", "--features", "vocabulary", "--seeds", "1"]) == 0
    )
    shown = capsys.readouterr().out
    assert "only sums over sites" in shown
    assert f"{2 * 3 * 2 * 4} bytes to the sites, {2 * 3 * 5 * 4} to the server" in shown
    assert re.search(r"after 1 round +84 B +33\.3 +33\.3\nafter 2 rounds +168 B", shown)


def test_entries_verify_and_the_page_names_the_tasks_test_sets():
    entry = rfb.submit("ridge", "Ridge", config="depots", features="hashed:256", quiet=True)
    ids = [record for test in depots().tests.values() for record in test.ids]
    guess = rfb.submit(pd.DataFrame({"id": ids, "prediction": "track"}), "Guess", config="depots")
    assert (entry.gap, guess.first_test.accuracy.mean) == (1, pytest.approx(1 / 3))
    assert [verdict.status for verdict in rfb.verify(workers=1).verdicts] == ["ok", "ok"]

    page = Path("leaderboard/index.html").read_text("utf-8")
    assert "Held out against new lines" in page
    assert "Records of the member lines." in page
    assert not re.search("disjoint|in-dist|alpha1", page, re.IGNORECASE)
    details = json.loads(re.search(r'id="entries">(.*?)</script>', page)[1])
    assert {"Server saw", "Sent"} <= {heading for each in details for heading, _ in each["facts"]}


def test_a_sweep_takes_configs_and_trains_again_when_their_records_change(capsys, monkeypatch):
    monkeypatch.setitem(registry.CONFIGS, "yards", Config("yards", depots, TESTS))
    command = ["sweep", "ridge", "--config", "depots,yards", "--features", "hashed:256", "--workers", "1"]
    assert main(command) == 0
    assert re.search(
        r"Held out +New lines\n.*\nridge +depots +100\.0.*\nridge +yards", capsys.readouterr().out
    )
    rows = pd.read_csv("sweep/sweep.csv")[["config", "clients", "held_out_accuracy", "new_lines_accuracy"]]
    assert rows.to_numpy().tolist() == [["depots", 3, 1, 0], ["yards", 3, 1, 0]]

    monkeypatch.setitem(WORDS, "track", "sleeper split")
    monkeypatch.setitem(registry.CONFIGS, "yards", Config("yards", depots, TESTS))
    assert main(command) == 0
    assert "1 stored, 1 to train" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run fedavg --config depots --draws 2", "cannot be redrawn"),
        ("run fedavg --config depots --clients 3", "not both"),
        ("run fedavg --config depot", "Choose alpha100, alpha1, alpha0.1, .*depots"),
        ("sweep fedavg --config depots,alpha1", "different test sets"),
    ],
)
def test_what_a_task_cannot_do_is_refused(command, message, capsys):
    assert main(command.split()) == 1
    assert re.search(message, capsys.readouterr().err)


def test_a_task_must_have_the_test_sets_that_it_declares():
    with pytest.raises(rfb.BenchError, match="must have the test sets held_out, with"):
        _ = Config("depots", depots, {"held_out": TESTS["held_out"]}).task


def test_a_method_cannot_open_the_files_that_a_task_has_named():
    path = str(parquet.PUBLISHED_FOLDER / parquet.split_path("alpha1", "test_id"))
    Path("peeks.py").write_text(f"def peeks(fed):\n    open({path[:-3]!r} + {path[-3:]!r}).close()\n")
    with pytest.raises(rfb.MethodError, match="reads no split"):
        rfb.run("peeks.py", "depots", seeds=1)
