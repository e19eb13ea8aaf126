"""Exact kernel ridge for targets with missing cells."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._batches import distinct
from ..._base import Array, IncompatibleError
from ..._data._validation import _convert
from ...kernels import Kernel
from ._base import Penalty, default_reg
from ._dual import DualSolution


def without_missing(y: Any) -> tuple[Any, np.ndarray | None]:
    """A user's targets with 0 for NaN, and where those were. Any other ``y`` is left as it is, for the usual checks."""
    with suppress(TypeError, ValueError):
        table = _convert(_array.to_host(y), "y", (np.float64, np.float32), ndim=0, keeps_sparse_frames=True)
        if not sparse.issparse(table) and (missing := np.isnan(table)).any():
            return np.where(missing, 0, table), missing
    return y, None


def has_missing(T: Array) -> bool:
    """Whether checked targets hold NaN."""
    return not sparse.issparse(T) and bool(_array.namespace(T).isnan(T).any())


def exact_solution(kernel: Kernel, X: Array, T: Array, weights: Array, penalty: Penalty) -> DualSolution:
    """The dual problem, with or without missing targets."""
    return (MaskedSolution if has_missing(T) else DualSolution)(kernel, X, T, weights, penalty)


class MaskedSolution(DualSolution):
    """Each column of ``T`` is fitted on the rows where it is not NaN. Columns that lack the same rows share a solve.

    A column's coefficients are 0 on its other rows, so one pass over the kernel predicts them all.
    """

    @cached_property
    def parts(self) -> list[tuple[np.ndarray, np.ndarray, DualSolution]]:
        """For each pattern of known rows: those rows, the columns that have it, and their problem."""
        known = _array.to_host(~_array.namespace(self.T).isnan(self.T) & (self.root[:, None] > 0)).T
        if not known.any(axis=1).all():
            column = known.any(axis=1).argmin()
            raise ValueError(f"y is NaN in all of column {column}, or known only in rows of weight 0. Drop the column.")
        firsts, patterns = distinct(known)
        cells = [(np.flatnonzero(known[first]), np.flatnonzero(patterns == i)) for i, first in enumerate(firsts)]
        return [(rows, columns, self._part(rows, columns, i)) for i, (rows, columns) in enumerate(cells)]

    def fit(self, reg: float | None) -> None:
        self.reg, self.n_iter = default_reg(self.scale) if reg is None else reg, 0
        self.coefficients, self.intercept = _array.zeros(self.T.shape, self.T), _array.zeros(self.T.shape[1:], self.T)
        methods = []
        for rows, columns, part in self.parts:
            # One matrix is kept for the next penalty. Those of many patterns would fill the memory.
            part = part if len(self.parts) == 1 else copy(part)
            part.fit(self.reg)
            self.coefficients[rows[:, None], columns], self.intercept[columns] = part.coefficients, part.intercept
            self.n_iter += part.n_iter
            methods.append((part.n, part.method))
        self.method = max(methods)[1]

    def reweigh(self, first: int, factors: np.ndarray) -> None:
        """Multiply the weights of the rows from ``first`` on by each column's factor."""
        for rows, columns, part in self.parts:
            root = part.root * np.where(rows < first, 1.0, factors[columns[0]] ** 0.5)
            part.root = root / (root**2).mean() ** 0.5

    def finish(self) -> None:
        super().finish()
        del self.parts

    def weights(self, X: Array) -> Array:
        raise IncompatibleError(
            "With missing targets each column has its own weights. Fit the known rows of one column to get them."
        )

    def leave_one_out(self, rows: np.ndarray) -> Callable[[float], Array]:  # type: ignore[override]
        """As for complete targets. At a missing cell there is nothing to leave out, and the estimate is the fit's."""
        estimators, like, r = [], self.root, self.T.shape[1]
        for known, columns, part in self.parts:
            if len(known) < 2:
                raise ValueError(f"Leave-one-out needs 2 known rows in each column of y; column {columns[0]} has 1.")
            inside = np.isin(rows, known)
            others = None
            if not inside.all():
                others = self.kernel.matrix(self.X[rows[~inside]], self.kernel.references(self.X)[known])
            places = np.r_[np.flatnonzero(inside), np.flatnonzero(~inside)]
            estimators.append((places, columns, part.leave_one_out(np.searchsorted(known, rows[inside]), others)))

        def estimate(reg: float) -> Array:
            out = _array.empty((len(rows), r), like)
            for places, columns, estimator in estimators:
                out[places[:, None], columns] = estimator(reg)
            return out

        return estimate

    def _part(self, rows: np.ndarray, columns: np.ndarray, number: int) -> DualSolution:
        part = object.__new__(DualSolution)
        part.__dict__ = dict(vars(self))
        part.n, part.T, root = len(rows), self.T[rows[:, None], columns], self.root[rows]
        part.X = self.X[rows][:, rows] if self.kernel.pairwise else self.X[rows]
        part.root = root / (root**2).mean() ** 0.5
        if self.iterating is not None and self.iterating.checkpoint is not None:
            part.iterating = self.iterating._replace(checkpoint=f"{self.iterating.checkpoint}.{number}")
        return part
