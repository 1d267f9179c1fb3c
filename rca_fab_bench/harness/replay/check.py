"""The replay check, for the leaks that copying cannot stop: through files, and through state in installed packages.

A run is repeated in a fresh process on other records, while its server is given the recorded releases.
If anything that the server does changes, it got at the records in another way.
"""

import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rca_fab_bench import randomness
from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.replay.fresh_process import FreshProcess
from rca_fab_bench.harness.replay.tapes import Divergence, Tapes
from rca_fab_bench.harness.trials import Experiment, Trial, Witness, train

# A client that trains until its loss is low may never end on other records.
SPARE_SECONDS = 120
MOST_SLOWDOWN = 10
# A client's own training is not replayed from the tape, so float32 rounding may move a few of its predictions.
ROUNDING_SHARE = 0.02

_LEAK = (
    "Replay found a leak. With the recorded releases but other client records, {}. With the same records "
    "nothing changed, so data leaked around the ledger, such as through a file or an installed package's state. "
    "All that the server learns must be the return value of a call to `fed`, and nothing, such as a saved "
    "model, may pass from one seed's run to another's."
)
_UNREPEATABLE = (
    "Replay cannot check this method, because it is not deterministic or needs more than its own code. In a "
    "fresh process and an empty folder, with the same records and releases, {}. Look for an unseeded generator "
    "(use fed.normal or fed.uniform), the clock, the order of a set, or a file that it reads."
)


@dataclass(frozen=True)
class _Recording:
    """`witnesses` has each trial's, by seed."""

    experiment: Experiment
    stem: Path
    witnesses: dict[int, Witness | None]


def train_and_replay(
    experiments: Sequence[Experiment], process: FreshProcess
) -> tuple[list[list[Trial]], dict[int, str]]:
    """Each experiment's trials, and by position why replay refuses those that it does. This uses up `process`."""
    with tempfile.TemporaryDirectory(prefix="rca-fab-bench-") as folder:
        start, stems = time.perf_counter(), [Path(folder, str(index)) for index in range(len(experiments))]
        trials = train(
            [replace(each, tap=Tapes(stem).record) for each, stem in zip(experiments, stems, strict=True)]
        )
        seconds = SPARE_SECONDS + MOST_SLOWDOWN * (time.perf_counter() - start)
        recordings = {
            index: _Recording(experiments[index], stems[index], {trial.seed: trial.witness for trial in own})
            for index, own in enumerate(trials)
            # A centralized result claims nothing that a leak could break.
            if Ledger.joined(trial.ledger for trial in own).track != "centralized"
        }
        differences = _differences(
            {index: _on_decoys(each) for index, each in recordings.items()}, process, seconds
        )
        if not differences:
            return trials, {}
        with FreshProcess(__name__) as control:
            again = _differences({index: recordings[index] for index in differences}, control, seconds)
    return trials, {
        index: _UNREPEATABLE.format(again[index]) if index in again else _LEAK.format(difference)
        for index, difference in differences.items()
    }


def decoys(roster: Roster, seed: int, kept: Mapping[int, int] | None = None) -> Roster:
    """As many records, made up of parts of the true ones. The rarest class is the commonest, which is absent.

    `kept` names, by seed, a client that keeps its true records.
    """
    count, classes = len(roster.texts), len(roster.facts.label_names)
    first, second, third = randomness.uniform(randomness.bits(randomness.key("decoys", seed), 3), count)
    rows, others = ((each * count).astype(np.int64) for each in (first, second))
    urn = np.repeat(np.argsort(-np.bincount(roster.y, minlength=classes), kind="stable"), np.arange(classes))
    labels = urn[(third * len(urn)).astype(np.int64)]
    if kept and seed in kept:
        own = roster.rows(kept[seed])
        rows[own] = others[own] = np.arange(count)[own]
        labels[own] = roster.y[own]
    words = [(roster.texts[row], roster.texts[other]) for row, other in zip(rows, others, strict=True)]
    texts = [one[: len(one) // 2] + another[len(another) // 2 :] for one, another in words]
    return Roster(roster.facts, texts, roster.x[rows], labels)


def _on_decoys(recording: _Recording) -> _Recording:
    """A client's own model may depend on its own records, so one client keeps them. The seeds run backwards."""
    kept = [(seed, each.site) for seed, each in recording.witnesses.items() if each and each.site is not None]
    disguise = _decoys_keeping(tuple(kept))
    experiment = replace(recording.experiment, disguise=disguise, seeds=recording.experiment.seeds[::-1])
    return replace(recording, experiment=experiment)


@functools.cache
def _decoys_keeping(kept: tuple[tuple[int, int], ...]) -> Callable[[Roster, int], Roster]:
    """Runs share their decoys' features only if they have the very same disguise."""
    return functools.partial(decoys, kept=dict(kept))


def _differences(recordings: dict[int, _Recording], process: FreshProcess, seconds: float) -> dict[int, str]:
    if not recordings:
        return {}
    try:
        found = process.call(_play, list(recordings.values()), seconds)
    except subprocess.TimeoutExpired:
        raise BenchError(
            f"Replay did not end within {seconds:.0f} seconds. A method must end on any records, "
            "so give a limit to each loop that waits for a low loss."
        ) from None
    return {index: difference for index, difference in zip(recordings, found, strict=True) if difference}


def _play(recordings: Sequence[_Recording]) -> list[str | None]:
    """Rerun each experiment with the releases on its tapes. Returns what first differed, if anything."""
    tapes = [Tapes(each.stem) for each in recordings]
    os.chdir(tempfile.mkdtemp())  # without the files of an earlier try
    try:
        trials = train(
            [replace(each.experiment, tap=own.play) for each, own in zip(recordings, tapes, strict=True)]
        )
    except (BenchError, Divergence) as error:
        if len(recordings) == 1:
            return [str(error) if isinstance(error, Divergence) else f"it failed at {error}"]
        return [_play([each])[0] for each in recordings]
    return list(map(_difference, recordings, tapes, trials))


def _difference(recording: _Recording, tapes: Tapes, trials: list[Trial]) -> str | None:
    for trial in trials:
        if not tapes.ended(trial.seed):
            return "it made fewer calls"
        recorded, found = recording.witnesses[trial.seed], trial.witness
        if not (recorded and found) or (found.site, len(found.predictions)) != (
            recorded.site,
            len(recorded.predictions),
        ):
            return "it returned another kind of model"
        local = found.site is not None
        if (found.predictions != recorded.predictions).mean() > (ROUNDING_SHARE if local else 0):
            return "its predictions changed" + (" at a client that kept its own records" if local else "")
    return None
