"""The spaces and shapes that asv tracks and the sweep sets against peers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.preprocessing import normalize

from structkit import StructuredPredictor, StructuredPredictorCV, spaces
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge

from ._data import F32, F64, SIZES, SPARSE, data, signed_weights

GAMMA, OUTPUT_GAMMA = 0.5, 0.02
# The length of a top-k list. The runners-up of a loss that adds up over positions then differ from the best in one.
TOP = 3
REG, REGS = 1e-3, np.logspace(-4, -1, 4)
ALLOWED = np.tri(13, 12, -1, dtype=bool)
EVALUATED_ROWS = {"small": 100, "usual": 2000, "large": 20_000}


class Subject(NamedTuple):
    """``outputs(S)`` makes outputs of the space from smooth noisy scores of shape (n, width)."""

    space: Any
    outputs: Callable[[np.ndarray], Any]
    #: For each size: training rows, features, width, queries and the storage of the inputs.
    shapes: list[tuple[int, int, int, int, str]]


def _grades(S):
    return np.round(S[:, 0] * S.shape[1] / 3).astype(int)


def _label_sets(S):
    Y = 0.2 + 0.15 * np.log1p(np.arange(S.shape[1])) < S
    return sparse.csr_array(Y) if S.shape[1] > 500 else Y


def _symbols(S, size):
    return ((S + 1.5) * size / 3).clip(0, size - 1).astype(int)


def _words(S):
    """Of varying lengths, since the first of the symbols is empty."""
    return np.array(list(map("".join, np.array(["", "", *"abcdef"])[_symbols(S, 8)])), dtype=object)


def _ranks(S):
    return S.argsort(axis=1).argsort(axis=1) + 1


def _matrices(S):
    side = round(S.shape[1] ** 0.5)
    roots = S.reshape(-1, side, side).astype(float)
    return roots @ roots.mT / side + np.eye(side) / 2


def _histograms(S):
    return softmax(2.0 * S.astype(float), axis=1)


def _records(S):
    return np.column_stack([S.argmax(axis=1), _symbols(S[:, 0], 5), S[:, 1]])


def ratio_exp(Z, V):
    """The exponential map of positive numbers whose distances are ratios."""
    return Z * np.exp(V)


def ratio_log(Z, Y):
    return np.log(Y / Z)


# fmt: off
SUBJECTS = {
    "Multiclass": Subject(
        spaces.Multiclass(), partial(np.argmax, axis=1),
        [(85, 4, 3, 40, F64), (470, 2300, 17, 470, SPARSE), (4700, 33, 1100, 2100, F32)]),
    "Ordinal": Subject(
        spaces.Ordinal(), _grades,
        [(95, 2, 5, 30, F32), (390, 11, 9, 390, F64), (3900, 1700, 150, 3900, SPARSE)]),
    "Multilabel": Subject(
        spaces.Multilabel(), _label_sets,
        [(75, 7, 4, 50, F64), (430, 130, 53, 430, F32), (4300, 5000, 2000, 1300, SPARSE)]),
    "Multilabel, F1": Subject(
        spaces.Multilabel("f1"), _label_sets,
        [(75, 7, 5, 50, F64), (370, 21, 23, 370, F64), (3700, 21, 67, 1100, F32)]),
    "Sequences": Subject(
        spaces.Sequences(), partial(_symbols, size=7),
        [(65, 3, 2, 45, F64), (410, 900, 19, 410, SPARSE), (4100, 27, 130, 1700, F64)]),
    "Strings": Subject(
        spaces.Strings(), _words,
        [(45, 3, 6, 15, F64), (290, 5, 13, 30, F32), (2900, 5, 21, 10, F64)]),
    "Rankings": Subject(
        spaces.Rankings(), _ranks,
        [(80, 5, 4, 35, F64), (330, 8, 12, 110, F32), (3300, 8, 43, 330, F64)]),
    "Rankings, footrule": Subject(
        spaces.Rankings("footrule"), _ranks,
        [(80, 5, 4, 35, F64), (310, 14, 13, 310, F64), (3100, 14, 37, 1500, F64)]),
    "Relevance": Subject(
        spaces.Relevance(), lambda S: _symbols(S, 5) + 1.0,
        [(70, 6, 7, 25, F64), (450, 40, 90, 450, F32), (4500, 40, 700, 1200, F64)]),
    "Relevance, NDCG": Subject(
        spaces.Relevance("ndcg"), lambda S: sparse.csr_array((S > 0.9) * (_symbols(S, 20) - 15.0)),
        [(70, 6, 40, 25, F64), (350, 1500, 170, 350, SPARSE), (3500, 25, 1300, 900, F32)]),
    "Reals": Subject(
        spaces.Reals(), np.asarray,
        [(90, 2, 1, 60, F64), (490, 75, 2000, 490, F32), (4900, 75, 31, 2300, F64)]),
    "Reals, absolute": Subject(
        spaces.Reals("absolute"), np.asarray,
        [(90, 2, 1, 60, F64), (380, 9, 27, 380, F64), (3800, 9, 3, 700, F32)]),
    "Circle": Subject(
        spaces.Circle(), lambda S: 2 * S[:, 0] % (2 * np.pi),
        [(85, 2, 1, 55, F64), (420, 3, 1, 420, F32), (4200, 3, 1, 800, F64)]),
    "Sphere": Subject(
        spaces.Sphere(), lambda S: normalize(S + 0.7),
        [(75, 3, 3, 45, F64), (360, 1200, 300, 360, SPARSE), (3600, 6, 11, 500, F64)]),
    "SPD": Subject(
        spaces.SPD(), _matrices,
        [(35, 3, 2**2, 10, F64), (170, 6, 7**2, 20, F32), (1700, 6, 13**2, 3, F64)]),
    "SPD, log-Euclidean": Subject(
        spaces.SPD("log_euclidean"), _matrices,
        [(55, 3, 3**2, 30, F64), (270, 6, 17**2, 270, F64), (2700, 6, 9**2, 2700, F32)]),
    "Simplex": Subject(
        spaces.Simplex(), _histograms,
        [(80, 4, 3, 50, F64), (440, 800, 45, 440, SPARSE), (4400, 19, 600, 1900, F32)]),
    "Simplex, Wasserstein": Subject(
        spaces.Simplex("wasserstein"), _histograms,
        [(60, 4, 5, 30, F64), (320, 7, 29, 320, F64), (3200, 7, 47, 110, F64)]),
    "Objects": Subject(
        spaces.Objects(spaces.OutputKernel(Gaussian(OUTPUT_GAMMA))), np.asarray,
        [(70, 5, 6, 40, F64), (340, 60, 85, 340, F32), (3400, 2100, 55, 900, SPARSE)]),
    "Product": Subject(
        spaces.Product([spaces.Multiclass(), spaces.Ordinal(), spaces.Reals()]), _records,
        [(85, 4, 3, 45, F64), (460, 16, 8, 460, F32), (4600, 16, 29, 4600, F64)]),
    "Restricted": Subject(
        spaces.Restricted(spaces.Multilabel(), ALLOWED), _label_sets,
        [(75, 7, 12, 50, F64), (410, 30, 12, 410, F32), (4100, 30, 12, 1500, F64)]),
    "Manifold": Subject(
        spaces.Manifold(ratio_exp, ratio_log), np.exp,
        [(60, 3, 2, 20, F64), (230, 5, 4, 40, F64), (2300, 5, 4, 40, F64)]),
}
# fmt: on


class Task:
    """The data and the unfitted models of one subject at one size."""

    def __init__(self, name, size):
        self.space, outputs, shapes = SUBJECTS[name]
        self.shape = n, d, width, q, storage = shapes[SIZES.index(size)]
        self.X, self._scores, self.Q, held_out = data(n, d, width, q, storage)
        self.Y, self.truth = outputs(self._scores), outputs(held_out)
        regressor = KernelRidge(Gaussian(GAMMA), reg=REG)
        self.model = StructuredPredictor(self.space, regressor)
        self.search = StructuredPredictorCV(self.space, regressor, {"regressor__reg": REGS})
        self.searched_rows = n if size == "small" else n // 4
        self.evaluated_rows = min(EVALUATED_ROWS[size], 5 * 10**6 // width)

    def weights(self):
        """For `aggregate`, shape (q, n)."""
        n = self.X.shape[0]
        return signed_weights(np.random.default_rng(n), self.Q.shape[0], n)

    def pair(self):
        """True and predicted outputs, for `evaluate`."""
        n = self.X.shape[0]
        true, other = np.random.default_rng(n).integers(n, size=(2, self.evaluated_rows))
        return self.Y[true], _ranks(-self._scores[other]) if isinstance(self.space, spaces.Relevance) else self.Y[other]

    def loss(self, Z):
        """The mean loss of the answers to the queries."""
        return self.space.evaluate(self.truth, Z).mean()

    def last_listed(self, found):
        """The loss of the last output in each top-k list."""
        listed = found[0] if isinstance(found, tuple) else found
        if isinstance(listed, np.ndarray):
            return self.loss(listed[:, -1])
        last = [outputs[-1:] for outputs in listed]
        return self.loss(sparse.vstack(last) if sparse.issparse(last[0]) else np.concatenate(last))

    def weighted_risk(self, weights, Z):
        """The mean over the first few queries."""
        rows = enumerate(weights[:3])
        return np.mean([row @ self.space.evaluate(self.Y, Z[np.full(len(row), query)]) for query, row in rows])
