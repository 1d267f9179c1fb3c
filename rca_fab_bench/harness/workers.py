"""Independent jobs, run in this process, in local processes or on a Dask cluster."""

import concurrent.futures
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import cloudpickle

from rca_fab_bench import __version__
from rca_fab_bench.errors import BenchError, import_extra

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

# A new process spends seconds on importing torch, so less work than this is done sooner without one.
SECONDS_WORTH_PROCESSES = 8.0
# Each process holds its own torch and data, so taking every core of a large machine could exhaust its memory.
MOST_DEFAULT_WORKERS = 8
MOST_DEATHS = 3
CONNECT_SECONDS = 5

# Runs seed the process's global generators, so the threads of one Dask worker must take turns.
_one_at_a_time = threading.Lock()


def completed(
    function: Callable[[Job], Outcome],
    jobs: Iterable[Job],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[tuple[int, Outcome]]:
    """`(position, function(job))` for each job, as it finishes. The first error stops the rest and is raised.

    By default jobs run here until it is clear that starting processes will pay. `workers` fixes the number
    of processes, and with 1 everything runs here. `scheduler` is the address of a Dask cluster to use instead.
    The job of a worker that dies is run again, so `function` must be safe to repeat.
    """
    check_workers(workers, scheduler)
    waiting = dict(enumerate(jobs))
    if scheduler is not None:
        return _on_cluster(function, waiting, scheduler)
    return _on_this_machine(function, waiting, workers)


def check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise BenchError("Give either a number of workers or a scheduler, whose cluster has its own workers.")
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise BenchError(f"workers must be a whole number from 1 up, not {workers!r}.")


def _on_this_machine(
    function: Callable[[Job], Outcome], waiting: dict[int, Job], workers: int | None
) -> Iterator[tuple[int, Outcome]]:
    spent = 0.0
    for position in list(waiting):
        # Jobs may grow, so time already spent counts as evidence too. The first job pays for imports.
        expected = spent * max(1, len(waiting) / (position + 1))
        if workers is None and expected > SECONDS_WORTH_PROCESSES and (position > 1 or spent > 2):
            import loky

            workers = min(loky.cpu_count(), MOST_DEFAULT_WORKERS)
        if min(workers or 1, len(waiting)) > 1:
            yield from _in_processes(_packed(function, waiting), workers or 1)
            return
        start = time.perf_counter()
        outcome = function(waiting.pop(position))
        spent += time.perf_counter() - start
        yield position, outcome


def _in_processes(waiting: dict[int, bytes], workers: int) -> Iterator[tuple[int, Any]]:
    import loky

    deaths = 0
    while waiting:
        pool = loky.ProcessPoolExecutor(
            min(workers, len(waiting)),
            initializer=_start_process,
            initargs=(os.getpid(),),
            env=dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
        )
        try:
            futures = {pool.submit(_carry_out, job, __version__): place for place, job in waiting.items()}
            for future in concurrent.futures.as_completed(futures):
                position, outcome = futures.pop(future), future.result()
                del waiting[position]
                deaths = 0
                yield position, pickle.loads(outcome)
        except loky.BrokenProcessPool as error:
            deaths += 1
            if deaths == MOST_DEATHS:
                raise BenchError(
                    f"A worker process died {MOST_DEATHS} times in a row. "
                    "If it ran out of memory, ask for fewer workers."
                ) from error
        finally:
            pool.shutdown(kill_workers=True)


def _start_process(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends its workers.
    sys.stdout = sys.stderr  # A method's own printing is progress, not output.
    sys.path.append(os.getcwd())  # where `module:Name` is also looked for
    threading.Thread(target=end_with_parent, daemon=True).start()


def _on_cluster(
    function: Callable[[Job], Outcome], waiting: dict[int, Job], address: str
) -> Iterator[tuple[int, Outcome]]:
    if not address.strip():
        raise BenchError("The scheduler's address is empty. It looks like tcp://HOST:8786.")
    if not waiting:
        return
    distributed = import_extra("distributed", "dask")

    # A nested function travels by value, so the scheduler does not need this package.
    def rca_fab_bench_job(job: bytes, version: str) -> bytes:
        from rca_fab_bench.harness.workers import _carry_out

        return _carry_out(job, version)

    jobs = _packed(function, waiting)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BenchError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        if not client.nthreads():
            print(f"The scheduler at {address} has no workers yet. Waiting for one.", file=sys.stderr)
        submitted = client.map(rca_fab_bench_job, list(jobs.values()), version=__version__, pure=False)
        positions = {future.key: position for future, position in zip(submitted, jobs, strict=True)}
        for future in distributed.as_completed(submitted, loop=client.loop):
            try:
                outcome = future.result()
            except distributed.KilledWorker as error:
                raise BenchError(
                    "Every Dask worker that took one of the jobs died. Is their memory limit too low?"
                ) from error
            except concurrent.futures.CancelledError as error:
                raise BenchError(f"The Dask scheduler at {address!r} went away or dropped a job.") from error
            except ImportError as error:
                raise BenchError(f"A Dask worker lacks a package that the job needs: {error}") from error
            future.release()
            yield positions[future.key], pickle.loads(outcome)


def _packed(function: Callable[[Job], Any], waiting: dict[int, Job]) -> dict[int, bytes]:
    """Jobs as bytes. One that then fails to load is an error in that job, and not a broken worker."""
    try:
        return {position: cloudpickle.dumps((function, job)) for position, job in waiting.items()}
    except (pickle.PicklingError, TypeError) as error:
        raise BenchError(f"The work cannot be sent to another process ({error}). Use one worker.") from error


def _carry_out(packed: bytes, version: str) -> bytes:
    if version != __version__:
        raise BenchError(f"A worker has rca_fab_bench {__version__}, but the job comes from {version}.")
    with _one_at_a_time:
        function, job = pickle.loads(packed)
        return cloudpickle.dumps(function(job))
