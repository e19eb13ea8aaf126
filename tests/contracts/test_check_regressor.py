import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from structkit.kernels import Gaussian, Precomputed, Substrings
from structkit.operators import Covariance
from structkit.regressors import Forest, KernelRidge, LinearRidge, NadarayaWatson, Neighbors, NystromRidge, Smoother
from structkit.testing import check_regressor

TABLE = np.random.default_rng(0).normal(size=(24, 3))


class Mean(Smoother):
    has_leave_one_out = True

    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    def _fit(self, X, T, weights):
        self.mean_ = np.asarray(T.mean(axis=0))

    def estimate(self, queries):
        return np.tile(self.mean_, (queries.shape[0], 1))

    def _weights(self, queries):
        return np.full((queries.shape[0], self.n_samples_fit_), 1 / self.n_samples_fit_)

    def _leave_one_out(self, X, T, weights, rows):
        return lambda _: (T.sum(axis=0) - T[rows]) / (len(T) - 1)


@pytest.mark.parametrize(
    ("regressor", "X"),
    [
        (Mean(), None),
        (Ridge(), None),
        (KernelRidge(), None),
        (KernelRidge(Precomputed()), None),
        (ExtraTreesRegressor(3), TABLE),
        (KernelRidge(Gaussian(0.5), reg=1e-7), TABLE.tolist()),
        (KernelRidge(operator=Covariance()), TABLE),
        (KernelRidge(Substrings()), [f"{number**3:b}" for number in range(24)]),
        (LinearRidge(), sparse.coo_matrix(TABLE)),
        (NystromRidge(n_centers=8), TABLE),
        (Neighbors(), TABLE),
        (NadarayaWatson(), TABLE),
        (Forest(ExtraTreesRegressor(3)), TABLE),
    ],
)
def test_sound_regressors_pass_and_stay_unfitted(regressor, X):
    check_regressor(regressor, X)
    assert not hasattr(regressor, "n_features_in_")


class Faulty(Mean):
    pass


def remembers(self, X, T, weights):
    self.fits = getattr(self, "fits", 0) + 1
    self.mean_ = self.fits * T.mean(axis=0)


def centres_its_targets(self, X, T, weights):
    Mean._fit(self, X, T, weights)
    T -= self.mean_


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("_fit", remembers, "second fit"),
        ("_fit", centres_its_targets, "changes its arguments"),
        ("estimate", lambda self, X: Mean.estimate(self, X)[:, :1], "one column per target"),
        ("estimate", lambda self, X: Mean.estimate(self, X) * np.nan, "NaN"),
        ("estimate", lambda self, X: Mean.estimate(self, X) + X.mean(), "alone"),
        ("__getstate__", lambda self: {**vars(self), "mean_": np.zeros(3)}, "pickling"),
        ("_weights", lambda self, X: 2 * Mean._weights(self, X), r"weights\(X\) @ T"),
        ("_leave_one_out", lambda self, X, T, w, rows: lambda _: (T.sum(axis=0) - T[rows]) / len(T), "refit"),
    ],
)
def test_each_fault_is_named(method, fault, message, monkeypatch):
    monkeypatch.setattr(Faulty, method, fault)
    with pytest.raises(AssertionError, match=message):
        check_regressor(Faulty(), TABLE)


def test_an_interpolator_cannot_pass_its_own_targets_off_as_held_out(monkeypatch):
    monkeypatch.setattr(Neighbors, "_leave_one_out", lambda self, X, T, w, rows: lambda _: T[rows])
    with pytest.raises(AssertionError, match="refit"):
        check_regressor(Neighbors(1), TABLE)


def test_scikit_learns_conventions_are_checked(monkeypatch):
    monkeypatch.setattr(Mean, "__init__", lambda self, n_jobs=None: vars(self).update(n_jobs=n_jobs, extra=1))
    with pytest.raises(AssertionError, match="should not set any attribute"):
        check_regressor(Mean())
