"""Spaces whose output is one label: unordered classes and ordered grades."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from ..._base import Array
from ..._data._frames import column_names, ordered_categories
from ..._data._labels import Alphabet, label_array
from ..._saving import saves
from .._loss import FunctionLoss, Loss
from .._space import Space
from ._class_losses import ClassFunction, ClassLoss, CostMatrix, GradeDistance, SimplexCoding, TreeDistance, ZeroOne
from ._costs import is_cost_table, known_alphabet
from ._hierarchy import Hierarchy, labels_of
from ._measures import Kappa
from ._probabilities import LabelSpace, check_probabilities

__all__ = ["Multiclass", "Ordinal"]


@saves("classes_")
class _Classes(LabelSpace):
    estimator_type = "classifier"
    labels: Any

    def check(self, Y: Any, name: str = "Y") -> Array:
        batch = label_array(Y, name)
        if self.labels is not None:
            Alphabet.declared(self.labels).require(batch, name)
        return batch

    def make_loss(self) -> Loss:
        if is_cost_table(self.loss):
            return CostMatrix(self.loss).within(self)
        loss = super().make_loss()
        return ClassFunction(self.loss).within(self) if type(loss) is FunctionLoss else loss

    def with_labels_of(self, Y: Any) -> Self:
        if self.labels is not None or not is_cost_table(self.loss):
            return self
        return clone(self).set_params(labels=clone(self).fit(Y).classes_)

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        T = super()._fit(Y, sample_weight, explicit)
        alphabet = getattr(self.loss_, "alphabet_", None) or self._known_alphabet() or Alphabet.found_in(self.check(Y))
        self.classes_ = alphabet.labels
        return T

    def _known_alphabet(self) -> Alphabet | None:
        return known_alphabet(self)

    @property
    def alphabet_(self) -> Alphabet:
        return Alphabet(self.classes_)

    def indicators(self, batch: Array) -> Array:
        return self.alphabet_.codes(batch)[:, None] == np.arange(len(self.classes_))

    def scores(self, G: np.ndarray) -> np.ndarray:
        """Minus the risk of each class; with two classes, how much less the second risks than the first."""
        risks = self.loss_.class_risks(G) if isinstance(self.loss_, ClassLoss) else -super().scores(G)
        return risks[:, 0] - risks[:, 1] if len(self.classes_) == 2 else -risks

    def decide(self, P: Any) -> Any:
        """The class of least expected loss for each row of anyone's probabilities, shape (q, classes). Needs no fit.

        The columns are the classes that name a frame's, else the fitted ``classes_``, else ``labels``, else 0, 1, ...
        """
        table = check_probabilities(P)
        names: Any = column_names(P)
        known = self.alphabet_ if hasattr(self, "classes_") else self._known_alphabet()
        if names is None or (known and names == list(range(len(names))) and known.codes(np.array(names)).min() < 0):
            names = np.arange(table.shape[1]) if known is None else known.labels
        if len(names) != table.shape[1]:
            raise ValueError(
                f"P has {table.shape[1]} columns, but there are {len(names)} classes. Give one per class, or a data "
                "frame whose columns are named for them."
            )
        twin = clone(self).set_params(labels=known.labels if known and self.labels is None else self.labels)
        G = np.ascontiguousarray(table @ twin.fit_encode(names))
        if getattr(twin.loss_, "learns", False):
            twin.loss_.learn(G, G, np.ones(len(G)), lambda: None, draft=False)
        return twin.decode(G)


class Multiclass(_Classes):
    """One class per row, of any hashable type. Decoding is exact for signed weights.

    Parameters
    ----------
    loss : {"zero_one", "simplex", "tree"}, array-like of shape (a, a), Loss or callable, default="zero_one"
        ``"zero_one"`` costs 1 for a wrong class and encodes one column per class. ``"simplex"`` is the same loss
        with the classes encoded as the vertices of a simplex; under a linear smoother both predict alike. A cost
        matrix is indexed ``[true, predicted]``. A function is called once on each pair of classes. ``"tree"`` is the
        number of edges between two classes of the hierarchy, whose roots share a parent. With several parents it
        counts the labels that only one of the two is or descends from.
    labels : sequence, optional
        All possible classes, in the order of the cost matrix. By default those that occur, or all of the hierarchy,
        sorted.
    hierarchy : dict, optional
        ``{class: [its parents]}``. A parent can be predicted too, unless ``labels`` leaves it out.

    Attributes
    ----------
    classes_ : ndarray of shape (a,)
        The classes that can be predicted.

    Examples
    --------
    >>> from structkit.spaces import Multiclass
    >>> space = Multiclass([[0, 1], [5, 0]], labels=["healthy", "ill"])
    >>> space.aggregate(["healthy", "ill"], [[0.7, 0.3], [0.9, 0.1]]).tolist()
    ['ill', 'healthy']
    """

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {
        "zero_one": ZeroOne,
        "simplex": SimplexCoding,
        "tree": TreeDistance,
    }
    hierarchy: Any = None

    def __init__(self, loss: Any = "zero_one", *, labels: Any = None, hierarchy: Any = None) -> None:
        self.loss = loss
        self.labels = labels
        self.hierarchy = hierarchy

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        if self.hierarchy is not None:
            named = Hierarchy(self.hierarchy, labels_of(self.hierarchy)).alphabet
            for name, labels in ("Y", self.check(Y)), ("labels", self._known_alphabet().labels):
                for row in np.flatnonzero(named.codes(labels) < 0)[:1]:
                    raise ValueError(f"{name} row {row} has {labels.item(row)!r}, which hierarchy lacks. Add it there.")
        return super()._fit(Y, sample_weight, explicit)

    def _known_alphabet(self) -> Any:
        return super()._known_alphabet() or (None if self.hierarchy is None else labels_of(self.hierarchy))


@saves("_categories")
class Ordinal(_Classes):
    """One ordered grade per row. Decoding is exact for signed weights, in O(a) per query for a grades.

    Parameters
    ----------
    loss : {"absolute", "squared", "kappa"}, array-like of shape (a, a), Loss or callable, default="absolute"
        The absolute or squared difference of the grades: of their values if they are numbers, else of their
        positions in ``labels``. A cost matrix is indexed ``[true, predicted]``. ``"kappa"`` is one minus the
        quadratic weighted kappa of all the rows that are scored.
    labels : sequence, optional
        All possible grades, lowest first. By default the numbers that occur, or the categories of an ordered
        pandas categorical or a polars enum. Numbers in neither ascending nor descending order are refused.

    Attributes
    ----------
    classes_ : ndarray of shape (a,)
        The grades that can be predicted.

    Examples
    --------
    >>> from structkit.spaces import Ordinal
    >>> Ordinal(labels=["low", "medium", "high"]).evaluate(["low", "high"], ["high", "medium"])
    array([2., 1.])
    >>> Ordinal().aggregate([1, 2, 9], [[0.3, 0.3, 0.4]])
    array([2])
    """

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {
        "absolute": GradeDistance,
        "squared": partial(GradeDistance, squared=True),
        "kappa": Kappa,
    }
    _categories: list[Any] | None = None

    def __init__(self, loss: Any = "absolute", *, labels: Any = None) -> None:
        self.loss = loss
        self.labels = labels

    def check(self, Y: Any, name: str = "Y") -> Array:
        batch = super().check(Y, name)
        # Numbers may hide in an object array.
        numbers = label_array(batch.tolist(), name) if batch.dtype.kind == "O" else batch
        return numbers if numbers.dtype.kind in "biuf" else batch

    def with_labels_of(self, Y: Any) -> Self:
        if self.labels is None and (categories := ordered_categories(Y)):
            return clone(self).set_params(labels=categories)
        return super().with_labels_of(Y)

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        space = self
        if categories := ordered_categories(Y_true):
            space = copy(self)
            space._categories = categories
        return Space.evaluate(space, Y_true, Y_pred)

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        self._categories = ordered_categories(Y)
        return super()._fit(Y, sample_weight, explicit)

    def _known_alphabet(self) -> Alphabet | None:
        if self.labels is None:
            return known_alphabet(self) if self._categories is None else Alphabet.declared(self._categories)
        if isinstance(self.labels, set | frozenset) and any(isinstance(label, str) for label in self.labels):
            raise ValueError("labels is a set, which has no order. List the grades from lowest to highest.")
        return super()._known_alphabet()
