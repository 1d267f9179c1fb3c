"""The replay check, for the leaks that copying cannot stop: through files, and through state in installed packages.

A run is repeated in a fresh process on other records, while its server is given the recorded releases.
If anything that the server does changes, it got at the records in another way.
"""

import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rca_fab_bench import randomness
from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.ledger import Ledger
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.harness.replay.fresh_process import FreshProcess
from rca_fab_bench.harness.replay.tapes import Divergence, Tapes
from rca_fab_bench.harness.trials import Experiment, Trial, train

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
    """`predictions` has, by seed, those of the last model. `local` says that this is the last client's own."""

    experiment: Experiment
    stem: Path
    predictions: dict[int, NDArray[np.int64]]
    local: bool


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
            index: _Recording(experiments[index], stems[index], _predictions(own), joined.scored_at_clients)
            for index, own in enumerate(trials)
            # A centralized result claims nothing that a leak could break.
            if (joined := Ledger.joined(trial.ledger for trial in own)).track != "centralized"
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


def decoys(roster: Roster, seed: int, keep_last_client: bool = False) -> Roster:
    """As many records, made up of parts of the true ones. The rarest class is the commonest, which is absent."""
    count, classes = len(roster.texts), len(roster.facts.label_names)
    end = roster.starts[-2] if keep_last_client else count
    first, second, third = randomness.uniform(randomness.bits(randomness.key("decoys", seed), 3), end)
    rows, others = (np.r_[(each * count).astype(np.int64), end:count] for each in (first, second))
    urn = np.repeat(np.argsort(-np.bincount(roster.y, minlength=classes), kind="stable"), np.arange(classes))
    words = [(roster.texts[row], roster.texts[other]) for row, other in zip(rows, others, strict=True)]
    texts = [one[: len(one) // 2] + another[len(another) // 2 :] for one, another in words]
    return Roster(
        roster.facts, texts, roster.x[rows], np.r_[urn[(third * len(urn)).astype(np.int64)], roster.y[end:]]
    )


def _on_decoys(recording: _Recording) -> _Recording:
    """A client's own model may depend on its own records, so one client keeps them. The seeds run backwards."""
    disguise = _LAST_KEPT if recording.local else decoys
    experiment = replace(recording.experiment, disguise=disguise, seeds=recording.experiment.seeds[::-1])
    return replace(recording, experiment=experiment)


_LAST_KEPT = functools.partial(decoys, keep_last_client=True)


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


def _predictions(trials: Sequence[Trial]) -> dict[int, NDArray[np.int64]]:
    return {trial.seed: np.concatenate([rows[-1] for rows in trial.predictions.values()]) for trial in trials}


def _difference(recording: _Recording, tapes: Tapes, trials: list[Trial]) -> str | None:
    for seed, predicted in _predictions(trials).items():
        if not tapes.ended(seed):
            return "it made fewer calls"
        if (predicted != recording.predictions[seed]).mean() > (ROUNDING_SHARE if recording.local else 0):
            return "its predictions changed" + (
                " at a client that kept its own records" if recording.local else ""
            )
    return None
