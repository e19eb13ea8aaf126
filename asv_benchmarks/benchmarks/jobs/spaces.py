"""Output spaces."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import normalize

from structkit import StructuredPredictor, spaces
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge

from .. import data
from ..cases import race
from ..job import Case, Job
from ..peers import continuous, discrete, orders
from ..peers.plain import TOP, Plain

PENALTY = 1e-3
COST = (np.linspace(0, 1, 32)[:, None] - np.linspace(0, 1, 32)) ** 2


def _task(space, outputs, n, d, width, q):
    X, S, Q, held_out = data.regression(n, d, width, q)
    return (
        StructuredPredictor(space, KernelRidge(Gaussian(data.GAMMA), reg=PENALTY)),
        X,
        outputs(S),
        Q,
        outputs(held_out),
    )


def _job(name, about, rows, space, outputs, code, decoder="NumPy", *, d=16, width, q=None, others=dict):
    """A fit and ``q`` predictions, by default one for each row, against kernel ridge on ``code`` and ``others()``."""

    def make(n):
        model, *arrays = _task(space, outputs, n, d, width, q or n)
        return race(model, lambda: {f"ridge and {decoder}": Plain(code, None, PENALTY), **others()}, *arrays)

    return Job(name, f"{about}, d = {d}" + f", {q} queries" * bool(q), rows, make)


def _top(name, about, space, outputs, code, decoder, width):
    """A fit and 300 top-k lists. The loss is that of the last output in each list."""

    def make(n):
        model, X, Y, Q, truth = _task(space, outputs, n, 16, width, 300)
        return Case(
            lambda: clone(model).fit(X, Y).predict_topk(Q, TOP)[0],
            lambda: {f"ridge and {decoder}": lambda: Plain(code, None, PENALTY).fit(X, Y).predict_topk(Q)},
            lambda lists: space.evaluate(truth, np.array([listed[-1] for listed in lists])).mean(),
        )

    return Job(f"{name}, top {TOP}", f"{about}, d = 16, 300 queries", 300, make)


def _mord():
    from mord import LogisticAT

    return {"mord": LogisticAT()}


def _grades_from_zero(S):
    return data.symbols(S[:, 0], 7)


def _gains(S):
    return sparse.csr_array((S > 0.9) * (data.symbols(S, 20) - 15.0))


# fmt: off
JOBS = [
    _job("Multiclass", "17 classes", 400, spaces.Multiclass(), partial(np.argmax, axis=1), discrete.classes, width=17),
    _job("Ordinal", "7 grades", 400, spaces.Ordinal(), _grades_from_zero, discrete.grades, width=1, others=_mord),
    _job("Multilabel", "53 labels", 400, spaces.Multilabel(), data.label_sets, discrete.label_sets, width=53),
    _job("Multilabel, sparse", "1000 labels", 300, spaces.Multilabel(), data.label_sets, discrete.label_sets,
         width=1000, q=1000),
    _job("Multilabel, F1", "23 labels", 350, spaces.Multilabel("f1"), data.label_sets, discrete.label_sets_by_size,
         width=23),
    _job("Restricted", "13 allowed sets of 12 labels", 400, spaces.Restricted(spaces.Multilabel(), data.ALLOWED),
         data.label_sets, discrete.allowed_sets, width=12),
    _job("Sequences", "length 19, 7 symbols", 400, spaces.Sequences(), partial(data.symbols, size=7),
         discrete.sequences, width=19),
    _job("Strings", "up to 13 letters", 250, spaces.Strings(), data.words, discrete.strings, "Levenshtein",
         d=5, width=13, q=20),
    _job("Rankings, Kendall", "12 items", 330, spaces.Rankings(), data.ranks, orders.pair_orders, "igraph",
         d=8, width=12, q=200),
    _job("Rankings, Kendall, many items", "43 items", 300, spaces.Rankings(), data.ranks, orders.pair_orders,
         "greedy igraph", d=8, width=43, q=200),
    _job("Rankings, footrule", "13 items", 300, spaces.Rankings("footrule"), data.ranks, orders.placements, "SciPy",
         width=13),
    _job("Relevance", "90 items", 400, spaces.Relevance(), lambda S: data.symbols(S, 5) + 1.0, orders.ratings,
         width=90),
    _job("Relevance, NDCG", "170 items, sparse", 350, spaces.Relevance("ndcg"), _gains, orders.gains, width=170),
    _job("Reals, absolute", "3 targets", 350, spaces.Reals("absolute"), np.asarray, continuous.medians,
         d=9, width=3, q=500),
    _job("Circle", "angles", 350, spaces.Circle(), lambda S: 2 * S[:, 0] % (2 * np.pi), continuous.angles,
         d=3, width=1, q=500),
    _job("Sphere", "11 coordinates", 350, spaces.Sphere(), lambda S: normalize(S + 0.7), continuous.directions,
         d=6, width=11, q=300),
    _job("SPD", "7 x 7", 150, spaces.SPD(), data.matrices, continuous.matrices, "pyriemann", d=6, width=49, q=10),
    _job("SPD, log-Euclidean", "9 x 9", 270, spaces.SPD("log_euclidean"), data.matrices, continuous.logarithms,
         d=6, width=81),
    _job("Simplex", "45 bins", 400, spaces.Simplex(), data.histograms, continuous.roots, width=45),
    _job("Simplex, Wasserstein", "29 bins", 300, spaces.Simplex("wasserstein"), data.histograms, continuous.quantiles,
         "SciPy", d=7, width=29, q=100),
    _job("Simplex, entropic transport", "32 bins", 100, spaces.Simplex(spaces.Wasserstein(COST, epsilon=0.01)),
         data.histograms, partial(continuous.entropic_barycentres, cost=COST, epsilon=0.01), "POT",
         d=7, width=32, q=20),
    _job("Manifold", "4 positive numbers", 230, spaces.Manifold(data.ratio_exp, data.ratio_log), np.exp,
         continuous.ratios, d=5, width=4, q=40),
    _job("Objects", "Gaussian kernel on 55 outputs", 340,
         spaces.Objects(spaces.OutputKernel(Gaussian(data.OUTPUT_GAMMA))), np.asarray, continuous.candidates,
         width=55, q=500),
    _job("Product", "a class, a grade and a number", 400,
         spaces.Product([spaces.Multiclass(), spaces.Ordinal(), spaces.Reals()]), data.records, discrete.records,
         width=8),
    _top("Multilabel", "53 labels", spaces.Multilabel(), data.label_sets, discrete.label_sets, "NumPy", 53),
    _top("Rankings, Kendall", "7 items", spaces.Rankings(), data.ranks, orders.pair_orders, "NumPy", 7),
    _top("Rankings, footrule", "13 items", spaces.Rankings("footrule"), data.ranks, orders.placements, "SciPy", 13),
    _top("Relevance, NDCG", "170 items, sparse", spaces.Relevance("ndcg"), _gains, orders.gains, "NumPy", 170),
]
# fmt: on
