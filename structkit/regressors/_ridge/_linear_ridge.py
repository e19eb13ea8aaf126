"""Ridge on the features themselves."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..._base import Array, IncompatibleError, check_choice
from ..._data._scaling import deviations
from ..._linalg import multiply
from ..._saving import saves
from ...kernels import Linear
from ...kernels._features import Shifted, affine
from ...operators import Operator
from ...parallel import Shards, is_sparse
from ._base import Penalty, Solution, linear_scale
from ._dual import DualSolution
from ._primal import FeatureSolution
from ._streamed import IterativeRidge

# What conjugate gradients usually take with a diagonal preconditioner.
_DIAGONAL_PASSES = 60
# The widest matrix that "auto" factors.
_LARGEST_DIRECT = 16_000


@saves("slopes")
class _LinearDual(DualSolution):
    """The dual form, with its coefficients turned into one per feature."""

    @cached_property
    def scale(self) -> float:
        weights = self.root**2
        spread = deviations(self.X, weights, 2, centred=self.centred)
        # The dual form squares the features' range of sizes, so its penalty cannot be as small.
        return max(linear_scale(spread, 0 * spread), 1e-8 * float(spread.sum()))

    def fit(self, reg: float | None) -> None:
        super().fit(reg)
        self.slopes = None if self.coefficients is None else multiply(self.X.T, self.coefficients)

    def predict(self, X: Array) -> Array:
        return super().predict(X) if self.slopes is None else affine(X, self.offset, self.slopes, self.intercept)

    def _without_training(self) -> dict[str, Any]:
        rows = ("X", "coefficients", "root", "base", "unmixed", "loadings")
        return {} if self.slopes is None else dict.fromkeys(rows)


@saves("coef_")
class LinearRidge(IterativeRidge):
    """Linear ridge regression, or least squares at ``reg=0``. Sparse input stays sparse.

    Parameters
    ----------
    reg : float, optional
        The penalty beside the mean squared error; scikit-learn's ``alpha`` is ``n * reg``. By default 1e-4 times
        the number of features times the first decile of their variances. At 0 the fit is the least-squares solution
        of least norm; for conjugate gradients, of least norm in standardised features.
    solver : {"auto", "primal", "dual", "cg"}, default="auto"
        Factor the (d, d) or the (n, n) system, or iterate without forming either. "auto" takes the cheapest.
    tol, max_iter : optional
        Either one asks for conjugate gradients: the relative residual to reach (1e-6), and the most
        passes to make (2000).
    checkpoint : path, optional
        As for `NystromRidge`.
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
    _direct_solver = "primal"

    def __init__(
        self,
        *,
        reg: float | None = None,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        checkpoint: Any = None,
        operator: Operator | None = None,
        filter: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.checkpoint = checkpoint
        self.operator = operator
        self.filter = filter
        self.n_jobs = n_jobs

    def tuning_rows(self, X: Array) -> int:
        return super().tuning_rows(X) if X.shape[1] > 4000 else 10**11 // max(X.shape[1], 700) ** 2

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        is_wide = X.shape[0] < X.shape[1] and self.reg != 0 and not isinstance(X, Shards)
        self.solver, self.tol, self.max_iter = "dual" if is_wide else "primal", None, None
        return super()._leave_one_out(X, T, weights, rows)

    def _problem(self, X: Array, T: Array, weights: Array, penalty: Penalty) -> Solution:
        check_choice(self.solver, "solver", ("auto", "primal", "dual", "cg"))
        iteration = self._iteration(1e-6)
        # The dual form needs a penalty and all the rows, and centres sparse inputs only for plain ridge.
        centres = penalty.is_plain or not penalty.intercept or not is_sparse(X)
        dual_works = penalty.reg != 0 and centres and not isinstance(X, Shards)
        solver = "cg" if self._must_iterate else self.solver
        if solver == "auto":
            can_factor = X.shape[1] <= _LARGEST_DIRECT
            solver = _cheapest(
                X, T.shape[1], dual_works, penalty.filter is None and not (can_factor and penalty.reg == 0)
            )
            if can_factor:
                iteration = iteration._replace(max_iter=5 * _DIAGONAL_PASSES, is_trial=True)
        if solver != "dual":
            features = Shifted(X, penalty.intercept)
            return FeatureSolution(features, X, T, weights, penalty, iteration=iteration if solver == "cg" else None)
        if not dual_works:
            raise IncompatibleError(
                'solver="dual" needs reg above 0, X in memory, and dense X for an intercept with an operator or a '
                'filter. Use solver="auto".'
            )
        return _LinearDual(Linear(), X, T, weights, penalty)

    def _settle(self, solution: Any, reg: float | None) -> None:
        super()._settle(solution, reg)
        if isinstance(solution, _LinearDual):
            self.solver_, slopes, offset = "dual", solution.slopes, solution.offset
        else:
            self.solver_ = "primal" if solution.iteration is None else "cg"
            slopes, offset = solution.coefficients, solution.features.offset
        if slopes is not None:  # wide sparse targets keep the factor instead
            intercept = solution.intercept - (0.0 if offset is None else offset @ slopes)
            self.coef_, self.intercept_ = (slopes[:, 0], intercept[0]) if self._vector_target else (slopes.T, intercept)


def _cheapest(X: Array, r: int, dual_works: bool, cg_works: bool) -> str:
    n, d = X.shape
    if is_sparse(X):
        sample = X[:: max(1, n // 100)]
        per_row = sample.nnz / sample.shape[0]
        # In multiply-adds of a dense product. Each block of a sparse Gram matrix is also written out densely.
        primal = min(300 * n * per_row**2, 20 * n * d * d) + 200 * d * d * (1 + n / max(d, 2**14))
        dual, one_pass = n * n * min(4 * per_row + 50, d) / 2, 16 * n * per_row * (r + 8)
    else:
        # Direct solves are exact, and a dense pass is bound by memory.
        primal, dual, one_pass = n * d * d / 2, n * n * d / 2, 12 * n * d * (r + 8)
    costs = {"primal": primal + d**3 / 6 if d <= _LARGEST_DIRECT else np.inf}
    if dual_works:
        costs["dual"] = dual + n**3 / 6 if n <= _LARGEST_DIRECT else np.inf
    if cg_works:
        costs["cg"] = _DIAGONAL_PASSES * (one_pass + 100 * (n + d) * r) + 1e9
    return min(costs, key=costs.__getitem__)
