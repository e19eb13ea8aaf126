"""The search without a grid: the kernel family, its normalisation, its width and the penalty.

Every axis is logarithmic and counts from the regressor's own data-driven default. Families are screened on a
subsample. The best is then tuned again on as many rows as is affordable.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._data._scaling import deviations, outlier_clipper
from ..._data._strings import holds_strings
from ...kernels import Gaussian, Laplacian, Matern, RadialKernel, Substrings
from ...regressors import Smoother
from ._scoring import Score, Stage
from ._trials import Trials

# Limits of the search: the penalty in decades and gamma in factors of four, from their defaults.
_PENALTY_LIMITS = (-6.0, 9.0)
_WIDTH_LIMITS = (-6.0, 12.0)
# On many rows, a step must gain this many standard errors for the next to be tried.
_WORTHWHILE = 0.1
# Rows that find the regressor's defaults.
_PILOT_ROWS = 600


def descend(
    score: Callable[[float], Score], start: Iterable[float], steps: Iterable[float], limits: tuple[float, float]
) -> tuple[Score, float]:
    """Score the ``start`` points. Then, for each step size, walk from the best until both its neighbours are worse.

    So a range widens for as long as its best point is at the edge, up to ``limits``.
    """
    seen = {point: score(point) for point in start if limits[0] <= point <= limits[1]}

    def best() -> float:
        return min(seen, key=lambda point: seen[point][:2])

    for step in steps:
        while new := [p for p in (best() + step, best() - step) if p not in seen and limits[0] <= p <= limits[1]]:
            seen[new[0]] = score(new[0])
    return seen[best()], best()


class _Found(NamedTuple):
    score: Score
    kernel: Any
    width: float
    penalty: float


class AutomaticSearch:
    """Tunes whichever of the kernel, ``gamma`` and the path parameter the base regressor leaves as None."""

    def __init__(self, trials: Trials, screen: Stage, final: Stage, n: int) -> None:
        self.trials, self.screen, self.final, self.n = trials, screen, final, n
        regressor = trials.model.regressor
        name = regressor.path_parameter
        uses_path = name is not None and getattr(regressor, name) is None and regressor.follows_path
        self.path_name = name if uses_path else None
        self.has_kernel = isinstance(regressor, Smoother) and hasattr(regressor, "kernel")
        self.pilot = screen.data.take(np.sort(screen.sample[:_PILOT_ROWS]))
        self._defaults: dict[str, Any] = {}
        self._scored: dict[Any, tuple[Score, float]] = {}

    def run(self) -> None:
        """Score settings until the best is found. They are recorded in the trials."""
        if self.has_kernel and self.trials.model.regressor.kernel is None and holds_strings(self.pilot.X):
            found = [self._tune(self.screen, Substrings())]
        elif self.has_kernel and self.trials.model.regressor.kernel is None:
            found = [self._tune(self.screen, Gaussian(normalize=option)) for option in self._normalisations()]
            normalize = _ranked(found)[0].kernel.normalize
            for kernel in (Matern(0.5, normalize=normalize), Laplacian(normalize=normalize)):
                found.append(self._tune(self.screen, kernel))
        else:
            found = [self._tune(self.screen, None)]
        best, *others = _ranked(found)
        if self.final is self.screen:
            self._tune(self.final, best.kernel, best, (0.5,))
            return
        # A subsample cannot tell close rivals apart, so the runner-up gets one try on more rows.
        rivals = [best, *(other for other in others[:1] if other.score.loss < best.score.loss + best.score.error)]
        best = _ranked([self._tune(self.final, rival.kernel, rival, ()) for rival in rivals])[0]
        # Each width now costs seconds. More rows usually favour a narrower kernel, so try that side first.
        for step in (0.5, -0.5):
            start = best
            while _WIDTH_LIMITS[0] <= best.width + step <= _WIDTH_LIMITS[1]:
                trial = self._tune(self.final, best.kernel, best._replace(width=best.width + step), ())
                if not trial.score.loss < best.score.loss - _WORTHWHILE * best.score.error:
                    break
                best = trial
            if best is not start:
                return

    def _tune(
        self,
        stage: Stage,
        kernel: Any,
        start: _Found | None = None,
        width_steps: Iterable[float] = (1.0,),
    ) -> _Found:
        """The best width and penalty for one kernel, or for the regressor's own if that is None."""
        params = {} if kernel is None else {"regressor__kernel": kernel}
        fitted = self._fitted_defaults(params)
        given = getattr(fitted, "kernel_", None) if self.has_kernel else None
        tunes_width = isinstance(given, RadialKernel) and given.gamma is None
        penalties: dict[float, float] = {} if start is None else {start.width: start.penalty}

        def at_width(width: float) -> Score:
            key = (id(stage), repr(kernel), width if tunes_width else None)
            if key not in self._scored:
                gamma = {"regressor__kernel__gamma": fitted.kernel_.gamma_ * 4.0**width} if tunes_width else {}
                nearest = penalties[min(penalties, key=lambda other: abs(other - width))] if penalties else None
                self._scored[key] = self._tune_path(stage, {**params, **gamma}, fitted, nearest)
            score, penalties[width] = self._scored[key]
            return score

        first = [start.width] if start is not None else [0.0, -1.0, 1.0] if tunes_width else [0.0]
        score, width = descend(at_width, first, width_steps if tunes_width else (), _WIDTH_LIMITS)
        return _Found(score, kernel, width, penalties[width])

    def _tune_path(self, stage: Stage, params: dict[str, Any], fitted: Any, near: float | None) -> tuple[Score, float]:
        if self.path_name is None:
            return self.trials.path(stage, params)(), 0.0
        default, key = getattr(fitted, f"{self.path_name}_"), f"regressor__{self.path_name}"
        if self.path_name == "reg":
            # Holding n * reg fixed carries a penalty from a subsample to all the rows.
            score = self.trials.path(stage, params, key, self.n / stage.n_rows)
            start = [-2.0, -1.0, 0.0, 1.0, 2.0] if near is None else [near - 1, near, near + 1]
            steps = (1.0, 0.5, 0.25) if stage is self.final else (1.0, 0.5)
            # The block system's iterations grow as the penalty falls.
            limits = _PENALTY_LIMITS if isinstance(fitted, Smoother) else (-2.0, _PENALTY_LIMITS[1])
            return descend(lambda power: score(default * 10.0**power), start, steps, limits)
        score = cache(self.trials.path(stage, params, key))
        most = np.log2(max(1, stage.fewest_training_rows(self.trials.model) // 2))
        start = np.arange(min(most, 5) + 0.01).tolist()
        return descend(lambda power: score(int(2.0**power)), start, (1.0, 0.5, 0.25), (0.0, most))

    def _fitted_defaults(self, params: dict[str, Any]) -> Any:
        """The regressor fitted to a few rows with its defaults, which the axes count from."""
        if self.path_name is None and not self.has_kernel:
            return None
        if repr(params) not in self._defaults:
            model = self.trials.configured(params)
            pilot = self.pilot if model.regressor.can_subsample else self.screen.data
            self._defaults[repr(params)] = model.fit(pilot.X, pilot.Y, pilot.weights).regressor_
        return self._defaults[repr(params)]

    def _normalisations(self) -> list[str | None]:
        """No normalisation, and each one that would change the distances by much."""
        X = _array.to_host(Gaussian().check(self.pilot.X))
        options: list[str | None] = [None]
        variances = deviations(X, None, 2, transform=outlier_clipper(X))
        variances = variances[variances > 0]
        # Scaling up a sparse table's rare features only adds noise.
        stored = X.count_nonzero() if sparse.issparse(X) else np.count_nonzero(X)
        if len(variances) and variances.max() > 4 * variances.min() and stored > 0.1 * np.prod(X.shape):
            options.append("features")
        lengths = np.sqrt((X.astype(np.float64) ** 2).sum(axis=1))
        if X.shape[1] >= 16 and lengths.std() > 0.1 * lengths.mean():
            options.append("rows")
        return options


def _ranked(found: list[_Found]) -> list[_Found]:
    return sorted(found, key=lambda item: item.score[:2])
