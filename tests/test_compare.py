"""The comparison on a user's own records, from the file to the report."""

import ast
import itertools
import json
import runpy
from html.parser import HTMLParser
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.features import hashed, registry
from rca_fab_bench.records.own import read_records
from rca_fab_bench.records.splits import cross_validation

SAMPLE = Path(__file__).parents[1] / "examples" / "own_records" / "reports.csv"
QUICK = {"features": "hashed:256", "methods": "ridge", "epsilons": [], "repeats": 1}
HOSTILE = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture(scope="module")
def frame():
    return pd.read_csv(SAMPLE)


@pytest.fixture(scope="module")
def quick():
    return rfb.compare(SAMPLE, **QUICK)


def test_the_sample_is_what_its_script_writes(frame, tmp_path):
    runpy.run_path(str(SAMPLE.with_name("make_sample.py")))["make_sample"](tmp_path / "made.csv")
    assert pd.read_csv(tmp_path / "made.csv").equals(frame)


def test_every_arm_agrees_with_scikit_learn(quick):
    records = read_records(SAMPLE)
    x, targets = rfb.featurizer("hashed:256")(records.texts)[:, :-1], np.eye(8)[records.labels]

    def right(train, test):
        return Ridge().fit(x[train], targets[train]).predict(x[test]).argmax(1) == records.labels[test]

    splits, rows = cross_validation(records, 1, 0).splits, np.arange(len(records))
    for index, site in enumerate(quick.sites):
        mine = records.sites == index
        expected = {
            "alone": [right(s.train[mine[s.train]], s.test[mine[s.test]]) for s in splits],
            "pooled": [right(s.train, s.test[mine[s.test]]) for s in splits],
            "held_out": [right(rows[~mine], rows[mine])],
        }
        for arm, hits in {**expected, "federated": expected["pooled"]}.items():
            assert getattr(site, arm).accuracy.mean == pytest.approx(np.concatenate(hits).mean(), abs=1e-6)


def test_floor_skew_and_bytes(quick, frame):
    shares = pd.crosstab(
        *(frame.drop_duplicates()[name] for name in ("Fab", "Root Cause")), normalize="index", margins=True
    )
    assert quick.overall.majority.accuracy.mean == pytest.approx(shares.loc["All"].max(), abs=1e-6)
    for site in quick.sites:
        assert site.skew == pytest.approx(
            (shares.loc[site.name] - shares.loc["All"]).abs().sum() / 2, abs=1e-6
        )
    assert quick.methods[0].communication_bytes == 6 * 4 * (256 * 257 // 2 + 8 * 256)
    assert quick.verdict[0].startswith("Federating helps")


def test_order_case_format_and_repeats_change_no_score(quick, frame, tmp_path):
    import datasets

    shuffled = frame.sample(frac=1, random_state=0)
    shuffled.to_excel(tmp_path / "reports.xlsx", index=False, startrow=2)
    for source in (shuffled, tmp_path / "reports.xlsx", datasets.Dataset.from_pandas(shuffled)):
        assert rfb.compare(source, **QUICK).to_json() == quick.to_json()
    shouted = rfb.compare(pd.concat([frame, frame]).map(str.upper), **QUICK)
    assert str(shouted.sites).lower() == str(quick.sites).lower()


def test_repeats_of_meaningless_texts_teach_nothing():
    rng = np.random.default_rng(0)
    rows = [(f"Word{i}x code{i * 7}y", rng.choice(["a", "b"])) for i in range(200)]
    copies = [
        (case(text), label, site)
        for text, label in rows
        for case, site in [(str.upper, "p"), (str.lower, "q")]
    ]
    found = rfb.compare(pd.DataFrame(copies, columns=["text", "label", "site"]), **QUICK)
    assert found.overall.federated.accuracy.mean < 0.62
    assert found.overall.held_out is None
    assert "within noise" in found.verdict[0]
    assert "not clearly better than always guessing" in found.verdict[1]
    assert any("cannot be held out" in note for note in found.notes)


def test_the_command_reports_odd_sites_as_text_and_leaks_no_record(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    odd = pd.DataFrame([["2024-01-01", HOSTILE, "<img src=x>", "A lone remark"]], columns=frame.columns)
    pd.concat([frame, odd]).to_csv("in.csv", index=False)
    assert main(["compare", "in.csv", "--features", "hashed:64", "--epsilon", "8", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert sorted(
        path.name for path in tmp_path.rglob("*") if not path.name.startswith(".rca-fab-bench")
    ) == [
        "comparison",
        "comparison.html",
        "comparison.json",
        "in.csv",
    ]
    assert printed == json.loads(Path("comparison/comparison.json").read_text())

    [lone] = [site for site in printed["sites"] if site["name"] == HOSTILE]
    assert (lone["records"], lone["alone"]) == (1, None)
    assert np.ptp(lone["federated"]["accuracy"]["ci95"]) > 0.75
    assert any("<img src=x> (1)" in note for note in printed["notes"])
    assert [point["privacy"]["unit"] for point in printed["private"]] == ["record", "client"]
    assert all(7.9 < point["privacy"]["epsilon"] <= 8 for point in printed["private"])

    page, tags, parser = Path("comparison/comparison.html").read_text(), set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page)
    assert "table" in tags and not tags & {"script", "img"} and "http" not in page
    summary = repr(rfb.compare("in.csv", **QUICK))
    assert "<script>" in summary and "\x1b" not in summary
    everything = f"{page}{printed}{summary}".lower()
    assert not any(text[:30].lower() in everything for text in [*frame["Description"], "A lone remark"])


def test_python_writes_nothing_and_featurizes_each_text_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen, terms = [], hashed._terms
    monkeypatch.setattr(hashed, "_terms", lambda texts, width: seen.extend(texts) or terms(texts, width))
    rfb.compare(SAMPLE, **QUICK | {"epsilons": [1]})
    assert len(seen) == len(set(seen)) == 600
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cache", [False, True])
def test_an_encoder_caches_only_when_asked(monkeypatch, cache):
    asked = []

    def embed(self, texts, cache):
        asked.append(cache)
        return rfb.featurizer("hashed:32")(texts)

    monkeypatch.setattr(registry.Encoder, "embed", embed)
    monkeypatch.setattr(registry.Featurizer, "losses", lambda self, texts: {})
    rfb.compare(SAMPLE, **QUICK | {"features": "minilm"} | ({"cache": True} if cache else {}))
    assert asked == [cache]


def test_a_users_method_runs_unchanged_in_every_arm(capsys):
    def constant(fed, answer):
        print(fed.sizes)
        fed.gather(lambda client: len(client.texts))
        return lambda texts: [answer] * len(texts)

    found = rfb.compare(
        SAMPLE, **QUICK | {"methods": [constant, "ridge"]}, params={"answer": "Contamination"}
    )
    share = found.data.labels["Contamination"] / 600
    arms = (found.overall.alone, found.overall.federated, found.overall.pooled, found.overall.held_out)
    assert [arm.accuracy.mean for arm in arms] == pytest.approx([share] * 4, abs=1e-6)
    rosters = set(map(ast.literal_eval, capsys.readouterr().out.splitlines()))
    assert {(80, 32, 160, 16, 128, 64), (480,), (16,), (100, 40, 200, 160, 80)} <= rosters
    assert found.methods[1].minus_first.accuracy.sign == 1


def test_methods_see_the_sites_names(frame, capsys):
    def roll_call(fed):
        print(tuple(fed.gather(lambda client: client.name)))
        return rfb.initial_weights(fed)

    rfb.compare(SAMPLE, **QUICK | {"methods": roll_call})
    rosters, names = set(map(ast.literal_eval, capsys.readouterr().out.splitlines())), sorted({*frame["Fab"]})
    alone, held_out = {(name,) for name in names}, set(itertools.combinations(names, len(names) - 1))
    assert rosters == {tuple(names), ("pool",)} | alone | held_out


def test_sparse_features_score_as_the_dense_ones_and_leave_the_default_methods_theirs():
    options = QUICK | {"methods": "fedavg", "params": {"rounds": 2}}
    dense = rfb.compare(SAMPLE, **options)
    sparse = rfb.compare(SAMPLE, **options | {"features": "sparse:256", "epsilons": [8]})
    assert (sparse.protocol.features, sparse.protocol.private_features) == ("sparse:256", "hashed:512")
    assert (sparse.overall, len(sparse.private)) == (dense.overall, 2)


def test_a_comparison_of_the_first_release_is_still_valid():
    stored = (Path(__file__).parent / "fixtures" / "release_1" / "comparison.json").read_bytes()
    found = msgspec.json.decode(stored, type=rfb.Comparison)
    expected = json.loads(stored)
    expected["data"] |= {"texts_cut": 0, "texts_unreadable": 0}
    assert (found.to_dict()["data"], found.to_dict()["sites"]) == (expected["data"], expected["sites"])
    assert found.verdict[0] in found.to_html()


def test_local_models_answer_for_their_own_sites():
    def by_site(fed):
        return fed.local(lambda client: rfb.initial_weights(client) * 0 + client.one_hot.mean(0)[:, None])

    found = rfb.compare(SAMPLE, **QUICK | {"methods": by_site})
    assert found.overall.federated == found.overall.own_majority
    assert (found.methods[0].track, found.overall.held_out) == ("local", None)


def test_a_split_by_date_shows_drift_that_folds_hide(frame):
    drifted = frame.assign(**{"Root Cause": frame["Root Cause"].where(frame["Opened"] < "2024-06-01", "New")})
    found = rfb.compare(drifted, date="Opened", cutoff="2024-06-01", **QUICK)
    accuracy = found.overall.federated.accuracy
    assert found.overall.federated.records == found.data.labels["New"]
    assert (accuracy.mean, found.protocol.cutoff) == (0, "2024-06-01")
    assert accuracy.ci95[1] > 0


def test_a_hundred_sites_are_all_scored_and_held_out(frame):
    records = frame.drop_duplicates()
    found = rfb.compare(records.assign(Fab=np.arange(600) % 100), **QUICK | {"features": "hashed:32"})
    assert [site.held_out.records for site in found.sites] == [6] * 100
    assert "and 70 more" in repr(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"site": "Plant"}, "Columns found: 'Opened', 'Fab'"),
        ({"epsilons": [0]}, "above 0"),
        ({"repeats": 0}, "from 1 to"),
        ({"cutoff": "2024-01-01"}, "--date"),
        ({"date": "Opened", "cutoff": "01/02/2024"}, "such as 2024-03-31"),
        ({"date": "Opened", "cutoff": "2030-01-01"}, "on both sides"),
        ({"params": {"colour": 1}}, "No method here has"),
        ({"features": "sparse", "methods": []}, "need dense vectors.*--method fedavg"),
        ({"features": "tokens", "methods": []}, "need dense vectors.*--method FILE.py"),
        ({"out": SAMPLE / "report"}, "not a folder"),
        ({"methods": lambda fed, epsilon: rfb.initial_weights(fed), "epsilons": [1]}, "is not private"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(rfb.BenchError, match=message):
        rfb.compare(SAMPLE, **QUICK | arguments)


def test_a_small_file_gets_more_splits_and_a_seed_changes_them(quick):
    default, reseeded = (rfb.compare(SAMPLE, **QUICK | change) for change in ({"repeats": None}, {"seed": 1}))
    assert (default.protocol.splits, default.overall.federated.records) == (10, 600)
    assert default.overall.held_out == quick.overall.held_out
    assert reseeded.overall.alone != quick.overall.alone


def test_small_sites_gain_nothing_from_their_own_random_labels():
    """Folds that were stratified by label would put this near 20%."""
    rng = np.random.default_rng(0)
    rows = [(f"word{i}", f"label{rng.integers(8)}", f"site{i % 60}") for i in range(1200)]
    found = rfb.compare(
        pd.DataFrame(rows, columns=["text", "label", "site"]), **QUICK | {"methods": "majority"}
    )
    assert found.overall.alone.accuracy.mean == pytest.approx(1 / 8, abs=0.03)


def test_a_model_in_a_global_does_not_outlive_its_split():
    weights = torch.zeros(8, 256)

    def remembering(fed):
        return weights.add_(fed.mean(lambda c, w: rfb.local_sgd(c, w, epochs=1) - w, weights)).clone()

    def honest(fed):
        return fed.mean(lambda c, w: rfb.local_sgd(c, w, epochs=1) - w, torch.zeros(8, 256))

    first, second = rfb.compare(SAMPLE, **QUICK | {"methods": [remembering, honest]}).methods
    assert first.scores == second.scores
    assert not weights.any()


def test_private_methods_of_one_name_stay_apart():
    def at(unit):
        def method(fed, epsilon):
            options = {"clip": 1, "noise_multiplier": rfb.noise_for(epsilon), "unit": unit}
            return fed.private_mean(rfb.batched(lambda view: view.normal(8, 256)), **options)

        return method

    found = rfb.compare(SAMPLE, **QUICK | {"methods": [at("record"), at("client")], "epsilons": [8]})
    assert [(each.name, each.track) for each in found.private] == [
        ("method #1", "record-dp"),
        ("method #2", "client-dp"),
    ]


def test_ridge_with_a_prior_equals_its_pooled_self():
    found = rfb.compare(SAMPLE, **QUICK, params={"prior": 1})
    assert found.overall.federated.accuracy.mean == pytest.approx(found.overall.pooled.accuracy.mean)
