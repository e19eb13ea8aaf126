"""Ridge on finite features: the one solver behind linear, Nystrom, sketched and Fourier ridge."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._memory import fits_in_memory, require_memory
from ..._backend._tiling import tiling
from ..._base import Array, IncompatibleError
from ..._data._scaling import row_weights, scaled_rows
from ..._linalg import (
    Cholesky,
    Iteration,
    NotPositiveDefiniteError,
    PseudoInverse,
    Spectrum,
    Symmetric,
    conjugate_gradients,
    decompose,
    multiply,
)
from ..._saving import saves
from ...kernels._features import FeatureMap, Shifted
from ...parallel import Rows, Shards, broadcast, sample_rows, spans, thread_count, threads
from .._base import own_copy, own_copy_if_small
from ._base import Directions, Penalty, default_reg, linear_scale, solve_filtered, wants_eigenbasis
from ._moments import Moments, find_moments, gram_times
from ._remembered import is_worth_keeping, remembered

# Rows per feature in the sample that preconditions conjugate gradients.
SAMPLE_ROWS_PER_FEATURE = 4
MOST_COEFFICIENTS = 2**24


@saves(
    "moments",
    "is_wide",
    "explained",
    "method",
    "coefficients",
    "intercept",
    "X",
    "T",
    "sample_weight",
    "reg",
    "unmixed",
    "features",
    "penalty",
    "kernel_scale",
    "iteration",
    "n_iter",
    "converged",
)
class FeatureSolution:
    """Ridge with one coefficient per feature. See `Solution` for the methods.

    ``kernel_scale`` is the mean of ``k(x, x)``, or None to take it from the features. With ``iteration`` the
    normal equations are solved by conjugate gradients and never formed. The rows are reached only through `Rows`.
    """

    def __init__(
        self,
        features: FeatureMap,
        X: Array,
        T: Array,
        weights: Array,
        penalty: Penalty,
        kernel_scale: float | None = None,
        iteration: Iteration | None = None,
    ) -> None:
        self.features, self.penalty, self.kernel_scale, self.iteration = features, penalty, kernel_scale, iteration
        self.X, self.T, self.sample_weight = X, T, weights
        self.n_iter, self.converged = 1, True
        self.moments: Any = None
        #: Sparse targets too wide for a coefficient each. Weights are then found first, and meet ``T`` last.
        self.is_wide = (
            sparse.issparse(T) and penalty.operator is None and features.width * T.shape[1] > MOST_COEFFICIENTS
        )
        if self.is_wide and iteration is not None and iteration.is_trial:
            self.iteration = None
        #: For each eps that an operator asked about, the ridge coefficients at that penalty.
        self.explained: dict[float, Array] = {}

    @property
    def scale(self) -> float:
        if self.kernel_scale is not None:
            return self.kernel_scale
        gram, mean = self._system().gram, self.moments.feature_mean
        return linear_scale(gram if gram.ndim == 1 else gram.diagonal(), mean)

    def fit(self, reg: float | None) -> None:
        self.method = "direct" if self.iteration is None else "cg"
        if self.moments is None or (self.X is not None and self._least_reg(reg) < self.moments.least_reg):
            self.moments = self._find_moments(self._least_reg(reg), gram=self.iteration is None)
        system = self._system()
        if self.penalty.operator is None:
            self.reg = default_reg(self.scale) if reg is None else reg
            coefficients = self._solve(system, system.cross, self.reg)
        else:
            coefficients = self._solve_under_operator(system, reg)
        if self.iteration is not None and self.iteration.is_trial and not self.converged:
            self.iteration, self.moments, self.converged, self.explained = None, None, True, {}
            return self.fit(reg)
        self.coefficients = None if self.is_wide else self.features.folded(coefficients)
        self.intercept = self._wide_mean() if self.is_wide else system.target_mean - system.feature_mean @ coefficients

    def finish(self) -> None:
        if self.is_wide:
            self.X, self.T = own_copy(self.X), own_copy(self.T)
            return
        self.X = None if self.X is None or isinstance(self.X, Shards) else own_copy_if_small(self.X)
        self.T = None if self.X is None or self.penalty.operator is None else own_copy(self.T)
        self.sample_weight = None if self.X is None else self.sample_weight

    def extended(self, X: Array, T: Array, weights: Array, share: float) -> Self:
        """A copy that has also seen these rows, which have this share of all the weight. It keeps no rows."""
        twin = self.replaced(X=X, T=T, sample_weight=weights, explained={})
        twin.moments = self.moments.mixed(twin._find_moments(self._least_reg(self.penalty.reg), gram=True), share)
        twin.X = None
        return twin

    def replaced(self, **fields: Any) -> Self:
        """A copy with these fields."""
        twin = copy.copy(self)
        vars(twin).update(fields)
        return twin

    def predict(self, X: Array) -> Array:
        if self.is_wide:
            blocks = spans(X.shape[0], MOST_COEFFICIENTS // self.X.shape[0] + 1)
            return np.vstack([multiply(self.T.T, self.weights(X[rows]).T).T for rows in blocks])
        return self.features.times(X, self.coefficients, self.intercept)

    def weights(self, X: Array) -> Array:
        if self.X is None:
            raise IncompatibleError(
                "Weights need the training rows, which a model file, or a fit on shards, in chunks or on more than "
                "128 MB of inputs does not keep. Fit on fewer rows, in memory, and save with keep_training=True."
            )
        if self.penalty.operator is not None:
            return self._weights_under_operator(X)
        system, m = self._system(), self.features.width
        B = self._rows(X, system).T
        if self.iteration is None and self.penalty.filter is None and is_worth_keeping(8 * m * m):
            V = remembered(self, lambda: _inverse(system.gram, self.reg)).solve(B)
        else:  # on a copy, which takes the count of iterations that is the fit's
            V = copy.copy(self)._solve(system, B, self.reg, resume=False)
        # The intercept spreads what ridge leaves of the total evenly over the rows.
        unspent = self.penalty.intercept * (1 - self.moments.feature_mean @ V)
        spent = self.features.times(self.X, self.features.folded(V), unspent)
        spent *= (row_weights(self.X, self.sample_weight) / self.X.shape[0])[:, None]
        return spent.T

    def _weights_under_operator(self, X: Array) -> Array:
        operator, system = self.penalty.operator, self._system()
        assert operator is not None
        T = _array.as_float64(self.T) - system.target_mean
        shares = row_weights(self.X, self.sample_weight) / self.X.shape[0]
        loadings = operator.build(T, lambda eps: T - self._fitted(system, self.X, self.explained[eps]))
        spent = multiply(self._fitted(system, X, self.unmixed), loadings.T)
        return (spent + self.penalty.intercept * (1 - spent @ shares)[:, None]) * shares

    def leave_one_out(self, rows: np.ndarray) -> Callable[[float], Array]:
        self.moments = self._find_moments(1e-7 * (self.kernel_scale or 0.0), gram=True)
        system = self._system()
        X, T, weights = Rows(self.X, self.T, self.sample_weight).take(rows)
        m, r = system.cross.shape
        form = decompose(Symmetric.stored(system.gram), r + len(rows), diagonal=m * m < 150 * len(rows))
        features, held_out, shares = (
            self._rows(X, system).T,
            _array.as_float64(T),
            row_weights(X, weights) / self.X.shape[0],
        )
        picks, C, xp = form.rotate(features), form.rotate(system.cross), _array.namespace(features)
        mean = self._wide_mean() if self.is_wide else system.target_mean
        squares = picks * picks if isinstance(form, Spectrum) else None

        def estimate(reg: float) -> Array:
            if reg and isinstance(form, Spectrum) and not self.is_wide:
                leverage, fitted = 1 / (form.values + reg) @ squares, multiply(picks.T, form.solve(C, reg))
            else:
                solved = form.solve(picks, reg) if reg else form.rotate(PseudoInverse(system.gram).solve(features))
                leverage = xp.einsum("ij,ij->j", picks, solved)
                fitted = (
                    self._wide_cross_times(system, form.unrotate(solved)) if self.is_wide else multiply(solved.T, C)
                )
            slack = 1 - shares * (leverage + self.penalty.intercept)
            if float(slack.min()) < 1e-11:
                raise NotPositiveDefiniteError  # some row is interpolated, and its formula is 0 / 0
            return held_out - (held_out - mean - fitted) / slack[:, None]

        return estimate

    def _without_training(self) -> dict[str, Any]:
        """A fit that kept no rows keeps its sums, so that its stream can go on."""
        if self.is_wide or self.X is None:
            return {}
        unused = dict.fromkeys(("X", "T", "sample_weight", "moments", "unmixed", "explained"))
        return {**unused, "features": self.features.without_whitener()}

    def _fitted(self, system: Moments, X: Array, V: Array) -> Array:
        """The centred features of ``X``, times ``V``."""
        return self.features.times(X, self.features.folded(V), -system.feature_mean @ V)

    def _wide_mean(self) -> Array:
        return row_weights(self.X, self.sample_weight) @ self.T * (self.penalty.intercept / self.X.shape[0])

    def _wide_cross_times(self, system: Moments, V: Array) -> Array:
        """``V' cross``, by one pass over the rows."""
        spent = scaled_rows(self._fitted(system, self.X, V), self.sample_weight) / self.X.shape[0]
        return multiply(self.T.T, spent).T - spent.sum(axis=0)[:, None] * self._wide_mean()

    def _least_reg(self, reg: float | None) -> float:
        if self.penalty.operator is not None:  # whose strongest direction has the smallest penalty, not yet known
            return 1e-6 * (self.kernel_scale or 0.0)
        return default_reg(self.kernel_scale or 0.0) if reg is None else reg

    def _find_moments(self, least_reg: float, gram: bool) -> Moments:
        T = np.zeros((self.T.shape[0], 1)) if self.is_wide else self.T
        m, r, has_operator = self.features.width, T.shape[1], self.penalty.operator is not None
        # Each thread holds squares of sums, so short memory costs speed before it causes a refusal.
        squares, count = 8 * (m * m * gram + r * r * has_operator), thread_count()
        if not _array.on_device(self.X):
            while count > 1 and not fits_in_memory((4 + 3 * count) * squares + 64 * m * r):
                count //= 2
            require_memory(56 * r * r * has_operator, f"An operator on {r:,} columns", "Drop the operator.")
            remedy = "Use fewer, as with NystromRidge(n_centers=)."
            require_memory(56 * m * m * gram + 64 * m * r, f"Ridge on {m:,} features and {r:,} targets", remedy)
        with threads(count):
            return find_moments(
                self.features, Rows(self.X, T, self.sample_weight), least_reg, gram=gram, second=has_operator
            )

    def _system(self) -> Moments:
        # As in the dual form, an operator or a filter centres the targets but not a kernel's features.
        centres_features = self.penalty.intercept and (self.penalty.is_plain or isinstance(self.features, Shifted))
        return self.moments.about(centres_features, self.penalty.intercept)

    def _rows(self, X: Array, system: Moments) -> Array:
        return Rows(X).map(
            lambda part: _array.as_float64(self.features(part)) - system.feature_mean,
            max(tiling(X).rows, 2**18 // self.features.width),
        )

    def _solve(self, system: Moments, B: Array, reg: Any, resume: bool = True) -> Array:
        """``(gram + reg I)^-1 B``, or a filter's version of it. Conjugate gradients take a penalty per column."""
        if self.iteration is not None:
            result = conjugate_gradients(
                lambda V: gram_times(self.features, self.X, self.sample_weight, system.feature_mean, V) + reg * V,
                B,
                self.iteration if resume else self.iteration._replace(checkpoint=None),
                self._preconditioner(system, reg),
                lambda state: broadcast(state, self.X),
            )
            self.n_iter, self.converged = max(result.n_iter, 1), self.converged and result.converged
            return result.solution
        if self.penalty.filter is not None:
            return solve_filtered(Spectrum(Symmetric.stored(system.gram), B.shape[1]), self.penalty.filter, reg, B)
        return _inverse(system.gram, reg).solve(B)

    def _preconditioner(self, system: Moments, reg: Any) -> Callable[[Array], Array]:
        if self.features.whitener is None:
            diagonal = system.gram[:, None] + reg
            diagonal[diagonal <= 0] = 1.0
            return lambda B: B / diagonal
        # Falkon's idea: a sample of the rows estimates the Gram matrix. Falkon samples the centres; more save passes.
        count, random = SAMPLE_ROWS_PER_FEATURE * self.features.width, np.random.RandomState(0)
        rows = np.sort(sample_rows(self.X.shape[0], self.sample_weight, count, random))
        X, weights = Rows(self.X, self.sample_weight).take(rows)
        least = float(reg if np.ndim(reg) == 0 else reg.min())
        sample = find_moments(self.features, Rows(X, _array.zeros((len(rows), 1), X), weights), 1e4 * least)
        gram = sample._replace(feature_mean=sample.feature_mean - system.feature_mean).about(False, True).gram
        if np.ndim(reg) == 0:
            return Cholesky(Symmetric.stored(gram), reg).solve
        spectrum = Spectrum(Symmetric.stored(gram))
        return lambda B: spectrum.unrotate(spectrum.solve(spectrum.rotate(B), reg))

    def _solve_under_operator(self, system: Moments, reg: float | None) -> Array:
        operator, cross = self.penalty.operator, system.cross
        assert operator is not None

        def unexplained(eps: float) -> Array:
            if eps not in self.explained:
                self.explained[eps] = self._solve(system, cross, eps, resume=False)
            return system.second - multiply(cross.T, self.explained[eps])

        directions = Directions(operator.build(system.second, unexplained))
        self.reg = default_reg(self.scale * directions.largest) if reg is None else reg
        if self.iteration is None:
            form = decompose(Symmetric.stored(system.gram), cross.shape[1], diagonal=wants_eigenbasis(*cross.shape))
            self.unmixed, coefficients = directions.solve(form, form.rotate(cross), self.reg)
            return coefficients
        # Along a null direction any positive scale far below the others gives the same estimates.
        scales = directions.scales.clip(1e-30 * directions.largest or 1e-200, None)
        along = self._solve(system, multiply(cross, directions.vectors), self.reg / scales)
        self.unmixed = multiply(along / scales, directions.vectors.T)
        return multiply(along, directions.vectors.T)


def _inverse(gram: Array, reg: float) -> Cholesky | PseudoInverse:
    try:
        return Cholesky(Symmetric.stored(gram), reg, floor=1e-13 if reg else 1e-9)
    except NotPositiveDefiniteError:
        # Some features are collinear, and the penalty is nothing beside their size.
        shifted = _array.copied(gram)
        _array.add_diagonal_inplace(shifted, reg)
        return PseudoInverse(shifted)
