import runpy
from pathlib import Path

import pytest

import rca_fab_bench as rfb

EXAMPLES = Path(__file__).parents[1] / "examples"
CHANCE = 1 / 8
# Each example's track and features.
METHODS = {
    "server_rule": ("federated", "vocabulary"),
    "client_state": ("federated", "vocabulary"),
    "torch_module": ("federated", "vocabulary"),
    "batched_module": ("federated", "vocabulary"),
    "sklearn_pipeline": ("centralized", "text"),
    "flower_strategy": ("federated", "vocabulary"),
}


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    submissions = [
        rfb.Submission(EXAMPLES / f"{name}.py", name, params={"rounds": 4} if name == "torch_module" else {})
        for name in METHODS
    ]
    return {
        entry.name: entry
        for entry in rfb.submit_all(submissions, leaderboard=tmp_path_factory.mktemp("board"))
    }


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*METHODS, "write_predictions", "lora"}


@pytest.mark.parametrize("name", METHODS)
def test_an_example_passes_replay_and_learns(entries, name):
    assert (entries[name].track, entries[name].features) == METHODS[name]
    assert entries[name].scores["test_id"].accuracy.mean > 3 * CHANCE


def test_a_server_rule_takes_under_25_lines():
    assert len((EXAMPLES / "server_rule.py").read_text().splitlines()) < 25


def test_the_sparse_updates_are_counted_at_their_size(entries):
    assert entries["client_state"].communication_bytes == 12 * 6 * (8 * 64 * 4 + 64 * (4 + 4))


def test_batching_a_module_changes_no_score(entries, tmp_path):
    plain = tmp_path / "plain.py"
    plain.write_text((EXAMPLES / "batched_module.py").read_text().replace("\n@rfb.batched", ""))
    [looped] = rfb.run(plain, seeds=1).scores["test_id"].accuracy.per_seed
    assert looped == pytest.approx(
        entries["batched_module"].scores["test_id"].accuracy.per_seed[0], abs=0.005
    )


def test_the_predictions_script_writes_a_file_that_can_be_entered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = runpy.run_path(str(EXAMPLES / "write_predictions.py"))
    test = made["task"].tests["test_id"]
    entry = rfb.submit("predictions.csv", "Naive Bayes")
    assert entry.scores["test_id"].accuracy.mean == pytest.approx(
        made["model"].score(test.texts, test.labels)
    )
