import pickle
import subprocess
import sys

import numpy as np
import pytest
from naive_ridge import gaussian, ridge_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.model_selection import cross_val_score

from structkit import IncompatibleError, TooLargeError
from structkit._backend import _memory
from structkit._linalg import NotPositiveDefiniteError, _refine
from structkit.kernels import Gaussian, Laplacian, Linear, Matern, Precomputed
from structkit.regressors import KernelRidge


def relative_error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.fixture
def always_mixed(monkeypatch):
    monkeypatch.setattr(_refine, "mixed_precision_pays", lambda *_: True)


@pytest.mark.parametrize("mixed", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_equals_a_plain_solve(problem, rng, small_tiles, monkeypatch, either_product, mixed, intercept, weighted):
    monkeypatch.setattr(_refine, "mixed_precision_pays", lambda *_: mixed)
    X, T, Q = problem
    w = rng.integers(0, 4, len(X)).astype(float) if weighted else None
    model = KernelRidge(Gaussian(0.3), reg=1e-3, fit_intercept=intercept).fit(X, T, w)
    alpha = ridge_weights(gaussian(X, X, 0.3), gaussian(Q, X, 0.3), 1e-3, intercept, w)
    assert model.solver_ == ("mixed" if mixed else "float64")
    assert_allclose(model.predict(Q), alpha @ T, atol=1e-7)
    assert_allclose(model.predict(Q[:1]), alpha[:1] @ T, atol=1e-7)
    assert_allclose(model.weights(Q), alpha, atol=1e-7)


def test_is_scikit_learns_model(problem):
    X, T, Q = problem
    theirs = kernel_ridge.KernelRidge(kernel="rbf", gamma=0.2, alpha=50 * 1e-2).fit(X, T[:, 0])
    ours = KernelRidge(Gaussian(0.2), reg=1e-2, fit_intercept=False).fit(X, T[:, 0])
    assert_allclose(ours.predict(Q), theirs.predict(Q), atol=1e-12)


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("duplicates", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_accuracy_holds_for_every_penalty(rng, always_mixed, d, duplicates, dtype):
    X, Q = rng.normal(size=(400, d)).astype(dtype), rng.normal(size=(50, d)).astype(dtype)
    if duplicates:
        X[200:] = X[:200]
    T = np.sin(X[:, :2]) * [1, 1e-6] + rng.normal(size=(400, 2)) * [0.1, 1e-7]
    solvers = set()
    for reg in 10.0 ** np.arange(-10, 1):
        model = KernelRidge(Gaussian(1 / d), reg=reg).fit(X, T)
        expected = ridge_weights(gaussian(X, X, 1 / d), gaussian(Q, X, 1 / d), reg) @ T
        # With copies at the least penalty, SciPy's Cholesky is itself up to 1.4e-6 from the true answer.
        tolerance = 3e-6 if duplicates and reg < 5e-10 else 1e-6
        assert max(map(relative_error, model.predict(Q).T, expected.T)) < tolerance
        solvers.add(model.solver_)
    assert solvers == ({"mixed"} if d == 40 and not duplicates else {"mixed", "float64"})


def test_stalled_refinement_falls_back(rng, always_mixed, monkeypatch):
    monkeypatch.setattr(_refine, "_PIVOT_FLOOR", 0.0)
    X, T = rng.normal(size=(300, 2)), rng.normal(size=(300, 1))
    model = KernelRidge(Gaussian(0.5), reg=2e-8).fit(X, T)
    K = gaussian(X, X, 0.5)
    assert model.solver_ == "float64"
    assert relative_error(model.predict(X), ridge_weights(K, K, 2e-8) @ T) < 1e-6


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_targets_beyond_float32s_range(problem, always_mixed, scale):
    X, T, Q = problem
    T[:, 1] = 0
    expected = KernelRidge().fit(X, T).predict(Q)
    assert_allclose(KernelRidge().fit(X, T * scale).predict(Q) / scale, expected, atol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_sparse_targets_keep_the_factor(problem, rng, small_tiles, intercept):
    X, _, Q = problem
    T, w = sparse.random_array((50, 300), density=0.02, format="csr", rng=rng), rng.uniform(size=50)
    model = KernelRidge(Gaussian(0.3), reg=1e-3, fit_intercept=intercept).fit(X, T, w)
    assert model.solution_.coefficients is None
    alpha = ridge_weights(gaussian(X, X, 0.3), gaussian(Q, X, 0.3), 1e-3, intercept, w)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(Q), alpha @ T, atol=1e-10)


@pytest.mark.parametrize("kernel", [Gaussian(), Laplacian(), Matern(0.5), Linear(), Gaussian(normalize="features")])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("offset", "dtype"), [(1e8, np.float64), (1e4, np.float32)])
def test_an_offset_changes_nothing(rng, kernel, store, offset, dtype):
    X = rng.integers(-40, 40, (80, 60)) / 16 * (rng.uniform(size=(80, 60)) < 0.05)
    X[:, 0] = rng.integers(1, 80, 80) / 16
    moved, T = X + np.eye(60)[0] * offset, rng.normal(size=(60, 2))
    plain, far = (store(data.astype(dtype)) for data in (X, moved))
    expected = KernelRidge(kernel).fit(plain[:60], T).predict(plain[60:])
    assert_allclose(KernelRidge(kernel).fit(far[:60], T).predict(far[60:]), expected, atol=1e-6)


def test_a_far_query_gets_the_best_constant(problem):
    X, T, _ = problem
    assert_allclose(KernelRidge().fit(X, T + 98).predict([[1e4] * 4]), 100, atol=0.5)


def test_results_do_not_depend_on_the_thread_count(problem, small_tiles, always_mixed):
    X, T, Q = problem
    one, many = (KernelRidge(n_jobs=n_jobs).fit(X, T).predict(Q) for n_jobs in (1, 5))
    assert_array_equal(one, many)


def test_the_model_owns_its_training_inputs(problem):
    X, T, Q = problem
    model = KernelRidge().fit(X, T)
    before = model.predict(Q)
    X[:] = 0
    assert_array_equal(model.predict(Q), before)


def test_precomputed_equals_the_named_kernel_in_cross_validation(problem):
    X, T, _ = problem
    named = cross_val_score(KernelRidge(Gaussian(0.3)), X, T)
    assert_allclose(cross_val_score(KernelRidge(Precomputed()), gaussian(X, X, 0.3), T), named)


def test_strings_and_trees_work_with_a_callable_kernel():
    words = ["ab", "abc", "bcd", "cd", "a", "dd", "abcd", "b", "ca", "db"]
    y = [float("a" in word) for word in words]
    model = KernelRidge(lambda x, z: len(set(x) & set(z)))
    assert_allclose(model.fit(words, y).predict(["xa", "bd"]), [1, 0], atol=0.01)
    assert cross_val_score(model, words, y, cv=2, scoring="neg_mean_squared_error").min() > -0.3
    trees = [{"root": word[0], "children": list(word[1:])} for word in words]
    model = KernelRidge(lambda x, z: float(x["root"] == z["root"])).fit(trees, y)
    assert_allclose(model.predict(trees[:1]), 1, atol=0.01)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda X, T: (np.where(np.arange(50)[:, None] == 7, np.nan, X), T), "X has NaN or infinity in row 7"),
        ({}, lambda X, T: (X, np.where(np.arange(50)[:, None] == 9, np.inf, T)), "y has NaN or infinity in row 9"),
        ({}, lambda X, T: (X, T[:-1]), "50 rows, but y has 49"),
        ({}, lambda X, T: (X[:0], T[:0]), "0 sample"),
        ({}, lambda X, T: ([[1, 2], [3]], [1, 2]), "row 1 has 1 values"),
        ({}, lambda X, T: (X, T, -np.ones(50)), "negative in row 0"),
        ({}, lambda X, T: (X * 1e200, T), "too large"),
        ({"reg": 0}, None, "reg must be a finite number, above 0"),
        ({"kernel": "rbf"}, None, "structkit.kernels"),
        ({"kernel": Gaussian(-1)}, None, "gamma"),
        ({"kernel": Precomputed()}, None, "square"),
        ({"kernel": Precomputed()}, lambda X, T: (np.tri(50), T), "symmetric"),
        ({"kernel": lambda x, z: np.nan}, None, "returned NaN"),
        ({"kernel": lambda x, z: -1.0}, None, "positive semidefinite"),
        ({"operator": "covariance"}, None, "structkit.operators"),
        ({"n_jobs": 0}, None, "n_jobs"),
    ],
)
def test_bad_input_is_named_and_the_model_survives(problem, options, change, message):
    X, T, Q = problem
    model = KernelRidge().fit(X, T)
    before = model.predict(Q)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(*(change(X, T) if change else (X, T)))
    assert_array_equal(model.set_params(n_jobs=None).predict(Q), before)


def test_an_indefinite_block_ends_every_task(small_tiles):
    K = np.eye(50)
    K[30, 30] = -1
    with pytest.raises(NotPositiveDefiniteError):
        KernelRidge(Precomputed(), n_jobs=3).fit(K, np.ones(50))


@pytest.mark.parametrize("n", [46_341, 3_000_000])
def test_too_large_is_refused_with_what_would_fit(monkeypatch, n):
    monkeypatch.setattr(_memory, "available_bytes", lambda: 10**9)
    # Only a factor serves targets this wide.
    T = sparse.eye_array(n, format="csr") if n < 10**5 else np.zeros(n)
    with pytest.raises(TooLargeError, match=r"needs [\d,.]+ GB .* NystromRidge.* about \d+,\d\d\d would fit"):
        KernelRidge().fit(np.arange(n, dtype=float)[:, None], T)


def test_precomputed_cannot_be_summed(problem):
    with pytest.raises(IncompatibleError, match="Combine the matrices"):
        KernelRidge(Precomputed() + Gaussian()).fit(*problem[:2])


@pytest.mark.slow
@pytest.mark.parametrize("reg", [1e-4, 1e-9])
def test_a_size_that_crashes_threaded_lapack(reg):
    script = f"""
import numpy as np
from structkit.regressors import KernelRidge
X = np.random.default_rng(0).normal(size=(16_000, 4))
assert KernelRidge(reg={reg}).fit(X, np.sin(X)).score(X, np.sin(X)) > 0.99
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
