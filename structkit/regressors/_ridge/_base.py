"""What the ridge regressors share: the penalty, the intercept, operators and filters."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..._backend import _array
from ..._base import Array, IncompatibleError, check_choice, check_number
from ..._linalg import BandForm, NotPositiveDefiniteError, Spectrum, Symmetric, multiply
from ..._saving import saves
from ...filters import Filter, as_filter
from ...operators import Operator, Penalties
from ...parallel import Shards
from .._smoother import Smoother
from ._per_target import PerTargetSolution

# The default reg, relative to the kernel's mean diagonal and the operator's largest eigenvalue.
_RELATIVE_REG = 1e-4


class Penalty(NamedTuple):
    """A ridge regressor's checked options."""

    reg: float | None
    intercept: bool
    operator: Operator | None
    filter: Filter | None

    @property
    def is_plain(self) -> bool:
        """Whether this is ordinary ridge. Otherwise an intercept only centres the targets."""
        return self.operator is None and self.filter is None


def default_reg(scale: float) -> float:
    """The penalty for a kernel of this scale."""
    return _RELATIVE_REG * (scale if scale > 0 else 1.0)


def linear_scale(variances: Array, means: Array) -> float:
    """The scale of a linear kernel, as if every feature were as small as the smallest tenth of them.

    The sum of the variances would let one feature in large units penalise all the others away.
    """
    variances = _array.to_host(variances)
    varying = np.sort(variances[variances > 1e-24 * _array.to_host(means) ** 2])
    return len(varying) * float(varying[len(varying) // 10]) if len(varying) else 1.0


class Solution(Protocol):
    """A ridge problem on given training data, in dual or in feature form."""

    reg: float
    penalty: Penalty
    intercept: Array
    #: How it was solved.
    method: str

    @property
    def scale(self) -> float:
        """The mean of ``k(x, x)``."""

    def fit(self, reg: float | None) -> None:
        """Solve for this penalty. Work that does not depend on it is kept for the next call."""

    def finish(self) -> None:
        """Let go of what only `fit` needs, and of the caller's arrays."""

    def predict(self, X: Array) -> Array: ...
    def weights(self, X: Array) -> Array: ...
    def leave_one_out(self, rows: np.ndarray) -> Callable[[float], Array]: ...


@saves("solution_", "intercept_", "reg_", "solver_")
class Ridge(Smoother):
    """Base class of the ridge regressors, which differ only in the `Solution` that they set up."""

    reg: float | None
    fit_intercept: bool
    operator: Operator | None
    filter: Any
    path_parameter = "reg"
    _runs_on_devices = True
    _allows_zero_reg: ClassVar[bool] = False
    #: Whether `Penalties` is met by plain solves, and not as other operators are.
    _splits_penalties: ClassVar[bool] = False

    @property
    def shares_weights(self) -> bool:
        return self.operator is None

    @property
    def has_leave_one_out(self) -> bool:
        return (self.operator is None or self._is_per_target) and self.filter is None

    @property
    def weighs_as_copies(self) -> bool:
        return True

    @property
    def follows_path(self) -> bool:
        return getattr(self.filter, "uses_reg", True)

    def estimate(self, queries: Array) -> Array:
        return self.solution_.predict(queries)

    def _problem(self, X: Array, T: Array, weights: Array, penalty: Penalty) -> Solution:
        raise NotImplementedError

    def _solution(self, X: Array, T: Array, weights: Array) -> Any:
        penalty = self._penalty(T.shape[1])
        if not self._is_per_target:
            return self._problem(X, T, weights, penalty)
        T = T if isinstance(T, Shards) else _array.as_float64(T)
        plain = self._problem(X, T, weights, penalty._replace(operator=None))
        return PerTargetSolution(plain, penalty.operator, _array.as_float64(T[:]))

    @property
    def _is_per_target(self) -> bool:
        return self._splits_penalties and isinstance(self.operator, Penalties)

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        solution = self._solution(X, T, weights)
        self._settle(solution, solution.penalty.reg)

    def _settle(self, solution: Any, reg: float | None) -> None:
        solution.fit(reg)
        solution.finish()
        self.solution_: Any = solution
        self.reg_, self.solver_ = solution.reg, solution.method
        self.intercept_ = solution.intercept[0] if self._vector_target else solution.intercept

    def _weights(self, queries: Array) -> Array:
        operator = self.solution_.penalty.operator
        if operator is not None and not operator.linear:
            raise IncompatibleError(
                f"Under {type(operator).__name__} a prediction is no weighted sum of training outputs, so there are "
                "no weights. Use Covariance, ConditionalCovariance or no operator."
            )
        return self.solution_.weights(queries)

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        solution = self._solution(X, T, weights)
        estimate = solution.leave_one_out(rows)
        return lambda reg: estimate(default_reg(solution.scale) if reg is None else self._checked_reg(reg) or 0.0)

    def _validation_path(self, X: Array, T: Array, weights: Array, queries: Array) -> Callable[[Any], Array]:
        solution = self._solution(X, T, weights)

        def estimate(reg: float | None) -> Array:
            solution.fit(self._checked_reg(reg))
            return solution.predict(queries)

        return estimate

    def _checked_reg(self, reg: float | None) -> float | None:
        may_be_zero = self._allows_zero_reg and self.operator is None and self.filter is None
        return None if reg is None else check_number(reg, "reg", strict=not may_be_zero)

    def _penalty(self, r: int) -> Penalty:
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        operator, chosen = self.operator, as_filter(self.filter)
        if operator is not None:
            if not isinstance(operator, Operator):
                raise ValueError(f"operator must come from structkit.operators, as Covariance(); got {operator!r}.")
            if chosen is not None:
                raise IncompatibleError("An operator and a filter cannot be combined. Drop one of them.")
            operator = self._fresh_part("operator")
            operator.check(r)
        if chosen is not None:
            chosen = chosen._unfitted_twin()
            if not chosen.uses_reg and self.reg is not None:
                raise IncompatibleError(f"{chosen!r} takes its strength from n_iter and ignores reg. Drop one.")
            chosen(np.ones(1), 1.0)  # refuses bad parameters before any work
        return Penalty(self._checked_reg(self.reg), bool(self.fit_intercept), operator, chosen)


class Directions:
    """The eigenvectors of an operator's matrix. Along each, the regression is plain ridge."""

    def __init__(self, A: Array) -> None:
        try:
            spectrum = Spectrum(Symmetric.stored(A))
        except NotPositiveDefiniteError:
            raise ValueError("The operator's matrix must be finite and positive semidefinite.") from None
        self.scales, self.vectors = spectrum.values, spectrum.vectors
        self.largest = float(self.scales[-1])

    def solve(self, form: BandForm | Spectrum, C: Array, shift: float) -> tuple[Array, Array]:
        """Coefficients before and after the operator acts on them, for right-hand sides ``C`` in ``form``'s basis."""
        along = form.unrotate(form.shrink(multiply(C, self.vectors), self.scales, shift))
        return multiply(along, self.vectors.T), multiply(along * self.scales, self.vectors.T)


def solve_filtered(spectrum: Spectrum, chosen: Filter, shift: float, B: Array) -> Array:
    """A filter's stand-in for the inverse of a matrix, times ``B``."""
    return spectrum.unrotate(_gains(spectrum, chosen, shift)[:, None] * spectrum.rotate(B))


@saves("vectors", "gains")
class Filtered:
    """`solve_filtered` for a model to keep, with the eigenvectors multiplied out since every query needs them."""

    def __init__(self, spectrum: Spectrum, chosen: Filter, shift: float) -> None:
        self.vectors, self.gains = spectrum.vectors, _gains(spectrum, chosen, shift)

    def solve(self, B: Array) -> Array:
        """``U diag(gains) U' B``."""
        return multiply(self.vectors, self.gains[:, None] * multiply(self.vectors.T, B))


def _gains(spectrum: Spectrum, chosen: Filter, shift: float) -> Array:
    gains = chosen(values := _array.to_host(spectrum.values), shift)
    if not (is_finite := np.isfinite(gains)).all():
        raise ValueError(
            f"The filter {chosen!r} returned NaN or infinity at the eigenvalue {values[is_finite.argmin()]:.3g}. "
            "It must be finite at every eigenvalue, also at 0."
        )
    return _array.to_device_of(gains, spectrum.values)


def wants_eigenbasis(n: int, r: int) -> bool:
    """Whether ``r`` band factorisations, one per direction of an operator, cost more than an eigendecomposition."""
    return r * 30_000 > n * n
