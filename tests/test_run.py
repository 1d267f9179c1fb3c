"""`run` through the command line: finding a method, its options and its errors."""

import json
import shlex
import statistics
from pathlib import Path

import pandas as pd
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.cli import main

CONSTANT = """\
def constant(fed, label=1, note=None):
    print("a method may print")
    return lambda texts: [label] * len(texts)
"""


@pytest.fixture(autouse=True)
def folder_with_methods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("one_method.py").write_text(CONSTANT)
    Path("two_methods.py").write_text(CONSTANT + CONSTANT.replace("constant", "other").replace("=1", "=2"))


@pytest.fixture
def run(capsys):
    def result(*arguments):
        capsys.readouterr()
        assert main(["run", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return result


@pytest.mark.parametrize(
    ("spec", "label"), [("one_method.py", 1), ("two_methods.py:other", 2), ("two_methods:other", 2)]
)
def test_a_method_is_found_by_file_or_module(run, spec, label):
    recall = run(spec, "--seeds", "1")["scores"]["test_id"]["recall"]
    assert recall == {name: float(index == label) for index, name in enumerate(rfb.LABELS)}


def test_the_command_line_and_python_agree(run):
    from rca_fab_bench.baselines.fedavg import fedavg

    printed = run("FedAvg", "--config", "alpha0.1", "--set", "rounds=2", "--seeds", "2")
    assert printed["scores"] == rfb.run(fedavg, "alpha0.1", params={"rounds": 2}, seeds=2).to_dict()["scores"]
    assert (printed["seeds"], printed["communication_bytes"]) == ([0, 1], 2 * 6 * 2 * 8 * 64 * 4)


@pytest.mark.parametrize("note", ["word", "12", "true", "None", " a b ", "", [1, "2"], None, 0.5])
def test_a_results_command_gives_its_parameters_again(run, note):
    command = rfb.run("one_method.py", params={"note": note}, seeds=1).command
    assert run(*shlex.split(command)[2:])["params"] == {"note": note}


def test_a_test_file_is_scored_under_its_stem(run):
    labels = ["contamination"] * 3 + ["equipment_drift"]
    pd.DataFrame({"text": list("abcd"), "label": labels}).to_csv("my fab.csv", index=False)
    scores = run("one_method.py", "--test", "my fab.csv")["scores"]
    assert list(scores) == ["test_id", "test_template_disjoint", "my fab"]
    assert scores["my fab"]["accuracy"]["mean"] == 0.75


def test_draws_equal_separate_runs_on_fresh_partitions(run):
    quick = ["dp-fedavg", "--set", "rounds=1"]
    draws = run(*quick, "--seeds", "2", "--config", "alpha0.1", "--draws", "2")["draws"]["test_id"]
    first, second = (
        run(*quick, "--seeds", "4", "--alpha", "0.1", "--data-seed", seed)["scores"]["test_id"]["accuracy"]
        for seed in "12"
    )
    alone = [statistics.mean(first["per_seed"][:2]), statistics.mean(second["per_seed"][2:])]
    assert draws["per_draw"] == pytest.approx(alone)
    assert draws["std"] == pytest.approx(statistics.stdev(alone))


def fails(arguments, capsys):
    assert main(["run", *arguments]) == 1
    printed = capsys.readouterr()
    assert printed.out == "" and "Traceback" not in printed.err
    return printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fedavgg", "Unknown method 'fedavgg'"),
        ("absent.py", "absent.py"),
        ("absent:method", "Cannot import 'absent'"),
        ("two_methods.py", "several methods (constant, other)"),
        ("one_method.py:third", "no function 'third'"),
        ("fedavg --set round=3", "no parameter 'round'. Its parameters: rounds"),
        ("fedavg --set rounds=1.5", "takes a whole number"),
        ("fedavg --set lr=nan", "takes a finite number"),
        ("fedavg --set lr", "KEY=VALUE"),
        ("fedavg --seeds 0", "seeds must be"),
        ("fedavg --draws -1", "draws must be"),
        ("fedavg --config alpha2", "Unknown config"),
        ("fedavg --config alpha1 --alpha 2", "not both"),
        ("fedavg --features words", "Unknown features"),
        ("fedavg --test absent.csv", "Cannot read absent.csv"),
        ("fedavg --test test_id.csv", "Two test sets would be named"),
    ],
)
def test_bad_arguments_get_one_clear_message(arguments, message, capsys):
    assert message in fails(arguments.split(), capsys)


@pytest.mark.parametrize(
    ("source", "place", "message"),
    [
        ("def m(fed:\n", "bad.py:1", "SyntaxError"),
        ("\nimport no_such_package", "bad.py:2", "ModuleNotFoundError"),
        ("def c(client):\n    return {}['key']\ndef m(fed):\n    fed.mean(c)", "bad.py:2, in c", "KeyError"),
        ("def c(client):\n    return client.x[0] / 0\ndef m(fed):\n    fed.mean(c)", "bad.py:1, in c", "NaN"),
        ("def m(fed):\n    return fed.normal(64, 8)", "bad.py:1, in m", "[8, 64], not [64, 8]"),
        ("def m(fed):\n    pass", "bad.py:1, in m", "the model is NoneType"),
        ("def m(fed):\n    raise SystemExit(0)", "bad.py:2, in m", "SystemExit"),
    ],
)
def test_a_broken_method_is_reported_at_its_own_line(source, place, message, capsys):
    Path("bad.py").write_text(source)
    error = fails(["bad.py"], capsys)
    assert place in error and message in error
