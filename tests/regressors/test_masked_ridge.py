"""Kernel ridge with NaN among the targets, against a fit of each column on its known rows."""

import numpy as np
import pandas as pd
import pytest
from naive_ridge import gaussian, ridge_weights
from numpy.testing import assert_allclose

from structkit import IncompatibleError
from structkit.kernels import Gaussian, Linear, Precomputed
from structkit.operators import Covariance
from structkit.regressors import KernelRidge


@pytest.fixture
def gappy(problem, rng):
    X, T, Q = problem
    T = np.c_[T, T[:, 0] ** 2]
    T[rng.uniform(size=50) < 0.4, ::3], T[:45, 1] = np.nan, np.nan
    return X, T, Q


def by_column(X, T, Q, w, intercept, without=None, K=lambda A, B: gaussian(A, B, 0.3)):
    columns = []
    for t in T.T:
        known = ~np.isnan(t)
        rows = known & (np.arange(len(t)) != without)
        reg = 1e-3 * w[known].sum() / w[rows].sum()  # leave-one-out keeps n * reg
        columns.append(ridge_weights(K(X[rows], X[rows]), K(Q, X[rows]), reg, intercept, w[rows]) @ t[rows])
    return np.column_stack(columns)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_each_column_has_its_own_rows(gappy, rng, tmp_path, intercept, weighted):
    X, T, Q = gappy
    w = rng.uniform(size=50) * (np.arange(50) % 7 > 0) if weighted else None
    full = np.ones(50) if w is None else w
    model, expected = KernelRidge(Gaussian(0.3), reg=1e-3, fit_intercept=intercept), by_column(X, T, Q, full, intercept)
    assert_allclose(model.fit(X, T, w).predict(Q), expected, atol=1e-9)
    assert_allclose(model.validation_path(X, T, Q, w)(1e-3), expected, atol=1e-9)
    rows = np.array([48, 3, 11, 46, 20])
    left_out = np.vstack([by_column(X, T, X[[row]], full, intercept, row) for row in rows])
    assert_allclose(model.leave_one_out(X, T, rows, w)(1e-3), left_out, atol=1e-9)
    assert_allclose(model.leave_one_out(X, T, rows[1:3], w)(1e-3), left_out[1:3], atol=1e-9)
    assert_allclose(model.set_params(checkpoint=tmp_path / "fit").fit(X, T, w).predict(Q), expected, atol=1e-6)
    assert model.solver_ == "cg"


def test_other_kernels_and_forms(gappy):
    X, T, Q = gappy
    expected, model = by_column(X, T, Q, np.ones(50), True), KernelRidge(Gaussian(0.3), reg=1e-3)
    given = KernelRidge(Precomputed(), reg=1e-3)
    assert_allclose(given.fit(gaussian(X, X, 0.3), T).predict(gaussian(Q, X, 0.3)), expected, atol=1e-9)
    assert_allclose(given.leave_one_out(gaussian(X, X, 0.3), T)(1e-3), model.leave_one_out(X, T)(1e-3), atol=1e-9)
    assert_allclose(model.fit(X, pd.DataFrame(T).astype("Float64")).predict(Q), expected, atol=1e-9)
    assert_allclose(model.fit(X, T[:, 0].tolist()).predict(Q), expected[:, 0], atol=1e-9)
    linear = by_column(X, T, Q, np.ones(50), True, K=lambda A, B: A @ B.T)
    assert_allclose(KernelRidge(Linear(), reg=1e-3).fit(X + 5, T).predict(Q + 5), linear, atol=1e-8)


def test_runs_on_torch_tensors(gappy):
    torch = pytest.importorskip("torch")
    X, T, Q = gappy
    model = KernelRidge(Gaussian(0.3), reg=1e-3).fit(torch.asarray(X), torch.asarray(T))
    assert_allclose(model.predict(Q), by_column(X, T, Q, np.ones(50), True), atol=1e-9)
    found, expected = (model.leave_one_out(put(X), put(T))(1e-3) for put in (torch.asarray, np.asarray))
    assert_allclose(found, expected, atol=1e-9)


def test_what_has_no_answer_is_refused(gappy):
    X, T, Q = gappy
    with pytest.raises(IncompatibleError, match="its own weights"):
        KernelRidge().fit(X, T).weights(Q)
    with pytest.raises(IncompatibleError, match="NaN in row 0"):
        KernelRidge(operator=Covariance()).fit(X, T)
    with pytest.raises(ValueError, match="all of column 1"):
        KernelRidge().fit(X[:45], T[:45])
    with pytest.raises(ValueError, match="column 1 has 1"):
        KernelRidge().leave_one_out(X[:46], T[:46])
    with pytest.raises(ValueError, match="infinity in row 7"):
        KernelRidge().fit(X, np.where(np.arange(50)[:, None] == 7, np.inf, T))
