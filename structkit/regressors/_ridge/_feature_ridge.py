"""Ridge on finite features that approximate a kernel. Time is linear in the rows, and memory does not grow."""

from copy import copy
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..._backend import _array
from ..._backend._memory import require_memory
from ..._base import Array, IncompatibleError, check_choice, check_count
from ..._data._frames import in_column_order
from ..._saving import saves
from ...kernels._features import FeatureMap, Fourier, Nystrom
from ...operators import Operator
from ...parallel import broadcast, sample_rows
from .._base import KernelMixin
from ._base import Penalty
from ._primal import SAMPLE_ROWS_PER_FEATURE, FeatureSolution
from ._streamed import IterativeRidge, StreamedRidge

_DEFAULT_WIDTH = 1000
# What conjugate gradients usually take with Falkon's preconditioner.
_FALKON_PASSES = 22
# Random pivots are drawn among this many rows per centre, which bounds their memory.
_ROWS_PER_PIVOT = 10
# Rows of a chunk that show whether the centres cover it.
_PROBED_ROWS = 256


@saves("rank_")
class _ApproximateRidge(KernelMixin, StreamedRidge):
    random_state: Any

    def tuning_rows(self, X: Array) -> int:
        return 40_000

    def _settling_rows(self) -> int:
        return getattr(self, "n_centers", None) or getattr(self, "n_components", _DEFAULT_WIDTH)

    def _features(self, X: Array, weights: Array, random: np.random.RandomState) -> FeatureMap:
        raise NotImplementedError

    def _problem(self, X: Array, T: Array, weights: Array, penalty: Penalty) -> FeatureSolution:
        self.kernel_.fit(X, weights)
        seed = broadcast(check_random_state(self.random_state).randint(2**31), X)
        features = self._features(X, weights, np.random.RandomState(seed))
        self.rank_ = features.width
        return FeatureSolution(features, X, T, weights, penalty, self._kernel_scale(X, weights))

    def _covering(self, solution: FeatureSolution, X: Array, weights: Array) -> FeatureSolution:
        old: Any = solution.features
        m, random = self._settling_rows(), np.random.RandomState(self.n_samples_fit_ % 2**32)
        is_drawn = isinstance(getattr(self, "centers", ""), str) and not self.kernel_.pairwise
        if not is_drawn or broadcast(old.covers(probed := X[_some_rows(X, weights, _PROBED_ROWS, random)]), X):
            return solution
        old = copy(old)
        old.kernel, old.centres = self.kernel_._rescaled(old.centres, probed)
        self.kernel_ = old.kernel
        # Its share of the centres, or any spare room. A small chunk gets more, since what they miss of it is lost.
        count = max(m * X.shape[0] // self.n_samples_fit_, m - old.width, m // 10, 1)
        new, projection = old.merged(self._features(X, weights, random), count, m, random)
        self.kernel_, self.rank_ = new.kernel, new.width
        return solution.replaced(features=new, moments=solution.moments.projected(projection))


class NystromRidge(_ApproximateRidge, IterativeRidge):
    """Kernel ridge within the span of ``m`` centres.

    The direct solver takes ``n * m**2`` flops in one pass. Conjugate gradients with Falkon's preconditioner take
    about ``2 * n * m * (d + 2 * r)`` in each of some twenty passes. With every row as a centre it is `KernelRidge`.

    Like the linear, Fourier and sketched regressors, it holds up to 4000 rows of features per thread. They keep no
    training inputs, and so have no ``weights``, above 128 MB of inputs or after a fit on shards or chunks, unless the
    targets are very wide and sparse.

    In ``partial_fit``, the kernel's width settles on the first thousand rows, or as many as there are centres. This and
    `SketchedRidge` widen it when their centres come to spread twice as far. A chunk outside the centres' span gets its
    share of them, and earlier rows then count as their projections on the old ones.

    Parameters
    ----------
    n_centers : int, optional
        By default 1000, and never more than there are rows. Centres that depend on the others are dropped.
    centers : {"uniform", "pivoted"} or array, default="uniform"
        Rows drawn at random; or by randomly pivoted Cholesky, which spreads them and finds small clusters, among
        ten random rows per centre; or a vector of row numbers; or the centres themselves.
    solver : {"auto", "direct", "cg"}, default="auto"
        "cg" is Falkon, and warns if it does not converge. "auto" takes the cheaper, and solves directly if the
        iterations turn out to be slow.
    tol, max_iter : optional
        Either one asks for conjugate gradients: the relative residual to reach (1e-7), and the most
        passes to make (2000).
    checkpoint : path, optional
        Solve by conjugate gradients and save their state in this file as they go. The same fit, run again,
        resumes from it. A file from another fit is refused, and a converged fit removes its own.
    random_state : int or RandomState, optional
    kernel, reg, fit_intercept, operator, filter, n_jobs
        As for `KernelRidge`.

    Attributes
    ----------
    rank_ : int
        The number of centres used.
    kernel_, reg_, intercept_, solver_, n_iter_, converged_

    Examples
    --------
    >>> X = np.linspace(0, 3, 5000)[:, None]
    >>> NystromRidge(n_centers=20, random_state=0).fit(X, np.sin(X)).predict([[1.0]]).round(2)
    array([[0.84]])
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        n_centers: int | None = None,
        centers: Any = "uniform",
        solver: str = "auto",
        reg: float | None = None,
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
        checkpoint: Any = None,
        operator: Operator | None = None,
        filter: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_centers = n_centers
        self.centers = centers
        self.solver = solver
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.checkpoint = checkpoint
        self.operator = operator
        self.filter = filter
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def can_subsample(self) -> bool:
        return not _are_row_numbers(self.centers)

    def _problem(self, X: Array, T: Array, weights: Array, penalty: Penalty) -> FeatureSolution:
        check_choice(self.solver, "solver", ("auto", "direct", "cg"))
        iteration = self._iteration(1e-7)
        is_random = isinstance(self.centers, str) and not isinstance(self.random_state, Integral)
        if self.checkpoint is not None and is_random:
            raise IncompatibleError("A resumed fit must draw the same centres. Give an integer random_state.")
        solution = super()._problem(X, T, weights, penalty)
        (n, r), m = T.shape, self.rank_
        # On a device a pass is bound by memory traffic, not by arithmetic.
        one_pass = n * m * (self.kernel_.cost(X) + 2 * max(r, 8) + (300 if _array.on_device(X) else 20))
        affordable_passes = (n - SAMPLE_ROWS_PER_FEATURE * m) * m * m / 2 / one_pass
        if self._must_iterate:
            solution.iteration = iteration
        elif self.solver == "auto" and penalty.is_plain and affordable_passes > _FALKON_PASSES and not solution.is_wide:
            solution.iteration = iteration._replace(max_iter=int(2 * affordable_passes), is_trial=True)
        return solution

    def _features(self, X: Array, weights: Array, random: np.random.RandomState) -> FeatureMap:
        if not isinstance(self.centers, str):
            return self._given_centres(X)
        check_choice(self.centers, "centers, unless it is an array,", ("uniform", "pivoted"))
        m = _width(self.n_centers, "n_centers", X.shape[0])
        if self.centers == "uniform":
            return Nystrom.on_rows(self.kernel_, X, _some_rows(X, weights, m, random))
        among = _some_rows(X, weights, _ROWS_PER_PIVOT * m, random)
        return Nystrom.pivoted(self.kernel_, X, weights, among, max_rank=m, random=random)

    def _given_centres(self, X: Array) -> FeatureMap:
        kernel, centres = self.kernel_, _array.to_host(self.centers)
        are_rows = _are_row_numbers(centres)
        if not are_rows and kernel.pairwise:
            raise IncompatibleError("With Precomputed, centers must be a name or a vector of row numbers.")
        given = in_column_order(self.centers, list(getattr(self, "feature_names_in_", ())) or None, "centers")
        centres = np.array(centres) if are_rows else _array.to_device_of(kernel.check(given, "centers"), X)
        if self.n_centers not in (None, centres.shape[0]):
            raise IncompatibleError(f"centers has {centres.shape[0]} rows, but n_centers={self.n_centers}. Drop it.")
        _width(centres.shape[0], "centers")
        if are_rows:
            if not 0 <= centres.min() <= centres.max() < X.shape[0]:
                raise ValueError(f"The row numbers in centers must be from 0 to {X.shape[0] - 1}.")
            return Nystrom.on_rows(kernel, X, centres)
        if centres.shape[1:] != X.shape[1:]:
            raise ValueError(f"centers has shape {centres.shape}, but X has {X.shape}. They need the same features.")
        samples = kernel.transform(centres[np.arange(centres.shape[0])])
        return Nystrom.on_centres(kernel, samples, samples)


class FourierRidge(_ApproximateRidge):
    """Ridge on ``m`` random Fourier features of a Gaussian, Laplacian or Matern kernel, in ``n * m**2`` flops.

    Parameters
    ----------
    n_components : int, default=1000
    random_state : int or RandomState, optional
    kernel, reg, fit_intercept, operator, filter, n_jobs
        As for `KernelRidge`.

    Examples
    --------
    >>> X = np.linspace(0, 3, 5000)[:, None]
    >>> FourierRidge(n_components=50, random_state=0).fit(X, np.sin(X)).predict([[1.0]]).round(2)
    array([[0.84]])
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        n_components: int = _DEFAULT_WIDTH,
        reg: float | None = None,
        fit_intercept: bool = True,
        operator: Operator | None = None,
        filter: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.operator = operator
        self.filter = filter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _features(self, X: Array, weights: Array, random: np.random.RandomState) -> FeatureMap:
        m, d = _width(self.n_components, "n_components"), prod(X.shape[1:])
        require_memory(24 * m * d, f"Drawing {m:,} frequencies in {d:,} dimensions", "Use NystromRidge.")
        return Fourier(self.kernel_, X, weights, m, random)


class SketchedRidge(_ApproximateRidge):
    """Kernel ridge within the span of ``m`` sparse random combinations of the training rows.

    This is the input sketch of sketched IOKR (El Ahmad et al., 2024); ``OutputKernel(n_components=)`` is the
    output sketch, and `NystromRidge` is the sketch that subsamples rows.

    Parameters
    ----------
    n_components : int, default=1000
        Never more than there are rows.
    density : float, optional
        The share of the sketch's Gaussian entries that are kept. By default ``20 / n``; 1 is a dense sketch.
    random_state : int or RandomState, optional
    kernel, reg, fit_intercept, operator, filter, n_jobs
        As for `KernelRidge`.
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        n_components: int = _DEFAULT_WIDTH,
        density: float | None = None,
        reg: float | None = None,
        fit_intercept: bool = True,
        operator: Operator | None = None,
        filter: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.density = density
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.operator = operator
        self.filter = filter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _features(self, X: Array, weights: Array, random: np.random.RandomState) -> FeatureMap:
        m = _width(self.n_components, "n_components", X.shape[0])
        return Nystrom.sketched(self.kernel_, X, m, self.density, random, weights)


def _are_row_numbers(centres: Any) -> bool:
    is_vector = getattr(centres, "ndim", 0) == 1 or isinstance(centres, list | tuple | range)
    return is_vector and len(centres) > 0 and all(isinstance(row, Integral) for row in _array.to_host(centres))


def _width(value: int | None, name: str, most: float = np.inf) -> int:
    m = int(min(_DEFAULT_WIDTH if value is None else check_count(value, name), most))
    require_memory(8 * 8 * m * m, f"Ridge on {m:,} features", f"Lower {name}", size=m, growth=2)
    return m


def _some_rows(X: Array, weights: Array, count: int, random: np.random.RandomState) -> np.ndarray:
    return np.sort(sample_rows(X.shape[0], weights, count, random))
