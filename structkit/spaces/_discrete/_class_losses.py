"""Losses on single labels. Each encodes a class as one column, except simplex coding."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import helmert

from ..._backend._memory import require_memory
from ..._base import Array
from ..._data._labels import Alphabet, differ
from ..._saving import saves
from .._decode._kbest import least, rows_per_call
from .._decode._times import times
from .._loss import BilinearLoss, FunctionLoss
from ._costs import check_costs, cost_alphabet
from ._hierarchy import Hierarchy, labels_of, read_parents
from ._indicators import one_hot

# Up to this many grades, a product with the table of their distances beats running sums.
_FEW_GRADES = 256


@saves("_alphabet", "alphabet_")
class ClassLoss(BilinearLoss):
    """A loss that can tell the risk of every class at once."""

    _alphabet: Alphabet | None = None

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return rows_per_call(len(self.alphabet_))

    def within(self, space: Any) -> Self:
        self._alphabet = space._known_alphabet()
        return self

    def fit(self, Y: Array) -> Self:
        self.alphabet_ = self._fit_alphabet(Y)
        return self

    def _fit_alphabet(self, Y: Array) -> Alphabet:
        return self._alphabet or Alphabet.found_in(Y)

    def encode(self, Y: Array) -> Array:
        return one_hot(self.alphabet_.require(Y, "Y"), len(self.alphabet_))

    def marginals(self, G: np.ndarray) -> np.ndarray:
        """The estimated share of each class."""
        return G

    def coefficients(self, Z: Array) -> np.ndarray:
        return self.pairwise(self.alphabet_.labels, Z)

    def admits(self, Z: Array) -> np.ndarray:
        return self.alphabet_.codes(Z) >= 0

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        """The risk of each class, shape (q, classes)."""
        raise NotImplementedError

    def _finite_risks(self, G: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            risks = self.class_risks(G)
        if not np.isfinite(risks).all():
            raise ValueError("The weighted losses overflow. Scale the weights, the costs or the grades down.")
        return risks

    def decode(self, G: np.ndarray) -> Array:
        return self.alphabet_.labels[self._finite_risks(G).argmin(axis=1)]

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        best, risks = least(self._finite_risks(G), k)
        return self.alphabet_.labels[best.ravel()], risks


class ZeroOne(ClassLoss):
    """1 unless the classes are equal."""

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return differ(Y_true, Y_pred).astype(np.float64)

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        return G.sum(axis=1, keepdims=True) - G

    def decode(self, G: np.ndarray) -> Array:
        best = G.argmax(axis=1)
        # Votes that have overflowed no longer tell the winner, and the general decoder refuses them.
        return self.alphabet_.labels[best] if np.isfinite(G[np.arange(len(G)), best]).all() else super().decode(G)


@saves("codes_", "votes_")
class SimplexCoding(ZeroOne):
    """The zero-one loss, with the a classes encoded as the unit vertices of a simplex in a - 1 dimensions."""

    carries_total = True

    def fit(self, Y: Array) -> Self:
        size = len(super().fit(Y).alphabet_)
        require_memory(8.0 * size * (3 * size + len(Y)), f"Simplex coding of {size:,} classes", 'Use "zero_one".')
        basis, scale = helmert(size), np.sqrt(size / max(size - 1, 1))
        self.codes_ = np.column_stack([scale * basis.T, np.ones(size)])
        self.votes_ = np.vstack([basis / scale, np.full(size, 1 / size)])
        return self

    def encode(self, Y: Array) -> Array:
        return self.codes_[self.alphabet_.require(Y, "Y")]

    def coefficients(self, Z: Array) -> np.ndarray:
        return self.votes_ @ super().coefficients(Z)

    def marginals(self, G: np.ndarray) -> np.ndarray:
        return G @ self.votes_

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        return G[:, -1:] - G @ self.votes_

    def decode(self, G: np.ndarray) -> Array:
        return ClassLoss.decode(self, G)


@saves("table_")
class CostMatrix(ClassLoss):
    """``costs[true, predicted]``."""

    def __init__(self, costs: Any) -> None:
        self.costs = costs

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        table = check_costs(self.costs, (2,))
        alphabet = cost_alphabet(self.costs, self._alphabet, Y_true, Y_pred)
        return table[alphabet.require(Y_true, "Y_true"), alphabet.require(Y_pred, "Y_pred")]

    def fit(self, Y: Array) -> Self:
        self.table_ = check_costs(self.costs, (2,))
        return super().fit(Y)

    def _fit_alphabet(self, Y: Array) -> Alphabet:
        return cost_alphabet(self.costs, self._alphabet, Y)

    def coefficients(self, Z: Array) -> np.ndarray:
        return self.table_[:, self.alphabet_.require(Z, "candidates")]

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        return times(G, self.table_)


class ClassFunction(ClassLoss):
    """A function of two classes. It is tabulated, so it suits every regressor and decodes exactly."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return FunctionLoss(self.function)(Y_true, Y_pred)

    def fit(self, Y: Array) -> Self:
        labels = super().fit(Y).alphabet_.labels
        require_memory(16.0 * len(labels) ** 2, f"A table of {len(labels):,} classes", "Use Objects(function).")
        self.table_ = check_costs(self.coefficients(labels), (2,))
        return self

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        return times(G, self.table_)


@saves("_parents")
class TreeDistance(ClassLoss):
    """The number of edges between two classes of a hierarchy, whose roots share a parent.

    That is the number of labels that only one of the two is or descends from, which also serves with several parents.
    """

    def within(self, space: Any) -> Self:
        self._parents = None if getattr(space, "hierarchy", None) is None else read_parents(space.hierarchy)
        return super().within(space)

    def fit(self, Y: Array) -> Self:
        self._lines(Y, "Y")  # refuses a bad hierarchy now
        return super().fit(Y)

    @cached_property
    def _tree(self) -> Hierarchy:
        if self._parents is None:
            raise ValueError('The "tree" loss needs a hierarchy. Give Multiclass hierarchy={label: [its parents]}.')
        return Hierarchy(self._parents, labels_of(self._parents))

    def _lines(self, labels: Array, name: str) -> Array:
        return self._tree.ancestors[self._tree.alphabet.require(labels, name)].astype(np.float64)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return abs(self._lines(Y_true, "Y_true") - self._lines(Y_pred, "Y_pred")).sum(axis=1)

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        lines = self._lines(self.alphabet_.labels, "labels")
        below = G @ lines
        return below.sum(axis=1, keepdims=True) + (G.sum(axis=1, keepdims=True) - 2 * below) @ lines.T


class GradeDistance(ClassLoss):
    """The absolute or squared difference of grades: of their values if they are numbers, else of their positions."""

    def __init__(self, squared: bool = False) -> None:
        self.squared = squared

    def _values(self, given: np.ndarray, name: str) -> np.ndarray:
        labels = given if self._alphabet is None else self._alphabet.labels
        if labels.dtype.kind in "biuf" and given.dtype.kind in "biuf":
            return given
        if not given.size:
            return np.empty(0)
        if self._alphabet is None:
            raise _unordered(given, name)
        return self._alphabet.require(given, name)

    def within(self, space: Any) -> Self:
        super().within(space)
        if self._alphabet is not None:
            values = self._values(self._alphabet.labels, "labels")
            if len(np.unique(values[1:] > values[:-1])) > 1:
                raise ValueError(
                    f"The grades are declared in the order {values[:10].tolist()}, but numbers differ by their value. "
                    "Sort them; or, to keep this order, give them as text or recode them as 0, 1, 2, ..."
                )
        return self

    def differences(self, first: Array, second: Array) -> np.ndarray:
        """How far each of the ``first`` grades lies above the ``second``."""
        return _difference(self._values(first, "Y_true"), self._values(second, "Y_pred"))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        difference = self.differences(Y_true, Y_pred)
        return difference**2 if self.squared else np.abs(difference)

    def _fit_alphabet(self, Y: Array) -> Alphabet:
        if self._alphabet is None:
            return Alphabet.found_in(self._values(Y, "Y"))
        return Alphabet(self._alphabet.labels[self._values(self._alphabet.labels, "labels").argsort()])

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        values = self._values(self.alphabet_.labels, "labels")
        if len(values) <= _FEW_GRADES:
            return times(G, np.abs(_difference(values[:, None], values)) ** (1 + self.squared))
        gaps = _difference(values[1:], values[:-1])
        return self._from_below(G, gaps) + self._from_below(G[:, ::-1], gaps[::-1])[:, ::-1]

    def _from_below(self, G: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """What the grades before each one add to its risk. Only gaps enter, so large grades lose no digits."""
        sums = np.zeros(G.shape)
        np.cumsum(gaps * G[:, :-1].cumsum(axis=1), axis=1, out=sums[:, 1:])
        if self.squared:
            np.cumsum(gaps * (sums[:, :-1] + sums[:, 1:]), axis=1, out=sums[:, 1:])
        return sums


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """``first - second`` as floats. Integers that a float would round are subtracted as Python's own."""
    is_large = any(x.dtype.kind in "iu" and x.size and max(-int(x.min()), x.max()) > 2**53 for x in (first, second))
    return np.subtract(first, second, dtype=object if is_large else np.float64).astype(np.float64, copy=False)


def _unordered(grades: np.ndarray, name: str) -> ValueError:
    """The refusal of undeclared grades that no array of real numbers holds."""
    for row, grade in enumerate(grades):
        if grades.dtype.kind != "O" or not isinstance(grade, int | float | np.integer | np.floating):
            return ValueError(
                f"{name} row {row} has {grades.item(row)!r}, which is not a number, so the order of the grades is "
                "unknown. List them from lowest to highest with labels=."
            )
    row = int(np.abs(grades).argmax())
    return ValueError(
        f"{name} row {row} has {grades[row]!r}, which is too large to share a type of number with the other grades. "
        "Give them all as floats, or list them from lowest to highest with labels=."
    )
