"""What the regressors on finite features add to ridge: shards, chunks and conjugate gradients."""

from copy import copy
from typing import Any, Self

from ..._backend._batches import stack
from ..._base import Array, IncompatibleError
from ..._data._frames import in_column_order
from ..._data._inputs import weighs_nothing
from ..._data._scaling import row_weights
from ..._data._settings import describe_settings
from ..._linalg import Iteration, check_iteration
from ..._saving import KEEP_TRAINING, saves
from ...parallel import Shards, first_rows, fitting_lock
from .._base import own_copy, shards_for
from ._base import Ridge
from ._moments import recoded
from ._primal import FeatureSolution

_SETTLING_ROWS = 1000
#: The parameters that may change between chunks.
MAY_CHANGE = ("reg", "n_jobs")


@saves("_settings", "_early_rows")
class StreamedRidge(Ridge):
    """Ridge that needs only sums over the rows, so that they may be on disk, on a cluster or still to come."""

    takes_shards = True
    kernel_: Any
    _early_rows: Any
    _settings: str

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a chunk of rows. The model then equals a direct `fit` to all rows so far, with the same features.

        A kernel's width and the default ``reg`` settle on the first rows: as many as there are features, and at least
        1000. Until then the model holds those rows, and draws its features again each time that they double. A later
        chunk that the centres do not cover, as in a sorted stream, gets its share of them, and may widen a
        default kernel. Earlier rows then count as their projections on the old centres. Only ``reg`` may change
        between calls.
        """
        with fitting_lock(self):
            if weighs_nothing(sample_weight, X := shards_for(X, self), y) and "solution_" in vars(self):
                return self
            return self._adopt(self._with_chunk(X, y, sample_weight))

    def _with_chunk(self, X: Any, y: Any, sample_weight: Any) -> Self:
        twin = self._unfitted_twin()
        twin._solve_directly()
        with self._job(X):
            if is_first := "solution_" not in vars(self):
                twin._early_rows = []
            else:
                self.check_queries(first_rows(X))
                self._require_sums()
                y = y if isinstance(X, Shards) else in_column_order(y, self._target_names, "y")
            X, T, weights = twin._check_training(X, y, sample_weight)
            twin._target_names = twin._target_names if is_first else self._target_names
            chunk_weight = twin.total_weight_
            if is_first:
                twin._fit_sums(X, T, weights)
            else:
                twin._extend(self, X, T, weights)
            twin._remember(X, T, weights, chunk_weight)
        twin.solution_.X = None
        twin.solution_.finish()
        twin.set_params(**self.get_params(deep=False))
        twin._settings = describe_settings(self, *MAY_CHANGE)
        return twin

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit targets ``y`` of shape (n,) or (n, r), dense or sparse. A failed fit leaves the model as it was."""
        with fitting_lock(self):
            super().fit(X, y, sample_weight)
            self._early_rows, self._settings = None, describe_settings(self, *MAY_CHANGE)
        return self

    def recoded(self, A: Array) -> Self:
        """A copy to go on with by `partial_fit`, as if each row of targets ``t`` so far had been ``[t, 1] @ A``."""
        self._require_sums()
        twin = copy(self)
        twin.solution_ = self.solution_.replaced(moments=self.solution_.moments.recoded(A))
        twin._early_rows = self._early_rows and [(X, recoded(T, A), w) for X, T, w in self._early_rows]
        return twin

    def _require_sums(self) -> None:
        solution = self.solution_
        if not isinstance(solution, FeatureSolution) or solution.iteration is not None or solution.is_wide:
            raise IncompatibleError("This fit kept no sums that more rows could add to. Start with partial_fit.")
        if solution.moments is None:
            raise IncompatibleError(f"More rows need the sums of the earlier ones. {KEEP_TRAINING}")
        if self._settings != describe_settings(self, *MAY_CHANGE):
            raise IncompatibleError("Only reg may change before a further chunk. Call fit, or start a new model.")

    def _fit_sums(self, X: Array, T: Array, weights: Array) -> None:
        """`_fit`, with sums that more rows can add to. Wide sparse targets would otherwise be held, not summed."""
        solution: Any = self._problem(X, T, weights, self._penalty(T.shape[1]))
        solution.is_wide = False
        self._settle(solution, solution.penalty.reg)

    def _extend(self, fitted: Self, X: Array, T: Array, weights: Array) -> None:
        if T.shape[1] != (r := fitted.solution_.moments.cross.shape[1]):
            raise ValueError(f"y has {T.shape[1]} columns, but earlier chunks had {r}.")
        added = self.total_weight_
        self.__dict__ = {**vars(fitted), **self.get_params(deep=False)}
        self.total_weight_, self.n_samples_fit_ = fitted.total_weight_ + added, fitted.n_samples_fit_ + X.shape[0]
        solution = self.solution_ if self._early_rows else self._covering(self.solution_, X, weights)
        self._settle(solution.extended(X, T, weights, added / self.total_weight_), self._penalty(T.shape[1]).reg)

    def _covering(self, solution: FeatureSolution, X: Array, weights: Array) -> FeatureSolution:
        """The solution so far, on features that also suit this chunk."""
        return solution

    def _remember(self, X: Array, T: Array, weights: Array, chunk_weight: float) -> None:
        """Hold the first rows, and fit them afresh as they grow, until there are enough to settle the features."""
        n, enough = self.n_samples_fit_, self._settling_rows() and max(self._settling_rows(), _SETTLING_ROWS)
        if self._early_rows is None or isinstance(X, Shards) or (n >= enough and not self._early_rows):
            self._early_rows = None
            return
        chunk = (own_copy(X), own_copy(T), row_weights(X, weights) * (chunk_weight / X.shape[0]))
        self._early_rows = [*self._early_rows, chunk]
        if len(self._early_rows) > 1 and n >= min(enough, 2 * self._early_rows[0][0].shape[0]):
            X, T, weights = merged = stack(self._early_rows)
            del self.kernel_  # the earlier model still uses it
            self._fit_sums(self._check_inputs(X), T, weights / weights.mean())
            self._early_rows = None if n >= enough else [merged]

    def _without_training(self) -> dict[str, Any]:
        """The features then stay as they are."""
        return {"_early_rows": None} if "solution_" in vars(self) else {}

    def _settling_rows(self) -> int:
        """The rows that the features need, or 0 if they need none."""
        return 0

    def _solve_directly(self) -> None:
        """Make this unfitted twin form the features' Gram matrix, or refuse."""


@saves("n_iter_", "converged_")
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
        return self.solver == "cg" or (self.tol, self.max_iter, self.checkpoint) != (None, None, None)

    def _solve_directly(self) -> None:
        if self.solver not in ("auto", self._direct_solver) or self._must_iterate:
            raise IncompatibleError("partial_fit solves directly. Drop solver, tol, max_iter and checkpoint.")
        self.solver = self._direct_solver

    def _settle(self, solution: Any, reg: float | None) -> None:
        super()._settle(solution, reg)
        self.n_iter_, self.converged_ = getattr(solution, "n_iter", 1), getattr(solution, "converged", True)

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: Array) -> Any:
        self.checkpoint = None  # every solver fits the same model, and leverages need a factor
        return super()._leave_one_out(X, T, weights, rows)
