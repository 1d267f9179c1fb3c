import functools
import json
import operator
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.harness.entries.discrepancies import TOLERANCE, differences, inconsistencies
from rca_fab_bench.harness.entries.sources import keep, with_source
from rca_fab_bench.results.scoring import score

REPOSITORY_BOARD = Path(__file__).parents[1] / "leaderboard"
LEAKY = b"""
import torch
def leaky(fed):
    fed.mean(lambda client: setattr(torch, "stash", client.one_hot.T @ client.x) or 0.0)
    return vars(torch).pop("stash")
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    ids = [record for test in rfb.load_task().tests.values() for record in test.ids]
    submissions = [
        rfb.Submission("dp-fedavg", "Private", params={"rounds": 2, "noise_multiplier": 0.1}, draws=2),
        rfb.Submission("local", "Local", "alpha0.1", params={"epochs": 1}, seeds=6),
        rfb.Submission(pd.DataFrame({"id": ids, "prediction": np.arange(len(ids)) % 7}), "Table"),
    ]
    rfb.submit_all(submissions, leaderboard=folder)
    return rfb.Board(folder)


@pytest.fixture
def board(original, tmp_path):
    return rfb.Board(shutil.copytree(original.folder, tmp_path / "board"))


def entry_of(board, name):
    return next(entry for entry in board.entries() if entry.name == name)


def edited(entry, path, change):
    fields = entry.to_dict()
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    holder = functools.reduce(operator.getitem, parents, fields)
    holder[last] = change(holder[last]) if callable(change) else change
    return msgspec.convert(fields, rfb.Result)


def statuses(verification):
    return {verdict.name: verdict.status for verdict in verification.verdicts}


def test_every_entry_of_release_1_0_0_that_needs_no_download_verifies(board_1_0_0):
    verification = rfb.verify(board_1_0_0, skip_downloads=True)
    assert verification.failures == []
    entries = rfb.Board(board_1_0_0).entries()
    checked = [verdict for verdict in verification.verdicts if not verdict.skipped]
    assert len(checked) == sum(entry.featurizer not in ("minilm", "mpnet") for entry in entries)


def test_the_repositorys_entries_have_their_sources_and_some_of_each_kind_verify():
    """Retraining them all takes minutes: `rca-fab-bench verify` does that."""
    board = rfb.Board(REPOSITORY_BOARD)
    assert all(map(board.read_source, board.entries()))
    names = ["Majority class", "TF-IDF + site term", "DP-TF-IDF ε=1", "Ditto tuned"]
    verification = rfb.verify(REPOSITORY_BOARD, names=names, skip_downloads=True, workers=1)
    assert verification.failures == []
    assert {verdict.name for verdict in verification.verdicts if not verdict.skipped} == set(names)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_an_edited_sampling_interval_shows_without_retraining(metric):
    field = f"scores.test_id.{metric}.sampling_ci95"
    (problem,) = inconsistencies(edited(rfb.published_entries()[0], f"{field}.0", nudge))
    assert problem.startswith(field)


def test_an_untouched_board_verifies_in_worker_processes(board, capfd):
    assert main(["verify", "--leaderboard", str(board.folder), "--workers", "2", "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert [(each["name"], each["status"]) for each in report["verdicts"]] == [
        ("Local", "ok"),
        ("Private", "ok"),
        ("Table", "ok"),
    ]


def test_a_dask_cluster_gives_the_same_verdicts(board):
    distributed = pytest.importorskip("distributed")
    board.add(edited(entry_of(board, "Local"), "rounds", 1), overwrite=True)
    options = {
        "n_workers": 1,
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster:
        verification = rfb.verify(board.folder, scheduler=cluster.scheduler_address)
    assert statuses(verification) == {"Local": "failed", "Private": "ok", "Table": "ok"}


def nudge(value):
    return value + (1 if isinstance(value, int) else 1e-4)


EDITS = {
    "scores.test_id.accuracy.mean": nudge,
    "scores.test_id.accuracy.per_seed.0": nudge,
    "scores.test_id.accuracy.ci95.0": nudge,
    "scores.test_id.accuracy.sampling_ci95.1": nudge,
    "scores.test_template_disjoint.macro_f1.mean": nudge,
    "scores.test_id.recall.contamination": nudge,
    "scores.test_id.confusion.0.1": nudge,
    "scores.test_id.group_correct.3": nudge,
    "scores.test_id.group_sizes.3": nudge,
    "gap": nudge,
    "privacy.epsilon": lambda epsilon: epsilon * 0.9999,
    "privacy.epsilon_rdp": None,
    "privacy.delta": 1e-6,
    "privacy.trusted_server": False,
    "communication_bytes": nudge,
    "rounds": nudge,
    "passes": nudge,
    "features": "hashed",
    "method": "fedavg",
    "command": "rca-fab-bench run dp-fedavg",
    "params.noise_multiplier": 0.2,
    "seeds.4": 17,
    "scorer_version": nudge,
    "dataset.sha256": "0" * 64,
    "random_labels.test_id": lambda accuracy: accuracy - 0.01,
    "random_labels": None,
    "draws.test_id.mean": nudge,
    "draws.test_id.per_draw.0": nudge,
    "draws.test_id.data_seeds.1": 9,
    "diagnostics.clipped_fraction": 0.123,
}


def test_each_hand_edit_fails_its_own_entry_and_no_other(board):
    private, local, table = (entry_of(board, name) for name in ("Private", "Local", "Table"))
    forged = {path: edited(private, path, change) for path, change in EDITS.items()}
    forged["track"] = edited(local, "track", "federated")
    forged["four seeds"] = edited(local, "seeds", [0, 1, 2, 3])
    forged["table"] = edited(table, "scores.test_id.accuracy.mean", nudge)
    forged["table's track"] = edited(table, "track", "federated")
    forged["no source"] = edited(table, "source", None)
    board.add_all((edited(entry, "name", name), None, ".py") for name, entry in forged.items())
    verification = rfb.verify(board.folder, workers=1)
    assert statuses(verification) == dict.fromkeys(forged, "failed") | dict.fromkeys(
        ["Private", "Local", "Table"], "ok"
    )
    problems = {verdict.name: verdict.problems for verdict in verification.verdicts}
    assert problems["rounds"] == ["rounds is 3, but its source gives 2"]


def test_the_tolerance_allows_a_few_changed_predictions_and_no_more(original):
    task, entry = rfb.load_task(), entry_of(original, "Private")
    test = task.tests["test_id"]

    def with_errors(count):
        predicted = np.tile(test.labels, (5, 1, 1))
        predicted[:, :, :100] = 0
        predicted[2, 0, 100 : 100 + count] = (test.labels[100 : 100 + count] + 1) % 8
        scores = entry.scores | {"test_id": score(test, predicted, task.label_names)}
        return msgspec.structs.replace(entry, scores=scores, gap=None)

    assert inconsistencies(with_errors(5)) == []
    assert differences(with_errors(0), with_errors(2), TOLERANCE) == []
    assert "accuracy.per_seed[2]" in differences(with_errors(0), with_errors(3), TOLERANCE)[0]


def test_damaged_files_and_a_leak_fail_without_hiding_the_rest(board, tmp_path, capsys):
    (tmp_path / "leaky.py").write_bytes(LEAKY)
    leaky = rfb.run(tmp_path / "leaky.py")
    board.add_all([with_source(leaky, keep(tmp_path / "leaky.py"))])
    with board.source_path(entry_of(board, "Local")).open("a") as source:
        source.write("# edited")
    listing = board.folder / "leaderboard.json"
    listing.write_text(listing.read_text().replace('"rounds":2,"passes"', '"rounds":1,"passes"'))
    (board.folder / "entries" / "torn.json").write_text('{"name": ')
    assert main(["verify", "--leaderboard", str(board.folder)]) == 1
    printed = capsys.readouterr().out
    for expected in [
        "failed  entries/torn.json",
        "'Private' (alpha1) is not as in entries/",
        "has been changed",
        "Replay found a leak",
        "ok      Table (alpha1)",
        "2 ok, 4 failed, 0 skipped",
    ]:
        assert expected in printed


def test_a_source_must_do_what_the_built_in_that_it_names_does(board, tmp_path):
    honest = keep("centralized").files.main
    for name, content in [
        ("commented", honest + b"# a comment\n"),
        ("tuned", honest.replace(b"= 24", b"= 2")),
    ]:
        (tmp_path / "centralized.py").write_bytes(content)
        entry = rfb.submit(tmp_path / "centralized.py", name, leaderboard=board.folder)
        board.add(edited(entry, "command", "rca-fab-bench run centralized --config alpha1"), overwrite=True)
    assert statuses(rfb.verify(board.folder, names=["commented", "tuned"])) == {
        "commented": "ok",
        "tuned": "failed",
    }


def test_entries_of_one_file_do_not_share_its_globals(tmp_path):
    (tmp_path / "random_guess.py").write_text(
        "import numpy as np\n"
        "rng = np.random.default_rng(0)\n"
        "def guess(fed):\n"
        "    fed.pooled(lambda client: None)\n"
        "    return rng.normal(size=(8, 64))\n"
    )
    for name in ("first", "second"):
        rfb.submit(tmp_path / "random_guess.py", name, leaderboard=tmp_path / "board")
    assert statuses(rfb.verify(tmp_path / "board")) == {"first": "ok", "second": "ok"}


def test_entries_can_be_selected_and_encoders_skipped(board):
    board.add(edited(entry_of(board, "Local"), "featurizer", "minilm"), overwrite=True)
    verification = rfb.verify(board.folder, names=["Local", "Table"], skip_downloads=True)
    assert verification and statuses(verification) == {"Local": "skipped", "Table": "ok"}
    with pytest.raises(rfb.BenchError, match="no entry named 'Tabel'"):
        rfb.verify(board.folder, names="Tabel")
    with pytest.raises(rfb.BenchError, match="no leaderboard at"):
        rfb.verify(board.folder / "absent")
