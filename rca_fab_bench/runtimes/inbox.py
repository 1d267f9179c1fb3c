"""The server's side of a call: it takes in the messages, measures them, and enters the exchange in the ledger."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rca_fab_bench.federation import arrays, pooling
from rca_fab_bench.federation.ledger import Exchange, ServerView
from rca_fab_bench.federation.parcels import Parcel, pack
from rca_fab_bench.federation.server import Call, LocalModels
from rca_fab_bench.federation.views import Usage
from rca_fab_bench.privacy.clipping import factors
from rca_fab_bench.runtimes import site
from rca_fab_bench.runtimes.averaging import Mean, refuse_unusable
from rca_fab_bench.runtimes.run import Run

POOL = -1


class Inbox:
    """`units` are those that answer: clients by their place in the roster, or records by their row."""

    def __init__(self, run: Run, call: Call) -> None:
        self.run, self.call, self.usage = run, call, Usage()
        self._stateless = call.per_record or call.sampled
        self.roster = run.roster_for(call)
        self.units = np.zeros(1, np.int64) if call.kind == "pooled" else np.fromiter(call.sites, np.int64)
        self.holds_records = call.kind == "pooled"
        self.code = getattr(call.function, "__code__", None)
        self._example: Parcel | None = None
        self._sites = call.sites
        self._bytes_up = 0
        self._known = run.public.union(digest for digest, _ in call.parcel.lasting)
        # Of a sparse private message: the cells that each site's sum has, by the array's position.
        self._cells: dict[tuple[int, int], Any] = {}
        self.mean = self._open_mean() if call.kind == "mean" else None
        self.outputs: list[Any] = [] if self.mean else [None] * len(self.units)

    def state(self, unit: int) -> dict[str, Any] | None:
        """None where the release allows no state."""
        if self._stateless:
            return None
        return self.run.states.setdefault(POOL if self.call.kind == "pooled" else unit, {})

    def receive(self, place: int, message: Parcel) -> None:
        """Take in the message of the unit at `place`."""
        unit = int(self.units[place])
        self.count(message, 1)
        self.inspect(unit, message)
        if self.mean:
            self.mean.add(place, unit, message)
        else:
            moving = [
                array for position, array in enumerate(message.arrays) if position not in message.digests
            ]
            refuse_unusable(list(map(arrays.as_tensor, moving)), unit)
            [self.outputs[place]] = message.unpack()

    def count(self, message: Parcel, senders: int) -> None:
        if self._example is None:
            self._example = message
            dense = [each for each in factors(message.arrays) if not arrays.is_sparse(each)]
            self.run.message_numbers[self.code] = sum(math.prod(each.shape) for each in dense)
        self._bytes_up += senders * self._size(message)

    def inspect(self, unit: int, message: Parcel) -> None:
        """Look for the sender's records in a message. Noise hides numbers, but not the texts in its form."""
        roster = self.roster
        if self.call.per_record:
            return self._note_cells(int(roster.starts.searchsorted(unit, "right")) - 1, message)
        if self.call.release and self.call.release.gaussian.noise_at == "client":
            self._note_cells(unit, message)
        rows = roster.rows(unit)
        self.holds_records = self.holds_records or pooling.quotes(message, roster.texts[rows])
        if not (self.holds_records or self.call.noised):
            classes = len(roster.facts.label_names)
            self.holds_records = pooling.holds_rows(message, roster.x[rows], classes) or (
                rows.stop - rows.start > classes and self._has_a_row_a_record(unit, rows, message)
            )

    def note_rows(self, example: Parcel) -> None:
        """In place of `inspect` for each record, where the sparse part of every message is the record's features."""
        counts = self.roster.columns_filled(self.units) if self.call.sampled else self.roster.columns_by_site
        for position, array in enumerate(example.arrays):
            if arrays.is_sparse(arrays.indexed(array)):
                self._cells |= {(owner, position): range(counts[owner]) for owner in self._sites}

    def close(self, normals: Sequence[Tensor] = ()) -> Any:
        """Enter the exchange in the ledger, and return what the server gets."""
        run, call, mean = self.run, self.call, self.mean
        reply: Any = mean.close(run.key, normals) if mean else self.outputs
        if call.kind == "pooled":
            [reply] = self.outputs
        if call.kind == "local":
            reply = LocalModels(len(run.ledger.exchanges))
            run.local_models[reply] = self.outputs
        sizes, release = run.roster.facts.sizes, call.release
        share = 1.0 if len(call.sites) == len(sizes) else sum(sizes[each] for each in call.sites) / sum(sizes)
        passes = max(1, self.usage.shuffles) * share * (release.gaussian.sample_rate if release else 1)
        exchange = Exchange(
            call.kind, call.sites, self._server_saw(), *self._bytes(), passes, self.usage.read_text
        )
        if release and mean:
            exchange.mechanism, exchange.clip = release.gaussian, release.clip
            exchange.noise_std, exchange.clipped_fraction = release.noise_std, mean.clipped_fraction
        run.ledger.exchanges.append(exchange)
        return reply

    def _open_mean(self) -> Mean:
        call = self.call
        weights = call.release.weights(self.run.key) if call.release else np.array(call.shares)
        if call.per_record:
            self.units = self.roster.rows_of(call.sites)
        if call.sampled:
            chosen = np.flatnonzero(weights)
            if not call.per_record:
                self._sites = tuple(self.units[chosen].tolist())
            # An empty sample must look like any other, so one unit runs, with weight 0, to give the form.
            chosen = chosen if len(chosen) else np.zeros(1, np.int64)
            self.units, weights = self.units[chosen], weights[chosen]
        return Mean(call.release, weights, self._known)

    def _server_saw(self) -> ServerView:
        if self.holds_records or self.call.kind == "local":
            return "records" if self.call.kind != "local" else "nothing"
        return "sums" if self.mean and len(self.call.sites) > 1 else "messages"

    def _has_a_row_a_record(self, unit: int, rows: slice, message: Parcel) -> bool:
        """A length equal to the client's size may be chance. It is not, if it follows when a record is withheld."""
        size = rows.stop - rows.start
        if not (matches := pooling.row_lengths(message, size)) or size < max(self.roster.facts.sizes) // 2:
            return False
        [state] = pack(self.state(unit), lenient=True).unpack()
        with contextlib.suppress(Exception):
            fewer = slice(rows.start, rows.stop - 1)
            output = site.answer(self.run, self.call, self.roster, unit, fewer, state, Usage())
            again = site.message(self.run, self.call, output)
            return bool((matches - pooling.row_lengths(again, size)) & pooling.row_lengths(again, size - 1))
        return False

    def _size(self, message: Parcel) -> int:
        return message.size + sum(size for digest, size in message.lasting if digest not in self._known)

    def _bytes(self) -> tuple[int, int]:
        """Down and up."""
        run, call, sites = self.run, self.call, self._sites
        if call.kind == "pooled":  # Each site's texts travel once.
            pooled = {
                each for earlier in run.ledger.exchanges if earlier.kind == "pooled" for each in earlier.sites
            }
            return 0, sum(run.roster.text_bytes[each] for each in sites if each not in pooled)
        down, up = len(sites) * call.parcel.size, self._bytes_up if sites else 0
        if lasting := [
            pair for pair in (*call.parcel.lasting, *call.features_sent) if pair[0] not in run.public
        ]:
            for received in (run.received.setdefault(each, set()) for each in sites):
                down += sum(size for digest, size in lasting if digest not in received)
                received.update(digest for digest, _ in lasting)
        if call.per_record or self._cells:
            up = self._bytes_of_sums()
        # An adaptive clip goes down, and its count comes up.
        extra = len(sites) * arrays.NUMBER_BYTES if call.release and call.release.count_share else 0
        return down + extra, up + extra

    def _note_cells(self, owner: int, message: Parcel) -> None:
        for position, array in enumerate(message.arrays):
            if arrays.is_sparse(last := arrays.indexed(array)):
                cells = arrays.as_tensor(last).indices().T.tolist()
                self._cells.setdefault((owner, position), set()).update(map(tuple, cells))

    def _bytes_of_sums(self) -> int:
        """Each site sends one sum over its records. It is as sparse as they leave it, unless the site adds noise."""
        message, release = self._example, self.call.release
        assert message and release
        total = len(self._sites) * self._size(message)
        for position in {position for _, position in self._cells}:
            array = message.arrays[position]
            last = arrays.as_tensor(arrays.indexed(array))
            dense = int(np.prod(array.shape)) * last.element_size()
            cell = dense // int(np.prod(last.shape[: last.sparse_dim()])) + 8 * last.sparse_dim()
            sparse = cell * sum(len(self._cells.get((owner, position), ())) for owner in self._sites)
            total += len(self._sites) * dense if release.gaussian.noise_at == "client" else sparse
            total -= len(self._sites) * arrays.size(array)
        return total
