import hashlib
import subprocess
import sys

import pandas as pd
import pytest

from rca_fab_bench import BenchError, score_predictions
from rca_fab_bench.tasks.registry import load_task


@pytest.fixture
def table():
    """Seed 3 is always right, and seed 7 always answers with the first class."""
    tests = load_task().tests.values()
    truth = [
        (record, int(label)) for test in tests for record, label in zip(test.ids, test.labels, strict=True)
    ]
    rows = [(record, 0, 7) for record, _ in truth] + [(record, label, 3) for record, label in truth]
    return pd.DataFrame(rows, columns=["id", "prediction", "seed"])


@pytest.fixture
def scored(tmp_path):
    def save_and_score(table):
        table.to_csv(tmp_path / "mine.csv", index=False)
        return score_predictions(tmp_path / "mine.csv")

    return save_and_score


def test_predictions_are_scored_as_self_reported(table, scored, tmp_path):
    result = scored(table)
    assert (result.name, result.track, result.features, result.seeds) == (
        "mine",
        "self-reported",
        "unknown",
        [3, 7],
    )
    assert [scores.accuracy.per_seed for scores in result.scores.values()] == [[1, 0.125]] * 2
    assert (result.privacy, result.communication_bytes, result.rounds, result.passes) == (None,) * 4
    assert result.source.sha256 == hashlib.sha256((tmp_path / "mine.csv").read_bytes()).hexdigest()
    assert result.dataset.sha256 == load_task().sha256


def test_format_order_and_label_names_change_nothing(table, scored, tmp_path):
    expected = scored(table).scores
    table = table.sample(frac=1, random_state=0)
    table.to_parquet(tmp_path / "a.parquet")
    table.astype({"seed": float, "prediction": float}).to_csv(tmp_path / "floats.csv")
    table["prediction"] = [load_task().label_names[index] for index in table["prediction"]]
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table.rename(columns=str.title).to_csv(tmp_path / "a.csv", sep=";", encoding="utf-8-sig", index=False)
    for source in [table, *(tmp_path / name for name in ("a.parquet", "floats.csv", "a.jsonl", "a.csv"))]:
        assert score_predictions(source, "alpha1", "mine").scores == expected


def test_one_run_needs_no_seed_column_and_has_no_seed_interval(table, scored):
    accuracy = scored(table[table.seed == 7].drop(columns="seed")).scores["test_id"].accuracy
    assert (accuracy.mean, accuracy.ci95) == (0.125, None)
    assert accuracy.sampling_ci95[0] < 0.1 < 0.15 < accuracy.sampling_ci95[1]


def cell(column, value):
    return lambda table: table.assign(**{column: table[column].astype(object).mask(table.index == 5, value)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda table: table[:960].drop(columns="seed").drop(5),
            "missing 1 of the 480 ids of test_id: '{id}'",
        ),
        (lambda table: table.drop(5), "missing 1 of the 480 ids of test_id for seed 7: '{id}'"),
        (
            lambda table: pd.concat([table, table[5:6]]),
            "row 1922: the id '{id}' is repeated for seed 7, after row 7",
        ),
        (lambda table: table.drop(columns="seed"), "Several runs need a `seed` column"),
        (lambda table: table[:480], "no predictions for test_template_disjoint"),
        (lambda table: table[:0], "no predictions"),
        (lambda table: table.drop(columns="prediction"), "prediction"),
        (cell("prediction", 1.9), "row 7: '1.9' is not a label"),
        (cell("prediction", -1), "row 7: '-1' is not a label"),
        (cell("prediction", ""), "row 7: the label is missing"),
        (cell("id", "train-0"), "row 7: 'train-0' is not the id of a test record"),
        (cell("id", ""), "row 7: the id is missing"),
        (cell("seed", 0.5), "row 7: the seed '0.5' is not a whole number"),
        (cell("seed", ""), "row 7: the seed is missing"),
        (lambda table: table.assign(seed=table.index), "1,920 different seeds"),
    ],
)
def test_an_incomplete_result_is_refused_with_the_gap_named(table, scored, damage, message):
    with pytest.raises(BenchError) as error:
        scored(damage(table))
    assert message.format(id=table.id[5]) in str(error.value)


def test_scoring_a_file_imports_no_torch(table, tmp_path):
    table.to_csv(tmp_path / "mine.csv")
    code = "import sys, rca_fab_bench as bench; bench.score_predictions('mine.csv'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path).split()
    assert not {"torch", "pandas", "datasets", "scipy.stats"} & set(loaded)
