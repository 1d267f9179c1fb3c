"""pfl's FederatedAveraging on its simulated backend, with evaluation switched off."""

import itertools

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism
from simulators import torch_loop
from simulators.job import BATCH_SIZE, Job


class Visit(Dataset):
    """A client's records in one round: all its epochs as one pass, in the job's order."""

    def __init__(self, job: Job, t: int, client: int) -> None:
        super().__init__((job.x[client], job.y[client]))
        self.visit = job, t, client

    def iter(self, batch_size):
        return torch_loop.batches(*self.visit)


class Unevaluated(PyTorchModel):
    def evaluate(self, *args, **kwargs):
        return Metrics()


def simulate(job: Job) -> list[np.ndarray]:
    rounds, clients, epochs, records = (
        len(job.orders),
        len(job.x),
        len(job.orders[0][0]),
        max(map(len, job.y)),
    )
    network = torch_loop.network(job.weights)
    network.loss = lambda x, y: torch.nn.functional.cross_entropy(network(x), y)
    network.metrics = lambda x, y: {}
    visits = itertools.product(range(rounds), range(clients))
    data = FederatedDataset(lambda visit: Visit(job, *visit), lambda: next(visits))
    postprocessors = [WeightByDatapoints()]
    if job.noise_multiplier is not None:
        # pfl measures noise against the clip, and the paper against twice the clip.
        postprocessors = [CentrallyAppliedPrivacyMechanism(GaussianMechanism(1.0, 2 * job.noise_multiplier))]
    FederatedAveraging().run(
        NNAlgorithmParams(
            rounds, evaluation_frequency=rounds, train_cohort_size=clients, val_cohort_size=None
        ),
        SimulatedBackend(data, None, postprocessors=postprocessors),
        Unevaluated(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_num_epochs=None,
            local_num_steps=epochs * -(-records // BATCH_SIZE),
            local_learning_rate=job.lrs[0],
            local_batch_size=BATCH_SIZE,
        ),
        NNEvalHyperParams(local_batch_size=None),
        send_metrics_to_platform=False,
    )
    return torch_loop.unload(network)
