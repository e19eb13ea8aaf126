"""The record of the settings that a search has scored."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ..._base import has_parameters
from .._predictor import StructuredPredictor
from ._scoring import FAILED, HeldOut, Score, Stage


class Trial(NamedTuple):
    """One scored setting, and the number of rows that it was scored on."""

    params: dict[str, Any]
    score: Score
    n_samples: int


class Trials:
    """Scores settings of a base model, and keeps every result."""

    def __init__(self, model: StructuredPredictor, seed: int, tick: Callable[[], object]) -> None:
        self.model, self.seed, self.tick = model, seed, tick
        self.done: list[Trial] = []
        #: The best setting's estimates: one part for leave-one-out, else one for each fold.
        self.held_out: list[HeldOut] = []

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

        model = self.configured(scaled(params))
        space_key = repr([(name, id(value)) for name, value in sorted(params.items()) if name.startswith("space")])
        score, key = stage.scorer(model, space_key), path_key(model.regressor)
        given = key and attrgetter(key.replace("__", "."))(model)

        def record(further: dict[str, Any]) -> Score:
            decoding = scaled(further)
            result, held_out = score(decoding.pop(key or "", given), decoding)
            self.done.append(Trial({**params, **further}, result, stage.n_rows))
            if self._order()[0] == len(self.done) - 1:
                self.held_out = held_out
            self.tick()
            return result

        return record

    @property
    def all_failed(self) -> bool:
        """Whether no setting could be scored."""
        return all(trial.score == FAILED for trial in self.done)

    def best_index(self) -> int:
        """The position of the best setting among those scored on the most rows."""
        if self.all_failed:
            raise ValueError(
                "No setting could be scored: the kernel matrix was not positive definite, or the weights summed to "
                "zero or less. Raise reg, and keep fit_intercept=True."
            )
        return self._order()[0]

    def results(self) -> dict[str, Any]:
        """The trials as columns, in the form of scikit-learn's ``cv_results_``."""
        ranks = np.empty(len(self.done), dtype=np.int32)
        ranks[self._order()] = np.arange(1, len(self.done) + 1)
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

    def _order(self) -> list[int]:
        def merit(index: int) -> tuple[Any, ...]:
            trial = self.done[index]
            return trial.score == FAILED, -trial.n_samples, trial.score[:2]

        return sorted(range(len(self.done)), key=merit)


def path_key(regressor: Any) -> str | None:
    """The predictor's key for the parameter that its regressor varies cheaply, if there is one."""
    name = getattr(regressor, "path_parameter", None)
    return name and f"regressor__{name}"


def seeded(value: Any, seed: int) -> Any:
    """An unfitted copy of estimators, a splitter or parameters, with ``seed`` for every ``random_state`` of None."""

    def sow(part: Any) -> None:
        if has_parameters(part):
            if (params := part.get_params(deep=False)).get("random_state", seed) is None:
                part.set_params(random_state=seed)
            sow(params)
        elif isinstance(part, dict | list | tuple):
            for item in part.values() if isinstance(part, dict) else part:
                sow(item)
        elif hasattr(part, "get_n_splits") and getattr(part, "random_state", seed) is None:
            part.random_state = seed

    sow(value := clone(value, safe=False))
    return value
