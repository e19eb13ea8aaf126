import io
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

import structkit
from structkit._backend import _memory
from structkit.parallel import Rows, _progress, _threads, _workers, run, thread_count, threads
from structkit.regressors import KernelRidge


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def fit_and_predict(seed=0):
    X = np.random.default_rng(seed).normal(size=(600, 3))
    return KernelRidge(n_jobs=2).fit(X, np.sin(X)).predict(X)


def test_rows_map_sum_and_take(rng):
    A, b = rng.normal(size=(50, 3)), rng.normal(size=50)
    rows = Rows(A, None, b)
    with threads(3):
        assert_array_equal(rows.map(lambda A, _, b: A * b[:, None], 7), A * b[:, None])
        total, count = rows.sum(lambda A, _, b: (b @ A, len(b)), 7)
    with threads(1):
        assert_array_equal(rows.sum(lambda A, _, b: (b @ A,), 7)[0], total)
    assert count == 50
    assert_array_equal(rows.take(np.array([4, 2]))[2], b[[4, 2]])


def test_the_thread_count(monkeypatch):
    monkeypatch.setattr(_threads, "_cores", lambda: 128)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (thread_count(), thread_count(-1), thread_count(-120), thread_count(3)) == (64, 64, 9, 3)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert thread_count() == 5
    with threads(2), threads(9):
        assert thread_count() == 2
        assert run(lambda _: thread_count(), range(4)) == [1] * 4


def test_blas_is_limited_inside_and_restored_after_overlapping_calls():
    before = blas_threads()
    with threads(2):
        assert set(blas_threads()) == {1}
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit_and_predict, [0] * 8))
    assert_array_equal(results, [fit_and_predict()] * 8)
    assert blas_threads() == before


def worker_threads():
    return [thread for thread in threading.enumerate() if thread.name == "structkit"]


def test_idle_workers_end_and_hold_nothing_of_a_call(monkeypatch):
    monkeypatch.setattr(_workers, "_IDLE_SECONDS", 0.05)
    _workers.workers.end_idle()
    held, both_started = np.ones(3), threading.Barrier(2, timeout=30)
    watcher = weakref.ref(held)
    with threads(2):
        run(lambda _, held=held: both_started.wait(), range(2))
    del held
    assert watcher() is None
    for worker in worker_threads():
        worker.join(30)
    assert not worker_threads()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_tasks_keep_their_order_their_lead_and_the_thread_count(count, rng):
    pauses, running, finished, taken = rng.uniform(0, 5e-4, 200), set(), [], []
    earlier = [rng.integers(item, size=2).tolist() if item else [] for item in range(200)]

    def task(item):
        running.add(item)
        assert len(running) <= count
        assert set(earlier[item]) <= set(finished)
        assert item <= len(taken) + 3 * count
        time.sleep(pauses[item])
        finished.append(item)
        running.remove(item)
        return item

    with threads(count):
        run(task, range(200), after=earlier.__getitem__, consume=taken.append)
    assert taken == list(range(200))


def test_the_first_error_in_order_is_raised_and_no_task_outlives_it():
    running = set()

    def task(item):
        running.add(item)
        time.sleep(0.05 if item == 1 else 0.001)
        running.remove(item)
        if item:
            raise ValueError(f"row {item}")

    with pytest.raises(ValueError, match="row 1"), threads(4):
        run(task, range(50))
    assert not running
    with pytest.raises(ZeroDivisionError), threads(4):
        run(task, range(2), consume=lambda _: 1 / 0)
    assert not running


def test_an_error_cancels_the_remaining_tasks():
    started = []

    def task(item):
        started.append(item)
        time.sleep(0.001)
        return 1 / item

    with pytest.raises(ZeroDivisionError), threads(2):
        run(task, range(1000), after=lambda item: range(item)[-1:])
    assert len(started) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fit_after_fork():
    expected = fit_and_predict()
    with threads(2):
        run(abs, range(4))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply_async(fit_and_predict).get(60), expected)


def test_a_fit_inside_a_parallel_grid_search(problem):
    searches = [GridSearchCV(KernelRidge(), {"reg": [1e-3, 1]}, n_jobs=n).fit(*problem[:2]) for n in (1, 2)]
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))


def test_a_damaged_jit_cache_is_ignored(tmp_path):
    script = (
        "from structkit._backend._array import decay_inplace as f; import numpy; assert f(numpy.zeros(1), 1.0) == 1"
    )
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)})
        indexes = list(tmp_path.rglob("*.nbi"))
        assert indexes
        for index in indexes:
            index.write_bytes(b"")


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_but_not_in_a_log(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_progress, "_DELAY_SECONDS", 0)
    run(abs, range(3), label="Working")
    with _progress.ticker("Tuning") as tick:
        tick()
    assert ["Working" in stream.getvalue(), "Tuning" in stream.getvalue()] == [terminal] * 2


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon 200\nshmem 100"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss 200\ntotal_shmem 100"),
    ],
)
def test_a_parent_cgroups_memory_limit_counts(tmp_path, membership, folder, limit, used):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{membership}\n")
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / "memory.max").write_text("max\n")
    (tmp_path / folder / limit).write_text("1000\n")
    (tmp_path / folder / "memory.stat").write_text(f"{used}\nfile 500\n")
    assert _memory._cgroup_room(tmp_path / "cgroup", tmp_path) == [700]


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_limit_on_the_process_counts(monkeypatch, name):
    import resource

    monkeypatch.setattr(resource, "getrlimit", lambda kind: (10**6 if kind == getattr(resource, name) else -1, -1))
    assert _memory.available_bytes() < 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_limits_the_threads():
    script = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import structkit.parallel as p"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    subprocess.run([sys.executable, "-c", f"{script}; assert p.thread_count() == 1"], check=True, env=environment)


def test_kernels_compile_with_nowhere_to_cache(tmp_path):
    """Files in place of the cache folders block even root, as a read-only install without a home does."""
    package = shutil.copytree(structkit.__path__[0], tmp_path / "structkit", ignore=lambda *_: ["__pycache__"])
    (package / "_jit" / "__pycache__").touch()
    (tmp_path / "home").touch()
    script = (
        "from structkit._backend._array import decay_inplace as f; import numpy; assert f(numpy.zeros(1), 1.0) == 1"
    )
    environment = {"HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=environment)
    assert not list(tmp_path.rglob("*.nbi"))


def test_an_interrupt_ends_a_helpers_long_task_at_its_next_step():
    both_started, steps = threading.Barrier(2, timeout=30), []

    def task(_):
        both_started.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        for _ in range(3000):
            steps.extend(run(time.sleep, [0.01]))

    with pytest.raises(KeyboardInterrupt), threads(2):
        run(task, range(2))
    assert len(steps) < 3000


INTERRUPTED = """
import signal, numpy as np
from structkit.parallel import run, threads
signal.signal(signal.SIGALRM, signal.default_int_handler)
for delay in np.random.default_rng(0).uniform(1e-5, 1e-3, 1500):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        for _ in range(1000):  # Python drops an interrupt that strikes a finaliser
            with threads(3):
                run(abs, range(9), after=lambda item: range(item)[-2:-1], consume=abs)
    except KeyboardInterrupt:
        pass
assert run(abs, range(9)) == list(range(9))
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_an_interrupt_at_any_moment_leaves_no_deadlock():
    subprocess.run([sys.executable, "-c", INTERRUPTED], check=True, timeout=100, stderr=subprocess.DEVNULL)


FORKED_WHILE_COMPILING = """
import os, signal, threading, time, numpy as np
from structkit import _jit
from structkit._backend import _array
work = lambda: _array.decay_inplace(np.zeros(1), 1.0)
threading.Thread(target=work).start()
time.sleep(0.1)
if not os.fork():
    signal.alarm(60)
    os._exit(int(work()[0] != 1))
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_compiles(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", FORKED_WHILE_COMPILING], check=True, env=environment)


def test_a_filter_does_not_depend_on_the_thread_count(rng):
    X = rng.normal(size=(450, 3))
    assert_array_equal(*(KernelRidge(filter="landweber", n_jobs=n).fit(X, np.sin(X)).predict(X) for n in (1, 2)))
