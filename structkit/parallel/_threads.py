"""The threading model: serial nogil tasks on a pool that lives for one call, with BLAS at one thread."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, Self, TypeVar

import joblib

from . import _blas_limit
from ._progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# The OpenBLAS in NumPy's and SciPy's wheels is built for this many callers.
MAX_THREADS = 64


class _ThreadState(threading.local):
    scope: "threads | None" = None


_state = _ThreadState()


@cache
def _cores() -> int:
    cores = joblib.cpu_count()
    if cores == 1 < (os.cpu_count() or 1) and os.environ.get("OMP_PROC_BIND", "false").lower() != "false":
        warnings.warn(
            "OMP_PROC_BIND has pinned this process to one core, so structkit uses one. Unset it to use more.",
            stacklevel=2,
        )
    return cores


def thread_count(n_jobs: int | None = None) -> int:
    """``n_jobs`` (-1 is all cores), else the enclosing scope's count, ``OMP_NUM_THREADS`` or all cores."""
    if n_jobs is None:
        if _state.scope is not None:
            return _state.scope.count
        setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        count = int(setting) if setting.isdecimal() and int(setting) else _cores()
    elif not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
    else:
        count = int(n_jobs) if n_jobs > 0 else _cores() + 1 + int(n_jobs)
    return max(1, min(count, MAX_THREADS))


class threads:
    """The scope of one public call: ``with threads(n_jobs): ...``.

    The outermost scope sets the thread count, holds BLAS at one thread and owns the pool, which starts on
    first use. An inner scope can only lower the count.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self.count = thread_count(n_jobs)
        self._pool: ThreadPoolExecutor | None = None
        self._blas_before: list[int] = []

    def __enter__(self) -> Self:
        self._outer = _state.scope
        if self._outer is None:
            self._blas_before = _blas_limit.acquire(1)
        else:
            self.count = min(self.count, self._outer.count)
        _state.scope = self
        return self

    def __exit__(self, *error: object) -> None:
        _state.scope = self._outer
        try:
            if self._pool is not None:
                self._pool.shutdown(cancel_futures=True)
        finally:
            if self._outer is None:
                _blas_limit.release(1, self._blas_before)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> "Future[Result]":
        """Queue a call. Calls start in the order of submission."""
        owner = self
        while owner._outer is not None and owner._outer.count == self.count:
            owner = owner._outer
        if owner._pool is None:
            owner._pool = ThreadPoolExecutor(self.count, "structkit", initializer=_start_worker)
        return owner._pool.submit(function, *arguments)


def _start_worker() -> None:
    # A worker lives in a one-thread scope, so that a nested call runs inline.
    scope = _state.scope = threads(1)
    scope._outer = None
    _blas_limit.limit_this_thread(1)


def _forget_scope() -> None:
    # A forked child has none of its parent's workers.
    _state.scope = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_scope)


@contextmanager
def threaded_blas(worthwhile: bool = True) -> Iterator[None]:
    """Give the scope's threads to BLAS, for one large library call outside the pool."""
    with threads() as scope:
        if scope.count == 1 or not worthwhile:
            yield
            return
        before = _blas_limit.acquire(scope.count)
        _blas_limit.release(1, [scope.count] * len(before))
        try:
            yield
        finally:
            _blas_limit.acquire(1)
            _blas_limit.release(scope.count, before)


def run(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    after: Callable[[Item], Iterable[Item]] | None = None,
    consume: Callable[[Result], object] | None = None,
    label: str | None = None,
) -> list[Result]:
    """Call ``function`` on each item, on the scope's threads, and return the results in order.

    ``after(item)`` names earlier items that must finish first. ``consume`` takes each result, in order and on
    the calling thread, in place of the returned list. ``label`` titles a progress bar.
    """
    results: list[Result] = []
    consume = consume or results.append
    if len(items) == 1 and _state.scope is not None:
        consume(function(items[0]))
        return results
    with threads() as scope:
        serial = scope.count == 1 or len(items) == 1
        stream = map(function, items) if serial else _pooled(scope, function, items, after)
        for result in stream if label is None else progress(stream, len(items), label):
            consume(result)
    return results


def _pooled(
    scope: threads,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    after: Callable[[Item], Iterable[Item]] | None,
) -> Iterator[Result]:
    def wait_then_call(item: Item, prerequisites: list[Future[Result]]) -> Result:
        for future in prerequisites:
            future.result()
        return function(item)

    # A short queue bounds the results held in memory and the work left to do after Ctrl-C.
    queue: deque[Future[Result]] = deque()
    submitted: dict[Item, Future[Result]] = {}
    try:
        for item in items:
            if after is None:
                queue.append(scope.submit(function, item))
            else:
                submitted[item] = scope.submit(wait_then_call, item, [submitted[key] for key in after(item)])
                queue.append(submitted[item])
            if len(queue) >= 3 * scope.count:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        for future in queue:
            future.cancel()
