"""The one way to compile with Numba: serial, without the GIL, on first use, cached where that is safe."""

import re
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

from . import compiling

#: Under ``NUMBA_DISABLE_JIT`` kernels run as Python, so callers with much work take NumPy expressions instead.
IS_INTERPRETED = bool(numba.config.DISABLE_JIT)
_OPTIONS = {"nogil": True, "error_model": "numpy"}
# A helper that is not inlined exists twice, optimised differently. A process that has just compiled it would call one
# copy and a process that loads the cache the other, and their results would differ in the last digit.
_HELPER_OPTIONS = {**_OPTIONS, "forceinline": True}
# Neither flag assumes finite values. Reassociation lets plain sums vectorise, but it ruins polynomials.
_FUSE = {"contract"}
_REORDER = {"contract", "reassoc"}
_ARGUMENT = re.compile(r"(const )?(\w+)(?:\[([^\]]*)\])?")


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(fastmath=_FUSE, **_HELPER_OPTIONS)(function)


def reduction(function: Callable[..., Any]) -> Any:
    """A `helper` that is a plain sum, whose terms may be added in any order."""
    return numba.njit(fastmath=_REORDER, **_HELPER_OPTIONS)(function)


def kernel(signature: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function that Python calls, for exactly these argument types.

    The signature reads like Cython's: ``"T[:, ::1], const T[:, :], intp"``. ``T`` is the dtype of the first
    argument, ``::1`` asks for C order, and ``const`` also admits read-only arrays. Pinned types keep a new
    layout or an int-for-float from compiling the function again.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        versions: dict[np.dtype, Any] = {}

        def compiled(dtype: np.dtype) -> Any:
            if dtype not in versions:
                with compiling:
                    if dtype not in versions:
                        versions[dtype] = _compile(function, signature, dtype)
            return versions[dtype]

        @wraps(function)
        def call(*arguments: Any) -> Any:
            return compiled(arguments[0].dtype)(*arguments)

        call.compiled = compiled  # type: ignore[attr-defined]
        return call

    return decorate


def _compile(function: Any, signature: str, dtype: np.dtype) -> Any:
    if IS_INTERPRETED:
        # Compiled code returns NaN or infinity where `math` and Python's floats raise. So does NumPy.
        function.__globals__["math"] = np
        return np.errstate(all="ignore")(function)
    types = tuple(_parse(const, name, axes, dtype) for const, name, axes in _ARGUMENT.findall(signature))
    # Numba's cache index has no lock. With one index per dtype and CPU, racing writers write the same thing.
    version = FunctionType(function.__code__, function.__globals__, function.__name__)
    checksum = _checksum(function.__module__.rpartition(".")[2])
    version.__qualname__ = f"{function.__name__}_{dtype.name}_{get_host_cpu_name()}_{checksum:x}"
    try:
        return numba.njit([types], cache=True, fastmath=_FUSE, **_OPTIONS)(version)
    except Exception:
        # An unwritable or damaged cache raises many kinds of error; a fault in the kernel raises again here.
        return numba.njit([types], fastmath=_FUSE, **_OPTIONS)(version)


@cache
def _checksum(name: str) -> int:
    """Of a file here and those that it imports from. Numba notices only a change to a kernel's own file."""
    source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    imported = map(_checksum, re.findall(r"^from \.(\w+) import", source, re.MULTILINE))
    return zlib.crc32(f"{source}{list(imported)}".encode())


def _parse(const: str, name: str, axes: str, dtype: np.dtype) -> Any:
    scalar = numba.from_dtype(dtype if name == "T" else np.dtype(name))
    if not axes:
        return scalar
    return numba.types.Array(scalar, axes.count(",") + 1, "C" if "::1" in axes else "A", readonly=bool(const))
