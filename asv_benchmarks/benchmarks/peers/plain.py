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

    def __init__(self, code, loss, reg):
        self.code, self.loss, self.reg = code, loss, reg

    def fit(self, X, Y):
        self.code_, self.X_, n = self.code(Y), X, X.shape[0]
        if (T := self.code_.targets) is None:
            K = rbf_kernel(X, gamma=GAMMA)
            K.flat[:: n + 1] += n * self.reg
            self.factor_ = linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
        else:
            T = (T.toarray() if sparse.issparse(T) else T).astype(X.dtype, copy=False)
            self.mean_ = T.mean(axis=0)
            self.ridge_ = KernelRidge(kernel="rbf", gamma=GAMMA, alpha=n * self.reg).fit(X, T - self.mean_)
        return self

    def estimate(self, Q):
        if self.code_.targets is not None:
            return self.ridge_.predict(Q) + self.mean_
        W = linalg.cho_solve(self.factor_, rbf_kernel(Q, self.X_, gamma=GAMMA).T, check_finite=False).T
        return W + (1 - W.sum(axis=1, keepdims=True)) / W.shape[1]

    def predict(self, Q):
        return self.code_.decode(self.estimate(Q))

    def predict_topk(self, Q):
        return self.code_.top(self.estimate(Q))

    def score(self, Q, Y):
        return -np.mean(self.loss(Y, self.predict(Q)))


def least(values, k=TOP):
    """The columns of each row's ``k`` least values, in order."""
    if values.shape[1] <= 4 * k:
        return values.argsort(axis=1)[:, :k]
    kept = values.argpartition(k - 1, axis=1)[:, :k]
    return np.take_along_axis(kept, np.take_along_axis(values, kept, 1).argsort(axis=1), 1)
