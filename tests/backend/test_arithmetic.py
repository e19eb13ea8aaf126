"""Products, solves and sums along rows, against NumPy's."""

import numpy as np
import pytest
from naive_ridge import gaussian
from numpy.testing import assert_allclose

from structkit import _jit
from structkit._backend import _array
from structkit._linalg import BandForm, NotPositiveDefiniteError, Symmetric, multiply


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("from_right", "transpose"), list(np.ndindex(2, 2)))
def test_triangular_solves_of_every_form_and_edge(rng, monkeypatch, either_product, dtype, from_right, transpose):
    monkeypatch.setattr(_array, "_SMALL_TRIANGLE", 1)
    for n, width in [(1, 1), (1, 9), (9, 1), (8, 24), (23, 49), (70, 101)]:
        L = (np.tril(rng.normal(size=(n, n))) / n + 2 * np.eye(n)).astype(dtype)
        frame = rng.normal(size=np.add((width, n) if from_right else (n, width), 2)).astype(dtype)
        expected, inverse = frame.copy(), np.linalg.inv(L.T if transpose else L)
        expected[1:-1, 1:-1] = frame[1:-1, 1:-1] @ inverse if from_right else inverse @ frame[1:-1, 1:-1]
        L[np.triu_indices(n, 1)] = np.nan
        _array.triangular_solve_inplace(frame[1:-1, 1:-1], L, from_right=from_right, transpose=transpose)
        assert_allclose(frame, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "r"), [(1, 83, 1), (7, 100, 5), (1001, 333, 8), (333, 77, 130), (5, 0, 2)])
def test_multiply_equals_a_float64_product(rng, dtype, n, d, r):
    A, B, constant = rng.normal(size=(n, d)).astype(dtype), rng.normal(size=(d, r)), rng.normal(size=r)
    assert_allclose(multiply(A, B), A @ B, atol=1e-12)
    assert_allclose(multiply(A, B, constant), A @ B + constant, atol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 49, 130])
def test_band_solves_equal_dense_ones(rng, n):
    K, B, scales = gaussian(*[rng.normal(size=(n, 3))] * 2, 0.5), rng.normal(size=(n, 3)), np.array([0, 0.5, 2])
    form = BandForm(Symmetric.stored(K))
    assert_allclose(form.unrotate(form.solve(form.rotate(B), 0.1)), np.linalg.solve(K + 0.1 * np.eye(n), B), atol=1e-10)
    expected = [np.linalg.solve(scale * K + 0.1 * np.eye(n), b) for scale, b in zip(scales, B.T, strict=True)]
    assert_allclose(form.unrotate(form.shrink(form.rotate(B), scales, 0.1)).T, expected, atol=1e-10)
    for shift in (-2.0, np.nan):
        with pytest.raises(NotPositiveDefiniteError):
            form.solve(B, shift)


def test_softmax_skips_rows_left_out_or_of_no_weight(rng):
    logs, weights, left_out = rng.normal(size=(4, 70)), rng.integers(3, size=70).astype(float), np.arange(4)
    expected = weights * np.exp(logs)
    logs[2] -= 1e3
    logs[3], expected[3] = -np.inf, weights
    logs[:, weights == 0] = 1e3
    expected[left_out, left_out] = 0
    _jit.profile.softmax_inplace(logs, weights, left_out)
    assert_allclose(logs, expected / expected.sum(axis=1, keepdims=True), rtol=1e-11)
