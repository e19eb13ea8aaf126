"""Held-out scores for the common search, which walks the axes of a structure and of its scorer.

Parts of one example share a source, and often features. So whole examples are held out, with their copies.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._data._axis import Axis
from ..._data._copies import find_copies
from ...regressors import LinearRidge
from ...structures import Likelihood, Structure
from ...structures._features import is_wide
from ...structures._parts import Examples, Table, local_shares, ranges
from ..search._scoring import Score
from ..search._walk import walk
from ._regressed import Regressed

_FOLDS = 5
# Folds are added until this many slots are held out; and one fold holds out about this many at most.
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 3000, 12_000
# Settings that need a refit are compared on this many parts.
_SCREENED = 3000
# A linear model is screened on this many sparse parts. On more dense ones than this a kernel is slow.
_MANY = 2**15
# Longer examples are cut up, so that a sample of them, and a step of training, can be small.
_LONGEST_PIECE = 200
# A step from a default must gain this many standard errors.
_TOLL = 0.25
_TEMPERATURE = Axis("temperature", lambda power: 2.0**power, (-3, 4), "decode", (0,), (1, 0.5))

Settings = dict[str, Any]


class Tuned(NamedTuple):
    """A fitted structure and scorer, and their held-out loss."""

    structure: Structure
    scorer: Any
    settings: Settings
    loss: float


class _Fold(NamedTuple):
    train: Examples
    test: Examples
    #: All that is not in ``train``.
    rest: Examples


def tune(structure: Structure, regressor: Any, examples: Examples, seed: int) -> Tuned:
    """Choose the scorer, then the settings that need a refit, then the others. Fit to all examples."""
    random = np.random.default_rng(seed)
    groups = np.unique(_with_copies(examples), return_inverse=True)[1]
    too_few = groups.max() == 0 or (groups.max() + 1 == len(groups) < _FOLDS)
    longest = int(np.clip(len(examples.picks) // (2 * _FOLDS), 16, _LONGEST_PIECE)) if too_few else _LONGEST_PIECE
    examples = structure._prepared(examples._replace(groups=groups), seed)
    pieces = structure._pieces(examples, longest)
    groups = np.arange(len(pieces.groups)) if too_few else pieces.groups
    pieces = pieces._replace(groups=random.permutation(groups.max() + 1)[groups])
    scorer, settings = _screen(structure, regressor, pieces, seed)

    folds = _folds(pieces, _FEWEST_HELD_OUT)
    if not scorer._is_joint:
        configured = structure._configured(settings, examples)
        scorer = scorer._fit(configured, pieces if too_few else examples, seed)
    trials = _Trials(structure, scorer, folds, seed)
    settings, score = trials.walk("decode", settings) if folds else (settings, Score(np.nan, np.nan))
    structure, scorer = trials.configured(settings, examples)
    if scorer._is_joint:  # the first fold's fit goes on, with the examples that it has not seen
        scorer = next(trials.fits[0] if folds else scorer._fits(structure, [pieces], seed))
    chosen = {**structure.settings_, **settings}
    return Tuned(structure, scorer, {key: value for key, value in chosen.items() if key != "joint"}, score.loss)


def _screen(structure: Structure, regressor: Any, pieces: Examples, seed: int) -> tuple[Any, Settings]:
    """The scorer, and the settings that need a refit, as a sample of the examples finds them."""
    linear = structure._configured({"joint": True}, pieces)
    is_sparse = is_wide(linear._features(pieces.parts.take(linear._blocks(pieces.parts)[0]))[0].rows)
    rows, scorers = (
        linear._rows(pieces.parts),
        [regressor if isinstance(regressor, Likelihood) else Regressed(regressor)],
    )
    if regressor is None:
        scorers = [Likelihood()] if is_sparse else [*scorers, Likelihood()]
    is_large, size = (
        rows.sum() > _MANY,
        _MANY if is_sparse and isinstance(regressor, Likelihood | LinearRidge | None) else _SCREENED,
    )
    # A sample with few spans or few slots would choose worse than the likelihood's defaults for much sparse data.
    keeps_defaults = is_sparse and is_large and (structure._is_pooled or rows.sum() > len(pieces.picks))
    size = _SCREENED if keeps_defaults else size if getattr(regressor, "can_subsample", True) else rows.sum()
    sample = pieces.take(_first(np.arange(len(rows)), pieces.groups, rows, size))
    folds = _folds(sample, _FEWEST_HELD_OUT // 3)
    found: list[tuple] = []
    for scorer in scorers:
        trials = _Trials(structure, scorer, folds, seed, tunes_scorer=not keeps_defaults)
        settings = {"joint": scorer._is_joint}
        if not folds or not (len(scorers) > 1 or trials.axes("refit", settings)):
            return scorers[-1], {"joint": scorers[-1]._is_joint}
        settings, score = trials.walk("refit", settings, hopeless=2 * found[0][0][0] + 0.05 if found else np.inf)
        # On many rows a kernel must be clearly better, to be worth its time.
        found.append(
            ((score.loss - score.error * (is_large and scorer._is_joint), score.squared_error), scorer, settings)
        )
    return min(found, key=lambda entry: entry[0])[1:]


class _Trials:
    """Scores settings of a structure and a scorer on some folds."""

    def __init__(
        self, structure: Structure, scorer: Any, folds: list[_Fold], seed: int, tunes_scorer: bool = True
    ) -> None:
        self.structure, self.scorer, self.folds, self.seed, self.tunes_scorer = (
            structure,
            scorer,
            folds,
            seed,
            tunes_scorer,
        )
        #: For each fold, its latest fit and those that go on from it.
        self.fits: list[Iterator[Any]] = []

    def configured(self, settings: Settings, training: Examples) -> tuple[Structure, Any]:
        scorer = copy(self.scorer)
        vars(scorer).update({key: value for key, value in settings.items() if hasattr(scorer, key)})
        return self.structure._configured(settings, training), scorer

    def axes(self, stage: str, settings: Settings, loss: float = 0.0) -> list[Axis]:
        """Those that are still open."""
        axes = (
            self.structure._configured(settings, self.folds[0].test)._axes(loss)
            + self.scorer._axes() * self.tunes_scorer
        )
        return [axis for axis in axes if axis.stage == stage and axis.key not in settings]

    def walk(self, stage: str, settings: Settings, hopeless: float = np.inf) -> tuple[Settings, Score]:
        """Settle the axes of a stage in turn. Settling one may open others. A ``hopeless`` loss ends the walk."""
        estimates = self._estimates(settings) if stage == "decode" else None
        defaults = {**self.structure.settings_, **{axis.key: axis.value(0) for axis in self.scorer._axes()}}
        scores: dict[frozenset, Score] = {}

        def score(settings: Settings) -> Score:
            if (key := frozenset({**defaults, **settings}.items())) not in scores:
                scores[key] = self._score(settings, estimates or self._estimates(settings))
            return scores[key]

        if estimates and self.scorer._is_joint:  # the loss may ask for probabilities
            settings = self._calibrated(settings, estimates)
        while (found := score(settings)).loss < hopeless and (axes := self.axes(stage, settings, found.loss)):
            settings = _settled(axes[0], settings, score)
        return self._calibrated(settings, estimates) if estimates and not self.scorer._is_joint else settings, found

    def _estimates(self, settings: Settings) -> list[list[Table]]:
        found, self.fits = [], []
        for number, (train, test, rest) in enumerate(self.folds):
            structure, scorer = self.configured(settings, train)
            self.fits.append(scorer._fits(structure, [train, rest] if number == 0 else [train], self.seed))
            fitted = next(self.fits[-1])
            blocks = [fitted._estimates(structure, test.parts.take(span)) for span in structure._blocks(test.parts)]
            found.append([Table(*map(np.concatenate, zip(*kind, strict=True))) for kind in zip(*blocks, strict=True)])
        return found

    def _costs(
        self, settings: Settings, estimates: list[list[Table]]
    ) -> Iterator[tuple[Structure, list[Table], Examples]]:
        for fold, own in zip(self.folds, estimates, strict=True):
            structure, scorer = self.configured(settings, fold.train)
            yield structure, scorer._costs(own), fold.test

    def _score(self, settings: Settings, estimates: list[list[Table]]) -> Score:
        """The held-out loss, as a ratio of sums. The squared error of each slot's own probabilities breaks ties."""
        errors, squares = [], 0.0
        for structure, costs, test in self._costs(settings, estimates):
            predicted = structure._predict(costs, test.parts).picks[0]
            errors.append(np.array(structure._errors(test.picks, predicted, test.parts)) * test.weights)
            squares += _squared_error(local_shares(costs[0].rows, test.parts), test)
        wrong, total = np.hstack(errors)
        loss = wrong.sum() / (total.sum() or 1)
        return Score(float(f"{loss:.13g}"), squares, float(np.linalg.norm(wrong - loss * total) / (total.sum() or 1)))

    def _calibrated(self, settings: Settings, estimates: list[list[Table]]) -> Settings:
        """With the temperature at which the marginals have the least squared error."""
        folds = list(self._costs(settings, estimates))

        def score(settings: Settings) -> Score:
            shares = ((own._shares(costs, test.parts, settings["temperature"])[0], test) for own, costs, test in folds)
            return Score(sum(_squared_error(*pair) for pair in shares), 0.0, 0.0)

        return _settled(_TEMPERATURE, settings, score)


def _settled(axis: Axis, settings: Settings, score: Callable[[Settings], Score]) -> Settings:
    @cache
    def tolled(position: float) -> Score:
        found = score({**settings, axis.key: axis.value(position)})
        return found._replace(loss=found.loss + abs(position) * (_TOLL * found.error + 1e-9))

    place = walk(lambda place: tolled(place[axis.key]), [axis], {})[1]
    return {**settings, axis.key: axis.value(place[axis.key])}


def _squared_error(shares: np.ndarray, test: Examples) -> float:
    (parts, picks, weights, _), shares = test, np.nan_to_num(shares.ravel())
    squares = np.add.reduceat(shares**2, parts.first_cells()) - 2 * shares[parts.first_cells() + picks] + 1
    return float((squares * weights.repeat(parts.slots))[picks >= 0].sum())


def _folds(examples: Examples, wanted: int) -> list[_Fold]:
    """Folds of whole groups, as few as hold out ``wanted`` slots, and none without known picks on both sides."""
    groups, known = (
        np.unique(examples.groups, return_inverse=True)[1],
        Table(examples.picks >= 0, examples.parts.slots).totals(),
    )
    count, folds = min(groups.max() + 1, max(_FOLDS, len(examples.picks) // _MOST_HELD_OUT)), []
    for fold in range(count):
        inside = groups % count == fold
        if wanted > 0 and known[inside].any() and known[~inside].any():
            scored = _first(np.flatnonzero(inside), groups, examples.parts.slots, 1.5 * _MOST_HELD_OUT)
            folds.append(_Fold(*map(examples.take, (np.flatnonzero(~inside), scored, np.flatnonzero(inside)))))
            wanted -= examples.parts.slots[scored].sum()
    return folds


def _first(chosen: np.ndarray, groups: np.ndarray, sizes: np.ndarray, size: float) -> np.ndarray:
    """About ``size`` worth of these examples, and a few at least, taken from each group in turn."""
    by_group = chosen[np.argsort(groups[chosen], kind="stable")]
    turns = np.arange(len(chosen)) - np.searchsorted(groups[by_group], groups[by_group])
    by_turn = by_group[np.argsort(turns, kind="stable")]
    return by_turn[: max(_FOLDS, np.searchsorted(np.cumsum(sizes[by_turn]), size) + 1)]


def _with_copies(examples: Examples) -> np.ndarray:
    """The groups, unless each example is its own: then copies of an example share one."""
    if len(np.unique(examples.groups)) < len(examples.groups):
        return examples.groups

    def digest(table: Table) -> np.ndarray:
        rows = (table.rows * np.sin(np.arange(1, table.rows.shape[1] + 1))).sum(axis=1)
        return Table(rows * np.cos(ranges(np.zeros_like(table.counts), table.counts)), table.counts).totals()

    inputs, outputs = (
        sum(map(digest, examples.parts.tables)),
        digest(Table(examples.picks[:, None] + 2, examples.parts.slots)),
    )
    origins = find_copies(np.c_[inputs], outputs[:, None], None, False)
    return examples.groups if origins is None else origins
