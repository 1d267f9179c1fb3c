"""The runtime that carries a call to real sites. Each sends its own mean, and the inbox takes the mean of those."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rca_fab_bench.consortium import wire
from rca_fab_bench.consortium.catalogue import function_name
from rca_fab_bench.consortium.letters import Answer, Ask, Refused, Step
from rca_fab_bench.errors import BenchError, MethodError
from rca_fab_bench.federation import arrays
from rca_fab_bench.federation.parcels import Parcel, pack
from rca_fab_bench.federation.server import Call
from rca_fab_bench.runtimes.averaging import Mean
from rca_fab_bench.runtimes.inbox import Inbox
from rca_fab_bench.runtimes.run import Run

# Takes a letter for each site, and yields each site's answer.
Post = Callable[[Mapping[str, bytes]], Iterator[tuple[str, bytes]]]


def answers(post: Post, letters: Mapping[str, bytes], kind: type) -> Iterator[tuple[str, Any, Any]]:
    """Each site with its letter of this `kind` and its value, in the order of `letters`. A refusal is raised."""
    waiting, early = list(letters), {}
    for site, content in post(letters):
        try:
            early[site] = letter, _ = wire.decode(content, kind | Refused)
        except wire.RefusalError as error:
            raise BenchError(f"The answer of {site} was refused. {error}") from None
        if isinstance(letter, Refused):
            raise BenchError(f"{site} refused. {wire.printable(letter.reason)}")
        while waiting and waiting[0] in early:  # Sums of floats depend on their order.
            yield waiting[0], *early.pop(waiting.pop(0))


def at_sites(call: Call) -> Call:
    """Nobody trusts the coordinator with a sum before its noise, so each site adds its own."""
    if not (call.release and call.noised):
        return call
    return replace(
        call, release=replace(call.release, gaussian=replace(call.release.gaussian, noise_at="client"))
    )


def step_of(call: Call) -> Step:
    return Step(call.kind, function_name(call.function), call.release.gaussian if call.release else None)


def arguments(call: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    (args, kwargs), _, *settings = call.parcel.unpack()
    return args, kwargs | dict(zip(call.settings, settings, strict=True))


class _Means(Inbox):
    """An inbox for messages that the sites have clipped, summed and noised, and that are not searched again."""

    def _open_mean(self) -> Mean:
        return Mean(None, np.array(self.call.shares), self._known)

    def _bytes_of_sums(self) -> int:
        return self._bytes_up

    def take(self, place: int, answer: Answer, message: Parcel) -> None:
        assert self.mean
        release = self.call.release
        count = arrays.NUMBER_BYTES if release and release.count_share else 0  # which `close` adds
        self._bytes_up += (message.size if self.call.noised else answer.bytes_up) - count
        self.mean.add(place, int(self.units[place]), message)


@dataclass
class Remote:
    """`check` refuses a call that sites could not carry out as it is meant."""

    post: Post
    run_id: str
    check: Callable[[Call], None]
    say: Callable[[str], None]
    rounds: int
    reweightings: dict[str, Any] = field(default_factory=dict)  # the one that each site has

    def __call__(self, run: Run, call: Call) -> Any:
        self.check(call := at_sites(call))
        number, inbox, release = len(run.ledger.exchanges), _Means(run, call), call.release
        self.say(f"Round {number + 1} of about {max(self.rounds, number + 1)}")
        names = [run.roster.facts.names[site] for site in call.sites]
        for place, (site, answer, mean) in enumerate(
            answers(self.post, self._letters(call, number, names), Answer)
        ):
            inbox.usage.shuffles = max(inbox.usage.shuffles, answer.shuffles)
            inbox.usage.read_text |= answer.read_text
            if call.kind == "local":
                inbox.outputs[place] = number  # The model stays at the site, which knows it by this.
                continue
            try:
                inbox.take(place, answer, pack(mean, replying=True, averaged=True))
            except MethodError as error:
                raise BenchError(
                    f"The answer of {site} was refused, where {names[0]} is first: {error}"
                ) from None
        reply = inbox.close()
        run.ledger.exchanges[-1].clipped_fraction = None  # It has no noise, so it never leaves a site.
        return (reply[0], float(reply[1])) if release and release.count_share else reply

    def _letters(self, call: Call, number: int, names: list[str]) -> dict[str, bytes]:
        ask, terms = Ask(self.run_id, number, step_of(call), bool(call.reweighting)), call.reweighting
        if call.release:
            ask.clip, ask.count_share = call.release.clip, call.release.count_share
        lacks = {site: bool(terms) and self.reweightings.get(site) is not terms for site in names}
        self.reweightings |= dict.fromkeys(names if terms else (), terms)
        letters = {
            new: wire.encode(ask, (*arguments(call), vars(terms) if new else None))
            for new in set(lacks.values())
        }
        return {site: letters[lacks[site]] for site in names}
