"""The peer of a structured predictor: kernel ridge on a natural encoding, and then a decoder."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from ..data import GAMMA

# The length of a top-k list. The runners-up of a loss that adds up over positions then differ from the best in one.
TOP = 3


class Code(NamedTuple):
    """Targets, and what turns their estimates into outputs. Without targets, the estimates are the weights."""

    targets: Any
    decode: Callable[[np.ndarray], Any]
    top: Callable[[np.ndarray], Any] | None = None


class Plain(BaseEstimator):
    """``code(Y)`` gives a `Code`, and ``loss(Y, Z)`` the losses or their mean."""

    def __init__(self, code, loss, reg, gamma=GAMMA):
        self.code, self.loss, self.reg, self.gamma = code, loss, reg, gamma

    def fit(self, X, Y):
        self.code_, self.X_, n = self.code(Y), X, X.shape[0]
        if (T := self.code_.targets) is None:
            K = rbf_kernel(X, gamma=self.gamma)
            K.flat[:: n + 1] += n * self.reg
            self.factor_ = linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
        else:
            T = (T.toarray() if sparse.issparse(T) else T).astype(X.dtype, copy=False)
            self.mean_ = T.mean(axis=0)
            self.ridge_ = KernelRidge(kernel="rbf", gamma=self.gamma, alpha=n * self.reg).fit(X, T - self.mean_)
        return self

    def estimate(self, Q):
        if self.code_.targets is not None:
            return self.ridge_.predict(Q) + self.mean_
        W = linalg.cho_solve(self.factor_, rbf_kernel(Q, self.X_, gamma=self.gamma).T, check_finite=False).T
        return W + (1 - W.sum(axis=1, keepdims=True)) / W.shape[1]

    def predict(self, Q):
        return self.code_.decode(self.estimate(Q))

    def predict_topk(self, Q):
        return self.code_.top(self.estimate(Q))

    def score(self, Q, Y):
        return -np.mean(self.loss(Y, self.predict(Q)))


class Tuned(BaseEstimator):
    """`Plain` at the best of 4 widths and 9 penalties, by the exact leave-one-out error of ``summary(Y)``.

    That is far faster than `GridSearchCV`, which would decode every fold. The summary is by default the targets.
    """

    def __init__(self, code, summary=None):
        self.code, self.summary = code, summary

    def fit(self, X, Y):
        T = self.code(Y).targets if self.summary is None else self.summary(Y)
        T, errors = T - T.mean(axis=0), {}
        if T.shape[1] > 128:  # random signs keep the squared error
            T = T @ np.random.default_rng(0).choice([-1.0, 1.0], (T.shape[1], 128))
        for gamma in GAMMA * 2.0 ** np.arange(-2, 2):
            values, vectors = linalg.eigh(rbf_kernel(np.asarray(X, float), gamma=gamma), driver="evd")
            rotated, squares = vectors.T @ T, vectors**2
            for reg in np.logspace(-6, -2, 9):
                inverse = 1 / (values + len(X) * reg)
                errors[reg, gamma] = np.sum(
                    (vectors @ (inverse[:, None] * rotated) / (squares @ inverse)[:, None]) ** 2
                )
        self.best_ = Plain(self.code, None, *min(errors, key=errors.get)).fit(X, Y)
        return self

    def predict(self, Q):
        return self.best_.predict(Q)


def least(values, k=TOP):
    """The columns of each row's ``k`` least values, in order."""
    if values.shape[1] <= 4 * k:
        return values.argsort(axis=1)[:, :k]
    kept = values.argpartition(k - 1, axis=1)[:, :k]
    return np.take_along_axis(kept, np.take_along_axis(values, kept, 1).argsort(axis=1), 1)
