import json
from pathlib import Path

import jsonschema
import msgspec
import numpy as np
import pytest

from rca_fab_bench import BenchError, Board, load_results, published_entries
from rca_fab_bench.results.model import json_schema
from rca_fab_bench.results.stored import read_results
from tests.made_up import made_up

PUBLISHED = Path(__file__).parents[1] / "leaderboard"
VERSION_1 = Path(__file__).with_name("fixtures") / "result_version_1.json"


def test_the_published_schema_is_current():
    assert (PUBLISHED / "schema.json").read_text(encoding="utf-8") == json_schema(), (
        "Run `rca-fab-bench leaderboard`."
    )


def test_results_follow_the_schema_and_bad_ones_do_not():
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    validator.validate(json.loads((PUBLISHED / "leaderboard.json").read_bytes()))
    entries = [made_up("a", seeds=[0]).to_dict(), read_results(VERSION_1)[0].to_dict()]
    validator.validate({"schema_version": 2, "entries": entries})
    entries[0]["scores"]["test_id"]["accuracy"]["mean"] = 74.7
    assert not validator.is_valid({"schema_version": 2, "entries": entries})


def test_the_package_carries_the_published_entries():
    assert published_entries() == Board(PUBLISHED).entries()
    assert len(load_results()) == len(published_entries())


def test_a_version_1_file_stays_readable():
    row = load_results(VERSION_1).iloc[0]
    assert (row["epsilon"], row["privacy_unit"], row["test_id_accuracy"]) == (3.5, "record", 0.75)
    assert (row["test_id_draws_mean"], row["outside_guarantee_clipped_fraction"]) == (0.625, 0.5)


def test_json_keeps_everything_and_takes_numpy_values(tmp_path):
    result = made_up('σ "1"\n', 30, params={"rate": np.float32(0.5), "sizes": np.arange(2), "none": {}})
    (tmp_path / "r.json").write_text(result.to_json(), encoding="utf-8-sig")
    expected = msgspec.structs.replace(result, params={"rate": 0.5, "sizes": [0, 1], "none": {}})
    assert read_results(tmp_path / "r.json") == [expected]
    assert json.loads(result.to_json()) == result.to_dict()
    assert result.to_dict()["gap"] == pytest.approx(30 / 40 - 8 / 40)


def test_repr_is_one_short_line():
    assert str(made_up("a", epsilon=2.0, unit="record")) == (
        "Result('a', alpha1, record-dp, test_id 50.0%, test_template_disjoint 20.0%, record-level ε=2)"
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"name": " "},
        {"name": "x" * 121},
        {"name": "\udcff"},
        {"name": "a", "track": "client-dp"},
        {"name": "a", "epsilon": 1.0, "unit": "record", "track": "client-dp"},
        {"name": "a", "epsilon": float("inf")},
        {"name": "a", "epsilon": 1.0, "track": "self-reported"},
        {"name": "a", "track": "self-reported", "communication_bytes": 1},
    ],
)
def test_a_result_cannot_contradict_itself(fields):
    with pytest.raises(BenchError):
        made_up(**fields)


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff", b'{"entries": [1]}'])
def test_a_file_that_is_no_result_is_named(tmp_path, content):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(BenchError, match=r"bad\.json"):
        load_results(tmp_path / "bad.json")


def test_every_source_of_results_gives_the_same_data_frame(tmp_path):
    results = [made_up("a", 30), made_up("b", epsilon=2.0, seeds=[0])]
    for result in results:
        Board(tmp_path).add(result)
    frame = load_results(results)
    assert frame.equals(load_results(tmp_path)) and frame.equals(
        load_results(str(tmp_path / "leaderboard.json"))
    )
    assert frame["gap"].tolist() == pytest.approx([0.55, 0.3])
    assert frame.query("epsilon <= 8")["name"].tolist() == ["b"]
    assert load_results(results[0]).query("epsilon <= 8").empty and load_results([]).query("gap > 0").empty
    with pytest.raises(BenchError, match="no leaderboard folder"):
        load_results(tmp_path / "typo")
