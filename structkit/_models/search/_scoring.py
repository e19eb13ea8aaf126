"""The held-out task loss of settings, on a subset of the training rows."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from ..._backend import _array
from ..._backend._batches import dense
from ..._base import Array
from ..._linalg import NotPositiveDefiniteError
from ...parallel import Shards
from ...regressors import Regressor, Smoother
from ...spaces import UnboundedRiskError
from .._pairing import Encoding, estimates
from .._predictor import StructuredPredictor

# At most this many rows are decoded per setting; fewer if decoding one is slow.
SCORED_ROWS = 2000
_MOST_TEST_ROWS = 20_000
_FEWEST_SCORED_ROWS = 200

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
    weights: Array
    pairwise: bool

    def take(self, rows: np.ndarray, among: np.ndarray | None = None) -> "Data":
        """These rows, in this process; for a pairwise ``X``, against the training rows ``among``."""
        X = _rows_of(self.X, rows)
        if self.pairwise:
            columns = rows if among is None else among
            X = X[:, columns] if _array.on_device(X) else _safe_indexing(X, columns, axis=1)
        return Data(X, _rows_of(self.Y, rows), _rows_of(self.weights, rows), self.pairwise)

    def subset(self, rows: np.ndarray) -> "Data":
        """These rows, left in their shards if they are in any."""
        if not isinstance(self.X, Shards):
            return self.take(rows)
        X, Y, weights = (None if part is None else part.subset(np.unique(rows)) for part in self[:3])
        return Data(X, Y, weights, self.pairwise)


def _rows_of(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, Shards) or _array.on_device(values):
        return values[rows]
    return None if values is None else _safe_indexing(values, rows)


class _Part(NamedTuple):
    """One fit, and the held-out rows that it is scored on."""

    encoding: Encoding
    estimate: Callable[[Any], Array]
    test: Data
    #: For leave-one-out, the rows' positions in the fit, and their encoded outputs.
    held_out: np.ndarray | None = None
    targets: Array = None


class Stage:
    """Scores settings on the data, or a sample of it: by exact leave-one-out where there is one, else by folds.

    ``sample`` holds rows of positive weight in random order, so that any first few are a fair sample. The stage
    trains on all of ``data``, whose ``n_rows`` rows of positive weight include them, unless it is `restricted`.
    """

    def __init__(
        self, data: Data, n_rows: int, sample: np.ndarray, folds: Callable[[], Folds], judge: Any, prefers_loo: bool
    ) -> None:
        self.data, self.n_rows, self.sample, self.folds, self.prefers_loo = data, n_rows, sample, folds, prefers_loo
        # Settings are judged by one loss, also when they change the space's own.
        self.judge = judge
        self._encodings: dict[Any, Encoding] = {}

    def restricted(self, size: int) -> "Stage":
        """A stage on the first ``size`` rows of the sample, brought into this process."""
        rows = np.sort(self.sample[:size])

        @cache
        def folds() -> Folds:
            within = ([np.searchsorted(rows, side[np.isin(side, rows)]) for side in fold] for fold in self.folds())
            return [(train, test) for train, test in within if len(train) and len(test)]

        sample = np.searchsorted(rows, self.sample[:size])
        return Stage(self.data.take(rows), len(rows), sample, folds, self.judge, self.prefers_loo)

    def scorer(self, model: StructuredPredictor, space_key: Any = None) -> Callable[[Any], Score]:
        """A function from a value of the regressor's path parameter to the model's score.

        Models with one ``space_key`` have equal spaces, and share their encodings.
        """
        try:
            if self._leaves_one_out(model.regressor):
                parts = [self._leave_one_out(model, space_key)]
            else:
                parts = [self._fold(model, space_key, number, *fold) for number, fold in enumerate(self.folds())]
                if not parts:
                    raise ValueError("cv gives no fold with both training and test rows of positive weight.")
        except NotPositiveDefiniteError:
            return lambda _: FAILED
        return lambda value: self._score(parts, value)

    def fewest_training_rows(self, model: StructuredPredictor) -> int:
        """The rows of positive weight in the smallest of the fits that score ``model``."""
        if self._leaves_one_out(model.regressor):
            return self.n_rows - 1
        weights = self.data.weights
        sizes = (len(train) if weights is None else np.count_nonzero(weights[train]) for train, _ in self.folds())
        return int(min(sizes, default=1))

    def _leaves_one_out(self, regressor: Any) -> bool:
        return self.prefers_loo and isinstance(regressor, Smoother) and regressor.has_leave_one_out

    def _encoding(self, model: StructuredPredictor, space_key: Any, fold: int | None, train: Data) -> Encoding:
        key = (space_key, fold, type(model.regressor), getattr(model.regressor, "shares_weights", False))
        if key not in self._encodings:
            self._encodings[key] = Encoding(model.space, model.regressor, train.Y, train.weights)
        return self._encodings[key]

    def _leave_one_out(self, model: StructuredPredictor, space_key: Any) -> _Part:
        encoding = self._encoding(model, space_key, None, self.data)
        rows = np.sort(self.sample[: _scored_rows(encoding)])
        estimate = model.regressor.leave_one_out(self.data.X, encoding.T, rows, self.data.weights)
        weights = _rows_of(self.data.weights, rows)
        return _Part(
            encoding, estimate, Data(None, _rows_of(self.data.Y, rows), weights, False), rows, encoding.T[rows]
        )

    def _fold(self, model: StructuredPredictor, space_key: Any, number: int, rows: Array, test_rows: Array) -> _Part:
        train, regressor = self.data.subset(rows), model.regressor
        encoding = self._encoding(model, space_key, number, train)
        # A fold is scored whole, as in scikit-learn, unless it is huge or decoding is slow.
        count = _scored_rows(encoding)
        most = _MOST_TEST_ROWS if count == SCORED_ROWS else -(-count // 4)
        if len(test_rows) > most:
            test_rows = np.sort(np.random.default_rng(number).choice(test_rows, most, replace=False))
        test = self.data.take(test_rows, among=rows)
        if isinstance(regressor, Regressor) and regressor.path_parameter is not None:
            return _Part(encoding, regressor.validation_path(train.X, encoding.T, test.X, train.weights), test)
        G = encoding.fit(clone(regressor), train.X, train.weights).predict(test.X)
        return _Part(encoding, lambda _: G, test)

    def _score(self, parts: list[_Part], value: Any) -> Score:
        losses, squares = [], []
        for encoding, estimate, test, held_out, targets in parts:
            try:
                G = estimates(estimate(value), encoding.adds_total)
                predicted = encoding.space.decode(G, held_out=held_out, draft=held_out is not None)
            except (NotPositiveDefiniteError, UnboundedRiskError):
                return FAILED
            losses.append(self.judge.evaluate(test.Y, predicted))
            # Another fold's outputs may have no encoding, so only leave-one-out has this tie-break.
            gap = np.zeros((len(G), 1)) if targets is None else G - dense(targets)
            squares.append(np.einsum("ij,ij->i", gap, gap))
        weights = None if self.data.weights is None else np.concatenate([part.test.weights for part in parts])
        every = np.concatenate(losses)
        mean = float(np.average(every, weights=weights))
        error = float(np.sqrt(np.average((every - mean) ** 2, weights=weights) / len(every)))
        # Rounding must not break a tie between equal losses that were added in another order.
        return Score(float(f"{mean:.13g}"), float(np.average(np.concatenate(squares), weights=weights)), error)


def _scored_rows(encoding: Encoding) -> int:
    narrow = max(_FEWEST_SCORED_ROWS, 2**24 // encoding.T.shape[1])
    return min(narrow, encoding.space.decoder_.scored_rows, SCORED_ROWS)
