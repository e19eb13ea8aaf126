"""The factored eigendecomposition and the blocked QR, against LAPACK's."""

import numpy as np
import pytest
from naive_ridge import gaussian
from numpy.testing import assert_allclose
from scipy import sparse

from structkit._linalg import NotPositiveDefiniteError, Spectrum, Symmetric, _divided, _spectrum, _tridiagonal, thin_qr
from structkit.operators import Covariance
from structkit.regressors import KernelRidge, LinearRidge


@pytest.fixture
def factored(monkeypatch):
    def switch_on(leaf=8):
        monkeypatch.setattr(_spectrum, "_LARGEST_WHOLE", 0)
        monkeypatch.setattr(_divided, "_LEAF", leaf)
        monkeypatch.setattr(_tridiagonal, "_STEP_ENTRIES", 2**16)

    return switch_on


def with_values(rng, values):
    U = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    return U * values @ U.T


def glued_wilkinson(n):
    """Pairs of eigenvalues that agree to every digit, in clusters that are barely coupled."""
    beside = np.where(np.arange(n - 1) % 21 == 20, 1e-9, 1.0)
    return np.diag(2.0 + abs(np.arange(n) % 21 - 10)) + np.diag(beside, 1) + np.diag(beside, -1)


MATRICES = {
    "smooth kernel": lambda rng, n: gaussian(*[rng.normal(size=(n, 1))] * 2, 0.1),
    "rough kernel": lambda rng, n: gaussian(*[rng.normal(size=(n, 30))] * 2, 0.05),
    "repeated rows": lambda rng, n: gaussian(*[rng.integers(3, size=(n, 2))] * 2, 1.0),
    "clusters": lambda rng, n: with_values(rng, rng.integers(3, size=n) + 1e-14 * rng.random(n)),
    "graded": lambda rng, n: with_values(rng, np.logspace(-25, 0, n)),
    "huge": lambda rng, n: 1e140 * with_values(rng, rng.random(n)),
    "tiny": lambda rng, n: 1e-140 * with_values(rng, rng.random(n)),
    "wilkinson": lambda _, n: glued_wilkinson(n),
    "identity": lambda _, n: np.eye(n),
    "zero": lambda _, n: np.zeros((n, n)),
}


@pytest.mark.parametrize("n", [1, 2, 3, 49, 50, 98, 331])
@pytest.mark.parametrize("kind", MATRICES)
def test_the_factors_diagonalise(rng, factored, kind, n):
    factored()
    A = MATRICES[kind](rng, n)
    spectrum, expected = Spectrum(Symmetric.stored(A)), np.linalg.eigvalsh(A)
    assert len(spectrum.factors) == 3
    rotated, slack = spectrum.rotate(np.eye(n)), 1e-13 * expected[-1]
    assert_allclose(spectrum.rotate(A[:, :3]), rotated @ A[:, :3], rtol=0, atol=slack)
    assert_allclose(spectrum.unrotate(rotated), np.eye(n), atol=1e-13)
    U = spectrum.vectors
    assert_allclose(spectrum.values, expected, rtol=0, atol=slack)
    assert_allclose(rotated, U.T, atol=1e-13)
    assert_allclose(U.T @ U, np.eye(n), atol=1e-13)
    assert_allclose(U * spectrum.values @ U.T, A, rtol=0, atol=slack)


@pytest.mark.parametrize("entry", [np.nan, np.inf, -50.0])
def test_a_bad_matrix_is_refused(rng, factored, entry):
    factored()
    A = MATRICES["rough kernel"](rng, 120)
    A[100, 3] = A[3, 100] = entry
    with pytest.raises(NotPositiveDefiniteError):
        Spectrum(Symmetric.stored(A))


@pytest.mark.parametrize(
    ("model", "width", "density"),
    [
        (KernelRidge(filter="cutoff"), 3, 1),
        (KernelRidge(filter="landweber"), 200, 0.05),
        (KernelRidge(operator=Covariance()), 200, 1),
        (LinearRidge(filter="iterated"), 3, 1),
        (LinearRidge(reg=0), 3, 1),
    ],
)
def test_models_agree_on_both_forms(rng, factored, model, width, density):
    X = rng.normal(size=(150, 40)) @ rng.normal(size=(40, 60))
    T = sparse.random_array((150, width), density=density, format="csr", rng=rng)
    expected = model.fit(X, T).predict(X[:20] + 0.1), model.weights(X[:4])
    factored(leaf=30)
    assert_allclose(model.fit(X, T).predict(X[:20] + 0.1), expected[0], atol=1e-8)
    assert_allclose(model.weights(X[:4]), expected[1], atol=1e-8)


@pytest.mark.parametrize("shape", [(5, 0), (1, 1), (49, 49), (300, 131)])
def test_thin_qr(rng, shape):
    A = rng.normal(size=shape)
    A[:, 1::7] = A[:, :1]
    Q, R = thin_qr(A)
    assert_allclose(Q @ R, A, atol=1e-13)
    assert_allclose(Q.T @ Q, np.eye(shape[1]), atol=1e-13)
    assert not np.tril(R, -1).any()
