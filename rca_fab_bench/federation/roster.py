"""The clients' records, as only the harness sees them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.records.task import Task


@dataclass(frozen=True, eq=False)
class Roster:
    """Training records client by client, with their features `x` [records, features] and labels `y` [records]."""

    texts: list[str]
    x: Tensor
    y: Tensor
    sizes: tuple[int, ...]
    label_names: tuple[str, ...]
    featurizer: Featurizer

    @classmethod
    def of(cls, task: Task, featurizer: Featurizer, device: str = "cpu") -> Self:
        x = torch.from_numpy(featurizer(task.texts)).to(device)
        y = torch.tensor(task.labels, device=device)
        return cls(task.texts, x, y, tuple(task.sizes), task.label_names, featurizer)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The row of each client's first record."""
        return np.cumsum((0, *self.sizes[:-1]))

    @cached_property
    def pooled(self) -> Self:
        """The same records held by one client."""
        return replace(self, sizes=(len(self.texts),))

    @cached_property
    def text_bytes(self) -> int:
        """What pooling costs: the UTF-8 size of the texts (the paper's section 2.5)."""
        return len("".join(self.texts).encode())
