import numpy as np
import pytest
from naive_rankings import agreement, all_rankings, best_agreement
from scipy.linalg import block_diag

from structkit._decoders import arc_set, subsets

KINDS = ["normal", "votes", "sparse", "trend", "wide_range"]


def margins(kind, m, rng):
    values = rng.normal(size=(m, m))
    if kind == "votes":
        values = rng.integers(-1, 2, (m, m)).astype(float)
    elif kind == "sparse":
        values *= rng.random((m, m)) < 0.3
    elif kind == "trend":
        scores = rng.normal(size=m)
        values += 2 * (scores[:, None] - scores)
    elif kind == "wide_range":
        values *= 10.0 ** rng.integers(-14, 1, (m, m))
    return np.triu(values, 1) - np.triu(values, 1).T


def decode(*matrices):
    m = len(matrices[0])
    return arc_set.best_ranks(np.array([N[np.triu_indices(m, 1)] for N in matrices]), m)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("m", [1, 2, 3, 6])
def test_small_orders_equal_enumeration(kind, m):
    rng = np.random.default_rng(m)
    cases = [margins(kind, m, rng) for _ in range(8)]
    ranks, exact, converged = decode(*cases)
    assert (exact & converged).all()
    for N, found in zip(cases, ranks, strict=True):
        best = max(agreement(N, z) for z in all_rankings(m))
        assert agreement(N, found) == pytest.approx(best, rel=1e-12)
        assert best_agreement(N) == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("m", "q"), [(9, 60), (13, 10), (20, 1)])
def test_pruning_keeps_the_optimum(kind, m, q):
    rng = np.random.default_rng(m)
    cases = [margins(kind, m, rng) for _ in range(q)]
    ranks, exact, _ = decode(*cases)
    unpruned = subsets.best_orders(np.array(cases), np.ones(m), 1)[:, 0]
    assert exact.all()
    assert (np.sort(ranks) == np.arange(1, m + 1)).all()
    for N, found, other in zip(cases, ranks, unpruned, strict=True):
        assert agreement(N, found) == pytest.approx(agreement(N, other), rel=1e-12)
        assert m == 20 or agreement(N, found) == pytest.approx(best_agreement(N), rel=1e-12)


def test_many_small_components_are_exact():
    rng = np.random.default_rng(0)
    blocks = [margins("normal", size, rng) for size in (12, 1, 9, 11, 2, 10)]
    across = np.triu(rng.random((45, 45))) * (block_diag(*map(np.ones_like, blocks)) == 0)
    shuffle = rng.permutation(45)
    N = (block_diag(*blocks) + across - across.T)[np.ix_(shuffle, shuffle)]
    ranks, exact, _ = decode(N)
    assert exact[0]
    assert agreement(N, ranks[0]) == pytest.approx(across.sum() + sum(map(best_agreement, blocks)))


@pytest.mark.parametrize("kind", ["normal", "votes", "sparse"])
@pytest.mark.parametrize("m", [40, 150])
def test_large_components_give_a_flagged_local_optimum(kind, m):
    N = margins(kind, m, np.random.default_rng(1))
    (ranks,), (exact,), (converged,) = decode(N)
    assert sorted(ranks) == list(range(1, m + 1))
    assert converged
    assert not exact
    assert agreement(N, ranks) > agreement(N, (-N.sum(axis=1)).argsort().argsort())
    order = ranks.argsort()
    for place, row in enumerate(N[np.ix_(order, order)]):
        assert row[place:].cumsum().min() > -1e-9
        assert row[place::-1].cumsum().max() < 1e-9


@pytest.mark.parametrize("m", [8, 30])
def test_answers_depend_on_neither_scale_nor_other_queries(m):
    rng = np.random.default_rng(2)
    N, other = margins("normal", m, rng), margins("normal", m, rng)
    ranks = decode(other, N, N * 2.0**-900, N * 2.0**1020)[0]
    assert (ranks[1:] == decode(N)[0]).all()


def test_no_preference_keeps_the_column_order():
    ranks, exact, _ = decode(np.zeros((50, 50)))
    assert ranks.tolist() == [list(range(1, 51))]
    assert exact[0]


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflow"):
        arc_set.best_ranks(np.array([[1.0, np.inf, np.nan]]), 3)


def test_restarts_improve_a_draft_a_little():
    rng = np.random.default_rng(3)
    cases = [margins("trend", 60, rng) for _ in range(10)]
    pairs = np.array([N[np.triu_indices(60, 1)] for N in cases])
    draft, full = (np.array(list(map(agreement, cases, arc_set.best_ranks(pairs, 60, cut)[0]))) for cut in (1, 0))
    assert (draft <= full + 1e-9).all()
    assert 0.99 * full.sum() < draft.sum() < full.sum()
