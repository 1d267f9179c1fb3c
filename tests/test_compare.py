"""The comparison on a user's own records, from the file to the report."""

import ast
import itertools
import json
import re
import runpy
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import confusion_matrix, recall_score

import rca_fab_bench as rfb
from rca_fab_bench.baselines.dp_tfidf import dp_tfidf
from rca_fab_bench.baselines.tfidf import tfidf
from rca_fab_bench.cli import main
from rca_fab_bench.features import registry
from rca_fab_bench.harness.comparison import shared_features
from rca_fab_bench.harness.comparison.description import similar_names
from rca_fab_bench.records.own import read_records
from rca_fab_bench.records.splits import cross_validation

SAMPLE = Path(__file__).parents[1] / "examples" / "own_records" / "reports.csv"
QUICK = {
    "features": "hashed:256",
    "methods": "ridge",
    "epsilons": [],
    "repeats": 1,
    "split_near_copies": True,
}
FIRST_RELEASE = Path(__file__).parent / "fixtures" / "release_1" / "comparison.json"
HOSTILE = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture(scope="module")
def frame():
    return pd.read_csv(SAMPLE)


@pytest.fixture(scope="module")
def quick():
    return rfb.compare(SAMPLE, **QUICK)


@pytest.fixture(scope="module")
def default():
    return rfb.compare(SAMPLE)


def table(rows):
    return pd.DataFrame(rows, columns=["text", "label", "site"])


def test_the_sample_is_what_its_script_writes(frame, tmp_path):
    runpy.run_path(str(SAMPLE.with_name("make_sample.py")))["make_sample"](tmp_path / "made.csv")
    assert pd.read_csv(tmp_path / "made.csv").equals(frame)


def test_every_arm_agrees_with_scikit_learn(quick):
    records = read_records(SAMPLE)
    x, targets = rfb.featurizer("hashed:256")(records.texts)[:, :-1], np.eye(8)[records.labels]

    def right(train, test):
        return Ridge().fit(x[train], targets[train]).predict(x[test]).argmax(1) == records.labels[test]

    splits, rows = cross_validation(records, 1, 0).splits, np.arange(len(records))
    for site in quick.sites:
        mine = records.sites == records.site_names.index(site.name)
        expected = {
            "alone": [right(s.train[mine[s.train]], s.test[mine[s.test]]) for s in splits],
            "pooled": [right(s.train, s.test[mine[s.test]]) for s in splits],
            "held_out": [right(rows[~mine], rows[mine])],
        }
        for arm, hits in {**expected, "federated": expected["pooled"]}.items():
            assert getattr(site, arm).accuracy.mean == pytest.approx(np.concatenate(hits).mean(), abs=1e-6)

    predicted = np.empty_like(records.labels)
    for s in splits:
        predicted[s.test] = Ridge().fit(x[s.train], targets[s.train]).predict(x[s.test]).argmax(1)
    recalls = dict(
        zip(records.label_names, recall_score(records.labels, predicted, average=None), strict=True)
    )
    assert {cause.label: cause.federated for cause in quick.causes} == pytest.approx(recalls, abs=1e-6)
    wrong = confusion_matrix(records.labels, predicted) * (1 - np.eye(8))
    assert [each.records for each in quick.confusions] == sorted(wrong.flat, reverse=True)[:10]
    for each in quick.confusions:
        assert each.records == wrong[tuple(map(records.label_names.index, (each.label, each.predicted)))]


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
    assert "too uncertain to tell" in found.verdict[0]
    assert "not clearly better than always guessing" in found.verdict[1]
    assert any("cannot be held out" in note for note in found.notes)


def test_the_command_reports_odd_sites_as_text_and_leaks_no_record(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    odd = pd.DataFrame([["2024-01-01", HOSTILE, "<img src=x>", "A lone remark"]], columns=frame.columns)
    pd.concat([frame, odd]).to_csv("in.csv", index=False)
    assert (
        main(["compare", "in.csv", "--features", "hashed:64", "--epsilon", "8", "--repeats", "1", "--json"])
        == 0
    )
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
    assert (lone["records"], lone["alone"]) == (1, lone["majority"])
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
    seen, ngrams = [], registry.hashed_ngrams
    for module in (registry, shared_features):
        monkeypatch.setattr(
            module, "hashed_ngrams", lambda texts, width: seen.extend(texts) or ngrams(texts, width)
        )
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


def test_sparse_features_score_as_the_dense_ones():
    options = QUICK | {"methods": "fedavg", "params": {"rounds": 2}}
    dense = rfb.compare(SAMPLE, **options)
    sparse = rfb.compare(SAMPLE, **options | {"features": "sparse:256", "epsilons": [8]})
    assert (sparse.protocol.features, sparse.protocol.private_features) == ("sparse:256", "sparse:256")
    assert (sparse.overall, len(sparse.private)) == (dense.overall, 2)


def test_a_comparison_of_the_first_release_opens_whole():
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    stored, found = json.loads(FIRST_RELEASE.read_bytes()), rfb.Comparison.load(FIRST_RELEASE)
    assert stored["schema_version"] == 1
    stored["sites"].sort(key=lambda site: -site["records"])
    assert holds(found.to_dict(), stored | {"schema_version": 2})
    for report in (found.to_html(), " ".join(repr(found).split())):
        assert stored["verdict"][0] in report and found.site_verdicts["North"] in report


def test_a_saved_comparison_loads_and_a_later_one_is_refused(default, tmp_path):
    default.save(tmp_path)
    assert rfb.Comparison.load(tmp_path) == default
    for content, message in [
        ('{"schema_version": 3}', "upgrade"),
        ('{"schema_version": 1}', "missing"),
        ("[", "Cannot"),
    ]:
        (tmp_path / "other.json").write_text(content)
        with pytest.raises(rfb.BenchError, match=message):
            rfb.Comparison.load(tmp_path / "other.json")


def test_each_site_gets_a_sentence_from_its_own_figures(default):
    [point] = [each for each in default.private if each.track == "record-dp" and each.params["epsilon"] == 8]
    assert [site.records for site in default.sites] == [200, 160, 100, 80, 40, 20]
    for site in default.sites:
        alone, joined, private = (
            each.accuracy.mean for each in (site.alone, site.federated, point.by_site[site.name])
        )
        sentence, gains = (
            default.site_verdicts[site.name],
            (site.federated_minus_alone, point.minus_alone_by_site[site.name]),
        )
        assert re.findall(r"[\d.]+%", sentence) == [f"{each:.1%}" for each in (alone, joined, private)]
        assert [gain.accuracy.mean for gain in gains] == pytest.approx(
            [joined - alone, private - alone], abs=1e-5
        )
        words = [{1: "a gain", -1: "a loss", 0: "too uncertain"}[gain.accuracy.sign] for gain in gains]
        assert re.findall("a gain|a loss|too uncertain", sentence) == words
    summary = repr(default).partition("Accuracy by site")[0]
    assert "What ε means" in summary and "What is shared" in summary
    assert not re.search("tfidf|sparse|rounds|no difference\\.", summary)


def test_privacy_is_charged_against_the_same_learner_without_noise(default):
    def silent(fed):
        return dp_tfidf(fed, None)

    plain = rfb.compare(SAMPLE, methods=rfb.uses(dp_tfidf.features)(silent), epsilons=[], repeats=1)
    by_record, [by_site] = default.curves
    assert [point.params["epsilon"] for point in by_record] == [1, 3, 8, 30]
    for point in by_record:
        assert point.without_noise == plain.overall.federated
        cost = point.scores.accuracy.mean - point.without_noise.accuracy.mean
        assert point.minus_without_noise.accuracy.mean == pytest.approx(cost, abs=1e-5)
    for less, more in itertools.combinations(by_record, 2):
        assert more.scores.accuracy.ci95[1] > less.scores.accuracy.mean
    assert by_site.minus_without_noise.accuracy.sign == -1


def test_the_default_method_pooled_is_what_it_is_federated(default):
    trained = rfb.compare(SAMPLE, methods=tfidf, epsilons=[], repeats=1).overall
    assert trained.pooled.accuracy.mean == pytest.approx(default.overall.pooled.accuracy.mean, abs=0.005)


def test_a_config_is_scored_as_run_scores_it_and_own_models_on_their_sites():
    options = {"features": "sparse:4096", "params": {"rounds": 3}}
    found = rfb.compare(config="freeform", methods="site-term", epsilons=[], **options)
    scores = rfb.run("site-term", config="freeform", seeds=1, **options).scores["test_id"]
    assert found.overall.federated.accuracy.mean == pytest.approx(scores.accuracy.mean, abs=1e-6)
    expected = dict(zip(scores.sites.names, scores.sites.accuracy, strict=True))
    assert {site.name: site.federated.accuracy.mean for site in found.sites} == pytest.approx(
        expected, abs=1e-6
    )
    assert found.overall.held_out.records == found.overall.federated.records
    for arguments, message in [
        ({"config": "alpha1"}, "no site"),
        ({"config": "freeform", "site": "x"}, "its own"),
    ]:
        with pytest.raises(rfb.BenchError, match=message):
            rfb.compare(**arguments)


def test_copies_that_differ_by_a_lot_number_teach_nothing():
    rng = np.random.default_rng(0)
    texts = [" ".join(map("".join, rng.choice(list("abcdefghiklmnoprstu"), (12, 5)))) for _ in range(120)]
    labels = rng.choice(list("xyz"), len(texts))
    rows = [
        (f"{text} lot {rng.integers(10**5)}", label, site)
        for text, label in zip(texts, labels, strict=True)
        for site in "ABC"
    ]
    grouped, split = (
        rfb.compare(table(rows), epsilons=[], repeats=1, split_near_copies=each) for each in (False, True)
    )
    assert (grouped.overall.federated_minus_alone.accuracy.sign, grouped.data.near_copies) == (0, 240)
    assert split.overall.federated_minus_alone.accuracy.mean > 0.4
    with pytest.raises(rfb.BenchError, match=r"near copies of only 5.*--split-near-copies"):
        rfb.compare(table(rows[:15]))


def test_tiny_sites_are_one_row_whose_figures_cover_the_same_records(frame):
    records = frame.drop_duplicates()
    names = [f"site {row % 40 if row < 400 else row}" for row in range(600)]
    found = rfb.compare(records.assign(Fab=names), **QUICK | {"features": "hashed:32"})
    assert [(site.records, len(site.members)) for site in found.sites] == [(10, 0)] * 40 + [(200, 200)]
    for site in (found.overall, *found.sites):
        scores = site.alone, site.federated, site.pooled, site.held_out, site.majority, site.own_majority
        assert {each.records for each in scores} == {site.records}
        gain = site.federated.accuracy.mean - site.alone.accuracy.mean
        assert site.federated_minus_alone.accuracy.mean == pytest.approx(gain, abs=1e-5)
        assert site.name in repr(found)


def test_names_that_differ_by_a_legal_form_are_pointed_out(frame):
    alike = [
        ["Acme", "ACME, Inc.", "Acme Co., Ltd."],
        ["Rot GmbH", "Rot GmbH & Co. KG"],
        ["東和", "東和株式会社"],
    ]
    apart = ["Acme East", "Cisco", "Cis", "C", "C++", "Inc", "Co", "Fab 1", "Fab 2"]
    assert similar_names([*itertools.chain(*alike), *apart]) == alike
    found = rfb.compare(frame.replace({"Fab": {"South": "North Inc"}}), **QUICK)
    assert any("North / North Inc" in note for note in found.notes)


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
        ({"config": "freeform"}, "either your records or --config"),
        ({"features": "tokens", "methods": []}, "need vectors.*--method FILE.py"),
        ({"out": SAMPLE / "report"}, "not a folder"),
        ({"methods": lambda fed, epsilon: rfb.initial_weights(fed), "epsilons": [1]}, "is not private"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(rfb.BenchError, match=message):
        rfb.compare(SAMPLE, **QUICK | arguments)


def test_repeats_add_splits_and_a_seed_changes_them(quick):
    default, reseeded = (rfb.compare(SAMPLE, **QUICK | change) for change in ({"repeats": 2}, {"seed": 1}))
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
