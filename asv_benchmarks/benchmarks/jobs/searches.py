"""Searches."""

from functools import partial

import numpy as np
from sklearn import kernel_ridge
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from structkit import StructuredPredictorCV, regressors, spaces
from structkit.kernels import Gaussian

from .. import data
from ..cases import fit_and_predict, race
from ..data import GAMMA, regression
from ..job import Case, Job
from ..peers import discrete, orders
from ..peers.plain import Plain

PENALTIES, FEW_PENALTIES = np.logspace(-7, -1, 10), np.logspace(-4, -1, 4)


def _label_search(model, peers, n):
    """The peers have no intercept, so they get labels of -1 and 1."""
    X, T, Q, truth = regression(n, 64, 20, 1000)
    return Case(
        partial(fit_and_predict, model, X, T > 0, Q),
        lambda: {name: partial(fit_and_predict, peer, X, np.sign(T), Q) for name, peer in peers().items()},
        lambda Z: np.mean((Z > 0) != (truth > 0)),
    )


def penalties(n):
    def peers():
        from himalaya.kernel_ridge import KernelRidgeCV

        return {
            "`GridSearchCV`": GridSearchCV(
                kernel_ridge.KernelRidge(kernel="rbf", gamma=GAMMA), {"alpha": n * PENALTIES}
            ),
            "himalaya": KernelRidgeCV(n * PENALTIES, kernel="rbf", kernel_params={"gamma": GAMMA}),
        }

    ridge = regressors.KernelRidge(Gaussian(GAMMA))
    return _label_search(StructuredPredictorCV(spaces.Multilabel(), ridge, {"regressor__reg": PENALTIES}), peers, n)


def default(n):
    grid = {"gamma": [0.05, 0.5, 5.0], "alpha": n * FEW_PENALTIES}
    peer = GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf"), grid)
    return _label_search(StructuredPredictorCV(spaces.Multilabel()), lambda: {"`GridSearchCV`, 12 settings": peer}, n)


def _real_search(regressor, grid, name, peer, n, d):
    model = StructuredPredictorCV(spaces.Reals(), regressor, grid)
    return race(model, lambda: {name: peer}, *regression(n, d, 5, 1000))


def linear(n):
    grid = {"regressor__reg": PENALTIES}
    return _real_search(regressors.LinearRidge(), grid, "`RidgeCV`", RidgeCV(n * PENALTIES), n, 130)


def nystrom(n):
    ours = regressors.NystromRidge(Gaussian(GAMMA), n_centers=400, random_state=0)
    peer = make_pipeline(Nystroem(gamma=GAMMA, n_components=400, random_state=0), RidgeCV(n * PENALTIES))
    return _real_search(ours, {"regressor__reg": PENALTIES}, "`Nystroem` and `RidgeCV`", peer, n, 13)


def neighbours(n):
    counts = [1, 3, 9, 27]
    peer = GridSearchCV(KNeighborsRegressor(n_jobs=-1), {"n_neighbors": counts})
    return _real_search(regressors.Neighbors(), {"regressor__n_neighbors": counts}, "`GridSearchCV`", peer, n, 13)


def decoded(n, space, outputs, code, width):
    """Both sides decode the held-out rows for each penalty, and score them by the space's loss."""
    X, S, Q, held_out = regression(n, 16, width, 300)
    model = StructuredPredictorCV(space, regressors.KernelRidge(Gaussian(GAMMA)), {"regressor__reg": FEW_PENALTIES})
    peer = GridSearchCV(Plain(code, space.evaluate, None), {"reg": FEW_PENALTIES})
    return race(model, lambda: {"`GridSearchCV`": peer}, X, outputs(S), Q, outputs(held_out))


# fmt: off
JOBS = [
    Job("Search over 10 penalties", "d = 64, 20 labels, 1000 queries", 200, penalties, is_headline=True),
    Job("Default search", "d = 64, 20 labels, 1000 queries", 120, default),
    Job("Search of LinearRidge", "10 penalties, d = 130, 5 targets, 1000 queries", 3000, linear),
    Job("Search of NystromRidge", "10 penalties, 400 centres, d = 13, 5 targets, 1000 queries", 1000, nystrom),
    Job("Search of Neighbors", "4 counts, d = 13, 5 targets, 1000 queries", 230, neighbours),
    Job("Search under F1", "4 penalties, d = 16, 23 labels, 300 queries", 120,
        partial(decoded, space=spaces.Multilabel("f1"), outputs=data.label_sets, code=discrete.label_sets_by_size,
                width=23)),
    Job("Search under Kendall", "4 penalties, d = 16, 7 items, 300 queries", 120,
        partial(decoded, space=spaces.Rankings(), outputs=data.ranks, code=orders.pair_orders, width=7)),
    Job("Search under the footrule", "4 penalties, d = 16, 13 items, 300 queries", 120,
        partial(decoded, space=spaces.Rankings("footrule"), outputs=data.ranks, code=orders.placements, width=13)),
]
# fmt: on
