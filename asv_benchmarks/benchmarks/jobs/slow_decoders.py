"""Default searches with slow decoders."""

import numpy as np

from structkit import ConformalPredictor, StructuredPredictor, StructuredPredictorCV, spaces
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge

from .. import data
from ..cases import race
from ..job import Case, Job
from ..peers import continuous, discrete, orders
from ..peers.plain import Plain, Tuned

PENALTY = 1e-3


def _search(name, about, rows, space, outputs, peers, *, width, q):
    """The default search and ``q`` predictions, against tuned kernel ridge and each of the named decoders."""

    def make(n):
        X, S, Q, held_out = data.regression(n, 6, width, q)
        model, named = StructuredPredictorCV(space), {f"tuned ridge and {key}": peer for key, peer in peers.items()}
        return race(model, lambda: named, X, outputs(S), Q, outputs(held_out))

    return Job(f"Search, {name}", f"{about}, d = 6, {q} queries", rows, make)


def _long_strings(S):
    """Each place has its own three of 20 letters, and is dropped where its target is extreme."""
    letters = np.random.default_rng(0).choice(list("ACDEFGHIKLMNPQRSTVWY"), (S.shape[1], 3))
    cells = np.where(np.abs(S) > 1.2, "", letters[np.arange(S.shape[1]), data.symbols(S, 3)])
    return np.array(list(map("".join, cells)), dtype=object)


def _logarithms(Y):
    return continuous.logarithms(Y).targets


def conformal_rankings(n):
    """The loss is the share of true rankings outside their sets. Each query's own is among the candidates."""
    X, S, Q, held_out = data.regression(n, 6, 60, 200)
    Y, truth, cut = data.ranks(S), data.ranks(held_out), 3 * n // 4

    def ours():
        model = StructuredPredictor(spaces.Rankings(), KernelRidge(Gaussian(data.GAMMA), reg=PENALTY))
        return ConformalPredictor(model.fit(X[:cut], Y[:cut]), 0.9).calibrate(X[cut:], Y[cut:]).predict_set(Q, truth)

    def signs(ranks):
        return orders.pair_orders(ranks).targets

    def split_conformal():
        model = Plain(orders.pair_orders, None, PENALTY).fit(X[:cut], Y[:cut])
        held, asked = model.estimate(X[cut:]), model.estimate(Q)
        gaps = np.sort(np.vecdot(held, signs(model.code_.decode(held)) - signs(Y[cut:])))
        table = np.vecdot(asked, signs(model.code_.decode(asked)))[:, None] - asked @ signs(truth).T
        return [truth[row <= gaps[int(np.ceil(0.9 * (len(gaps) + 1))) - 1]] for row in table]

    def missed(sets):
        return np.mean([not (found == true).all(axis=1).any() for true, found in zip(truth, sets, strict=True)])

    return Case(ours, lambda: {"ridge and greedy igraph": split_conformal}, missed)


# fmt: off
JOBS = [
    _search("long strings", "up to 90 letters", 100, spaces.Strings(), _long_strings,
            {"greedy Levenshtein": Tuned(discrete.greedy_strings, discrete.distances_to_a_few)}, width=90, q=50),
    _search("large SPD", "30 x 30", 50, spaces.SPD(), data.matrices,
            {"pyriemann": Tuned(continuous.matrices, _logarithms)}, width=900, q=10),
    _search("long rankings, Kendall", "60 items", 120, spaces.Rankings(), data.ranks,
            {"greedy igraph": Tuned(orders.pair_orders)}, width=60, q=300),
    _search("long rankings, footrule", "60 items", 120, spaces.Rankings("footrule"), data.ranks,
            {"SciPy": Tuned(orders.placements)}, width=60, q=300),
    _search("Product", "a class, a grade and a number", 200,
            spaces.Product([spaces.Multiclass(), spaces.Ordinal(), spaces.Reals()]), data.records,
            {"NumPy": Tuned(discrete.records)}, width=8, q=1000),
    Job("Conformal sets of long rankings", "60 items, d = 6, 200 queries and candidates; the loss should be 0.1", 300,
        conformal_rankings),
]
# fmt: on
