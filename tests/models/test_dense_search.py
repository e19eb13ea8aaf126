"""Tuning on more rows than a search's samples hold."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_score

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit._models.search import _dense, _estimator
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge, LocalRidge
from structkit.spaces import Multiclass, Reals


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(KernelRidge, "tuning_rows", lambda *_: 200)
    monkeypatch.setattr(_estimator, "_SCREEN_ROWS", 100)
    monkeypatch.setattr(_dense, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(_dense, "_SMALL", (3, 60))


def ripples(rng, n):
    X = rng.uniform(size=(n, 2))
    return X, 3 * X[:, 0] + np.sin(45 * X[:, 0]) * np.sin(45 * X[:, 1]) + rng.normal(size=n) / 5


@pytest.mark.parametrize(
    ("regressor", "large", "weighted"),
    [
        (None, (30, 1000), False),
        (KernelRidge(Gaussian()), (3, 300), True),
        (LocalRidge(cell_size=700), (3, 300), False),
    ],
)
def test_detail_that_a_sample_hides_is_found(rng, small_samples, monkeypatch, regressor, large, weighted):
    monkeypatch.setattr(_dense, "_LARGE", large)
    (X, y), held_out = ripples(rng, 1500), ripples(rng, 500)
    w = rng.uniform(1, 2, 1500) * (np.arange(1500) % 10 > 0) if weighted else None
    search = StructuredPredictorCV(Reals(), regressor).fit(X, y, w)
    narrow = StructuredPredictor(Reals(), KernelRidge(Gaussian(250), reg=0.05 / 1500)).fit(X, y, w)
    assert -search.score(*held_out) < -1.3 * narrow.score(*held_out) < 0.2
    assert search.cv_results_["n_samples"][search.best_index_] == min(np.prod(large), 1500)


def test_on_very_many_rows_small_neighbourhoods_have_no_veto(rng, small_samples, monkeypatch):
    monkeypatch.setattr(_dense, "_MARGIN", np.inf)
    monkeypatch.setattr(_dense, "_LARGE", (3, 160))
    assert -StructuredPredictorCV(Reals()).fit(*ripples(rng, 1500)).score(*ripples(rng, 500)) < 0.2


def test_a_learnt_kernel_stands_where_there_is_no_detail(rng, small_samples, monkeypatch):
    monkeypatch.setattr(KernelRidge, "leave_one_out_rows", 500)
    X = rng.uniform(size=(600, 3))
    search = StructuredPredictorCV(Reals()).fit(X, np.sin(3 * X[:, 0]) + rng.normal(size=600) / 5)
    assert not isinstance(search.regressor_.kernel_, Gaussian)
    assert search.cv_results_["n_samples"].max() < 600


def test_a_grid_on_too_many_rows_for_leave_one_out_uses_one_fold(rng, monkeypatch):
    monkeypatch.setattr(KernelRidge, "leave_one_out_rows", 99)
    monkeypatch.setattr(_estimator, "KFold", lambda count, **_: KFold(count))
    X, y = ripples(rng, 100)
    search = StructuredPredictorCV(Reals(), KernelRidge(), {"regressor__reg": [0.01]}).fit(X, y)
    assert search.best_score_ == pytest.approx(cross_val_score(search.best_estimator_, X, y, cv=KFold(5))[0])


@pytest.mark.parametrize("form", ["".join, list])
def test_strings_keep_their_kernel(rng, small_samples, form):
    X = [form(letters) for letters in rng.choice(list("abcd"), (60, 5)).tolist()]
    y = [int(word[0] in "ab") for word in X]
    assert list(StructuredPredictorCV(Multiclass()).fit(X, y).predict(X)) == y
