import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from naive_continuous import signed_weights, unit
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.kernels import Gaussian
from structkit.operators import Covariance, Fixed
from structkit.regressors import KernelRidge, LinearRidge, Neighbors
from structkit.spaces import Cauchy, Huber, Multilabel, Ordinal, Pinball, Rankings, Reals, Sequences, Simplex, Smooth
from structkit.testing import check_loss


def bump(true, pred):
    return 1 - np.exp(-((true - pred) ** 2))


FORMULAS = {
    "squared": ("squared", lambda r: r**2),
    "absolute": ("absolute", np.abs),
    "pinball": (Pinball(0.8), lambda r: np.where(r > 0, 0.8 * r, -0.2 * r)),
    "huber": (Huber(0.7), lambda r: np.where(abs(r) < 0.7, r**2 / 2, 0.7 * (abs(r) - 0.35))),
    "cauchy": (Cauchy(0.2), lambda r: 0.2 * np.log(1 + r**2 / 0.2)),
}
each_loss = pytest.mark.parametrize(("loss", "formula"), FORMULAS.values(), ids=FORMULAS)


def assert_beats_grid(weights, y, found, formula, grid):
    best = (weights @ formula(y[:, None] - grid)).min(axis=1)
    assert ((weights * formula(y - found[:, None])).sum(axis=1) <= best + 1e-9).all()


@each_loss
def test_signed_weights_match_a_grid(rng, loss, formula):
    for _ in range(5):
        y, weights = (2 * rng.normal(size=8)).round(1), signed_weights(rng, 60, 8)
        found, info = Reals(loss).aggregate(y, 3 * weights, return_info=True)
        assert_beats_grid(weights, y, found, formula, np.linspace(-40, 40, 16001))
        assert info.converged.all()
        assert (info.exact == (not isinstance(loss, Cauchy))).all()


@pytest.mark.parametrize(("loss", "formula"), [*FORMULAS.values(), (bump, lambda r: bump(r, 0))])
@pytest.mark.parametrize("bounds", [(-1, 1.5), (-6, 7), (5, 6), (0.5, 0.5)])
def test_bounds_admit_weights_of_any_sum(rng, loss, formula, bounds):
    y, weights = 2 * rng.normal(size=8), np.vstack([rng.normal(size=(60, 8)), np.zeros(8)])
    found = Reals(loss, bounds=bounds).aggregate(y, weights)
    assert bounds[0] <= found.min() <= found.max() <= bounds[1]
    assert_beats_grid(weights, y, found, formula, np.linspace(*bounds, 4001))


@each_loss
def test_coordinates_are_decoded_alone(rng, loss, formula):
    Y, weights = rng.normal(size=(9, 3)), signed_weights(rng, 10, 9)
    lows, highs = [None, 0, -0.1], [0.2, None, 0.1]
    found = Reals(loss, bounds=(lows, highs)).aggregate(Y, weights)
    for column, bounds in enumerate(zip(lows, highs, strict=True)):
        alone = Reals(loss, bounds=bounds).aggregate(Y[:, column], weights)
        np.testing.assert_allclose(found[:, column], alone, atol=1e-9)
    np.testing.assert_allclose(Reals(loss).evaluate(Y, Y[::-1]), formula(Y - Y[::-1]).sum(axis=1))
    check_loss(Reals(loss), Y)


@each_loss
@pytest.mark.parametrize("weights", [[1, -1], [-1, 0.5], [0, 0]])
def test_a_sum_of_zero_or_less_is_refused(loss, formula, weights):
    with pytest.raises(ValueError, match="positive sum"):
        Reals(loss, bounds=(0, None)).aggregate([1, 2], [weights])


@each_loss
def test_an_offset_changes_nothing(rng, loss, formula):
    y, weights = rng.normal(size=20), signed_weights(rng, 20, 20, 0.1)
    near, far = Reals(loss).fit(y), Reals(loss).fit(y + 1e8)
    G, far_G = weights @ near.encode(y), weights @ far.encode(y + 1e8)
    np.testing.assert_allclose(far.decode(far_G) - 1e8, near.decode(G), atol=1e-5)
    np.testing.assert_allclose(far.risk(far_G, y + 1e8), near.risk(G, y), atol=1e-5)


@pytest.mark.parametrize("loss", ["absolute", Huber(0.5), Cauchy(0.3)])
def test_a_huge_outlier_costs_no_digits(rng, loss):
    y, weights = rng.normal(size=30), rng.dirichlet(np.ones(32) * 9, 20)
    mild, huge = (Reals(loss).aggregate([-size, *y, size], weights) for size in (1e7, 1e18))
    np.testing.assert_allclose(huge, mild, atol=1e-6)


@pytest.mark.parametrize("own_weight", [0, 1e-17, -1e-17])
def test_a_held_out_output_is_not_chosen_from_a_tie(own_weight):
    assert Reals("absolute").aggregate([0.1, 0.37, 0.9], [[0.3, own_weight, 0.3]]) == 0.1


def test_smooth_losses_agree_in_every_form(rng):
    Y, weights = rng.uniform(1, 3, size=(7, 2)), signed_weights(rng, 4, 7, 0.1)

    def batched(true, pred):
        return (pred - true * np.log(pred)).sum(axis=-1)

    for loss in (batched, Smooth(batched), Smooth(batched, lambda true, pred: 1 - true / pred)):
        np.testing.assert_allclose(Reals(loss, bounds=(0.01, 50)).aggregate(Y, weights), weights @ Y, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_smooth_loss_in_any_units(rng, scale):
    Y, weights = rng.normal(size=(9, 5)) * [1, 1, 1, 1e3, 1e-3] * scale, rng.dirichlet(np.ones(9), 5)
    units = Y.std(axis=0)
    found = Reals(Smooth(lambda y, z: (((y - z) / units) ** 2).sum(axis=1))).aggregate(Y, weights)
    np.testing.assert_allclose(found / units, weights @ Y / units, atol=1e-5)


@pytest.mark.parametrize(
    "function", [lambda y, z: (y - z) ** 2 * (3 if y > z else 1), lambda y, z: (y - z) ** 2 * (1 + 2 * np.all(y > z))]
)
def test_a_function_that_takes_only_scalars(function):
    np.testing.assert_allclose(Reals(function).aggregate([0, 1], [[1, 1]]), [0.75], atol=1e-6)


def test_a_wrong_derivative_is_reported():
    space = Reals(Smooth(lambda y, z: (y - z) ** 2, lambda y, z: np.ones_like(z)))
    assert not space.aggregate([0, 1], [[0.3, 0.7]], return_info=True)[1].converged.any()
    with pytest.warns(ConvergenceWarning, match="1 of 1 queries"):
        space.aggregate([0, 1], [[0.3, 0.7]])


ANGLES = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
RING = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
RINGS = {
    "projection": unit,
    "dict": {"type": "eq", "fun": lambda z, r: z @ z - r, "args": (1,)},
    "nonlinear": [optimize.NonlinearConstraint(lambda z: z @ z, 1, 1, jac=lambda z: 2 * z)],
    "points": RING,
}


@pytest.mark.parametrize("constraint", RINGS.values(), ids=RINGS)
@pytest.mark.parametrize("name", ["squared", "huber"])
def test_every_form_of_constraint(rng, constraint, name):
    loss, formula = FORMULAS[name]
    Y, weights = RING[rng.choice(1500, 8)] + rng.normal(size=(8, 2)) / 10, signed_weights(rng, 8, 8, 0.2)
    space = Reals(loss, constraint=constraint)
    found = space.aggregate(Y, weights)
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-9)
    best = (weights @ formula(Y[:, None] - RING).sum(axis=2)).min(axis=1)
    assert ((weights * formula(Y - found[:, None]).sum(axis=2)).sum(axis=1) <= best + 1e-8).all()
    alternatives = space.fit(Y).topk(weights @ space.encode(Y), 3)[0]
    np.testing.assert_allclose(np.linalg.norm(alternatives, axis=2), 1, atol=1e-8)
    with pytest.raises(ValueError, match="candidates row 1 breaks"):
        space.aggregate(Y, weights, candidates=[[1, 0], [2, 0]])


@pytest.mark.parametrize("constraint", RINGS.values(), ids=RINGS)
def test_the_centre_of_a_ring_gets_a_point_on_it(constraint):
    found = Reals(constraint=constraint).aggregate([[1, 0], [-1, 0]], [[1, 1]])
    np.testing.assert_allclose(np.linalg.norm(found), 1)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e7])
def test_linear_constraints_with_bounds(rng, scale):
    Y = rng.normal(size=(10, 4))
    space = Reals(bounds=(0, None), constraint=optimize.LinearConstraint(np.ones((1, 4)), scale, scale))
    found, info = space.aggregate(scale * Y, np.eye(10), return_info=True)
    shifts = [optimize.brentq(lambda t, y=y: (y - t).clip(0).sum() - 1, -9, 9) for y in Y]
    np.testing.assert_allclose(found / scale, (Y - np.array(shifts)[:, None]).clip(0), atol=1e-7)
    assert info.exact.all()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Reals(bounds=(2, 1)), "no value for coordinate 0"),
        (Reals(bounds=([0, 0, 0], 1)), "bounds must be"),
        (Reals(bounds=(np.nan, 1)), "no value"),
        (Reals(bounds=(0, 1), constraint=unit), "cannot be combined"),
        (Reals(bounds=(5, 6), constraint=RING), "No point"),
        (Reals(bounds=(5, 6), constraint=RINGS["dict"]), "No point"),
        (Reals(constraint=np.ones((4, 3))), "shape"),
        (Reals(constraint=lambda z: z[:1]), "shape"),
        (Reals(constraint={"fun": sum}), "type"),
        (Reals(Pinball(1)), "quantile"),
        (Reals(Huber(0)), "delta"),
        (Reals(Cauchy(-1)), "gamma"),
        (Reals("hinge"), "must be 'squared'"),
    ],
)
def test_bad_parameters(space, message):
    with pytest.raises(ValueError, match=message):
        space.fit([[0.0, 1.0], [1.0, 0.5]])


def test_a_hopeless_cauchy_scan_is_refused(rng):
    with pytest.raises(ValueError, match="Raise gamma"):
        Reals(Cauchy()).fit(1e6 * rng.normal(size=10_000))


def test_outputs_as_users_hold_them(rng):
    Y, weights = rng.integers(0, 5, size=(6, 2)), signed_weights(rng, 3, 6)
    frame = pd.DataFrame(Y, columns=["a", "b"])
    for held in (Y.tolist(), frame, pl.DataFrame(Y), sparse.coo_array(Y), Y.astype(np.float32), pd.Series(list(Y))):
        np.testing.assert_allclose(Reals().aggregate(held, weights), weights @ Y)
    assert Reals().aggregate(frame["a"], weights).shape == (3,)
    assert Reals().aggregate(Y[:, :1], weights).shape == (3, 1)
    assert not Reals().evaluate(frame, frame[["b", "a"]]).any()
    assert not Reals().evaluate(Y[:, 0], Y[:, :1]).any()
    with pytest.raises(ValueError, match="NaN or infinity in row 1"):
        Reals().fit([0, np.inf])
    with pytest.raises(ValueError, match="must have shape"):
        Reals().evaluate(Y, Y[:, 0])


@pytest.mark.parametrize(
    "regressor",
    [
        KernelRidge(),
        KernelRidge(operator=Covariance()),
        KernelRidge(operator=Fixed(np.eye(3) + 0.5)),
        ExtraTreesRegressor(3, random_state=0),
    ],
)
def test_squared_loss_is_the_regressor_itself(problem, regressor):
    X, Y, queries = problem
    model, expected = StructuredPredictor(Reals(), regressor).fit(X, Y), regressor.fit(X, Y).predict(queries)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_embedding(queries)[:, :3], expected, atol=1e-6)
    gaps = model.predict_risk(queries, Y) - ((expected[:, None] - Y) ** 2).sum(axis=2)
    np.testing.assert_allclose(np.ptp(gaps, axis=1), 0, atol=1e-5)


@each_loss
def test_a_far_query_gets_a_central_output_and_models_pickle(problem, loss, formula):
    X, Y, _ = problem
    model = StructuredPredictor(Reals(loss)).fit(X, Y + 100)
    found = model.predict(X[:1] + 1e3)
    np.testing.assert_allclose(found, 102, atol=1.5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X[:1] + 1e3), found)


def test_pinball_predicts_its_quantile(rng):
    X, y = rng.uniform(size=(600, 1)), rng.normal(size=600)
    assert 0.85 < np.mean(y < StructuredPredictor(Reals(Pinball(0.9)), Neighbors(100)).fit(X, y).predict(X)) < 0.95


def test_tuned_cauchy_ignores_outliers(rng):
    X = rng.uniform(-1, 1, size=(200, 1))
    clean = np.sin(3 * X[:, 0])
    y = clean + rng.normal(size=200) / 10 + (rng.random(200) < 0.1) * rng.uniform(-10, 10, 200)
    models = [StructuredPredictorCV(Reals(loss), KernelRidge(Gaussian(10))) for loss in (Cauchy(0.1), "squared")]
    robust, plain = (np.std(model.fit(X, y).predict(X) - clean) for model in models)
    assert robust < plain / 2


def test_squared_risks_keep_their_digits_beside_an_outlier_or_an_offset(rng):
    for y in (np.append(rng.normal(size=9), 1e12), 1e9 + rng.normal(size=10)):
        space, weights = Reals(), np.append(rng.dirichlet(np.ones(9)), 0)
        risks = space.risk([weights @ space.fit_encode(y)], y[:3])
        np.testing.assert_allclose(risks[0], weights @ (y[:, None] - y[:3]) ** 2, atol=1e-5)


@pytest.mark.parametrize("bounds", [None, (0, 2)])
def test_squared_loss_trains_on_shards(problem, bounds):
    array = pytest.importorskip("dask.array")
    X, Y, queries = problem
    models = [StructuredPredictor(Reals(bounds=bounds), LinearRidge(reg=1e-3)) for _ in range(2)]
    models[0].fit(X, Y), models[1].fit(array.from_array(X, (17, 4)), array.from_array(Y, (17, 3)))
    np.testing.assert_allclose(*(model.predict(queries) for model in models))
    np.testing.assert_allclose(*(model.predict_risk(queries, np.ones((1, 3))) for model in models))


def test_a_sum_that_is_zero_but_for_rounding_is_refused():
    with pytest.raises(ValueError, match="positive sum"):
        Reals().aggregate([1, 2, 4], [[0.1, 0.2, -0.3]])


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


@pytest.mark.parametrize("space", [Reals(Huber()), Reals(Cauchy()), Reals(lambda y, z: (y - z) ** 2)])
def test_a_loss_that_is_fitted_again_forgets_its_first_outputs(space):
    loss = space.make_loss()
    for y in (0.0, 7.0):
        assert_allclose(loss.fit(np.array([y, y + 0.5])).decode(np.ones((1, 2))).outputs, y + 0.25, atol=1e-6)


@pytest.mark.parametrize("units", [[1e6, 1e-6, 1e-6], [1e-5, 1e-13, 1e-13]])
def test_a_constraint_holds_on_coordinates_in_tiny_units(rng, units):
    Y, weights = rng.normal(size=(20, 3)), rng.dirichlet([0.2] * 20, 6)

    def answers(units):
        plane = optimize.LinearConstraint([[0, 1, 1]], units[1], np.inf)
        ring = optimize.NonlinearConstraint(lambda z: z[1:] @ z[1:], units[1] ** 2, units[1] ** 2)
        return [Reals(constraint=constraint).aggregate(Y * units, weights) / units for constraint in (plane, ring)]

    assert_allclose(answers(units), answers(np.ones(3)), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "candidates", "expected"),
    [
        ({"constraint": [0.0, 5.0, 10.0]}, None, [0, 10]),
        ({"constraint": optimize.LinearConstraint([[1.0]], 12, np.inf)}, None, [12, 12]),
        ({"bounds": (0, None)}, [0.0, 10.0], [0, 10]),
    ],
)
def test_the_training_range_is_no_bound_on_a_smooth_loss(options, candidates, expected):
    found = Reals(lambda y, z: (y - z) ** 2, **options).aggregate([1.0, 9.0], np.eye(2), candidates=candidates)
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("total", "is_projection"), [(4, False), (40, False), (40, True)])
def test_a_smooth_loss_follows_a_constraint_beyond_the_training_range(total, is_projection):
    def project(z):
        return z + (total - z.sum()) / 2

    poisson = Smooth(lambda y, z: (z - y * np.log(z)).sum(axis=1))
    Y = np.array([[1.0, 9.0], [9.0, 1.0]])
    space = Reals(poisson, constraint=project if is_projection else optimize.LinearConstraint([[1, 1]], total, total))
    assert_allclose(space.aggregate(Y, np.eye(2)), Y * total / 10, rtol=1e-3)


@pytest.mark.parametrize("dtype", ["m8[ns]", "m8[ms]", "m8[D]", "M8[ns]", "M8[s]", "M8[D]"])
def test_bounds_on_times_may_have_any_unit(dtype):
    low, high, late = np.array([1, 2, 3], f"{dtype[:2]}[D]").astype(dtype)
    for side in high, [high], np.array([high]), pd.Series([high]), pd.Series([high])[0]:
        assert Reals(bounds=(None, side)).aggregate(np.array([low, late]), [[0, 1]]) == high


@pytest.mark.parametrize("loss", [Huber(), Pinball(), Smooth(lambda y, z: np.c_[(y - z) ** 2].sum(axis=1))])
@pytest.mark.parametrize(
    ("kind", "Y"),
    [
        (Simplex, 0.85 * np.eye(3) + 0.05),
        (Ordinal, np.array([1, 2, 4])),
        (Multilabel, np.eye(3, dtype=int)),
        (Sequences, np.eye(3, dtype=int)),
        (Rankings, np.array([[1, 2, 3], [2, 3, 1], [3, 1, 2]])),
    ],
)
def test_in_another_space_a_loss_on_reals_chooses_a_training_output(loss, kind, Y):
    weights = np.array([[0.3, 0.4, 0.3]])
    assert_allclose(kind(loss).aggregate(Y, weights), Y[[1]])
    with pytest.raises(ValueError, match="Several quantiles"):
        kind(Pinball([0.1, 0.9])).fit(Y)
