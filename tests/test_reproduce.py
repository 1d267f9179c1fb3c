"""The whole study, through the command line."""

import contextlib
import dataclasses
import hashlib
import io
import json

import pytest

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.harness.study import run_checks, run_study


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["reproduce", "--out", str(out)]) == 0
    assert "Table 2" in printed.getvalue()
    return out


@pytest.fixture(scope="module")
def entries(folder):
    listed = json.loads((folder / "leaderboard.json").read_bytes())["entries"]
    return {(entry["name"], entry["dataset"]["config"]): entry for entry in listed}


def test_the_papers_findings_show(entries):
    def accuracy(name, config="alpha1", test="test_id"):
        return entries[name, config]["scores"][test]["accuracy"]["mean"]

    assert accuracy("Local-only") < accuracy("FedAvg") < accuracy("Centralized")
    assert accuracy("FedAvg", "alpha0.1") < accuracy("FedAvg") < accuracy("FedAvg", "alpha100")
    assert accuracy("DP-FedAvg σ=5") == pytest.approx(1 / 8, abs=0.05)
    for name in ("FedAvg", "Centralized"):
        assert accuracy(name, test="test_template_disjoint") < accuracy(name) - 0.3


def test_epsilons_bytes_and_tracks_are_the_papers(entries):
    private = [entry for entry in entries.values() if entry["track"] == "client-dp"]
    epsilons = sorted(round(entry["privacy"]["epsilon_rdp"], 2) for entry in private)
    assert epsilons == [3.56, 6.21, 9.84, 13.76, 23.51, 32.85, 59.51, 203.51]
    assert {entry["communication_bytes"] for entry in private} == {294_912}
    tracks = [entries[name, "alpha1"]["track"] for name in ("Local-only", "FedAvg", "Centralized")]
    assert tracks == ["local", "federated", "centralized"]


def test_the_run_files_add_up_to_the_entries_and_the_manifest_covers_them(folder, entries):
    runs = [json.loads(path.read_bytes()) for path in (folder / "runs").iterdir()]
    assert (len(runs), len(entries)) == (65, 13)
    for key, entry in entries.items():
        mine = [
            run["scores"]["test_id"]["accuracy"]
            for run in runs
            if (run["name"], run["dataset"]["config"]) == key
        ]
        assert sum(mine) / 5 == pytest.approx(entry["scores"]["test_id"]["accuracy"]["mean"])
    files = json.loads((folder / "manifest.json").read_bytes())["files"]
    assert {"figure1.png", "figure2.png", "tables.md", "checks.json"} < files.keys()
    assert len(files) == 70
    for name, digest in files.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest


def test_a_configuration_scores_the_same_alone(entries):
    alone = rfb.run("dp-fedavg", params={"noise_multiplier": 1}).to_dict()
    for test, scores in entries["DP-FedAvg σ=1", "alpha1"]["scores"].items():
        assert alone["scores"][test]["accuracy"]["per_seed"] == pytest.approx(
            scores["accuracy"]["per_seed"], abs=0.0021
        )


def test_a_rerun_changes_no_byte(folder):
    before = (folder / "manifest.json").read_bytes()
    rfb.reproduce(folder)
    assert (folder / "manifest.json").read_bytes() == before


def test_draws_stand_beside_the_published_figures(tmp_path):
    rfb.reproduce(tmp_path, draws=2)
    assert "over 2 fresh partitions" in (tmp_path / "tables.md").read_text("utf-8")


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text("mine")
    with pytest.raises(rfb.BenchError, match="in the way"):
        rfb.reproduce(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_checks_notice_wrong_noise_and_a_clip():
    study = run_study()
    assert all(study.checks.values())
    for position, change in ((-1, {"noise_std": 5 / 6}), (3, {"clip": 1.0})):
        exchanges = study.trials[position][0].ledger.exchanges
        exchanges[0] = dataclasses.replace(exchanges[0], **change)
    assert list(run_checks(study.results, study.trials).values()) == [True, False, False, True, True]
