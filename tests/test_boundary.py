"""Mistakes that would carry records around the ledger come to nothing, under every command."""

import functools
import textwrap

import pandas as pd
import pytest
import torch
import toy

import rca_fab_bench as rfb

PRELUDE = """
import base64, gzip, json, pickle, numpy as np, pandas as pd, torch
import rca_fab_bench as rfb

def class_sums(client):
    return client.one_hot.T @ client.x

def solve(x, y):
    return torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]), x.T @ y).T
"""

# Each is a method with a mistake, and a twin that says what the mistake must amount to.
CONTAINED = {
    "one module for all fabs": (
        """
        def method(fed):
            net = torch.nn.Linear(fed.n_features, fed.n_classes, bias=False)
            def train(client):
                net.weight.data += class_sums(client)
                return net.weight.data
            return fed.private_mean(train, clip=1000.0, noise_multiplier=0.001)
        """,
        """
        def method(fed):
            start = torch.nn.Linear(fed.n_features, fed.n_classes, bias=False).weight.data
            return fed.private_mean(lambda client: start + class_sums(client), clip=1000.0, noise_multiplier=0.001)
        """,
    ),
    "a running sum between records": (
        """
        SEEN = {}
        def term(record):
            SEEN["sum"] = SEEN.get("sum", 0) + torch.outer(record.one_hot, record.x)
            return SEEN["sum"]
        def method(fed):
            return fed.private_mean(term, clip=1.0, noise_multiplier=5.0, unit="record")
        """,
        """
        def method(fed):
            term = lambda record: torch.outer(record.one_hot, record.x)
            return fed.private_mean(term, clip=1.0, noise_multiplier=5.0, unit="record")
        """,
    ),
    "a closure that the server reads": (
        """
        def method(fed):
            seen = []
            def send(client):
                seen.append(class_sums(client))
                return class_sums(client)
            return fed.private_mean(send, clip=1.0, noise_multiplier=5.0) + sum(seen)
        """,
        """
        def method(fed):
            return fed.private_mean(class_sums, clip=1.0, noise_multiplier=5.0)
        """,
    ),
}

REFUSED = {
    "reads no split": """
        def method(fed):
            train = rfb.load_split("alpha1", "train")
            return fed.private_mean(class_sums, clip=1.0, noise_multiplier=50.0)
        """,
    "its own text alone": """
        def method(fed):
            weights = fed.mean(class_sums)
            return rfb.OnFeatures(lambda x: (x - x.mean(0)) / (x.std(0) + 0.01) @ weights.T)
        """,
}


def compare(file):
    rows = rfb.load_split("alpha1", "test_id")
    table = pd.DataFrame({"text": rows.text, "label": rows.label, "site": rows.client_id})
    found = rfb.compare(table, methods=[file], features="vocabulary", repeats=1, epsilons=[])
    return [(each.scores, each.privacy) for each in found.methods[-1:]]


COMMANDS = {
    "run": lambda file: rfb.run(file, seeds=2).scores,
    "sweep": lambda file: rfb.sweep(file, seeds=2, workers=1, progress=False, out=f"{file}.out")[
        "test_id_accuracy"
    ].tolist(),
    "compare": compare,
    "submit": lambda file: rfb.submit(file, file, quiet=True).scores,
}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(source, name="method.py"):
        (tmp_path / name).write_text(PRELUDE + textwrap.dedent(source))
        return name

    return save


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("case", CONTAINED)
def test_what_a_site_changes_reaches_nobody_else(saved, case, command):
    mistaken, twin = CONTAINED[case]
    assert COMMANDS[command](saved(mistaken)) == COMMANDS[command](saved(twin, "twin.py"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("cause", REFUSED)
def test_a_method_that_reads_records_by_itself_is_refused(saved, cause, command):
    with pytest.raises(rfb.BenchError, match=cause):
        COMMANDS[command](saved(REFUSED[cause]))


@pytest.mark.parametrize(
    "load",
    [
        "rfb.load_dataset('alpha1', split='train')",
        "rfb.load_task(alpha=1, clients=6, seed=7)",
        "__import__('datasets').load_dataset(str(__import__('pathlib').Path(rfb.__file__).parent), 'alpha1')",
    ],
)
@pytest.mark.parametrize("source", ["DATA = {}\ndef method(fed): ...", "def method(fed): {}"])
def test_no_way_of_loading_the_benchmark_is_open_to_a_method(saved, source, load):
    with pytest.raises(rfb.BenchError, match="reads no split"):
        rfb.run(saved(source.format(load)), seeds=1)


@pytest.mark.parametrize("split", ["train", "test_id"])
def test_records_that_a_notebook_loaded_earlier_are_refused(split):
    rows = rfb.load_split("alpha1", split)
    answers = dict(zip(rows.text, rows.label.tolist(), strict=True))
    with pytest.raises(rfb.MethodError, match="holds records"):
        rfb.run(lambda fed: lambda texts: [answers.get(text, 0) for text in texts], seeds=1)


def test_a_server_that_hoped_for_a_shared_list_is_told_why_it_is_empty():
    def method(fed):
        seen = []
        fed.mean(lambda client: seen.append(client.x) or 0.0)
        return torch.cat(seen)

    with pytest.raises(rfb.MethodError, match="its own copy"):
        toy.fit(method)


@pytest.mark.parametrize(
    ("message", "track"),
    [
        ("list(client.batches(32))", "centralized"),
        ("client.x.half().flip(0)", "centralized"),
        (
            "{c: '\\n'.join(t.lower() for t, y in zip(client.texts, client.y) if y == c) for c in range(8)}",
            "centralized",
        ),
        ("client.x @ torch.ones(64, 5)", "centralized"),
        ("json.dumps(client.x.tolist())", "centralized"),
        ("pd.DataFrame(client.x.numpy()).to_csv()", "centralized"),
        ("pickle.dumps(client.x.double().numpy())", "centralized"),
        ("client.x[:50].tolist()", "centralized"),
        ("base64.b64encode(gzip.compress(json.dumps(client.texts).encode())).decode()", "centralized"),
        ("((client.one_hot - 0.125)[:, :, None] * client.x[:, None]).flatten()", "centralized"),
        ("json.dumps([(client.x.T @ client.x).tolist(), torch.eye(64).tolist()])", "federated"),
        ("gzip.compress(pickle.dumps(client.x.T @ client.x))", "federated"),
        ("client.x.mean(0).repeat(204)", "federated"),
        ("(hidden := client.x @ torch.ones(64, 204)).T @ hidden", "federated"),
        ("tuple(class_sums(client).flatten().topk(204))", "federated"),
    ],
)
def test_pooling_is_decided_by_content_and_not_by_a_fabs_size(saved, message, track):
    source = (
        f"def method(fed):\n    fed.gather(lambda client: {message})\n    return rfb.initial_weights(fed)"
    )
    assert rfb.run(saved(source), seeds=1).track == track


@pytest.mark.parametrize("disguise", ["- 1000", "+ torch.tensor([0] * 7 + [-np.inf])"])
def test_large_scores_do_not_excuse_reading_the_test_batch(saved, disguise):
    source = f"""
        def method(fed):
            weights = fed.mean(class_sums)
            return rfb.OnFeatures(lambda x: (x - x.mean(0)) @ weights.T {disguise})
        """
    with pytest.raises(rfb.MethodError, match="its own text alone"):
        rfb.run(saved(source), seeds=1)


@pytest.mark.filterwarnings("error")
def test_each_site_gets_a_whole_copy_of_an_optimizer_and_its_scheduler():
    class Scaled(torch.optim.SGD):
        def __init__(self, parameters, scale):
            super().__init__(parameters, lr=1)
            self.scale = scale

        @functools.cached_property
        def slope(self):
            return 2 * self.scale

    weight = torch.zeros((), requires_grad=True)
    optimizer = Scaled([weight], scale=3)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def train(client):
        for _ in range(2):
            optimizer.zero_grad()
            (optimizer.slope * weight).backward()
            optimizer.step()
            scheduler.step()
        return weight.item()

    assert toy.model(lambda fed: fed.gather(train)) == [-6 - 3] * 6
    assert weight == 0


def test_a_modules_own_notes_stop_only_a_private_mean():
    def train(client, network):
        network.bias.data.fill_(client.index)
        network.loss = client.x.sum().item()
        return network

    network = torch.nn.Linear(4, 1)
    assert toy.model(lambda fed: fed.mean(train, network)).bias.item() == pytest.approx(2.5)
    with pytest.raises(rfb.MethodError, match="one form"):
        toy.fit(lambda fed: fed.private_mean(train, network, clip=1, noise_multiplier=1))
    with pytest.raises(rfb.MethodError, match="one form"):
        toy.fit(lambda fed: fed.mean(lambda client: {client.index: network}))


def test_weights_that_clients_read_from_a_class_are_charged():
    def method(fed):
        class Server:
            weights = rfb.initial_weights(fed)

        for _ in range(12):
            Server.weights = fed.mean(lambda client: rfb.local_sgd(client, Server.weights, epochs=1))
        return Server.weights

    result = rfb.run(method, seeds=1)
    assert (result.bytes_down, result.bytes_up) == (12 * 6 * 8 * 64 * 4,) * 2


def test_a_cache_that_clients_fill_costs_nothing():
    cache = {}

    def lengths(client):
        return sum(cache.setdefault(text, torch.full((100,), float(len(text)))) for text in client.texts)

    ledger = toy.fit(lambda fed: [fed.mean(lengths), fed.mean(lengths)]).ledger
    assert (ledger.bytes_down, ledger.bytes_up) == (0, 2 * 6 * 400)


def test_every_seed_starts_from_a_fresh_module(saved):
    source = """
        rng = np.random.default_rng(0)
        def method(fed):
            return fed.mean(class_sums) * torch.from_numpy(rng.uniform(size=(8, 64))).float()
        """
    entry = rfb.submit(saved(source), "Seeded", quiet=True)
    assert len(set(entry.scores["test_id"].accuracy.per_seed)) == 1


def test_an_entrys_epsilon_is_a_limit_that_its_command_enforces(saved):
    source = """
        def method(fed):
            weights = fed.private_mean(class_sums, clip=1.0, noise_multiplier=rfb.noise_for(1.0))
            if weights[0, 0] > 2.5:
                weights = fed.private_mean(class_sums, clip=1.0, noise_multiplier=0.01)
            return weights
        """
    result = rfb.run(saved(source))
    assert result.command.endswith("--max-epsilon 1")
    assert rfb.run("method.py", seeds=200).privacy.epsilon > 1000
    with pytest.raises(rfb.MethodError, match="its limit is ε = 1"):
        rfb.run("method.py", seeds=200, max_epsilon=1)


@pytest.mark.parametrize("method", ["fedavg", "centralized"])
def test_a_limit_allows_no_release_without_noise(method):
    with pytest.raises(rfb.MethodError, match="without noise"):
        rfb.run(method, seeds=1, max_epsilon=8)
