import pickle

import numpy as np
import pandas as pd
import pytest
from naive_ridge import gaussian
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit._backend import _memory
from structkit._models._pairing import Encoding
from structkit._models.search import _estimator
from structkit._models.search._scoring import SCORED_ROWS, Score, _scored_rows
from structkit._models.search._walk import descend
from structkit.datasets import make_multilabel, make_rankings
from structkit.kernels import Gaussian, Laplacian, Matern, Precomputed
from structkit.operators import ConditionalCovariance
from structkit.regressors import (
    Axis,
    Forest,
    KernelRidge,
    LinearRidge,
    NadarayaWatson,
    Neighbors,
    NystromRidge,
    Smoother,
    Transformed,
    axes_of,
)
from structkit.spaces import Multiclass, Multilabel, Objects, OutputKernel, Product, Rankings, Reals

GRID = {"regressor__kernel__gamma": np.array([0.1, 1.0]), "regressor__reg": np.array([1e-4, 1e-2, 1.0])}


def distance(true, predicted):
    return np.abs(true - predicted).sum() + (true - predicted).sum() / 2


@pytest.mark.parametrize("space", [Multilabel("f1"), Rankings(), Objects(distance)])
def test_scores_are_the_task_loss_of_refits(problem, rng, space):
    X, T = problem[0][:25], problem[1][:25]
    Y = {Multilabel: 1 * (T > 2), Rankings: T.argsort(axis=1) + 1, Objects: T}[type(space)]
    w = rng.integers(0, 4, 25) * rng.uniform(1, 2, 25)
    search = StructuredPredictorCV(space, param_grid=GRID).fit(X, Y, w)
    for params, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True):
        losses = []
        for i in range(25):
            rest, reg = np.arange(25) != i, params["regressor__reg"] * w.sum() / (w.sum() - w[i])
            model = StructuredPredictor(space).set_params(**{**params, "regressor__reg": reg})
            losses.append(model.fit(X[rest], Y[rest], w[rest]).evaluate(X[i : i + 1], Y[i : i + 1])[0])
        assert_allclose(-score, np.average(losses, weights=w))
    assert search.best_score_ == search.cv_results_["mean_test_score"].max()
    best = StructuredPredictor(space).set_params(**search.best_params_).fit(X, Y, w)
    assert_array_equal(search.predict(problem[2]), best.predict(problem[2]))


@pytest.mark.parametrize(
    ("regressor", "grid"),
    [
        (KernelRidge(), GRID),
        (KernelRidge(operator=ConditionalCovariance()), {**GRID, "regressor__operator__eps": [0.1, 1e-4]}),
        (KernelRidge(filter="cutoff"), GRID),
        (Neighbors(), {"regressor__n_neighbors": [1, 7]}),
        (Ridge(), {"regressor__alpha": [0.1, 100.0]}),
        (None, [{"regressor": [LinearRidge(), NadarayaWatson()]}, GRID]),
    ],
)
def test_folds_agree_with_grid_search(problem, regressor, grid):
    X, Y, groups = problem[0], 1 * (problem[1] > 2), np.arange(50) % 10
    ours = StructuredPredictorCV(Multilabel(), regressor, grid, cv=GroupKFold(5)).fit(X, Y, groups=groups)
    theirs = GridSearchCV(StructuredPredictor(Multilabel(), regressor), grid, cv=GroupKFold(5)).fit(X, Y, groups=groups)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_one_decomposition_serves_every_penalty(problem, monkeypatch):
    calls, original = [], Smoother.leave_one_out
    monkeypatch.setattr(Smoother, "leave_one_out", lambda *arguments: calls.append(1) or original(*arguments))
    search = StructuredPredictorCV(Multilabel(), param_grid=GRID).fit(problem[0], problem[1] > 2)
    assert (len(calls), len(pd.DataFrame(search.cv_results_))) == (2, 6)


def test_groups_are_never_split(rng):
    X, y, groups = rng.normal(size=(30, 3)).repeat(4, axis=0), rng.integers(2, size=30).repeat(4), np.arange(120) // 4
    search = StructuredPredictorCV(Multiclass(), Neighbors(1))
    X = X + 1e-3 * rng.normal(size=X.shape)
    assert search.fit(X, y).best_score_ == 0
    assert search.fit(X, y, groups=groups).best_score_ < -0.25


@pytest.mark.parametrize("cv", [3, StratifiedKFold(3)])
def test_rows_sorted_by_class_get_the_same_choice(rng, cv):
    y = np.arange(90) // 30
    X, order = rng.normal(size=(90, 2)) + 8 * y[:, None], rng.permutation(90)
    search = StructuredPredictorCV(Multiclass(), param_grid={"regressor__kernel__gamma": [1e4, 0.05]}, cv=cv)
    assert search.fit(X, y).best_params_ == clone(search).fit(X[order], y[order]).best_params_
    assert search.best_score_ == 0


def test_a_range_widens_until_its_best_is_inside():
    tried = []

    def score(point):
        tried.append(point)
        return Score((point - 7.3) ** 2, 0.0)

    assert descend(score, [0, 1], (1, 0.25), (-10, 10))[1] == 7.25
    assert len(tried) == len(set(tried))
    assert descend(score, [0, 1], (1,), (-3, 3))[1] == 3


@pytest.mark.parametrize(
    ("loss", "to_beat", "most"),
    [
        (lambda point: 1 + (point - 2.3) ** 2, 1.0, 9),
        (lambda point: 1 + 2.0**point, 0.0, 3),  # far behind, and levelling off
        (lambda point: 2 - 10.0 ** (min(point, 5) - 5), 1.0, 10),  # flat at first, but gaining ever faster
    ],
)
def test_a_walk_leaves_out_only_steps_that_cannot_matter(loss, to_beat, most):
    tried = []

    def score(point):
        tried.append(point)
        return Score(loss(point), 1.0, 0.01)

    found = descend(score, (0, -1, 1), (1, 0.25), (-8, 8), lambda: to_beat)[0].loss
    assert len(tried) <= most
    least = descend(score, (0, -1, 1), (1, 0.25), (-8, 8))[0].loss
    assert found == least or least > to_beat + 0.5


@pytest.mark.parametrize("loss", ["f1", "jaccard"])
def test_hundreds_of_labels_are_scored_on_every_row_that_the_search_allows(rng, loss):
    assert _scored_rows(Encoding(Multilabel(loss), None, rng.random((1250, 300)) < 0.06, None)) == SCORED_ROWS


def test_the_walk_over_widths_ends_at_its_limits(problem, monkeypatch):
    monkeypatch.setattr(Gaussian, "axes", lambda self: [Axis("gamma", lambda power: 4.0**power, (0, 0))])
    monkeypatch.setattr(_estimator, "_SCREEN_ROWS", 20)
    X, T, _ = problem
    search = StructuredPredictorCV(Multilabel(), KernelRidge(Gaussian())).fit(X, T.mean(axis=0) < T)
    assert len(set(search.cv_results_["param_regressor__kernel__gamma"])) == 1


def test_the_default_search_finds_a_width_far_from_the_default(rng):
    X = rng.uniform(size=(900, 1))
    y = np.sin(150 * X[:, 0]) > 0
    assert StructuredPredictorCV(Multiclass()).fit(X[:600], y[:600]).score(X[600:], y[600:]) > -0.08
    search = StructuredPredictorCV(Multiclass(), KernelRidge()).fit(X[:600], y[:600])
    assert {type(params["regressor__kernel"]) for params in search.cv_results_["params"]} == {
        Gaussian,
        Matern,
        Laplacian,
    }
    assert search.score(X[600:], y[600:]) > -0.08
    assert StructuredPredictor(Multiclass()).fit(X[:600], y[:600]).score(X[600:], y[600:]) < -0.3


def test_the_default_search_copes_with_mixed_units():
    X, Y = make_rankings(500, random_state=0)
    plain = StructuredPredictorCV(Rankings()).fit(X[:250], Y[:250]).score(X[250:], Y[250:])
    X = X * np.logspace(-3, 3, X.shape[1])
    assert StructuredPredictorCV(Rankings()).fit(X[:250], Y[:250]).score(X[250:], Y[250:]) > 1.1 * plain


@pytest.mark.parametrize(
    ("regressor", "keys"),
    [
        (KernelRidge(Laplacian()), ["kernel__gamma", "reg"]),
        (KernelRidge(Gaussian(0.1)), ["reg"]),
        (KernelRidge(reg=0.01), ["kernel", "kernel__gamma"]),
        (KernelRidge(Gaussian() + Laplacian(), operator=ConditionalCovariance()), ["reg"]),
        (NystromRidge(Gaussian(), centers=np.arange(100, 120)), ["kernel__gamma", "reg"]),
        (NadarayaWatson(), ["kernel", "kernel__gamma"]),
        (Neighbors(), ["n_neighbors"]),
        (LinearRidge(), ["reg"]),
        (Ridge(), ["alpha"]),
        (Ridge(alpha=3.0), []),
        (SVR(epsilon=0.2), ["C", "gamma"]),
        (KNeighborsRegressor(), ["n_neighbors"]),
        (MultiOutputRegressor(SVR(C=2.0, epsilon=0.2)), ["estimator__gamma"]),
        (make_pipeline(StandardScaler(), Ridge()), ["ridge__alpha"]),
        (make_pipeline(StandardScaler(), LinearRidge()), ["linearridge__reg"]),
        (Forest(RandomForestRegressor(3, max_features=2)), ["estimator__min_samples_leaf"]),
        (GradientBoostingRegressor(n_estimators=2, learning_rate=0.5), ["max_depth"]),
        (
            Transformed(StandardScaler(), KernelRidge()),
            ["regressor__kernel", "regressor__kernel__gamma", "regressor__reg"],
        ),
        (Transformed(StandardScaler(), SVR(C=2.0, epsilon=0.2)), ["regressor__gamma"]),
    ],
)
def test_only_what_was_left_open_is_searched(regressor, keys, monkeypatch):
    monkeypatch.setattr(_estimator, "_SCREEN_ROWS", 60)
    X, Y = make_multilabel(120, n_labels=2, random_state=0)
    search = StructuredPredictorCV(Multilabel(), regressor).fit(X, Y)
    assert sorted(search.best_params_) == [f"regressor__{key}" for key in keys]
    results = search.cv_results_
    assert results["n_samples"][search.best_index_] == 120
    assert results["rank_test_score"][search.best_index_] == 1


def test_inputs_of_every_kind(problem):
    X, Y, Q = problem[0], 1 * (problem[1] > 2), problem[2]
    expected = StructuredPredictorCV(Multilabel(), KernelRidge(Gaussian(0.3))).fit(X, Y)
    for cv in (None, KFold(3)):
        named = clone(expected).set_params(cv=cv).fit(sparse.coo_array(X), pd.DataFrame(Y, index=np.arange(50)[::-1]))
        precomputed = StructuredPredictorCV(Multilabel(), KernelRidge(Precomputed()), cv=cv).fit(gaussian(X, X, 0.3), Y)
        assert_allclose(precomputed.best_score_, named.best_score_)
    assert_array_equal(pickle.loads(pickle.dumps(expected)).weights(Q), expected.best_estimator_.weights(Q))
    words = ["ab", "abc", "bcd", "cd", "a", "dd", "abcd", "b", "ca", "db"]
    search = StructuredPredictorCV(Multiclass(), KernelRidge(lambda x, z: len(set(x) & set(z))))
    assert search.fit(words, ["a" in word for word in words]).best_score_ == 0


def test_string_inputs_need_no_kernel():
    words = [start + end for start in ("walk", "jump", "talk", "play", "look", "work") for end in ("ed", "ing", "s")]
    endings = [word[4:] for word in words]
    for kind in (StructuredPredictor, StructuredPredictorCV):
        assert list(kind(Multiclass()).fit(words, endings).predict(["cooked", "cooking"])) == ["ed", "ing"]


def test_a_fold_may_lack_a_class_of_the_cost_matrix(problem):
    y = np.append(1 * (problem[0][:-1, 0] > 0), 2)
    assert StructuredPredictorCV(Multiclass(1 - np.eye(3)), cv=5).fit(problem[0], y).best_score_ > -0.3


def test_a_product_takes_one_part_per_space(problem):
    X, T, _ = problem
    search = StructuredPredictorCV(Product([Multiclass(), Rankings()]), param_grid=GRID)
    assert search.fit(X, (T[:, 0] > 2, T.argsort(axis=1) + 1)).best_score_ < 0


def test_neighbours_are_limited_by_the_smallest_fold(problem):
    search = StructuredPredictorCV(Multiclass(), Neighbors()).fit(
        problem[0], problem[1][:, 0] > 2, None, [0, 1] + [2] * 48
    )
    assert search.best_params_ == {"regressor__n_neighbors": 1}


def test_settings_that_change_the_loss_are_judged_by_the_given_one(problem):
    grid = {"space__loss__kernel__gamma": [1e-9, 1.0]}
    search = StructuredPredictorCV(Objects(OutputKernel(Gaussian(1.0))), param_grid=grid).fit(*problem[:2])
    assert search.cv_results_["mean_test_score"].max() < -0.1


def test_a_setting_that_cannot_be_solved_loses(problem):
    X, Y = np.vstack([problem[0] + 1e-12 * copy for copy in range(3)]), np.vstack([problem[1]] * 3) > 2
    search = StructuredPredictorCV(Multilabel(), param_grid={"regressor__reg": [1e-30, 1e-3]}).fit(X, Y)
    assert np.isnan(search.cv_results_["mean_test_score"][0])
    assert search.best_params_ == {"regressor__reg": 1e-3}


def test_free_memory_does_not_change_a_search(monkeypatch):
    X, Y = make_multilabel(1000, random_state=0)
    search = StructuredPredictorCV(Multilabel(), KernelRidge(Gaussian(0.1)))
    expected = search.fit(X, Y).cv_results_["mean_test_score"]
    monkeypatch.setattr(_memory, "available_bytes", lambda: 80e6)
    assert_array_equal(search.fit(X, Y).cv_results_["mean_test_score"], expected)


def test_a_forest_gets_larger_leaves_on_noisy_outputs(rng, monkeypatch):
    monkeypatch.setitem(Forest._default_parts, "estimator", lambda: ExtraTreesRegressor(5, min_samples_leaf=2))
    X = rng.normal(size=(200, 2))
    search = StructuredPredictorCV(Reals(), Forest()).fit(X, X[:, 0] + 2 * rng.normal(size=200))
    assert search.best_params_["regressor__estimator__min_samples_leaf"] >= 4


def test_a_parameter_that_is_set_under_another_name_is_left_alone():
    lightgbm = pytest.importorskip("lightgbm")
    axes = axes_of(lightgbm.LGBMRegressor(min_data_in_leaf=3, num_leaves=7), None, 100)
    assert [axis.key for axis in axes] == ["learning_rate"]


class Shifted(Reals):
    def __init__(self, loss="squared", shift=3.0):
        super().__init__(loss)
        self.shift = shift

    @property
    def decoder_(self):
        decoder = self.loss_.decoder(self._training)
        decoder.axes = [Axis("shift", lambda step: 3.0 + step, (-9, 9), "decode")]
        return decoder

    def decode(self, G, **options):
        return super().decode(G, **options) + self.shift


@pytest.mark.parametrize(("cv", "fits"), [(None, 1), (3, 3)])
def test_a_space_is_tuned_on_shared_estimates(problem, monkeypatch, cv, fits):
    calls, name = [], "validation_path" if cv else "leave_one_out"
    original = getattr(Smoother, name)
    monkeypatch.setattr(Smoother, name, lambda *arguments: calls.append(1) or original(*arguments))
    search = StructuredPredictorCV(Shifted(), LinearRidge(), cv=cv).fit(problem[0], problem[0][:, 0])
    assert (search.space_.shift, len(calls)) == (0, fits)


def test_bad_input_is_refused_by_its_own_row_and_the_model_survives(problem):
    X, Y, Q = problem[0], 1 * (problem[1] > 2), problem[2]
    search = StructuredPredictorCV(Multilabel(), param_grid=GRID, cv=3).fit(X, Y)
    before, row = search.predict(Q), (np.arange(50) == 41)[:, None]
    for arguments, message in [
        ((np.where(row, np.inf, X), Y), "row 41"),
        ((X, np.where(row, 5, Y)), "row 41"),
        ((X[:1], Y[:1]), "at least 2 rows"),
        ((X, Y, None, [1, 2]), "groups has 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            search.fit(*arguments)
    assert_array_equal(search.predict(Q), before)


def test_a_splitter_gets_the_inputs_and_groups_as_they_were_given(rng):
    X, towns = pd.DataFrame({"size": rng.normal(size=20), "town": ["Oslo", "Lima"] * 10}), ["a", "b"] * 10

    class ByTown(GroupKFold):
        def split(self, X, y, groups):
            assert groups == towns
            return super().split(X, y, X["town"])

    StructuredPredictorCV(Reals(), param_grid={}, cv=ByTown(2)).fit(X, X["size"], groups=towns)


@pytest.mark.parametrize(
    ("groups", "cv", "message"),
    [
        (["a", "b", None], None, "groups row 2"),
        ([1, np.nan, 2], GroupKFold(2), "groups row 1"),
        ([7] * 3, 2, "one group"),
    ],
)
def test_groups_with_a_gap_or_of_one_value_are_refused(rng, groups, cv, message):
    with pytest.raises(ValueError, match=message):
        StructuredPredictorCV(Reals(), cv=cv).fit(rng.normal(size=(30, 2)), rng.normal(size=30), groups=groups * 10)
