"""Recording a run's exchanges in a file, and playing the releases back to the same method."""

import dataclasses
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from numpy.typing import NDArray

from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.messages import flatten, nodes, unflatten
from rca_fab_bench.federation.server import Call
from rca_fab_bench.federation.views import Holder
from rca_fab_bench.harness.replay.fingerprints import fingerprint
from rca_fab_bench.harness.trials import Experiment, Trial, train

# A client's own training is not replayed from the tape, so float32 rounding may move a few of its predictions.
ROUNDING_SHARE = 0.02


class Divergence(BaseException):
    """A replayed run has left its tape. It is no `Exception`, so that the method's own handlers miss it."""


@dataclass(frozen=True)
class Recording:
    """An experiment with a tape and the predictions [models, test records] of each of its seeds.

    With `first_seed_last` it is played in another order, which shows if one run feeds on another.
    """

    experiment: Experiment
    tapes: list[Path]
    predictions: list[NDArray[np.int64]]
    private: bool
    scored_at_clients: bool
    first_seed_last: bool = False


def record(experiments: Sequence[Experiment], folder: Path) -> list[tuple[list[Trial], Recording]]:
    """Train experiments together, keeping their tapes in `folder`."""
    tapes = [
        [_Tape(folder / f"{index}-{seed}.tape") for seed in experiment.seeds]
        for index, experiment in enumerate(experiments)
    ]
    trials = _train_seeds(experiments, [[{"tap": tape.record} for tape in own] for own in tapes])
    recordings = [
        Recording(
            experiment,
            [tape.path for tape in own],
            list(map(_predictions, found)),
            private=all(trial.ledger.track.endswith("-dp") for trial in found),
            scored_at_clients=any(trial.ledger.scored_at_clients for trial in found),
        )
        for experiment, own, found in zip(experiments, tapes, trials, strict=True)
    ]
    return list(zip(trials, recordings, strict=True))


def play(recordings: Sequence[Recording]) -> list[str | None]:
    """Rerun each recording's experiment with the releases on its tapes. Returns what first differed, if anything."""
    tapes = [[_Tape(path, each.private) for path in each.tapes] for each in recordings]
    hooks = [[{"tap": tape.play, "rewrite": tape.check} for tape in own] for own in tapes]
    try:
        trials = _train_seeds([each.experiment for each in recordings], hooks, recordings[0].first_seed_last)
    except (BenchError, Divergence) as error:
        if len(recordings) == 1:
            return [str(error) if isinstance(error, Divergence) else f"it failed at {error}"]
        # The copy loads the method afresh, without what the broken run left in its globals.
        return [play([pickle.loads(cloudpickle.dumps(each))])[0] for each in recordings]
    return list(map(_difference, recordings, tapes, trials))


class _Tape:
    """One run's exchanges. For each, the file holds the call's fingerprints, then the release and its form."""

    def __init__(self, path: Path, private: bool = False) -> None:
        self.path = path
        self._private = private
        self._position = 0
        self._calls = 0
        path.touch()

    @property
    def ended(self) -> bool:
        return self._position == self.path.stat().st_size

    def record(self, call: Call, release: Any) -> Any:
        # Clients' own models never reach the server, and a run that pools its records is not replayed.
        kept = None if call.kind in ("local", "pooled") else release
        with self.path.open("ab") as file:
            pickle.dump(_fingerprints(call), file)
            cloudpickle.dump((kept, _form(call, release)), file)
        return release

    def check(self, call: Call) -> Call:
        self._calls += 1
        if self.ended:
            raise Divergence("it made more calls")
        recorded = self._read()
        for what, found in _fingerprints(call).items():
            if found != recorded[what]:
                raise Divergence(f"the {what} of call {self._calls} changed")
        return call if self._private else dataclasses.replace(call, function=_Muted(call.function, call.kind))

    def play(self, call: Call, release: Any) -> Any:
        recorded, form = self._read()
        if self._private and _form(call, release) != form:
            raise Divergence(
                f"the form of the clients' messages in call {self._calls} changed "
                "(their keys, shapes or attributes, which get no noise)"
            )
        return release if call.kind == "local" else recorded

    def _read(self) -> Any:
        with self.path.open("rb") as file:
            file.seek(self._position)
            value = pickle.load(file)
            self._position = file.tell()
        return value


@dataclass(frozen=True)
class _Muted:
    """A client function that is run for its side effects alone.

    Outside the DP tracks, an honest client may fail or send another form on records that do not fit the
    recorded releases: a word may be missing from the vocabulary that the true clients agreed on.
    """

    function: Callable[..., Any]
    kind: str

    @property
    def batched(self) -> bool:
        return getattr(self.function, "batched", False)

    def __call__(self, view: Holder, /, *broadcast: Any, **settings: Any) -> Any:
        try:
            message = self.function(view, *broadcast, **settings)
        except Exception:
            message = torch.zeros(view.n_classes, view.n_features)
        return message if self.kind == "local" else torch.zeros(1)


def _fingerprints(call: Call) -> dict[str, bytes]:
    function = call.function
    parts = {
        "kind or client function": (call.kind, getattr(function, "__name__", type(function).__name__)),
        "release parameters": (call.mechanism, call.clip, call.quantile_share, call.client_weights),
        "settings": call.settings,
        "broadcast": unflatten(call.layout, iter(call.tensors)),
    }
    return {what: fingerprint(value) for what, value in parts.items()}


def _form(call: Call, release: Any) -> bytes | None:
    """All of a private release but its noised numbers."""
    if call.mechanism is None:
        return None
    tensors: list[Any] = []
    layout = flatten(release[0] if call.quantile_share else release, tensors)
    # A fingerprint ignores the order of a dict's keys, which the layout's tuples of keys keep.
    keys = [node[1] for node in nodes(layout) if node[0] == "dict"]
    return fingerprint((keys, unflatten(layout, map(torch.zeros_like, tensors))))


def _train_seeds(
    experiments: Sequence[Experiment], hooks: list[list[dict[str, Any]]], first_seed_last: bool = False
) -> list[list[Trial]]:
    """`train`, with a `tap` or `rewrite` of its own for each seed."""
    runs = [
        [dataclasses.replace(e, seeds=[seed], **hook) for seed, hook in zip(e.seeds, own, strict=True)]
        for e, own in zip(experiments, hooks, strict=True)
    ]
    trials: dict[Experiment, list[Trial]] = {}
    for seeds in (slice(1, None), slice(1)) if first_seed_last else (slice(None),):
        stage = [run for own in runs for run in own[seeds]]
        trials.update(zip(stage, train(stage), strict=True))
    return [[trials[run][0] for run in own] for own in runs]


def _predictions(trial: Trial) -> NDArray[np.int64]:
    return np.concatenate(list(trial.predictions.values()), axis=1)


def _difference(recording: Recording, tapes: list[_Tape], trials: list[Trial]) -> str | None:
    for tape, recorded, trial in zip(tapes, recording.predictions, trials, strict=True):
        if not tape.ended:
            return "it made fewer calls"
        changed = float((_predictions(trial)[-1] != recorded[-1]).mean())
        if trial.ledger.scored_at_clients:
            if changed > ROUNDING_SHARE:
                return "the predictions changed at a client that kept its own records"
        elif changed:
            return "its predictions changed"
    return None
