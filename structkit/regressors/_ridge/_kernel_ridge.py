"""Exact kernel ridge regression, with operator-valued kernels and spectral filters."""

from typing import Any

from ..._base import Array, check_number
from ..._saving import saves
from ...kernels._features import Nystrom
from ...operators import Operator
from .._base import KernelMixin
from ._base import Penalty, Ridge, Solution
from ._dual import DualSolution
from ._primal import FeatureSolution


@saves("rank_")
class KernelRidge(KernelMixin, Ridge):
    """Kernel ridge regression: solve ``(K + n * reg * I) C = T``, with an unpenalised intercept.

    A fit takes ``n**3 / 3`` flops and ``2 * n**2`` to ``4 * n**2`` bytes; with an operator, ``4 * n**3 / 3`` and
    ``12 * n**2``. Predictions agree with a float64 solve to 1e-6, also for float32 input.

    Parameters
    ----------
    kernel : Kernel or callable, default=Gaussian()
    reg : float, optional
        The penalty beside the mean squared error; scikit-learn's ``alpha`` is ``n * reg``, where ``n`` is the
        total sample weight. By default 1e-4 times the mean of ``k(x, x)`` and the operator's largest eigenvalue.
    fit_intercept : bool, default=True
        Makes the weights sum to one. Under an operator or a filter it centres the targets.
    operator : Operator, optional
        ``A`` in the operator-valued kernel ``k(x, x') A``.
    filter : {"iterated", "landweber", "nu", "cutoff"} or Filter, optional
        A spectral filter in place of ridge's own. It needs an eigendecomposition.
    rank_tol : float, optional
        Replace ``K`` by a pivoted Cholesky factor that leaves at most this share of its trace. For rank ``p``,
        a fit takes ``O(n * p**2)``.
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
        "mixed" (a float32 factor, refined in float64), "float64", "band", "eigenbasis", or "direct" at low rank.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 3, 50)[:, None]
    >>> KernelRidge().fit(X, np.sin(X)).predict([[1.0]]).round(2)
    array([[0.84]])
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        reg: float | None = None,
        fit_intercept: bool = True,
        operator: Operator | None = None,
        filter: Any = None,
        rank_tol: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.operator = operator
        self.filter = filter
        self.rank_tol = rank_tol
        self.n_jobs = n_jobs

    def _problem(self, X: Array, T: Array, weights: Array, penalty: Penalty) -> Solution:
        kernel = self.kernel_.fit(X, weights)
        if self.rank_tol is None:
            self.rank_ = X.shape[0]
            return DualSolution(kernel, X, T, weights, penalty)
        features = Nystrom.pivoted(kernel, X, weights, tolerance=check_number(self.rank_tol, "rank_tol", high=1))
        self.rank_ = features.width
        return FeatureSolution(features, X, T, weights, penalty, self._kernel_scale(X, weights))
