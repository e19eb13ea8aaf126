"""Kernel ridge on many rows."""

from sklearn import kernel_ridge
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from structkit.kernels import Laplacian
from structkit.regressors import KernelRidge, LocalRidge

from ..cases import regressor_race
from ..data import REG
from ..job import Job

GAMMA = 0.1


def by_passes(n):
    peer = kernel_ridge.KernelRidge(kernel="laplacian", gamma=GAMMA, alpha=n * REG)
    return regressor_race(KernelRidge(Laplacian(GAMMA), reg=REG), {"scikit-learn": peer}, n, 10, 1, 100)


def by_cells(n):
    peer = make_pipeline(Nystroem("laplacian", gamma=GAMMA, n_components=1000, random_state=0), Ridge(n * REG))
    ours = LocalRidge(Laplacian(GAMMA), cell_size=3000, reg=REG)
    return regressor_race(ours, {"scikit-learn's Nystroem": peer}, n, 10, 1, 1000)


JOBS = [
    Job("Exact fit by passes", "Laplacian, d = 10, one target, 100 queries", 1200, by_passes),
    Job("LocalRidge", "cells of 3000 rows, against 1000 centres; d = 10, 1000 queries", 4000, by_cells),
]
