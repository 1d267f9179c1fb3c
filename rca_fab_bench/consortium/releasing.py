"""A site's part in one mean. The inbox clips, sums and adds the noise, as it does in a simulation of this one site."""

import contextlib
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from rca_fab_bench import randomness
from rca_fab_bench.consortium.letters import Answer
from rca_fab_bench.consortium.wire import RefusalError
from rca_fab_bench.features.reweighting import row_norms
from rca_fab_bench.federation import arrays, pooling
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.federation.server import Call
from rca_fab_bench.federation.views import Usage
from rca_fab_bench.runtimes import loop, site, sparse_records
from rca_fab_bench.runtimes.inbox import Inbox
from rca_fab_bench.runtimes.run import Run

# A row of a sum that is this close in direction to one record's features shows that record.
SAME_DIRECTION = 0.9999


@dataclass(eq=False)
class SiteRun(Run):
    """A run in whose roster every other site is empty. `number` is that of the call at hand."""

    number: int = 0

    def key(self, purpose: str) -> int:
        return randomness.key(self.seed, purpose, self.number)


def exact(run: SiteRun, call: Call, singled_out: list[str]) -> tuple[Answer, Any]:
    """The site's mean, unless it would show records. `singled_out` gains those that it shows alone."""
    inbox = Inbox(run, call)
    if not _in_bulk(inbox):
        inbox = Inbox(run, call)
        loop.visit(inbox, range(len(inbox.units)))
    mean = inbox.close()
    exchange, roster = run.ledger.exchanges.pop(), inbox.roster
    alone = set() if call.noised else _alone(mean, roster) - set(singled_out)
    # Every class may have just one record here, which its sum then shows.
    if inbox.holds_records or (alone and len(alone) + len(singled_out) > len(roster.facts.label_names)):
        raise RefusalError("The answer would show single records.")
    singled_out += sorted(alone)
    return Answer(exchange.bytes_up, inbox.usage.shuffles, inbox.usage.read_text), mean


def private(run: SiteRun, made_up: SiteRun, call: Call) -> tuple[Answer, Any]:
    """The site's noisy mean. Nothing else about the answer depends on a record.

    Its form, and whether there is one, come from the `made_up` run, whose site has a single made-up record. A real
    record or site that fails, or answers in another form, adds nothing to the sum.
    """
    made_up.number, usage = run.number, Usage()
    [place], roster = call.sites, made_up.roster_for(call)
    unit, state = (0, None) if call.per_record else (place, made_up.states.setdefault(place, {}))
    example = site.message(run, call, site.answer(made_up, call, roster, unit, slice(0, 1), state, usage))

    def opened() -> Inbox:
        inbox = Inbox(run, call)
        assert inbox.mean
        inbox.count(example, 0)
        inbox.mean.admit(place, example)
        inbox.mean.add_sums([], [torch.zeros(each.shape, dtype=torch.float64) for each in example.arrays], [])
        return inbox

    if not _in_bulk(inbox := opened()):
        inbox = opened()
        for each in range(len(inbox.units)):
            with contextlib.suppress(Exception):
                loop.visit(inbox, [each])
    assert inbox.mean
    return Answer(0, usage.shuffles, usage.read_text), inbox.mean.close(run.key)


def _in_bulk(inbox: Inbox) -> bool:
    with contextlib.suppress(Exception):
        if sparse_records.takes(inbox.run, inbox.call):
            sparse_records.visit(inbox)
            return True
    return False


def _alone(mean: Any, roster: Roster) -> set[str]:
    """Digests of the records whose features, but for a factor and the intercept, are a row of the mean."""
    x, found = sparse.csr_array(roster.x)[:, :-1], set()
    # With so few features, records are alike by chance.
    lengths = np.where(np.diff(x.indptr) > 2, row_norms(x), np.inf).clip(1e-30)
    for matrix in pooling.matrices_in(pack(mean), roster.x.shape[1], len(roster.facts.label_names)):
        rows = arrays.as_scipy(matrix.to_sparse().coalesce().double())[:, : x.shape[1]]
        cosines = abs(x @ rows.T).toarray() / lengths[:, None] / row_norms(rows).clip(1e-300)
        found |= set(cosines.argmax(0)[cosines.max(0) > SAME_DIRECTION].tolist())
    return {hashlib.sha256(roster.texts[row].encode(errors="replace")).hexdigest()[:16] for row in found}
