"""Any `nn.Module` through `local_sgd`, a mean and prediction, against plain PyTorch."""

from collections import UserDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from toy import fit, model, roster, tensors

import rca_fab_bench as rfb
from rca_fab_bench.federation.models import predict

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")

WRAPS = pytest.mark.parametrize("wrap", [lambda function: function, rfb.batched], ids=["plain", "batched"])
ROSTER = roster()


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cells, self.head = kind(2, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.cells(x.unflatten(1, (2, 2)))[0][:, -1])


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 3, sparse=True)

    def forward(self, ids, mask):
        return (self.table(ids) * mask[..., None]).sum(1)


def tied():
    network = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 3))
    network[2].weight = network[0].weight
    return network


def bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(vocab_size=9, num_labels=3, initializer_range=0.3, **sizes, **dropout)
    return transformers.BertForSequenceClassification(config)


def features(x):
    return x


def as_tuple(x):
    return (3 * x.abs()).long().clamp(max=8), (x > -0.5) | (torch.arange(4) == 0)


def as_dict(x):
    """As a tokenizer gives it, which is no subclass of dict."""
    return UserDict(zip(["input_ids", "attention_mask"], as_tuple(x), strict=True))


def then_tanh(wrapper):
    return lambda: nn.Sequential(wrapper(nn.Linear(4, 5)), nn.Tanh(), nn.Linear(5, 3))


NETWORKS = {
    "gru": (lambda: Recurrent(nn.GRU), features),
    "lstm": (lambda: Recurrent(nn.LSTM), features),
    "spectral norm": (then_tanh(nn.utils.parametrizations.spectral_norm), features),
    "spectral norm hook": (then_tanh(nn.utils.spectral_norm), features),
    "weight norm": (then_tanh(nn.utils.parametrizations.weight_norm), features),
    "weight norm hook": (then_tanh(nn.utils.weight_norm), features),
    "tied": (tied, features),
    "batch norm": (lambda: nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)), features),
    "double": (lambda: nn.Linear(4, 3).double(), torch.Tensor.double),
    "sparse embedding": (Bag, as_tuple),
    "bert": (bert, as_dict),
    "attention": (
        lambda: nn.Sequential(
            nn.Unflatten(1, (2, 2)),
            nn.TransformerEncoderLayer(2, 1, 4, 0, batch_first=True),
            nn.Flatten(),
            nn.Linear(4, 3),
        ),
        features,
    ),
}


def seeded(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make()


def by_torch(network, inputs, x, y, orders, batch_size=3):
    optimizer = torch.optim.SGD(network.train().parameters(), lr=0.1)
    for rows in (rows for order in orders for rows in order.split(batch_size)):
        batch = inputs(x[rows])
        if isinstance(batch, UserDict):
            output = network(**batch).logits
        else:
            output = network(*batch) if isinstance(batch, tuple) else network(batch)
        optimizer.zero_grad()
        cross_entropy(output, y[rows]).backward()
        optimizer.step()
    return network.state_dict()


@WRAPS
@pytest.mark.parametrize("name", NETWORKS)
def test_two_rounds_give_the_weights_of_torchs_own_sgd(name, wrap):
    make, inputs = NETWORKS[name]

    @wrap
    def train(client, network):
        return rfb.local_sgd(client, network, epochs=2, lr=0.1, batch_size=3, x=inputs(client.x))

    def method(fed, network):
        return fed.mean(train, fed.mean(train, network))

    x, y = (tensor.unflatten(0, (6, 5)) for tensor in tensors(ROSTER))
    expected = seeded(make).state_dict()
    for orders in model(lambda fed: [fed.gather(lambda client: client.shuffles(2)) for _ in range(2)]):
        states = []
        for own in zip(x, y, orders, strict=True):
            network = seeded(make)
            network.load_state_dict(expected)
            states.append(by_torch(network, inputs, *own))
        expected = {
            key: torch.stack([state[key] for state in states]).double().mean(0).to(value.dtype)
            for key, value in expected.items()
        }
    trained = model(method, network=seeded(make))
    torch.testing.assert_close(trained.state_dict(), expected, atol=2e-5, rtol=1e-4)
    # The layers must use the mean, and nothing that they had worked out before it.
    if inputs is features:
        network.load_state_dict(expected)
        torch.testing.assert_close(trained.eval()(x[0]), network.eval()(x[0]), atol=1e-4, rtol=1e-4)


def test_tied_weights_stay_tied_and_cross_once():
    run = fit(lambda fed: fed.mean(lambda client, network: rfb.local_sgd(client, network, epochs=1), tied()))
    assert run.models[0][0].weight is run.models[0][2].weight
    assert run.ledger.bytes_down == run.ledger.bytes_up == 6 * 4 * (16 + 4 + 4 + 12 + 3)


@WRAPS
@pytest.mark.parametrize("sizes", [(5,) * 6, (1, 5)])
def test_batch_norm_uses_its_running_statistics_for_a_lone_record(sizes, wrap):
    def make():
        return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))

    train = wrap(lambda client, network: rfb.local_sgd(client, network, epochs=2, lr=0.1, batch_size=4))
    on = roster(sizes)
    trained = model(lambda fed: fed.gather(train, seeded(make)), on)[0]
    orders = model(lambda fed: fed.gather(lambda client: client.shuffles(2)), on)[0]
    network = seeded(make)
    network[1].register_forward_pre_hook(lambda layer, inputs: layer.train(len(inputs[0]) > 1) and None)
    torch.testing.assert_close(trained.state_dict(), by_torch(network, features, *tensors(on), orders, 4))
    assert trained[1].training and not trained[1]._forward_pre_hooks


def test_a_lazy_module_is_told_to_run_once_before_it_is_sent():
    with pytest.raises(rfb.MethodError, match="Call `forward` to initialize"):
        model(lambda fed: fed.mean(lambda client, network: network, nn.LazyLinear(3)))


def with_buffers(largest=2**60):
    network = nn.Linear(4, 3)
    network.register_buffer("positions", torch.arange(64))
    network.register_buffer("hashes", torch.arange(3) + largest + 1)
    network.register_buffer("small", torch.arange(64, dtype=torch.int32) + 2**24)
    network.register_buffer("causal", torch.ones(3, 3).tril().log())
    network.register_buffer("allowed", torch.eye(3, dtype=torch.bool))
    return network


@WRAPS
@pytest.mark.parametrize("as_state", [False, True])
@pytest.mark.parametrize("sizes", [(5,) * 6, (3, 7, 1, 11, 2, 5, 13)])
def test_untouched_buffers_come_through_three_means_unchanged(sizes, as_state, wrap):
    @wrap
    def train(client, network):
        trained = rfb.local_sgd(client, network, epochs=1)
        return trained.state_dict() if as_state else trained

    # A state_dict is plain tensors, whose mean is taken in floats.
    largest = 2**40 if as_state else 2**60

    def method(fed):
        network = with_buffers(largest)
        for _ in range(3):
            mean = fed.mean(train, network)
            network.load_state_dict(mean if as_state else mean.state_dict())
        return network

    found = dict(model(method, roster(sizes)).named_buffers())
    torch.testing.assert_close(found, dict(with_buffers(largest).named_buffers()), atol=0, rtol=0)


@WRAPS
@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half, torch.double])
def test_a_module_keeps_its_precision_and_costs_its_true_bytes(dtype, private, wrap):
    train = wrap(lambda client, network: rfb.local_sgd(client, network, epochs=1))

    def method(fed, dtype):
        network = seeded(with_buffers).to(dtype)
        if private:
            return fed.private_mean(train, network, clip=100, noise_multiplier=0)
        return fed.mean(train, network)

    run, single = fit(method, dtype=dtype), model(method, dtype=torch.float32)
    [network], width = run.models, dtype.itemsize
    assert network.weight.dtype == network.causal.dtype == dtype
    assert torch.equal(network.causal.float(), single.causal) and network.causal[0, 1] == -torch.inf
    torch.testing.assert_close(network.weight.float(), single.weight, atol=0.02, rtol=0)
    buffers = 67 * 8 + 64 * 4 + 9 * width + 9
    assert (run.ledger.bytes_down, run.ledger.bytes_up) == (6 * (15 * width + buffers), 6 * 15 * width)
    texts, x = ROSTER.texts, ROSTER.x
    assert (predict(network, texts, x, ROSTER.facts) == predict(single, texts, x, ROSTER.facts)).mean() > 0.9


class Wrapper:
    def __init__(self, network):
        self.network = network

    def predict(self, x):
        return self.network(x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda network: network,
        rfb.OnFeatures,
        lambda network: rfb.OnFeatures(lambda x: network(x)),
        lambda network: rfb.OnFeatures(network.forward),
        lambda network: rfb.OnFeatures(Wrapper(network)),
        lambda network: lambda texts: network(tensors(ROSTER)[0][[ROSTER.texts.index(t) for t in texts]]),
    ],
)
def test_a_module_predicts_in_evaluation_mode_however_it_is_wrapped(wrap):
    network = seeded(lambda: nn.Sequential(nn.Dropout(0.9), nn.Linear(4, 3)))
    expected = network[1](tensors(ROSTER)[0]).argmax(1)
    np.testing.assert_array_equal(predict(wrap(network), ROSTER.texts, ROSTER.x, ROSTER.facts), expected)


@WRAPS
def test_an_optimizer_lasts_in_a_clients_state(wrap):
    def step(state, network, x, y):
        if not state:
            state.update(network=network, optimizer=torch.optim.Adam(network.parameters(), 0.1))
        state["network"].load_state_dict(network.state_dict())
        state["optimizer"].zero_grad()
        cross_entropy(state["network"](x), y).backward()
        state["optimizer"].step()
        return state["network"]

    train = wrap(lambda client, network: step(client.state, network, client.x, client.y))

    def method(fed):
        network = seeded(lambda: nn.Linear(4, 3))
        for _ in range(3):
            network = fed.mean(train, network)
        return network

    x, y = (tensor.unflatten(0, (6, 5)) for tensor in tensors(ROSTER))
    states, expected = [{} for _ in x], seeded(lambda: nn.Linear(4, 3)).state_dict()
    for _ in range(3):
        networks = [nn.Linear(4, 3) for _ in x]
        for network in networks:
            network.load_state_dict(expected)
        each = [step(*own).state_dict() for own in zip(states, networks, x, y, strict=True)]
        expected = {key: torch.stack([state[key] for state in each]).mean(0) for key in expected}
    torch.testing.assert_close(model(method).state_dict(), expected)
