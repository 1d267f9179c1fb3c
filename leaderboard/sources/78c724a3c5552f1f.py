"""A shared `tfidf` model, to which each site adds one number for each class: how common it is there."""

from scipy import sparse
from torch import Tensor

from rca_fab_bench import Client, Federation, Offset, Personalised, uses
from rca_fab_bench.baselines.tfidf import EMBEDDING, PENALTY, fit


def own_intercepts(client: Client, weights: Tensor, pull: float) -> Offset:
    """Newton steps on the site's own cross-entropy. `pull` keeps the intercepts of a small site near 0."""
    scores, term = client.x @ weights.T, weights.new_zeros(client.n_classes)
    for _ in range(20):
        chances = (scores + term).softmax(1)
        term -= ((chances - client.one_hot).sum(0) + pull * term) / (chances.sum(0) + pull)
    cells = range(client.n_classes), [client.n_features - 1] * client.n_classes
    return Offset(sparse.csr_array((term.cpu().numpy(), cells), weights.shape))


@uses("sparse")
def site_term(
    fed: Federation,
    rounds: int | None = None,
    penalty: float = PENALTY,
    embedding: float = EMBEDDING,
    pull: float = 4.0,
) -> Personalised:
    terms, weights = fit(fed, rounds, penalty, embedding)
    return Personalised(terms.linear(weights), terms.local(own_intercepts, weights, pull=pull))
