"""A site's policy, its account and the wire format, without processes."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import sites
import torch
from hypothesis import given
from hypothesis import strategies as st
from sites import EXACT, FEATURES, LABELS, SIZES, member, simulated, train

import rca_fab_bench as rfb
from rca_fab_bench.consortium import papers, storage, wire
from rca_fab_bench.consortium.account import Account, Policy
from rca_fab_bench.consortium.holding import Holding
from rca_fab_bench.consortium.letters import Answer, Ask, Ready, Refused, Start, Step, Tally
from rca_fab_bench.privacy.accounting import Gaussian

RUN = "0123456789abcdef"
GRADIENT = "rca_fab_bench.baselines.dp_sgd:gradient"
WEIGHTS = torch.zeros(3, 1024)
STATE = Path(__file__).with_name("fixtures") / "consortium-1"


def everyone(folder, policy=EXACT, **more):
    return {site: member(folder, policy, site, **more) for site in SIZES}


def tell(site, letter, value=None):
    return wire.decode(site(wire.encode(letter, value)), Ready | Answer | Refused)


def begin(site, method="dp-sgd", features=FEATURES, labels=LABELS):
    return tell(site, Start(RUN, method, features, labels, tuple(SIZES), []))[0]


def ask(
    site, sigma=5.0, *args, number=0, unit="record", function=GRADIENT, kind="mean", terms=None, clip=1.0
):
    step = Step(kind, function, None if sigma is None else Gaussian(sigma, unit))
    return tell(site, Ask(RUN, number, step, bool(terms), clip), (args or (WEIGHTS,), {}, terms))


def method_file(folder, body):
    (folder / "mine.py").write_text(f"import torch\nimport rca_fab_bench as rfb\n{body}")
    return folder / "mine.py"


@pytest.mark.parametrize(
    ("method", "params", "features"),
    [
        ("tfidf", {}, FEATURES),
        ("fedavg", {"rounds": 2}, "hashed:64"),
        ("scaffold", {"rounds": 3}, "hashed:64"),
        ("ridge", {}, "hashed:64"),
        ("ditto", {"rounds": 2}, "hashed:64"),
        ("fine-tuned", {}, FEATURES),
        ("site-dp-tfidf", {"epsilon": None, "rounds": 3, "noise_at": "client"}, FEATURES),
    ],
)
def test_the_models_and_the_ledger_are_the_simulated_ones(tmp_path, method, params, features):
    run, model, ledger = train(everyone(tmp_path), method, params, features=features)
    expected, expected_ledger = simulated(method, params, features)
    assert ledger == expected_ledger
    x = model.featurizer(sites.reports("north")[0])
    np.testing.assert_allclose(model.shared.scores(x), expected.shared.scores(x), atol=2e-3)
    for site in SIZES:
        own = rfb.load_model(tmp_path / site / "models" / run)
        assert own.sites == ((site,) if expected.personal else ())
        wanted = expected.personal.get(site, expected.shared)
        np.testing.assert_allclose(own.linear_for(site).scores(x), wanted.scores(x), atol=2e-3)


def test_a_site_that_restarts_before_and_after_every_reply_changes_nothing(tmp_path):
    def restarting(request):
        lost = member(tmp_path)(request)
        assert member(tmp_path)(request) == lost
        return lost

    for method in ("scaffold", "tfidf"):
        steady = train(everyone(tmp_path), method, {"rounds": 3})
        broken = train(everyone(tmp_path) | {"north": restarting}, method, {"rounds": 3})
        assert np.array_equal(steady.model.shared.weights, broken.model.shared.weights)


def test_a_site_learns_whether_the_shared_model_beats_its_own(tmp_path):
    held = {"north": sites.holding("north", 600), "west": sites.holding("west", 100, 0.8)}
    run, model, _ = train({site: member(tmp_path, site=site, held=held[site]) for site in held})
    found = json.loads((tmp_path / "west" / "comparisons" / f"{run}.json").read_text())
    west = held["west"]
    predicted = model.predict([west.texts[row] for row in west.held])
    assert found["shared"] == np.mean(np.array(LABELS)[west.labels[west.held]] == predicted)
    assert found["gain_interval"][0] > 0 and "beats" in found["verdict"]
    assert model.about.scores[0].records == 120 + 80


def test_a_private_run_spends_its_epsilon_once_and_for_good(tmp_path):
    _, model, ledger = train(everyone(tmp_path, Policy(8)), "dp-tfidf", {"rounds": 3}, 8, "record")
    expected = simulated("dp-tfidf", model.about.params | {"noise_at": "client"})[1]
    assert (
        ledger.exchanges[0] == expected.exchanges[0]
    )  # The noise chooses the terms, and so the later sizes.
    assert [each.noise_std for each in ledger.exchanges] == [each.noise_std for each in expected.exchanges]
    assert 7.999 < model.about.privacy.epsilon <= 8
    assert Account(tmp_path / "west" / "account.json").epsilon("record") == pytest.approx(8, abs=1e-3)
    before = (tmp_path / "west" / "account.json").read_bytes()
    with pytest.raises(rfb.BenchError, match=r"west refused.*from ε = 8 to .* limit is 8"):
        train(everyone(tmp_path, Policy(8)), "dp-tfidf", {"rounds": 3}, 0.5, "record")
    assert (tmp_path / "west" / "account.json").read_bytes() == before


def test_whole_sites_can_be_protected_and_a_clip_can_adapt(tmp_path):
    members = everyone(tmp_path, Policy(8, "site"))
    with pytest.raises(rfb.BenchError, match="--protect site"):
        train(members, "dp-tfidf", {"rounds": 3}, 1, "record")
    _, model, ledger = train(members, "dp-fedavg-adaptive", {"rounds": 2}, 4, "site", "hashed:64")
    assert model.about.privacy.protects == "site"
    assert begin(members["west"]) == begin(members["north"])  # not even their sizes tell them apart
    assert members["west"].account.epsilon("site") == pytest.approx(4, abs=1e-3)
    assert ledger.exchanges[0].clip != ledger.exchanges[1].clip
    assert ledger.bytes_up == 2 * 3 * (3 * 64 + 1) * 4


@pytest.mark.parametrize(("unit", "records"), [("record", 72), ("client", 1)])
def test_the_noise_is_secret_and_follows_from_the_sites_own_size(tmp_path, unit, records):
    site = member(tmp_path, Policy(8))
    function = GRADIENT if unit == "record" else "rca_fab_bench.baselines.site_dp_tfidf:direction"
    begin(site, "dp-sgd" if unit == "record" else "site-dp-tfidf")
    first, second = (ask(site, number=n, unit=unit, function=function, clip=0.5)[1] for n in (0, 1))
    assert (first - second).std() / math.sqrt(2) == pytest.approx(5 * 2 * 0.5 / records, rel=0.08)


@pytest.mark.parametrize("features", [FEATURES, "hashed:1024"])
def test_under_the_noise_lies_the_mean_of_the_clipped_records(tmp_path, features):
    begin(site := member(tmp_path, Policy(1e12)), features=features)
    held = site.holding
    x = rfb.featurizer("hashed:1024")([held.texts[row] for row in held.train])
    gradients = (1 / 3 - np.eye(3)[held.labels[held.train]])[:, :, None] * x[:, None]
    clipped = 0.5 * gradients / np.linalg.norm(gradients, axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(ask(site, 1e-5, clip=0.5)[1], clipped.mean(0), atol=2e-6)


def test_a_retry_is_answered_from_the_disk_and_charged_once(tmp_path):
    begin(site := member(tmp_path, Policy(1)))
    first = ask(site)[1]
    (tmp_path / "north" / "account.json").unlink()  # as if killed between the reply's file and the account
    site = member(tmp_path, Policy(1))
    assert torch.equal(ask(site)[1], first)
    assert len(Account(tmp_path / "north" / "account.json").books.charges) == 1
    assert "limit is 1" in ask(site, number=1)[0].reason
    lines = (tmp_path / "north" / "sent.log").read_text("utf-8").splitlines()
    assert len(lines) == 4
    assert "[[3, 1024]], noise multiplier 5 for each record" in lines[1] and "again" in lines[2]


def test_no_reply_leaves_if_the_account_cannot_be_written(tmp_path):
    begin(site := member(tmp_path, Policy(1)))
    (tmp_path / "north" / "account.json").mkdir()
    with pytest.raises(OSError):
        ask(site)


@pytest.mark.parametrize(
    ("policy", "request_", "reason"),
    [
        (Policy(8), {"sigma": None}, "only releases with noise"),
        (Policy(8), {"sigma": 0}, "only releases with noise"),
        (Policy(8), {"sigma": 1e-300}, "limit is 8"),
        (Policy(8), {"sigma": 1e300}, "could overflow"),
        (Policy(8), {"kind": "local"}, "only releases with noise"),
        (Policy(8), {"kind": "gather"}, "means only"),
        (Policy(8), {"clip": 0.0}, "malformed"),
        (EXACT, {"kind": "gather"}, "means only"),
        (EXACT, {"kind": "pooled"}, "means only"),
        (EXACT, {"function": "builtins:print"}, "no function"),
        (EXACT, {"function": "rca_fab_bench.baselines.dp_ridge:without_intercept"}, "no function"),
        (
            EXACT,
            {"function": "rca_fab_bench.baselines.dp_ridge:features_and_label", "sigma": None},
            "a client",
        ),
        (EXACT, {"function": "rca_fab_bench.baselines.tfidf:class_sums"}, "no function"),
    ],
)
def test_what_a_policy_refuses(tmp_path, policy, request_, reason):
    begin(site := member(tmp_path, policy), "dp-ridge")
    letter, value = ask(site, **request_)
    assert reason in letter.reason and value is None
    assert not site.account.books.charges


def test_a_private_site_sends_no_exact_tally(tmp_path):
    begin(site := member(tmp_path, Policy(8)))
    assert (
        "only releases with noise" in tell(site, Tally(RUN, None), {"weights": WEIGHTS.T.numpy()})[0].reason
    )


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        ({"method": "os:system"}, "neither installed"),
        ({"method": "mine.py"}, "neither installed"),
        ({"features": "minilm"}, "not approved"),
        ({"labels": ("leak", "dust", "drift")}, "labels differ"),
    ],
)
def test_what_is_refused_before_training_on_both_sides(tmp_path, start, reason):
    said = []
    assert reason in begin(member(tmp_path, said=said), **start).reason
    assert reason in said[-1]


def test_another_version_is_named(tmp_path):
    said = []
    request = wire.encode(Ready(1)).replace(rfb.__version__.encode(), b"0.9")
    assert b"0.9 wrote to" in member(tmp_path, said=said)(request)
    assert "versions of rca_fab_bench differ" in said[0]


def test_weights_that_pick_out_single_records_are_refused(tmp_path):
    """Each call keeps a few terms that only one record has, so that the sum is that record's."""
    begin(site := member(tmp_path), features="sparse")
    x = site.session.run.roster.x
    rare, replies = np.bincount(x.indices) == 1, []
    for row in range(4):
        columns = np.array(sorted(c for c in x[[row]].indices if rare[c]), np.int32)
        terms = {"n_terms": x.shape[1] - 1, "columns": columns, "scale": np.ones(len(columns), np.float32)}
        terms |= {"power": 1.0, "rest": np.ones(1, np.float32)}
        replies.append(ask(site, 0, torch.zeros(3, len(columns) + 1), number=row, terms=terms)[0])
    assert [type(each) for each in replies] == [Answer] * 3 + [Refused]
    assert "single records" in replies[3].reason


UPLOADS = """
def rows(client, count):
    return client.x[:count]
def mine(fed):
    fed.mean(rows, count=30)
    return rfb.initial_weights(fed)
"""
FRAGILE = """
def check(record):
    if "secret" in record.text:
        raise ValueError(record.text)
    return torch.ones(2 + ("wide" in record.text))
def mine(fed):
    fed.private_mean(check, clip=2, noise_multiplier=5, unit="record")
    return rfb.initial_weights(fed)
"""


def test_a_method_file_runs_only_where_its_content_is_approved(tmp_path):
    path = method_file(tmp_path, FRAGILE)
    members = everyone(tmp_path, approve=[path])
    assert train(members, path).model.about.method == "mine"
    with pytest.raises(rfb.BenchError, match=r"sha256:\w+ is neither installed here nor approved"):
        train(members, method_file(tmp_path, FRAGILE + "# changed"))


def test_even_an_approved_function_uploads_no_records(tmp_path):
    path = method_file(tmp_path, UPLOADS)
    with pytest.raises(rfb.BenchError, match="would show single records"):
        train(everyone(tmp_path, approve=[path]), path, features="hashed:64")


def test_errors_and_shapes_tell_nothing_of_a_record(tmp_path):
    path, said = method_file(tmp_path, FRAGILE), []
    held = Holding("north", LABELS, ["wide", "secret lot 17", *["plain"] * 8], np.zeros(10, np.int64), 0)
    replies = []
    for policy in (Policy(1e9), EXACT):
        site = member(tmp_path, policy, held=held, approve=[path], said=said)
        begin(site, *site.methods)
        step = Step("mean", *site.session.functions, Gaussian(1e-3, "record"))
        replies.append(tell(site, Ask(RUN, 0, step, False, 2.0), ((), {}, None)))
    assert replies[0][0] == Answer(0, 0, True)
    assert replies[0][1].tolist() == pytest.approx([0.8, 0.8], abs=0.01)
    assert replies[1][0] == Refused("The request failed at this site, whose operator can see why.")
    assert "secret lot 17" in "".join(said)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("def mine(fed):\n return fed.mean(lambda client: client.y.float().mean())", "cannot look up"),
        ("def mine(fed):\n def f(client): return 1.0\n return fed.mean(f)", "cannot look up"),
        ("K = [1]\ndef f(client): return K[0]\ndef mine(fed):\n K[0] = 2\n fed.mean(f)", "changed a global"),
        ("def f(client, m): return 1\ndef mine(fed):\n fed.mean(f, torch.nn.Linear(1, 1))", "cannot pass"),
        ("def f(client): return 1\ndef mine(fed):\n fed.gather(f)", "means only"),
        ("def mine(fed):\n return lambda texts: [0] * len(texts)", "cannot be stored"),
    ],
)
def test_a_method_that_cannot_cross_is_refused_before_any_site_is_asked(tmp_path, body, reason):
    with pytest.raises(rfb.BenchError, match=reason):
        train(dict.fromkeys(SIZES, pytest.fail), method_file(tmp_path, body))


@pytest.mark.parametrize("value", [torch.zeros(2, 2), torch.full((3, 64), math.nan), "text", None])
def test_the_coordinator_names_a_site_whose_answer_does_not_fit(tmp_path, value):
    members = everyone(tmp_path)
    south = members["south"]
    members["south"] = lambda request: wire.encode(Answer(), value) if b'"Ask"' in request else south(request)
    with pytest.raises(rfb.BenchError, match="answer of south was refused"):
        train(members, "fedavg", features="hashed:64")


def test_values_cross_unchanged():
    wide = torch.zeros(2, 1000).index_fill(1, torch.tensor([3, 700]), 2.5)
    value = {"a": (wide, wide.to_sparse(), torch.tensor(3)), 4: [np.arange(3.0), None, True, 1, 1.0, "é\n"]}
    content = wire.encode(Answer(), value)
    found = wire.decode(content, Answer)[1]
    torch.testing.assert_close(found["a"], value["a"], rtol=0, atol=0)
    assert repr(found[4]) == repr(value[4]) and len(content) < 1000


@pytest.mark.parametrize(
    ("node", "body"),
    [
        (["_Array", "object", [1]], bytes(8)),
        (["_Array", "float32", [2]], bytes(4)),
        (["_Array", "float32", [2]], bytes(12)),
        (["_Array", "float32", [2**30, 2**30]], b""),
        (["_Columns", 2**31, ["_Array", "int64", [0]], ["_Array", "float32", [9, 0]]], b""),
        (["_Sparse", [2], ["_Array", "int64", [1, 1]], ["_Array", "uint8", [1]]], b"\7" + bytes(8)),
        ("x" * 2**22, b""),
    ],
    ids=range(7),
)
def test_malformed_and_oversized_values_are_refused(node, body):
    head = json.dumps({"version": rfb.__version__, "letter": {"type": "Answer"}, "value": node})
    with pytest.raises(wire.RefusalError, match="malformed"):
        wire.decode(head.encode() + b"\n" + body, Answer)


@given(st.integers(0, 300), st.binary(min_size=1, max_size=4))
def test_a_damaged_request_is_refused_and_does_not_end_the_site(tmp_path_factory, place, junk):
    whole = wire.encode(Tally(RUN, Gaussian(1)), [torch.eye(3).to_sparse(), np.ones(2)])
    reply = member(tmp_path_factory.mktemp("site"))(whole[:place] + junk + whole[place + 1 :])
    assert re.search("malformed|versions|not in that run", wire.decode(reply, Refused)[0].reason)


def test_state_of_format_1_opens(tmp_path):
    assert Account(STATE / "account.json").epsilon("record") == pytest.approx(4.377, abs=1e-3)  # μ = 1
    assert list(papers.members(STATE).sites) == ["north", "south"]
    assert storage.load(STATE / "north.json", papers.Invitation, "invitation").labels == LABELS
    shutil.copy(STATE / "account.json", path := tmp_path / "account.json")
    for content, problem in (('{"format": 2}', "Upgrade"), (path.read_text()[:-9], "damaged")):
        path.write_text(content)
        with pytest.raises(rfb.BenchError, match=problem):
            Account(path)
