"""Losses on single labels. Each encodes a class as one column, except simplex coding."""

from typing import Any, Self

import numpy as np
from scipy.linalg import helmert

from ..._backend._memory import require_memory
from ..._base import Array
from ..._data._labels import Alphabet, differ
from ..._decoders import grades
from .._decode._kbest import least, rows_per_call
from .._decode._times import times
from .._loss import BilinearLoss, FunctionLoss
from ._costs import check_costs, cost_alphabet
from ._indicators import one_hot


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

    def coefficients(self, Z: Array) -> np.ndarray:
        return self.pairwise(self.alphabet_.labels, Z)

    def admits(self, Z: Array) -> np.ndarray:
        return self.alphabet_.codes(Z) >= 0

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        """The risk of each class, shape (q, classes)."""
        raise NotImplementedError

    def decode(self, G: np.ndarray) -> Array:
        return self.alphabet_.labels[self.class_risks(G).argmin(axis=1)]

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        best, risks = least(self.class_risks(G), k)
        return self.alphabet_.labels[best.ravel()], risks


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


class GradeDistance(ClassLoss):
    """The absolute or squared difference of grades: of their values if they are numbers, else of their positions."""

    def __init__(self, squared: bool = False) -> None:
        self.squared = squared

    def _values(self, given: np.ndarray, name: str) -> np.ndarray:
        labels = given if self._alphabet is None else self._alphabet.labels
        if (labels.dtype.kind in "biuf" and given.dtype.kind in "biuf") or not given.size:
            return given.astype(np.float64)
        if self._alphabet is None:
            raise _unordered(given, name)
        return self._alphabet.require(given, name).astype(np.float64)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        distance = self._values(Y_true, "Y_true")
        distance -= self._values(Y_pred, "Y_pred")
        return (np.square if self.squared else np.abs)(distance, out=distance)

    def fit(self, Y: Array) -> Self:
        self.values_ = self._values(super().fit(Y).alphabet_.labels, "labels")
        return self

    def _fit_alphabet(self, Y: Array) -> Alphabet:
        if self._alphabet is None:
            self._values(Y, "Y")
            return Alphabet.found_in(Y)
        return Alphabet(self._alphabet.labels[self._values(self._alphabet.labels, "labels").argsort()])

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        risks = np.empty((len(G), len(self.values_)))
        self._best(G, risks)
        return risks

    def decode(self, G: np.ndarray) -> Array:
        return self.alphabet_.labels[self._best(G)]

    def _best(self, G: np.ndarray, risks: np.ndarray | None = None) -> np.ndarray:
        best = np.empty(len(G), np.int64)
        if not grades.best_grades(np.ascontiguousarray(G, np.float64), self.values_, self.squared, best, risks):
            raise ValueError("The weighted distances between grades overflow. Scale the grades or the weights down.")
        return best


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
