import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.harness.entries.sources import built_in_additions
from rca_fab_bench.verbs import submit as submitting

METHOD = """\
import rca_fab_bench as rfb


@rfb.batched
def update(client, weights):
    return rfb.local_sgd(client, weights, epochs=1) - weights


def mine(fed, steps=(1.0,), tag=None):
    print("training")
    weights = rfb.initial_weights(fed)
    for step in steps:
        weights += step * fed.mean(update, weights)
    return weights
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predictions(right=480):
    """The first `right` records of each test set are predicted correctly."""
    rows = [
        (record, label if row < right else (label + 1) % 8)
        for test in rfb.load_task().tests.values()
        for row, (record, label) in enumerate(zip(test.ids, test.labels.tolist(), strict=True))
    ]
    return pd.DataFrame(rows, columns=["id", "prediction"])


def files():
    return {path: path.read_bytes() for path in Path("leaderboard").rglob("*") if path.is_file()}


def test_a_file_reaches_the_board_and_its_command_repeats_it(capsys, monkeypatch, tmp_path):
    path = tmp_path / "private-folder" / "mine.py"
    path.parent.mkdir()
    path.write_text(METHOD)
    settings = ["--set", "steps=[2, 1.5]", "--set", 'tag="12"']
    assert main(["submit", str(path), "--name", "Mine", "--json", *settings]) == 0
    printed = json.loads(capsys.readouterr().out)
    board = rfb.Board("leaderboard")
    [entry] = board.entries()
    assert printed == entry.to_dict()
    assert (entry.track, entry.seeds, entry.params) == (
        "federated",
        [0, 1, 2, 3, 4],
        {"steps": [2, 1.5], "tag": "12"},
    )
    assert board.read_source(entry) == METHOD.encode()
    assert "Mine" in Path("leaderboard/index.html").read_text()
    assert not any(b"private-folder" in content for content in files().values())

    path.unlink()
    monkeypatch.chdir("leaderboard")
    assert main([*shlex.split(entry.command)[1:], "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert (again["scores"], again["params"]) == (printed["scores"], printed["params"])


def test_built_ins_are_named_as_such_however_they_are_entered():
    from rca_fab_bench.baselines import centralized

    params = {"epochs": 1}
    by_name, by_function = rfb.submit_all(
        [
            rfb.Submission(m, str(i), params=params, draws=2)
            for i, m in enumerate(["Centralized", centralized.centralized])
        ]
    )
    [fast] = rfb.Board("fast").add_all(built_in_additions([rfb.run("centralized", params=params, draws=2)]))
    assert by_name.command == "rca-fab-bench run centralized --config alpha1 --set epochs=1 --draws 2"
    assert rfb.Board("leaderboard").read_source(by_name) == Path(centralized.__file__).read_bytes()
    assert (
        by_name.to_dict() | {"name": ""}
        == by_function.to_dict() | {"name": ""}
        == fast.to_dict() | {"name": ""}
    )


def test_a_module_is_kept_as_its_file():
    source = METHOD.replace("fed.mean", "fed.pooled")
    Path("lab_methods.py").write_text(source)
    entry = rfb.submit("lab_methods:mine", "Mine")
    assert rfb.Board("leaderboard").read_source(entry) == source.encode()
    assert f"run {entry.source.file}:mine " in entry.command


def test_the_rank_counts_the_board_and_the_published_entries(monkeypatch, capsys):
    published = rfb.submit(predictions(400), "Published", leaderboard="elsewhere", quiet=True)
    monkeypatch.setattr(submitting, "published_entries", lambda: [published])
    rfb.submit(predictions(100), "Weak", quiet=True)
    assert capsys.readouterr().out == ""
    rfb.submit(predictions(240), "Middle")
    assert "Rank 2 of 3" in capsys.readouterr().out
    assert sorted(entry.name for entry in rfb.Board("leaderboard").entries()) == ["Middle", "Weak"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_predictions_file_is_kept_and_its_command_works(suffix, monkeypatch):
    table, path = predictions(120), Path(f"mine.{suffix}")
    {"csv": table.to_csv, "parquet": table.to_parquet}.get(
        suffix, lambda to: table.to_json(to, orient="records", lines=True)
    )(path)
    entry = rfb.submit(path, "-mine")
    assert (entry.track, entry.scores["test_id"].accuracy.mean) == ("self-reported", 0.25)
    assert rfb.Board("leaderboard").read_source(entry) == path.read_bytes()
    monkeypatch.chdir("leaderboard")
    assert main(shlex.split(entry.command)[1:]) == 0
    assert rfb.submit(entry.source.file, "-mine", leaderboard="../copy") == entry


def test_predictions_import_no_torch():
    predictions().to_csv("mine.csv")
    code = "import sys; from rca_fab_bench.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "submit", "mine.csv", "--name", "Mine"], check=True)


def test_a_name_is_checked_before_training_and_replaced_only_when_asked():
    rfb.submit(predictions(100), "Taken")
    Path("broken.py").write_text("raise SystemExit('loaded')")
    for name, message in [("Taken", "already on this leaderboard"), (" ", "A name needs")]:
        with pytest.raises(rfb.BenchError, match=message):
            rfb.submit("broken.py", name)
    replaced = rfb.submit(predictions(200), "Taken", overwrite=True)
    assert rfb.Board("leaderboard").entries() == [replaced]


LEAKY = """\
import torch
def leaky(fed):
    fed.private_mean(lambda c: torch.save(c.one_hot.T @ c.x, "sums.pt") or 0.0, clip=1, noise_multiplier=1)
    return torch.load("sums.pt")
"""


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("def m(fed):\n    return 1 / 0", {}, r"method.py:2, in m: ZeroDivisionError"),
        ("def m(fed):\n    return fed.normal(8, 64) * float('nan')", {}, "method.py:1, in m: .*NaN"),
        (LEAKY, {}, "'New' is refused. Replay found a leak"),
        (METHOD, {"seeds": 4}, "number of seeds must be an integer from 5"),
        (METHOD, {"params": {"tag": print}}, "'tag' cannot be stored"),
        (METHOD, {"params": {"tag": {1: 2}}}, "'tag' cannot be stored"),
        (METHOD, {"params": {"steps": [float("nan")]}}, "'steps' cannot be stored"),
        ("def m(fed):\n    import toy", {}, "method.py needs toy, which is neither an installed package nor"),
        (METHOD + "rfb.submit(mine, 'Again')", {}, "method.py:15: .*submits the method, put that under"),
    ],
    ids=[
        "raises",
        "nan",
        "leaks",
        "few seeds",
        "function",
        "int key",
        "nan param",
        "a file elsewhere",
        "recursion",
    ],
)
def test_a_refused_method_leaves_the_board_untouched(source, options, message):
    rfb.submit(predictions(), "Old")
    before = files()
    Path("method.py").write_text(source)
    with pytest.raises(rfb.BenchError, match=message):
        rfb.submit("method.py", "New", **options)
    assert files() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "Cannot read absent.csv"),
        (["absent.py"], "absent.py"),
        (["fedavgg"], "Unknown method 'fedavgg'"),
        (["mine.csv", "--set", "lr=1"], "apply to a method, not to predictions"),
        (["mine.csv", "--leaderboard", "mine.csv"], "is a file"),
    ],
)
def test_bad_input_gets_one_message_and_makes_no_board(arguments, message, capsys):
    predictions().to_csv("mine.csv")
    assert main(["submit", *arguments, "--name", "Mine"]) == 1
    assert message in capsys.readouterr().err
    assert not Path("leaderboard").exists()


def test_many_submissions_enter_together_or_not_at_all():
    good, incomplete = rfb.Submission(predictions(), "Good"), rfb.Submission(predictions()[1:], "Bad")
    for submissions, message in [([good, incomplete], "missing 1 of"), ([good, good], "Two submissions")]:
        with pytest.raises(rfb.BenchError, match=message):
            rfb.submit_all(submissions)
    assert not Path("leaderboard").exists()


def test_twenty_concurrent_submissions_leave_twenty_entries():
    predictions().to_csv("mine.csv")
    command = [sys.executable, "-m", "rca_fab_bench", "submit", "mine.csv", "--name"]
    processes = [subprocess.Popen([*command, f"entry {n}."], stdout=subprocess.DEVNULL) for n in range(20)]
    assert [process.wait() for process in processes] == [0] * 20
    assert len(rfb.Board("leaderboard").listed()) == 20
    assert all(f"entry {n}." in Path("leaderboard/index.html").read_text() for n in range(20))
