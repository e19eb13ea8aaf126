import numpy as np
import pytest

from structkit import _jit
from structkit._backend import _array, _tiling

# The tests that run a second time with STRUCTKIT_PORTABLE=1.
SOLVER_FILES = {"test_arithmetic", "test_kernels", "test_kernel_ridge", "test_operators", "test_spectrum"}


def pytest_itemcollected(item):
    if item.path.stem in SOLVER_FILES and not item.get_closest_marker("slow"):
        item.add_marker("solver")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles so small and odd that fifty rows take every path that thousands do."""
    monkeypatch.setattr(_tiling, "HOST", _tiling.Tiling(rows=7, columns=9, block=7, strip=3, band=3))
    monkeypatch.setattr(_tiling, "DEVICE", _tiling.Tiling(rows=11, columns=13, block=8, strip=5, band=0))


@pytest.fixture
def problem(rng):
    """Inputs, three targets and queries."""
    X = rng.normal(size=(50, 4))
    return X, np.sin(X @ rng.normal(size=(4, 3))) + rng.normal(size=(50, 3)) / 10 + 2, rng.normal(size=(23, 4))


@pytest.fixture(params=["registers", "blas"])
def either_product(request, monkeypatch):
    """Both ways to multiply and to solve, whichever is the faster on this CPU."""

    def choose(name, like):
        return _jit.fallback.register_kernel(name, like.dtype) if request.param == "registers" else None

    monkeypatch.setattr(_array, "_faster_than_blas", choose)
