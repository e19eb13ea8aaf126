"""Exact kernel ridge in dual form.

Sample weights enter as ``S K S`` with ``S = diag(sqrt(weights))``, which keeps every matrix symmetric. An intercept
puts the weight that ridge leaves unspent on a fixed *base* distribution: ``alpha = a + (1 - sum(a)) * base``.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._batches import dense, row_cutter
from ..._backend._memory import require_memory
from ..._backend._tiling import tiling
from ..._base import Array, IncompatibleError
from ..._data._scaling import means, offsets, scaled_rows, shifted, weighted_sum
from ..._linalg import (
    BandForm,
    Cholesky,
    Gram,
    Iterating,
    RidgeSystem,
    Spectrum,
    Symmetric,
    decompose,
    decomposition_bytes,
    factor_float64,
    multiply,
    thin_qr,
)
from ..._saving import KEEP_TRAINING, saves
from ...kernels import Kernel, Linear, RadialKernel
from ...parallel import Rows
from .._base import own_copy, own_copy_if_small
from ._base import Directions, Filtered, Penalty, default_reg, solve_filtered, wants_eigenbasis
from ._remembered import is_worth_keeping, remembered

# Hashed features can number billions, too many to hold an offset for each.
_MAX_OFFSETS = 2**24


@saves(
    "root",
    "weighted",
    "coefficients",
    "inverse",
    "reg",
    "base",
    "intercept",
    "method",
    "kernel",
    "penalty",
    "n",
    "centred",
    "offset",
    "X",
    "T",
    "unmixed",
    "loadings",
    "n_iter",
)
class DualSolution:
    """Kernel ridge with one coefficient per training row. See `Solution` for the methods."""

    #: A decomposition that serves the next penalty.
    reusable: Any = None
    #: How the fit may iterate, if it may, and what it then keeps for the next penalty.
    iterating: Iterating | None = None
    system: Any = None
    n_iter = 0

    def __init__(self, kernel: Kernel, X: Array, T: Array, weights: Array, penalty: Penalty) -> None:
        self.kernel, self.penalty, self.n = kernel, penalty, X.shape[0]
        self.root = _array.zeros((self.n,), X) + (1.0 if weights is None else weights**0.5)
        self.weighted = weights is not None
        # With an intercept the linear kernel ignores offsets, which would otherwise cost all its digits.
        self.centred, self.offset = penalty.intercept and isinstance(kernel, Linear), None
        if self.centred and not penalty.is_plain:
            # Only a free intercept makes up for sparse columns that are left uncentred.
            filled = 24 * self.n * X.shape[1] * sparse.issparse(X)
            require_memory(filled, "Centring sparse features for an operator or a filter", "Use LinearRidge.")
            self.offset = means(X, weights)
        elif self.centred and X.shape[1] <= _MAX_OFFSETS:
            self.offset = offsets(X, weights)
        self.X, self.T = self._prepared(X, widen=not kernel.pairwise), T
        self.borrowed = self.X is X or sparse.issparse(X)  # scaling a sparse table keeps its index arrays
        #: Either coefficients, or for wide sparse targets something that solves, to multiply by ``T`` last.
        self.coefficients: Array = None
        self.inverse: Any = None

    @cached_property
    def scale(self) -> float:
        scale = float(self.root**2 @ self.kernel.diagonal(self.X)) / self.n
        if self.centred and sparse.issparse(self.X):  # the columns that stayed sparse are not centred yet
            scale -= (sparse.csr_array(self.root[None] ** 2 / self.n) @ self.X).power(2).sum()
        return scale

    def fit(self, reg: float | None) -> None:
        T, penalty = self.T, self.penalty
        self.system = self.system or self._system(self.iterating)
        if penalty.operator is not None:
            if not self.system.attempt(lambda: self._fit_operator(reg), decomposition_bytes(self.n, T.shape[1])):
                self.reusable = None
                self._fit_operator(reg)
            self.n_iter = self.system.n_iter
            return
        self.reg = default_reg(self.scale) if reg is None else reg
        lazy = sparse.issparse(T) and T.shape[1] > max(64, 3 * self.n // 4)
        if lazy and self.iterating is not None and self.iterating.checkpoint is not None:
            raise IncompatibleError("Sparse targets this wide are solved by a factor, so drop checkpoint.")
        self.base = self.root**2 / self.n * penalty.intercept
        if lazy or penalty.filter is not None:
            self.method = "float64" if penalty.is_plain else "eigenbasis"
        self.inverse = self._inverse() if lazy else None
        self.intercept = weighted_sum(self.base, T)
        # Centred targets keep the intercept small beside the coefficients. The last column finds the base.
        B = _array.empty((self.n, 1 if lazy else T.shape[1] + 1), self.root)
        B[:, -1] = 1.0
        if not lazy:
            B[:, :-1] = dense(T)
            B[:, :-1] -= self.intercept
        solved = self._solve(B if penalty.intercept or lazy else B[:, :-1], self.inverse)
        if penalty.intercept and penalty.is_plain:
            self.base = solved[:, -1] / solved[:, -1].sum()
            # This form makes the coefficients sum to zero, however loose the solve.
            rest = weighted_sum(self.base, T) - self.intercept if lazy else solved[:, :-1].sum(0) / solved[:, -1].sum()
            self.intercept = self.intercept + rest
            if not lazy:
                _array.add_product_inplace(solved[:, :-1], _array.copied(solved[:, -1:]), rest[None], -1.0)
        if not lazy:
            self.coefficients = _array.as_float64(solved[:, : T.shape[1]])

    def finish(self) -> None:
        if self.borrowed:
            # Predictions never read a precomputed matrix again, so a large one is not worth a copy.
            own = own_copy_if_small(self.X) if self.kernel.pairwise else own_copy(self.X)
            self.X = self.X if own is None else own
        self.T, self.reusable = own_copy(self.T) if self.coefficients is None else None, None
        self.iterating = self.system = None

    def predict(self, X: Array) -> Array:
        X = self._queries(X)
        if self.coefficients is None:
            block, r = tiling(X).block, self.T.shape[1]
            return Rows(X).fill(lambda rows: _array.product(self.T.T, self._alpha(rows)).T, block, r, "Predicting")
        return self.kernel.times(X, self.kernel.references(self.X), self.coefficients, self.intercept)

    def weights(self, X: Array) -> Array:
        if self.root is None:
            raise IncompatibleError(f"Weights need the training rows. {KEEP_TRAINING}")
        X = self._queries(X)
        if self.penalty.operator is None:
            return self._alpha(X).T
        beta = multiply(self.kernel.times(X, self.kernel.references(self.X), self.unmixed), self.loadings.T)
        return beta + (1 - beta.sum(axis=1))[:, None] * self.base

    def leave_one_out(self, rows: np.ndarray, others: Array = None) -> Callable[[float], Array]:
        """Then come the plain estimates at any ``others``: further rows, given by their kernel values."""
        n, T, root = self.n, self.T, self.root[:, None]
        is_wide = sparse.issparse(T) and 3 * T.shape[1] > 2 * n
        form = decompose(self._matrix(), (0 if is_wide else T.shape[1]) + len(rows))
        T = T if is_wide else _array.as_float64(T)
        mean, held_out = (self.root**2 / n * self.penalty.intercept) @ T, _array.as_float64(T[rows])
        picks = _array.zeros((n, len(rows)), root)
        picks[rows, np.arange(len(rows))] = 1.0
        xp, own = _array.namespace(root), slice(len(rows))
        picks = form.rotate(picks if others is None else xp.concat([picks, root * others.T], axis=1))
        ones = form.rotate(root)
        C = None if is_wide else form.rotate(root * (T - mean))

        def against_targets(V: Array) -> Array:
            """``V' Q' S (T - mean)``. Wide sparse targets are cheaper to meet in the original basis."""
            if is_wide:
                return multiply(T.T, root * form.unrotate(V)).T - (V.T @ ones) * mean
            return multiply(V.T, C)

        def estimate(reg: float) -> Array:
            # Rows of the inverse G, in the form's basis. The residual left out is (G T)_i / G_ii.
            inverse_rows = form.solve(picks, n * reg)
            if self.penalty.intercept:
                u = form.solve(ones, n * reg)
                excess = multiply(u.T, picks)
                excess[:, len(rows) :] -= 1
                _array.add_product_inplace(inverse_rows, u, excess, -1 / float(u[:, 0] @ ones[:, 0]))
            diagonal, out = xp.einsum("ij,ij->j", picks[:, own], inverse_rows[:, own]), against_targets(inverse_rows)
            out[own] = held_out - out[own] / (diagonal * self.root[rows])[:, None]
            out[len(rows) :] += mean
            return out

        return estimate

    def _without_training(self) -> dict[str, Any]:
        if self.coefficients is None or (self.penalty.operator is None and not self.kernel.pairwise):
            return {}
        X = np.empty((self.n, 0)) if self.kernel.pairwise else self.X
        return {"X": X, **dict.fromkeys(("root", "base", "unmixed", "loadings"))}

    def _prepared(self, X: Array, widen: bool = False) -> Array:
        X = self.kernel.transform(X if self.offset is None else shifted(X, self.offset))
        is_table = not sparse.issparse(X) and X.ndim == 2 and "float32" in str(X.dtype)
        return _array.as_float64(X) if widen and is_table else X

    def _queries(self, X: Array) -> Array:
        if type(X) is np.ndarray and X.ndim == 2 and sparse.issparse(self.X) and not self.kernel.pairwise:
            X = sparse.csr_array(X)  # once, not for every tile
        return self._prepared(X, widen=not self.kernel.takes_rows)

    def _matrix(self) -> Symmetric:
        kernel, root = self.kernel, self.root if self.weighted else None
        samples, references = row_cutter(self.X), kernel.references(self.X)
        references = samples if references is self.X else row_cutter(references)

        def block(rows: slice, columns: slice) -> Array:
            tile = kernel.tile(samples(rows), references(columns))
            if root is not None:
                tile *= root[rows, None]
                tile *= root[columns]
            return tile

        return Symmetric(self.n, block, self.root, self.kernel.cost(self.X))

    def _system(self, iterating: Iterating | None) -> RidgeSystem:
        return RidgeSystem(self._matrix(), partial(_gram, self.kernel, self.X, self.root), iterating)

    def _inverse(self) -> Any:
        if self.penalty.filter is None:
            return factor_float64(self._matrix(), self.n * self.reg, tiling(self.root).block)
        return Filtered(self._spectrum(None), self.penalty.filter, self.n * self.reg)

    def _spectrum(self, width: int | None) -> Spectrum:
        spectrum: Any = self.reusable or decompose(self._matrix(), width, diagonal=True)
        if self.T is not None:
            self.reusable = spectrum
        return spectrum

    def _solve(self, B: Array, inverse: Any) -> Array:
        """``S (S K S + n reg I)^-1 S B``, or a filter's version of it."""
        root = self.root if self.weighted else None
        B = scaled_rows(B, root)
        if inverse is not None:
            solved = inverse.solve(B)
        elif self.penalty.filter is not None:
            solved = solve_filtered(self._spectrum(B.shape[1]), self.penalty.filter, self.n * self.reg, B)
        elif self.system is None:  # the fit is over, and these are queries
            solved = self._system(Iterating() if self.method == "cg" else None).solve(B, self.n * self.reg)[0]
        else:
            solved, self.method = self.system.solve(B, self.n * self.reg)
            self.n_iter = self.system.n_iter
        return scaled_rows(solved, root)

    def _alpha(self, X: Array) -> Array:
        """The weights, one column per query."""
        inverse = self.inverse
        if inverse is None and self.penalty.is_plain and is_worth_keeping(Cholesky.bytes_needed(self.n)):
            inverse = remembered(self, self._inverse)
        a = self._solve(self.kernel.matrix(X, self.kernel.references(self.X)).T, inverse)
        a += self.base[:, None] * (1 - a.sum(axis=0))
        return a

    def _fit_operator(self, reg: float | None) -> bool:
        if self.reusable is None:
            self.reusable = self._diagonalise_operator()
        form, C, directions, basis = self.reusable
        self.reg = default_reg(self.scale * directions.largest) if reg is None else reg
        self.method = {BandForm: "band", Spectrum: "eigenbasis"}.get(type(form), "cg")
        self.unmixed, self.coefficients = (self.root[:, None] * B for B in directions.solve(form, C, self.n * self.reg))
        if basis is not None:
            self.coefficients = multiply(self.coefficients, basis.T)
        return True

    def _diagonalise_operator(self) -> tuple[Any, Array, Directions, Array]:
        n, r, root, operator = self.n, self.T.shape[1], self.root[:, None], self.penalty.operator
        assert operator is not None
        side = min(r, n) if operator.linear else r
        require_memory(8 * (4 * side**2 + 8 * n * r), f"An operator on {r:,} output columns", "Drop the operator.")
        T = _array.as_float64(self.T)
        self.base = self.root**2 / n * self.penalty.intercept
        self.intercept = self.base @ T
        T, basis = root * (T - self.intercept), None
        if side < r:  # the targets span at most n directions, and a covariance is zero outside them
            basis, triangle = thin_qr(T.T)
            T = triangle.T
        form = self.system.form(side, wants_eigenbasis(n, side))
        C = form.rotate(T)

        def unexplained(eps: float) -> Array:
            return eps * form.solve(C, n * eps)

        if operator.linear:
            # A = T' D, so an estimate A c is the weighted sum T' (D c) of the training targets.
            D = operator.build(C / n, unexplained)
            self.loadings, A = root * form.unrotate(D), multiply(C.T, D)
        else:
            A = operator.build(multiply(C.T, C) / n, lambda eps: multiply(C.T, unexplained(eps)))
        return form, C, Directions(A), basis


def _gram(kernel: Kernel, X: Array, root: Array) -> Gram:
    diagonal, cost = _array.as_float64(kernel.diagonal(X)), kernel.cost(X)
    if kernel.pairwise:
        return Gram(lambda i, j: _array.as_float64(X[i[:, None], j]), kernel.references(X), root, diagonal, cost)
    singles = None
    # A kernel of differences allows centring, without which float32 would lose them.
    if getattr(kernel, "is_stationary", isinstance(kernel, RadialKernel)) and type(X) is np.ndarray:
        with np.errstate(over="ignore"):
            singles = (X - np.median(X[:: -(-len(X) // 255)], axis=0)).astype(np.float32).view(_array.Single)
    return Gram(lambda A, B: kernel.tile(A, kernel.references(B)), X, root, diagonal, cost, singles)
