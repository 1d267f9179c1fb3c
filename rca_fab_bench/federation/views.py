"""What client code sees: one fab's records, or a single record."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation.arrays import row_picker
from rca_fab_bench.federation.roster import Facts
from rca_fab_bench.privacy.clipping import Outer

Function = TypeVar("Function", bound=Callable[..., Any])


def batched(function: Function) -> Function:
    """Let the harness run a client function for many clients, seeds and settings at once, with `torch.vmap`.

    The results are those of the plain loop, which takes over wherever batching is impossible or would not pay.
    """
    function.batched = True  # type: ignore[attr-defined]
    return function


@dataclass(slots=True)
class Usage:
    """The most that any party's client function did with its view in one call, for the ledger."""

    read_text: bool = False
    shuffles: int = 0


class Party:
    """What server and clients have in common: the public facts, and random numbers of their own.

    `keys` names the random streams of some parties, and `row` picks this one's.
    """

    def __init__(self, facts: Facts, keys: ArrayLike, row: int | Tensor = 0) -> None:
        self._facts = facts
        self._keys = keys
        self._row = row
        self._draws = [0]  # in a list, which the server's selections of clients share

    @property
    def label_names(self) -> tuple[str, ...]:
        return self._facts.label_names

    @property
    def n_classes(self) -> int:
        return len(self._facts.label_names)

    @property
    def n_features(self) -> int:
        return self._facts.n_features

    @property
    def n_terms(self) -> int:
        """How many of the features, from the first, count words or n-grams."""
        return self._facts.n_terms

    @property
    def device(self) -> torch.device:
        return self._facts.device

    def normal(self, *shape: int) -> Tensor:
        """Standard normal numbers."""
        return self._draw(randomness.normal, 1, math.prod(shape)).float().reshape(shape)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform numbers from 0 to 1."""
        return self._draw(randomness.uniform, 1, math.prod(shape)).float().reshape(shape)

    def _draw(
        self, sampler: Callable[[randomness.Keys, int], NDArray[Any]], draws: int, count: int
    ) -> Tensor:
        keys = randomness.bits(self._keys, draws, self._draws[0])
        self._draws[0] += draws
        return torch.from_numpy(sampler(keys, count)).to(self.device)[self._row]


class Holder(Party):
    """A party that holds data. It has no `state` where the release allows none."""

    def __init__(
        self,
        facts: Facts,
        keys: ArrayLike,
        row: int | Tensor,
        index: int | Tensor,
        x: Tensor,
        y: Tensor,
        texts: list[str] | None,
        state: dict[str, Any] | None,
        usage: Usage,
    ) -> None:
        super().__init__(facts, keys, row)
        self.x = x
        self.y = y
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
            raise MethodError("texts cannot be batched")
        self._usage.read_text = True
        return self._texts


class Record(Holder):
    """One record: features `x` [features], observed label `y` [] and `text`."""

    @property
    def text(self) -> str:
        return self._read_texts()[0]

    def dot(self, weights: Tensor) -> Tensor:
        """`weights @ x`, in a way that is quick for sparse features too."""
        x = self.x
        return weights[..., x.indices()[0]] @ x.values() if x.is_sparse else weights @ x

    def outer(self, left: Tensor) -> Outer:
        """`Outer(left, x)`. A function that reads its features only by this and `dot` is batched if they are sparse."""
        return Outer(left, self.x)


class Client(Holder):
    """One fab: features `x` [records, features], observed labels `y` [records], `texts` and its own `state`."""

    # A runtime's own way to carry out `local_sgd`.
    sgd: ClassVar[Callable[..., Any] | None] = None
    _shuffled = 0

    @property
    def index(self) -> int | Tensor:
        """This client's place in the roster."""
        return self._index

    @property
    def name(self) -> str:
        return self._facts.names[self._index]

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
            raise MethodError(
                "secretly sampled clients are stateless: state would reveal when they took part"
            )
        return self._state

    def shuffles(self, epochs: int) -> Tensor:
        """A fresh order of the records for each epoch [epochs, records]. Each counts as one pass over the data."""
        self._shuffled += epochs
        self._usage.shuffles = max(self._usage.shuffles, self._shuffled)
        return self._draw(randomness.permutation, epochs, self.n_records)

    def batches(self, size: int = 32, epochs: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled mini-batches of `x` and `y`, in the order that `local_sgd` would use."""
        pick = row_picker(self.x)
        for order in self.shuffles(epochs):
            for rows in order.split(size):
                yield pick(rows), self.y[rows]
