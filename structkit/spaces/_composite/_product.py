"""Outputs with several parts, each from its own space."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from ..._backend._batches import object_array
from ..._base import Array
from ..._data._form import Form
from ..._data._frames import column_names, columns_in, frame_library, in_column_order, in_memory, ordered_categories
from ..._data._validation import check_matrix
from ..._saving import saves
from .._decode._candidates import TrainingOutputs
from .._discrete._multilabel import Multilabel
from .._space import Space
from ._groups import Groups
from ._product_loss import ProductLoss, _parts, each_part, known_parts, rows_of, zipped
from ._restricted import Restricted

__all__ = ["Product"]


@saves("_form", "_part_forms")
class Product(Space):
    """Outputs with one part per space. The loss is the weighted sum of the parts' losses.

    One regressor fits the encodings of all parts side by side, and each part is decoded by its own space, so the
    result is exact wherever theirs are. To tie the parts together, wrap the product in `Restricted`.

    Give one tuple per row, or a table with one column per space; predictions come back alike, tuples in a 1-D object
    array. A tuple ``(Y1, Y2)`` with one whole batch per space works too, though not in scikit-learn's splitters.
    A missing part (None, NaN, NaT or null) is left out of the fit and of the loss, and the rest of its row counts.

    Parameters
    ----------
    spaces : list of Space, or dict
        The space of each part. A dict's key names the part's column of a data frame, or is a tuple of several.
    weights : array-like of shape (len(spaces),) or dict, optional
        The factor of each part's loss, 1 by default. None may be negative. A dict has keys of ``spaces``.

    Examples
    --------
    >>> from structkit.spaces import Multiclass, Ordinal, Product
    >>> space = Product([Multiclass(), Ordinal()], weights=[2.0, 1.0])
    >>> space.aggregate([("red", 3), ("red", 7), ("white", 6)], [[0.3, 0.3, 0.4]]).tolist()
    [('red', 6)]
    >>> space.evaluate([("red", 3)], [("white", 6)])
    array([5.])
    """

    loss_: ProductLoss
    _part_forms: list[Form]

    def __init__(self, spaces: Sequence[Space] | Mapping[Any, Space], weights: Any = None) -> None:
        self.spaces = spaces
        self.weights = weights

    def make_loss(self) -> ProductLoss:
        return ProductLoss(self.loss_.spaces if "loss_" in vars(self) else self._listed(), self._checked_weights())

    def _listed(self) -> list[Space]:
        spaces = list(self.spaces.values()) if isinstance(self.spaces, Mapping) else self.spaces
        if not isinstance(spaces, list | tuple) or not spaces or not all(isinstance(part, Space) for part in spaces):
            raise ValueError(f"spaces must be a list or dict of one or more space objects; got {self.spaces!r}.")
        parts = zip(self.spaces, spaces, strict=True)
        return [_with_columns(space, key) if isinstance(key, tuple) else space for key, space in parts]

    def _like(self, spaces: list[Space]) -> Any:
        """Other spaces for the same parts, as the parameter holds them."""
        return dict(zip(self.spaces, spaces, strict=True)) if isinstance(self.spaces, Mapping) else spaces

    @property
    def _groups(self) -> Groups | None:
        return Groups(self.spaces) if isinstance(self.spaces, Mapping) else None

    def _part_names(self, Y: Any) -> list[Any] | None:
        return list(self.spaces) if isinstance(self.spaces, Mapping) else column_names(Y)

    def _checked_weights(self) -> np.ndarray:
        count = len(self.spaces)
        if self.weights is None:
            return np.array([1.0] * count)
        is_named = hasattr(self.weights, "iloc") and self.weights.index.dtype.kind != "i"
        weights = self.weights.to_dict() if is_named and isinstance(self.spaces, Mapping) else self.weights
        if isinstance(weights, Mapping):
            if not (isinstance(self.spaces, Mapping) and set(weights) <= set(self.spaces)):
                raise ValueError(f"The keys of weights must be keys of spaces; got {list(weights)}.")
            weights = [weights.get(key, 1.0) for key in self.spaces]
        weights = check_matrix(weights, "weights", ndim=0)
        if weights.shape != (count,) or weights.min() < 0 or not weights.any():
            raise ValueError(
                f"weights must hold {count} numbers, one per space, none negative and not all zero; "
                f"got {self.weights!r}."
            )
        return weights.copy()

    def with_labels_of(self, Y: Any) -> Self:
        parts = zip(self._ordered_spaces(Y), known_parts(self._tuples(Y, "Y")), strict=True)
        return type(self)(self._like([space.with_labels_of(part) for space, part in parts]), self.weights)

    def by_rows(self, Y: Any) -> Any:
        return Y if frame_library(Y) else self._tuples(Y, "Y")

    def check(self, Y: Any, name: str = "Y") -> Array:
        batch = self._tuples(Y, name)
        each_part(lambda space, part: space.check(part, name), self._listed(), _parts(batch), names=self._part_names(Y))
        return batch

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch = self._tuples(Z, name)
        spaces, parts = self.loss_.spaces, _parts(batch)
        return zipped(
            each_part(
                lambda space, part: space.form_.build(space.restore(space.check_candidates(part, name))), spaces, parts
            )
        )

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        return self._tuples(Y_true, "Y_true"), self._tuples(Y_pred, "Y_pred", Y_true)

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        self.make_loss()
        Y_true = in_memory(Y_true)
        space = self if "loss_" in vars(self) else type(self)(self._like(self._ordered_spaces(Y_true)), self.weights)
        return Space.evaluate(space, Y_true, Y_pred)

    def restore(self, Z: Array) -> Any:
        if self._form == "batches":
            return tuple(form.build(_batch(part)) for form, part in zip(self._part_forms, _parts(Z), strict=True))
        if self._form == "tuples":
            return Z
        groups = self._groups
        table = groups.spread(Z) if groups else object_array(chain.from_iterable(Z)).reshape(len(Z), -1)
        return table if self._form == "objects" else np.array(table.tolist())

    def _ordered_spaces(self, Y: Any) -> list[Space]:
        """The spaces, with the order of any categorical column of ``Y`` declared, since tuples cannot hold it."""
        spaces = self._listed()
        columns = columns_in(Y) if frame_library(Y) else Y if self._holds_batches(Y) else []
        if self._groups and frame_library(Y):
            columns = list(map(dict(zip(column_names(Y) or (), columns, strict=True)).get, self.spaces))
        if len(columns) != len(spaces):
            return spaces
        parts = zip(spaces, columns, strict=True)
        return [space.with_labels_of(column) if ordered_categories(column) else space for space, column in parts]

    def _holds_batches(self, Y: Any) -> bool:
        """Whether ``Y`` is one batch per space. Two rows of two parts are rows, unless they come in a tuple."""
        count = len(self.spaces)
        if not isinstance(Y, list | tuple) or len(Y) != count:
            return False
        lengths = set(map(_length, Y))
        if isinstance(Y, tuple) and not all(isinstance(part, tuple) for part in Y):
            return None not in lengths
        return None not in lengths and count not in lengths

    def _by_part(self, outputs: Any) -> list[tuple[Space, Any]]:
        """Each fitted space, with its part of these outputs."""
        return list(zip(self.loss_.spaces, _parts(self._tuples(outputs, "Y")), strict=True))

    def _tuples(self, Y: Any, name: str, other: Any = None) -> Array:
        """One tuple per row. A part that is a frame is matched by name to the training one, or else to ``other``'s."""
        count = len(self.make_loss().spaces)
        if groups := self._groups:
            Y = groups.joined(Y, name)
        if self._holds_batches(Y):
            if len(set(lengths := list(map(_length, Y)))) > 1:
                raise ValueError(f"The parts of {name} have {lengths} rows. Give each the same number.")
            orders = [form.names for form in getattr(self, "_part_forms", ())]
            orders = orders or (list(map(column_names, other)) if self._holds_batches(other) else [None] * count)
            return zipped([in_column_order(part, order, name) for part, order in zip(Y, orders, strict=True)])
        if _length(Y) is None:
            raise ValueError(f"{name} must be a list with one tuple per row; got {type(Y).__name__}.")
        rows = rows_of(Y)
        for position, row in enumerate(rows):
            if _length(row) != count:
                raise ValueError(f"{name} row {position} is {row!r}. Give a tuple of {count} parts, one per space.")
        return object_array(map(tuple, rows))

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        self.loss_, self._part_forms = self.make_loss(), []
        self._form = "tuples"
        if self._holds_batches(Y):
            self._form, self._part_forms = "batches", list(map(_form_of_part, self._listed(), Y))
        elif frame_library(Y) or getattr(Y, "ndim", 1) == 2:
            self._form = "objects" if frame_library(Y) or Y.dtype == object else "table"
        batch = self._tuples(Y, "Y")
        if groups := self._groups:
            self.form_ = self.form_.read_as(groups.names)
        self._training = TrainingOutputs(batch, sample_weight)
        self.loss_.spaces, self.loss_.explicit = self._ordered_spaces(Y), explicit
        return self.loss_.fit_parts(batch, sample_weight, self._part_names(Y), self._narrow)

    def _literal_twin(self) -> Self:
        twin = super()._literal_twin()
        twin.spaces = self._like([space._literal_twin() for space in self.make_loss().spaces])
        return twin


def _with_columns(space: Space, names: tuple[Any, ...]) -> Space:
    """A part sees only tuples, so one with a hierarchy is told the names of its columns."""
    if isinstance(space, Restricted):
        inner = _with_columns(space.space, names)
        return space if inner is space.space else Restricted(inner, space.allowed)
    lacks_names = isinstance(space, Multilabel) and space.hierarchy is not None and space.labels is None
    return clone(space).set_params(labels=list(names)) if lacks_names else space


def _form_of_part(space: Space, batch: Any) -> Form:
    """Only a fit shows in which order a space reads the columns of a frame."""
    return space._literal_twin().fit(batch).form_ if frame_library(batch) else Form()


def _length(item: Any) -> int | None:
    """The number of rows of something that has ordered rows."""
    if shape := getattr(item, "shape", None):
        return shape[0]
    return len(item) if isinstance(item, list | tuple) else None


def _batch(outputs: Any) -> Array:
    """A list of outputs as an array, if they are scalars of one type or arrays of one shape."""
    if sparse.issparse(outputs):
        return outputs
    kinds = {(type(output), getattr(output, "shape", ())) for output in outputs}
    is_regular = len(kinds) == 1 and (isinstance(outputs[0], np.ndarray) or np.isscalar(outputs[0]))
    return np.array(outputs) if is_regular else object_array(outputs)
