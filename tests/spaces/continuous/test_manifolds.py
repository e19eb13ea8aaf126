import pickle

import naive_continuous as naive
import numpy as np
import pandas as pd
import pytest
from naive_continuous import affine_distance, signed_weights, spd_matrices, unit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge

from structkit import StructuredPredictor, StructuredPredictorCV, _jit
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge
from structkit.spaces import SPD, Circle, Manifold, Product, Reals, Sphere
from structkit.spaces._continuous import _descent
from structkit.spaces._continuous._weights import rescaled
from structkit.testing import check_loss


@pytest.mark.parametrize("period", [2 * np.pi, np.pi, 360])
def test_circle_matches_a_grid(rng, period):
    y = period * np.array([0, 0.5, 0.25, 0.75, -1e-18, *rng.uniform(-3, 3, 4)])
    weights = np.vstack([rng.normal(size=(200, 9)) * (rng.random((200, 9)) < 0.7), np.zeros(9)])

    def losses(z):
        return np.angle(np.exp(2j * np.pi * (y[:, None] - z) / period)) ** 2

    found, info = Circle(period).aggregate(y, weights, return_info=True)
    best = (weights @ losses(np.linspace(0, period, 4001))).min(axis=1)
    assert ((weights * losses(found).T).sum(axis=1) <= best + 1e-9).all()
    assert 0 <= found.min() <= found.max() < period
    assert info.exact.all()
    np.testing.assert_allclose(Circle(period).evaluate(y, np.ones(9)), losses(1)[:, 0] * (period / 2 / np.pi) ** 2)


def test_arcs_match_numpy():
    cosines = np.cos(np.linspace(1e-6, np.pi - 1e-3, 999))[:, None]
    pulls, sums = cosines.copy(), np.empty((3, 999))
    _jit.sphere.arcs_inplace(pulls, np.ones((1, 1)), np.zeros(999, np.intp), sums)
    np.testing.assert_allclose(sums[0], np.arccos(cosines[:, 0]) ** 2, rtol=1e-13)
    np.testing.assert_allclose(pulls, np.arccos(cosines) / np.sqrt((1 - cosines) * (1 + cosines)), rtol=1e-13)


@pytest.mark.parametrize("d", [2, 3])
def test_sphere_matches_a_grid_with_antipodes(rng, d):
    grid = unit(rng.normal(size=(20_000, d)))
    for _ in range(6):
        Y, weights = unit(rng.normal(size=(7, d))), signed_weights(rng, 40, 7, 1.0)
        Y[1] = -Y[0]
        found, info = Sphere().aggregate(Y, weights, return_info=True)
        best = (weights @ np.arccos((Y @ grid.T).clip(-1, 1)) ** 2).min(axis=1)
        assert ((weights * np.arccos((found @ Y.T).clip(-1, 1)) ** 2).sum(axis=1) <= best + 1e-6).all()
        np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-15)
        assert info.converged.all()


def test_a_proven_minimum_is_global(rng):
    grid, Y = unit(rng.normal(size=(5000, 2))), unit(rng.normal(size=(6, 2)))
    G = rng.dirichlet(np.ones(6), 300)
    loss = Sphere().fit(Y).loss_
    found, proven = loss._descend(*rescaled(G), np.arange(300), grid[:300])
    beaten = found.values > loss.risk(G, grid).min(axis=1) + 1e-9
    assert proven.any()
    assert beaten.any()
    assert not (proven & beaten).any()


@pytest.mark.parametrize(
    ("weights", "angle"), [([1, 1], np.pi / 2), ([3, 1], np.pi / 4), ([1, -1], 0), ([-1, 0], np.pi)]
)
def test_two_poles(weights, angle):
    np.testing.assert_allclose(Sphere().aggregate([[0, 0, 1], [0, 0, -1]], [weights])[0, 2], np.cos(angle), atol=1e-7)


def test_a_tight_cluster_keeps_its_digits(rng):
    Y, weights = unit(rng.normal(size=50) + 1e-7 * rng.normal(size=(9, 50))), signed_weights(rng, 5, 9)
    np.testing.assert_allclose(Sphere().aggregate(Y, weights), unit(weights @ Y), atol=1e-13, rtol=0)
    np.testing.assert_allclose(Sphere().evaluate(Y[:1], Y[1:2]), ((Y[0] - Y[1]) ** 2).sum(), rtol=1e-6)


def test_sphere_is_exact_only_with_a_proof():
    Y = unit(np.array([[2, 0], [-1, 3**0.5], [-1, -(3**0.5)]]))
    info = Sphere().aggregate(Y, [[1, 1, 0], [2, -1, 0], [1, 1, 1]], return_info=True)[1]
    assert info.exact.tolist() == [True, False, False]


def sphere_exp(Z, V):
    angles = np.linalg.norm(V, axis=1, keepdims=True)
    return np.cos(angles) * Z + np.sinc(angles / np.pi) * V


def sphere_log(Z, Y):
    cosines = (Z * Y).sum(axis=1, keepdims=True).clip(-1, 1)
    return (Y - cosines * Z) / np.sinc(np.arccos(cosines) / np.pi)


def test_a_users_manifold_agrees_with_the_built_in_one(rng):
    Y, weights = unit(rng.normal(size=(20, 4)) + 2), signed_weights(rng, 20, 20, 0.1)
    found = Manifold(sphere_exp, sphere_log).aggregate(Y, weights)
    np.testing.assert_allclose(found, Sphere().aggregate(Y, weights), atol=1e-6)
    with pytest.raises(ValueError, match="log must return one velocity"):
        Manifold(sphere_exp, lambda Z, Y: 0.0).aggregate(Y, weights)


def test_running_out_of_rounds_is_reported(rng, monkeypatch):
    monkeypatch.setattr(_descent, "MAX_ROUNDS", 2)
    Y, weights = spd_matrices(rng, 6, 3, 1e4), np.ones((1, 6))
    found, info = SPD().aggregate(Y, weights, return_info=True)
    assert not info.converged[0]
    assert not info.exact[0]
    start = SPD("log_euclidean").aggregate(Y, weights)
    assert sum(affine_distance(y, found[0]) - affine_distance(y, start[0]) for y in Y) <= 1e-9
    with pytest.warns(ConvergenceWarning):
        SPD().aggregate(Y, weights)


def test_rounded_outputs_are_accepted(rng):
    vectors, matrices = unit(rng.normal(size=(5, 30))), spd_matrices(rng, 5, 3)
    for held in (vectors.astype(np.float32), vectors.round(4), pd.DataFrame(vectors)):
        np.testing.assert_allclose(Sphere().aggregate(held, np.eye(5)), vectors, atol=1e-4)
    skewed = matrices + 1e-6 * rng.normal(size=matrices.shape)
    for held in (skewed.astype(np.float32), matrices.tolist(), pd.Series(list(matrices))):
        np.testing.assert_allclose(SPD().aggregate(held, np.eye(5)), matrices, atol=1e-4)


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (Sphere(), [[1, 0], [0, 0]], "row 1 is a zero vector"),
        (Sphere(), [[1, 0], [3, 4]], "row 1 has length 5"),
        (Sphere(), [[1], [1]], "Use Circle"),
        (Circle(), [[1, 0]], "one angle per row"),
        (Circle(0), [1], "period"),
        (SPD(), [np.eye(2), np.ones((2, 2))], "row 1 is singular"),
        (SPD(), [np.eye(2), -np.eye(2)], "row 1 is singular or not positive"),
        (SPD(), [np.eye(2), [[2, 1], [0, 2]]], "row 1 is not symmetric"),
        (SPD(), [np.eye(2), np.eye(3)], "row 1 has shape"),
        (SPD(), [np.eye(2), np.eye(2) * np.nan], "row 1"),
        (SPD(), np.eye(2), "one square matrix per row"),
        (SPD(), [], "no rows"),
    ],
)
def test_invalid_outputs_are_refused(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


SPACES = {
    "circle": (Circle(), lambda T: T[:, 0] + 4),
    "sphere": (Sphere(), lambda T: unit(T - 1.5)),
    "affine": (SPD(), lambda T: linalg.expm(T[:, [[0, 1], [1, 2]]])),
    "log_euclidean": (SPD("log_euclidean"), lambda T: linalg.expm(T[:, [[0, 1], [1, 2]]])),
    "own": (Manifold(sphere_exp, sphere_log), unit),
}


@pytest.mark.parametrize(("space", "outputs"), SPACES.values(), ids=SPACES)
def test_tuned_models_beat_a_constant(problem, space, outputs):
    X, T, queries = problem
    Y = outputs(T)
    check_loss(space, Y[:15], rtol=1e-6)
    model = StructuredPredictorCV(space, KernelRidge(Gaussian(0.2)), {"regressor__reg": [1e-3, 10]}).fit(X, Y)
    constant = space.aggregate(Y, np.ones((50, 50)))
    assert -model.best_score_ < space.evaluate(Y, constant).mean()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries), model.predict(queries))
    np.testing.assert_allclose(model.predict_topk(queries, 2)[0][:, 0], model.predict(queries))


def test_other_regressors_and_products(problem):
    X, T, queries = problem
    Y = SPACES["affine"][1](T)
    SPD().check(StructuredPredictor(SPD("log_euclidean"), Ridge()).fit(X, Y).predict(queries))
    rows, weights = list(zip(T[:, 0], unit(T), Y, strict=True)), np.ones((1, 50))
    found = Product([Reals(), Sphere(), SPD()]).aggregate(rows, weights)[0]
    np.testing.assert_allclose(found[0], T[:, 0].mean())
    np.testing.assert_allclose(found[2], SPD().aggregate(Y, weights)[0])


def test_a_users_manifold_leaves_a_poor_basin(rng):
    ring = Manifold(lambda Z, V: (Z + V) % 1, lambda Z, Y: (Y - Z + 0.5) % 1 - 0.5)
    y, weights = rng.random(8), rng.dirichlet(np.ones(8), 40)
    found, exact = ring.aggregate(y, weights), Circle(1).aggregate(y, weights)
    assert np.mean(Circle(1).evaluate(exact, found) < 1e-10) >= 0.95


def test_angles_keep_their_digits_at_both_ends(rng):
    Y = unit(rng.normal(size=(60, 5)))
    Z = unit(Y + np.logspace(-9, 0, 60)[:, None] * rng.normal(size=(60, 5)))
    assert_allclose(Sphere().evaluate(Y, Z), naive.squared_angles(Y, Z), rtol=1e-6)
    assert_allclose(Sphere().evaluate(Y, -Z), naive.squared_angles(Y, -Z), rtol=1e-13)
    assert_allclose(Sphere().fit(Y).risk(np.eye(60), -Z), naive.squared_angles(Y[:, None], -Z), rtol=1e-13)


def test_risks_on_the_circle_match_a_table(rng):
    y, G = np.array([0, 12, 6, 18, *rng.uniform(0, 24, 30)]), rng.normal(size=(9, 34))
    z = np.concatenate([y, y + 12, [-1e-12], rng.uniform(-50, 50, 20)])
    assert_allclose(Circle(24).fit(y).risk(G, z), G @ naive.squared_arcs(y[:, None], z, 24), atol=1e-10)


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


def test_weights_too_small_for_a_reciprocal_give_the_same_direction(rng):
    Y, weights = unit(rng.normal(size=(20, 3)) + 1), rng.integers(1, 9, size=(4, 20))
    assert_allclose(Sphere().aggregate(Y, weights * 2.0**-1060), Sphere().aggregate(Y, weights), atol=1e-9)
