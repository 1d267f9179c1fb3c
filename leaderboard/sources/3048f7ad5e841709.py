"""A shared `tfidf` or `dp-tfidf` model, which each site then trains on by itself. What it learns stays there."""

import numpy as np
from scipy import optimize, sparse, special
from torch import Tensor

from rca_fab_bench import Client, Federation, Offset, Personalised, uses
from rca_fab_bench.baselines import dp_tfidf, tfidf


def own_weights(client: Client, weights: Tensor, pull: float) -> Offset:
    """The change to the weights of the site's own terms that fits its records best, with `pull` as its penalty."""
    rows, cells = client.x.indices().cpu().numpy()
    columns, places = np.unique(cells, return_inverse=True)
    x = sparse.csr_array((client.x.values().cpu().numpy(), (rows, places)), (client.n_records, len(columns)))
    shared, targets = x @ weights[:, columns].T.cpu().numpy(), client.one_hot.cpu().numpy()

    def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(shared + x @ change.reshape(-1, client.n_classes), 1)
        gradient = (x.T @ (np.exp(logs) - targets)).ravel()
        return pull * change @ change / 2 - (logs * targets).sum(), gradient + pull * change

    start = np.zeros(len(columns) * client.n_classes)
    change = optimize.minimize(objective, start, jac=True, method="CG", options={"maxiter": 15}).x
    own = sparse.csr_array(change.reshape(-1, client.n_classes).T, dtype=np.float32)
    return Offset(sparse.csr_array((own.data, columns[own.indices], own.indptr), weights.shape))


@uses("sparse")
def fine_tuned(
    fed: Federation, epsilon: float | None = None, pull: float = 1.5, embedding: float = tfidf.EMBEDDING
) -> Personalised:
    """With `epsilon` the shared model has record-level privacy, which fine-tuning does not spend."""
    if epsilon is None:
        terms, weights = tfidf.fit(fed, embedding=embedding)
    else:
        terms, weights = dp_tfidf.fit(fed, epsilon, embedding=embedding)
    return Personalised(terms.linear(weights), terms.local(own_weights, weights, pull=pull))
