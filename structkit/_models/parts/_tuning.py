"""Choosing the window, the regressor's settings and the strength of label dependencies.

Positions of one sequence share a source and, through windows, features. So whole sequences are held out, from the
regression and from the label counts alike.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ..._base import Array
from ..._data._scaling import deviations
from ...regressors import LinearRidge, Smoother
from ...spaces._discrete._classes import Multiclass
from ...spaces._discrete._indicators import one_hot
from .._predictor import StructuredPredictor
from ..search import StructuredPredictorCV
from ..search._automatic import descend
from ..search._scoring import Score
from ._chain import LabelModel
from ._positions import Positions, Windows, ranges

_FOLDS = 5
# The regressor's search refits every fold for every setting. Three score as many rows as five, in under half the time.
_SEARCH_FOLDS = 3
# Positions that are held out, and those on which windows are compared.
_HELD_OUT = 3000
_SCREENED, _SCREEN_HELD_OUT = 3000, 1000
# Longer sequences are cut up, so that a sample of them can be small.
_LONGEST_PIECE = 200
_WIDEST_WINDOW = 8
# Second order is not chosen unasked if one position would take more additions than this.
_SECOND_ORDER_STEPS = 2**18


class Corpus(NamedTuple):
    """Training sequences: a label code per position, and a weight (or None for all) and a group per sequence."""

    positions: Positions
    codes: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray

    def take(self, sequences: np.ndarray) -> "Corpus":
        """These sequences."""
        (X, lengths), rows = self.positions, self.positions.rows_of(sequences)
        weights = None if self.weights is None else self.weights[sequences]
        return Corpus(Positions(X[rows], lengths[sequences]), self.codes[rows], weights, self.groups[sequences])

    def position_weights(self) -> np.ndarray | None:
        """The weight of each position."""
        return None if self.weights is None else np.repeat(self.weights, self.positions.lengths)

    def label_model(self, a: int, order: int) -> LabelModel:
        """The n-gram model of the labels."""
        lengths = self.positions.lengths
        weights = np.ones(len(lengths)) if self.weights is None else self.weights / self.weights.mean()
        return LabelModel(self.codes, lengths, weights, a, order)


class Blend(NamedTuple):
    """How the regressor's estimates ``G`` and the label model add up to the cost of a sequence."""

    order: int
    #: The weight of ``-log p(label | history)``.
    strength: float = 0.35
    #: The share of ``-log p(label)`` that is taken back, because the estimates hold it already.
    prior: float = 0.5
    #: What keeps ``-log(G)`` finite. A large floor makes the cost nearly linear in ``G``.
    floor: float = 0.02

    def emissions(self, G: np.ndarray) -> np.ndarray:
        """The cost of each label at each position."""
        costs = np.maximum(G, 0.0)
        costs += self.floor
        return np.negative(np.log(costs, out=costs), out=costs)

    def strengths(self) -> np.ndarray:
        """The weight of each of the label model's surprisals."""
        strengths = np.zeros(self.order + 1)
        if self.order:
            strengths[0], strengths[-1] = -self.prior * self.strength, self.strength
        return strengths


class HeldOut:
    """Folds of whole groups, as few as hold out ``wanted`` positions, and the share of those tagged wrongly."""

    def __init__(self, corpus: Corpus, allowed: np.ndarray, wanted: int) -> None:
        self.allowed, self.a = allowed, len(allowed) - 1
        groups = np.unique(corpus.groups, return_inverse=True)[1]
        self.folds: list[tuple[Corpus, Corpus]] = []
        for fold in range(min(_FOLDS, groups.max() + 1)):
            if wanted > 0:
                inside = groups % _FOLDS == fold
                test = corpus.take(_first(np.flatnonzero(inside), corpus, 3 * wanted))
                self.folds.append((corpus.take(np.flatnonzero(~inside)), test))
                wanted -= len(test.codes)
        self.label_models = cache(lambda order: [train.label_model(self.a, order) for train, _ in self.folds])

    def estimates(self, model: StructuredPredictor, windows: Windows) -> list[np.ndarray]:
        """The held-out estimates of each fold."""
        return [
            clone(model).fit(X, train.codes, train.position_weights()).predict_embedding(queries)
            for train, X, queries in self.inputs(windows)
        ]

    def inputs(self, windows: Windows) -> Any:
        """Yield each fold's training corpus, and its training and test windows."""
        for train, test in self.folds:
            windows.fit(train.positions.X)
            yield train, windows(train.positions), windows(test.positions)

    def score(self, estimates: list[np.ndarray], blend: Blend) -> Score:
        """The share of held-out positions that Viterbi gets wrong. The estimates' squared error breaks ties."""
        wrong, squares = [], []
        for (_, test), G, labels in zip(self.folds, estimates, self.label_models(blend.order), strict=True):
            chain = labels.chain(blend.strengths(), self.allowed)
            wrong.append(chain.best_paths(blend.emissions(G), test.positions.lengths)[0][0] != test.codes)
            squares.append(np.einsum("ij,ij->i", G, G) - 2 * G[np.arange(len(G)), test.codes] + 1)
        parts: list[Any] = [test.position_weights() for _, test in self.folds]
        weights = None if parts[0] is None else np.concatenate(parts)
        loss, squared = (float(np.average(np.concatenate(values), weights=weights)) for values in (wrong, squares))
        return Score(loss, squared, float(np.sqrt(loss * (1 - loss) / sum(map(len, wrong)))))


class Tuned(NamedTuple):
    """The fitted parts of a tagger, and its held-out loss."""

    windows: Windows
    predictor: StructuredPredictor
    blend: Blend
    loss: float


def tune(
    corpus: Corpus, regressor: Any, window: int | None, order: int | None, allowed: np.ndarray, random: Any
) -> Tuned:
    """Settle what is None, one thing after another, and fit the regressor to all positions."""
    a, is_linear = len(allowed) - 1, isinstance(regressor, LinearRidge)
    compact = is_linear and regressor.fit_intercept
    model, pieces = StructuredPredictor(Multiclass(labels=np.arange(a)), regressor), _pieces(corpus, random)
    orders = _affordable_orders(corpus, a) if order is None else [order]
    blend, windows = Blend(orders[-1]), Windows(window or 0, 1.0, compact)
    held_out = HeldOut(pieces, allowed, _HELD_OUT) if pieces.groups.max() > 0 and a > 1 else None
    if held_out is not None and window != 0:
        windows = _choose_windows(pieces, model, window, compact, blend, allowed)
    X, weights = windows.fit(corpus.positions.X)(corpus.positions), corpus.position_weights()
    if held_out is None:
        return Tuned(windows, model.fit(X, corpus.codes, weights), blend, np.nan)

    spare = Windows(windows.width, windows.weight, compact)
    if is_linear and regressor.reg is None and regressor.follows_path:
        reg, estimates = _choose_linear_penalty(held_out, regressor, spare, blend, X, weights)
        model = clone(model).set_params(regressor__reg=reg).fit(X, corpus.codes, weights)
    else:
        if regressor is None or (isinstance(regressor, Smoother) and not is_linear):
            folds = min(_SEARCH_FOLDS, int(pieces.groups.max()) + 1)
            search = StructuredPredictorCV(model.space, regressor, cv=folds, random_state=random)
            model = search.fit(X, corpus.codes, weights, np.repeat(pieces.groups, pieces.positions.lengths))
            model = model.best_estimator_
        else:
            model.fit(X, corpus.codes, weights)
        estimates = held_out.estimates(model, spare)
    score, blend = _choose_blend(cache(lambda blend: held_out.score(estimates, blend)), orders)
    return Tuned(windows, model, blend, score.loss)


def _pieces(corpus: Corpus, random: Any) -> Corpus:
    """The same positions in sequences of bounded length, whose groups are numbered in random order."""
    lengths, groups = corpus.positions.lengths, np.unique(corpus.groups, return_inverse=True)[1]
    too_few = groups.max() == 0 or (groups.max() + 1 == len(lengths) < _FOLDS)
    longest = int(np.clip(lengths.sum() // (2 * _FOLDS), 16, _LONGEST_PIECE)) if too_few else _LONGEST_PIECE
    counts = -(-lengths // longest)
    source = np.repeat(np.arange(len(lengths)), counts)
    sizes = np.minimum(lengths[source] - longest * ranges(np.zeros_like(counts), counts), longest)
    groups = np.arange(len(source)) if too_few else groups[source]
    weights = None if corpus.weights is None else corpus.weights[source]
    shuffled = random.permutation(groups.max() + 1)[groups]
    return Corpus(Positions(corpus.positions.X, sizes), corpus.codes, weights, shuffled)


def _first(sequences: np.ndarray, corpus: Corpus, size: int) -> np.ndarray:
    """About ``size`` positions' worth of these sequences, taken from each group in turn."""
    by_group = sequences[np.argsort(corpus.groups[sequences], kind="stable")]
    groups = corpus.groups[by_group]
    by_turn = by_group[np.argsort(np.arange(len(groups)) - np.searchsorted(groups, groups), kind="stable")]
    return by_turn[: np.searchsorted(np.cumsum(corpus.positions.lengths[by_turn]), size) + 1]


def _affordable_orders(corpus: Corpus, a: int) -> list[int]:
    pairs = len(np.unique(corpus.codes[1:] * a + corpus.codes[:-1]))
    return [0, 1, 2] if pairs * a <= _SECOND_ORDER_STEPS else [0, 1]


def _choose_windows(
    pieces: Corpus, model: StructuredPredictor, window: int | None, compact: bool, blend: Blend, allowed: np.ndarray
) -> Windows:
    """The width, unless it is given, and the neighbours' weight, by the untuned regressor on a subsample."""
    if getattr(model.regressor, "can_subsample", True):
        pieces = pieces.take(_first(np.arange(len(pieces.groups)), pieces, _SCREENED))
    held_out = HeldOut(pieces, allowed, _SCREEN_HELD_OUT // (1 + compact))

    @cache
    def score(width: float, power: float) -> Score:
        found = held_out.score(held_out.estimates(model, Windows(int(width), 2.0**power, compact)), blend)
        # Each step wider costs time in every fit and prediction, so it must gain more than noise.
        return Score(found.loss + width * (found.error / 2 + 1e-6), found.squared_error)

    if window is None:
        window = int(descend(lambda width: score(width, -1.0), (0, 1, 2), (1,), (0, _WIDEST_WINDOW))[1])
    power = descend(lambda power: score(window, power), (-1.0,), (1.0,), (-3.0, 0.0))[1] if window else 0.0
    return Windows(window, 2.0**power, compact)


def _choose_linear_penalty(
    held_out: HeldOut, regressor: LinearRidge, windows: Windows, blend: Blend, X: Array, weights: np.ndarray | None
) -> tuple[float, list[np.ndarray]]:
    """``reg`` and its held-out estimates.

    The general search would tune on a subsample, where most sparse features never occur, and drop the estimates.
    """
    paths = []
    for train, inputs, queries in held_out.inputs(windows):
        n, T = len(train.codes), one_hot(train.codes, held_out.a)
        paths.append((regressor.validation_path(inputs, T, queries, train.position_weights()), n))
    # The axis counts in decades of n * reg, from the mean squared length of a row.
    unit = float(deviations(X, weights, 2).sum()) or 1.0
    estimates = cache(lambda power: [path(unit * 10.0**power / n) for path, n in paths])
    power = descend(lambda power: held_out.score(estimates(power), blend), (-0.5,), (0.5,), (-5.0, 4.0))[1]
    return unit * 10.0**power / X.shape[0], estimates(power)


def _choose_blend(score: Callable[[Blend], Score], orders: list[int]) -> tuple[Score, Blend]:
    """Tune each order's strength, then the best order's other numbers.

    The highest order wins a tie, since it may yet help on inputs that are harder than the held-out ones.
    """

    def along(blend: Blend, name: str, step: float, limits: tuple[float, float], log: bool = True) -> Blend:
        def at(offset: float) -> Blend:
            value = getattr(blend, name)
            return blend._replace(**{name: value * 2.0**offset if log else value + offset})

        return at(descend(lambda offset: score(at(offset)), (0.0,), (step,), limits)[1]) if blend.order else blend

    rivals = [along(Blend(order), "strength", 1.0, (-5.0, 4.0)) for order in reversed(orders)]
    blend = min(rivals, key=lambda rival: score(rival).loss)
    blend = along(blend, "prior", 0.5, (-0.5, 0.5), log=False)
    blend = along(blend, "floor", 2.0, (-4.0, 4.0))
    blend = along(blend, "strength", 0.5, (-3.0, 3.0))
    return score(blend), blend
