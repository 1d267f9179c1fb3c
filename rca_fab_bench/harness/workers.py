"""Independent jobs, run in this process, in local processes or on a Dask cluster."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import cloudpickle

from rca_fab_bench.errors import BenchError, import_extra, whole_number
from rca_fab_bench.harness.code_digest import package_digest

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

# A new process spends seconds on importing torch, so less work than this is done sooner without one.
SECONDS_WORTH_PROCESSES = 8.0
# Each process holds its own torch and data, so by default there are no more than fit in this much memory.
DEFAULT_GIGABYTES = 4.0
PROCESS_GIGABYTES = 0.44
MOST_WORKERS = 100_000
MOST_DEATHS = 3
CONNECT_SECONDS = 5
IDLE_SECONDS = 5  # A Dask worker cannot close until its idle children have.

_DIED = f"A worker process died {MOST_DEATHS} times in a row. If it ran out of memory, use fewer workers."


def completed(
    function: Callable[[Job], Outcome],
    jobs: Iterable[Job],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    job_gigabytes: float = 0.0,
) -> Iterator[tuple[int, Outcome]]:
    """`(position, function(job))` for each job, as it finishes. The first error stops the rest and is raised.

    By default jobs run here until it is clear that starting processes will pay, and `job_gigabytes` of data in
    each make those fewer. `workers` fixes their number, and with 1 everything runs here. `scheduler` is the address
    of a Dask cluster to use instead. The job of a worker that dies is run again, so it must be safe to repeat.
    """
    check_workers(workers, scheduler)
    waiting = dict(enumerate(jobs))
    if scheduler is not None:
        return _on_cluster(function, waiting, scheduler)
    if workers is None:
        most = int(DEFAULT_GIGABYTES / (PROCESS_GIGABYTES + job_gigabytes)) - 1
        return _here_until_long(function, waiting, most)
    if min(workers, len(waiting)) > 1:
        return _in_processes(_packed(function, waiting), int(workers))
    return ((position, function(job)) for position, job in waiting.items())


def check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise BenchError("Give either a number of workers or a scheduler, whose cluster has its own workers.")
    if workers is not None:
        whole_number("workers", workers, 1, MOST_WORKERS)


def _here_until_long(
    function: Callable[[Job], Outcome], waiting: dict[int, Job], most_workers: int
) -> Iterator[tuple[int, Outcome]]:
    spent = 0.0
    for position in list(waiting):
        # Jobs may grow, so time already spent counts as evidence too. The first job pays for imports.
        expected = spent * max(1, len(waiting) / (position + 1))
        if most_workers > 1 and expected > SECONDS_WORTH_PROCESSES and (position > 1 or spent > 2):
            import loky

            workers, most_workers, packed = min(loky.cpu_count(), most_workers, len(waiting)), 1, None
            with contextlib.suppress(BenchError):  # Work that cannot travel stays here.
                packed = _packed(function, waiting) if workers > 1 else None
            if packed:
                yield from _in_processes(packed, workers)
                return
        start = time.perf_counter()
        outcome = function(waiting.pop(position))
        spent += time.perf_counter() - start
        yield position, outcome


def _in_processes(waiting: dict[int, bytes], workers: int) -> Iterator[tuple[int, Any]]:
    import loky

    deaths = 0
    while waiting:
        pool = _pool(min(workers, len(waiting)))
        try:
            futures = {pool.submit(_carry_out, job): place for place, job in waiting.items()}
            for future in concurrent.futures.as_completed(futures):
                position, outcome = futures.pop(future), future.result()
                del waiting[position]
                deaths = 0
                yield position, pickle.loads(outcome)
        except loky.BrokenProcessPool as error:
            deaths += 1
            if deaths == MOST_DEATHS:
                raise BenchError(_DIED) from error
        finally:
            pool.shutdown(kill_workers=True)


def _pool(workers: int) -> Any:
    import loky

    return loky.ProcessPoolExecutor(
        workers,
        timeout=IDLE_SECONDS,
        initializer=_start_process,
        initargs=(os.getpid(),),
        env=dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    )


def _start_process(parent: int) -> None:
    def end_with_parent() -> None:
        import psutil

        # On Windows os.getppid() never changes, and may be a launcher's.
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends its workers.
    sys.stdout = sys.stderr  # A method's own printing is progress, not output.
    sys.path.insert(0, os.getcwd())  # where `module:Name` is also looked for
    threading.Thread(target=end_with_parent, daemon=True).start()


def _on_cluster(
    function: Callable[[Job], Outcome], waiting: dict[int, Job], address: str
) -> Iterator[tuple[int, Outcome]]:
    if not address.strip():
        raise BenchError("The scheduler's address is empty. It looks like tcp://HOST:8786.")
    if not waiting:
        return
    distributed = import_extra("distributed", "dask")
    caller = uuid.uuid4().hex

    # A nested function travels by value, so the scheduler does not need this package.
    def rca_fab_bench_job(job: bytes) -> bytes:
        from rca_fab_bench.harness.workers import _beside_dask

        return _beside_dask(job, caller)

    jobs = _packed(function, waiting)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BenchError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        if not client.nthreads():
            print(f"The scheduler at {address} has no workers yet. Waiting for one.", file=sys.stderr)
        submitted = client.map(rca_fab_bench_job, list(jobs.values()), pure=False)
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


def _beside_dask(job: bytes, caller: str) -> bytes:
    """Carry out a job in a child of this Dask worker, whose own threads draw from the generators that a run seeds."""
    import loky

    multiprocessing.current_process().daemon = False  # or it could have no children; ours end with it anyway
    for _ in range(MOST_DEATHS):
        child = _child(caller, threading.get_ident())
        try:
            return child.submit(_carry_out, job).result()
        except loky.BrokenProcessPool:
            _child.cache_clear()
    raise BenchError(_DIED)


@functools.lru_cache(maxsize=256)
def _child(caller: str, thread: int) -> Any:
    """A process for each thread, and new ones for each call of `completed`, as modules may have been edited since."""
    return _pool(1)


def _packed(function: Callable[[Job], Any], waiting: dict[int, Job]) -> dict[int, bytes]:
    """Jobs as bytes. One that then fails to load is an error in that job, and not a broken worker."""
    try:
        return {
            position: cloudpickle.dumps((package_digest(), function, job))
            for position, job in waiting.items()
        }
    except (pickle.PicklingError, TypeError) as error:
        raise BenchError(f"The work cannot be sent to another process ({error}). Use one worker.") from error


def _carry_out(packed: bytes) -> bytes:
    package, function, job = pickle.loads(packed)
    if package != package_digest():
        raise BenchError("A worker's copy of rca_fab_bench differs from the one that sent the job.")
    return cloudpickle.dumps(function(job))
