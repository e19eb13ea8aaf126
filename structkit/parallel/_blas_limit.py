"""One counted limit on BLAS threads. Overlapping ``threadpool_limits`` blocks can leave a limit on for good."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders = 0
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


def limit_this_thread() -> list[int]:
    """Hold the per-thread libraries at one thread for the calling thread; return their earlier counts."""
    return _limit(_libraries()[1])


def acquire() -> list[int]:
    """Hold BLAS at one thread, until `release` gets the value returned."""
    global _holders
    with _lock:
        if not _holders:
            _original[:] = _limit(_libraries()[0])
        _holders += 1
    return limit_this_thread()


def release(before: list[int]) -> None:
    """Undo one `acquire`."""
    global _holders
    _restore(_libraries()[1], before)
    with _lock:
        if _holders == 1:
            _restore(_libraries()[0], _original)
        _holders = max(_holders - 1, 0)  # it is 0 already in a child forked while the limit was held


def _limit(libraries: list[_Library]) -> list[int]:
    before = []
    for library in libraries:
        before.append(library.get())
        library.set(1)
    return before


def _restore(libraries: list[_Library], counts: list[int]) -> None:
    for position, count in enumerate(counts):
        libraries[position].set(count)


def _reset_in_child() -> None:
    global _lock, _holders
    if _holders:
        _restore(_libraries()[0], _original)
    _lock, _holders = threading.Lock(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
