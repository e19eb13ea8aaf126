"""The regressors and shapes that asv tracks and the sweep sets against peers."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from structkit import regressors
from structkit.kernels import Gaussian, Laplacian
from structkit.operators import ConditionalCovariance, Covariance

from ._data import F32, F64, SPARSE

REG = 1e-4


def _rank(n):
    return int(np.clip(5 * n**0.5, 10, n // 2))


def _forest(n, d):
    forest = ExtraTreesRegressor(20, min_samples_leaf=2, max_features=0.5, random_state=0, n_jobs=-1 if n > 999 else 1)
    return regressors.Forest(forest)


# Each subject's model for n rows of d features, and its shapes by size as (n, d, r, storage).
SUBJECTS = {
    "KernelRidge": (
        lambda n, d: regressors.KernelRidge(Gaussian(0.5), reg=REG),
        {
            "small": [(70, 2, 1, F64), (110, 37, 9, F32), (90, 600, 3, SPARSE)],
            "usual": [(650, 2, 1, F64), (650, 5000, 7, F64), (700, 45, 2000, F32), (750, 3000, 11, SPARSE)],
            "large": [(6500, 2, 1, F64), (6100, 900, 7, F32), (5300, 45, 2000, F64), (7100, 3000, 11, SPARSE)],
        },
    ),
    "KernelRidge, Laplacian": (
        lambda n, d: regressors.KernelRidge(Laplacian(d**-0.5), reg=REG),
        {
            "small": [(90, 11, 2, F64)],
            "usual": [(430, 300, 5, F32), (500, 900, 2, SPARSE)],
            "large": [(4300, 70, 5, F64)],
        },
    ),
    "KernelRidge, operator": (
        lambda n, d: regressors.KernelRidge(Gaussian(0.5), reg=REG, operator=Covariance()),
        {
            "small": [(60, 5, 4, F64)],
            "usual": [(330, 50, 2000, F64), (350, 700, 30, SPARSE)],
            "large": [(3300, 50, 30, F64)],
        },
    ),
    "KernelRidge, filter": (
        lambda n, d: regressors.KernelRidge(Gaussian(0.5), reg=REG, filter="cutoff"),
        {"small": [(60, 5, 4, F64)], "usual": [(270, 50, 10, F64)], "large": [(2700, 50, 10, F64)]},
    ),
    "NystromRidge": (
        lambda n, d: regressors.NystromRidge(Gaussian(0.5), n_centers=_rank(n), reg=REG, random_state=0),
        {
            "small": [(300, 2, 1, F64)],
            "usual": [(4100, 2, 1, F64), (3700, 1500, 300, F32), (4500, 5000, 6, SPARSE)],
            "large": [(41_000, 9, 1, F64), (37_000, 150, 300, F32), (45_000, 5000, 6, SPARSE)],
        },
    ),
    "FourierRidge": (
        lambda n, d: regressors.FourierRidge(Gaussian(0.5), n_components=_rank(n), reg=REG, random_state=0),
        {
            "small": [(300, 2, 1, F64)],
            "usual": [(4100, 30, 2000, F64), (4500, 5000, 6, SPARSE)],
            "large": [(41_000, 9, 1, F64), (37_000, 150, 30, F32)],
        },
    ),
    "LinearRidge": (
        lambda n, d: regressors.LinearRidge(reg=REG),
        {
            "small": [(150, 2, 1, F64), (200, 400, 3, SPARSE)],
            "usual": [(9000, 2, 1, F64), (900, 5000, 4, F32), (7000, 90, 2000, F64), (8000, 5000, 5, SPARSE)],
            "large": [(90_000, 370, 4, F64), (70_000, 90, 200, F32), (80_000, 5000, 5, SPARSE)],
        },
    ),
    "Neighbors": (
        lambda n, d: regressors.Neighbors(7),
        {
            "small": [(130, 2, 1, F64)],
            "usual": [(2300, 2, 2000, F64), (1900, 700, 3, F32), (1700, 3000, 3, SPARSE)],
            "large": [(23_000, 2, 1, F64), (19_000, 170, 3, F32), (17_000, 3000, 3, SPARSE)],
        },
    ),
    "NadarayaWatson": (
        lambda n, d: regressors.NadarayaWatson(Gaussian(10.0)),
        {
            "small": [(130, 2, 1, F64)],
            "usual": [(1500, 90, 300, F32), (1700, 3000, 3, SPARSE)],
            "large": [(15_000, 6, 3, F64)],
        },
    ),
    "Forest": (_forest, {"small": [(130, 2, 1, F64)], "usual": [(1100, 20, 9, F32)], "large": [(11_000, 20, 9, F64)]}),
    "KernelRidge, low rank": (
        lambda n, d: regressors.KernelRidge(Gaussian(0.5), reg=REG, operator=ConditionalCovariance(), rank_tol=0.1),
        {"small": [(90, 5, 4, F64)], "usual": [(900, 10, 8, F64)], "large": [(9000, 10, 8, F64)]},
    ),
    "OperatorKernelRidge": (
        lambda n, d: regressors.OperatorKernelRidge([(Gaussian(0.5), Covariance()), Gaussian(2.0)], reg=1e-3),
        {"small": [(40, 3, 3, F64)], "usual": [(200, 10, 8, F64)], "large": [(2000, 10, 8, F64)]},
    ),
    "NystromRidge, iterative": (
        lambda n, d: regressors.NystromRidge(Gaussian(0.5), n_centers=_rank(n), solver="cg", reg=REG, random_state=0),
        {"small": [(300, 2, 1, F64)], "usual": [(3100, 10, 8, F64)], "large": [(31_000, 10, 8, F64)]},
    ),
    "SketchedRidge": (
        lambda n, d: regressors.SketchedRidge(Gaussian(0.5), n_components=_rank(n), reg=REG, random_state=0),
        {"small": [(90, 5, 4, F64)], "usual": [(700, 10, 8, F64)], "large": [(7000, 10, 8, F64)]},
    ),
}
