"""The default search on a dense table: learn a kernel from the outputs, then let the task loss correct its penalty.

A kernel that was learnt from a row flatters that row's held-out estimate. So each scored row is estimated with a
*stand-in*, learnt without it, and the kernel that the model gets is then learnt on from all the rows.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._batches import dense, distinct, take_rows
from ..._base import Array, IncompatibleError
from ..._data._axis import nested
from ..._data._gaps import gap_patterns
from ..._data._scaling import is_like_text
from ...kernels._base import Kernel
from ...parallel import Shards, run
from ...regressors import Regressor
from ...spaces._loss import smoothed
from .._calibration import label_space
from .._pairing import Encoding, Training
from .._predictor import StructuredPredictor
from ._operators import tune_penalties
from ._scoring import HeldOut, Score, Stage, _Part, _scored_rows
from ._trials import Trials
from ._walk import descend, values_at, walk

# Kernels are learnt from at least this many rows, on at most this many features, and in at most this many folds.
_FEWEST_ROWS, _MOST_FEATURES, _MOST_FOLDS = 24, 2048, 10
# From this many features that are all of a kind, as pixels and embeddings are, one width for all is hard to beat.
_MANY_FEATURES = 64
# Up to this many rows, three stand-ins score them all. Beyond, one scores a third.
_FEW_ROWS = 300
# Up to this many rows, a Gaussian often does better than the many weights of a learnt kernel.
_SMALL_ROWS = 1000
# Rows that show whether nearly all have one output.
_COUNTED_ROWS = 20_000
_MOST_TARGETS = 128
# Targets whose sizes differ by this factor are in different units. A penalty of its own can win back a small loss
# on such a target, but not this share of its variance.
_UNLIKE_UNITS, _NOTICED = 10, 0.1
# The steps of learning on up to 3000 rows.
_STEPS = 46
# The standard errors by which the task loss must overrule the likelihood, which is the steadier guide.
_MARGIN = 1.5
# The share of the noise that copies are taken to have in common.
_NUGGET = 0.9
# A share of the loss that is not worth a further step.
_FLAT = 0.004
# Of the time limit, for the stand-ins and then for the kernel.
_TIME_SHARES = (0.5, 0.7)


class _StandIns(Stage):
    """A stage in which each fold, or each set of left-out rows, has its own kernel and its own factor on ``reg``."""

    def __init__(self, stage: Stage) -> None:
        vars(self).update(vars(stage))
        self.kernels: list[tuple[Kernel, float]] = []
        #: For leave-one-out, the positions in the sample that each kernel scores.
        self.scored: list[np.ndarray] = []

    def _leave_one_out(self, model: StructuredPredictor, encoding: Encoding) -> list[_Part]:
        rows, weights = self.sample.first(sum(map(len, self.scored)))
        parts = []
        for number, positions in enumerate(self.scored):
            own = np.isin(rows, self.sample.rows[positions])
            left_out = partial(self._left_out, encoding=encoding, rows=rows[own], weights=take_rows(weights, own))
            parts.append(self._with_stand_in(model, number, left_out))
        return parts

    def _fold(self, model: StructuredPredictor, space_key: Any, number: int, rows: Any, test_rows: Any) -> _Part:
        fold = partial(super()._fold, space_key=space_key, number=number, rows=rows, test_rows=test_rows)
        return self._with_stand_in(model, number, fold)

    def _with_stand_in(self, model: StructuredPredictor, number: int, part_of: Callable[..., _Part]) -> _Part:
        kernel, factor = self.kernels[number]
        kernel = kernel._unfitted_twin().set_params(gamma=model.regressor.kernel.gamma)
        part = part_of(StructuredPredictor(model.space, model.regressor._unfitted_twin().set_params(kernel=kernel)))
        return part._replace(estimate=lambda reg: part.estimate(reg * factor))


class LearntSearch:
    """What the default search adds to, or puts in place of, the search over fixed kernels. ``whole`` has all rows."""

    def __init__(self, trials: Trials, whole: Stage, training: Training, groups: np.ndarray | None) -> None:
        self.trials, self.whole, self.encoding, self.groups = trials, whole, training.encoding, groups
        self.uses_loo = whole.leaves_one_out(trials.model)
        #: The rows to learn from: all if they are in this process, else the sample.
        self.pool = whole.data
        if isinstance(whole.data.X, Shards):
            self.pool = whole.restricted(len(whole.sample.rows)).data
            self.encoding = Encoding(trials.model.space, trials.model.regressor, self.pool.Y, self.pool.weights)
        X, table = _array.to_host(self.pool.X), training.table
        self.pool = self.pool._replace(X=X)
        #: Whether a kernel will be learnt, whether it is the favourite, and whether the inputs speak against that.
        self.can_learn = self.is_trusted = self.is_doubtful = False
        if type(X) is not np.ndarray or X.ndim != 2 or X.dtype.kind not in "biuf" or X.shape[1] > _MOST_FEATURES:
            return
        if whole.n_rows < _FEWEST_ROWS or not (self.uses_loo or len(whole.folds()) <= _MOST_FOLDS):
            return
        sample = X[whole.sample.rows[:2000]] if self.pool.numbers is None else X
        is_plain = table is None or table.readers is None
        self.families = np.arange(X.shape[1]) if table is None else table.families
        self.can_learn = bool(np.ptp(sample, axis=0).any()) and not (is_plain and is_like_text(sample))
        # Rows that depend on each other can mislead the likelihood.
        self.is_doubtful = groups is not None or _are_of_a_kind(sample, is_plain)
        # The task loss alone would choose a kernel for the largest target.
        self.is_trusted = self.can_learn and (not self.is_doubtful or self._has_unlike_units())

    def run(self, search_fixed: Callable[[Score | None], None]) -> None:
        """Score the favourite of the learnt and the fixed kernels, then the other, then a penalty for each target.

        ``search_fixed`` takes the score of a trusted kernel, if there is one.
        """
        trials, whole, score = self.trials, self.whole, None
        if not self.is_trusted:
            search_fixed(None)
        # The likelihood's choices need only a check, so fewer rows do than for a search.
        stage = whole.restricted(min(len(whole.sample.rows), max(2000, whole.n_rows // 10)))
        if self.can_learn and (trials.leader is None or trials.clock.share_gone() < _TIME_SHARES[0]):
            stand_ins, first = _StandIns(stage), len(trials.done)
            learnt = self._learn(stand_ins)
            with trials.challenge(0.75, 0.0):
                score = self._judge(stand_ins, *learnt)
            own = range(first, len(trials.done))
            if self.is_trusted and not self._is_enough():
                trusted = None if trials.leader is None else trials.best.score
                # The best fixed kernel's score is the best of many, and a stand-in has had fewer rows.
                with trials.challenge(1.0, 0.01, self._neglects_a_target):
                    search_fixed(trusted)
            stage, score = (stand_ins, score) if trials.leader in own else (stage, None)
        # On folds they cost several fits, which only a target in small units repays.
        wants_penalties = self._has_separate_targets() if self.uses_loo else self._has_unlike_units()
        if wants_penalties and trials.leader is not None and not stage.is_slow:
            rows = self._places(stage.data.numbers)
            tune_penalties(trials, stage, self.encoding.T[rows], self._coordinates[rows], self._factors(stage), score)

    def _has_separate_targets(self) -> bool:
        """Whether the columns may differ in their penalties. Several for one label, as F1 has, lose by it."""
        if self.encoding.space.loss_.anchored or self.encoding.T.shape[1] > _MOST_TARGETS:
            return False
        labels = label_space(self.encoding.space)
        return labels is None or self._coordinates.shape[1] <= len(labels.alphabet_)

    def _has_unlike_units(self) -> bool:
        return self._has_separate_targets() and bool(_are_small(_sizes(dense(self._coordinates))).any())

    def _is_enough(self) -> bool:
        """Whether no fixed kernel need be tried beside a trusted one."""
        if self.encoding.space.loss_.anchored and _are_small(_sizes(dense(self._coordinates))).any():
            return True  # which `_neglects_a_target` cannot protect
        whole = self.whole  # with copies, the nugget gains on repeated queries, which no held-out score shows
        if self.is_doubtful or whole.is_slow or whole.data.origins is not None:
            return not self.is_doubtful
        if whole.n_rows <= _SMALL_ROWS:
            return False
        # Where labels are rare, the few rows that have one are all that the likelihood learns from.
        counts = np.bincount(distinct(self.encoding.T[:: whole.n_rows // _COUNTED_ROWS + 1])[1])
        return counts.sum() - counts.max() > _SMALL_ROWS / 2

    def _neglects_a_target(self, learnt: list[HeldOut], fixed: list[HeldOut]) -> bool:
        """Whether a fixed kernel is far worse on a target in small units, which the task loss cannot see."""
        if self.encoding.space.loss_.anchored or (r := self.encoding.T.shape[1]) > _MOST_TARGETS:
            return False
        if any(
            part.estimates.shape[1] != r + self.encoding.adds_total for part in learnt + fixed
        ):  # a fold lacks a label
            return False
        T = dense(self.encoding.T)
        gaps = (
            np.vstack([part.estimates[:, :r] - T[self._places(part.rows)] for part in own]) for own in (learnt, fixed)
        )
        old, new = (np.nansum(own**2, axis=0) / len(own) for own in gaps)
        return bool((_are_small(sizes := _sizes(T)) & (new > 2 * old + _NOTICED * sizes**2)).any())

    @cached_property
    def _coordinates(self) -> Array:
        """The targets without the columns that only serve risks, as a regressor that mixes columns gets them."""
        space = self.encoding.space
        if not space.loss_.anchored or np.prod(space._training.batch.shape[1:]) <= _MOST_TARGETS:
            with suppress(IncompatibleError):  # if the loss has no finite encoding
                encoding = Encoding(self.trials.model.space, Regressor(), self.pool.Y, self.pool.weights)
                return smoothed(encoding.space.loss_, encoding.T)
        return self.encoding.summary(self.encoding.T)

    def _places(self, numbers: Any) -> np.ndarray:
        """Where these of the user's rows are in the pool."""
        return numbers if self.pool.numbers is None else self.pool.numbers.searchsorted(numbers)

    def _factors(self, stage: Stage) -> dict[str, float]:
        return {"regressor__reg": self.whole.n_effective / stage.n_effective}

    def _learn(self, stage: _StandIns) -> tuple[Kernel, float]:
        """Give the stage its stand-ins, and return the kernel and the penalty for all rows."""
        (X, _, weights, origins), trials = self.pool[:4], self.trials
        leaders, nugget = np.arange(len(X)), 0.0
        if origins is not None:  # the first of each set of copies stands for them
            _, firsts, sets = np.unique(origins, return_index=True, return_inverse=True)
            weights = np.bincount(leaders := firsts[sets], weights, len(X))
        rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
        # Where equal inputs have equal outputs, noise belongs to the input, and a query that repeats one shares it.
        if origins is not None and len(distinct(X[rows])[0]) >= 0.95 * len(rows):
            nugget, weights = _NUGGET, weights / np.bincount(self.whole.data.origins)[origins]  # type: ignore[arg-type]
        learner = trials.model.regressor.kernel_learner(
            X if len(rows) == len(X) else X[rows],
            _learning_targets(self._coordinates[rows]),
            self.families,
            take_rows(weights, rows),
            take_rows(self.groups, self.pool.numbered(rows)),
        )
        places = leaders[self._places(stage.data.numbers)]
        if self.uses_loo:
            n, count = stage.n_rows, _scored_rows(self.encoding)
            stage.scored = [np.arange(min(count, self.whole.n_rows // 3, n // 2))]
            if n <= min(_FEW_ROWS, count) and not stage.is_slow:
                stage.scored = [np.arange(first, n, 3) for first in range(3)]
            seen = [np.flatnonzero(~np.isin(rows, places[stage.sample.rows[own]])) for own in stage.scored]
        else:
            seen = [np.flatnonzero(np.isin(rows, places[train])) for train, _ in stage.folds()]
        steps = round(_STEPS * np.clip(len(rows) / 3000, 1, 16) ** 0.5)
        trials.report.plan(6 if self.uses_loo else 14)

        def learn(own: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
            hurry = partial(_hurry, trials, trials.clock.share_gone(), _TIME_SHARES[start is not None])
            return learner.learn(own, steps if start is None else steps // 2, trials.seed + len(own), hurry, start)

        # Processes that share a clock must read it in turn.
        states = run(learn, seen) if self.pool.numbers is None else list(map(learn, seen))
        trials.report.step()
        kernel, noise = learner.result(learn(np.arange(len(rows)), np.mean(states, axis=0)), nugget)
        trials.report.step()
        stage.kernels = [(own, part / noise) for own, part in (learner.result(state, nugget) for state in states)]
        return kernel, noise / (len(rows) if self.pool.numbers is None else self.whole.n_rows)

    def _judge(self, stage: _StandIns, kernel: Kernel, reg: float) -> Callable[[dict[str, Any]], Score] | None:
        """Score the likelihood's choice, then its neighbours. Return what scores further penalties at its width."""
        trials, first = self.trials, len(self.trials.done)

        @cache
        def scorer(width: float) -> Callable[[dict[str, Any]], Score]:
            params = {"regressor__kernel": kernel, "regressor__kernel__gamma": 2.0**width}
            return trials.scorer(stage, params, self._factors(stage))

        def best_penalty(width: float) -> Score:
            steps = () if stage.is_slow else (0.5,)
            return descend(partial(score, width), (0.0, 0.5, -0.5), steps, (-4, 6))[0]

        def score(width: float, power: float) -> Score:
            found = scorer(width)({"regressor__reg": reg * 10.0**power})
            # The walk ends where gains are too small to matter.
            unit = _FLAT * abs(trials.done[first].score.loss) + 1e-300
            return found._replace(loss=np.round(found.loss / unit), squared_error=abs(width) + abs(power))

        trials.margin = _MARGIN
        # The likelihood takes new rows to be like those it saw. Folds may say otherwise, and want a wider kernel.
        descend(best_penalty, (0.0,), () if self.uses_loo or stage.is_slow else (1.0,), (-6, 2))
        if trials.leader is not None and (best := trials.best.params).get("regressor__kernel") is kernel:
            # The decoder's own settings have no likelihood to defer to.
            trials.margin, along = 0.0, scorer(np.log2(best["regressor__kernel__gamma"]))
            axes = [axis for axis in nested("space", stage.judge.decoder_.axes) if axis.stage == "decode"]
            decode = cache(lambda values: along({"regressor__reg": best["regressor__reg"], **dict(values)}))
            if axes:
                walk(lambda place: decode(tuple(values_at(axes, place).items())), axes, {})
        return scorer(0.0) if self.uses_loo else None


def _hurry(trials: Trials, since: float, until: float) -> float:
    gone = trials.clock.share_gone()
    return 1.0 if gone >= until else (gone - since) / (until - since)


def _are_of_a_kind(X: np.ndarray, is_plain: bool) -> bool:
    """Whether most features are many measurements in like units, or the coordinates of one long vector."""
    if X.shape[1] < _MANY_FEATURES:
        return False
    are_fine = (np.diff(np.sort(X[:200], axis=0), axis=0) > 0).mean(axis=0) > 0.8
    ranges = np.ptp(X, axis=0)
    low, high = np.quantile(ranges[ranges > 0], [0.05, 0.95])
    return bool(are_fine.mean() > 0.9 or (is_plain and high < 30 * low))


def _centred(T: np.ndarray) -> np.ndarray:
    return T - np.nansum(T, axis=0) / np.maximum((~np.isnan(T)).sum(axis=0), 1)


def _sizes(T: np.ndarray) -> np.ndarray:
    """Each column's deviation. One that mostly has one value, as a rare label's does, goes by its range instead."""
    T = np.nan_to_num(_centred(T))
    low, high = np.quantile(T[:: len(T) // 1000 + 1], [0.25, 0.75], axis=0)
    return np.where(high > low, T.std(axis=0), np.ptp(T, axis=0) / 2)


def _are_small(sizes: np.ndarray) -> np.ndarray:
    return (sizes > 0) & (_UNLIKE_UNITS * sizes < sizes.max())


def _learning_targets(T: Array) -> np.ndarray:
    """A few dense columns, in which no target drowns the others by its units."""
    if not sparse.issparse(T):
        varies = (sizes := _sizes(T := _centred(T))) > 0
        T = T[:, varies] / np.maximum(sizes[varies], 2 * sizes[varies].min()) if varies.any() else T
        if (count := (patterns := gap_patterns(T)).max() + 1) > 1:  # columns may mix only if they have the same gaps
            return np.hstack([_narrowed(T[:, patterns == own], _MOST_TARGETS // count + 1) for own in range(count)])
    return _narrowed(T, _MOST_TARGETS)


def _narrowed(T: Array, most: int) -> np.ndarray:
    if T.shape[1] > most:
        return T @ np.random.default_rng(0).choice([-1.0, 1.0], (T.shape[1], most))
    return T.toarray() if sparse.issparse(T) else T
