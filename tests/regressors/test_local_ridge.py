"""Exact models on the cells of a partition."""

import numpy as np
import pytest
from naive_ridge import gaussian, ridge_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from structkit import IncompatibleError, StructuredPredictor
from structkit.kernels import Gaussian, Matern, Precomputed, Substrings
from structkit.operators import Covariance
from structkit.regressors import KernelRidge, LocalRidge, NystromRidge
from structkit.spaces import Objects


def ripples(rng, n):
    X = rng.uniform(size=(n, 2))
    return X, 3 * X[:, 0] + np.sin(40 * X[:, 0]) * np.sin(40 * X[:, 1]) + rng.normal(size=n) / 10


@pytest.mark.parametrize("intercept", [True, False])
def test_a_cell_is_ridge_on_its_rows_and_the_landmarks_outside(rng, intercept):
    X, T, Q, w = rng.normal(size=(300, 3)), rng.normal(size=(300, 2)), rng.normal(size=(20, 3)), rng.uniform(size=300)
    w[:30] = 0
    model = LocalRidge(Gaussian(0.5), cell_size=60, reg=1e-3, fit_intercept=intercept).fit(X, T, w)
    found, landmarks = model.solution_, model.solution_.landmarks
    trend = NystromRidge(Gaussian(0.5), centers=X[landmarks], reg=1e-3, fit_intercept=intercept).fit(X, T, w)
    for query, estimate in zip(Q, model.predict(Q), strict=True):
        own = found.members[((found.centres - query) ** 2).sum(axis=1).argmin()]
        outside = np.setdiff1d(landmarks, own)
        rows, weights = X[np.r_[own, outside]], np.r_[w[own], [(w.sum() - w[own].sum()) / len(outside)] * len(outside)]
        alpha = ridge_weights(gaussian(rows, rows, 0.5), gaussian(query[None], rows, 0.5), 1e-3, intercept, weights)
        assert_allclose(estimate, alpha[0] @ np.vstack([T[own], trend.predict(X[outside])]), atol=1e-6)
    assert set(np.concatenate(found.members)) == set(range(30, 300))
    assert_allclose(model.weights(Q) @ T, model.predict(Q), atol=1e-6)


def test_few_rows_are_fitted_exactly(problem):
    X, T, Q = problem
    assert_array_equal(LocalRidge().fit(X, T).predict(Q), KernelRidge().fit(X, T).predict(Q))
    assert_array_equal(LocalRidge().leave_one_out(X, T)(None), KernelRidge().leave_one_out(X, T)(None))


def test_accuracy_follows_the_exact_fit_as_rows_grow(rng):
    (X, y), (Q, truth) = ripples(rng, 4000), ripples(rng, 1000)

    def loss(model, n):
        return np.mean(
            (model.set_params(kernel=Matern(1.5, 8.0), reg=0.01 / n).fit(X[:n], y[:n]).predict(Q) - truth) ** 2
        )

    local = [loss(LocalRidge(cell_size=300), n) for n in (300, 1000, 4000)]
    assert local[0] > local[1] > local[2]
    assert local[1] < 1.05 * loss(KernelRidge(), 1000)
    assert local[2] < loss(NystromRidge(n_centers=300, random_state=0), 4000) / 2


@pytest.mark.parametrize(
    ("kernel", "form"),
    [
        (None, lambda X: sparse.csr_array(X)),
        (None, lambda X: np.round(X)),
        (None, lambda X: 0 * X),
        (Substrings(), lambda X: [f"{row[0]:.2f}" for row in X]),
    ],
)
def test_other_inputs(rng, kernel, form):
    X = rng.uniform(size=(400, 2))
    X, y = form(X), X[:, 0]
    model, exact = LocalRidge(kernel, cell_size=150).fit(X, y), KernelRidge(kernel).fit(X, y)
    assert model.solver_ == "local"
    assert np.std(model.predict(X) - exact.predict(X)) < 0.03
    assert_array_equal(model.predict(X), model.set_params(n_jobs=1).fit(X, y).predict(X))


def test_missing_targets_paths_and_any_loss(rng):
    X, Q = rng.uniform(size=(400, 2)), rng.uniform(size=(50, 2))
    T = np.where(rng.uniform(size=X.shape) < 0.3, np.nan, np.sin(3 * X))
    model = LocalRidge(cell_size=120, reg=1e-5)
    assert_allclose(model.fit(X, T).predict(Q), np.sin(3 * Q), atol=0.05)
    assert_allclose(model.validation_path(X, T, Q)(1e-5), model.predict(Q), atol=1e-9)
    chooser = StructuredPredictor(Objects(), model).fit(X, np.sin(3 * X))
    assert_allclose(np.vstack(chooser.predict(Q)), np.sin(3 * Q), atol=0.15)


def test_a_column_with_gaps_is_penalised_as_its_known_rows_are(rng):
    X, Q = rng.uniform(size=(1200, 2)), rng.uniform(size=(200, 2))
    T = np.sin(6 * X)
    T[rng.uniform(size=1200) < 0.8, 0] = np.nan
    local, exact = LocalRidge(cell_size=300, reg=1e-2), KernelRidge(reg=1e-2)
    assert np.std(local.fit(X, T).predict(Q) - exact.fit(X, T).predict(Q), axis=0).max() < 0.03


@pytest.mark.parametrize("n", [1, 2])
def test_passes_take_very_few_rows(problem, tmp_path, n):
    X, T, Q = problem
    found = KernelRidge(checkpoint=tmp_path / "fit").fit(X[:n], T[:n])
    assert_allclose(found.predict(Q), KernelRidge().fit(X[:n], T[:n]).predict(Q), atol=1e-6)


def test_what_it_cannot_do_is_refused(problem):
    X, T, _ = problem
    with pytest.raises(IncompatibleError, match="Use KernelRidge"):
        LocalRidge(operator=Covariance()).fit(X, T)
    with pytest.raises(IncompatibleError, match="Use KernelRidge"):
        LocalRidge(Precomputed()).fit(X @ X.T, T)
    with pytest.raises(IncompatibleError, match="Use folds"):
        LocalRidge(cell_size=20).leave_one_out(X, T)
    with pytest.raises(ValueError, match="cell_size must be"):
        LocalRidge(cell_size=0.5).fit(X, T)
