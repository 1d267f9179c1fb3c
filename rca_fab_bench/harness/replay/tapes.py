"""Recording a run's exchanges in a file, and playing the releases back to the same method."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from rca_fab_bench.federation.parcels import Parcel, fingerprint, pack
from rca_fab_bench.federation.server import Call
from rca_fab_bench.runtimes.run import Run

Ask = Callable[[Call], Any]


class Divergence(BaseException):
    """A replayed run has left its tape. It is no `Exception`, so that the method's own handlers miss it."""


@dataclass
class Tapes:
    """An experiment's calls and releases, in a file for each seed. `positions` has how far each has been played."""

    stem: Path
    positions: dict[int, int] = field(default_factory=dict)

    def record(self, run: Run, call: Call, ask: Ask) -> Any:
        asked = _fingerprints(run, call)
        release = ask(call)
        # Clients' own models never reach the server, and a run that pools its records is not replayed.
        parcel = _packed(run, None if call.kind in ("local", "pooled") else release)
        with self._path(run.seed).open("ab") as file:
            pickle.dump((asked, _form(run, call, parcel)), file)
            pickler = cloudpickle.Pickler(file)
            numbers = {id(cls): number for number, cls in enumerate(run.code.classes)}
            pickler.persistent_id = lambda value: numbers.get(id(value))
            pickler.dump(
                (parcel.form, [each.detach() if hasattr(each, "detach") else each for each in parcel.arrays])
            )
        return release

    def play(self, run: Run, call: Call, ask: Ask) -> Any:
        number = len(run.ledger.exchanges) + 1
        if self.ended(run.seed):
            raise Divergence("it made more calls")
        with self._path(run.seed).open("rb") as file:
            file.seek(self.positions.get(run.seed, 0))
            asked, form = pickle.load(file)
            for what, found in _fingerprints(run, call).items():
                if found != asked[what]:
                    raise Divergence(f"the {what} of call {number} changed")
            recorded = Parcel(*_Unpickler(file, run.code.classes).load())
            self.positions[run.seed] = file.tell()
        # Without a guarantee, an honest client may fail or send another form on records that do not fit the
        # recorded releases: a word may be missing from the vocabulary that the true clients agreed on.
        release = ask(call if call.release else replace(call, kind="local", muted=True))
        if call.noised and _form(run, call, _packed(run, release)) != form:
            raise Divergence(
                f"the form of the clients' messages in call {number} changed "
                "(their keys, shapes or attributes, which get no noise)"
            )
        return release if call.kind == "local" else recorded.unpack()[0]

    def ended(self, seed: int) -> bool:
        path = self._path(seed)
        return self.positions.get(seed, 0) == (path.stat().st_size if path.exists() else 0)

    def _path(self, seed: int) -> Path:
        return self.stem.with_suffix(f".{seed}")


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, classes: list[type]) -> None:
        super().__init__(file)
        self.persistent_load = classes.__getitem__  # type: ignore[method-assign]


def _packed(run: Run, release: Any) -> Parcel:
    return pack(release, (), run.code, replying=True, lenient=True)


def _fingerprints(run: Run, call: Call) -> dict[str, str]:
    broadcast, function, *settings = call.parcel.unpack()
    parts = {
        "kind or clients": (call.kind, call.sites),
        "release parameters": (call.release, call.shares),
        "settings": (call.settings, settings),
        "reweighting": call.reweighting,
        "broadcast": broadcast,
        "client function, or what it reaches,": function,
    }
    return {what: fingerprint(value, run.code) for what, value in parts.items()}


def _form(run: Run, call: Call, release: Parcel) -> str | None:
    """All of a private release but its noised numbers."""
    if not call.noised:
        return None
    return fingerprint(
        release.form[:-1] if call.release and call.release.count_share else release.form, run.code
    )
