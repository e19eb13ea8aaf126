"""The estimator that tunes itself."""

from collections.abc import Callable
from functools import cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, ParameterGrid, check_cv
from sklearn.utils import check_random_state, get_tags, indexable

from ..._backend._memory import fits_in_memory
from ..._base import check_count
from ..._linalg import decomposition_bytes
from ...parallel import Shards, broadcast, job, sample_rows, ticker
from ...regressors import KernelRidge, Regressor
from .._pairing import Training, prepare, training_inputs
from .._predictor import Predictor, StructuredPredictor
from ._automatic import AutomaticSearch
from ._scoring import SCORED_ROWS, Data, Folds, Stage
from ._trials import Trials

_FOLDS = 5
# No automatic search decomposes a wider matrix: beyond it the regressors work on features.
_LARGEST_DECOMPOSITION = 6000
# Rows on which kernel families are screened, with leave-one-out and with refits.
_SCREEN_ROWS = 1250
_SCREEN_ROWS_WITH_FOLDS = 750


class StructuredPredictorCV(Predictor):
    """A `StructuredPredictor` that chooses its settings by held-out task loss, then refits on all rows.

    Each setting is decoded and scored with the space's own loss. Leave-one-out is exact and takes one
    decomposition per kernel; regressors without it are scored on five shuffled folds.

    Parameters
    ----------
    space, regressor, n_jobs
        As for `StructuredPredictor`.
    param_grid : dict or list of dicts, optional
        Values to try, under keys such as ``"regressor__reg"`` and ``"regressor__kernel__gamma"``. Without a grid,
        the search covers whichever of ``kernel``, its ``gamma``, ``reg`` and ``n_neighbors`` the regressor leaves
        as None, and widens each range while the best value is at its edge.
    cv : int, splitter or iterable of splits, optional
        Use these folds in place of leave-one-out. An integer means shuffled folds, which keep ``groups`` whole.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the subsamples.

    Attributes
    ----------
    best_params_ : dict
    best_estimator_ : StructuredPredictor
    best_score_ : float
        Minus the held-out loss. It is optimistic, being the best of many.
    best_index_ : int
    cv_results_ : dict of columns
        ``params``, ``param_<key>``, ``mean_test_score``, its standard error ``std_test_score``,
        ``rank_test_score``, and ``n_samples``, the rows that the setting was scored on.

    Examples
    --------
    >>> from structkit.datasets import make_multilabel
    >>> from structkit.spaces import Multilabel
    >>> X, Y = make_multilabel(300, random_state=0)
    >>> sorted(StructuredPredictorCV(Multilabel("hamming")).fit(X, Y).best_params_)
    ['regressor__kernel', 'regressor__kernel__gamma', 'regressor__reg']
    """

    def __init__(
        self,
        space: Any,
        regressor: Any = None,
        param_grid: Any = None,
        *,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.space = space
        self.regressor = regressor
        self.param_grid = param_grid
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then refit the winner. With ``groups``, no group is both trained on and scored."""
        X = training_inputs(X, self.regressor)
        with job(X, self.n_jobs):
            # Fitting the space to all rows finds a bad output, by its own row number, before any work.
            training = prepare(self.space, self.regressor, X, y, sample_weight)
            model = StructuredPredictor(self.space, training.regressor, n_jobs=self.n_jobs)
            # A subset may lack a label that the loss refers to.
            on_subsets = StructuredPredictor(self.space.with_labels_of(training.encoding.seen), training.regressor)
            with ticker("Tuning") as tick:
                trials = Trials(on_subsets, tick)
                self._search(trials, training, groups, prefers_loo=self.cv is None and groups is None)
                if broadcast(trials.all_failed, X) and self.cv is None:
                    # A model that interpolates a row has no leave-one-out formula there.
                    trials.done = []
                    self._search(trials, training, groups, prefers_loo=False)
            trials.done = broadcast(trials.done, X)
            best_index = trials.best_index()
            best = trials.done[best_index]
            winner = clone(model).set_params(**clone(best.params, safe=False)).fit(X, y, sample_weight)
        self.best_estimator_ = winner
        self.best_index_, self.best_params_, self.best_score_ = best_index, best.params, -best.score.loss
        self.cv_results_ = trials.results()
        self.pair_ = winner.pair_
        return self

    def _search(self, trials: Trials, training: Training, groups: Any, prefers_loo: bool) -> None:
        X, Y, (weights, _, n_rows), encoding, regressor = training
        if n_rows < 2:
            raise ValueError("Tuning needs at least 2 rows of positive weight; got 1 sample. Use StructuredPredictor.")
        (n, r), random = (
            encoding.T.shape,
            np.random.RandomState(broadcast(check_random_state(self.random_state).randint(2**31), X)),
        )
        grid = None if self.param_grid is None else list(ParameterGrid(self.param_grid))
        if grid == []:
            raise ValueError("param_grid is empty. Give at least one setting, or None for the automatic search.")
        first = regressor if grid is None else trials.configured(grid[0]).regressor
        X = first.check_samples(X) if isinstance(first, Regressor) else indexable(X)[0]
        Y = Y if isinstance(Y, Shards) else indexable(self.space.by_rows(Y))[0]
        data, folds = (
            Data(X, Y, weights, get_tags(first).input_tags.pairwise),
            self._folds(X, Y, n, weights, groups, random),
        )
        judge = encoding.space if trials.model.space is self.space else clone(trials.model.space).fit(encoding.seen)

        def whole(size: int) -> Stage:
            return Stage(data, n_rows, sample_rows(n, weights, size, random), folds, judge, prefers_loo)

        if grid is not None:
            # The default regressor promises to fit in memory, so its search takes a sample if it must.
            is_exact_default = self.regressor is None and isinstance(regressor, KernelRidge)
            size = _rows_that_fit(n_rows, r, n_rows, False) if is_exact_default else n_rows
            _search_grid(trials, whole(SCORED_ROWS) if size == n_rows else whole(size).restricted(size), grid, n_rows)
        elif not isinstance(regressor, Regressor):
            trials.path(whole(SCORED_ROWS), {})()
        elif not regressor.can_subsample:
            AutomaticSearch(trials, stage := whole(SCORED_ROWS), stage, n_rows).run()
        else:
            uses_loo = prefers_loo and regressor.has_leave_one_out
            size = min(n_rows, regressor.tuning_rows(X) // (1 if uses_loo else 2))
            size = broadcast(_rows_that_fit(size, r, _LARGEST_DECOMPOSITION, not uses_loo), X)
            final = whole(size).restricted(size)
            size = _SCREEN_ROWS if uses_loo else _SCREEN_ROWS_WITH_FOLDS
            AutomaticSearch(trials, final.restricted(size) if final.n_rows > 1.4 * size else final, final, n_rows).run()

    def _folds(self, X: Any, Y: Any, n: int, weights: Any, groups: Any, random: Any) -> Callable[[], Folds]:
        """The folds, made on first use. A bad ``cv`` or ``groups`` is refused now."""
        if isinstance(X, Shards):
            Y, groups = None if self.cv is None or isinstance(self.cv, Integral) else Y[:], _gathered(X, groups)
        if groups is not None and len(groups) != n:
            raise ValueError(f"groups has {len(groups)} entries, but X has {n} rows. Give one per row.")
        splitter, seed = self.cv, random.randint(2**31)
        if splitter is None or isinstance(splitter, Integral):
            units = n if groups is None else len(np.unique(np.asarray(groups)))
            count = min(_FOLDS, units) if splitter is None else check_count(splitter, "cv", low=2)
            splitter = (KFold if groups is None else GroupKFold)(count, shuffle=True, random_state=seed)
        splitter = check_cv(splitter)

        @cache
        def folds() -> Folds:
            live = np.ones(n, bool) if weights is None else weights[:] > 0
            splits = ((_row_numbers(a, n), _row_numbers(b, n)) for a, b in splitter.split(np.empty((n, 1)), Y, groups))
            return [(train, test) for train, test in splits if live[train].any() and live[test].any()]

        return folds


def _row_numbers(side: Any, n: int) -> np.ndarray:
    try:
        return np.arange(n)[side if isinstance(side, np.ndarray) else list(side)]
    except IndexError as error:
        raise ValueError(f"Each side of a fold in cv must be row numbers below {n}, or a mask. {error}") from None


def _gathered(X: Shards, groups: Any) -> Any:
    return None if groups is None else X.align(groups, "groups")[:]


def _rows_that_fit(size: int, r: int, widest: int, diagonal: bool) -> int:
    """At most ``size`` rows: as many as can be decomposed in half of the free memory."""
    while size > 500 and not fits_in_memory(
        2 * decomposition_bytes(min(size, widest), min(size, r) + SCORED_ROWS, diagonal)
    ):
        size = min(size, widest) * 3 // 4
    return size


def _search_grid(trials: Trials, stage: Stage, grid: list[dict[str, Any]], n_rows: int) -> None:
    """Score every setting. Those that differ only in the path parameter share their decomposition."""
    groups: dict[Any, list[int]] = {}
    for position, params in enumerate(grid):
        key = f"regressor__{getattr(params.get('regressor', trials.model.regressor), 'path_parameter', None)}"
        rest = tuple((name, id(value)) for name, value in sorted(params.items()) if name != key)
        groups.setdefault((key if key in params else None, rest), []).append(position)
    for (key, _), positions in groups.items():
        score = trials.path(stage, grid[positions[0]], key, n_rows / stage.n_rows if key == "regressor__reg" else 1)
        for position in positions:
            score(grid[position].get(key))
    order = np.argsort(np.concatenate(list(groups.values())))
    trials.done = [trials.done[position] for position in order]
