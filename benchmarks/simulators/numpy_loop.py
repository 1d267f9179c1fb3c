"""FedAvg on the softmax model as a plain NumPy loop."""

import numpy as np
from simulators.job import BATCH_SIZE, Job


def simulate(job: Job) -> list[np.ndarray]:
    [weights] = job.weights
    for t, (orders, lr) in enumerate(zip(job.orders, job.lrs, strict=True)):
        total = np.zeros_like(weights)
        for x, y, epochs, share in zip(job.x, job.y, orders, job.shares, strict=True):
            local = weights.copy()
            for order in epochs:
                for start in range(0, len(order), BATCH_SIZE):
                    rows = order[start : start + BATCH_SIZE]
                    batch = x[rows]
                    logits = batch @ local.T
                    errors = np.exp(logits - logits.max(1, keepdims=True))
                    errors /= errors.sum(1, keepdims=True)
                    errors[np.arange(len(rows)), y[rows]] -= 1
                    local -= lr / len(rows) * (errors.T @ batch)
            update = local - weights
            total += share * (update if job.noise is None else update / max(1, np.linalg.norm(update)))
        if job.noise is not None:
            total += 2 * job.noise_multiplier / len(job.x) * job.noise[t]
        weights = weights + total
    return [weights]
