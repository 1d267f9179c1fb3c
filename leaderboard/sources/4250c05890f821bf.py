"""FedAvg with LoRA (Hu et al., 2022) on the last layer of a frozen BERT. It needs the `encoders` extra."""

from typing import Any

import torch
from torch import Tensor, nn

from rca_fab_bench import Client, Federation, OnFeatures, local_sgd, uses


class LowRank(nn.Module):
    """A frozen linear layer, plus a trainable change of low rank that starts at zero."""

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + self.up(self.down(x))


class Top(nn.Module):
    """A BERT layer with adapters on its queries and values, and a linear layer on its mean token."""

    def __init__(self, layer: Any, classes: int, rank: int) -> None:
        super().__init__()
        attention = layer.attention.self
        attention.query, attention.value = LowRank(attention.query, rank), LowRank(attention.value, rank)
        self.layer, self.head = layer, nn.Linear(attention.key.in_features, classes)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Text by text, because padding would take as long as the words."""
        outputs = [self.layer.eval()(text[None, present]) for text, present in zip(tokens, mask, strict=True)]
        return self.head(torch.stack([each[0].reshape(-1, tokens.shape[2]).mean(0) for each in outputs]))


def below(encoder: Any, ids: Tensor) -> tuple[Tensor, Tensor]:
    """What the frozen layers make of each token [texts, tokens, width], and which tokens are there."""
    mask = ids != encoder.config.pad_token_id
    tokens = torch.zeros(*ids.shape, encoder.config.hidden_size, device=ids.device)
    for rows in mask.sum(1).argsort().split(16):
        longest = int(mask[rows].sum(1).max())
        tokens[rows, :longest] = encoder(ids[rows, :longest], attention_mask=mask[rows, :longest])[0]
    return tokens, mask


def train(client: Client, encoder: nn.Module, top: nn.Module, lr: float) -> nn.Module:
    if "below" not in client.state:
        client.state["below"] = below(encoder, client.x)
    return local_sgd(client, top, epochs=1, lr=lr, batch_size=8, x=client.state["below"])


@uses("tokens")
def lora(fed: Federation, rounds: int = 4, rank: int = 4, lr: float = 0.3) -> OnFeatures:
    """Only the adapters and the head cross."""
    encoder: Any = fed.pretrained()
    top = Top(encoder.encoder.layer.pop(-1), fed.n_classes, rank).to(fed.device)
    for _ in range(rounds):
        top = fed.mean(train, encoder, top, lr=lr)
    return OnFeatures(lambda ids: top(*below(encoder, ids)))
