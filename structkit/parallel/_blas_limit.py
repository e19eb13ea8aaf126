"""One counted limit on BLAS threads. Overlapping ``threadpool_limits`` blocks can leave a limit on for good."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_requests: list[int] = []
_original: list[int] = []


class _Library(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], object]


@cache
def _libraries() -> tuple[list[_Library], list[_Library]]:
    """The BLAS libraries whose limit is process-wide, and those whose limit is per thread."""
    shared, per_thread = [], []
    for found in ThreadpoolController().select(user_api="blas").lib_controllers:
        library = _Library(found.get_num_threads, found.set_num_threads)
        if found.internal_api == "mkl" or getattr(found, "threading_layer", None) == "openmp":
            per_thread.append(library)
        else:
            shared.append(_own_functions(found) if found.internal_api == "openblas" else library)
    return shared, per_thread


def _own_functions(openblas: Any) -> _Library:
    # threadpoolctl's wrappers cost as much as a small prediction, and obey only the first thread that calls them.
    getter = next(name for name in openblas.check_symbols if hasattr(openblas.dynlib, name))
    return _Library(*(getattr(openblas.dynlib, name) for name in (getter, getter.replace("_get_", "_set_"))))


def _apply_requests() -> None:
    for library, count in zip(_libraries()[0], _original, strict=True):
        library.set(min(count, *_requests) if _requests else count)


def limit_this_thread(count: int) -> list[int]:
    """Limit the per-thread libraries for the calling thread; return their earlier counts."""
    before = []
    for library in _libraries()[1]:
        before.append(library.get())
        library.set(count)
    return before


def acquire(count: int) -> list[int]:
    """Hold BLAS at ``count`` threads or fewer, until `release` gets ``count`` and the value returned."""
    with _lock:
        if not _requests:
            _original[:] = [library.get() for library in _libraries()[0]]
        _requests.append(count)
        _apply_requests()
    return limit_this_thread(count)


def release(count: int, before: list[int]) -> None:
    """Undo one `acquire`."""
    for position, earlier in enumerate(before):
        _libraries()[1][position].set(earlier)
    with _lock:
        if count in _requests:  # absent in a child forked while the limit was held
            _requests.remove(count)
            _apply_requests()


def _reset_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    if _requests:
        _requests.clear()
        _apply_requests()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
