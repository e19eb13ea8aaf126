import numpy as np
import pytest

from structkit._backend import _tiling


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
