import os
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from rca_fab_bench import BenchError, MethodError
from rca_fab_bench.harness import workers
from rca_fab_bench.harness.workers import completed


def pids(jobs, **where):
    return dict(completed(lambda seconds: time.sleep(seconds) or os.getpid(), jobs, **where))


@pytest.mark.parametrize("count", [None, 1, np.int64(2)])
def test_each_job_comes_back_once_under_its_position(count):
    offset = 3
    assert sorted(completed(lambda x: x * x + offset, range(20), workers=count)) == [
        (x, x * x + offset) for x in range(20)
    ]
    assert list(completed(abs, [], workers=count)) == []


def test_small_work_a_single_job_and_one_worker_stay_in_this_process():
    for jobs, count in [([0] * 500, None), ([0], 4), ([0, 0], 1)]:
        assert set(pids(jobs, workers=count).values()) == {os.getpid()}


def test_long_work_moves_to_other_processes(monkeypatch):
    monkeypatch.setattr(workers, "SECONDS_WORTH_PROCESSES", 0.01)
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    found = pids([0.02] * 6)
    assert sorted(found) == list(range(6))
    assert found[0] == os.getpid() != found[5]
    assert set(pids([0.02] * 6, job_gigabytes=3).values()) == {os.getpid()}
    cannot_travel = [threading.Lock()] * 6
    assert len(list(completed(lambda _: time.sleep(0.02), cannot_travel))) == 6


def test_a_killed_process_loses_nothing(tmp_path):
    def job(x):
        if x == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            psutil.Process().kill()
        return -x

    assert sorted(completed(job, range(12), workers=2)) == [(x, -x) for x in range(12)]
    assert (tmp_path / "died").exists()


def test_a_job_that_always_kills_its_process_ends_with_a_message():
    with pytest.raises(BenchError, match="died 3 times"):
        list(completed(lambda _: os._exit(1), range(2), workers=2))


def test_an_error_keeps_its_type_and_message():
    def job(x):
        raise MethodError("mine.py:3: no good")

    with pytest.raises(MethodError) as raised:
        list(completed(job, range(3), workers=2))
    assert str(raised.value) == "mine.py:3: no good"


def test_work_that_cannot_travel_says_so():
    with pytest.raises(BenchError, match="Use one worker"):
        list(completed(str, [threading.Lock()] * 2, workers=2))


def test_a_script_needs_no_main_guard_and_workers_print_to_stderr(tmp_path):
    (tmp_path / "script.py").write_text(
        "from rca_fab_bench.harness.workers import completed\n"
        "def double(x):\n    print('chatter')\n    return 2 * x\n"
        "print(sorted(completed(double, [1, 2], workers=2)))\n"
    )
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True
    )
    assert done.stdout == "[(0, 2), (1, 4)]\n"
    assert done.stderr.count("chatter") == 2


def test_workers_end_with_a_killed_parent_even_where_getppid_never_changes(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.getppid = lambda pid=os.getppid(): pid")
    code = (
        "import os, time; from rca_fab_bench.harness.workers import completed\n"
        "list(completed(lambda _: os.write(1, b'started\\n') and time.sleep(90), range(2), workers=2))"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    parent = subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": path}
    )
    assert [parent.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
    parent.kill()
    assert parent.communicate(timeout=60)[0] == b""  # The pipe closes when the last worker has ended.


def test_a_worker_of_another_copy_refuses_the_job(monkeypatch):
    monkeypatch.setattr(workers, "package_digest", lambda: "another copy")
    with pytest.raises(BenchError, match="differs from the one that sent"):
        pids([0, 0], workers=2)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:  # bound but not listening, so that nothing else can answer there
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(BenchError, match=f"Cannot reach a Dask scheduler at '{address}'"):
            pids([0], scheduler=address)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"workers": 1.5}, "workers must be"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "either"),
        ({"scheduler": " "}, "empty"),
    ],
)
def test_bad_input_is_refused(where, message):
    with pytest.raises(BenchError, match=message):
        pids([0], **where)
