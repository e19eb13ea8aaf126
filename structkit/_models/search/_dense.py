"""The last step of the search for exact kernel ridge: its width and penalty where the rows are as dense as they are.

A random sample is sparser than the data, so it cannot show detail at the rows' own spacing. Neighbourhoods can. A few
small ones say cheaply whether a narrow kernel has anything to find. Large ones, or all rows, then decide on held-out
rows, where each setting costs one loose solve.
"""

from copy import copy
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._backend import _array
from ...parallel import Rows
from ...regressors import KernelRidge
from ._sample import Sample
from ._scoring import Score, Stage, gain
from ._trials import Trials, joined
from ._walk import descend

_KERNEL, _WIDTH, _REG = "regressor__kernel", "regressor__kernel__gamma", "regressor__reg"
# Fewer rows than this are not much denser than the search's own samples.
_FEWEST_ROWS = 4000
# The number and the size of the small neighbourhoods, and of the large ones.
_SMALL, _LARGE = (12, 96), (30, 1000)
# Narrow kernels fall to 1/e at these neighbours of a row, and start from this ``n * reg``.
_REACHES, _SHIFT = (40, 10), 0.3
# The standard errors by which one must beat the leader on the small neighbourhoods.
_MARGIN = 2.0
# Small ones miss some gains. From this many times the rows of the large ones, those cost little beside the last fit.
_ALWAYS_LARGE = 3


class DenseSearch:
    """Goes on from the leader of the ``trials``. ``whole`` has all rows, of which the search used up to ``size``."""

    def __init__(self, trials: Trials, whole: Stage, size: int) -> None:
        self.trials, self.whole, self.size = trials, whole, size

    def run(self) -> None:
        """Try narrow kernels, and tune again on many more rows if those show promise or there are many more."""
        trials, whole, regressor = self.trials, self.whole, self.trials.model.regressor
        if not isinstance(regressor, KernelRidge) or regressor.rank_tol is not None or whole.is_slow:
            return
        if whole.n_rows < _FEWEST_ROWS or trials.leader is None or _WIDTH not in (leader := trials.best.params):
            return
        kernel = leader.get(_KERNEL, regressor.kernel)
        # A kernel that was learnt from the rows has seen their spacing, and flatters those that are held out here.
        is_fixed, plainest = regressor.radial_kin(kernel)
        if len(whole.data.X.shape) != 2 or not (is_fixed or _KERNEL in leader):
            return
        family = plainest if _KERNEL in leader or kernel is None else kernel
        exponents, trials.margin = self._exponents(family), None
        before = trials.leader, trials.held_out, trials.closest
        rival = self._narrow_rival(leader, family, exponents)
        if rival is None and not (is_fixed and whole.n_rows >= 3 * self.size):
            return
        stage = self._large_stage(exponents)
        found = [(self._along_penalties(stage, params), params) for params in (leader, rival) if params is not None]
        if (best := min(found, key=lambda item: item[0][0][:2]))[1] is leader and not is_fixed:
            trials.leader, trials.held_out, trials.closest = before
            return
        (score, _, reg), params = best

        def at_width(power: float) -> Score:
            moved = {**params, **reg, _WIDTH: params[_WIDTH] * 4.0**power}
            return self._along_penalties(stage, moved)[0] if power else score

        descend(at_width, (0.0,), (0.5,), (-2, 3))

    def _exponents(self, family: Any) -> np.ndarray:
        """Minus the logarithm of the kernel at ``gamma=1``, between all rows and a few. Infinite at weight 0."""
        data = self.whole.data
        sample = data.X[self.whole.sample.rows[:2000]]
        unit = clone(family).set_params(gamma=1.0).fit(_array.to_host(sample))
        centres = unit.transform(_array.to_host(sample[: _LARGE[0]]))
        found = Rows(data.X).map(lambda rows: -unit.log_tile(unit.transform(_array.to_host(rows)), centres), 4096)[:]
        return found if data.weights is None else np.where(data.weights[:, None] > 0, found, np.inf)

    def _narrow_rival(self, leader: dict[str, Any], family: Any, exponents: np.ndarray) -> Any:
        """The parameters of a narrow kernel that deserves a try on the large neighbourhoods, or None."""
        stage, ranked = self._around(exponents, *_SMALL), np.partition(exponents, _REACHES, axis=0)
        start = {key: value for key, value in leader.items() if key.startswith("space")}
        start |= {
            key: value for key, value in ((_KERNEL, family), (_REG, _SHIFT / self.whole.n_effective)) if key in leader
        }
        reaches = [reach for rank in _REACHES if 0 < (reach := float(np.median(ranked[rank]))) < np.inf]
        rivals = [{**start, _WIDTH: 1 / reach} for reach in reaches]
        old, *found = (self._along_penalties(stage, params, steps=()) for params in (leader, *rivals))
        if not found or old[1] is None:
            return None
        (_, new, reg), params = min(zip(found, rivals, strict=True), key=lambda item: item[0][0][:2])
        if new is None:
            return None
        mean, error = gain(old[1].losses, new.losses, new.weights)
        is_cheap = self.whole.n_rows >= _ALWAYS_LARGE * np.prod(_LARGE)
        return {**params, **reg} if is_cheap or mean > _MARGIN * error else None

    def _along_penalties(self, stage: Stage, params: dict[str, Any], steps: tuple[float, ...] = (0.5,)) -> Any:
        """The best score near this setting's penalty, its held-out losses or None, and that penalty as parameters."""
        trials, fewest = self.trials, stage.fewest_training_rows(self.trials.model)
        factors = {_REG: self.whole.n_effective / stage.n_effective * stage.n_rows / (fewest + 1)}
        score = trials.scorer(stage, {key: value for key, value in params.items() if key != _REG}, factors)

        @cache
        def at(power: float) -> tuple[Score, Any, dict[str, Any]]:
            reg = {_REG: params[_REG] * 10.0**power} if _REG in params else {}
            return score(reg), joined(trials.latest) if trials.latest else None, reg

        # The given penalty comes first, in case the time runs out.
        start = (0.0,) if _REG not in params else (0.0, 0.5, -0.5) if steps else (0.0, 1.0, -1.0)
        return at(descend(lambda power: at(power)[0], start, steps if _REG in params else (), (-3, 3))[1])

    def _large_stage(self, exponents: np.ndarray) -> Stage:
        whole = self.whole
        if whole.n_rows <= self.size:
            return whole.restricted(self.size)
        stage = copy(whole) if whole.n_rows <= np.prod(_LARGE) else self._around(exponents, *_LARGE)
        stage.prefers_loo, stage.folds = False, partial(list, stage.folds()[-1:])
        stage._encodings = {}
        return stage

    def _around(self, exponents: np.ndarray, count: int, size: int) -> Stage:
        """A stage on ``count`` neighbourhoods of ``size`` rows, none in two."""
        is_free, parts = np.ones(len(exponents), bool), []
        for column in exponents.T[:count]:
            parts.append(np.argpartition(np.where(is_free, column, np.inf), size)[:size])
            is_free[parts[-1]] = False
        rows, stage = np.random.default_rng(self.trials.seed).permutation(np.unique(parts)), copy(self.whole)
        weights = stage.data.weights
        stage.sample = Sample(rows) if weights is None else Sample(rows, weights[rows], np.zeros(len(rows) + 1))
        return stage.restricted(len(rows))
