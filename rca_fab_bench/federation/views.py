"""What client code sees: one fab's records, or a single record."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError

Function = TypeVar("Function", bound=Callable[..., Any])


def batched(function: Function) -> Function:
    """Let the harness run a client function for all clients, seeds and settings at once, with `torch.vmap`.

    The function must be pure torch code that does not branch on a tensor's value, and take its
    randomness from the client. It gives the same results as without the decorator.
    """
    function.batched = True  # type: ignore[attr-defined]
    return function


@dataclass(slots=True)
class Usage:
    """What a client function did with its view, for the ledger."""

    read_text: bool = False
    shuffles: int = 0


class Party:
    """What server and clients have in common: the task's public shape, and random numbers of their own.

    Under vmap one view stands for many parties: `keys` has a key for each, and `row` picks this one's draw.
    """

    def __init__(
        self,
        label_names: tuple[str, ...],
        n_features: int,
        device: torch.device,
        keys: randomness.Keys,
        row: int | Tensor = 0,
    ) -> None:
        self.label_names = label_names
        self.n_classes = len(label_names)
        self.n_features = n_features
        self.device = device
        self._keys = keys
        self._row = row
        self._draws = 0

    def normal(self, *shape: int) -> Tensor:
        """Standard normal numbers."""
        return self._draw(randomness.normal, 1, math.prod(shape)).float().reshape(shape)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform numbers from 0 to 1."""
        return self._draw(randomness.uniform, 1, math.prod(shape)).float().reshape(shape)

    def _draw(
        self, sampler: Callable[[randomness.Keys, int], NDArray[Any]], draws: int, count: int
    ) -> Tensor:
        keys = randomness.bits_at(self._keys[:, None], np.arange(self._draws, self._draws + draws))
        self._draws += draws
        return torch.from_numpy(sampler(keys, count)).to(self.device)[self._row]


class Holder(Party):
    """A party that holds data. `texts` is None under vmap, and `state` where the release allows none."""

    def __init__(
        self,
        label_names: tuple[str, ...],
        keys: randomness.Keys,
        row: int | Tensor,
        index: int | Tensor,
        x: Tensor,
        y: Tensor,
        texts: list[str] | None,
        state: dict[str, Any] | None,
        usage: Usage,
    ) -> None:
        super().__init__(label_names, x.shape[-1], x.device, keys, row)
        self.x = x
        self.y = y
        self.under_vmap = texts is None
        self._index = index
        self._texts = texts
        self._state = state
        self._usage = usage

    @property
    def one_hot(self) -> Tensor:
        """The observed labels as floats [..., classes]."""
        return (self.y[..., None] == torch.arange(self.n_classes, device=self.device)).float()

    def _read_texts(self) -> list[str]:
        if self._texts is None:
            raise MethodError("a @batched function sees tensors only: remove the decorator to read text")
        self._usage.read_text = True
        return self._texts


class Record(Holder):
    """One record: features `x` [features], observed label `y` [] and `text`."""

    @property
    def text(self) -> str:
        return self._read_texts()[0]


class Client(Holder):
    """One fab: features `x` [records, features], observed labels `y` [records], `texts` and its own `state`."""

    @property
    def index(self) -> int | Tensor:
        """This client's place in the roster."""
        return self._index

    @property
    def n_records(self) -> int:
        return len(self.y)

    @property
    def texts(self) -> list[str]:
        return self._read_texts()

    @property
    def state(self) -> dict[str, Any]:
        """A dictionary that this client keeps from round to round."""
        if self._state is None:
            raise MethodError("sampled clients are stateless: state would reveal when they took part")
        return self._state

    def shuffles(self, epochs: int) -> Tensor:
        """A fresh order of the records for each epoch [epochs, records]. Each counts as one pass over the data."""
        self._usage.shuffles += epochs
        return self._draw(randomness.permutation, epochs, self.n_records)

    def batches(self, size: int = 32, epochs: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled mini-batches of `x` and `y`, in the order that `local_sgd` would use."""
        for order in self.shuffles(epochs):
            for rows in order.split(size):
                yield self.x[rows], self.y[rows]
