"""Training a grid's cells in batches, and keeping each result so that no finished cell is trained twice."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from rca_fab_bench.errors import MethodError, require_memory
from rca_fab_bench.files import OutputFolder
from rca_fab_bench.harness.evaluation import evaluate
from rca_fab_bench.harness.sweep.grid import Cell
from rca_fab_bench.harness.trials import MOST_RUNS, Experiment
from rca_fab_bench.harness.workers import PROCESS_GIGABYTES, completed
from rca_fab_bench.results.model import Result
from rca_fab_bench.results.stored import read_results
from rca_fab_bench.tasks.registry import find_config, load_task
from rca_fab_bench.tasks.validation import scored_on

# A job is what a kill can lose and what one worker takes. Larger ones batch better, up to about these sizes.
FEWEST_JOB_RUNS = 32
MOST_JOB_CLIENT_RUNS = 10_000
MOST_JOB_CLIENTS = 300
GIGABYTES_A_RECORD = (
    1.3e-6  # its text and vocabulary features, and its share of a site's state, over five seeds
)

# Consecutive jobs often share a draw, and a large one takes seconds to generate and featurize.
_load_task = functools.lru_cache(maxsize=1)(load_task)


def stored(cells: Sequence[Cell], folder: OutputFolder) -> dict[Cell, Result]:
    """The results that `folder` holds for these cells. A damaged file is set aside, and counts as missing."""
    results = {}
    for cell in cells:
        try:
            [results[cell]] = read_results(folder.path / f"{cell.key}.json")
        except FileNotFoundError:
            pass
        except ValueError:
            folder.set_aside(f"{cell.key}.json")
    return results


def train_cells(
    cells: Sequence[Cell], folder: OutputFolder, workers: int | None = None, scheduler: str | None = None
) -> Iterator[tuple[Cell, Result | MethodError]]:
    """Train cells and store each in `folder` as it finishes. One whose method fails does not stop the others."""
    folder.check([f"{cell.key}.json" for cell in cells])
    sizes = {config: find_config(config).sizes for config in {cell.config for cell in cells}}
    jobs = list(_jobs(cells, {config: len(each) for config, each in sizes.items()}))
    if jobs and scheduler is None:  # or the refusal would come late, with the largest rosters
        widths = {(cell.config, cell.featurizer.width) for cell in cells if not cell.featurizer.sparse}
        size = max((4 * sum(sizes[config]) * width for config, width in widths), default=0)
        size += min(workers or 1, len(jobs)) * int(PROCESS_GIGABYTES * 1e9)
        require_memory(size, "This sweep", "Use fewer clients, narrower features or fewer workers.")
    gigabytes = max(map(sum, sizes.values()), default=0) * GIGABYTES_A_RECORD
    finished = completed(_train, jobs, workers=workers, scheduler=scheduler, job_gigabytes=gigabytes)
    try:
        for position, outcomes in finished:
            done = list(zip(jobs[position], outcomes, strict=True))
            files = {f"{c.key}.json": out.to_json().encode() for c, out in done if isinstance(out, Result)}
            folder.write(files)
            yield from done
    finally:
        _load_task.cache_clear()


def _jobs(cells: Sequence[Cell], rosters: dict[str, int]) -> Iterator[list[Cell]]:
    """Cells of one method that share their data, or small draws. The smallest rosters come first."""
    most_runs = min(MOST_RUNS, max(FEWEST_JOB_RUNS, sum(cell.seeds for cell in cells) // 16))

    # Draws of one size are dealt into blocks, each of which is all the data that a job may hold.
    places = {config: place for place, config in enumerate(sorted(rosters, key=lambda c: (rosters[c], c)))}

    def kind(cell: Cell) -> tuple[int, str, int, str]:
        clients = rosters[cell.config]
        block = places[cell.config] // max(1, MOST_JOB_CLIENTS // clients)
        return clients, cell.featurizer.name, block, cell.label

    for (clients, *_), group in itertools.groupby(sorted(cells, key=kind), kind):
        alike = sorted(group, key=lambda cell: cell.config)
        size = max(1, min(most_runs, MOST_JOB_CLIENT_RUNS // clients) // alike[0].seeds)
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _train(cells: list[Cell]) -> list[Result | MethodError]:
    task = functools.cache(lambda config, validation: scored_on(_load_task(config), validation))
    runs = [
        Experiment(
            c.method,
            task(c.config, c.validation),
            c.params,
            c.featurizer,
            range(c.seeds),
            c.device,
            validation=c.validation,
        )
        for c in cells
    ]
    return _outcomes(runs)


def _outcomes(experiments: list[Experiment]) -> list[Result | MethodError]:
    try:
        return list(evaluate(experiments))
    except MethodError as error:
        if len(experiments) == 1:
            return [MethodError(str(error))]  # without its traceback, which would hold on to the data
    # One failure ends its whole batch, so the cells go again one by one.
    return [outcome for experiment in experiments for outcome in _outcomes([experiment])]
