"""How many threads a call may use. Its tasks are serial and release the GIL, and BLAS is held at one thread."""

import os
import threading
import warnings
from functools import cache
from numbers import Integral
from typing import Any, Self
from weakref import WeakKeyDictionary

import joblib

from . import _blas_limit

# The OpenBLAS in NumPy's and SciPy's wheels is built for this many callers.
MAX_THREADS = 64


class _ThreadState(threading.local):
    #: The thread count of the innermost scope, or 0 outside any.
    count = 0


_state = _ThreadState()
_fitting: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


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
        if _state.count:
            return _state.count
        setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        count = int(setting) if setting.isdecimal() and int(setting) else _cores()
    elif not isinstance(n_jobs, int | Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
    else:
        count = int(n_jobs) if n_jobs > 0 else _cores() + 1 + int(n_jobs)
    return max(1, min(count, MAX_THREADS))


class threads:
    """The scope of one public call: ``with threads(n_jobs): ...``.

    The outermost scope sets the thread count and holds BLAS at one thread. An inner scope can only lower the count.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self.count = thread_count(n_jobs)

    def __enter__(self) -> Self:
        self._outer = _state.count
        if self._outer:
            self.count = min(self.count, self._outer)
        else:
            self._blas_before = _blas_limit.acquire()
        _state.count = self.count
        return self

    def __exit__(self, *error: object) -> None:
        _state.count = self._outer
        if not self._outer:
            _blas_limit.release(self._blas_before)


def fitting_lock(model: Any) -> Any:
    """The lock that makes the fits of one model take turns. It is held beside the model, so copies get their own."""
    return _fitting.setdefault(model, threading.RLock())


def become_worker() -> None:
    """Put this thread in a one-thread scope for good, so that calls nested in its tasks run inline."""
    if not _state.count:
        _state.count = 1
        _blas_limit.limit_this_thread()


def _forget_scope() -> None:
    # A forked child does not hold its parent's limit on BLAS, nor run its fits.
    _state.count = 0
    _fitting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_scope)
