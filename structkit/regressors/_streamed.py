"""What the regressors on finite features add to ridge: shards, chunks and conjugate gradients."""

from typing import Any, Self

from .._base import Array, IncompatibleError
from .._linalg import Iteration, check_iteration
from ..parallel import Shards, job
from ._base import place
from ._primal import FeatureSolution
from ._ridge import Ridge


class StreamedRidge(Ridge):
    """Ridge that needs only sums over the rows, so that they may be on disk, on a cluster or still to come."""

    takes_shards = True

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a chunk of rows. The model then equals a direct `fit` to all rows so far, with the same features.

        The first chunk settles the features: the kernel's width, the centres and a kernel's default ``reg``.
        Make it a fair sample, with at least as many rows as there are to be centres.
        """
        twin, X = self._unfitted_twin(), place(X, self)
        twin._solve_directly()
        with job(X, self.n_jobs):
            if "solution_" not in vars(self):
                twin._fit(*twin._check_training(X, y, sample_weight))
            else:
                twin._extend(self, X, y, sample_weight)
        twin.solution_.X = None
        twin.solution_.finish()
        return self._adopt(twin.set_params(**self.get_params(deep=False)))

    def _extend(self, fitted: Self, X: Any, y: Any, sample_weight: Any) -> None:
        fitted.check_queries(X.head if isinstance(X, Shards) else X)
        if not isinstance(fitted.solution_, FeatureSolution) or fitted.solution_.iteration is not None:
            raise IncompatibleError(f"A fit by the {fitted.solver_} solver cannot be extended. Start with partial_fit.")
        X, T, weights = self._check_training(X, y, sample_weight)
        if T.shape[1] != (r := fitted.solution_.intercept.shape[0]):
            raise ValueError(f"y has {T.shape[1]} columns, but earlier chunks had {r}.")
        added = self.total_weight_
        self.__dict__ = dict(vars(fitted))
        self.total_weight_, self.n_samples_fit_ = fitted.total_weight_ + added, fitted.n_samples_fit_ + X.shape[0]
        self._settle(fitted.solution_.extended(X, T, weights, added / self.total_weight_), self._checked_reg(self.reg))

    def _solve_directly(self) -> None:
        """Make this unfitted twin form the features' Gram matrix, or refuse."""


class IterativeRidge(StreamedRidge):
    """A streamed ridge that can also solve by conjugate gradients."""

    solver: str
    tol: float | None
    max_iter: int | None
    checkpoint: Any
    _direct_solver = "direct"

    def _iteration(self, default_tolerance: float) -> Iteration:
        """The checked settings, for use if the solver turns out to iterate."""
        given = [name for name in ("tol", "max_iter", "checkpoint") if getattr(self, name) is not None]
        if given and self.solver not in ("auto", "cg"):
            raise IncompatibleError(f"solver={self.solver!r} does not iterate, so drop {' and '.join(given)}.")
        if self._must_iterate and self.filter is not None:
            raise IncompatibleError("A filter needs the eigenvalues, which conjugate gradients never find. Drop one.")
        tolerance = default_tolerance if self.tol is None else self.tol
        return check_iteration(tolerance, 2000 if self.max_iter is None else self.max_iter, self.checkpoint)

    @property
    def _must_iterate(self) -> bool:
        return self.solver == "cg" or self.checkpoint is not None

    def _solve_directly(self) -> None:
        if self.solver not in ("auto", self._direct_solver):
            raise IncompatibleError(f'partial_fit needs solver="auto" or "{self._direct_solver}".')
        self.solver = self._direct_solver

    def _settle(self, solution: Any, reg: float | None) -> None:
        super()._settle(solution, reg)
        self.n_iter_, self.converged_ = getattr(solution, "n_iter", 1), getattr(solution, "converged", True)

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: Array) -> Any:
        self.checkpoint = None  # every solver fits the same model, and leverages need a factor
        return super()._leave_one_out(X, T, weights, rows)
