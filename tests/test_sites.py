"""Scores by site, personalised models, validation and the overall table, on made-up tasks."""

import dataclasses
import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.harness.entries.discrepancies import differences, inconsistencies
from rca_fab_bench.results.overall import overall
from rca_fab_bench.results.scoring import score
from rca_fab_bench.tasks import registry
from rca_fab_bench.tasks.config import About, Config
from rca_fab_bench.tasks.task import Task, TestSet
from rca_fab_bench.tasks.validation import scored_on

METHODS = """
import pathlib
import torch
import rca_fab_bench as rfb

def own(client):
    label = int(client.y[0])
    return lambda texts: [label] * len(texts)

def ones(client):
    return torch.ones(2)

def alone(fed):
    return fed.local(own)

def tuned(fed, sites=("north", "harbour", "spur"), says=0):
    fed.private_mean(ones, clip=1.0, noise_multiplier=2.0)
    models = rfb.Personalised(lambda texts: [says] * len(texts), fed.select(sites).local(own))
    fed.checkpoint(models)
    return models

def write(client):
    if len(client.y) == 6:
        pathlib.Path("labels").write_text(str(int((client.y == 1).all())))
    return own(client)

def borrow(client):
    if client.index == 0:
        pathlib.Path("labels").write_text(str(int((client.y == 0).all())))
    said = int(pathlib.Path("labels").read_text())
    return lambda texts: [said] * len(texts)

def borrows(fed):
    return rfb.Personalised(lambda texts: [0] * len(texts), fed.local(borrow))

def leaks(fed):
    local = fed.local(write)
    said = int(pathlib.Path("labels").read_text())
    return rfb.Personalised(lambda texts: [said] * len(texts), local)
"""
SITES = {"north": 0, "harbour": 1, "spur": 2, "east": 0, "west": 1}  # Each has records of one label.


def records(name, **counts):
    sites = [site for site, count in counts.items() for _ in range(count)]
    ids = [f"{name}-{number}" for number in range(len(sites))]
    texts = [f"{name} report {number} from {site}" for number, site in enumerate(sites)]
    return TestSet(ids, texts, np.array([SITES[site] for site in sites]), ids, sites)


def lines():
    train = records("train", north=9, harbour=6, spur=12)
    tests = {"members": records("test", north=6, harbour=3, spur=1), "new": records("new", east=3, west=1)}
    validation = {"validation": records("check", north=1, harbour=2, spur=1)}
    return Task(
        ("a", "b", "c"),
        train.texts,
        train.labels,
        (9, 6, 12),
        tests,
        site_names=("north", "harbour", "spur"),
        validation=validation,
    )


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text(METHODS)
    monkeypatch.setattr(registry, "SUITE", ("lines", "yards"))
    for name in registry.SUITE:
        tests = {"members": About("Members"), "new": About("New")}
        monkeypatch.setitem(registry.CONFIGS, name, Config(name, lines, tests, "hashed:32"))


def accuracies(result):
    return [scores.accuracy.mean for scores in result.scores.values()]


def test_each_site_is_scored_and_counts_once(capsys):
    result = rfb.run("m.py:tuned", "lines", params={"sites": ["spur"]}, seeds=2)
    sites = rfb.load_site_scores(result).query("test == 'members'")[["site", "records", "accuracy"]]
    assert sites.to_numpy().tolist() == [["harbour", 3, 0], ["north", 6, 1], ["spur", 1, 1]]
    row = rfb.load_results(result).iloc[0]
    found = row[["members_accuracy", "members_sites_mean", "members_sites_p10", "accuracy"]].tolist()
    assert found == pytest.approx([0.7, 2 / 3, 0.2, (0.7 + 0.75) / 2])
    assert main(["run", "m.py:alone", "--config", "lines", "--seeds", "1"]) == 0
    assert re.search(r"(?s)10th percentile +100\.0 +33\.3.*harbour +3 +100\.0", capsys.readouterr().out)


def test_without_a_shared_model_new_sites_get_the_mean_of_the_members():
    result = rfb.run("m.py:alone", "lines", seeds=1)
    assert accuracies(result) == pytest.approx([1, (3 / 4 + 1 / 4 + 0) / 3])
    assert (result.track, result.personalised) == ("local", True)


def test_a_model_is_given_only_its_own_sites_records():
    def own(client):
        site = client.texts[0].split()[-1]

        def model(texts):
            assert all(text.endswith(site) for text in texts)
            return [SITES[site]] * len(texts)

        return model

    def method(fed):
        return rfb.Personalised(lambda texts: [1] * len(texts), fed.local(own))

    assert accuracies(rfb.run(method, "lines", seeds=1)) == [1, 0.25]


def test_fine_tuning_keeps_the_epsilon_of_the_releases():
    result = rfb.run("m.py:tuned", "lines", seeds=1, max_epsilon=2, keep_models=True)
    assert (result.track, result.personalised) == ("client-dp", True)
    assert result.privacy.epsilon == pytest.approx(1.9931, abs=1e-3)  # one Gaussian release at σ = 2
    assert result.curve[0].accuracy == {"members": 1, "new": 0.75}
    [models] = result.models
    assert (models.shared(["?"]), models.local["spur"](["?"])) == ([0], [2])
    with pytest.raises(rfb.MethodError, match=r"its limit is ε = 1\."):
        rfb.run("m.py:tuned", "lines", seeds=1, max_epsilon=1)
    with pytest.raises(rfb.MethodError, match=r"what fed\.local returned"):
        rfb.run(lambda fed: rfb.Personalised(len, [len]), "lines", seeds=1)


def test_replay_checks_the_shared_model_of_a_personalised_run():
    with pytest.raises(rfb.MethodError, match="Replay found a leak"):
        rfb.submit("m.py:leaks", "Leak", config="all", quiet=True)
    assert not Path("leaderboard").exists()


def test_replay_checks_the_sites_own_models():
    with pytest.raises(rfb.MethodError, match="at a client that kept its own records"):
        rfb.submit("m.py:borrows", "Borrower", config="lines", quiet=True)


def test_one_command_enters_every_task_and_the_overall_table(capsys):
    assert main(["submit", "m.py:tuned", "--name", "Tuned", "--config", "all"]) == 0
    assert "Rank 1 of 1 in overall · Client-level DP" in capsys.readouterr().out
    assert main(["leaderboard", "--config", "overall", "--format", "markdown"]) == 0
    assert re.search(r"\| 1 \| Tuned † \|.* 87\.5 \|.*\| 87\.5 \| 87\.5 \|", capsys.readouterr().out)
    assert [verdict.status for verdict in rfb.verify(workers=1).verdicts] == ["ok", "ok"]

    first, second = rfb.Board("leaderboard").entries()
    for change in ({"params": {"says": 1}}, {"featurizer": "sparse"}, {"name": "Other"}, {"source": None}):
        assert not overall([first, msgspec.structs.replace(second, **change)])
    [weaker] = overall([first, msgspec.structs.replace(second, track="federated", privacy=None)])
    assert (weaker.track, weaker.privacy) == ("federated", None)

    for field, value in [("p10", 0.5), ("accuracy", [0, 1, 1]), ("sizes", [1, 6, 3])]:
        fields = first.to_dict()
        fields["scores"]["members"]["sites"][field] = value
        edited = msgspec.convert(fields, rfb.Result)
        assert f"sites.{field}" in " ".join([*inconsistencies(edited), *differences(edited, first, 0.005)])
    assert differences(msgspec.structs.replace(first, personalised=None), first, 0.005)


def test_predictions_get_site_scores_and_belong_to_one_task():
    table = pd.DataFrame(
        {"id": [id for test in lines().tests.values() for id in test.ids], "prediction": "b"}
    )
    assert rfb.submit(table, "B", config="lines", quiet=True).scores["new"].sites.accuracy == [0, 1]
    with pytest.raises(rfb.BenchError, match="belong to one task"):
        rfb.submit(table, "B", config="all")


def test_a_result_stays_small_on_many_records():
    rng, ids = np.random.default_rng(0), list(map(str, range(8000)))
    test = TestSet(ids, ids, rng.integers(5, size=8000), ids, [f"S{n}" for n in rng.integers(81, size=8000)])
    assert len(msgspec.json.encode(score(test, rng.integers(5, size=(5, 1, 8000)), list("abcde")))) < 7000


def test_validation_reads_no_test_set_and_cannot_be_entered():
    result = rfb.run("m.py:alone", dataclasses.replace(lines(), tests={"test": None}), validation=True)
    assert (list(result.scores), result.accuracy.mean) == (["validation"], 1)
    assert result.command.endswith("--validation")
    with pytest.raises(rfb.BenchError, match="validation alone"):
        rfb.Board("board").add(result)


def test_cells_on_validation_and_on_test_sets_never_mix(capsys):
    command = ["sweep", "m.py:alone", "--config", "lines", "--seeds", "1", "--workers", "1"]
    assert main(command) == 0
    capsys.readouterr()
    assert main([*command, "--validation", "--json"]) == 0
    shown = capsys.readouterr()
    [row] = json.loads(shown.out)
    assert "0 stored, 1 to train" in shown.err
    assert [column for column in row if column.endswith("_accuracy")] == ["validation_accuracy"]


def test_the_papers_validation_records_have_their_sites():
    result = rfb.run("local", validation=True, seeds=1, draws=1, keep_models=True)
    split = rfb.load_split("alpha1", "validation")
    weights = np.stack(result.models[0])[split.client_id]
    right = np.einsum("rcf,rf->rc", weights, rfb.bag_of_words(split.text)).argmax(1) == split.label
    assert result.scores["validation"].sites.accuracy == pytest.approx(right.reshape(6, 36).mean(1), abs=1e-6)
    assert list(result.draws) == ["validation"]


def test_held_out_frames_are_never_trained_on():
    task, train = scored_on(rfb.load_task(), "frames"), rfb.load_split("alpha1", "train")
    [held] = task.tests.values()
    frame_of = dict(zip(train.text, train.frame_id, strict=True))
    assert not {frame_of[text] for text in task.texts} & set(held.groups)
    assert (len(set(held.groups)), len(set(held.labels)), sum(task.sizes)) == (16, 8, len(task.texts))
    cells = rfb.sweep("ridge", validation="frames", seeds=1, workers=1, progress=False)
    assert cells["held_out_frames_accuracy"][0] < rfb.run("ridge", validation=True, seeds=1).accuracy.mean


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run fedavg --config lines --held-out-frames", "no sentence frames"),
        ("sweep fedavg --config lines --held-out-frames", "no sentence frames"),
        ("run fedavg --validation --test mine.csv", "scores no test set"),
        ("leaderboard --config typo", "no table for 'typo'"),
    ],
)
def test_refusals(command, message, capsys):
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err
