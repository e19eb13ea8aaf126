"""Timing that is fair to both sides. It does not import structkit, so a new process can still choose its checkout."""

import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module

from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info

# The kernels of OpenBLAS and BLIS that use each instruction set, the widest first. MKL does not say which it runs.
_AVX512 = {"skylakex", "cooperlake", "sapphirerapids", "skx", "zen4", "zen5"}
_KERNELS = {"avx512vl": ("AVX-512", _AVX512), "avx2": ("AVX2", {"haswell", "zen", "zen2", "zen3", *_AVX512})}
# OpenBLAS threads spin for a while after a call, which would slow whoever comes next.
_PAUSE = 0.1
# A turn repeats a short call for this long, and a call longer than the second gets only one turn.
_TURN, _LONG = 0.04, 3.0

FIRST_FIT = """
from structkit import StructuredPredictorCV, datasets, spaces
X, Y = datasets.make_multilabel(1000, random_state=0)
StructuredPredictorCV(spaces.Multilabel("f1")).fit(X, Y).predict(X)
"""


def blas_libraries() -> list[dict]:
    """What threadpoolctl says of NumPy's and SciPy's BLAS."""
    import_module("scipy.linalg")
    return [library for library in threadpool_info() if library["user_api"] == "blas"]


def widest_vectors() -> Iterator[tuple[str, set[str]]]:
    """The name of each of the CPU's instruction sets, the widest first, and the BLAS kernels that use it."""
    features = get_host_cpu_features()
    return (wanted for feature, wanted in _KERNELS.items() if features.get(feature))


def require_full_speed_blas() -> None:
    """Exit if a BLAS leaves the CPU's widest vectors unused: that slows the peers more than it slows structkit."""
    name, kernels = next(widest_vectors(), (None, None))
    for library in blas_libraries():
        if kernels and (chosen := library.get("architecture")) and chosen.lower() not in kernels:
            raise SystemExit(
                f"This CPU has {name}, but {library['internal_api']} runs its {chosen} kernels, which do not use it. "
                "Timings would mislead. Unset OPENBLAS_CORETYPE (or BLIS_ARCH_TYPE), as in `env -u OPENBLAS_CORETYPE "
                "python ...`. If it is not set, install a NumPy and a SciPy whose BLAS knows this CPU."
            )


def take_turn(call: Callable[[], object]) -> float:
    """The least time of a call in seconds, after a pause."""
    time.sleep(_PAUSE)
    times: list[float] = []
    while sum(times) < _TURN:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def least_times(calls: Sequence[Callable[[], object]], turns: int = 2) -> list[float]:
    """Each call's least time. They take turns, so that all meet the same machine.

    The first call is ours, and gets all its turns, since the first one may compile.
    """
    best = list(map(take_turn, calls))
    for _ in range(turns - 1):
        for side, call in enumerate(calls):
            if side == 0 or best[side] < _LONG:
                best[side] = min(best[side], take_turn(call))
    return best
