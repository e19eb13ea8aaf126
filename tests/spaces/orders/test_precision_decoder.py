import numpy as np
import pytest

from structkit._decoders import precision, subsets


def gained(M, ranks):
    return np.triu(M / np.maximum.outer(ranks, ranks)).sum()


@pytest.mark.parametrize("kind", ["normal", "votes", "sets", "wide_range", "zero"])
@pytest.mark.parametrize(("m", "q"), [(1, 2), (2, 9), (3, 20), (8, 200), (13, 40), (20, 2)])
def test_bounds_keep_the_optimum_of_the_full_recursion(kind, m, q):
    rng = np.random.default_rng(m)
    M = rng.integers(-1, 2, (q, m, m)) * 1.0 if kind == "votes" else rng.normal(size=(q, m, m)) * (kind != "zero")
    if kind == "wide_range":
        M *= 10.0 ** rng.integers(-12, 1, M.shape)
    if kind == "sets":
        relevant = rng.random((30, m)) < 0.3
        M = (relevant.T * rng.normal(1, 2, (q, 1, 30))) @ relevant
    M = M + M.swapaxes(1, 2)
    ranks, converged = precision.best_ranks(M)
    full = subsets.best_orders(M, 1 / np.arange(1, m + 1), 1)[:, 0]
    assert converged.all()
    assert (np.sort(ranks) == np.arange(1, m + 1)).all()
    assert list(map(gained, M, ranks)) == pytest.approx(list(map(gained, M, full)), rel=1e-11)


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        precision.best_ranks(np.full((1, 3, 3), np.inf))
