"""Outputs with several parts, each from its own space."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._base import Array
from .._batches import object_array
from .._validation import check_matrix
from ._base import Space
from ._classes import ordered_categories
from ._form import FrameForm, columns_of, frame_library, in_column_order
from ._kbest import best_sums
from ._loss import Decoded, Loss, flagged
from ._topk import Ranked, per_query, ranked

__all__ = ["Product"]


class Product(Space):
    """Outputs with one part per space. The loss is the weighted sum of the parts' losses.

    One regressor fits the encodings of all parts side by side, and each part is decoded by its own space, so the
    result is exact wherever theirs are. To tie the parts together, wrap the product in `Restricted`.

    Give one tuple per row, or a table with one column per space; predictions come back alike, tuples in a 1-D object
    array. A tuple ``(Y1, Y2)`` with one whole batch per space works too, though not in scikit-learn's splitters.

    Parameters
    ----------
    spaces : list of Space
        The space of each part.
    weights : array-like of shape (len(spaces),), optional
        The factor of each part's loss, 1 by default. None may be negative.

    Examples
    --------
    >>> from structkit.spaces import Multiclass, Ordinal, Product
    >>> space = Product([Multiclass(), Ordinal()], weights=[2.0, 1.0])
    >>> space.aggregate([("red", 3), ("red", 7), ("white", 6)], [[0.3, 0.3, 0.4]]).tolist()
    [('red', 6)]
    >>> space.evaluate([("red", 3)], [("white", 6)])
    array([5.])
    """

    loss_: "ProductLoss"

    def __init__(self, spaces: Sequence[Space], weights: Any = None) -> None:
        self.spaces = spaces
        self.weights = weights

    def make_loss(self) -> "ProductLoss":
        spaces = self.spaces
        if not isinstance(spaces, list | tuple) or not spaces or not all(isinstance(part, Space) for part in spaces):
            raise ValueError(f"spaces must be a list of one or more space objects; got {spaces!r}.")
        weights = np.ones(len(spaces)) if self.weights is None else check_matrix(self.weights, "weights", ndim=0)
        if weights.shape != (len(spaces),) or weights.min() < 0 or not weights.any():
            raise ValueError(
                f"weights must hold {len(spaces)} numbers, one per space, none negative and not all zero; "
                f"got {self.weights!r}."
            )
        return ProductLoss(self.loss_.spaces if hasattr(self, "loss_") else list(spaces), weights.copy())

    def with_labels_of(self, Y: Any) -> Self:
        batch = self.check(Y)
        parts = zip(self._ordered_spaces(Y), _parts(batch), strict=True)
        return type(self)([space.with_labels_of(part) for space, part in parts], self.weights)

    def by_rows(self, Y: Any) -> Any:
        return self._tuples(Y, "Y")

    def check(self, Y: Any, name: str = "Y") -> Array:
        batch = self._tuples(Y, name)
        for position, (space, part) in enumerate(zip(self.spaces, _parts(batch), strict=False)):
            with _in_part(position):
                space.check(part, name)
        return batch

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch = self._tuples(self._aligned(Z, self._frame, self._part_frames, name), name)
        parts = []
        for position, (space, part) in enumerate(zip(self.loss_.spaces, _parts(batch), strict=True)):
            with _in_part(position):
                parts.append(space.restore(space.check_candidates(part, name)))
        return _zipped(parts)

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        Y_pred = self._aligned(Y_pred, *self._frames(Y_true), "Y_pred")
        return self._tuples(Y_true, "Y_true"), self._tuples(Y_pred, "Y_pred")

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        space = self
        if not hasattr(self, "loss_"):
            space = type(self)(self._ordered_spaces(Y_true), self.weights)
        if self._is_table(Y_true) and self._is_table(Y_pred) and len(Y_true) == len(Y_pred):
            return space.make_loss().by_parts(Y_true.T, Y_pred.T)
        return Space.evaluate(space, Y_true, Y_pred)

    def restore(self, Z: Array) -> Any:
        if self._form == "batches":
            parts = zip(self._part_frames, _parts(Z), strict=True)
            return tuple(_batch(part) if frame is None else frame.build(np.array(part)) for frame, part in parts)
        if self._form == "tuples":
            return Z
        table = object_array(chain.from_iterable(Z)).reshape(len(Z), -1)
        if self._frame is not None:
            return self._frame.build(table)
        return table if self._form == "objects" else np.array(table.tolist())

    def _ordered_spaces(self, Y: Any) -> list[Space]:
        """The spaces, with the order of any categorical column of ``Y`` declared, since tuples cannot hold it."""
        self.make_loss()  # refuses bad parameters
        spaces = list(self.spaces)
        columns = [Y[name] for name in Y.columns] if frame_library(Y) else Y if self._holds_batches(Y) else []
        if len(columns) != len(spaces):
            return spaces
        parts = zip(spaces, columns, strict=True)
        return [space.with_labels_of(column) if ordered_categories(column) else space for space, column in parts]

    def _is_table(self, Y: Any) -> bool:
        """Whether ``Y`` is an array of numbers whose columns are the parts."""
        return type(Y) is np.ndarray and Y.dtype.kind in "fiu" and Y.shape[1:] == (len(self.spaces),) and Y.size > 0

    def _holds_batches(self, Y: Any) -> bool:
        """Whether ``Y`` is one batch per space. Two rows of two parts are rows, unless they come in a tuple."""
        count = len(self.spaces)
        if not isinstance(Y, list | tuple) or len(Y) != count:
            return False
        lengths = set(map(_length, Y))
        if isinstance(Y, tuple) and not all(isinstance(part, tuple) for part in Y):
            return None not in lengths
        return None not in lengths and count not in lengths

    def _frames(self, Y: Any) -> tuple[FrameForm | None, list[FrameForm | None]]:
        """The form of ``Y`` if it is a frame, and that of each of its batches if it has any."""
        parts = Y if self._holds_batches(Y) else []
        whole, *forms = (FrameForm(part) if frame_library(part) else None for part in (Y, *parts))
        return whole, forms

    def _aligned(self, Y: Any, whole: FrameForm | None, forms: list[FrameForm | None], name: str) -> Any:
        """``Y`` with the columns of its frames in the order of these forms."""
        if forms and self._holds_batches(Y):
            return tuple(in_column_order(part, columns_of(form), name) for part, form in zip(Y, forms, strict=True))
        return in_column_order(Y, columns_of(whole), name)

    def _tuples(self, Y: Any, name: str) -> Array:
        count = len(self.make_loss().spaces)
        if self._holds_batches(Y):
            if len(set(lengths := list(map(_length, Y)))) > 1:
                raise ValueError(f"The parts of {name} have {lengths} rows. Give each the same number.")
            return _zipped(Y)
        if self._is_table(Y):
            return object_array(zip(*Y.T, strict=True))
        if _length(Y) is None:
            raise ValueError(f"{name} must be a list with one tuple per row; got {type(Y).__name__}.")
        rows = _rows(Y)
        for position, row in enumerate(rows):
            if _length(row) != count:
                raise ValueError(f"{name} row {position} is {row!r}. Give a tuple of {count} parts, one per space.")
        return object_array(map(tuple, rows))

    def _fit_targets(self, Y: Any, batch: Array, sample_weight: np.ndarray | None) -> Array:
        self._frame, self._part_frames = self._frames(Y)
        self._form = "batches" if self._part_frames else "tuples"
        if getattr(Y, "ndim", 1) == 2 or self._frame is not None:
            self._form = "objects" if self._frame is not None or Y.dtype == object else "table"
        self.loss_.spaces = self._ordered_spaces(Y)
        return self.loss_.fit_parts(batch, sample_weight)

    def _literal_twin(self) -> Self:
        return type(self)([space._literal_twin() for space in self.make_loss().spaces], self.weights)

    def _own_decoder(self, held_out: np.ndarray | None) -> Callable[[np.ndarray, slice], Decoded]:
        return lambda G, span: flagged(self.loss_.decode(G, None if held_out is None else held_out[span]))

    def _by_query(self, found: Ranked) -> tuple[Any, np.ndarray]:
        return per_query(found.outputs if self._form == "batches" else self.restore(found.outputs), found, False)

    def _own_ranker(self, k: int) -> Callable[[np.ndarray, slice], Ranked]:
        return lambda G, span: ranked(*self.loss_.kbest(G, k))


class ProductLoss(Loss):
    """The weighted sum of the parts' losses, on batches of tuples. The spaces of the parts do the work."""

    _explicit = False

    def __init__(self, spaces: list[Space], weights: np.ndarray) -> None:
        self.spaces = spaces
        self.weights = weights

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return self.by_parts(_parts(Y_true), _parts(Y_pred))

    def by_parts(self, true: Any, predicted: Any) -> Array:
        """The loss, from one batch per space."""
        total: Array = 0.0
        for position, pair in enumerate(zip(true, predicted, strict=True)):
            with _in_part(position):
                total += self.weights[position] * self.spaces[position].evaluate(*pair)
        return total

    @property
    def anchored(self) -> bool:
        return any(space.make_loss().anchored for space in self.spaces)

    def explicit(self) -> Self:
        self._explicit = True
        return self

    def fit(self, Y: Array) -> Self:
        return self

    def fit_parts(self, Y: Array, sample_weight: np.ndarray | None) -> Array:
        """Fit a copy of each space, and return their targets side by side."""
        self.spaces, targets = [space._unfitted_twin() for space in self.spaces], []
        for position, (space, part) in enumerate(zip(self.spaces, _parts(Y), strict=True)):
            with _in_part(position):
                targets.append(space.fit_encode(part, sample_weight, explicit=self._explicit))
        return _side_by_side(targets)

    def encode(self, Y: Array) -> Array:
        return _side_by_side([space.encode(part) for space, part in zip(self.spaces, _parts(Y), strict=True)])

    def _split(self, G: np.ndarray) -> list[np.ndarray]:
        return np.split(G, np.cumsum([space.n_columns_ for space in self.spaces])[:-1], axis=1)

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        searches = [space._search(part) for space, part in zip(self.spaces, _parts(Z), strict=True)]

        def score(G: np.ndarray) -> Array:
            terms = zip(self.weights, searches, self._split(G), strict=True)
            return sum(weight * search.risk(np.ascontiguousarray(part)) for weight, search, part in terms)

        return score

    def decode(self, G: np.ndarray, held_out: np.ndarray | None = None) -> Decoded:
        pairs = zip(self.spaces, self._split(G), strict=True)
        parts, infos = zip(*(s.decode(part, held_out=held_out, return_info=True) for s, part in pairs), strict=True)
        return Decoded(_zipped(parts), *np.all(infos, axis=0))

    def kbest(self, G: np.ndarray, k: int) -> tuple[Decoded, np.ndarray]:
        pairs = zip(self.spaces, self._split(G), strict=True)
        lists, risks, infos = zip(*(space.topk(part, k, return_info=True) for space, part in pairs), strict=True)
        options, totals = best_sums([weight * part for weight, part in zip(self.weights, risks, strict=True)], k)
        outputs: list[tuple[Any, ...]] = []
        for choices, *listed in zip(options.tolist(), *lists, strict=True):
            parts = list(map(_rows, listed))
            outputs.extend(tuple(part[at] for part, at in zip(parts, choice, strict=True)) for choice in choices)
        return Decoded(object_array(outputs), *np.all(infos, axis=0)), totals


@contextmanager
def _in_part(position: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.args = (f"In part {position} of the Product: {error}",)
        raise


def _length(item: Any) -> int | None:
    """The number of rows of something that has ordered rows."""
    if shape := getattr(item, "shape", None):
        return shape[0]
    return len(item) if isinstance(item, list | tuple) else None


def _rows(batch: Any) -> list[Any]:
    """The single outputs of a batch as a user holds it."""
    if sparse.issparse(batch):
        matrix = sparse.csr_array(batch)
        return [matrix[row : row + 1] for row in range(matrix.shape[0])]
    if library := frame_library(batch):
        return list(batch.itertuples(index=False, name=None)) if library == "pandas" else batch.rows()
    return batch.tolist() if isinstance(batch, np.ndarray) and batch.ndim == 1 else list(batch)


def _zipped(parts: Sequence[Any]) -> np.ndarray:
    return object_array(zip(*map(_rows, parts), strict=True))


def _parts(batch: np.ndarray) -> list[Any]:
    """One list of outputs per space. Sparse rows are stacked."""
    columns = zip(*batch, strict=True)
    return [
        sparse.vstack([row.reshape(1, -1) for row in part], format="csr") if sparse.issparse(part[0]) else list(part)
        for part in columns
    ]


def _batch(outputs: Any) -> Array:
    """A list of outputs as an array, if they are scalars of one type or arrays of one shape."""
    if sparse.issparse(outputs):
        return outputs
    kinds = {(type(output), getattr(output, "shape", ())) for output in outputs}
    is_regular = len(kinds) == 1 and (isinstance(outputs[0], np.ndarray) or np.isscalar(outputs[0]))
    return np.array(outputs) if is_regular else object_array(outputs)


def _side_by_side(targets: list[Array]) -> Array:
    if any(map(sparse.issparse, targets)):
        return sparse.hstack(list(map(sparse.csr_array, targets)), format="csr")
    return np.hstack(targets)
