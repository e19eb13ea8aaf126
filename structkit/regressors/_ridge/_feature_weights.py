"""The weights that ridge on finite features gives to its training rows."""

from collections.abc import Callable
from typing import Any

from scipy import sparse

from ..._backend import _array
from ..._backend._tiling import tiling
from ..._base import Array
from ..._data._scaling import row_weights
from ..._linalg import multiply
from ...kernels._features import Shifted
from ...parallel import Rows
from ._moments import Moments
from ._remembered import is_worth_keeping

Solve = Callable[[Array], Array]

# With this few features, solving for all of them at once costs little more than for one query.
_FEW_FEATURES = 64


class FeatureWeights:
    """What is the same for every query, of a fitted `FeatureSolution`. It holds no reference to the solution.

    ``solver(system)`` gives the direct solver, if there is one.
    """

    def __init__(self, solution: Any, system: Moments, solver: Callable[[Moments], Solve | None]) -> None:
        self.features, self.X, self.system = solution.features, solution.X, system
        self.intercept, self.mean = solution.penalty.intercept, solution.moments.feature_mean
        n, m = self.X.shape[0], self.features.width
        self.shares = row_weights(self.X, solution.sample_weight) / n
        self.solve: Solve | None = None
        #: The rows' raw features and 1, times their shares; or with few features the weights of each unit vector.
        self.scaled: Array = None
        self.by_feature: Array = None
        if not is_worth_keeping(8 * m * (n + m)):
            return
        self.solve = solver(system)
        if not (isinstance(self.features, Shifted) and sparse.issparse(self.X)):
            self.scaled = Rows(self.X, self.shares).fill(self._scale, max(tiling(self.X).rows, 2**17 // m), m + 1)
            if self.solve is not None and m <= _FEW_FEATURES:
                identity = _array.zeros((m, m), self.mean)
                _array.add_diagonal_inplace(identity, 1.0)
                self.by_feature, self.scaled = self._spent(self.solve(identity), 0.0), None

    def of(self, queries: Array, solve: Solve) -> Array:
        """The (q, n) weights of queries, given as their centred features. ``solve`` serves if no solver is kept."""
        if self.by_feature is not None:
            return multiply(queries, self.by_feature, self.shares if self.intercept else None)
        return self._spent((self.solve or solve)(queries.T), 1.0)

    def _spent(self, V: Array, total: float) -> Array:
        # The intercept spreads what ridge leaves of the total evenly over the rows.
        folded, unspent = self.features.folded(V), self.intercept * (total - self.mean @ V)
        if self.scaled is not None:
            return multiply(_array.namespace(V).concat([folded, unspent[None]]).T, self.scaled.T)
        spent = self.features.times(self.X, folded, unspent)
        spent *= self.shares[:, None]
        return spent.T

    def _scale(self, rows: Array, shares: Array) -> Array:
        raw = self.features.raw(rows)
        return _array.namespace(raw).concat([raw * shares[:, None], shares[:, None]], axis=1)
