"""The compiled loops of the continuous spaces, against NumPy, at widths around those of their vectors."""

import naive_continuous as naive
import numpy as np
import pytest
from naive_continuous import signed_weights, spd_matrices, unit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from structkit.kernels import Gaussian
from structkit.spaces import SPD, Circle, Huber, Objects, OutputKernel, Pinball, Reals, Simplex, Sphere, Wasserstein
from structkit.spaces._continuous import _base as _continuous
from structkit.spaces._continuous import _spectra


def squares(Y, Z):
    return ((Y - Z) ** 2).sum(axis=1)


def normal(rng, n, d):
    return rng.normal(size=(n, d))


PAIRED = {
    "squared": (Reals(), normal, squares),
    "absolute": (Reals("absolute"), normal, lambda Y, Z: np.abs(Y - Z).sum(axis=1)),
    "pinball": (Reals(Pinball(0.8)), normal, lambda Y, Z: np.maximum(0.8 * (Y - Z), 0.2 * (Z - Y)).sum(axis=1)),
    "circle": (Circle(5), lambda rng, n, d: d * rng.random(n) - d / 2, lambda y, z: naive.squared_arcs(y, z, 5)),
    "sphere": (
        Sphere(),
        lambda rng, n, d: unit(normal(rng, n, d)) * rng.uniform(0.995, 1.005, (n, 1)),
        naive.squared_angles,
    ),
    "simplex": (
        Simplex(),
        lambda rng, n, d: rng.dirichlet(np.ones(d), n) * rng.uniform(0.999, 1.001, (n, 1)),
        naive.hellinger,
    ),
    "kernel": (Objects(OutputKernel(Gaussian(0.1))), normal, lambda Y, Z: 2 - 2 * np.exp(-0.1 * squares(Y, Z))),
}
each_pair = pytest.mark.parametrize(("space", "draw", "formula"), PAIRED.values(), ids=PAIRED)


@each_pair
@pytest.mark.parametrize("threaded", [False, True])
def test_paired_losses_match_numpy(rng, monkeypatch, space, draw, formula, threaded):
    monkeypatch.setattr(_continuous, "_PAIRED_ENTRIES", 200 if threaded else 2**30)
    for d in (2, 7, 8, 9, 40):
        Y, Z = (draw(rng, 300, d).astype(np.float32) for _ in range(2))
        Z[0] = Y[0]
        expected = formula(Y.astype(float), Z.astype(float))
        for pair in [(Y, Z), (Y, Z.astype(">f8")), (np.asfortranarray(Y, float), Z), (Y.tolist(), Z.tolist())]:
            found = space.evaluate(*pair)
            assert_allclose(found, expected, rtol=1e-11, atol=1e-14)
            assert found[0] == 0


@each_pair
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_paired_losses_refuse_what_is_not_finite(rng, space, draw, formula, value):
    Y = draw(rng, 300, 9)
    bad = Y.copy()
    bad.reshape(300, -1)[290, -1] = value
    for pair, name in [((bad, Y), "Y_true"), ((Y, bad), "Y_pred"), ((bad, bad), "Y_true")]:
        with pytest.raises(ValueError, match=f"{name}.*row 290"):
            space.evaluate(*pair)


@pytest.mark.parametrize(
    ("space", "row", "message"),
    [
        (Sphere(), [0, 0], "is a zero vector"),
        (Sphere(), [0, 1.02], "has length 1.02"),
        (Sphere(), [0, 1e200], "has length 1e"),
        (Simplex(), [0, 0], "is all zeros"),
        (Simplex(), [0.5, 0.51], "sums to 1.01"),
        (Simplex(), [1.1, -0.1], "has the negative share"),
    ],
)
def test_paired_losses_refuse_what_is_not_in_the_space(space, row, message):
    good, bad = np.eye(2), np.array([[1.0, 0], row])
    for pair, name in [((bad, good), "Y_true"), ((good, bad), "Y_pred"), ((bad, bad), "Y_true")]:
        with pytest.raises(ValueError, match=f"{name} row 1 {message}"):
            space.evaluate(*pair)


def test_a_share_that_rounds_below_zero_counts_as_zero():
    assert_allclose(Simplex().evaluate(np.array([[0.9, 0.1, 1 - 0.9 - 0.1]]), np.array([[0.9, 0.1, 0]])), 0, atol=1e-30)


def test_a_subclass_keeps_its_own_check():
    class Hemisphere(Sphere):
        def check(self, Y, name="Y"):
            if (np.asarray(Y)[:, 0] < 0).any():
                raise ValueError("below the equator")
            return super().check(Y, name)

    with pytest.raises(ValueError, match="equator"):
        Hemisphere().evaluate(np.eye(2), -np.eye(2))


def test_angles_keep_their_digits_at_both_ends(rng):
    Y = unit(normal(rng, 60, 5))
    Z = unit(Y + np.logspace(-9, 0, 60)[:, None] * normal(rng, 60, 5))
    assert_allclose(Sphere().evaluate(Y, Z), naive.squared_angles(Y, Z), rtol=1e-6)
    assert_allclose(Sphere().evaluate(Y, -Z), naive.squared_angles(Y, -Z), rtol=1e-13)
    assert_allclose(Sphere().fit(Y).risk(np.eye(60), -Z), naive.squared_angles(Y[:, None], -Z), rtol=1e-13)


def test_risks_on_the_circle_match_a_table(rng):
    y, G = np.array([0, 12, 6, 18, *rng.uniform(0, 24, 30)]), normal(rng, 9, 34)
    z = np.concatenate([y, y + 12, [-1e-12], rng.uniform(-50, 50, 20)])
    assert_allclose(Circle(24).fit(y).risk(G, z), G @ naive.squared_arcs(y[:, None], z, 24), atol=1e-10)


@pytest.mark.parametrize("loss", ["squared", Pinball(0.3)])
@pytest.mark.parametrize("offset", [0, 2.0**45])
def test_risks_keep_their_digits_beside_an_offset(rng, loss, offset):
    Y, space = rng.permutation(60).reshape(20, 3) / 4 - 7, Reals(loss)
    expected = space.evaluate(Y.repeat(20, axis=0), np.tile(Y, (20, 1))).reshape(20, 20)
    assert_allclose(space.risk(space.fit_encode(Y + offset), Y + offset), expected, atol=1e-11)


@pytest.mark.parametrize("loss", ["absolute", Pinball(0.25), Huber(1.0)])
def test_ties_go_to_the_least_minimiser(rng, loss):
    space, grid = Reals(loss, bounds=(-1, 7)), np.linspace(-1, 7, 8 * 840 + 1)
    for _ in range(10):
        y, weights = rng.integers(-2, 9, 4).astype(float), rng.integers(-1, 3, (30, 4))
        risks = weights @ space.evaluate(y.repeat(len(grid)), np.tile(grid, 4)).reshape(4, -1)
        first = (risks < risks.min(axis=1, keepdims=True) + 1e-9).argmax(axis=1)
        assert_allclose(space.aggregate(y, weights), grid[first], atol=1e-9)


@pytest.mark.parametrize("deviation", [0.01, 1])
def test_barycentres_on_the_line_match_isotonic_regression(rng, deviation):
    Y, support = rng.dirichlet(np.full(12, 0.3), 40), np.cumsum(rng.lognormal(size=12))
    weights = signed_weights(rng, 20, 40, deviation)
    expected = [naive.line_barycentre(Y, row, support) for row in weights]
    assert_allclose(Simplex(Wasserstein(support=support)).aggregate(Y, weights), expected, atol=1e-10)


@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
def test_hellinger_means_match_numpy_at_any_scale(rng, scale):
    space, G = Simplex().fit(np.eye(3)), normal(rng, 50, 4)
    scores = np.where(G[:, :3].max(axis=1, keepdims=True) > 0, G[:, :3].clip(0), np.eye(3)[G[:, :3].argmax(axis=1)])
    assert_allclose(space.decode(scale * G), unit(scores) ** 2)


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
    steps = 1e-8 * normal(rng, 20, 36).reshape(20, 6, 6)
    Y = linalg.expm(steps + steps.mT)
    assert_allclose(SPD(loss).evaluate(Y, Y[::-1]), ((Y - Y[::-1]) ** 2).sum(axis=(1, 2)), rtol=1e-5)


@pytest.mark.parametrize("d", [3, 41])
@pytest.mark.parametrize(("least", "message"), [(-1e-3, "not positive"), (1e-17, "singular"), (1e-12, None)])
def test_definiteness_is_judged_in_every_lane(rng, d, least, message):
    Y = spd_matrices(rng, 70, d)
    Y[66] = np.diag([least, *np.ones(d - 1)])
    if message is None:
        assert_array_equal(SPD().check(Y)[66], Y[66])
    else:
        with pytest.raises(ValueError, match=f"row 66 is .*{message}"):
            SPD().check(Y)


@pytest.mark.parametrize("centres", [[140.0], [20.0, 140.0, 290.0]])
def test_angles_that_lie_close_together_keep_their_risks(rng, centres):
    places = rng.integers(len(centres), size=60)
    y, z = np.take(centres, places) + 1e-7 * rng.normal(size=(2, 60))
    weights, space = rng.random((6, 60)) * (places == places[:6, None]), Circle(360)
    G, risks = weights @ space.fit_encode(y), weights @ naive.squared_arcs(y[:, None], z, 360)
    assert_allclose(space.risk(G, z), risks, rtol=1e-7)
    assert_array_equal(space.decode(G, candidates=z), z[risks.argmin(axis=1)])
    listed, own = space.topk(G, 3)
    assert_allclose(own, np.einsum("qn,qnk->qk", weights, naive.squared_arcs(y[:, None], listed[:, None], 360)))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_one_matrix_on_a_far_scale_only_scales_the_mean(rng, scale):
    Y, weights = spd_matrices(rng, 6, 3), np.array([[0.01, 0.19, 0.2, 0.2, 0.2, 0.2]])
    expected = SPD().aggregate(Y, weights)
    Y[0] *= scale
    assert_allclose(SPD().aggregate(Y, weights) / scale**0.01, expected, atol=1e-5)


def test_weights_too_small_for_a_reciprocal_give_the_same_direction(rng):
    Y, weights = unit(normal(rng, 20, 3) + 1), rng.integers(1, 9, size=(4, 20))
    assert_allclose(Sphere().aggregate(Y, weights * 2.0**-1060), Sphere().aggregate(Y, weights), atol=1e-9)


def test_a_far_bin_costs_the_transport_risks_no_digits(rng):
    Y, weights = np.column_stack([np.zeros(600), rng.dirichlet(np.ones(4), 600)]), rng.random((8, 600))
    space = Simplex(Wasserstein(support=[-1e6, 1, 2, 3, 4]))
    listed, risks = space.topk(weights @ space.fit_encode(Y), 2)
    for row, outputs, own in zip(weights, listed, risks, strict=True):
        assert_allclose(own, [row @ space.evaluate(Y, np.tile(z, (600, 1))) for z in outputs], rtol=1e-10)
