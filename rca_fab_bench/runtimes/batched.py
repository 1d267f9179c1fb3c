"""Running `@batched` client code for many runs and units at once, under `torch.vmap`.

Runs of one roster and seed share their records and random draws, and form a group. The outer vmap runs over
groups × units, and the inner one over a group's variants. Whatever vmap refuses, or would not speed up, goes to the
plain loop, so batching changes no result and no error.
"""

import functools
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rca_fab_bench import randomness
from rca_fab_bench.federation import pooling
from rca_fab_bench.federation.arrays import is_plain_tensor
from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.hardware import LARGE
from rca_fab_bench.federation.parcels import Parcel
from rca_fab_bench.federation.server import Call
from rca_fab_bench.federation.views import Client, Record, Usage
from rca_fab_bench.privacy.clipping import LARGEST_NORM, Part, clipped_sum, map_parts, weighted_sum
from rca_fab_bench.privacy.release import standard_normals
from rca_fab_bench.runtimes import loop, site
from rca_fab_bench.runtimes.averaging import numbers, refuse_unusable
from rca_fab_bench.runtimes.inbox import Inbox
from rca_fab_bench.runtimes.run import Run, seed_global_generators
from rca_fab_bench.runtimes.stacked_sgd import stacked_sgd

# The elements that one block may hold: enough to hide vmap's overhead, few enough to stay in cache.
BLOCK_ELEMENTS = 2_000_000
# Fewer calls of the client function than this take less time than entering vmap does.
FEWEST_CALLS = 5
# From this size, copying a broadcast for every record costs more than the function, so records share one copy.
SHARED_ELEMENTS = 2_000

_FIRST_NUMBERS = np.random.RandomState(0).random(), random.Random(0).random()

Places = NDArray[np.int64]


class _Client(Client):
    sgd = staticmethod(stacked_sgd)


def takes(run: Run, call: Call) -> bool:
    """Whether a call should wait for others to be batched with."""
    return (
        run.batching
        and not call.muted
        and getattr(call.function, "batched", False)
        and isinstance(run.roster.x, np.ndarray)
        and not call.reweighting
        and all(map(is_plain_tensor, call.parcel.arrays))
        and sum(map(Tensor.numel, call.parcel.arrays)) < LARGE
    )


def serve(waiting: Sequence[tuple[Run, Call]]) -> Iterator[tuple[Run, Any]]:
    """Carry out the calls, and yield what each run's server gets."""
    alike: dict[Hashable, dict[Hashable, list[tuple[Run, Call]]]] = defaultdict(lambda: defaultdict(list))
    for run, call in waiting:
        alike[_shape(run, call)][run.roster, run.seed, len(run.ledger.exchanges)].append((run, call))
    for groups in alike.values():
        for variants in sorted(set(map(len, groups.values()))):
            pairs = [pair for group in groups.values() if len(group) == variants for pair in group]
            while pairs:
                with blaming(pairs[0][1].function):
                    first = Inbox(*pairs[0])
                    count = variants * _groups_at_once(first, variants)
                    inboxes = [first, *(Inbox(*pair) for pair in pairs[1:count])]
                    replies = _Batch(inboxes, variants).replies()
                yield from replies
                pairs = pairs[count:]


@contextmanager
def without_global_generators() -> Iterator[None]:
    """vmap refuses torch's global generator by itself. If NumPy's or Python's is used, its next number changes."""
    seed_global_generators(0)
    yield
    if (np.random.random(), random.random()) != _FIRST_NUMBERS:
        raise RuntimeError("global generators are for the loop")


def _shape(run: Run, call: Call) -> Hashable:
    """All that calls must share to be served together. They may differ in their arrays, clip and noise."""
    gaussian, facts = call.release and call.release.gaussian, run.roster.facts
    return (
        call.kind,
        tuple(call.parcel.form),
        tuple([array.dtype for array in call.parcel.arrays]),
        call.settings,
        run.secret,
        call.sites,
        call.shares,
        (gaussian.unit, gaussian.sample_rate, gaussian.nonnegative) if gaussian else ("client", 1.0, False),
        (facts.sizes, facts.label_names, facts.n_features, facts.device),
    )


def _sizes(inbox: Inbox) -> Places:
    """Each unit's number of records."""
    return np.ones_like(inbox.units) if inbox.call.per_record else np.diff(inbox.roster.starts)[inbox.units]


def _unit_elements(inbox: Inbox, records: int, variants: int, shared: bool = False) -> int:
    """The elements that one unit needs in one group. A message of unknown size is taken for a Gram matrix."""
    width, sent = inbox.roster.facts.n_features, inbox.run.message_numbers.get(inbox.code)
    return records * width + variants * max(0 if shared else _broadcast_elements(inbox), sent or width**2)


def _broadcast_elements(inbox: Inbox) -> int:
    return sum(map(Tensor.numel, inbox.call.parcel.arrays))


def _groups_at_once(inbox: Inbox, variants: int) -> int:
    if inbox.call.sampled:
        return 1  # Each group draws a sample of its own.
    counts = {1: len(inbox.units)} if inbox.call.per_record else Counter(_sizes(inbox).tolist())
    largest = max(count * _unit_elements(inbox, size, variants) for size, count in counts.items())
    return max(1, BLOCK_ELEMENTS // int(largest))


class _Batch:
    """The inboxes of calls of one shape, group by group. Tensors here start with [groups, units, variants]."""

    def __init__(self, inboxes: list[Inbox], variants: int) -> None:
        self.inboxes, self.first, self.variants = inboxes, inboxes[0], variants
        self.leaders, self.call = inboxes[::variants], inboxes[0].call
        self.groups = len(self.leaders)
        large = _broadcast_elements(self.first) >= SHARED_ELEMENTS
        self.shared = self.call.per_record and self.groups == 1 and large
        self.refused = False

    def replies(self) -> list[tuple[Run, Any]]:
        self._fill()
        normals: Any = [()] * self.groups
        if self.first.mean and self.first.mean.sums and any(inbox.call.release for inbox in self.inboxes):
            drawn = standard_normals(self._keys("noise"), self.first.mean.sums)
            normals = list(zip(*(tensor.unbind() for tensor in drawn), strict=True))
        return [
            (each.run, each.close(normals[run // self.variants])) for run, each in enumerate(self.inboxes)
        ]

    def _keys(self, purpose: str) -> randomness.Keys:
        return np.array([inbox.run.key(purpose) for inbox in self.leaders], np.uint64)

    def _fill(self) -> None:
        """Units go together if they have as many records, and the same names in their state."""
        first, sizes = self.first, _sizes(self.first)
        cohorts: dict[tuple[int, Hashable], Any] = {(1, ()): np.arange(len(sizes))}
        if not self.call.per_record:
            cohorts = defaultdict(list)
            for place, (unit, size) in enumerate(zip(first.units.tolist(), sizes.tolist(), strict=True)):
                cohorts[size, tuple(first.run.states.get(unit, ()))].append(place)
        for (size, _), places in cohorts.items():
            while len(places):
                elements = self.groups * _unit_elements(first, size, self.variants, self.shared)
                count = max(1, BLOCK_ELEMENTS // elements)
                block, places = np.asarray(places[:count]), places[count:]
                if (
                    self.refused
                    or len(block) * len(self.inboxes) < FEWEST_CALLS
                    or not self._tried(block, size)
                ):
                    for inbox in self.inboxes:
                        loop.visit(inbox, block.tolist())

    def _tried(self, places: Places, size: int) -> bool:
        """Serve a block, or change nothing and return False."""
        units = self.first.units[places]
        # In the order of the grid: by group, then unit, then variant.
        states: list[Any] = [
            inbox.state(unit)
            for start in range(0, len(self.inboxes), self.variants)
            for unit in ([] if self.call.per_record or self.call.sampled else units.tolist())
            for inbox in self.inboxes[start : start + self.variants]
        ]
        try:
            message, usage, new_state = self._vmapped(units, size, states)
            sums = self._summed(message.arrays, places) if self.first.mean else []
        except Exception:
            # vmap may only have refused to write a record's values into a shared tensor in place.
            self.refused, self.shared = not self.shared, False
            return False
        if new_state or any(states):
            values = {name: tensor.flatten(0, 2).clone().unbind() for name, tensor in new_state.items()}
            for position, state in enumerate(states):
                state.clear()
                state.update({name: value[position] for name, value in values.items()})
        self._deliver(message, usage, places, sums)
        return True

    def _deliver(self, message: Parcel, usage: Usage, places: Places, sums: list[Any]) -> None:
        forms = [self._form_for(inbox.run, message) for inbox in self.inboxes]

        def single(run: int, position: int) -> Parcel:
            cell = run // self.variants, position, run % self.variants
            return replace(
                message, form=forms[run], arrays=map_parts(lambda each: each[cell], message.arrays)
            )

        units, example, facts = self.first.units[places].tolist(), single(0, 0), self.first.roster.facts
        if self.first.mean and not self.call.per_record:
            # The runs have the same code and form, so one is searched for records.
            wide = sum(map(len, pooling.matrices_in(example, facts.n_features, len(facts.label_names))))
            searched = next((run for run, inbox in enumerate(self.inboxes) if not inbox.call.noised), 0)
            for position, unit in enumerate(units if wide > len(facts.label_names) else units[:1]):
                self.inboxes[searched].inspect(unit, single(searched, position))
            for inbox in self.inboxes:
                inbox.holds_records |= self.inboxes[searched].holds_records and not inbox.call.noised
        for run, inbox in enumerate(self.inboxes):
            inbox.usage.shuffles = max(inbox.usage.shuffles, usage.shuffles)
            if inbox.mean:
                inbox.count(example, len(units))
                inbox.mean.admit(
                    units[0], example if forms[run] is example.form else replace(example, form=forms[run])
                )
                inbox.mean.add_sums(places, *sums[run])
                continue
            for position, place in enumerate(places.tolist()):
                if self.call.kind == "gather":
                    inbox.receive(place, single(run, position))
                else:
                    [inbox.outputs[place]] = single(run, position).unpack()

    def _form_for(self, run: Run, message: Parcel) -> list[tuple[Any, ...]]:
        """The message names the first run's classes, and each server must get back its own."""
        if not run.code.classes:
            return message.form
        own = dict(zip(map(id, self.first.run.code.classes), run.code.classes, strict=False))
        return [(*t[:-1], own.get(id(t[-1]), t[-1])) for t in message.form]

    def _summed(self, sent: list[Part], places: Places) -> list[tuple[Sequence[Tensor], Any]]:
        """For each run, its units' weighted sums and which units were clipped."""
        assert self.first.mean
        parts: Any = map_parts(lambda tensor: tensor.transpose(1, 2).flatten(0, 1), numbers(sent))
        device = self.first.roster.facts.device
        weights = torch.from_numpy(self.first.mean.weights[places]).to(device)
        releases = [inbox.call.release for inbox in self.inboxes]
        clipped: Any = [None] * len(releases)
        if private := next(filter(None, releases), None):
            clips = torch.tensor(
                [each.clip if each else LARGEST_NORM for each in releases], dtype=torch.float64
            )
            one_release = functools.partial(clipped_sum, nonnegative=private.gaussian.nonnegative)
            sums, flags = torch.vmap(one_release, (0, None, 0))(
                private.precise(parts), weights, clips.to(device)
            )
            clipped = flags.cpu().numpy()
            if clipped[[not each for each in releases]].any():
                raise RuntimeError("a plain mean of unusable messages is for the loop to refuse")
        else:
            sums = torch.vmap(weighted_sum, (0, None))(parts, weights)
            refuse_unusable(sums, 0)
        return list(zip(zip(*(total.unbind() for total in sums), strict=True), clipped, strict=True))

    def _vmapped(
        self, units: Places, size: int, states: list[dict[str, Any]]
    ) -> tuple[Parcel, Usage, dict[str, Tensor]]:
        """The units' messages as one, what the function did with its view, and the new states."""
        call, variants, usage, messages = self.call, self.variants, Usage(), []
        facts, grid = self.first.roster.facts, (self.groups, len(units), self.variants)
        keys = randomness.bits_at(self._keys("client")[:, None], units).ravel()

        def for_unit(row: Tensor, index: Tensor, x: Tensor, y: Tensor, broadcast: Any, state: Any) -> Any:
            # vmap needs a tensor to take and one to return, even for a function that is sent and sends nothing.
            def for_variant(token: Tensor, broadcast: Any, state: Any) -> Any:
                state = dict(state) if states else None
                view = (Record if call.per_record else _Client)(
                    facts, keys, row, index, x, y, None, state, usage
                )
                messages.append(site.message(self.first.run, call, site.invoke(call, view, broadcast)))
                state = {name: torch.as_tensor(value) for name, value in (state or {}).items()}
                return map_parts(lambda tensor: tensor.to(facts.device), messages[0].arrays), state, token

            if variants == 1:
                return for_variant(row, broadcast, state)
            return torch.vmap(for_variant)(torch.empty(variants), broadcast, state)

        def spread(tensors: Sequence[Tensor], each: int) -> Tensor:
            """Tensors [groups, `each`, variants] as a copy for each cell of the grid, as vmap takes them."""
            shape = tensors[0].shape
            cells = torch.stack(list(tensors)).detach().view(self.groups, each, variants, *shape)
            inner = [variants] if variants > 1 else []
            return cells.expand(*grid, *shape).contiguous().view(self.groups * len(units), *inner, *shape)

        def as_grid(tensor: Tensor) -> Tensor:
            return tensor.reshape(*grid, *tensor.shape[1 + (variants > 1) :])

        broadcast = [
            torch.stack(same).detach().squeeze(0) if self.shared else spread(same, 1)
            for same in zip(*(inbox.call.parcel.arrays for inbox in self.inboxes), strict=True)
        ]
        names = {name for state in states for name in state}
        state = {name: spread([each[name] for each in states], len(units)) for name in sorted(names)}
        rows = torch.arange(self.groups * len(units), device=facts.device)
        indices = torch.from_numpy(np.tile(units, self.groups)).to(facts.device)
        for_all = torch.vmap(for_unit, (0, 0, 0, 0, None, 0) if self.shared else 0)
        with without_global_generators():
            parts, state, _ = for_all(rows, indices, *self._records(units, size), broadcast, state)
        if messages[0].digests:
            raise RuntimeError("frozen tensors and buffers are for the loop")
        message = replace(messages[0], arrays=map_parts(as_grid, parts))
        return message, usage, {name: as_grid(tensor) for name, tensor in state.items()}

    def _records(self, units: Places, size: int) -> tuple[Tensor, Tensor]:
        """Copies of the units' features and labels in every group, [groups × units, ...]."""
        roster, per_record = self.first.roster, self.call.per_record
        rows: Any = units if per_record else (roster.starts[units, None] + np.arange(size)).ravel()
        if (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)
        x = roster.facts.tensor(np.concatenate([inbox.roster.x[rows] for inbox in self.leaders]))
        y = roster.facts.tensor(np.concatenate([inbox.roster.y[rows] for inbox in self.leaders]))
        shape = (-1,) if per_record else (-1, size)
        return x.view(*shape, x.shape[-1]), y.view(shape)
