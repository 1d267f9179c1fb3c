"""Softmax regression on TF-IDF terms. It needs only sums over records, so it finds what pooling them would."""

import math

import torch
from torch import Tensor

from rca_fab_bench import BenchError, Client, Federation, Linear, Outer, Record, batched, uses

MOST_WEIGHTS = 4_000_000  # Past this, the rarest terms go.
PENALTY = 0.17
EMBEDDING = 0.6
MEMORY = 8  # steps, for L-BFGS


def term_shares(client: Client) -> Tensor:
    """The share of the records that hold each term and are of each class [terms, classes]."""
    rows, columns = client.x.to_sparse().indices()
    cells = torch.stack([columns, client.y[rows]])[:, columns < client.n_terms]
    shares = torch.full(cells.shape[1:], 1 / client.n_records, device=client.device)
    return torch.sparse_coo_tensor(
        cells, shares, (client.n_terms, client.n_classes), check_invariants=False
    ).coalesce()


def weighted_terms(fed: Federation, embedding: float) -> Federation:
    """Terms of two or more records, weighted up if they are rare (IDF) and if they favour some classes."""
    if not fed.n_terms:
        return fed.reweighted()
    records, shares = sum(fed.sizes), fed.mean(term_shares)
    columns, rows = shares.indices()[0].unique_consecutive(return_inverse=True)
    counts = (shares.values() * records).round()
    frequency = counts.new_zeros(len(columns)).index_add(0, rows, counts)
    common = frequency.argsort(descending=True, stable=True)[: MOST_WEIGHTS // fed.n_classes]
    kept = common[frequency[common] >= 2].sort().values
    by_class = shares.index_select(0, columns[kept]).to_dense() * records
    usual = (by_class.sum(0) + 1) / (by_class.sum() + fed.n_classes)
    # Four made-up records of the usual mix keep a rare term from looking sure.
    mix = (by_class + 4 * usual) / (frequency[kept, None] + 4)
    divergence = (mix * (mix / usual).log()).sum(1).clamp(min=1e-6)
    idf = ((1 + records) / (1 + frequency[kept])).log() + 1
    return fed.reweighted(columns[kept], idf * divergence**0.3, power=0.35, embedding=embedding)


@batched
def class_sums(record: Record) -> Outer:
    return record.outer(record.one_hot)


@batched
def loss_and_gradient(record: Record, weights: Tensor) -> tuple[Tensor, Outer]:
    logs = record.dot(weights).log_softmax(0)
    return -(logs * record.one_hot).sum(), record.outer(logs.exp() - record.one_hot)


def minimise(fed: Federation, steps: int, penalty: float) -> Tensor:
    """L-BFGS (Nocedal, 1980) on the mean cross-entropy, one round a step. The intercepts have no penalty."""
    sums = fed.record_mean(class_sums)
    shares, centre = sums[:, -1].clamp(min=1e-6), sums.sum(0)[:-1]
    decay = torch.full((fed.n_features,), penalty / sum(fed.sizes), device=fed.device)
    decay[-1] = 0

    def centred(gradient: Tensor) -> Tensor:
        """The step that it would be for centred features. What all records share is the steepest direction by far."""
        slopes = gradient[:, :-1] - gradient[:, -1:] * centre
        return torch.cat([slopes, (0.01 * gradient[:, -1] - slopes @ centre)[:, None]], 1)

    weights = torch.zeros_like(sums)
    weights[:, -1] = shares.log()
    loss, gradient = -dot(shares, shares.log()), shares[:, None] * sums.sum(0) - sums
    history: list[tuple[Tensor, Tensor, float]] = []
    scale, caution = loss / max(dot(gradient, centred(gradient)), 1e-4), 1.0
    for _ in range(steps):
        direction, factors = gradient.clone(), []
        for step, change, curvature in reversed(history):
            factors.append(dot(step, direction) / curvature)
            direction.sub_(change, alpha=factors[-1])
        direction = centred(direction).mul_(scale)
        for step, change, curvature in history:
            direction.add_(step, alpha=factors.pop() - dot(change, direction) / curvature)
        step = direction.mul_(-caution)
        tried = weights + step
        mean_loss, new_gradient = fed.record_mean(loss_and_gradient, tried)
        pull = decay * tried
        new_loss, change = float(mean_loss) + dot(pull, tried) / 2, new_gradient.add_(pull) - gradient
        if (curvature := dot(step, change)) > 1e-12:
            history = [*history, (step, change, curvature)][-MEMORY:]
            scale = curvature / dot(change, centred(change))
        if new_loss < loss:
            weights, loss, gradient, caution = tried, new_loss, new_gradient, 1.0
        else:
            caution /= 2
    return weights


def dot(a: Tensor, b: Tensor) -> float:
    return float(a.flatten() @ b.flatten())


def fit(
    fed: Federation, rounds: int | None = None, penalty: float = PENALTY, embedding: float = EMBEDDING
) -> tuple[Federation, Tensor]:
    """The federation with its fitted features, and the weights for those."""
    if rounds is None:
        rounds = min(30, max(10, math.ceil(10 * (sum(fed.sizes) / 30_000) ** 0.25)))
    if rounds < 3 or not penalty > 0:
        raise BenchError(f"rounds must be at least 3 and penalty above 0, not {rounds} and {penalty}")
    terms = weighted_terms(fed, embedding)
    return terms, minimise(terms, rounds - 1 - bool(fed.n_terms), penalty)


@uses("sparse")
def tfidf(
    fed: Federation, rounds: int | None = None, penalty: float = PENALTY, embedding: float = EMBEDDING
) -> Linear:
    """`rounds` is 10 for up to 30,000 records, and 20 for 500,000. `embedding` weighs an encoder beside the terms."""
    terms, weights = fit(fed, rounds, penalty, embedding)
    return terms.linear(weights)
