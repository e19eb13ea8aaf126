import naive_continuous as naive
import numpy as np
import pytest
from naive_continuous import affine_distance, signed_weights, spd_matrices
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize

from structkit.spaces import SPD
from structkit.spaces._continuous import _spectra


@pytest.mark.parametrize(("n", "d"), [(3, 1), (70, 2), (130, 5), (4, 17)])
@pytest.mark.parametrize("compiled", [True, False])
def test_whitened_logs_match_singular_values(rng, monkeypatch, n, d, compiled):
    monkeypatch.setattr(_spectra, "_LARGEST_IN_DESCENT", 40 * compiled)
    factors, W, weights = rng.normal(size=(n, d, d)), rng.normal(size=(2, d, d)), rng.normal(size=(2, n))
    factors[0], W[0], weights[1, 1] = np.eye(d), np.eye(d), 0
    whitened = _spectra.WhitenedLogs(factors, weights, resumes=True)
    for steps in ([0, 0], [0.01, 0.001], [1e-6, 3], [0.01, 0.01]):  # short ones resume from the last rotations
        W = (np.eye(d) + np.reshape(steps, (2, 1, 1)) * rng.normal(size=(2, d, d))) @ W
        out, sums = whitened(np.arange(2), W)
        vectors, singular, _ = np.linalg.svd(W[:, None] @ factors)
        logs = (vectors * 2 * np.log(singular)[..., None, :]) @ vectors.mT
        np.testing.assert_allclose(out, np.einsum("qn,qnij->qij", weights, logs), atol=1e-8)
        np.testing.assert_allclose(sums[0], np.einsum("qn,qnij->q", weights, logs**2))


def test_affine_matches_a_general_optimiser(rng):
    Y, weights = spd_matrices(rng, 5, 2), signed_weights(rng, 4, 5)
    found, info = SPD().aggregate(Y, weights, return_info=True)
    assert info.converged.all()
    assert not info.exact.any()
    for row, z in zip(weights, found, strict=True):

        def risk(z, row=row):
            return row @ [affine_distance(y, z) for y in Y]

        best = optimize.minimize(lambda p: risk(linalg.expm([[p[0], p[1]], [p[1], p[2]]])), np.zeros(3)).fun
        assert risk(z) <= best + 1e-9
    np.testing.assert_allclose(SPD().evaluate(Y[:4], found), list(map(affine_distance, Y, found)))


@pytest.mark.parametrize("condition", [10, 1e8])
@pytest.mark.parametrize("d", [4, 12, 41])
def test_two_matrices_give_their_geodesic(rng, condition, d):
    Y, times = spd_matrices(rng, 2, d, condition), np.array([0, 0.2, 0.5, 1.1, -0.1])
    found, info = SPD().aggregate(Y, np.column_stack([1 - times, times]), return_info=True)
    lower = np.linalg.cholesky(Y[0])
    vectors, singular, _ = np.linalg.svd(np.linalg.solve(lower, np.linalg.cholesky(Y[1])))
    roots = lower @ vectors * singular ** times[:, None, None]
    assert SPD().evaluate(roots @ roots.mT, found).max() < 1e-9
    assert info.converged.all()
    assert info.exact.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(("n", "d"), [(8, 3), (200, 4), (5, 12), (3, 41)])
def test_affine_answers_commute_with_a_change_of_units(rng, n, d):
    Y, weights = spd_matrices(rng, n, d), signed_weights(rng, 2, n, 0.3 / n)
    units = np.outer(*[10.0 ** rng.integers(-15, 15, d)] * 2)
    space, scaled = SPD(), SPD()
    listed, risks = space.topk(weights @ space.fit_encode(Y), 3)
    found, own = scaled.topk(weights @ scaled.fit_encode(Y * units), 3)
    assert_allclose(found / units, listed, atol=1e-6)
    assert_allclose(own, risks)
    assert_allclose(scaled.evaluate(Y * units, Y[::-1] * units), space.evaluate(Y, Y[::-1]), atol=1e-12)


def test_log_euclidean_is_the_mean_of_logarithms(rng):
    Y, weights = spd_matrices(rng, 5, 3), signed_weights(rng, 3, 5)
    logs = np.array([linalg.logm(y) for y in Y])
    expected = linalg.expm(np.tensordot(weights, logs, 1))
    np.testing.assert_allclose(SPD("log_euclidean").aggregate(Y, 2 * weights), expected)
    np.testing.assert_allclose(SPD("log_euclidean").evaluate(Y, Y[::-1]), ((logs - logs[::-1]) ** 2).sum((1, 2)))


@pytest.mark.parametrize("loss", ["affine", "log_euclidean"])
def test_wild_weights_still_give_definite_matrices(rng, loss):
    Y = spd_matrices(rng, 6, 3, 1e8)
    found, info = SPD(loss).aggregate(Y, signed_weights(rng, 10, 6, 50), return_info=True)
    assert np.isfinite(SPD(loss).evaluate(found, found[::-1])).all()
    assert not info.exact.any()
    with pytest.raises(ValueError, match="positive sum"):
        SPD(loss).aggregate(Y[:2], [[1, -1]])


def test_a_matrix_that_is_singular_in_float32_is_refused(rng):
    for root in rng.normal(size=(20, 3, 2)).astype(np.float32):
        with pytest.raises(ValueError, match="row 1 is singular"):
            SPD().check([np.diag([1e-4, 1, 1e4]).astype(np.float32), root @ root.T])


@pytest.mark.parametrize(("n", "d"), [(1, 1), (3, 2), (70, 5), (13, 17), (2, 17)])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_spectra_match_lapack(rng, n, d, scale):
    Y, Z = spd_matrices(rng, n, d, 1e3), spd_matrices(rng, n, d)
    Y[0] = np.eye(d) + 1  # a repeated eigenvalue
    values, vectors = np.linalg.eigh(Y)
    logs = (vectors * np.log(values)[:, None]) @ vectors.mT
    assert_allclose(_spectra.logarithms(scale * Y), logs + np.log(scale) * np.eye(d), atol=1e-11)
    logs[-1] = 0
    assert_allclose(_spectra.composed(*_spectra.decomposed(scale * logs)) / scale, logs, atol=1e-12)
    assert_allclose(SPD().evaluate(scale * Y, scale * Z), list(map(naive.affine_distance, Y, Z)), atol=1e-9)


@pytest.mark.parametrize("loss", ["affine", "log_euclidean"])
def test_nearly_equal_matrices_keep_their_distance(rng, loss):
    steps = 1e-8 * rng.normal(size=(20, 36)).reshape(20, 6, 6)
    Y = linalg.expm(steps + steps.mT)
    assert_allclose(SPD(loss).evaluate(Y, Y[::-1]), ((Y - Y[::-1]) ** 2).sum(axis=(1, 2)), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_one_matrix_on_a_far_scale_only_scales_the_mean(rng, scale):
    Y, weights = spd_matrices(rng, 6, 3), np.array([[0.01, 0.19, 0.2, 0.2, 0.2, 0.2]])
    expected = SPD().aggregate(Y, weights)
    Y[0] *= scale
    assert_allclose(SPD().aggregate(Y, weights) / scale**0.01, expected, atol=1e-5)


@pytest.mark.parametrize("d", [3, 41])
@pytest.mark.parametrize("unit", [1, 1e-20])
def test_symmetry_and_definiteness_do_not_depend_on_units(rng, d, unit):
    units = np.outer(*[[unit, unit, *np.ones(d - 2)]] * 2)
    Y = np.array([np.eye(d)] * 3)
    for corner, message in [((1.001, 1.001), "not positive"), ((1, 1), "singular"), ((0, 0.1), "not symmetric")]:
        Y[1, 0, 1], Y[1, 1, 0] = corner
        with pytest.raises(ValueError, match=f"row 1 is .*{message}"):
            SPD().check(Y * units)
    Y[1, 0, 1] = Y[1, 1, 0] = 1 - 1e-12
    assert_array_equal(SPD().check(Y * units), Y * units)


@pytest.mark.parametrize(("n", "d"), [(2, 8), (40, 4), (3, 30)])
def test_log_euclidean_means_keep_variables_in_tiny_units(rng, n, d):
    Y, units = spd_matrices(rng, n, d), np.outer(*[10.0 ** rng.choice([-5, -13], d)] * 2)
    found, info = SPD("log_euclidean").aggregate(Y * units, np.eye(n), return_info=True)
    assert_allclose(found / units, Y, atol=1e-3)
    assert info.exact.all()
