"""What release 1.0.0 stored opens whole, and stays as it is on disk."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rca_fab_bench as rfb
from rca_fab_bench.harness.entries.discrepancies import inconsistencies
from rca_fab_bench.results.migrations import migrated
from rca_fab_bench.results.ranking import rank_among
from rca_fab_bench.results.stored import read_results

FIXTURES = Path(__file__).with_name("fixtures")
CELL = FIXTURES / "sweep-cell-1.0.0.json"
MIGRATED = ("schema_version", "sampling_ci95", "command")


def leaves(value, path=()):
    """Each value that no migration changes, by its path."""
    if not isinstance(value, dict):
        return {path: value}
    kept = [key for key in value if key not in MIGRATED]
    return {place: leaf for key in kept for place, leaf in leaves(value[key], (*path, key)).items()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_opens_whole(path):
    (result,) = read_results(path)
    assert leaves(json.loads(path.read_bytes())).items() <= leaves(result.to_dict()).items()
    command, _, limit = result.command.partition(" --max-epsilon ")
    assert command == json.loads(path.read_bytes())["command"]
    assert 1 <= float(limit) / result.privacy.epsilon < 1 + 1e-5 if result.privacy else not limit
    assert migrated(result.to_dict()) == result
    return result


def test_a_leaderboard_opens_whole_and_reading_changes_no_file(board_1_0_0):
    before = contents(board_1_0_0)
    entries = [assert_opens_whole(path) for path in sorted(board_1_0_0.glob("entries/*.json"))]
    assert len(entries) == len(rfb.load_results(board_1_0_0)) == 79
    assert entries == rfb.Board(board_1_0_0).entries() == read_results(board_1_0_0 / "leaderboard.json")
    assert contents(board_1_0_0) == before


@pytest.mark.parametrize("path", [CELL, FIXTURES / "result_version_1.json"])
def test_a_single_result_opens_whole(path):
    assert inconsistencies(assert_opens_whole(path)) == []


def test_a_sweep_cell_has_the_scores_of_a_new_run():
    (cell,) = read_results(CELL)
    assert cell.scores == rfb.run(cell.method, params=cell.params, seeds=len(cell.seeds)).scores


def test_an_old_board_takes_a_new_entry_and_ranks_it_with_the_rest(board_1_0_0):
    before = contents(board_1_0_0 / "entries")
    entry = rfb.submit("ridge", "Ridge again", leaderboard=board_1_0_0)
    (ranking,) = rank_among(entry, rfb.Board(board_1_0_0).entries())
    ranks = {standing.result.name: standing.rank for standing in ranking.standings}
    assert ranks["Ridge again"] == ranks["Ridge"] < ranks["FedAvg"]
    assert before.items() < contents(board_1_0_0 / "entries").items()
    assert len(read_results(board_1_0_0 / "leaderboard.json")) == 80


def test_an_old_interval_is_never_believed():
    fields = json.loads(CELL.read_bytes())
    fields["scores"]["test_id"]["accuracy"]["sampling_ci95"] = [0.99, 1.0]
    assert [migrated(fields)] == read_results(CELL)


def test_a_later_schema_asks_for_an_upgrade(tmp_path):
    (tmp_path / "later.json").write_text('{"schema_version": 99, "entries": []}')
    with pytest.raises(rfb.BenchError, match=r"later\.json.*99.*upgrade"):
        read_results(tmp_path / "later.json")


@given(
    st.sampled_from(["confusion", "group_sizes", "group_correct", "macro_f1"]),
    st.sampled_from([None, 0, -1, 10**6, 10**30, 10**400, "1"]),
)
@pytest.mark.filterwarnings("error")
def test_damaged_counts_are_refused_or_found_inconsistent(tmp_path_factory, field, value):
    def filled(old):
        return [filled(item) for item in old] if isinstance(old, list) else value

    fields, path = json.loads(CELL.read_bytes()), tmp_path_factory.mktemp("damaged") / "cell.json"
    fields["scores"]["test_id"][field] = filled(fields["scores"]["test_id"][field])
    path.write_text(json.dumps(fields))
    try:
        (result,) = read_results(path)
    except rfb.BenchError as error:
        assert "cell.json" in str(error)
    else:
        assert inconsistencies(result)
