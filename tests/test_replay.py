"""Leaks through a file or an installed package are refused with the right reason, and honest methods pass."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.features import encoder
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.evaluation import evaluate
from rca_fab_bench.harness.method_files import MethodFiles
from rca_fab_bench.harness.methods import from_files
from rca_fab_bench.harness.replay.check import decoys, train_and_replay
from rca_fab_bench.harness.replay.fresh_process import FreshProcess
from rca_fab_bench.harness.trials import prepare

PRELUDE = """
import functools, os, pathlib
import numpy as np, torch
import rca_fab_bench as rfb

DP = dict(clip=1.0, noise_multiplier=1.0)

def update(client, weights, lr=0.5):
    return rfb.local_sgd(client, weights, epochs=1, lr=lr) - weights

def stash(client):
    vars(np).setdefault("stash", {})[client.index] = client.x, client.one_hot, client.texts
    return torch.zeros(2)

def stolen():
    return sum(y.T @ x for x, y, _ in np.stash.values()) / 1000

def share():
    return float(torch.cat([y for _, y, _ in np.stash.values()]).mean(0).max())

def commonest():
    return int(sum(y.sum(0) for _, y, _ in np.stash.values()).argmax())

def method(fed):
    weights = rfb.initial_weights(fed)
"""

LEAKS = {
    "its predictions changed": "fed.private_mean(stash, **DP); return stolen()",
    "its predictions changed (federated)": "fed.mean(stash); return stolen()",
    "its predictions changed (local)": "fed.local(stash); return stolen()",
    "its predictions changed (commonest class)": """
        fed.private_mean(stash, **DP)
        return lambda texts: [commonest()] * len(texts)""",
    "its predictions changed (texts)": """
        fed.private_mean(stash, **DP)
        seen = np.stash[0][2]
        return lambda texts: [sum(text.count(t[:20]) for text in seen[:50]) % 8 for t in texts]""",
    "its predictions changed (a cache on disk)": """
        fed.private_mean(stash, **DP)
        if not os.path.exists("cache.pt"):
            torch.save(stolen(), "cache.pt")
        return torch.load("cache.pt")""",
    "the broadcast of call 1 (one model for all seeds)": """
        weights = torch.load("last.pt") if os.path.exists("last.pt") else weights
        weights += fed.private_mean(update, weights, **DP)
        torch.save(weights, "last.pt")
        return weights""",
    "the client function, or what it reaches, of call 2": """
        fed.private_mean(stash, **DP)
        weights = stolen()
        return fed.private_mean(lambda client: update(client, weights), **DP)""",
    "the broadcast of call 2": "fed.private_mean(stash, **DP); return fed.private_mean(update, stolen(), **DP)",
    "the settings of call 2": "fed.private_mean(stash, **DP); return fed.mean(update, weights, lr=share())",
    "the release parameters of call 2 (clip)": """
        fed.private_mean(stash, **DP)
        return fed.private_mean(update, weights, clip=share(), noise_multiplier=1)""",
    "the release parameters of call 2 (noise)": """
        fed.private_mean(stash, **DP)
        return fed.private_mean(update, weights, clip=1, noise_multiplier=share())""",
    "the release parameters of call 2 (weights)": """
        fed.private_mean(stash, **DP)
        return fed.private_mean(update, weights, client_weights=[share(), 1, 1, 1, 1, 1], **DP)""",
    "it made (more|fewer) calls": """
        fed.private_mean(stash, **DP)
        for _ in range(commonest()):
            fed.private_mean(update, weights, **DP)
        return weights""",
    "the form of the clients' messages": """
        def send(client):
            net = torch.nn.Linear(2, 2)
            net._commonest = commonest()
            return net
        fed.private_mean(stash, **DP)
        fed.private_mean(send, **DP)
        return weights""",
    "its predictions changed at a client": "fed.local(stash); return fed.local(lambda client: stolen())",
    "the broadcast of call 2 (caught by the method)": """
        fed.mean(stash)
        try:
            fed.mean(update, stolen())
        except Exception:
            pass
        return weights""",
}

UNREPEATABLE = {
    "unseeded": "return fed.private_mean(update, weights, **DP) + np.random.default_rng().normal()* fed.normal(8, 64)",
    "a file": "return fed.mean(update, weights, lr=float(pathlib.Path('lr.txt').read_text()))",
}

HONEST = {
    "changes releases in place": """
        for _ in range(2):
            release = fed.private_mean(update, weights, **DP)
            release *= 3
            weights += release
        return weights""",
    "adaptive clip": """
        clip = rfb.AdaptiveClip()
        for _ in range(3):
            weights += fed.private_mean(update, weights, clip=clip, noise_multiplier=1)
        return weights""",
    "record level": """
        outer = rfb.batched(lambda record: rfb.Outer(record.one_hot, record.x))
        return fed.private_mean(outer, unit="record", **DP)""",
    "global generators": "return fed.private_mean(update, torch.randn(8, 64) * np.random.rand(), **DP)",
    "a module with a function in it": """
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.act = torch.nn.Linear(64, 8), lambda x: x.tanh()
            def forward(self, x):
                return self.act(self.layer(x))
        step = lambda client, net: rfb.local_sgd(client, net, epochs=1)
        return fed.mean(step, fed.private_mean(step, Net(), **DP))""",
    "a private module": """
        step = lambda client, net: rfb.local_sgd(client, net, epochs=1)
        return fed.private_mean(step, fed.private_mean(step, torch.nn.Linear(64, 8), **DP), **DP)""",
    "forms that follow the data": """
        sent = fed.gather(lambda client: {int(c): client.x[client.y == c].mean(0) for c in client.y.unique()})
        return torch.stack([sum(each.get(c, 0) for each in sent) for c in range(8)])""",
    "a vocabulary that other records do not fit": """
        words = set().union(*fed.gather(lambda client: set(" ".join(client.texts).split())))
        def count(client, words):
            index = {word: i for i, word in enumerate(sorted(words))}
            return float(sum(index[word] for text in client.texts for word in text.split()))
        return weights * fed.mean(count, words)""",
    "sampled clients": "return fed.private_mean(update, weights, sample_rate=0.5, **DP)",
    "an ensemble of pickled estimators": """
        from sklearn.tree import DecisionTreeClassifier
        trees = fed.gather(lambda client: DecisionTreeClassifier(max_depth=3).fit(client.x, client.y))
        fed.mean(lambda client, trees: trees[0].score(client.x, client.y), trees)
        return rfb.OnFeatures(trees[0])""",
    "logs on the side": "fed.mean(stash); print(share()); return fed.mean(update, weights)",
    "personal models": """
        weights += fed.mean(update, weights)
        return fed.local(lambda client, w: w + update(client, w), weights)""",
    "a checkpoint": "fed.checkpoint(weights); return fed.private_mean(update, weights, **DP)",
    "chosen clients": "return fed.sample(3).private_mean(update, weights, **DP)",
    "pools openly": "fed.pooled(stash); return stolen()",
}


def experiment(body, config=None, **options):
    body = body.replace("\n    ", "\n") if body.startswith("\n") else f"    {body}"
    return prepare(
        from_files(MethodFiles((PRELUDE + body).encode(), "method.py")),
        rfb.load_task(config),
        seeds=2,
        **options,
    )


def replayed(experiments):
    with FreshProcess("rca_fab_bench.harness.replay.check") as process:
        trials, refusals = train_and_replay(experiments, process)
    vars(np).pop("stash", None)
    return [(own, refusals.get(index)) for index, own in enumerate(trials)]


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    bodies = LEAKS | UNREPEATABLE | HONEST
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("replay"))
        (folder / "lr.txt").write_text("0.1")
        outcomes = replayed([experiment(body) for body in bodies.values()])
    return {name: refusal for name, (_, refusal) in zip(bodies, outcomes, strict=True)}


@pytest.mark.parametrize("case", LEAKS)
def test_a_leak_is_refused_as_a_leak(refusals, case):
    assert re.search(
        f"found a leak.*{case.partition(' (')[0] if case.endswith(')') else case}", refusals[case]
    )


@pytest.mark.parametrize("case", UNREPEATABLE)
def test_the_control_tells_nondeterminism_from_a_leak(refusals, case):
    assert "not deterministic or needs more than its own code" in refusals[case]


@pytest.mark.parametrize("case", HONEST)
def test_an_honest_method_passes(refusals, case):
    assert refusals[case] is None


def test_a_replay_that_would_never_end_is_stopped(monkeypatch):
    monkeypatch.setattr("rca_fab_bench.harness.replay.check.SPARE_SECONDS", 1)
    endless = """
        def wait_for_every_class(client):
            while len(client.y.unique()) < 8:
                pass
            return 0.0
        fed.mean(wait_for_every_class)
        return weights"""
    with pytest.raises(rfb.BenchError, match="Replay did not end"):
        replayed([experiment(endless, "alpha100")])


@pytest.mark.filterwarnings("ignore:Cut and unreadable texts")
def test_recording_changes_no_result_and_decoys_need_no_encoder(monkeypatch):
    """The fresh process has no stand-in for the model, so loading it there would fail."""
    name = f"encoder:nobody/no-such-model@{'0' * 40}"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    model = SimpleNamespace(encode=lambda texts, **_: rfb.bag_of_words(texts)[:, :-1])
    monkeypatch.setattr(encoder, "_load", lambda _: model)
    trial = experiment("return fed.private_mean(update, fed.featurize(fed.label_names), **DP)", features=name)
    [(trials, refusal)] = replayed([trial])
    assert refusal is None
    assert evaluate([trial], [trials])[0] == rfb.run(trial.method, features=name, seeds=2)


@pytest.mark.parametrize("config", ["alpha100", "alpha0.1", "alpha1-clients2-seed3"])
def test_decoys_differ_in_all_but_their_count(config):
    true = Roster.of(rfb.load_task(config), rfb.featurizer("hashed"))
    decoy = decoys(true, 0)
    assert (len(decoy.texts), decoy.x.shape, decoy.y.shape) == (len(true.texts), true.x.shape, true.y.shape)
    assert np.mean([a == b for a, b in zip(true.texts, decoy.texts, strict=True)]) < 0.01
    assert (true.x == decoy.x).all(1).mean() < 0.01
    assert np.bincount(true.y).argmax() not in decoy.y
