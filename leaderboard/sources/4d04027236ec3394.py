"""A floor: always predict the class that is most common over all clients."""

import torch
from torch import Tensor

from rca_fab_bench import Client, Federation, batched


@batched
def class_shares(client: Client) -> Tensor:
    return client.one_hot.mean(0)


def majority(fed: Federation) -> Tensor:
    weights = torch.zeros(fed.n_classes, fed.n_features, device=fed.device)
    weights[:, -1] = fed.mean(class_shares)
    return weights
