"""Exact kernel ridge regression, with operator-valued kernels and spectral filters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._batches import weighted_stand_ins
from ..._backend._memory import require_memory
from ..._base import Array, IncompatibleError, check_number
from ..._data._frames import column_names, in_memory
from ..._linalg import EXACT, LOOSE, Iterating, check_checkpoint
from ..._saving import saves
from ...kernels import Gaussian, Kernel, RadialKernel
from ...kernels._features import Nystrom
from ...operators import Operator
from ...parallel import Shards
from .._base import KernelMixin
from ._base import Penalty, Ridge, Solution
from ._masked import exact_solution, has_missing, without_missing
from ._primal import FeatureSolution


@saves("rank_", "n_iter_")
class KernelRidge(KernelMixin, Ridge):
    """Kernel ridge regression: solve ``(K + n * reg * I) C = T``, with an unpenalised intercept.

    A few thousand rows are factored, in ``n**3 / 3`` flops. More are solved by some thirty passes over the kernel
    matrix, which is kept if memory allows. Either way predictions agree with a float64 solve to 1e-6, also for float32
    input. A target that is NaN is missing: each column is fitted on its own known rows, with one kernel for all.

    The agreement holds for ``reg`` down to 1e-10, where duplicate rows leave any Cholesky solve about that far off.
    ``validation_path``, which scores settings, stops at about 1e-3. A Gaussian kernel with ``reg`` near 1e-10 can take
    hundreds of passes: the fit then factors after all or, if the factor would not fit in memory and 2000 steps will not
    do, raises a ``ValueError``. Between passes the matrix is kept if it is at most 8 GB (65,000 rows), as far as half
    the free memory allows; the rest is computed again, to the same bits. In this and the other ridge regressors, the
    first call of ``weights`` keeps up to 256 MB for later ones.

    Parameters
    ----------
    kernel : Kernel or callable, default=Gaussian()
    reg : float, optional
        The penalty beside the mean squared error; scikit-learn's ``alpha`` is ``n * reg``, where ``n`` is the
        total sample weight. By default 1e-4 times the mean of ``k(x, x)`` and the operator's largest eigenvalue.
    fit_intercept : bool, default=True
        Makes the weights sum to one. Under an operator or a filter it centres the targets, which is close to, but not
        the same as, the free intercept of plain ridge. False is the papers' form.
    operator : Operator, optional
        ``A`` in the operator-valued kernel ``k(x, x') A``.
    filter : {"iterated", "landweber", "nu", "cutoff"} or Filter, optional
        A spectral filter in place of ridge's own. It needs an eigendecomposition.
    rank_tol : float, optional
        Replace ``K`` by a pivoted Cholesky factor that leaves at most this share of its trace. For rank ``p``,
        a fit takes ``O(n * p**2)``.
    checkpoint : path, optional
        Solve by passes, and save the solution in this file as they go. The same fit, run again, resumes from it,
        after repeating its set-up. A converged fit removes it.
    n_jobs : int, optional
        Threads. By default ``OMP_NUM_THREADS``, or else every core that the process may use.

    Attributes
    ----------
    kernel_ : Kernel
        The fitted kernel, with its width.
    reg_ : float
    intercept_ : array of shape (r,)
    rank_ : int
        The rank that ``rank_tol`` chose, or ``n``.
    solver_ : str
        "cg" (passes), "mixed" (a float32 factor, refined in float64), "float64", "band", "eigenbasis", or "direct"
        at low rank.
    n_iter_ : int
        The steps of "cg", or 0.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 3, 50)[:, None]
    >>> KernelRidge().fit(X, np.sin(X)).predict([[1.0]]).round(2)
    array([[0.84]])
    """

    takes_shards = True
    takes_missing_targets = True
    keeps_rows = _splits_penalties = True
    _tolerance = EXACT

    def __init__(
        self,
        kernel: Any = None,
        *,
        reg: float | None = None,
        fit_intercept: bool = True,
        operator: Operator | None = None,
        filter: Any = None,
        rank_tol: float | None = None,
        checkpoint: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.operator = operator
        self.filter = filter
        self.rank_tol = rank_tol
        self.checkpoint = checkpoint
        self.n_jobs = n_jobs

    @property
    def leave_one_out_rows(self) -> int:
        """The most rows on which a search should use leave-one-out, whose time still grows as their cube."""
        return 20_000

    @staticmethod
    def radial_kin(kernel: Kernel | None) -> tuple[bool, Kernel]:
        """Whether a kernel depends on a fixed distance alone, and a Gaussian kernel that scales columns alike."""
        kernel = kernel or Gaussian()
        if isinstance(kernel, RadialKernel):
            return True, Gaussian(normalize=kernel.normalize)
        return False, Gaussian(normalize="units")

    def _check_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
        filled, missing = (y, None) if isinstance(X, Shards) else without_missing(y := in_memory(y))
        X, T, weights = super()._check_training(X, filled, sample_weight)
        if missing is not None:
            self._target_names = column_names(y)
            missing = _array.to_device_of(missing.reshape(T.shape), T)
            T = _array.namespace(T).where(missing if weights is None else missing & (weights[:, None] > 0), np.nan, T)
        return X, T, weights

    def _problem(self, X: Array, T: Array, weights: Array, penalty: Penalty) -> Solution:
        team, checkpoint = X if isinstance(X, Shards) and X.is_remote else None, check_checkpoint(self.checkpoint)
        if isinstance(X, Shards):
            X, T, weights = gathered(X, T, weights)
        if (penalty.operator is not None or self.rank_tol is not None) and has_missing(T):
            row = np.isnan(_array.to_host(T)).any(axis=1).argmax()
            raise IncompatibleError(f"y has NaN in row {row}. Drop such rows, or else operator and rank_tol.")
        if checkpoint is not None and (penalty.filter is not None or self.rank_tol is not None):
            raise IncompatibleError("With a filter or rank_tol the fit does not iterate, so drop checkpoint.")
        kernel = self.kernel_.fit(X, weights)
        if self.rank_tol is None:
            self.rank_, solution = X.shape[0], self._exact(kernel, X, T, weights, penalty)
            solution.iterating = Iterating(self._tolerance, checkpoint, team)
            return solution
        features = Nystrom.pivoted(kernel, X, weights, tolerance=check_number(self.rank_tol, "rank_tol", high=1))
        self.rank_ = features.width
        return FeatureSolution(features, X, T, weights, penalty, self._kernel_scale(X, weights))

    def _exact(self, kernel: Kernel, X: Array, T: Array, weights: Array, penalty: Penalty) -> Any:
        return exact_solution(kernel, X, T, weights, penalty)

    def _settle(self, solution: Any, reg: float | None) -> None:
        super()._settle(solution, reg)
        self.n_iter_ = solution.n_iter if self.solver_ == "cg" else 0

    def _validation_path(self, X: Array, T: Array, weights: Array, queries: Array) -> Callable[[Any], Array]:
        self._tolerance, self.checkpoint = LOOSE, None  # this is a twin, which serves only the path
        return super()._validation_path(X, T, weights, queries)


def gathered(X: Shards, T: Shards, weights: Shards | None) -> tuple[Array, Array, Array]:
    """All the rows of shards, in this process. As in memory, a copy of another stands in for a row of weight 0."""
    size = sum((head.data if sparse.issparse(head) else head).nbytes for head in (X.head, T.head))
    remedy = "Use NystromRidge, which leaves them where they are."
    require_memory(3 * len(X) * size, f"Bringing {len(X):,} rows into one process", remedy)
    rows = slice(None) if weights is None else weighted_stand_ins(weights := weights[:])
    return X[rows], T[rows], weights
