"""Plain NumPy and SciPy for the regressors that no other library has."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from ..data import GAMMA, REG


class ByEigenbasis(BaseEstimator):
    """Plain SciPy for the covariance operator, or for the cut-off filter."""

    def __init__(self, covariance):
        self.covariance = covariance

    def fit(self, X, T):
        s, U = linalg.eigh(rbf_kernel(X, gamma=GAMMA), driver="evd", overwrite_a=True, check_finite=False)
        self.X_, self.mean_, shift = X, T.mean(axis=0), len(T) * REG
        T = T - self.mean_
        if self.covariance:
            t, E = linalg.eigh(T.T @ T / len(T), driver="evd")
            self.C_ = U @ ((U.T @ (T @ E)) * t / (np.outer(s, t) + shift)) @ E.T
        else:
            self.C_ = U[:, s >= shift] @ (U[:, s >= shift].T @ T / s[s >= shift, None])
        return self

    def predict(self, Q):
        return rbf_kernel(Q, self.X_, gamma=GAMMA) @ self.C_ + self.mean_


class KernelAverage(RegressorMixin, BaseEstimator):
    """Nadaraya-Watson in plain NumPy."""

    def __init__(self, gamma=10.0):
        self.gamma = gamma

    def fit(self, X, T):
        self.X_, self.T_ = X.copy(), T.reshape(len(T), -1).copy()
        return self

    def predict(self, Q):
        blocks = (self._kernel(Q[first : first + 1000]) for first in range(0, Q.shape[0], 1000))
        return np.vstack([K @ self.T_ / K.sum(axis=1, keepdims=True) for K in blocks])

    def _kernel(self, Q):
        """Up to a factor in each row."""
        K = safe_sparse_dot(2 * self.gamma * Q, self.X_.T, dense_output=True)
        K -= self.gamma * row_norms(self.X_, squared=True)
        K -= K.max(axis=1, keepdims=True)
        return np.exp(K, out=K)


class LowRank(BaseEstimator):
    """Ridge under the conditional covariance, on a pivoted Cholesky factor."""

    def __init__(self, tolerance, eps):
        self.tolerance, self.eps = tolerance, eps

    def fit(self, X, T):
        n, norms, pivots = len(X), (X * X).sum(axis=1), []
        residual, F = np.ones(n), np.empty((n, n))
        while residual.sum() > self.tolerance * n:
            pivot, rank = residual.argmax(), len(pivots)
            column = np.exp(GAMMA * (2 * (X @ X[pivot]) - norms - norms[pivot])) - F[:rank, pivot] @ F[:rank]
            F[rank] = column / np.sqrt(residual[pivot])
            residual -= F[rank] ** 2
            pivots.append(pivot)
        F, self.centres_, self.mean_ = F[: len(pivots)], X[pivots], T.mean(axis=0)
        T = T - self.mean_
        s, U = linalg.eigh(F @ F.T / n, driver="evd")
        C = U.T @ (F @ T) / n
        t, E = linalg.eigh(T.T @ T / n - C.T @ (C / (s[:, None] + self.eps)))
        self.C_ = linalg.solve_triangular(F[:, pivots], U @ (C @ E * t / (np.outer(s, t) + REG)) @ E.T)
        return self

    def predict(self, Q):
        return rbf_kernel(Q, self.centres_, gamma=GAMMA) @ self.C_ + self.mean_


class TwoTerms(RegressorMixin, BaseEstimator):
    """Conjugate gradients on stored Gram matrices, for a kernel under the outputs' covariance plus a plain one."""

    def __init__(self, gammas, reg):
        self.gammas, self.reg = gammas, reg

    def fit(self, X, T):
        self.X_, self.mean_, self.A_ = X, T.mean(axis=0), np.cov(T.T, bias=True)
        times, shift = self._product(X), len(T) * self.reg
        system = LinearOperator((T.size,) * 2, lambda c: times(c.reshape(T.shape)).ravel() + shift * c, dtype=float)
        self.C_ = cg(system, (T - self.mean_).ravel(), rtol=1e-9)[0].reshape(T.shape)
        return self

    def predict(self, Q):
        return self._product(Q)(self.C_) + self.mean_

    def _product(self, Q):
        distances = euclidean_distances(Q, self.X_, squared=True)
        first, second = (np.exp(-gamma * distances) for gamma in self.gammas)
        return lambda C: first @ (C @ self.A_) + second @ C


class Sketch(TransformerMixin, BaseEstimator):
    """The whitened features of ``m`` random combinations of about twenty rows each."""

    def __init__(self, m):
        self.m = m

    def fit(self, X, T=None):
        rng, n = np.random.default_rng(0), len(X)
        S = sparse.random_array(
            (self.m, n), density=min(20 / n, 1), format="csc", rng=rng, data_sampler=rng.standard_normal
        )
        used = np.flatnonzero(np.diff(S.indptr))
        self.rows_, self.S_ = X[used], S[:, used].tocsr()
        s, U = linalg.eigh(self.S_ @ self._raw(self.rows_).T, driver="evd")
        self.whitener_ = U[:, s > 1e-12 * s[-1]] / np.sqrt(s[s > 1e-12 * s[-1]])
        return self

    def transform(self, X):
        return self._raw(X).T @ self.whitener_

    def _raw(self, X):
        return self.S_ @ rbf_kernel(self.rows_, X, gamma=GAMMA)


class CarefulRidge(BaseEstimator):
    """Kernel ridge by one product, exp and Cholesky, all in place."""

    def fit(self, X, T):
        norms, K = GAMMA * (X * X).sum(axis=1), X @ X.T
        K *= 2 * GAMMA
        K -= norms[:, None]
        K -= norms
        np.exp(K, out=K)
        K.flat[:: len(K) + 1] += len(K) * REG
        factor = linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
        self.X_, self.C_ = X, linalg.cho_solve(factor, T, check_finite=False)
        return self

    def predict(self, Q):
        return rbf_kernel(Q, self.X_, gamma=GAMMA) @ self.C_
