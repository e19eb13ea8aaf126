"""Losses on single labels. Each encodes a class as one column, except simplex coding."""

from typing import Any, Self

import numpy as np
from scipy.linalg import helmert

from .._base import Array
from .._memory import require_memory
from ._alphabet import Alphabet, differ
from ._costs import check_costs, cost_alphabet
from ._kbest import smallest
from ._loss import BilinearLoss, FunctionLoss, indicator_targets

# Past this many grades, running sums beat a product with the table of distances.
_TABULATED_GRADES = 128


class ClassLoss(BilinearLoss):
    """A loss that can tell the risk of every class at once."""

    _alphabet: Alphabet | None = None

    def within(self, space: Any) -> Self:
        self._alphabet = space._known_alphabet()
        return self

    def fit(self, Y: Array) -> Self:
        self.alphabet_ = self._alphabet or Alphabet.found_in(Y)
        return self

    def encode(self, Y: Array) -> Array:
        return indicator_targets([(np.arange(len(Y)), self.alphabet_.require(Y, "Y"))], (len(Y), len(self.alphabet_)))

    def coefficients(self, Z: Array) -> np.ndarray:
        return self.pairwise(self.alphabet_.labels, Z)

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        """The risk of each class, shape (q, classes)."""
        raise NotImplementedError

    def decode(self, G: np.ndarray) -> Array:
        return self.alphabet_.labels[self.class_risks(G).argmin(axis=1)]

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        risks = self.class_risks(G)
        best = smallest(risks, k)
        return self.alphabet_.labels[best.ravel()], np.take_along_axis(risks, best, 1)


class ZeroOne(ClassLoss):
    """1 unless the classes are equal."""

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return differ(Y_true, Y_pred).astype(np.float64)

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        return G.sum(axis=1, keepdims=True) - G

    def decode(self, G: np.ndarray) -> Array:
        return self.alphabet_.labels[G.argmax(axis=1)]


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

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        return G[:, -1:] - G @ self.votes_

    def decode(self, G: np.ndarray) -> Array:
        return super().decode(G @ self.votes_)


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
        self.alphabet_ = cost_alphabet(self.costs, self._alphabet, Y)
        return self

    def coefficients(self, Z: Array) -> np.ndarray:
        return self.table_[:, self.alphabet_.require(Z, "candidates")]

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        return G @ self.table_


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
        return G @ self.table_


class GradeDistance(ClassLoss):
    """The absolute or squared difference of grades: of their values if they are numbers, else of their positions."""

    def __init__(self, squared: bool = False) -> None:
        self.squared = squared

    def _values(self, grades: np.ndarray, name: str) -> np.ndarray:
        labels = grades if self._alphabet is None else self._alphabet.labels
        if {labels.dtype.kind, grades.dtype.kind} <= set("biuf"):
            return grades.astype(np.float64)
        if self._alphabet is None:
            row = next((row for row, grade in enumerate(grades) if not isinstance(grade, int | float | np.number)), 0)
            raise ValueError(
                f"{name} row {row} has {grades.item(row)!r}, which is not a number, so the order of the grades is "
                "unknown. List them from lowest to highest with labels=."
            )
        return self._alphabet.require(grades, name).astype(np.float64)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        distance = np.abs(self._values(Y_true, "Y_true") - self._values(Y_pred, "Y_pred"))
        return distance**2 if self.squared else distance

    def fit(self, Y: Array) -> Self:
        self._values(Y, "Y")
        labels = super().fit(Y).alphabet_.labels
        values = self._values(labels, "labels")
        order = np.argsort(values)
        # Grades such as years would lose digits when squared.
        self.alphabet_, self.values_ = Alphabet(labels[order]), values[order] - values[order[len(order) // 2]]
        return self

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        values = self.values_
        if len(values) <= _TABULATED_GRADES:
            return G @ np.abs(values[:, None] - values) ** (1 + self.squared)
        if self.squared:
            return G @ values[:, None] ** [0, 1, 2] @ np.stack([values**2, -2 * values, np.ones_like(values)])
        mass, moment = G.cumsum(axis=1), (G * values).cumsum(axis=1)
        return values * (2 * mass - mass[:, -1:]) + (moment[:, -1:] - 2 * moment)
