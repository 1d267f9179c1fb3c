"""The replay check: all that a server does must follow from the releases that the ledger counted.

A run is repeated in a fresh process on other records, while its server is given the recorded releases.
If anything that the server does changes, it got at the records in another way.
"""

import dataclasses
import functools
import pickle
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import cloudpickle

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.evaluation import summarize, with_random_labels
from rca_fab_bench.harness.replay.decoys import decoy_featurizer, decoy_task
from rca_fab_bench.harness.replay.fresh_process import FreshProcess
from rca_fab_bench.harness.replay.tapes import Recording, play, record
from rca_fab_bench.harness.trials import Experiment
from rca_fab_bench.results.model import Result

# A client that trains until its loss is low may never end on other records.
SPARE_SECONDS = 120
MOST_SLOWDOWN = 10

_LEAK = (
    "Replay found a leak. With the recorded releases but other client records, {}. With the same records "
    "nothing changed, so data leaked around the ledger, such as through a closure, a global or a cache. "
    "All that the server learns must be the return value of a call to `fed`, and nothing, such as a global "
    "model, may pass from one seed's run to another's."
)
_UNREPEATABLE = (
    "Replay cannot check this method, because it is not deterministic or needs more than its own file. In a "
    "fresh process and an empty folder, with the same records and releases, {}. Look for an unseeded generator "
    "(use fed.normal or fed.uniform), the clock, the order of a set, or a file that it reads."
)


def evaluate_and_replay(
    experiments: Sequence[Experiment], process: FreshProcess
) -> list[tuple[Result, str | None]]:
    """Each experiment's result, and why replay refuses it, if it does. This uses up `process`."""
    with tempfile.TemporaryDirectory(prefix="rca-fab-bench-") as folder:
        start = time.perf_counter()
        recorded = record(experiments, Path(folder))
        seconds = SPARE_SECONDS + MOST_SLOWDOWN * (time.perf_counter() - start)
        results = [summarize(recording.experiment, trials) for trials, recording in recorded]
        # A centralized result claims nothing that a leak could break.
        recordings = {i: each for i, (_, each) in enumerate(recorded) if results[i].track != "centralized"}
        refusals = _refusals(recordings, process, seconds)
    results = with_random_labels(experiments, results)
    return [(result, refusals.get(index)) for index, result in enumerate(results)]


def _refusals(recordings: dict[int, Recording], process: FreshProcess, seconds: float) -> dict[int, str]:
    differences = _differences(_on_decoys(recordings), process, seconds)
    if not differences:
        return {}
    with FreshProcess(__name__) as control:
        again = _differences({index: recordings[index] for index in differences}, control, seconds)
    return {
        index: _UNREPEATABLE.format(again[index]) if index in again else _LEAK.format(difference)
        for index, difference in differences.items()
    }


def _on_decoys(recordings: dict[int, Recording]) -> dict[int, Recording]:
    tasks, featurizers = functools.cache(decoy_task), functools.cache(decoy_featurizer)
    changed = {}
    for index, recording in recordings.items():
        true = recording.experiment
        # A client's own model may depend on its own records, so one client keeps them.
        task = tasks(true.task, recording.scored_at_clients)
        decoy = dataclasses.replace(true, task=task, featurizer=featurizers(true.featurizer, task, true.task))
        changed[index] = dataclasses.replace(recording, experiment=decoy, first_seed_last=True)
    return changed


def _differences(recordings: dict[int, Recording], process: FreshProcess, seconds: float) -> dict[int, str]:
    if not recordings:
        return {}
    # Those that keep a client's true records are unpacked last, after all the others have been judged.
    stages = [[i for i in recordings if recordings[i].scored_at_clients == last] for last in (False, True)]
    packed = [(stage, cloudpickle.dumps([recordings[i] for i in stage])) for stage in stages if stage]
    try:
        return process.call(_play_stages, packed, seconds)
    except subprocess.TimeoutExpired:
        raise BenchError(
            f"Replay did not end within {seconds:.0f} seconds. A method must end on any records, "
            "so give a limit to each loop that waits for a low loss."
        ) from None


def _play_stages(stages: list[tuple[list[int], bytes]]) -> dict[int, str]:
    found: dict[int, str | None] = {}
    for indices, packed in stages:
        try:
            found.update(zip(indices, play(pickle.loads(packed)), strict=True))
        except BenchError as error:
            found.update(dict.fromkeys(indices, f"it failed to load: {error}"))
    return {index: difference for index, difference in found.items() if difference}
