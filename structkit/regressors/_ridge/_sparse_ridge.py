"""Linear ridge for sparse inputs and thousands of targets, with sparse coefficients."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from scipy import sparse

from ... import _jit
from ..._backend._batches import dense, with_column
from ..._backend._memory import require_memory
from ..._base import Array, IncompatibleError, check_count, check_number
from ..._data._axis import Axis
from ..._data._labels import Alphabet
from ..._data._scaling import shifted
from ..._saving import require_indices, require_shape, saves
from ...parallel import Rows, run, thread_count
from .._smoother import Smoother

# The square of the constant feature, beside a mean squared length of 1 for the rows.
_CONSTANT = 0.02
# A coefficient is dropped if a usual value of its feature would move an estimate by under this share of its unit.
_NEGLIGIBLE = 0.002
# With over three times as many rows, a block of targets is fitted on its own rows and about so many others.
_SAMPLED_ROWS = 8000
_PENALTY, _MOST_PASSES = 1.5, 30


@saves("coef_", "features_", "offsets_", "scale_")
class SparseRidge(Smoother):
    """Linear ridge for sparse inputs, such as texts, and very many targets, such as labels.

    A few passes of coordinate descent in the dual solve for 64 targets at a time, and only the coefficients that
    matter are kept. Up to 24,000 rows, estimates of labels are within about 0.03 of exact ridge's. Beyond, each block
    sees the rows that have its targets and a weighted sample of the others. A query reads only its features'
    coefficients.

    Parameters
    ----------
    penalty : float, optional
        scikit-learn's ``alpha``, in units of the rows' mean squared length. By default 1.5. Small ones take longer.
    max_coefficients : int, default=2**25
        The model's size, at 8 bytes each. The largest are kept.
    n_jobs : int, optional

    Attributes
    ----------
    coef_ : CSR array of shape (n_occurring + 1, r)
        For the features that occur, less ``offsets_`` and over ``scale_``, and then for a constant one.

    Examples
    --------
    >>> SparseRidge(0.1).fit(np.eye(3), np.eye(3)).predict([[0.0, 1.0, 0.0]]).argmax()
    np.int64(1)
    """

    path_parameter = "penalty"
    calibration_rows = 3 * _SAMPLED_ROWS

    def __init__(
        self, penalty: float | None = None, *, max_coefficients: int = 2**25, n_jobs: int | None = None
    ) -> None:
        self.penalty = penalty
        self.max_coefficients = max_coefficients
        self.n_jobs = n_jobs

    @property
    def shares_weights(self) -> bool:
        return False  # each target loses other coefficients

    @property
    def has_leave_one_out(self) -> bool:
        return True

    def tuning_rows(self, X: Array) -> int:
        return self.calibration_rows

    def axes(self, n_rows: int) -> list[Axis]:
        axis = Axis("penalty", lambda power: _PENALTY * 2.0**power, (-2, 6), "path", (0.0,), (1.0,))
        return [axis] if self.penalty is None else []

    def estimate(self, queries: Array) -> Array:
        return (
            Rows(self._rows(queries))
            .fill(lambda rows: dense(rows @ self.coef_), 256, self._n_targets)
            .astype(float, copy=False)
        )

    def shortlists(self, queries: Array, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's ``k`` largest estimates and their columns, in time that does not grow with the other columns."""
        width, coefficients = self.coef_.shape[1], _parts(self.coef_)

        def largest(rows: Array) -> tuple[np.ndarray, np.ndarray]:
            values, columns = np.empty((rows.shape[0], k)), np.empty((rows.shape[0], k), np.int64)
            _jit.many_targets.largest_products(values, columns, *_parts(rows), *coefficients, width)
            order = columns.argsort(axis=1)  # so that ties go to the first column
            return np.take_along_axis(values, order, 1), np.take_along_axis(columns, order, 1)

        return Rows(self._rows(queries)).map(largest, 512, "Predicting")

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        X, roots, shuffle = self._training_rows(X, weights)
        T, squares, lanes = sparse.csc_array(T[shuffle]), X.power(2), _jit.many_targets.LANES
        totals, whole = squares.sum(axis=0), self._solver(X, self.penalty)
        sizes = np.sqrt(totals / ((X != 0).T @ roots**2).clip(1e-30))
        # Each block gets its share of common and of rare targets, and so needs an equal share of the room.
        order, blocks = np.argsort(-np.diff(T.indptr), kind="stable"), ceil(T.shape[1] / lanes)
        room, sizes = max(1, check_count(self.max_coefficients, "max_coefficients") // blocks), sizes.astype(np.float32)
        # A target's unit is its largest value, but at most 1, so that no outlier or offset raises the cut-off.
        units = dense(abs(T).max(axis=0)).ravel().clip(1e-30, 1).astype(np.float32)

        def fit_block(first: int) -> Array:
            cells, solve = T[:, (columns := order[first::blocks])].tocoo(), whole
            rows, held = np.arange(X.shape[0]), np.unique(cells.row)
            if len(rows) > 3 * _SAMPLED_ROWS + 4 * len(held):
                rows, sample = _telling_rows(X, squares, totals + _shift(self.penalty), held, first)
                solve = self._solver(sample, self.penalty)
            B = np.zeros((len(rows), lanes), np.float32)
            B[rows.searchsorted(cells.row), cells.col] = cells.data * roots[cells.row]
            effects = np.abs(W := solve(B))
            effects *= sizes[:, None]
            effects /= np.resize(units[columns], lanes)
            effects[-1] *= 100  # the constant decides for a query with no known feature
            kept = np.flatnonzero(effects > _NEGLIGIBLE)
            if len(kept) > room:
                kept = kept[np.argpartition(-effects.flat[kept], room)[:room]]
            return W.flat[kept], (kept // lanes).astype(np.int32), columns[kept % lanes].astype(np.int32)

        values, *cells = map(np.concatenate, zip(*run(fit_block, range(blocks), label="Fitting"), strict=True))
        self.coef_ = sparse.csr_array((values, tuple(cells)), shape=(X.shape[1], T.shape[1]))

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        X, roots, shuffle = self._training_rows(X, weights)
        T, rows, lanes = T[shuffle], shuffle.argsort()[rows], _jit.many_targets.LANES
        targets = (sparse.diags_array(roots) @ sparse.csr_array(T)).T.tocsr().astype(np.float32)

        def weighted(solve: Callable[..., Any], shift: float, block: np.ndarray) -> np.ndarray:
            """The weights of a block of rows solve a system like that of a block of targets, here without them."""
            queries = np.zeros((X.shape[1], lanes), np.float32)
            queries[:, : len(block)] = dense(X[block]).T / roots[block]
            residuals = (B := X @ queries).copy()
            solve(residuals, block)
            return (targets @ ((B - residuals) / shift))[:, : len(block)].T

        def estimate(penalty: float | None) -> Array:
            solve, shift = self._solver(X, penalty), _shift(penalty)
            # Rows that are held out together must be too few to be missed.
            block = int(np.clip(X.shape[0] // 50, 1, lanes))
            return Rows(rows).fill(partial(weighted, solve, shift), block, T.shape[1]).astype(np.float64, copy=False)

        return estimate

    def _weights(self, queries: Array) -> Array:
        raise IncompatibleError("SparseRidge keeps no training rows, so it has no weights. Use LinearRidge.")

    def _training_rows(self, X: Array, weights: Array) -> tuple[Array, np.ndarray, np.ndarray]:
        """Learn the features. Return shuffled `_rows` times the roots of their weights, those roots, and the order."""
        X, weights = sparse.csr_array(X, dtype=np.float64), np.ones(X.shape[0]) if weights is None else weights
        self.features_ = np.unique(X[weights > 0].indices).astype(np.int64)
        self.offsets_, self.scale_ = np.zeros(len(self.features_)), 1.0
        # Centring a feature that most rows have costs little room, and an offset would drown all the others.
        columns = self._columns(X)
        self.offsets_ = np.where(weights @ (columns != 0) > len(weights) / 2, weights @ columns / len(weights), 0.0)
        self.scale_ = float(np.sqrt(weights @ self._columns(X).power(2).sum(axis=1) / len(weights))) or 1.0
        needed = 16 * _jit.many_targets.LANES * (X.shape[0] + len(self.features_)) * thread_count()
        require_memory(needed, f"Sparse ridge on {X.shape[0]:,} rows", "Lower n_jobs.")
        roots = np.sqrt(weights[shuffle := np.random.default_rng(0).permutation(len(weights))])
        return (sparse.diags_array(roots) @ self._rows(X[shuffle])).astype(np.float32), roots, shuffle

    def _rows(self, X: Array) -> Array:
        """`_columns` and the constant, as the compiled loops take them."""
        return with_column(self._columns(X), _CONSTANT**0.5).astype(np.float32)

    def _columns(self, X: Array) -> Array:
        """The features that training had, shifted and scaled."""
        X = sparse.csr_array(X)
        known = (codes := Alphabet(self.features_).codes(X.indices)) >= 0
        parts = X.data[known].astype(np.float64), codes[known], np.append(0, np.cumsum(known))[X.indptr]
        X = sparse.csr_array(parts, shape=(X.shape[0], len(self.features_)))
        return shifted(X, self.offsets_) / self.scale_

    def _solver(self, X: Array, penalty: float | None) -> Callable[..., np.ndarray]:
        """A function from a block of targets, which it turns into residuals, to their coefficients."""
        n, shift, random, parts = X.shape[0], _shift(penalty), np.random.default_rng(0), _parts(X)
        # In random order, a pass gains about the same however the rows are correlated (Shalev-Shwartz and Zhang, 2013).
        passes = min(_MOST_PASSES, round(2.5 * (1 + 1 / shift)))
        # The rows are shuffled already. Runs of them stay together, which halves the time that memory takes.
        runs = np.array_split(np.arange(n, dtype=np.int32), min(n, 256))
        order = np.concatenate([runs[place] for _ in range(passes) for place in random.permutation(len(runs))])

        def solve(residuals: np.ndarray, skipped: np.ndarray | None = None) -> np.ndarray:
            W = np.zeros((X.shape[1], residuals.shape[1]), np.float32)
            visited = order if skipped is None else order[~np.isin(np.arange(n), skipped)[order]]
            _jit.many_targets.descend_inplace(residuals, W, *parts, visited, shift)
            return W

        return solve

    def _check_loaded(self) -> None:
        if hasattr(self, "coef_"):
            require_shape(self.coef_, len(self.features_) + 1, self._n_targets)
            require_shape(self.offsets_, len(self.features_))
            require_indices(self.coef_.indices, self.coef_.shape[1])


def _telling_rows(
    X: Array, squares: Array, totals: np.ndarray, held: np.ndarray, seed: int
) -> tuple[np.ndarray, Array]:
    """The rows ``held``, and a sample of the others, whose targets are all zero. Each is scaled to stand for its like.

    A row matters as far as its features are special to the rows that hold a target, and is drawn with such a chance.
    """
    likeness = squares @ (squares[held].sum(axis=0) / totals).astype(np.float32) ** 2
    likeness += likeness.mean() / 4 + 1e-30
    chances = np.minimum(likeness * ((_SAMPLED_ROWS + 3 * len(held)) / likeness.sum()), 1)
    chances[held] = 1
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(chances), np.float32) < chances)
    sample = X[rows]
    sample.data /= np.sqrt(chances[rows]).repeat(np.diff(sample.indptr))
    return rows, sample


def _shift(penalty: float | None) -> float:
    return _PENALTY if penalty is None else check_number(penalty, "penalty", strict=True)


def _parts(table: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A CSR array as the compiled loops take it."""
    return table.indptr.astype(np.int64), table.indices.astype(np.int32, copy=False), table.data
