"""Ridge on the features themselves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._base import Array, IncompatibleError, check_choice
from .._features import Shifted
from .._linalg import multiply
from .._scaling import deviations
from ..kernels import Linear
from ..operators import Operator
from ._dual import DualSolution
from ._primal import FeatureSolution
from ._ridge import IterativeRidge, Penalty, Solution

# What conjugate gradients usually take with a diagonal preconditioner.
_DIAGONAL_PASSES = 120
# The widest matrix that "auto" factors.
_LARGEST_DIRECT = 16_000


class _LinearDual(DualSolution):
    """The dual form, with its coefficients turned into one per feature."""

    centres_only_plain_ridge = False

    def fit(self, reg: float | None) -> None:
        super().fit(reg)
        self.slopes = None if self.coefficients is None else multiply(self.X.T, self.coefficients)

    def predict(self, X: Array) -> Array:
        return super().predict(X) if self.slopes is None else multiply(self._prepared(X), self.slopes) + self.intercept


class LinearRidge(IterativeRidge):
    """Linear ridge regression, or least squares at ``reg=0``. Sparse input stays sparse.

    Parameters
    ----------
    reg : float, optional
        The penalty beside the mean squared error; scikit-learn's ``alpha`` is ``n * reg``. By default 1e-4 times
        the sum of the features' variances. At 0 the fit is the least-squares solution of least norm.
    solver : {"auto", "primal", "dual", "cg"}, default="auto"
        Factor the (d, d) or the (n, n) system, or iterate without forming either. "auto" takes the cheapest.
    tol, max_iter : optional
        For conjugate gradients: the relative residual to reach (1e-6), and the most passes to make (2000).
    fit_intercept, operator, filter, n_jobs
        As for `KernelRidge`.

    Attributes
    ----------
    coef_ : array of shape (r, d) or (d,)
    intercept_, reg_, solver_, n_iter_, converged_

    Examples
    --------
    >>> LinearRidge(reg=0).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef_.round(6)
    array([2.])
    """

    _allows_zero_reg = True

    def __init__(
        self,
        *,
        reg: float | None = None,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        operator: Operator | None = None,
        filter: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.operator = operator
        self.filter = filter
        self.n_jobs = n_jobs

    def tuning_rows(self, X: Array) -> int:
        return super().tuning_rows(X) if X.shape[1] > 4000 else 10**11 // max(X.shape[1], 700) ** 2

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        # Every solver fits the same model, and leverages need a factor.
        self.solver, self.tol, self.max_iter = (
            "dual" if X.shape[0] < X.shape[1] and self.reg != 0 else "primal",
            None,
            None,
        )
        return super()._leave_one_out(X, T, weights, rows)

    def _problem(self, X: Array, T: Array, weights: Array, penalty: Penalty) -> Solution:
        check_choice(self.solver, "solver", ("auto", "primal", "dual", "cg"))
        # The dual form needs a penalty, and centres its inputs only for plain ridge.
        dual_works = penalty.reg != 0 and (penalty.is_plain or not penalty.intercept or not sparse.issparse(X))
        solver = self._cheapest(X, T, penalty, dual_works) if self.solver == "auto" else self.solver
        iteration = self._iteration(solver, 1e-6)
        if solver != "dual":
            scale = float(deviations(X, weights, 2, centred=penalty.intercept).sum()) if penalty.reg is None else 1.0
            features = Shifted(X, weights, penalty.intercept)
            return FeatureSolution(features, X, T, weights, penalty, scale, iteration)
        if not dual_works:
            raise IncompatibleError(
                'solver="dual" needs reg above 0, and dense X for an intercept with an operator or a filter. '
                'Use solver="auto".'
            )
        return _LinearDual(Linear(), X, T, weights, penalty)

    def _cheapest(self, X: Array, T: Array, penalty: Penalty, dual_works: bool) -> str:
        (n, d), r = X.shape, T.shape[1]
        per_row = 8 * X.nnz / n if sparse.issparse(X) else d
        costs = {"primal": n * min(per_row, d) ** 2 / 2 + d**3 / 6 if d <= _LARGEST_DIRECT or d <= n else np.inf}
        if dual_works:
            costs["dual"] = n * n * min(per_row, d) / 2 + n**3 / 6 if n <= _LARGEST_DIRECT else np.inf
        if penalty.filter is None:
            # Direct solves are exact, so they are worth a few times the cost.
            costs["cg"] = 3 * _DIAGONAL_PASSES * (2 * n * per_row * (r + 8) + 100 * (n + d) * r) + 1e9
        return min(costs, key=costs.__getitem__) if min(costs.values()) < np.inf else "dual" if n < d else "primal"

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        super()._fit(X, T, weights)
        solution: Any = self.solution_
        if isinstance(solution, _LinearDual):
            self.solver_, slopes, offset = "dual", solution.slopes, solution.offset
        else:
            self.solver_ = "primal" if solution.iteration is None else "cg"
            slopes, offset = solution.coefficients, solution.design.features.offset
        if slopes is not None:  # wide sparse targets keep the factor instead
            intercept = solution.intercept - (0.0 if offset is None else offset @ slopes)
            self.coef_, self.intercept_ = (slopes[:, 0], intercept[0]) if self._vector_target else (slopes.T, intercept)
