"""A held-out score is what new rows would get."""

import numpy as np
import pandas as pd
import pytest
from naive_ridge import gaussian
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from structkit import ConformalPredictor, StructuredPredictor, StructuredPredictorCV, spaces
from structkit._data._copies import find_copies
from structkit._models.search._sample import draw
from structkit.ensemble import Experts
from structkit.kernels import Gaussian, Precomputed
from structkit.operators import Covariance
from structkit.regressors import Forest, FourierRidge, KernelRidge, NadarayaWatson, Neighbors, NystromRidge
from structkit.spaces import Multiclass, Objects, OutputKernel, Product, Reals


def unit(rng, n):
    Y = rng.normal(size=(n, 3))
    return Y / np.linalg.norm(Y, axis=1, keepdims=True)


def ratings(rng, n):
    return np.where(rng.random((n, 200)) < 0.08, rng.integers(1, 6, (n, 200)), np.nan)


def matrices(rng, n):
    A = rng.normal(size=(n, 2, 4))
    return A @ A.transpose(0, 2, 1)


def normal(rng, n):
    return rng.normal(size=(n, 4))


NOISE = [
    (Multiclass(), lambda rng, n: rng.integers(3, size=n)),
    (spaces.Ordinal(), lambda rng, n: rng.integers(5, size=n)),
    (spaces.Multilabel("f1"), lambda rng, n: rng.random((n, 6)) < 0.4),
    (spaces.Rankings(), lambda rng, n: rng.random((n, 5)).argsort(axis=1) + 1),
    (spaces.Relevance(), ratings),
    (spaces.Sequences(), lambda rng, n: rng.integers(3, size=(n, 4)).tolist()),
    (spaces.Strings(), lambda rng, n: ["".join(word) for word in rng.choice(list("abcd"), (n, 4))]),
    (Reals(), normal),
    (spaces.Circle(), lambda rng, n: rng.uniform(0, 6.28, n)),
    (spaces.Sphere(), unit),
    (spaces.Simplex(), lambda rng, n: rng.dirichlet(np.ones(3), n)),
    (spaces.SPD(), matrices),
    (Objects(OutputKernel(Gaussian(0.3))), normal),
    (Objects(OutputKernel(Gaussian(0.3), n_components=20)), normal),
    (Objects(OutputKernel(Gaussian(0.3), n_components=40, sketch="uniform")), normal),
    (
        Product([Multiclass(), spaces.Relevance()]),
        lambda rng, n: [(1, row) for row in ratings(rng, n)],
    ),
]


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(("space", "noise"), NOISE, ids=[repr(space) for space, _ in NOISE])
def test_no_space_finds_anything_in_noise(rng, space, noise, copies):
    n, grid = 100, {"regressor__kernel__gamma": [0.1, 3.0], "regressor__reg": [1e-5, 1e-2, 1.0]}
    X, Y, rows = rng.normal(size=(3 * n, 4)), noise(rng, 3 * n), np.tile(np.arange(n), copies)
    search = StructuredPredictorCV(space, param_grid=grid).fit(X[rows], [Y[row] for row in rows])
    chance = search.evaluate(X[n:], Y[n:])
    assert -search.best_score_ > chance.mean() - 3 * chance.std() * np.sqrt(1 / n + 1 / len(chance))


FORMS = {
    "dense": (lambda X: X, None),
    "sparse": (lambda X: sparse.csr_array(X * (X > -1)), None),
    "frame": (pd.DataFrame, None),
    "strings": (lambda X: [f"{row[0]:.6f}" for row in X], None),
    "kernel": (lambda X: gaussian(X, X, 0.3), KernelRidge(Precomputed())),
    "average": (lambda X: X, NadarayaWatson()),
}


@pytest.mark.parametrize(("form", "regressor"), FORMS.values(), ids=FORMS)
def test_copies_score_as_one_heavier_row(rng, form, regressor):
    X, y, counts = rng.normal(size=(40, 3)), rng.normal(size=40), rng.integers(1, 4, 40)
    grid = {"regressor__kernel__gamma": [1.0]} if isinstance(regressor, NadarayaWatson) else {"regressor__reg": [1e-3]}
    search, rows = StructuredPredictorCV(Reals(), regressor, grid), rng.permutation(np.arange(40).repeat(counts))
    assert_allclose(search.fit(form(X[rows]), y[rows]).best_score_, search.fit(form(X), y, counts).best_score_, 1e-4)


@pytest.mark.parametrize(
    ("regressor", "options", "groups"),
    [
        (Neighbors(), {}, None),
        (Neighbors(metric="precomputed"), {}, None),
        (KNeighborsRegressor(), {}, None),
        (Forest(ExtraTreesRegressor(3, max_features=2)), {}, None),
        (KernelRidge(Gaussian(3.0), operator=Covariance()), {}, None),
        (KernelRidge(Gaussian(3.0)), {"cv": 4}, None),
        (KernelRidge(Gaussian(3.0)), {}, np.arange(240) % 17),
    ],
    ids=str,
)
def test_folds_keep_copies_together(rng, regressor, options, groups):
    X, y = np.tile(rng.normal(size=(80, 3)), (3, 1)), np.tile(rng.normal(size=80), 3)
    X = cdist(X, X) if getattr(regressor, "metric", "") == "precomputed" else X
    assert -StructuredPredictorCV(Reals(), regressor, **options).fit(X, y, groups=groups).best_score_ > 0.8 * y.var()


@pytest.mark.parametrize("cv", [None, 3])
def test_copies_in_different_shards(rng, cv):
    array = pytest.importorskip("dask.array")
    X, y = np.tile(rng.normal(size=(40, 3)), (2, 1)), np.tile(rng.normal(size=40), 2)
    search = StructuredPredictorCV(Reals(), FourierRidge(n_components=60), {"regressor__reg": [1e-4]}, cv=cv)
    assert_allclose(search.fit(array.from_array(X, (30, 3)), y).best_score_, search.fit(X, y).best_score_, 1e-4)


@pytest.mark.parametrize("levels", [(3,), (26,), (2, 2, 2, 2, 2, 2), (5, 6)])
@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_categories_repeat_by_nature(rng, levels, noise):
    codes = np.column_stack([rng.integers(count, size=300) for count in levels])
    X = np.hstack([np.eye(count)[column] for count, column in zip(levels, codes.T, strict=True)])
    y = (codes.sum(axis=1) + (rng.random(300) < noise)) % 2
    assert find_copies(X, y[:, None], None, False) is None


def test_copies_among_inputs_that_repeat_by_nature(rng):
    X, twice = rng.integers(2, size=(100, 6)), np.tile(np.arange(100), 2)
    labels, numbers = rng.integers(2, size=(100, 1)), rng.normal(size=(100, 1))
    origins = find_copies(X[twice], labels[twice], None, False)
    assert set(np.bincount(origins)) == {0, 2}
    assert_array_equal(np.c_[X, labels][twice][origins], np.c_[X, labels][twice])
    assert_array_equal(find_copies(X[twice[:130]], numbers[twice[:130]], None, False), twice[:130])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_copies_in_a_frame_of_mixed_types(rng, library):
    columns = {"size": rng.normal(size=30), "day": np.arange(30).astype("M8[D]"), "kind": rng.choice(["a", "b"], 30)}
    columns["size"][3], twice = np.nan, np.tile(np.arange(30), 2)
    X = pytest.importorskip(library).DataFrame({name: column[twice] for name, column in columns.items()})
    assert_array_equal(find_copies(X, np.ones((60, 1)), None, False), twice)


@pytest.mark.parametrize("kind", ["binary features", "labelled twice"])
def test_a_table_that_is_there_twice_finds_nothing_in_noise(rng, kind):
    X, y = np.tile(rng.normal(size=(120, 10)), (2, 1)), np.tile(rng.integers(2, size=120), 2)
    X, y = (X > 0, y) if kind == "binary features" else (X, y ^ (np.arange(240) < 20))
    assert -StructuredPredictorCV(Multiclass()).fit(X, y).best_score_ > 0.5 - 3 * np.sqrt(0.25 / 120)


def test_one_column_of_measurements_is_no_category(rng):
    X, twice = rng.normal(size=(50, 1)), np.tile(np.arange(50), 2)
    assert_array_equal(find_copies(X[twice], 1 * (X[twice] > 0), None, False), twice)


def test_a_sample_has_the_heavy_rows_and_stands_for_all():
    weights = np.r_[np.full(5, 200.0), np.ones(1000), np.zeros(50)]
    totals = []
    for seed in range(200):
        rows, stand_for = draw(len(weights), weights, 100, np.random.RandomState(seed)).first(40)
        assert_array_equal(np.c_[rows[:5], stand_for[:5]], np.c_[np.arange(5), weights[:5]])
        assert rows.max() < 1005
        totals.append(stand_for[5:].sum())
    assert_allclose(np.mean(totals), 1000, rtol=0.04)


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (Reals(), {"regressor": NystromRidge(Gaussian(1.0), n_centers=5)}),
        (Reals(), {"regressor": make_pipeline(ExtraTreesRegressor(2, max_features=1, min_samples_leaf=2))}),
        (Reals(), {"param_grid": {"regressor": [FourierRidge(n_components=5)]}}),
        (Reals(), {"param_grid": {"regressor__reg": [0.1]}, "cv": ShuffleSplit(2)}),
        (Reals(), {"param_grid": {"regressor__reg": [0.1]}, "cv": KFold(2, shuffle=True)}),
        (Product([Objects(OutputKernel(n_components=3, sketch="uniform"))]), {"param_grid": {"regressor__reg": [0.1]}}),
    ],
)
def test_the_seed_reaches_every_part(problem, space, options):
    X, T, Q = problem
    search, Y = StructuredPredictorCV(space, **options), (T,) if isinstance(space, Product) else T
    before = repr(search)
    first, second = ((search.fit(X, Y).best_score_, search.predict_embedding(Q).tolist()) for _ in range(2))
    assert first == second
    assert repr(search) == before


def test_no_expert_predicts_a_copy_of_its_training_row(rng):
    X, y = np.tile(rng.normal(size=(60, 3)), (2, 1)), np.tile(np.arange(60), 2)
    assert not (Experts([KNeighborsRegressor(1)]).fit_transform(X, y)[:, 0] == y).any()


def test_experts_and_calibrated_models_are_seeded(rng):
    X, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    first, second = (Experts([ExtraTreesRegressor(1)] * 2).fit_transform(X, y) for _ in range(2))
    assert_array_equal(first, second)
    assert (first[:, 0] != first[:, 1]).any()
    conformal = ConformalPredictor(StructuredPredictor(Reals(), FourierRidge(n_components=5)))
    assert conformal.fit(X, y).radius_ == conformal.fit(X, y).radius_


@pytest.mark.parametrize(
    ("space", "output"), [(Multiclass(), "a"), (Reals(), 2.5), (spaces.Multilabel("f1"), [0, 0, 0])], ids=repr
)
def test_a_search_refuses_outputs_that_are_all_equal(space, output):
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(ValueError, match="same output"):
        StructuredPredictorCV(space).fit(X, np.array([output] * 40))


def test_a_few_relabelled_copies_do_not_hide_the_others(rng):
    rows = rng.integers(200, size=600)
    X, y = rng.normal(size=(200, 4))[rows], rng.integers(2, size=200)[rows]
    y[:24] ^= 1
    assert -StructuredPredictorCV(Multiclass()).fit(X, y).best_score_ > 0.35


def test_groups_that_share_copies_do_not_leak_them(rng):
    X, Y = rng.normal(size=(1300, 3)), rng.normal(size=(1300, 2))
    rows, groups = rng.permutation(np.repeat(np.arange(300), 3)), np.arange(900) // 10
    conformal = ConformalPredictor(StructuredPredictor(Reals(), Neighbors(1)), 0.8, random_state=0)
    assert conformal.fit(X[rows], Y[rows], groups=groups).covers(X[300:], Y[300:]).mean() > 0.65
    experts = Experts({"nearest": StructuredPredictor(spaces.Multilabel(), Neighbors(1))})
    assert (experts.fit_transform(X[rows], Y[rows] > 0, groups=groups)[:, 0] != (Y[rows] > 0)).mean() > 0.4


@pytest.mark.parametrize("columns", [1, 2])
def test_sites_that_repeat_often_with_a_little_noise_are_no_copies(rng, columns):
    site = rng.integers(60, size=600)
    y = rng.integers(2, size=60)[site] ^ (rng.random(600) < 0.07)
    assert find_copies(rng.normal(size=(60, columns))[site], y[:, None], None, False) is None


def test_groups_that_share_every_row_are_refused(rng):
    X, groups = np.tile(rng.normal(size=(60, 2)), (5, 1)), np.arange(300) // 60
    with pytest.raises(ValueError, match="has a copy in a held-out group"):
        ConformalPredictor(StructuredPredictor(Reals())).fit(X, X[:, 0], groups=groups)
