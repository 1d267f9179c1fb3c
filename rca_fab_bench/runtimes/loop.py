"""The plain loop: one run, and one client or record, at a time. It defines the right answer."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rca_fab_bench.federation.blame import blaming
from rca_fab_bench.federation.server import Call
from rca_fab_bench.runtimes import site
from rca_fab_bench.runtimes.inbox import Inbox
from rca_fab_bench.runtimes.run import Run


def serve(run: Run, call: Call) -> Any:
    """Carry out a call, and return what the server gets."""
    with blaming(call.function):
        inbox = Inbox(run, call)
        visit(inbox, range(len(inbox.units)))
        return inbox.close()


def visit(inbox: Inbox, places: Iterable[int]) -> None:
    """Have the units at these places of `inbox.units` answer its call."""
    run, call = inbox.run, inbox.call
    for place in places:
        unit = int(inbox.units[place])
        rows = slice(unit, unit + 1) if call.per_record else inbox.roster.rows(unit)
        try:
            output = site.answer(run, call, inbox.roster, unit, rows, inbox.state(unit), inbox.usage)
        except Exception:
            if not call.muted:
                raise
            output = np.zeros((len(run.roster.facts.label_names), run.roster.facts.n_features))
        if call.kind in ("local", "pooled"):
            inbox.outputs[place] = output  # It stays where it was made, so it may be anything.
        else:
            inbox.receive(place, site.message(run, call, output))
