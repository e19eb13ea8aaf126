"""Ridge regression with operator-valued kernels that are not separable."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from ..._backend import _array
from ..._backend._memory import fits_in_memory
from ..._base import Array, IncompatibleError, check_choice, check_number
from ..._data._axis import Axis
from ..._linalg import Cholesky, NotPositiveDefiniteError, Symmetric, check_iteration, conjugate_gradients, multiply
from ..._saving import saves
from ...kernels import Gaussian, Kernel, MatrixFunction, MatrixKernel, as_kernel
from ...operators import Fixed, Operator
from .._base import Regressor, own_copy
from ._base import Penalty, default_reg
from ._dual import DualSolution

# Up to this much memory goes to holding kernel matrices, which saves most of a pass and most of the passes.
_STORED_BYTES = 2**30
_WEAKEST_SHARE = 0.05


@saves("matrix_")
class _Separable(MatrixKernel):
    """One term ``k(x, z) A``. An operator of None is the identity."""

    def __init__(self, kernel: Kernel, operator: Any) -> None:
        self.kernel = kernel
        self.operator = operator

    def check(self, X: Any, name: str = "X") -> Array:
        return self.kernel.check(X, name)

    def fit_targets(self, X: Array, T: np.ndarray, weights: Array) -> Self:
        self.kernel.fit(X, weights)
        self.matrix_ = None
        if self.operator is not None:
            operator = self.operator if isinstance(self.operator, Operator) else Fixed(self.operator)
            operator.check(T.shape[1])
            weighted = T if weights is None else weights[:, None] * T

            def unexplained(eps: float) -> np.ndarray:
                ridge = DualSolution(self.kernel, X, T, weights, Penalty(eps, False, None, None))
                ridge.fit(eps)
                return eps * multiply(T.T, ridge.coefficients)

            self.matrix_ = operator.build(multiply(T.T, weighted) / len(T), unexplained)
        return self

    def times(self, X: Array, Z: Array, C: np.ndarray) -> np.ndarray:
        return self.kernel.times(self.kernel.transform(X), self.kernel.transform(Z), self.mixed(C))

    def gram(self, X: Array) -> np.ndarray:
        """The scalar kernel's matrix."""
        return self.kernel.matrix(self.kernel.transform(X), self.kernel.transform(X))

    @property
    def mean_gain(self) -> float:
        """The operator's mean eigenvalue."""
        return 1.0 if self.matrix_ is None else float(self.matrix_.diagonal().mean())

    def mixed(self, C: np.ndarray) -> np.ndarray:
        """Coefficients after the operator acts on them."""
        return C if self.matrix_ is None else multiply(C, self.matrix_)


@saves("intercept_", "reg_", "dual_coef_", "terms_", "X_fit_", "n_iter_", "converged_")
class OperatorKernelRidge(Regressor):
    """Ridge with any matrix-valued kernel: solve ``sum_j K(x_i, x_j) c_j + n * reg * c_i = t_i``.

    Conjugate gradients solve the (n r, n r) block system without forming it; a pass takes ``O(n**2 (d + r))``.
    While the (n, n) matrices of separable terms fit in 1 GB, they are kept and also give a preconditioner. For
    one scalar kernel times one operator, ``KernelRidge(operator=)`` is much faster.

    Parameters
    ----------
    kernel : term or list of terms, default=Gaussian()
        The sum of the terms. A term is a pair ``(kernel, operator)``, whose operator may be a matrix; a scalar
        kernel, which acts on each output alike; a `MatrixKernel`, such as `CurlFree` or `DivergenceFree`; or a
        function ``(x, z)`` that returns an (r, r) matrix, whose ``(n r)**2`` values are kept during the fit.
    reg : float, optional
        By default 1e-4 times the mean diagonal of ``K(x, x)``.
    fit_intercept : bool, default=True
        Centre the targets.
    tol : float, default=1e-9
        The relative residual to reach. A `ConvergenceWarning` says if it is not reached.
    max_iter : int, default=10000
    checkpoint : path, optional
        As for `NystromRidge`.
    n_jobs : int, optional

    Attributes
    ----------
    dual_coef_ : array of shape (n, r)
    terms_, reg_, intercept_, n_iter_, converged_

    Examples
    --------
    >>> from structkit.kernels import CurlFree
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> OperatorKernelRidge(CurlFree(0.1)).fit(X, 2 * X).predict([[0.5, -1.0]]).round(1)
    array([[ 1., -2.]])
    """

    path_parameter = "reg"

    def __init__(
        self,
        kernel: Any = None,
        *,
        reg: float | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-9,
        max_iter: int = 10_000,
        checkpoint: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.reg = reg
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.checkpoint = checkpoint
        self.n_jobs = n_jobs

    def tuning_rows(self, X: Array) -> int:
        return 2000

    def axes(self, n_rows: int) -> list[Axis]:
        # The block system's iterations grow as the penalty falls.
        return [axis._replace(limits=(-2, axis.limits[1])) for axis in super().axes(n_rows)]

    def estimate(self, queries: Array) -> Array:
        return sum(term.times(queries, self.X_fit_, self.dual_coef_) for term in self.terms_) + self.intercept_

    def _check_inputs(self, X: Any) -> Array:
        if "terms_" not in vars(self):
            given = self.kernel if isinstance(self.kernel, list) else [self.kernel]
            if not given:
                raise ValueError("kernel is an empty list. Give at least one term.")
            self.terms_ = [_term(term) for term in given]
        for term in self.terms_:
            X = term.check(X)
        return _array.to_host(X)

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        reg = None if self.reg is None else check_number(self.reg, "reg", strict=True)
        iteration = check_iteration(self.tol, self.max_iter, self.checkpoint)
        n, r = T.shape
        self.X_fit_, T = own_copy(X), _array.as_float64(T)
        self.intercept_ = np.average(T, axis=0, weights=weights) * self.fit_intercept
        T = T - self.intercept_
        for term in self.terms_:
            term.fit_targets(X, T, weights) if isinstance(term, _Separable) else term.fit(X, r, weights)
        self.reg_ = default_reg(self._scale(X, r, weights)) if reg is None else reg
        root = np.ones((n, 1)) if weights is None else weights[:, None] ** 0.5
        grams = {term: term.gram(X) for term in self.terms_ if _is_worth_storing(term, X, len(self.terms_))}
        products = [
            partial(_stored_product, term, grams[term]) if term in grams else term.bound(X) for term in self.terms_
        ]
        precondition = _scalar_inverse(grams, root, n * self.reg_) if len(grams) == len(self.terms_) else None

        def times(flat: np.ndarray) -> np.ndarray:
            C = root * flat.reshape(n, r)
            return (root * sum(product(C) for product in products)).reshape(-1, 1) + n * self.reg_ * flat

        result = conjugate_gradients(times, (root * T).reshape(-1, 1), iteration, precondition)
        self.dual_coef_ = root * result.solution.reshape(n, r)
        self.n_iter_, self.converged_ = max(result.n_iter, 1), result.converged

    def _scale(self, X: Array, r: int, weights: Array) -> float:
        """The mean diagonal of ``K(x, x)``: exact for separable terms, and from one row for the others."""
        scale = 0.0
        for term in self.terms_:
            if isinstance(term, _Separable):
                diagonal = np.average(term.kernel.diagonal(term.kernel.transform(X)), weights=weights)
                scale += diagonal * term.mean_gain
            else:
                scale += sum(term.apply(X[:1], X[:1], unit[None])[0] @ unit for unit in np.eye(r)) / r
        return float(scale)


def _is_worth_storing(term: MatrixKernel, X: Array, n_terms: int) -> bool:
    if not isinstance(term, _Separable):
        return False
    size = 8 * (n_terms + 1) * X.shape[0] ** 2
    # A user's function is too slow to call again in every iteration.
    return (size <= _STORED_BYTES or not np.isfinite(term.kernel.cost(X))) and fits_in_memory(size)


def _stored_product(term: _Separable, gram: np.ndarray, C: np.ndarray) -> np.ndarray:
    return multiply(gram, term.mixed(C))


def _scalar_inverse(grams: dict[Any, np.ndarray], root: np.ndarray, shift: float) -> Callable[[Array], Array] | None:
    """A preconditioner: the system's inverse if each operator were its mean eigenvalue."""

    def block(rows: slice, columns: slice) -> np.ndarray:
        return sum(term.mean_gain * gram[rows, columns] for term, gram in grams.items()) * root[rows] * root[columns].T

    gain, operators = sum(term.mean_gain for term in grams), [t.matrix_ for t in grams if t.matrix_ is not None]
    try:
        if operators:  # Along a direction far weaker than the mean, the preconditioner would only add passes.
            Cholesky(Symmetric.stored(sum(operators)), len(grams) - len(operators) - _WEAKEST_SHARE * gain)
        factor = Cholesky(Symmetric(len(root), block, root), shift, floor=1e-12)
    except NotPositiveDefiniteError:
        return None
    return lambda flat: factor.solve(flat.reshape(len(root), -1)).reshape(-1, 1)


def _term(given: Any) -> MatrixKernel:
    if isinstance(given, MatrixKernel):
        return clone(given)
    if callable(given) and not isinstance(given, Kernel):
        return MatrixFunction(given)
    kernel, operator = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    kernel = Gaussian() if kernel is None else as_kernel(kernel)
    if kernel.pairwise:
        raise IncompatibleError("OperatorKernelRidge cannot use Precomputed. Use KernelRidge(operator=...).")
    return _Separable(kernel, clone(operator, safe=False))
