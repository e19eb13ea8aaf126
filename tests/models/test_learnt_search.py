"""The default search: learnt kernels, honest scores, penalties for each target, time and progress."""

import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit._models.search._trials import Clock
from structkit.kernels import Gaussian, Warped
from structkit.operators import Penalties
from structkit.regressors import KernelRidge
from structkit.spaces import Multiclass, Objects, Reals, Strings


@pytest.fixture
def no_rivals(monkeypatch):
    """Small tables are searched as large ones are."""
    monkeypatch.setattr("structkit._models.search._learnt._SMALL_ROWS", 0)


@pytest.mark.parametrize("space", [Reals(), Reals("absolute"), Objects(lambda y, z: abs(y - z))])
def test_columns_of_noise_cost_little(rng, space, no_rivals):
    X = rng.normal(size=(400, 22))
    y = np.sin(2 * X[:, 0]) + (X[:, 1] > 0) + 0.2 * rng.normal(size=400)
    clean, noisy = (StructuredPredictorCV(space).fit(Z[:200], y[:200]) for Z in (X[:, :2], X))
    assert noisy.score(X[200:], y[200:]) > 1.3 * clean.score(X[200:, :2], y[200:])
    again = StructuredPredictor(space).set_params(**noisy.best_params_).fit(X[:200], y[:200])
    assert_allclose(again.predict(X[200:]), noisy.predict(X[200:]))


def test_columns_that_matter_only_beside_another_survive_among_noise(rng, no_rivals):
    X = rng.normal(size=(1200, 55))
    y = X[:, 0] + 0.85 * np.sin(3 * X[:, 1]) * np.sin(3 * X[:, 2]) + 0.1 * rng.normal(size=1200)
    X[:, 0] += X[:, 1] + X[:, 2]
    clean, noisy = (StructuredPredictorCV(Reals()).fit(Z[:600], y[:600]) for Z in (X[:, :3], X))
    assert noisy.score(X[600:], y[600:]) > 1.1 * clean.score(X[600:, :3], y[600:])


@pytest.mark.parametrize("cv", [None, 3])
def test_a_learnt_kernel_does_not_flatter_outputs_that_are_noise(rng, cv, no_rivals):
    X, y = rng.normal(size=(90, 60)), rng.normal(size=90)
    assert -StructuredPredictorCV(Reals(), cv=cv).fit(X, y).best_score_ > 0.95 * y.var()


def test_what_a_group_shares_does_not_narrow_the_kernel(rng):
    centres, groups = rng.normal(size=(250, 3)), np.arange(200) // 4
    X, y = centres[groups] + 0.01 * rng.normal(size=(200, 3)), (centres[:, 0] + rng.normal(size=250))[groups]
    search = StructuredPredictorCV(Reals()).fit(X, y, groups=groups)
    assert -search.best_score_ > 0.5
    assert -search.score(centres[50:], centres[50:, 0]) < 0.3


def test_the_result_does_not_depend_on_the_threads(rng):
    X = rng.normal(size=(450, 2))
    one, two = (StructuredPredictorCV(Reals(), n_jobs=count).fit(X, X.prod(axis=1)) for count in (1, 2))
    assert np.array_equal(one.predict(X), two.predict(X))


def test_fixed_kernels_are_tried_on_embeddings_and_not_on_a_table(rng, no_rivals):
    X = rng.normal(size=(60, 64))
    for width, kinds in ((64, {Gaussian, Warped}), (5, {Warped})):
        settings = StructuredPredictorCV(Multiclass()).fit(X[:, :width], X[:, 0] > 0).cv_results_["params"]
        assert {type(setting["regressor__kernel"]) for setting in settings} & {Gaussian, Warped} == kinds


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_a_target_that_never_varies(rng, value):
    X = rng.normal(size=(40, 2))
    assert_allclose(
        StructuredPredictorCV(Reals()).fit(X, np.c_[np.full(40, value), X]).predict(X)[:, 0], value, atol=1e-9
    )


def test_a_small_target_keeps_its_accuracy_beside_a_large_one_of_noise(rng):
    X = rng.normal(size=(600, 3))
    Y = np.c_[1000 * rng.normal(size=600), np.sin(2 * X[:, 0]) * X[:, 1]]
    model = StructuredPredictorCV(Reals()).fit(X[:300], Y[:300])
    errors = ((model.predict(X[300:]) - Y[300:]) ** 2).mean(axis=0) / Y.var(axis=0)
    assert errors[0] < 1.15
    assert errors[1] < 0.1
    assert_allclose(model.weights(X[300:305]) @ Y[:300], model.predict(X[300:305]), atol=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_a_fixed_kernel_cannot_win_by_ignoring_a_small_target(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 3))
    Y = np.c_[1e-3 * np.sin(2 * X[:, 0]), X[:, 1] + 3 * rng.normal(size=500)]
    predicted = StructuredPredictorCV(Reals()).fit(X[:300], Y[:300]).predict(X[300:])
    assert np.mean((predicted - Y[300:])[:, 0] ** 2) < 0.05 * Y[:, 0].var()


def test_outputs_of_low_rank_share_strength(rng):
    X = rng.normal(size=(600, 3))
    signal = np.sin(X[:, :2] * 2) @ rng.normal(size=(2, 20))
    Y = signal[:250] + rng.normal(size=(250, 20))
    model = StructuredPredictorCV(Reals()).fit(X[:250], Y)
    plain = clone(model.best_estimator_).set_params(regressor__operator=None).fit(X[:250], Y)
    assert model.score(X[250:], signal[250:]) > 0.6 * plain.score(X[250:], signal[250:])


def test_penalties_are_separate_ridges_with_exact_leave_one_out(rng):
    X, T, factors = rng.normal(size=(20, 2)), rng.normal(size=(20, 3)), np.array([1.0, 30.0, 0.1])
    V, kernel = np.linalg.qr(rng.normal(size=(3, 3)))[0], Gaussian(0.5)
    model = KernelRidge(kernel, reg=0.01, operator=Penalties(factors, V))
    apart = [KernelRidge(kernel, reg=0.01 * f).fit(X, t).predict(X) for f, t in zip(factors, (T @ V).T, strict=True)]
    assert_allclose(model.fit(X, T).predict(X), np.transpose(apart) @ V.T)
    assert_allclose(model.weights(X) @ np.c_[T, np.ones(20)], np.c_[model.predict(X), np.ones(20)], atol=1e-9)
    refit = clone(model).set_params(reg=0.01 * 20 / 19).fit(X[1:], T[1:])
    assert_allclose(model.leave_one_out(X, T)(0.01)[:1], refit.predict(X[:1]))


@pytest.mark.parametrize(
    "options", [{}, {"regressor": KernelRidge()}, {"param_grid": {"regressor__reg": [1e-4, 1e-3, 1e-2]}}], ids=str
)
def test_a_search_out_of_time_keeps_the_best_so_far(rng, options):
    X = rng.normal(size=(100, 2))
    search = StructuredPredictorCV(Reals(), time_limit=1e-9, **options).fit(X, X[:, 0])
    assert len(search.cv_results_["params"]) == 1
    assert search.score(X, X[:, 0]) > -0.3
    with pytest.raises(ValueError, match="time_limit"):
        search.set_params(time_limit=0).fit(X, X[:, 0])


def test_learning_leaves_time_to_score(rng, monkeypatch, no_rivals):
    ticks = itertools.count()
    monkeypatch.setattr(Clock, "share_gone", lambda self: next(ticks) / 40)
    X = rng.normal(size=(330, 2))
    assert len(StructuredPredictorCV(Reals(), time_limit=1).fit(X, X[:, 0]).cv_results_["params"]) >= 3
    assert next(ticks) < 45


def test_a_log_gets_plain_lines_if_it_asks_or_the_search_is_long(rng, capsys, monkeypatch):
    X = rng.normal(size=(30, 2))
    search = StructuredPredictorCV(Reals(), param_grid={"regressor__reg": [0.1, 1.0]})
    search.fit(X, X[:, 0])
    assert capsys.readouterr().err == ""
    search.set_params(verbose=True).fit(X, X[:, 0])
    first, last = capsys.readouterr().err.splitlines()
    assert first.startswith("Tuning: 1/2 steps")
    assert last.endswith(f"best loss {-search.best_score_:.4g}")
    seconds = itertools.count(0, 100)
    monkeypatch.setattr(time, "monotonic", lambda: next(seconds))
    for verbose, count in (("auto", 3), (False, 0)):
        search.set_params(verbose=verbose).fit(X, X[:, 0])
        assert len(capsys.readouterr().err.splitlines()) == count


@pytest.mark.parametrize("regressor", [None, KernelRidge()])
def test_a_slow_decoder_judges_few_settings(rng, regressor, monkeypatch, no_rivals):
    X = rng.normal(size=(30, 2))
    words = ["ab"[int(a > 0)] * 2 + "cd"[int(b > 0)] for a, b in X]
    monkeypatch.setattr(type(Strings().fit(words).decoder_), "scored_rows", 20)
    search = StructuredPredictorCV(Strings(), regressor).fit(X, words)
    assert len(search.cv_results_["params"]) == 3
    assert search.score(X, words) > -0.3


def test_a_query_that_repeats_a_copied_row_stays_near_its_output(rng):
    X, y, rows = rng.normal(size=(100, 3)), rng.normal(size=100), np.arange(130) % 100
    assert -StructuredPredictorCV(Reals()).fit(X[rows], y[rows]).score(X, y) < 0.2


@pytest.mark.parametrize(("cv", "groups"), [(3, None), (None, np.arange(300) // 3)])
def test_a_small_target_keeps_its_accuracy_on_folds(rng, cv, groups):
    X = rng.normal(size=(500, 4))
    Y = np.c_[np.sin(2 * X[:, 0]), 1000 * (X[:, 1] + rng.normal(size=500))]
    predicted = StructuredPredictorCV(Reals(), cv=cv).fit(X[:300], Y[:300], groups=groups).predict(X[300:])
    assert np.mean((predicted - Y[300:])[:, 0] ** 2) < 0.02 * Y[:, 0].var()
