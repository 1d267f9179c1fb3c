"""Threads and devices. Small steps gain nothing from threads, which on a busy machine make them far slower."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

# From this many numbers a model is large: it gets every core and a GPU, and its runs are not in memory together.
LARGE = 1_000_000

_cores = [torch.get_num_threads()]


@contextmanager
def one_thread() -> Iterator[None]:
    """Run the block on one thread, except where `use_cores` gives it those that the caller had."""
    _cores.append(torch.get_num_threads())
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(_cores.pop())


def use_cores(every: bool) -> None:
    threads = _cores[-1] if every else 1
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


@contextmanager
def at_full_speed(module: nn.Module, home: torch.device) -> Iterator[torch.device]:
    """Give a large module every core, and move it to a GPU for the block if there is one. Yields where it is."""
    large = sum(parameter.numel() for parameter in module.parameters()) >= LARGE
    device = torch.device("cuda") if large and home.type == "cpu" and torch.cuda.is_available() else home
    if large:
        use_cores(True)
    if device != home:
        module.to(device)
    yield device
    if device != home:
        module.to(home)
