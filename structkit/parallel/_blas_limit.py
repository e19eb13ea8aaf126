"""One counted limit on BLAS threads. Overlapping ``threadpool_limits`` blocks can leave a limit on for good."""

import os
import threading
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_requests: list[int] = []
_original: list[int] = []


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """The BLAS libraries whose limit is process-wide, and those whose limit is per thread."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    per_thread = [
        library
        for library in found
        if library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"
    ]
    return [library for library in found if library not in per_thread], per_thread


def _set(libraries: list[Any], counts: list[int]) -> None:
    for library, count in zip(libraries, counts, strict=True):
        library.set_num_threads(count)
        # From 3.8, threadpoolctl ignores every other thread until the first caller lets go.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def _apply_requests() -> None:
    _set(_libraries()[0], [min([count, *_requests]) for count in _original])


def limit_this_thread(count: int) -> list[int]:
    """Limit the per-thread libraries for the calling thread; return their earlier counts."""
    libraries = _libraries()[1]
    before = [library.get_num_threads() for library in libraries]
    _set(libraries, [count] * len(libraries))
    return before


def acquire(count: int) -> list[int]:
    """Hold BLAS at ``count`` threads or fewer, until `release` gets ``count`` and the value returned."""
    with _lock:
        if not _requests:
            _original[:] = [library.get_num_threads() for library in _libraries()[0]]
        _requests.append(count)
        _apply_requests()
    return limit_this_thread(count)


def release(count: int, before: list[int]) -> None:
    """Undo one `acquire`."""
    _set(_libraries()[1], before)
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
