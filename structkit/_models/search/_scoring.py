"""The held-out task loss of settings, on a subset of the training rows."""

from collections.abc import Callable
from copy import copy
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ..._backend._batches import dense, take_rows
from ..._base import Array
from ..._linalg import NotPositiveDefiniteError, StalledError
from ...regressors import Regressor, Smoother
from ...spaces import UnboundedRiskError
from .._calibration import calibrate, row_losses
from .._pair import estimates
from .._pairing import Encoding
from .._predictor import StructuredPredictor
from ._sample import Data, Sample, draw

# At most this many rows are decoded per setting; fewer if decoding one is slow.
SCORED_ROWS = 2000
_MOST_TEST_ROWS = 20_000
_FEWEST_SCORED_ROWS = 200
# A decoder that affords fewer rows is slow.
_SLOW_ROWS = 300

Folds = list[tuple[np.ndarray, np.ndarray]]


class Score(NamedTuple):
    """Scores compare by task loss, and then by the encoding's squared error, which guides a search off a plateau."""

    loss: float
    squared_error: float
    #: The standard error of ``loss``.
    error: float = np.nan


FAILED = Score(np.inf, np.inf)


class HeldOut(NamedTuple):
    """Estimates of training rows, each from a fit that did not see the row's output."""

    #: Their numbers in what the user gave.
    rows: np.ndarray
    #: Shape (len(rows), r), as ``space.decode`` takes them.
    estimates: np.ndarray
    #: With which the rows stand for all rows, or None for equal ones.
    weights: np.ndarray | None
    #: Fitted to the outputs of that fit, which may lack a rare label.
    space: Any
    losses: np.ndarray


Scored = tuple[Score, list[HeldOut]]


class _Part(NamedTuple):
    """One fit, and the held-out rows that it is scored on."""

    encoding: Encoding
    estimate: Callable[[Any], Array]
    train: Data
    test: Data
    #: For leave-one-out, the rows' positions in the fit, and their encoded outputs.
    held_out: np.ndarray | None = None
    targets: Array = None


class Stage:
    """Scores settings on the data, or a sample of it: by exact leave-one-out where there is one, else by folds.

    The stage trains on all of ``data``, and ``sample`` says which rows leave-one-out scores and `restricted` keeps.
    """

    decodes = True

    def __init__(self, data: Data, n: int, sample: Sample, folds: Callable[[], Folds], judge: Any, loo: bool) -> None:
        self.data, self.sample, self.folds, self.prefers_loo = data, sample, folds, loo
        self.n_rows = n if data.weights is None else int(np.count_nonzero(data.weights))
        #: The number of equally weighted rows that would give means as precise.
        self.n_effective = n if data.weights is None else 1 / ((data.weights / data.weights.sum()) ** 2).sum()
        # Settings are judged by one loss, also when they change the space's own.
        self.judge = judge
        self._encodings: dict[Any, Encoding] = {}

    def restricted(self, size: int) -> "Stage":
        """A stage on the first ``size`` rows of the sample, brought into this process."""
        rows, weights = self.sample.first(size)

        @cache
        def folds() -> Folds:
            within = ([np.searchsorted(rows, side[np.isin(side, rows)]) for side in fold] for fold in self.folds())
            return [(train, test) for train, test in within if len(train) and len(test)]

        sample = self.sample._replace(rows=np.searchsorted(rows, self.sample.rows[:size]))
        data = self.data.take(rows)._replace(weights=weights)
        return Stage(data, len(rows), sample, folds, self.judge, self.prefers_loo)

    def scorer(self, model: StructuredPredictor, space_key: Any = None) -> Callable[[Any, dict[str, Any]], Scored]:
        """A function from a value of the regressor's path parameter, and the space's decoding parameters, to a score.

        Models with one ``space_key`` have equal spaces, and share their encodings.
        """
        is_able, most = self.leaves_one_out(model), getattr(model.regressor, "leave_one_out_rows", np.inf)
        try:
            encoding = self._encoding(model, space_key, None, self.data) if is_able and self.n_rows <= most else None
            if encoding is not None and not encoding.space.decoder_.learns_from_others:
                parts = self._leave_one_out(model, encoding)
            else:
                # Where only their number rules out leave-one-out, one fold holds out rows enough.
                folds = self.folds()[: 1 if is_able and self.n_rows > most else None]
                parts = [self._fold(model, space_key, number, *fold) for number, fold in enumerate(folds)]
                if not parts:
                    raise ValueError("cv gives no fold with both training and test rows of positive weight.")
        except NotPositiveDefiniteError:
            return lambda *_: (FAILED, [])
        # Settings of the decoder follow each other at one value, and share its estimates.
        if not self.decodes:
            return partial(_summary_error, parts[0])
        return partial(self._score, model, [part._replace(estimate=lru_cache(1)(part.estimate)) for part in parts])

    def fewest_training_rows(self, model: StructuredPredictor) -> int:
        """The rows of positive weight in the smallest of the fits that score ``model``."""
        if self.leaves_one_out(model):
            return self.n_rows - 1
        weights = self.data.weights
        sizes = (len(train) if weights is None else np.count_nonzero(weights[train]) for train, _ in self.folds())
        return int(min(sizes, default=1))

    @property
    def is_slow(self) -> bool:
        """Whether decoding is so slow that only a few settings can be judged by the task loss."""
        return self.judge.decoder_.scored_rows < _SLOW_ROWS

    def with_inputs(self, X: Any) -> "Stage":
        """A stage on the same rows, in another form."""
        twin = copy(self)
        twin.data = self.data._replace(X=X)
        return twin

    def without_decoding(self) -> "Stage":
        """A stage whose leave-one-out loss is the squared error of `Encoding.summary`, and no task loss."""
        twin = copy(self)
        twin.decodes = False
        return twin

    def leaves_one_out(self, model: StructuredPredictor) -> bool:
        """Whether ``model`` is scored by leave-one-out, and not on folds."""
        return self.prefers_loo and isinstance(model.regressor, Smoother) and model.regressor.has_leave_one_out

    def _encoding(self, model: StructuredPredictor, space_key: Any, fold: int | None, train: Data) -> Encoding:
        key = (space_key, fold, type(model.regressor), getattr(model.regressor, "shares_weights", False))
        if key not in self._encodings:
            self._encodings[key] = Encoding(model.space, model.regressor, train.Y, train.fit_weights)
        return self._encodings[key]

    def _leave_one_out(self, model: StructuredPredictor, encoding: Encoding) -> list[_Part]:
        return [
            self._left_out(model, encoding, *self.sample.first(_scored_rows(encoding) if self.decodes else SCORED_ROWS))
        ]

    def _left_out(self, model: StructuredPredictor, encoding: Encoding, rows: np.ndarray, weights: Any) -> _Part:
        data = self.data
        estimate = encoding.adapted(model.regressor).leave_one_out(data.X, encoding.T, rows, data.fit_weights)
        test = Data(None, take_rows(data.Y, rows), weights, numbers=data.numbered(rows))
        return _Part(encoding, estimate, data, test, rows, encoding.T[rows])

    def _fold(self, model: StructuredPredictor, space_key: Any, number: int, rows: Array, test_rows: Array) -> _Part:
        train, regressor = self.data.subset(rows), model.regressor
        encoding = self._encoding(model, space_key, number, train)
        # A fold is scored whole, as in scikit-learn, unless it is huge or decoding is slow.
        count = _scored_rows(encoding)
        most = _MOST_TEST_ROWS if count == SCORED_ROWS else -(-count // 4)
        sample = draw(len(test_rows), take_rows(self.data.weights, test_rows), most, np.random.RandomState(number))
        scored, weights = sample.first(most)
        test = self.data.take(test_rows[scored], among=rows)._replace(weights=weights)
        if isinstance(regressor, Regressor) and regressor.path_parameter is not None:
            path = encoding.adapted(regressor).validation_path(train.X, encoding.T, test.X, train.fit_weights)
            return _Part(encoding, path, train._replace(X=None), test._replace(X=None))
        G = encoding.fit(clone(regressor), train.X, train.fit_weights).predict(test.X)
        return _Part(encoding, lambda _: G, train._replace(X=None), test._replace(X=None))

    def _score(self, model: StructuredPredictor, parts: list[_Part], value: Any, decoding: dict[str, Any]) -> Scored:
        losses, squares, found = [], [], []
        for encoding, estimate, train, test, held_out, targets in parts:
            space = encoding.space
            if decoding:
                space = clone(model).set_params(**decoding).space
                space = Encoding(space, model.regressor, train.Y, train.fit_weights).space
            try:
                G = estimates(estimate(value), encoding.adds_total)
                calibrate(space, [(space, G, test.Y, test.weights)], model.regressor, draft=True)
                predicted = space.decode(G, held_out=held_out, draft=held_out is not None)
            except (NotPositiveDefiniteError, StalledError, UnboundedRiskError):
                return FAILED, []
            losses.append(row_losses(self.judge, test.Y, predicted, test.weights))
            found.append(HeldOut(test.numbers, G, test.weights, space, losses[-1]))
            # Another fold's outputs may have no encoding, so only leave-one-out has this tie-break.
            gap = np.zeros((len(G), 1)) if targets is None else np.nan_to_num(G[:, : targets.shape[1]] - dense(targets))
            squares.append(np.einsum("ij,ij->i", gap, gap))
        every, tests = np.concatenate(losses), [part.test for part in parts]
        weights = np.ones(len(every)) if tests[0].weights is None else np.concatenate([t.weights for t in tests])
        mean = float(np.average(every, weights=weights))
        deviations = (every - mean) * (weights / weights.sum())
        if tests[0].origins is not None:  # copies err together
            deviations = np.bincount(np.concatenate([test.origins for test in tests]), deviations)
        squared_error = float(np.average(np.concatenate(squares), weights=weights))
        # Rounding must not break a tie between equal losses that were added in another order.
        return Score(float(f"{mean:.13g}"), squared_error, float(np.linalg.norm(deviations))), found


def _summary_error(part: _Part, value: Any, _: Any) -> Scored:
    try:
        gaps = part.encoding.summary(part.estimate(value)) - part.encoding.summary(part.targets)
    except NotPositiveDefiniteError:
        return FAILED, []
    error = float(np.average(np.nansum(gaps**2, axis=1), weights=part.test.weights))
    return Score(error, error, 0.0), []


def gain(old: np.ndarray, new: np.ndarray, weights: np.ndarray | None) -> tuple[Array, Array]:
    """How far the mean falls from the ``old`` losses of some rows to the ``new``, and the standard error of that."""
    shares = np.full(len(old), 1 / len(old)) if weights is None else weights / weights.sum()
    mean = shares @ (old - new)
    return mean, np.sqrt(shares**2 @ (old - new - mean) ** 2)


def _scored_rows(encoding: Encoding) -> int:
    narrow = max(_FEWEST_SCORED_ROWS, 2**24 // encoding.T.shape[1])
    return min(narrow, encoding.space.decoder_.scored_rows, SCORED_ROWS)
