import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from structkit.regressors import Forest, Neighbors
from structkit.regressors._local import _nearest
from structkit.regressors._local._trees import Trees


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("store", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("k", [1, 7, 300])
def test_tiles_give_a_stable_sort_of_the_distances(monkeypatch, rng, metric, store, k):
    monkeypatch.setattr(_nearest, "_TILE_COLUMNS", 35)
    X, Q = (rng.integers(0, 3, (n, 30)) * (rng.uniform(size=(n, 30)) < 0.1) * 1.0 for n in (300, 125))
    expected = cdist(Q, X, metric).argsort(axis=1, kind="stable")[:, :k]
    assert_array_equal(_nearest.NearestRows(store(X), metric)(store(Q), k), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "chebyshev"])
@pytest.mark.parametrize("n", [60, 2000])
def test_every_search_finds_the_nearest_rows_also_without_its_index(rng, metric, n):
    X, Q = rng.normal(size=(n, 3)), rng.normal(size=(9, 3))
    search = _nearest.NearestRows(X, metric)
    expected = cdist(Q, X, metric).argsort(axis=1)[:, :4]
    assert_array_equal(search(Q, 4), expected)
    copied = pickle.loads(pickle.dumps(search))
    assert copied._index is None
    assert_array_equal(copied(sparse.csr_array(Q), 4), expected)


@pytest.mark.parametrize("n", [60, 2000])
def test_offsets_and_overflow(rng, n):
    X, y = rng.integers(0, 10**5, (n, 3)) / 1024, rng.normal(size=n)
    assert_array_equal(Neighbors().fit(X + 1e8, y).predict(X + 1e8), Neighbors().fit(X, y).predict(X))
    assert y.min() <= Neighbors().fit(X, y).predict([[1e300, 0, 0]]) <= y.max()


def test_precomputed_distances_with_dropped_rows(problem, rng):
    X, T, Q = problem
    w = rng.integers(0, 3, 50)
    found = Neighbors(metric="precomputed").fit(cdist(X, X), T, w).predict(cdist(Q, X))
    assert_allclose(found, Neighbors().fit(X, T, w).predict(Q))
    with pytest.raises(ValueError, match="square"):
        Neighbors(metric="precomputed").fit(abs(X), T)
    with pytest.raises(ValueError, match="metric"):
        Neighbors(metric="nearby").fit(X, T)


@pytest.mark.parametrize(
    "forest",
    [
        ExtraTreesRegressor(5),
        RandomForestRegressor(5, max_leaf_nodes=9),
        GradientBoostingRegressor(n_estimators=3),
        DecisionTreeRegressor(),
        DecisionTreeRegressor(min_samples_leaf=200),
    ],
    ids=repr,
)
def test_trees_reach_the_leaves_that_scikit_learn_does(rng, forest):
    # Neighbouring float32 values, between which no float32 threshold fits.
    X = np.float32(1000) + np.spacing(np.float32(1000)) * rng.integers(0, 9, (203, 6)).astype(np.float32)
    X[:, 2] = 0
    trees = Trees(forest.fit(X, rng.normal(size=203)))
    trees._check_loaded()
    theirs = forest.apply(X).reshape(203, -1)
    for form in (X, sparse.csr_array(X)):
        for ours, expected in zip(trees.apply(form).T, theirs.T, strict=True):
            assert_array_equal(ours[:, None] == ours, expected[:, None] == expected)


def test_a_forest_that_cannot_be_read_finds_its_own_leaves(problem):
    class Other(ExtraTreesRegressor):
        pass

    X, T, Q = problem
    read, other = (Forest(kind(4, random_state=0)).fit(X, T) for kind in (ExtraTreesRegressor, Other))
    assert_allclose(read.weights(Q), other.weights(Q))
    assert_allclose(read.feature_importances_, other.feature_importances_)
