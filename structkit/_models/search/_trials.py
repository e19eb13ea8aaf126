"""The record of the settings that a search has scored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._predictor import StructuredPredictor
from ._scoring import FAILED, Score, Stage


class Trial(NamedTuple):
    """One scored setting, and the number of rows that it was scored on."""

    params: dict[str, Any]
    score: Score
    n_samples: int


class Trials:
    """Scores settings of a base model, and keeps every result."""

    def __init__(self, model: StructuredPredictor, tick: Callable[[], object]) -> None:
        self.model, self.tick = model, tick
        self.done: list[Trial] = []

    def configured(self, params: dict[str, Any]) -> StructuredPredictor:
        """A new model with these parameters."""
        return clone(self.model).set_params(**clone(params, safe=False))

    def path(
        self, stage: Stage, params: dict[str, Any], key: str | None = None, factor: float = 1
    ) -> Callable[..., Score]:
        """A function that scores ``params`` with a value for ``key``, the regressor's path parameter.

        The stage sees the value times ``factor``. Without a ``key``, the function takes no value.
        """
        model = self.configured(params)
        space_key = repr([(name, id(value)) for name, value in sorted(params.items()) if name.startswith("space")])
        score, name = stage.scorer(model, space_key), getattr(model.regressor, "path_parameter", None)

        def record(value: Any = None) -> Score:
            if key is None:
                result, setting = score(None if name is None else getattr(model.regressor, name)), params
            else:
                result, setting = (
                    score(value if factor == 1 or value is None else value * factor),
                    {**params, key: value},
                )
            self.done.append(Trial(setting, result, stage.n_rows))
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
