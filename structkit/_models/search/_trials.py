"""The record of the settings that a search has scored."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ..._backend._batches import stack, take_rows
from ..._data._settings import seeded
from ...parallel import Report
from .._predictor import StructuredPredictor
from ._scoring import FAILED, HeldOut, Score, Stage, gain


class Trial(NamedTuple):
    """One scored setting, and the number of rows that it was scored on."""

    params: dict[str, Any]
    score: Score
    n_samples: int


class OutOfTime(Exception):
    """Ends a search whose time is up. The settings that it has scored stand."""


class Clock:
    """A search's allowance of seconds, or None. ``agree`` makes a reading the same in all processes of the search."""

    def __init__(self, seconds: float | None, agree: Callable[[Any], Any]) -> None:
        self.seconds, self.agree, self.started = seconds, agree, time.monotonic()

    def share_gone(self) -> float:
        """Of the allowance; 0 if there is no limit."""
        return 0.0 if self.seconds is None else self.agree((time.monotonic() - self.started) / self.seconds)


class Trials:
    """Scores settings of a base model, keeps every result, and knows which leads."""

    def __init__(self, model: StructuredPredictor, seed: int, clock: Clock, report: Report) -> None:
        self.model, self.seed, self.clock, self.report = model, seed, clock, report
        self.done: list[Trial] = []
        #: The position of the best setting so far, or None while none could be scored.
        self.leader: int | None = None
        #: The estimates of the leader and of the latest setting: one part for leave-one-out, else one for each fold.
        self.held_out: list[HeldOut] = []
        self.latest: list[HeldOut] = []
        #: Of the settings that were scored on the most rows, that of least squared error, and its estimates.
        self.closest: tuple[Trial, list[HeldOut]] | None = None
        #: By how many standard errors of their difference a setting must beat the leader. With None, the best of
        #: those that were scored on the most rows leads.
        self.margin: float | None = None

    def configured(self, params: dict[str, Any]) -> StructuredPredictor:
        """A new model with these parameters."""
        return clone(self.model).set_params(**seeded(params, self.seed))

    def scorer(
        self, stage: Stage, params: dict[str, Any], factors: dict[str, float]
    ) -> Callable[[dict[str, Any]], Score]:
        """A function that scores ``params`` with further ones, which need no refit.

        The stage sees each value times its entry of ``factors``, if it has one.
        """

        def scaled(values: dict[str, Any]) -> dict[str, Any]:
            return {key: value * factors[key] if key in factors else value for key, value in values.items()}

        self._require_time()
        model = self.configured(scaled(params))
        space_key = repr([(name, id(value)) for name, value in sorted(params.items()) if name.startswith("space")])
        score, key = stage.scorer(model, space_key), path_key(model.regressor)
        given = key and attrgetter(key.replace("__", "."))(model)

        def record(further: dict[str, Any]) -> Score:
            decoding = scaled(further)
            self._require_time()
            result, self.latest = score(decoding.pop(key or "", given), decoding)
            if stage.decodes:
                self.done.append(trial := Trial({**params, **further}, result, stage.n_rows))
                if result != FAILED and self._leads(trial):
                    self.leader, self.held_out = len(self.done) - 1, self.latest
                if result != FAILED and (self.closest is None or _nearness(trial) < _nearness(self.closest[0])):
                    self.closest = trial, self.latest
            self.report.step(None if self.leader is None else self.best.score.loss)
            return result

        return record

    @property
    def best(self) -> Trial:
        """The leader."""
        if self.leader is None:
            raise ValueError(
                "No setting could be scored: the kernel matrix was not positive definite, or the weights summed to "
                "zero or less. Raise reg, and keep fit_intercept=True."
            )
        return self.done[self.leader]

    @contextmanager
    def challenge(self, margin: float, share: float, veto: Callable[..., bool] = lambda *_: False) -> Iterator[None]:
        """Let the settings within find their own leader, which then meets the present one.

        It wins if its gain is above this many standard errors, and above this share of the loss, unless
        ``veto``, given the held-out estimates of the present one and then its own, objects.
        """
        leader, held_out, self.leader, self.margin = self.leader, self.held_out, None, None
        try:
            yield
        finally:
            if leader is not None:
                mean, error = (-np.inf, 0.0) if self.leader is None else _paired_gain(held_out, self.held_out)
                least = max(margin * error, share * abs(self.done[leader].score.loss))
                if not mean > least or veto(held_out, self.held_out):
                    self.leader, self.held_out = leader, held_out

    def arrange(self, order: np.ndarray) -> None:
        """Put the trials in this order. Of equal ones, the first then leads."""
        self.done = [self.done[position] for position in order]
        if self.leader is not None:
            self.leader = min(range(len(order)), key=lambda index: _merit(self.done[index]))

    def results(self) -> dict[str, Any]:
        """The trials as columns, in the form of scikit-learn's ``cv_results_``."""
        ranks = np.empty(len(self.done), dtype=np.int32)
        order = sorted(range(len(self.done)), key=lambda index: (index != self.leader, _merit(self.done[index])))
        ranks[order] = np.arange(1, len(self.done) + 1)
        results: dict[str, Any] = {"params": [trial.params for trial in self.done]}
        for key in dict.fromkeys(key for trial in self.done for key in trial.params):
            column = results[f"param_{key}"] = np.ma.masked_all(len(self.done), dtype=object)
            for row, trial in enumerate(self.done):
                if key in trial.params:
                    column[row] = trial.params[key]
        results["mean_test_score"] = np.array([-t.score.loss if t.score != FAILED else np.nan for t in self.done])
        results["std_test_score"] = np.array([trial.score.error for trial in self.done])
        results["rank_test_score"] = ranks
        results["n_samples"] = np.array([trial.n_samples for trial in self.done])
        return results

    def _require_time(self) -> None:
        if self.clock.share_gone() >= 1 and self.leader is not None:
            raise OutOfTime

    def _leads(self, trial: Trial) -> bool:
        if self.leader is None or self.margin is None:
            return self.leader is None or _merit(trial) < _merit(self.best)
        mean, error = _paired_gain(self.held_out, self.latest)
        return mean > self.margin * error


def _paired_gain(before: list[HeldOut], after: list[HeldOut]) -> tuple[float, float]:
    """The `gain` on the rows that both scored."""
    old, new = joined(before), joined(after)
    _, first, second = np.intersect1d(old.rows, new.rows, return_indices=True)
    mean, error = gain(old.losses[first], new.losses[second], take_rows(new.weights, second))
    return float(mean), float(error)


def _merit(trial: Trial) -> tuple[Any, ...]:
    return trial.score == FAILED, -trial.n_samples, trial.score[:2]


def joined(parts: list[HeldOut]) -> HeldOut:
    """The rows, weights and losses of all parts as one."""
    rows, weights, losses = stack([(part.rows, part.weights, part.losses) for part in parts])
    return HeldOut(rows, None, weights, None, losses)  # type: ignore[arg-type]


def _nearness(trial: Trial) -> tuple[int, float]:
    return -trial.n_samples, trial.score.squared_error


def path_key(regressor: Any) -> str | None:
    """The predictor's key for the parameter that its regressor varies cheaply, if there is one."""
    name = getattr(regressor, "path_parameter", None)
    return name and f"regressor__{name}"
