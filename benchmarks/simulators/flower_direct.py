"""Flower's strategy and client, called directly. This flatters Flower: its own simulator adds Ray's overhead."""

import logging

import numpy as np
from flwr.client import NumPyClient
from flwr.common import FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg
from simulators import torch_loop
from simulators.job import Job

logging.getLogger("flwr").setLevel(logging.ERROR)


class Fab(NumPyClient):
    def __init__(self, job: Job, index: int, model) -> None:
        self.job, self.index, self.model = job, index, model

    def fit(self, parameters, config):
        weights = torch_loop.train(self.model, parameters, self.job, config["round"], self.index)
        return weights, len(self.job.y[self.index]), {}


def simulate(job: Job) -> list[np.ndarray]:
    model = torch_loop.network(job.weights)
    clients = [Fab(job, index, model).to_client() for index in range(len(job.x))]
    strategy = FedAvg()
    if job.noise_multiplier is not None:
        # Flower measures noise against the clip, and the paper against twice the clip.
        strategy = DifferentialPrivacyServerSideFixedClipping(
            strategy, 2 * job.noise_multiplier, 1.0, len(clients)
        )
    parameters = ndarrays_to_parameters(job.weights)
    for t in range(len(job.orders)):
        strategy.current_round_params = parameters_to_ndarrays(parameters)
        results = [(None, client.fit(FitIns(parameters, {"round": t}))) for client in clients]
        parameters, _ = strategy.aggregate_fit(t + 1, results, [])
    return parameters_to_ndarrays(parameters)
