"""Splitting the rows, and scoring those that are held out."""

import math
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from sklearn.utils import check_random_state, get_tags

from ..._backend import _array
from ..._backend._batches import stack, take_rows
from ..._base import Component, IncompatibleError, check_choice, check_number
from ..._data._copies import find_copies, without_copies
from ..._data._frames import to_numpy
from ..._data._settings import seeded
from ..._data._validation import count_rows
from ..._saving import saves
from ...ensemble._base import Ensemble
from ...ensemble._experts import clone_with, fit_in_groups, is_fitted
from ...parallel import threads
from ...spaces._space import truths_are_predictions
from .._calibration import is_measure, label_space
from .._predictor import Predictor
from ._queries import ask, by_rows, final_model, local, snapshot

# An adaptive radius spends one calibration row in this many on its floor.
_FLOOR_SHARE = 10


@saves(
    "_columns",
    "estimator_",
    "conformity_",
    "_floor",
    "_ratios",
    "calibration_losses_",
    "calibration_risks_",
    "_gaps",
    "_listed_gaps",
    "_gaps_by_class",
    "_errors",
    "_true_labels",
)
class Calibrated(Component):
    """Fitting and calibrating. `ConformalPredictor` adds the answers."""

    estimator: Any
    coverage: float
    prefit: bool | None
    calibration_size: Any
    conformity: str
    adaptive: bool
    random_state: Any
    by: str | None = None
    # What only some spaces have: the rows' gaps and classes, the sorted errors of each coordinate, and `TrueLabels`.
    _gaps_by_class: Any = None
    _errors: Any = None
    _true_labels: Any = None
    # For a precomputed kernel, the columns that belong to the rows that the estimator was trained on.
    _columns: np.ndarray | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train a copy of the estimator on some rows and calibrate on the others; if ``prefit``, only calibrate.

        Each of the ``groups``, or else each row with its copies, stays on one side of the split, and no copy of a
        calibration row trains. ``groups`` also reach any search inside the estimator. A failed fit leaves the model as
        it was.
        """
        self._check_parameters()
        if self.prefit:
            if groups is not None:
                raise ValueError("groups only shapes the split, and prefit=True makes none. Leave it out.")
            return self._adopt(self._unfitted_twin().calibrate(X, y))
        if self.prefit is None and is_fitted(self.estimator):
            raise ValueError(
                "estimator is already fitted. If it was trained on other rows, use it as it is with prefit=True. "
                "To train a copy of it on part of these rows, give prefit=False."
            )
        n, pairwise = count_rows(X := local(X), y), get_tags(self.estimator).input_tags.pairwise
        y = by_rows(self.estimator, y, "Y", n)
        groups = None if groups is None else to_numpy(groups).ravel()
        size = 0.25 if self.calibration_size is None else self.calibration_size
        kind = ShuffleSplit if groups is None else GroupShuffleSplit
        train, held_out = next(kind(1, test_size=size, random_state=self.random_state).split(range(n), groups=groups))
        # An ensemble cannot memorise a row, and equal rows of its table are no copies.
        is_exempt = isinstance(self.estimator, Ensemble) or 0 in getattr(X, "shape", ())
        origins = None if is_exempt else find_copies(X, y, None, pairwise)
        if origins is not None and groups is None:
            # Copies take the place of their first in the shuffle, and the cut moves to the end of a set.
            places = np.concatenate([held_out, train]).argsort()[origins]
            is_held = places <= np.sort(places)[len(held_out) - 1]
            train, held_out = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        train, held_out = np.sort(without_copies(train, held_out, origins)), np.sort(held_out)
        rank(len(held_out) - self._floor_rows(len(held_out)), self.coverage)

        twin, estimator = self._unfitted_twin(), clone(self.estimator)
        if isinstance(final_model(estimator)[0], Predictor):  # experts seed themselves, each differently
            estimator = seeded(estimator, int(check_random_state(self.random_state).randint(2**31)))
        if isinstance(model := final_model(estimator)[0], Predictor):
            model.space = _with_all_classes(model.space, y) if self.by else _able_to_score(model.space, y, train)
        twin._columns = train if pairwise else None
        X_train, y_train, groups = (take_rows(data, train) for data in (X, y, groups))
        twin.estimator_ = fit_in_groups(estimator, twin._inputs(X_train), y_train, groups)
        twin._calibrate(take_rows(X, held_out), take_rows(y, held_out))
        return self._adopt(twin)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Calibrate, or calibrate again, on rows that the fitted estimator has not been trained or tuned on."""
        self._check_parameters()
        twin = copy(self)
        if "estimator_" not in vars(twin):
            if not is_fitted(self.estimator):
                raise ValueError("estimator is not fitted. Fit it on other rows first, or call fit with prefit=False.")
            twin.estimator_, twin._columns = snapshot(self.estimator), None
        twin._calibrate(X, y)
        return self._adopt(twin)

    def _check_parameters(self) -> None:
        final_model(self.estimator)
        check_choice(self.prefit, "prefit", (None, True, False))
        check_choice(self.adaptive, "adaptive", (True, False))
        check_choice(self.conformity, "conformity", ("auto", "risk", "loss"))
        check_choice(self.by, "by", (None, "class"))
        if self.by is not None:
            space = label_space(getattr(final_model(self.estimator)[0], "space", None))
            if space is None or not space._has_classes or self.conformity == "loss":
                raise IncompatibleError(
                    'by="class" needs a Multiclass, Ordinal or Multilabel space, and conformity="risk". Leave it out.'
                )
        check_number(self.coverage, "coverage", high=1, strict=True)
        if self.prefit and self.calibration_size is not None:
            raise ValueError("With prefit=True every row calibrates, so calibration_size is not used. Leave it out.")

    def _floor_rows(self, n: int) -> int:
        return math.ceil(n / _FLOOR_SHARE) if self.adaptive else 0

    def _calibrate(self, X: Any, y: Any) -> None:
        model, n = final_model(self.estimator_)[0], count_rows(X := local(X), y)
        spent = self._floor_rows(n)
        rank(n - spent, self.coverage)
        by_risk = not isinstance(model, Predictor) or truths_are_predictions(model.space_)
        self.conformity_ = ("risk" if by_risk else "loss") if self.conformity == "auto" else self.conformity
        y = by_rows(self.estimator_, y, "Y", n)
        losses, risks, (gaps, listed) = np.empty(n), np.empty(n), np.full((2, n), np.inf)
        space, parts = model.space_ if isinstance(model, Predictor) else None, []
        if self.conformity_ == "loss" or self.adaptive:
            self._require_loss_per_row()
        with self._threads():
            for rows, queries in ask(self.estimator_, self._inputs(X)):
                own, true = np.arange(len(rows)), take_rows(y, rows)
                losses[rows], risks[rows] = queries.losses(own, true), queries.risks()
                parts.append(queries.parts(true))
                if self.conformity_ == "risk":
                    costs = queries.costs(own, true)
                    gaps[rows] = costs - queries.own_costs
                    possible = np.flatnonzero(np.isfinite(costs))
                    if len(possible):
                        found = rows[possible[queries.listable(take_rows(true, possible))]]
                        listed[found] = gaps[found]
        if not (finite := np.isfinite(losses)).all():
            raise ValueError(f"Y row {finite.argmin()} has no finite loss against its prediction. Check its length.")
        self.calibration_losses_, self.calibration_risks_ = losses, risks
        self._gaps, self._listed_gaps = np.sort(gaps), np.sort(listed)
        # Rows that set the floor are not ranked as well, so the guarantee stays exact.
        order = np.random.default_rng(0).permutation(n)
        self._floor = float(losses[order[:spent]].mean() / 2 or 1.0) if spent else None
        self._ratios = np.sort((losses / self._spread(risks))[order[spent:]])
        errors, self._true_labels = stack(parts)
        self._errors = None if errors is None else np.sort((errors.T / self._widths(risks)).T[order[spent:]], axis=0)
        is_by_class = self.by is not None and space is not None and space.estimator_type == "classifier"
        self._gaps_by_class = (gaps, self._class_codes(y)) if is_by_class else None

    def _class_codes(self, Y: Any) -> np.ndarray:
        space: Any = label_space(final_model(self.estimator_)[0].space_)
        return space.alphabet_.codes(space.check(Y))

    def _require_loss_per_row(self) -> None:
        if isinstance(model := final_model(self.estimator_)[0], Predictor) and is_measure(model.space_):
            raise IncompatibleError(f"{model.space!r} measures all rows together, so no row has a radius. Use sets.")

    def _widths(self, risks: np.ndarray) -> np.ndarray:
        """What a query's interval is proportional to."""
        return self._spread(risks) ** (1 / getattr(final_model(self.estimator_)[0].space_.loss_, "_degree", 1))

    def _spread(self, risks: np.ndarray) -> np.ndarray:
        """What a query's radius is proportional to."""
        return np.ones(len(risks)) if self._floor is None else risks.clip(0) + self._floor

    def _inputs(self, X: Any) -> Any:
        if self._columns is None:
            return X
        return (X.tocsr() if hasattr(X, "tocsr") else X if _array.on_device(X) else np.asarray(X))[:, self._columns]

    def _threads(self) -> threads:
        self._require_fitted("estimator_")
        return threads(getattr(final_model(self.estimator_)[0], "n_jobs", None))

    def __sklearn_clone__(self) -> Self:
        # A fitted estimator stays fitted: to be used, or to be refused rather than silently trained again.
        keeps = self.prefit or (self.prefit is None and is_fitted(self.estimator))
        return clone_with(self, "estimator", self.estimator if keeps else clone(self.estimator, safe=False))

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        return tags


def rank(n: int, coverage: float, name: str = "coverage") -> int:
    """The position, among ``n`` sorted scores, of the one that a new score stays within with this probability."""
    if check_number(coverage, name, high=1, strict=True) == 1:
        raise ValueError(f"{name} must be below 1: no finite calibration set can promise certainty.")
    # 0.7 * 10 is a hair above 7.
    position = max(math.ceil((n + 1) * coverage - 1e-9), 1)
    if position > n:
        raise ValueError(
            f"A {name} of {coverage:g} needs at least {math.ceil(coverage / (1 - coverage) - 1e-9)} calibration rows; "
            f"got {n} sample(s). Give more rows, or lower it."
        )
    return position - 1


def _with_all_classes(space: Any, y: Any) -> Any:
    """The space with the labels of all rows, so that one which only calibration rows have gets its own limit."""
    space = space.with_labels_of(y)
    is_open = (
        label_space(space) is not None
        and getattr(space, "labels", ()) is None
        and getattr(space, "hierarchy", None) is None
    )
    if is_open and space.estimator_type == "classifier":
        return clone(space).set_params(labels=clone(space).fit(y).classes_)
    return space


def _able_to_score(space: Any, y: Any, train: np.ndarray) -> Any:
    """The space as it is if it can be, else with the labels of all rows, as a cost matrix may need.

    A label that is declared because a calibration row has it makes that row unlike a new one.
    """
    if (declared := space.with_labels_of(y)) is not space:
        try:
            clone(space).fit(take_rows(y, train)).check_pair(y, y)
        except ValueError:
            return declared
    return space
