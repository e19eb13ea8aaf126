"""The estimator that tunes itself."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, ParameterGrid, check_cv
from sklearn.utils import check_random_state, get_tags, indexable

from ..._base import check_choice, check_count, check_number
from ..._data._copies import find_copies, without_copies
from ..._data._labels import Alphabet, label_array
from ..._data._settings import seeded
from ..._saving import saves
from ...parallel import Report, Shards, broadcast, job
from ...regressors import Regressor
from ...spaces import Multilabel
from .._calibration import held_out_parts, learns
from .._pairing import Training, prepare, read_table, reads_tables, sets_kernel, training_inputs
from .._predictor import Predictor, StructuredPredictor
from ._automatic import AutomaticSearch
from ._dense import DenseSearch
from ._learnt import LearntSearch
from ._sample import Data, draw
from ._scoring import SCORED_ROWS, Folds, Score, Stage
from ._trials import Clock, OutOfTime, Trials, path_key

_FOLDS = 5
# Up to this share of copies, any regressor is nearly the same with each set of them as one heavier row.
_FEW_COPIES = 0.05
# Rows on which kernel families are screened, with leave-one-out and with refits.
_SCREEN_ROWS = 1250
_SCREEN_ROWS_WITH_FOLDS = 750
# Rows on which another library's regressor is tuned.
_FOREIGN_ROWS = 20_000


@saves("best_estimator_", "cv_results_", "pair_", "best_index_", "best_params_", "best_score_")
class StructuredPredictorCV(Predictor):
    """A `StructuredPredictor` that chooses its settings by held-out task loss, then refits on all rows.

    By default it takes any table, and learns a kernel that weighs and warps each column.
    Each setting is decoded and scored with the space's own loss. Leave-one-out is exact and takes one
    decomposition per kernel; regressors without it are scored on five shuffled folds. Copies of a row are held out
    together. Where equal inputs often have different outputs, or the inputs take few values, equal rows count as copies
    only if the whole table is repeated, the outputs are too fine to coincide, each of many inputs occurs equally
    often, or a few equal measurements agree nine times in ten.

    Parameters
    ----------
    space, regressor, n_jobs
        As for `StructuredPredictor`.
    param_grid : dict or list of dicts, optional
        Values to try, under keys such as ``"regressor__reg"`` and ``"regressor__kernel__gamma"``. Without a grid,
        the search covers what the regressor leaves at its default, such as the ``kernel``, its ``gamma`` and the
        penalty, and widens each range while the best value is at its edge.
    cv : int, splitter or iterable of splits, optional
        Use these folds in place of leave-one-out. An integer means shuffled folds, which keep ``groups`` whole.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the subsamples, and every part whose own ``random_state`` is None.
    time_limit : float, optional
        Seconds after which no further setting is started. At least one is scored, and the refit comes on top.
    verbose : "auto" or bool, default="auto"
        "auto" shows a bar on a screen, and writes a line a minute to a log. True always writes lines, to standard
        error. False shows nothing.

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

    Notes
    -----
    A stand-in for the learnt kernel scores a third of the rows (up to 300 rows, all three thirds), or each fold in
    turn. The model's own kernel then learns on from all rows. A Gaussian cannot win by neglecting a target in
    small units. Up to 64 targets without gaps get ``Penalties``, for each target or each principal direction of the
    estimates, if that lowers the squared error by 2% and 2.5 standard errors; on folds, only if their sizes differ
    tenfold. A loss with several columns for one label, such as F1, gets none.

    Ranges reach from ``10^-6`` to ``10^9`` times the default ``reg``, and from ``4^-6`` to ``4^12`` times the default
    ``gamma``. Steps that promise too little to reach the best loss are left out. Kernel families are screened on 1,250
    rows. The best is tuned again on up to 6,000 (40,000 for the feature regressors), where the width moves only while
    each step gains a tenth of a standard error. Another library's regressor is tuned on up to 20,000 rows. Samples draw
    rows by weight, and are reweighted to stand for all rows. ``n * reg`` is held fixed, and ``cv_results_`` gives
    ``reg`` as for all rows. At most 2,000 fixed rows are decoded for leave-one-out, and 20,000 in each fold, or fewer
    if decoding is slow; ``std_test_score`` is over those.

    From 4,000 rows, ``KernelRidge`` and ``LocalRidge`` also try narrow kernels on a dozen small neighbourhoods, which
    show detail that a sample hides. If one wins there, there are 90,000 rows, or a fixed kernel was tuned on under a
    third, the width and ``reg`` are tuned again on up to 30,000 rows at the data's own density.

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
        time_limit: float | None = None,
        verbose: Any = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.space = space
        self.regressor = regressor
        self.param_grid = param_grid
        self.cv = cv
        self.random_state = random_state
        self.time_limit = time_limit
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then refit the winner. With ``groups``, no group is both trained on and scored."""
        X = training_inputs(X, self.regressor)
        with job(X, self.n_jobs):
            trials, model = self._trials(X, y, sample_weight, groups)
            best = trials.best
            winner = clone(model).set_params(**seeded(best.params, trials.seed))
            winner._fit(winner.space, X, y, sample_weight, chunked=False, held_out=trials.held_out)
            if (closest := self._for_probabilities(trials, winner.space_, X)) is not None:
                other = clone(model).set_params(**seeded(closest[0].params, trials.seed))
                other._fit(other.space, X, y, sample_weight, chunked=False, held_out=closest[1])
                winner.pair_ = winner.pair_._replace(for_probabilities=other.pair_)
        self.best_estimator_ = winner
        self.best_index_, self.best_params_, self.best_score_ = trials.leader, best.params, -best.score.loss
        self.cv_results_ = trials.results()
        self.pair_ = winner.pair_
        return self

    def _for_probabilities(self, trials: Trials, space: Any, X: Any) -> Any:
        """A setting, and its estimates, that is worth a fit of its own for the probabilities of label sets.

        A loss that cuts the estimates at a half favours a weak penalty, which leaves the small ones noisy.
        """
        if self.param_grid is not None or not isinstance(space, Multilabel) or learns(space) or isinstance(X, Shards):
            return None
        closest, best = trials.closest, trials.best
        is_comparable = closest is not None and closest[0].n_samples == best.n_samples
        return closest if is_comparable and closest[0].score.squared_error < 0.95 * best.score.squared_error else None  # type: ignore[index]

    def _trials(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Trials, StructuredPredictor]:
        """The scored settings, and the model that they are settings of."""
        seconds = None if self.time_limit is None else check_number(self.time_limit, "time_limit", strict=True)
        verbose = bool(self.verbose) if isinstance(self.verbose, Integral) else self.verbose
        check_choice(verbose, "verbose", ("auto", True, False))
        clock = Clock(seconds, partial(broadcast, X=X))
        seed = broadcast(int(check_random_state(self.random_state).randint(2**31)), X)
        space, regressor = seeded((self.space, self.regressor), seed)
        # Fitting the space to all rows finds a bad output, by its own row number, before any work.
        training = prepare(space, regressor, X, y, sample_weight)
        is_open = self.param_grid is None or any(map(sets_kernel, ParameterGrid(self.param_grid)))
        if regressor is None and is_open and hasattr(training.regressor, "kernel"):
            training.regressor.kernel = None  # which leaves it open
        model = StructuredPredictor(space, training.regressor, n_jobs=self.n_jobs)
        # A subset may lack a label that the loss refers to.
        on_subsets = StructuredPredictor(space.with_labels_of(training.encoding.seen), training.regressor)
        judge = training.encoding.space
        if on_subsets.space is not space:
            judge = clone(on_subsets.space).fit(training.encoding.seen)
        given = training.X if training.table is None else X
        prefers_loo = self.cv is None and groups is None and not judge.decoder_.learns_from_others
        with Report("Tuning", verbose) as report, suppress(OutOfTime):
            trials = Trials(on_subsets, seed, clock, report)
            self._search(trials, training, given, judge, groups, prefers_loo)
            if broadcast(trials.leader is None, X) and prefers_loo:
                # A model that interpolates a row has no leave-one-out formula there.
                trials.done = []
                self._search(trials, training, given, judge, groups, prefers_loo=False)
        trials.done, trials.leader = broadcast((trials.done, trials.leader), X)
        return trials, model

    def _search(
        self, trials: Trials, training: Training, given: Any, judge: Any, groups: Any, prefers_loo: bool
    ) -> None:
        """``given`` is ``X`` before it was read as a table."""
        Y, (weights, _, n_rows), encoding, regressor = training[1:5]
        if n_rows < 2:
            raise ValueError("Tuning needs at least 2 rows of positive weight; got 1 sample. Use StructuredPredictor.")
        if self.param_grid != {} and encoding.space._training.are_all_equal:  # an empty grid only scores
            raise ValueError(
                "Every row of y has the same output, one class, so each setting would score as perfect. Check y, or "
                "fit it with StructuredPredictor."
            )
        n, random = encoding.T.shape[0], np.random.RandomState(trials.seed)
        grid = None if self.param_grid is None else list(ParameterGrid(self.param_grid))
        if grid == []:
            raise ValueError("param_grid is empty. Give at least one setting, or None for the automatic search.")
        first = regressor if grid is None else trials.configured(grid[0]).regressor
        X = _inputs(training, given, first)
        Y = Y if isinstance(Y, Shards) else indexable(self.space.by_rows(Y))[0]
        weights, pairwise = None if weights is None else weights[:], get_tags(first).input_tags.pairwise
        origins = find_copies(X, encoding.T, weights, pairwise)
        if origins is not None and prefers_loo:
            # Leave-one-out holds copies out together once the first has the weight of all. Otherwise folds must.
            merged = np.bincount(origins, weights, n).astype(np.float64)
            are_few = np.count_nonzero(merged) >= (1 - _FEW_COPIES) * n_rows
            prefers_loo = all(
                getattr(other, "has_leave_one_out", False) and (are_few or other.weighs_as_copies)
                for other in (params.get("regressor", regressor) for params in grid or [{}])
            )
            weights = merged if prefers_loo else weights
        data = Data(X, Y, weights, origins, pairwise)
        groups = _gathered(X, groups) if isinstance(X, Shards) else groups
        ids = None if groups is None else _group_numbers(groups, n)
        folds = self._folds(data, n, given, ids if self._counts_folds else groups, random.randint(2**31))

        def whole(size: int) -> Stage:
            return Stage(data, n, draw(n, weights, size, random), folds, judge, prefers_loo)

        if grid is not None:
            _search_grid(trials, whole(SCORED_ROWS), grid, partial(_inputs, training, given))
        elif not isinstance(regressor, Regressor):
            # No screening: little is known of how its parameters carry over from a few rows.
            final = (stage := whole(_FOREIGN_ROWS)).restricted(_FOREIGN_ROWS)
            AutomaticSearch(trials, final, final, stage.n_effective).run()
        elif not regressor.can_subsample:
            AutomaticSearch(trials, stage := whole(SCORED_ROWS), stage, stage.n_effective).run()
        else:
            uses_loo = prefers_loo and regressor.has_leave_one_out
            size = min(n_rows, regressor.tuning_rows(X) // (1 if uses_loo else 2))
            stage = whole(size)
            learnt = (
                LearntSearch(trials, stage, training, ids) if self.regressor is None and regressor.keeps_rows else None
            )

            def search_fixed(trusted: Score | None = None) -> None:
                final = stage.restricted(size)
                few = _SCREEN_ROWS if uses_loo else _SCREEN_ROWS_WITH_FOLDS
                screen = final.restricted(few) if final.n_rows > 1.4 * few else final
                AutomaticSearch(trials, screen, final, stage.n_effective, trusted).run()

            if learnt is None:
                search_fixed()
            else:
                learnt.run(search_fixed)
            DenseSearch(trials, stage, size).run()

    @property
    def _counts_folds(self) -> bool:
        return self.cv is None or isinstance(self.cv, Integral)

    def _folds(self, data: Data, n: int, given: Any, groups: Any, seed: int) -> Callable[[], Folds]:
        """The folds, made on first use. A bad ``cv`` or ``groups`` is refused now."""
        X, Y, weights, origins = data[:4]
        is_count = self._counts_folds
        if isinstance(X, Shards):  # which a splitter could not read
            given, Y = np.empty((n, 1)), None if is_count else Y[:]
        if is_count:
            if groups is not None and not groups.any():
                raise ValueError("groups names one group, so none can be held out. Give several, or leave groups out.")
            groups = origins if groups is None else groups
            units = n if groups is None else len(np.unique(groups))
            count = min(_FOLDS, units) if self.cv is None else check_count(self.cv, "cv", low=2)
            splitter = (KFold if groups is None else GroupKFold)(count, shuffle=True, random_state=seed)
        else:
            splitter = seeded(check_cv(self.cv), seed)

        @cache
        def folds() -> Folds:
            live = np.ones(n, bool) if weights is None else weights > 0
            splits = [(_row_numbers(a, n), _row_numbers(b, n)) for a, b in splitter.split(given, Y, groups)]
            if is_count:
                splits = [(without_copies(train, test, origins), test) for train, test in splits]
            return [(train, test) for train, test in splits if live[train].any() and live[test].any()]

        return folds


def held_out_estimates(model: StructuredPredictor, X: Any, y: Any, sample_weight: Any) -> Any:
    """The estimates of a model as it is for rows that it did not see, as `calibrate` takes them."""
    with job(X, model.n_jobs):
        trials = StructuredPredictorCV(model.space, model.regressor, {}, verbose=False)._trials(
            X, y, sample_weight, None
        )[0]
    return held_out_parts(trials.held_out, y)


def _row_numbers(side: Any, n: int) -> np.ndarray:
    try:
        return np.arange(n)[side if isinstance(side, np.ndarray) else list(side)]
    except IndexError as error:
        raise ValueError(f"Each side of a fold in cv must be row numbers below {n}, or a mask. {error}") from None


def _gathered(X: Shards, groups: Any) -> Any:
    return None if groups is None else X.align(groups, "groups")[:]


def _group_numbers(groups: Any, n: int) -> np.ndarray:
    if len(labels := label_array(groups, "groups")) != n:
        raise ValueError(f"groups has {len(labels)} entries, but X has {n} rows. Give one per row.")
    return Alphabet.found_in(labels).codes(labels)


def _inputs(training: Training, given: Any, regressor: Any) -> Any:
    """The inputs as this regressor would get them in the refit."""
    is_alike = reads_tables(regressor) == reads_tables(training.regressor)
    X = training.X if is_alike else read_table(given, regressor, training.weights.values)[0]
    return regressor.check_samples(X) if isinstance(regressor, Regressor) else indexable(X)[0]


def _search_grid(trials: Trials, stage: Stage, grid: list[dict[str, Any]], inputs: Callable[[Any], Any]) -> None:
    """Score every setting. Those that differ only in the path parameter share their decomposition."""
    groups: dict[Any, list[int]] = {}
    for position, params in enumerate(grid):
        key = path_key(params.get("regressor", trials.model.regressor))
        rest = tuple((name, id(value)) for name, value in sorted(params.items()) if name != key)
        groups.setdefault((key if key in params else None, rest), []).append(position)
    trials.report.plan(len(grid))
    stages: dict[tuple[bool, bool], Stage] = {}
    with suppress(OutOfTime):
        for (key, _), positions in groups.items():
            regressor = trials.configured(grid[positions[0]]).regressor
            if (kind := (isinstance(regressor, Regressor), reads_tables(regressor))) not in stages:
                stages[kind] = stage.with_inputs(inputs(regressor)) if stages else stage  # which suits the first
            score = trials.scorer(stages[kind], grid[positions[0]], {})
            for position in positions:
                score({key: grid[position][key]} if key else {})
    trials.arrange(np.argsort(np.concatenate(list(groups.values()))[: len(trials.done)]))
