"""Linear and local regressors."""

from functools import partial

from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from structkit import regressors
from structkit.kernels import Gaussian

from ..cases import regressor_race
from ..data import REG
from ..job import Job
from ..peers.regressors import KernelAverage


def linear(n, d, storage="float64"):
    return regressor_race(regressors.LinearRidge(reg=REG), {"`Ridge`": Ridge(n * REG)}, n, d, 20, 1000, storage)


def neighbours(n, d):
    peer = KNeighborsRegressor(10, n_jobs=-1)
    return regressor_race(regressors.Neighbors(10), {"`KNeighborsRegressor`": peer}, n, d, 20, n // 2)


def kernel_average(n):
    return regressor_race(regressors.NadarayaWatson(Gaussian(10.0)), {"NumPy": KernelAverage(10.0)}, n, 6, 3, n // 2)


def forest(n):
    trees = ExtraTreesRegressor(20, min_samples_leaf=2, max_features=0.5, random_state=0, n_jobs=-1)
    return regressor_race(regressors.Forest(trees), {"`ExtraTreesRegressor`": trees}, n, 20, 9, n)


JOBS = [
    Job("LinearRidge", "d = 100, 20 targets, 1000 queries", 10_000, partial(linear, d=100)),
    Job("LinearRidge, wide", "d = 5000, 20 targets, 1000 queries", 200, partial(linear, d=5000)),
    Job(
        "LinearRidge, sparse", "d = 20,000, 20 targets, 1000 queries", 5000, partial(linear, d=20_000, storage="sparse")
    ),
    Job("Neighbors, few features", "d = 4, 20 targets, n/2 queries", 2000, partial(neighbours, d=4)),
    Job("Neighbors", "d = 64, 20 targets, n/2 queries", 2000, partial(neighbours, d=64)),
    Job("NadarayaWatson", "d = 6, 3 targets, n/2 queries", 1500, kernel_average),
    Job("Forest", "20 trees, d = 20, 9 targets", 1000, forest),
]
