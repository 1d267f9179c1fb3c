"""Turning frames into reports: an optional opener, the frame, an optional closer and a lot/wafer tag."""

import functools

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench.generator.sources import Bank, read_source
from rca_fab_bench.randomness import Keys, uniform

OPENER_PROBABILITY = 0.7
CLOSER_PROBABILITY = 0.6
WAFERS_PER_LOT = 25
TAGS = 900_000 * WAFERS_PER_LOT  # six-digit lot numbers
_TAG_STRIDE = 13_905_767  # coprime with TAGS, so that distinct serials get distinct tags

Indices = NDArray[np.int64]


def pick(u: NDArray[np.float64], count: int | Indices) -> Indices:
    """Uniform choices from `range(count)`, made from uniform numbers."""
    return (u * count).astype(np.int64)


def pick_weighted(u: NDArray[np.float64], weights: NDArray[np.float64]) -> Indices:
    """Choices in proportion to `weights` [..., options], made from uniform numbers [...]."""
    edges = weights.cumsum(axis=-1)
    return (u[..., None] * edges[..., -1:] >= edges[..., :-1]).sum(axis=-1)


def narrate(bank: Bank, frames: Indices, clients: Indices, serials: Indices, keys: Keys) -> list[str]:
    """One report a record, from arrays [records]. Distinct serials below `TAGS` give distinct texts."""
    u_step, u_tool, u_values, u_opener, u_closer = uniform(keys, 5).T
    emphasis, first_tool, tool_count = _fabs()
    fabs = clients % len(emphasis)
    steps = pick_weighted(u_step, emphasis[fabs])
    tools = first_tool[fabs] + pick(u_tool, tool_count[fabs])
    lots, wafers = np.divmod((serials + 1) * _TAG_STRIDE % TAGS, WAFERS_PER_LOT)

    openers, bodies, closers = _sentences(bank)
    parts = zip(
        openers[_pick_optional(u_opener, OPENER_PROBABILITY, len(bank.openers)), steps, 0].tolist(),
        bodies[frames, steps, pick(u_values, bodies.shape[2])].tolist(),
        closers[_pick_optional(u_closer, CLOSER_PROBABILITY, len(bank.closers)), steps, 0].tolist(),
        (100_000 + lots).tolist(),
        (1 + wafers).tolist(),
        tools.tolist(),
        strict=True,
    )
    return [
        f"{opener}{body}{closer}[L{lot} W{wafer}]".replace("\0", str(tool))
        for opener, body, closer, lot, wafer, tool in parts
    ]


def _pick_optional(u: NDArray[np.float64], probability: float, count: int) -> Indices:
    """With `probability` one of `range(count)`, or else `count`."""
    return np.minimum(pick(u / probability, count), count)


@functools.cache
def _fabs() -> tuple[NDArray[np.float64], Indices, Indices]:
    """Step weights [fabs, steps], first tool numbers [fabs] and numbers of tools [fabs]."""
    fabs = read_source("fabs")["fabs"]
    emphasis = [[fab["emphasis"].get(step, 1) for step in read_source("slots")] for fab in fabs]
    first, last = np.array([fab["tools"] for fab in fabs], np.int64).T
    return np.array(emphasis, np.float64), first, last - first + 1


@functools.cache
def _sentences(bank: Bank) -> tuple[NDArray[np.object_], ...]:
    """The openers, frames and closers filled in every way, each [sentences + 1, steps, slot values].

    The last row is empty, for records that go without. A NUL holds the place of the tool's number.
    """
    fillings = [
        [
            {"step": step, "tool": f"{slots['tool']}-\0", "parameter": parameter, "consumable": consumable}
            for parameter in slots["parameters"]
            for consumable in slots["consumables"]
        ]
        for step, slots in read_source("slots").items()
    ]

    def fill(sentence: str, values: dict[str, str]) -> str:
        text = sentence.format_map(values)
        return text and f"{text[0].upper()}{text[1:]} "

    return tuple(
        np.array([[[fill(s, values) for values in step] for step in fillings] for s in (*group, "")], object)
        for group in (bank.openers, bank.frames, bank.closers)
    )
