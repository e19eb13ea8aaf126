"""The steps that all spaces share, beside plain NumPy: weighted sums, selection and merged lists."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from structkit import spaces
from structkit._decoders import select
from structkit.spaces._decode._weighted_sums import OwnColumns, weighted_sums


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("q", "n", "r", "density"),
    [(1, 1, 1, 1), (3, 130, 70, 0.1), (65, 257, 9, 0.1), (70, 300, 5, 1), (97, 385, 131, 0.2), (64, 300, 40, 0)],
)
def test_weighted_sums_are_the_product(q, n, r, density, stored, form):
    rng = np.random.default_rng(n)
    W, T = rng.normal(size=(q, n)), rng.normal(size=(n, r)) * (rng.random((n, r)) < density)
    estimate, count = weighted_sums(form(W), stored(T))
    assert count == q
    assert_allclose(estimate(slice(0, q)), W @ T, atol=1e-12)
    assert_allclose(estimate(slice(q // 2, q)), W[q // 2 :] @ T, atol=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["dense", "sparse", "identity", "vector"])
def test_a_bad_weight_is_refused_by_row_even_against_zero_targets(kind, stored, bad):
    rng = np.random.default_rng(0)
    W, T = rng.normal(size=(75, 290)), rng.normal(size=(290, 1 if kind == "vector" else 30))
    T *= rng.random(T.shape) < (0.05 if kind == "sparse" else 1)
    W[71, 289], T[289] = bad, 0
    with pytest.raises(ValueError, match="weights has NaN or infinity in row 71"):
        weighted_sums(W, OwnColumns((290, 290)) if kind == "identity" else stored(T))[0](slice(40, 75))


@pytest.mark.parametrize("width", [1, 5, 31, 32, 47, 300])
@pytest.mark.parametrize("k", [1, 3, 16, 17])
def test_selection_is_a_stable_sort(width, k):
    rng = np.random.default_rng(width)
    values = np.vstack([rng.normal(size=(9, width)), rng.integers(3, size=(9, width)), -np.arange(width)])
    for odd in (None, np.inf, -np.inf, np.nan):
        if odd is not None:
            values[rng.random(values.shape) < np.linspace(0, 1, len(values))[:, None]] = odd
        plain = np.where(np.isnan(values), np.inf, values)
        positions, least, finite = select.smallest(values, k)
        assert_array_equal(positions, plain.argsort(kind="stable")[:, :k])
        assert_array_equal(least, np.sort(plain)[:, :k])
        assert finite == (odd is None)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_own_answers_join_the_list_before_their_equals(k):
    rng = np.random.default_rng(k)
    risks, places = np.sort(rng.integers(6, size=(200, k))) * 1.0, rng.integers(-1, k, size=200)
    own = np.where(places < 0, rng.integers(7, size=200), risks[np.arange(200), places])
    every = np.column_stack([own, np.where(np.arange(k) == places[:, None], np.inf, risks)])
    positions = np.tile(np.arange(k), (200, 1))
    select.merge_own_inplace(positions, risks, places, own)
    assert_array_equal(positions, every.argsort(kind="stable")[:, :k] - 1)
    assert_array_equal(risks, np.sort(every)[:, :k])


def test_sparse_lists_are_ordinary_tables():
    rng = np.random.default_rng(0)
    Y, W = rng.random((30, 6)) < 0.4, rng.random((5, 30)) - 0.3
    space, plain = spaces.Multilabel(), spaces.Multilabel()
    listed = space.topk(W @ space.fit_encode(sparse.csr_array(Y)), 3)[0]
    for table, expected in zip(listed, plain.topk(W @ plain.fit_encode(Y), 3)[0], strict=True):
        table.check_format()
        assert_array_equal(table.toarray(), expected)


def test_a_fitted_space_keeps_its_own_copy_of_the_outputs():
    Y = np.array([[0.0, 1], [2, 3]])
    space = spaces.Objects(lambda true, predicted: abs(true - predicted).sum()).fit(Y)
    Y[:] = 9
    assert_array_equal(space.decode([[0.2, 0.8]]), [[2, 3]])
