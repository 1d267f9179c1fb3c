"""The LoRA example on a tiny made-up BERT, and how large models use the machine."""

import dataclasses
import runpy
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from toy import fit, model, roster, tensors

import rca_fab_bench as rfb
from rca_fab_bench.baselines import lora
from rca_fab_bench.federation.hardware import LARGE

EXAMPLE = Path(__file__).parents[1] / "examples" / "lora.py"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "haze", "after", "etch", "scratch"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One layer, as wide as MiniLM."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("bert")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    sizes = {"hidden_size": 384, "num_hidden_layers": 1, "intermediate_size": 8, "max_position_embeddings": 8}
    config = transformers.BertConfig(vocab_size=len(WORDS), **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def fabs(folder):
    features, made_up = rfb.featurizer(f"tokens:{folder}:8"), roster((2,) * 6, classes=8)
    texts = [" ".join(WORDS[5 + row % 4 :] + WORDS[5:6] * (row % 3)) for row in range(12)]
    facts = dataclasses.replace(made_up.facts, featurizer=features, n_features=8)
    return dataclasses.replace(made_up, facts=facts, x=features(texts))


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize(("name", "track"), [("lora", "federated"), ("private_lora", "record-dp")])
def test_lora_pays_for_9224_numbers_and_a_frozen_model_once_or_never(
    name, track, pinned, example, fabs, monkeypatch
):
    monkeypatch.setattr(type(fabs.facts.featurizer), "pinned", pinned)
    run = fit(example[name], fabs, rounds=2, **({"sample_rate": 1} if name == "private_lora" else {}))
    [network], frozen = run.models, fabs.facts.featurizer.network()
    assert sum(map(torch.numel, example["trainable"](network))) == 9_224
    first, second = (exchange.bytes_down + exchange.bytes_up for exchange in run.ledger.exchanges)
    size = sum(tensor.nbytes for tensor in (*frozen.parameters(), *frozen.buffers()))
    assert (run.ledger.track, second) == (track, 442_752)
    assert first - second == (0 if pinned else pytest.approx(6 * size, rel=0.001))
    kept = [parameter for parameter in network.parameters() if not parameter.requires_grad]
    assert all(map(torch.equal, kept, frozen.parameters()))
    assert network.encoder.encoder.layer[-1].attention.self.value.up.weight.any()


def test_the_lora_baseline_starts_as_the_whole_frozen_model_and_trains_only_its_adapters(fabs):
    frozen, (ids, _) = fabs.facts.featurizer.network(), tensors(fabs)
    tokens = frozen(ids, attention_mask=(mask := ids != 0)).last_hidden_state
    encoder = fabs.facts.featurizer.network()
    top = lora.Top(encoder.encoder.layer.pop(-1), 8, 4)
    expected = top.head((tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
    torch.testing.assert_close(top(*lora.below(encoder, ids)), expected)
    second = fit(lora.lora, fabs, rounds=2).ledger.exchanges[1]
    assert second.bytes_down == second.bytes_up == 6 * 4 * 9_224


def test_a_private_gradient_is_the_mean_of_each_records_clipped_one(example, fabs):
    def method(fed):
        network = example["Classifier"](fed, 4)
        return network, fed.private_mean(
            example["gradient"], network, clip=1, noise_multiplier=0, unit="record"
        )

    network, found = model(method, fabs)
    ids, y = tensors(fabs)
    rows = []
    for loss in cross_entropy(network(ids), y, reduction="none"):
        parts = torch.autograd.grad(loss, example["trainable"](network), retain_graph=True)
        rows.append(nn.utils.parameters_to_vector(parts))
    expected = (torch.stack(rows) / torch.stack(rows).norm(dim=1, keepdim=True).clamp(min=1)).mean(0)
    torch.testing.assert_close(nn.utils.parameters_to_vector(found), expected)


def test_the_lora_file_is_scored_as_a_reader_of_text(folder):
    result = rfb.run(f"{EXAMPLE}:lora", features=f"tokens:{folder}:3", params={"rounds": 1}, seeds=1)
    assert (result.track, result.features) == ("federated", "text")


@pytest.mark.parametrize("wrap", [lambda function: function, rfb.batched], ids=["plain", "batched"])
@pytest.mark.parametrize(("width", "expected"), [(10, 1), (LARGE, 2)])
def test_only_a_large_model_gets_every_core(width, expected, wrap):
    threads = wrap(lambda client, network: torch.tensor(float(torch.get_num_threads())))
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = model(lambda fed: fed.gather(threads, nn.Linear(width, 1).requires_grad_(False)))
        assert (found[0], torch.get_num_threads()) == (expected, 2)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("wrap", [lambda function: function, rfb.batched], ids=["plain", "batched"])
def test_the_seeds_of_a_large_model_are_not_in_memory_together(wrap, monkeypatch):
    alive, counts, create = weakref.WeakSet(), [], nn.Linear.reset_parameters

    def counting(layer):
        counts.append(len(alive))
        alive.add(layer)
        create(layer)

    monkeypatch.setattr(nn.Linear, "reset_parameters", counting)
    bias = wrap(lambda client, network: network.bias)

    def method(fed):
        network = nn.Linear(LARGE, 1)
        return fed.mean(bias, network) * torch.ones(fed.n_classes, fed.n_features)

    rfb.run(method, seeds=3)
    assert counts == [0, 0, 0]
