"""Ridge on finite features: the one solver behind linear, Nystrom, sketched and Fourier ridge."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .. import _array
from .._base import Array
from .._features import FeatureMap, Shifted
from .._linalg import (
    Cholesky,
    NotPositiveDefiniteError,
    PseudoInverse,
    Spectrum,
    Symmetric,
    conjugate_gradients,
    decompose,
    multiply,
)
from .._memory import require_memory
from .._scaling import scaled_rows
from ..parallel import Rows, thread_count
from ._base import kept
from ._moments import Design
from ._ridge import Directions, Filtered, Iteration, Penalty, default_reg, wants_eigenbasis

# Rows per feature in the sample that preconditions conjugate gradients.
SAMPLE_ROWS_PER_FEATURE = 4


class FeatureSolution:
    """Ridge with one coefficient per feature. See `Solution` for the methods.

    ``scale`` is the mean of ``k(x, x)``, for the default penalty. With ``iteration`` the normal equations are
    solved by conjugate gradients and never formed.
    """

    def __init__(
        self,
        features: FeatureMap,
        X: Array,
        T: Array,
        weights: Array,
        penalty: Penalty,
        scale: float,
        iteration: Iteration | None = None,
    ) -> None:
        self.penalty, self.scale, self.iteration = penalty, scale, iteration
        # As in the dual form, an operator or a filter centres the targets but not a kernel's features.
        self.design = Design(
            features, X, weights, penalty.intercept and (penalty.is_plain or isinstance(features, Shifted))
        )
        self.T, self.n, self.n_iter, self.converged = T, X.shape[0], 1, True
        self.base = (_array.zeros((self.n,), X) + (1.0 if weights is None else weights)) / self.n * penalty.intercept
        self.target_mean = Rows(self.base, T).sum(lambda base, rows: (base @ _widened(rows),), 2**16)[0]
        self.cross: Array = None
        m, r = features.width, T.shape[1]
        if not _array.on_device(X):
            squares = 0 if iteration is not None and features.whitener is None else (4 + 3 * thread_count()) * m
            require_memory(8 * m * (squares + 8 * r), f"Ridge on {m:,} features and {r:,} targets", "Use fewer.")

    def fit(self, reg: float | None) -> None:
        design, penalty = self.design, self.penalty
        self.reg = default_reg(self.scale) if reg is None else reg
        self.method = "direct" if self.iteration is None else "cg"
        # An operator's strongest direction has the smallest penalty, and that is not known yet.
        least = self.reg if penalty.operator is None else 1e-6 * self.scale
        if self.cross is None or not design.is_accurate(least):
            self.squares, self.cross = design.moments(self.T, self.target_mean, least, gram=self.iteration is None)
        if penalty.operator is None:
            coefficients = self._solve(self.cross, self.n * self.reg)
        else:
            coefficients = self._solve_under_operator(self.cross, reg)
        self.coefficients = design.features.folded(coefficients)
        self.intercept = self.target_mean - design.mean @ coefficients

    def finish(self) -> None:
        self.design.X, self.cross = kept(self.design.X), None
        self.T = None if self.penalty.operator is None else kept(self.T)

    def predict(self, X: Array) -> Array:
        G = self.design.features.times(X, self.coefficients)
        G += self.intercept
        return G

    def weights(self, X: Array) -> Array:
        design, operator = self.design, self.penalty.operator
        if operator is None:
            spent = design.times(self._solve(design.rows(X).T, self.n * self.reg, record=False))
        else:
            T = _array.as_float64(self.T) - self.target_mean
            loadings = operator.build(T / self.n, lambda eps: (T - design.times(self.explained[eps])) / self.n)
            spent = multiply(loadings, design.times(self.unmixed, X).T)
        spent = scaled_rows(spent, design.weights).T
        return spent + (1 - spent.sum(axis=1))[:, None] * self.base

    def leave_one_out(self, rows: np.ndarray) -> Callable[[float], Array]:
        design, n = self.design, self.n
        gram, cross = design.moments(self.T, self.target_mean, 1e-7 * self.scale, gram=True)
        form = decompose(Symmetric.stored(gram), cross.shape[1] + len(rows))
        features = design.rows(design.X[rows]).T
        picks, C, held_out = form.rotate(features), form.rotate(cross), _array.as_float64(self.T[rows])
        xp, weights = _array.namespace(picks), 1.0 if design.weights is None else design.weights[rows]

        def estimate(reg: float) -> Array:
            solved = form.solve(picks, n * reg) if reg else form.rotate(PseudoInverse(gram).solve(features))
            slack = 1 - weights * xp.einsum("ij,ij->j", picks, solved) - self.base[rows]
            if float(slack.min()) < 1e-11:
                raise NotPositiveDefiniteError  # some row is interpolated, and its formula is 0 / 0
            return held_out - (held_out - self.target_mean - multiply(solved.T, C)) / slack[:, None]

        return estimate

    def _solve(self, B: Array, shift: Any, record: bool = True) -> Array:
        """``(F'WF + shift I)^-1 B``, or a filter's version of it. Conjugate gradients take a shift per column."""
        if self.iteration is not None:
            result = conjugate_gradients(
                lambda V: self.design.gram_times(V) + shift * V,
                B,
                self._preconditioner(shift),
                tolerance=self.iteration.tolerance,
                max_iter=self.iteration.max_iter,
            )
            if record:
                self.n_iter, self.converged = max(result.n_iter, 1), self.converged and result.converged
            return result.solution
        if self.penalty.filter is not None:
            return Filtered(Spectrum(Symmetric.stored(self.squares)), self.penalty.filter, shift).solve(B)
        try:
            return Cholesky(Symmetric.stored(self.squares), shift, floor=1e-15 if shift else 1e-9).solve(B)
        except NotPositiveDefiniteError:
            if shift:
                raise
        return PseudoInverse(self.squares).solve(B)

    def _preconditioner(self, shift: Any) -> Callable[[Array], Array] | None:
        design = self.design
        if design.features.whitener is None:
            # Scaling would change which of many least-squares solutions has the least norm.
            diagonal = self.squares[:, None] + shift
            return (lambda B: B / diagonal) if self.reg else None
        # Falkon's idea: a sample of the rows estimates F'WF. Falkon samples the centres; more rows save passes.
        live = np.arange(self.n) if design.weights is None else np.flatnonzero(_array.to_host(design.weights))
        rows = np.sort(np.random.default_rng(0).permutation(live)[: SAMPLE_ROWS_PER_FEATURE * design.m])
        weights = None if design.weights is None else design.weights[rows] / design.weights[rows].mean()
        sample = Design(design.features, design.X[rows], weights, design.centred)
        nothing = _array.zeros((len(rows), 1), design.like)
        gram = sample.moments(nothing, nothing[0], 1e4 * self.reg, gram=True)[0] * (self.n / len(rows))
        if np.ndim(shift) == 0:
            return Cholesky(Symmetric.stored(gram), shift).solve
        spectrum = Spectrum(Symmetric.stored(gram))
        return lambda B: spectrum.unrotate(spectrum.solve(spectrum.rotate(B), shift))

    def _solve_under_operator(self, cross: Array, reg: float | None) -> Array:
        n, r, operator = self.n, cross.shape[1], self.penalty.operator
        assert operator is not None
        require_memory(8 * r * r * (4 + 3 * thread_count()), f"An operator on {r:,} columns", "Drop the operator.")

        def block_second(T: Array, weights: Array) -> tuple[Array]:
            T = _array.as_float64(T) - self.target_mean
            return (_array.product(T.T, scaled_rows(T, weights)),)

        second = Rows(self.T, self.design.weights).sum(block_second, 4096)[0] / n
        self.explained: dict[float, Array] = {}

        def unexplained(eps: float) -> Array:
            self.explained[eps] = self._solve(cross, n * eps)
            return second - multiply(cross.T, self.explained[eps]) / n

        directions = Directions(operator.build(second, unexplained))
        self.reg = default_reg(self.scale * directions.largest) if reg is None else reg
        if self.iteration is None:
            form = decompose(Symmetric.stored(self.squares), r, diagonal=wants_eigenbasis(self.design.m, r))
            self.unmixed, coefficients = directions.solve(form, form.rotate(cross), n * self.reg)
            return coefficients
        # Along a null direction any positive scale far below the others gives the same estimates.
        scales = directions.scales.clip(1e-30 * directions.largest or 1e-200, None)
        along = self._solve(multiply(cross, directions.vectors), n * self.reg / scales)
        self.unmixed = multiply(along / scales, directions.vectors.T)
        return multiply(along, directions.vectors.T)


def _widened(T: Array) -> Array:
    return T if sparse.issparse(T) else _array.as_float64(T)
