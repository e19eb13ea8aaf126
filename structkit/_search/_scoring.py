"""The held-out task loss of settings, on a subset of the training rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from .. import _array
from .._base import Array
from .._batches import dense
from .._linalg import NotPositiveDefiniteError
from .._pairing import Encoding, estimates
from .._predictor import StructuredPredictor
from ..regressors import Smoother

# At most this many rows are decoded per setting; fewer if decoding one is slow.
_SCORED_ROWS = 2000
_FEWEST_SCORED_ROWS = 200
_DECODED_BLOCKS = 64
_CANDIDATE_FLOPS = 8e9

Folds = list[tuple[np.ndarray, np.ndarray]]


class Score(NamedTuple):
    """Scores compare by task loss, and then by the encoding's squared error, which guides a search off a plateau."""

    loss: float
    squared_error: float
    #: The standard error of ``loss``.
    error: float = np.nan


FAILED = Score(np.inf, np.inf)


class Data(NamedTuple):
    """Training data that can be cut by rows. ``pairwise`` says that the columns of ``X`` are samples too."""

    X: Any
    Y: Any
    weights: np.ndarray | None
    pairwise: bool

    def take(self, rows: np.ndarray, among: np.ndarray | None = None) -> "Data":
        """These rows; for a pairwise ``X``, against the training rows ``among``."""
        X = self.X[rows] if _array.on_device(self.X) else _safe_indexing(self.X, rows)
        if self.pairwise:
            columns = rows if among is None else among
            X = X[:, columns] if _array.on_device(X) else _safe_indexing(X, columns, axis=1)
        weights = None if self.weights is None else self.weights[rows]
        return Data(X, _safe_indexing(self.Y, rows), weights, self.pairwise)


class _Part(NamedTuple):
    """One fit, and the held-out rows that it is scored on."""

    encoding: Encoding
    estimate: Callable[[Any], Array]
    test: Data
    #: For leave-one-out, the rows' positions in the fit.
    held_out: np.ndarray | None


class Stage:
    """Scores settings on some rows: by exact leave-one-out where the regressor has it, else by folds.

    ``rows`` are in random order, so that any first few are a sample. ``folds`` index all the data.
    """

    def __init__(self, data: Data, rows: np.ndarray, folds: Callable[[], Folds], space: Any, prefers_loo: bool) -> None:
        self.data, self.rows, self.folds, self.prefers_loo = data, rows, folds, prefers_loo
        self.ordered = np.sort(rows)
        self.subset = data.take(self.ordered)
        # Settings are judged by one loss, also when they change the space's own.
        self.judge = space
        self._encodings: dict[Any, Encoding] = {}

    def scorer(self, model: StructuredPredictor, space_key: Any = None) -> Callable[[Any], Score]:
        """A function from a value of the regressor's path parameter to the model's score.

        Models with one ``space_key`` have equal spaces, and share their encodings.
        """
        regressor = model.regressor
        try:
            if self.prefers_loo and isinstance(regressor, Smoother) and regressor.has_leave_one_out:
                parts = [self._leave_one_out(model, space_key)]
            else:
                parts = [self._fold(model, space_key, number, *fold) for number, fold in enumerate(self._own_folds())]
        except NotPositiveDefiniteError:
            return lambda _: FAILED
        return lambda value: self._score(parts, value)

    def _encoding(self, model: StructuredPredictor, space_key: Any, fold: int | None, train: Data) -> Encoding:
        key = (space_key, fold, type(model.regressor), getattr(model.regressor, "shares_weights", False))
        if key not in self._encodings:
            self._encodings[key] = Encoding(model.space, model.regressor, train.Y, train.weights)
        return self._encodings[key]

    def _leave_one_out(self, model: StructuredPredictor, space_key: Any) -> _Part:
        encoding = self._encoding(model, space_key, None, self.subset)
        rows = np.sort(self.rows[: _scored_rows(encoding)])
        positions = np.searchsorted(self.ordered, rows)
        estimate = model.regressor.leave_one_out(self.subset.X, encoding.T, positions, self.subset.weights)
        return _Part(encoding, estimate, self.data.take(rows), positions)

    def _own_folds(self) -> Folds:
        folds = [tuple(side[np.isin(side, self.rows)] for side in fold) for fold in self.folds()]
        usable = [(train, test) for train, test in folds if len(train) and len(test)]
        if not usable:
            raise ValueError("cv gives no fold with both training and test rows of positive weight.")
        return usable

    def _fold(self, model: StructuredPredictor, space_key: Any, number: int, rows: Array, test_rows: Array) -> _Part:
        train, regressor = self.data.take(rows), model.regressor
        encoding = self._encoding(model, space_key, number, train)
        # Folds on all of the rows keep the meaning that they have in scikit-learn, unless decoding is slow.
        if (count := _scored_rows(encoding)) < _SCORED_ROWS:
            test_rows = np.intersect1d(test_rows, self.rows[:count]) if len(test_rows) > count / 5 else test_rows
        test = self.data.take(test_rows if len(test_rows) else self.rows[:1], among=rows)
        if isinstance(regressor, Smoother) and regressor.path_parameter is not None:
            return _Part(encoding, regressor.validation_path(train.X, encoding.T, test.X, train.weights), test, None)
        G = encoding.fit(clone(regressor), train.X, train.weights).predict(test.X)
        return _Part(encoding, lambda _: G, test, None)

    def _score(self, parts: list[_Part], value: Any) -> Score:
        losses, squares = [], []
        for encoding, estimate, test, held_out in parts:
            try:
                G = estimates(estimate(value), encoding.adds_total)
            except NotPositiveDefiniteError:
                return FAILED
            predicted = encoding.space.decode(G, held_out=held_out)
            losses.append(self.judge.evaluate(test.Y, predicted))
            # Another fold's outputs may have no encoding, so only leave-one-out has this tie-break.
            gap = np.zeros((len(G), 1)) if held_out is None else G - dense(encoding.T[held_out])
            squares.append(np.einsum("ij,ij->i", gap, gap))
        weights = None if self.data.weights is None else np.concatenate([part.test.weights for part in parts])
        every = np.concatenate(losses)
        mean = float(np.average(every, weights=weights))
        error = float(np.sqrt(np.average((every - mean) ** 2, weights=weights) / len(every)))
        # Rounding must not break a tie between equal losses that were added in another order.
        return Score(float(f"{mean:.13g}"), float(np.average(np.concatenate(squares), weights=weights)), error)


def _scored_rows(encoding: Encoding) -> int:
    loss, r = encoding.space.loss_, encoding.T.shape[1]
    affordable = min(_DECODED_BLOCKS * loss.decode_block, _CANDIDATE_FLOPS / r**2 if not loss.decodes else np.inf)
    return int(np.clip(min(affordable, 2**24 / r), min(_FEWEST_SCORED_ROWS, affordable), _SCORED_ROWS))
