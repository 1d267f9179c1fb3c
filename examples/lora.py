"""LoRA (Hu et al., 2022) on a frozen transformer. It needs the `encoders` extra, and `--features tokens`."""

import torch
from torch import nn

import rca_fab_bench as rfb
from rca_fab_bench.baselines.lora import LowRank


class Classifier(nn.Module):
    """A BERT with adapters on its last layer's queries and values, and a linear layer on its mean token."""

    def __init__(self, fed, rank):
        super().__init__()
        self.encoder = fed.pretrained()
        attention = self.encoder.encoder.layer[-1].attention.self
        attention.query, attention.value = LowRank(attention.query, rank), LowRank(attention.value, rank)
        self.head = nn.Linear(self.encoder.config.hidden_size, fed.n_classes)
        self.to(fed.device)

    def forward(self, ids):
        mask = ids != self.encoder.config.pad_token_id
        longest = int(mask.sum(1).max())  # Padding past this would only cost time.
        ids, mask = ids[:, :longest], mask[:, :longest]
        tokens = self.encoder(ids, attention_mask=mask).last_hidden_state
        return self.head((tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def trainable(network):
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def train(client, network, lr):
    return rfb.local_sgd(client, network, epochs=1, lr=lr, batch_size=16)


def gradient(record, network):
    loss = nn.functional.cross_entropy(network(record.x[None])[0], record.y)
    return torch.autograd.grad(loss, trainable(network))


def lora(fed, rounds=4, rank=4, lr=0.5):
    """FedAvg. Only the adapters and the head cross."""
    network = Classifier(fed, rank)
    for _ in range(rounds):
        network = fed.mean(train, network, lr=lr)
    return network


def private_lora(fed, epsilon=8.0, rounds=20, rank=4, lr=2.0, clip=1.0, sample_rate=0.1):
    """Record-level DP-SGD, one step a round. A `sample_rate` below 1 needs the `sampling` extra."""
    network = Classifier(fed, rank)
    sigma = rfb.noise_for(epsilon, rounds, sample_rate=sample_rate)
    optimizer = torch.optim.SGD(trainable(network), lr=lr)
    for _ in range(rounds):
        means = fed.private_mean(
            gradient, network, clip=clip, noise_multiplier=sigma, unit="record", sample_rate=sample_rate
        )
        for parameter, mean in zip(trainable(network), means, strict=True):
            parameter.grad = mean
        optimizer.step()
    return network
