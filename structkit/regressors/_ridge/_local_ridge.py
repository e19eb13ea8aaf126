"""Kernel ridge beyond the reach of one exact solve: an exact solve for each cell of a partition."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._batches import dense, distinct
from ..._backend._memory import require_memory
from ..._base import Array, IncompatibleError, check_count
from ..._linalg import Iterating
from ..._saving import require_indices, require_shape, saves
from ...kernels import Kernel
from ...kernels._features import Nystrom
from ...operators import Operator
from ...parallel import Rows, Shares, progress, run, spans
from ._base import Penalty, default_reg
from ._dual import DualSolution
from ._kernel_ridge import KernelRidge
from ._masked import MaskedSolution, exact_solution
from ._primal import FeatureSolution

# A cell answers for about one in this many of the rows that it is fitted on. The others lie around those.
_OVERLAP = 3
# A cell has this many rows for each landmark, and where rows crowd it grows to this many times its size.
_ROWS_PER_LANDMARK, _MOST_GROWTH = 6, 4
# The cells' centres come from k-means on this many rows each, in this many steps.
_ROWS_PER_CENTRE, _STEPS = 100, 8
# Wide rows are placed by their distances from this many rows, and other objects by their kernel values.
_ANCHORS = 64
_BLOCK = 2048
# Cells that iterate stop at this relative residual. Further digits would not survive the steps at their borders.
_CELL_TOLERANCE = 1e-4


@saves("kernel", "X", "shares", "landmarks", "anchors", "centres", "members", "cells", "penalty", "reg", "intercept")
class LocalSolution:
    """Each cell solves exactly for its own rows and those around them. See `Solution` for the methods.

    All other rows reach it through a Nystrom model of all rows: its landmarks outside the cell join the cell's rows,
    with that model's estimates as their targets and the other rows' weight. So a cell knows the trend from all the
    data, and the detail from its own.
    """

    iterating, method = Iterating(), "local"

    def __init__(self, kernel: Kernel, X: Array, T: Array, weights: Array, penalty: Penalty, size: int) -> None:
        n, r = T.shape
        need = 8 * n * (_OVERLAP + 2) * (r + (X.shape[1] if type(X) is np.ndarray and X.ndim == 2 else 1) + 3)
        require_memory(need, f"Local models on {n:,} rows", "Use NystromRidge, or fewer rows", size=n)
        self.kernel, self.X, self.T, self.penalty = kernel, X.copy(), dense(T), penalty
        self.shares = np.ones(n) if weights is None else weights
        live = np.random.default_rng(0).permutation(np.flatnonzero(self.shares))
        self.landmarks = live[: max(1, size // _ROWS_PER_LANDMARK)]
        self.anchors = kernel.transform(X[live[:_ANCHORS]])
        points = Rows(X[live]).map(self._points, _BLOCK)
        self.centres = _k_means(points, -(-_OVERLAP * len(live) // size))
        self.members = [np.sort(live[rows]) for rows in _surroundings(points, self.centres, size)]
        self.scale = float(self.shares @ Rows(X).map(lambda rows: kernel.diagonal(kernel.transform(rows)), _BLOCK)) / n

    def fit(self, reg: float | None) -> None:
        self.reg = default_reg(self.scale) if reg is None else reg
        X, T, shares, members, landmarks = self.X, self.T, self.shares, self.members, self.landmarks
        known, trend = ~np.isnan(T), np.empty((len(landmarks), T.shape[1]))
        firsts, patterns = distinct(known.T)
        for pattern, first in enumerate(firsts):
            columns = patterns == pattern
            if not (weights := shares * known[:, first]).any():
                raise ValueError(f"y is NaN in all of column {first}, or known only in rows of weight 0. Drop it.")
            model = self._trend(np.nan_to_num(T[:, columns]), weights / weights.mean())
            trend[:, columns] = model.predict(X[landmarks])
        kernel, penalty, reg, totals = self.kernel, self.penalty, self.reg, np.einsum("i,ij->j", shares, known)
        iterating = self.iterating._replace(team=None, tolerance=max(self.iterating.tolerance, _CELL_TOLERANCE))

        def solve(cell: int) -> tuple[int, DualSolution]:
            own, outside = members[cell], ~np.isin(landmarks, members[cell])
            rests = (totals - shares[own] @ known[own]).clip(0) / max(outside.sum(), 1)
            weights = np.r_[shares[own], np.full(outside.sum(), rests.max())]
            targets = np.vstack([T[own], trend[outside]])
            found = exact_solution(
                kernel, X[np.r_[own, landmarks[outside]]], targets, weights / weights.mean(), penalty
            )
            found.iterating = iterating
            if isinstance(found, MaskedSolution):  # in each column, the landmarks stand only for rows that are known
                found.reweigh(len(own), rests / (rests.max() or 1.0))
            found.fit(reg)
            found.finish()
            return cell, found

        dealt = Shares.deal(self.iterating.team, lambda index, count: range(index, len(members), count), len(members))
        # One cell at a time, so that its tiles can be kept.
        (solved,) = dealt.sum(lambda cells: ([solve(cell) for cell in progress(cells, len(cells), "Cells")],))
        self.cells = [found for _, found in sorted(solved, key=lambda pair: pair[0])]
        self.intercept = np.mean([cell.intercept for cell in self.cells], axis=0)

    @property
    def coefficients(self) -> Array:
        """Those of each cell and then its intercept, by rows."""
        return np.vstack([part for cell in self.cells for part in (cell.coefficients, cell.intercept)])

    @coefficients.setter
    def coefficients(self, values: Array) -> None:
        for cell, part in zip(self.cells, np.split(values, np.cumsum([c.n + 1 for c in self.cells])), strict=False):
            cell.coefficients, cell.intercept = part[:-1], part[-1]

    def finish(self) -> None:
        del self.T
        vars(self).pop("iterating", None)

    def predict(self, X: Array) -> Array:
        out = np.empty((X.shape[0], len(self.cells[0].intercept)))

        def fill(task: tuple[int, np.ndarray]) -> None:
            out[task[1]] = self.cells[task[0]].predict(X[task[1]])

        run(fill, self._by_cell(X), label="Predicting")
        return out

    def weights(self, X: Array) -> Array:
        n = len(self.shares)
        out, on_landmarks = np.zeros((X.shape[0], n)), np.zeros((X.shape[0], len(self.landmarks)))
        for cell, rows in self._by_cell(X):
            own, alpha = self.members[cell], self.cells[cell].weights(X[rows])
            out[np.ix_(rows, own)] = alpha[:, : len(own)]
            on_landmarks[np.ix_(rows, ~np.isin(self.landmarks, own))] = alpha[:, len(own) :]
        trend = self._trend(np.zeros((n, 1)), self.shares)
        for span in spans(len(self.landmarks), max(1, 2**25 // n)):
            _array.add_product_inplace(out, on_landmarks[:, span], trend.weights(self.X[self.landmarks[span]]))
        return out

    def leave_one_out(self, rows: np.ndarray) -> Any:
        raise IncompatibleError("LocalRidge has exact leave-one-out only up to cell_size rows. Use folds.")

    def _trend(self, T: Array, weights: np.ndarray) -> FeatureSolution:
        features = Nystrom.on_rows(self.kernel, self.X, self.landmarks)
        trend = FeatureSolution(features, self.X, T, weights, self.penalty, 1.0)
        trend.fit(self.reg)
        return trend

    def _points(self, X: Array) -> np.ndarray:
        samples = self.kernel.transform(X)
        if samples.ndim != 2 or samples.dtype.kind not in "biuf":
            return self.kernel.matrix(samples, self.anchors)
        if samples.shape[1] > _ANCHORS:
            return np.sqrt(_array.pair_sums(samples, self.anchors, _array.SQUARED))
        return _array.as_float64(samples)

    def _by_cell(self, X: Array) -> list[tuple[int, np.ndarray]]:
        homes = Rows(X).map(lambda rows: _nearest(self._points(rows), self.centres)[0], _BLOCK)
        order = np.argsort(homes, kind="stable")
        cells, starts = np.unique(homes[order], return_index=True)
        return list(zip(cells.tolist(), np.split(order, starts[1:]), strict=True))

    def _check_loaded(self) -> None:
        require_shape(self.centres, len(self.cells), None)
        require_shape(self.shares, self.X.shape[0])
        for rows in (self.landmarks, *self.members):
            require_indices(rows, len(self.shares))


def _nearest(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, and its squared distance from that."""
    distances = _array.pair_sums(points, centres, _array.SQUARED)
    return distances.argmin(axis=1), distances.min(axis=1)


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    """At most ``count`` distinct centres for points in random order."""
    sample = points[: _ROWS_PER_CENTRE * count]
    centres = sample[:count]
    for _ in range(_STEPS):
        homes = Rows(sample).map(lambda rows, centres=centres: _nearest(rows, centres)[0], _BLOCK)
        _, homes, sizes = np.unique(homes, return_inverse=True, return_counts=True)
        centres = sparse.csr_array((1 / sizes[homes], (homes, np.arange(len(sample))))) @ sample
    return centres


def _surroundings(points: np.ndarray, centres: np.ndarray, size: int) -> list[np.ndarray]:
    """For each centre, the points that are nearest to it, and then those that lie least beyond its borders."""
    homes, least = Rows(points).map(lambda rows: _nearest(rows, centres), _BLOCK)

    def around(cell: int) -> np.ndarray:
        own, apart = (_array.pair_sums(centres[[cell]], rows, _array.SQUARED)[0] for rows in (points, centres))
        beyond = np.where(homes == cell, -1.0, (own - least) / np.maximum(apart**0.5, 1e-300)[homes])
        count = int(np.clip(1.5 * np.count_nonzero(homes == cell), size, _MOST_GROWTH * size))
        return np.argpartition(beyond, min(count, len(points) - 1))[:count]

    return run(around, range(len(centres)))


class LocalRidge(KernelRidge):
    """Kernel ridge in time and memory that grow as ``n``, with an accuracy that keeps growing too.

    The inputs are cut into overlapping cells, and each is solved to four digits or more, knowing the other rows
    through a Nystrom model of all. A query is answered by its cell, so estimates may step a little at the borders.
    Unlike a fixed number of centres, this follows detail at the scale of the rows' spacing. Up to ``cell_size`` rows it
    is `KernelRidge`.

    Parameters
    ----------
    cell_size : int, default=24_000
        The rows that a cell is fitted on. Each row is in about three cells.
    operator : Penalties, optional
        No other operator is taken.
    kernel, reg, fit_intercept, n_jobs
        As for `KernelRidge`. ``reg`` means what it does there, on all the rows.

    Attributes
    ----------
    kernel_, reg_, intercept_, solver_

    Examples
    --------
    >>> X = np.linspace(0, 3, 2000)[:, None]
    >>> LocalRidge(cell_size=300).fit(X, np.sin(X)).predict([[1.0]]).round(2)
    array([[0.84]])
    """

    filter = rank_tol = checkpoint = None
    _runs_on_devices: ClassVar[bool] = False

    def __init__(
        self,
        kernel: Any = None,
        *,
        cell_size: int = 24_000,
        reg: float | None = None,
        fit_intercept: bool = True,
        operator: Operator | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.cell_size = cell_size
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.operator = operator
        self.n_jobs = n_jobs

    @property
    def leave_one_out_rows(self) -> int:
        return min(check_count(self.cell_size, "cell_size", low=2), super().leave_one_out_rows)

    def tuning_rows(self, X: Array) -> int:
        return min(super().tuning_rows(X), self.leave_one_out_rows)

    def _exact(self, kernel: Kernel, X: Array, T: Array, weights: Array, penalty: Penalty) -> Any:
        size = check_count(self.cell_size, "cell_size", low=2)
        if kernel.pairwise or penalty.operator is not None:
            raise IncompatibleError("LocalRidge takes no precomputed kernel and no such operator. Use KernelRidge.")
        if (X.shape[0] if weights is None else np.count_nonzero(weights)) <= size:
            return super()._exact(kernel, X, T, weights, penalty)
        return LocalSolution(kernel, X, T, weights, penalty, size)
