"""The conformal predictor."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._backend._batches import stack, take_rows
from ..._base import IncompatibleError, check_count, check_number
from ..._data._frames import in_memory, with_index_of
from ..._data._validation import count_rows
from .._calibration import label_space
from ._calibration import Calibrated, rank
from ._outputs import ROUNDING, ends, in_own_units, labels_above, limits_by_group
from ._queries import Queries, ask, by_rows, final_model, length, local

_FIRST_K = 8
# Entries in one table of scores, and outputs in one call of a k-best decoder.
_TABLE_ENTRIES, _LISTED_OUTPUTS = 2**22, 2**16


class AbstentionCurve(NamedTuple):
    """For each limit on the estimated risk, the share of rows that abstain and the mean loss of the others."""

    max_risk: np.ndarray
    rate: np.ndarray
    loss: np.ndarray


class ConformalPredictor(Calibrated):
    """Loss radii and sets of outputs that hold the truth with a chosen probability, by split conformal prediction.

    Each of ``n`` held-out rows gets a score, and the limit is the ``ceil((n + 1) * coverage)``-th smallest. A new row
    that is exchangeable with them stays within it with probability at least ``coverage``, whatever the model. That
    probability is an average over queries and calibration sets; it does not hold for each query alone.

    Parameters
    ----------
    estimator : estimator
        A `StructuredPredictor`, `StructuredPredictorCV`, `SequenceTagger`, `PartPredictor` or ensemble, or a pipeline
        or scikit-learn search that ends in one.
    coverage : float, default=0.9
        The default of each method's ``coverage``, which can change without a new calibration.
    by : "class", optional
        Let the guarantee of sets hold for each true class, and that of `predict_labels` for each label. One with too
        few calibration rows is then always included.
    prefit : bool, optional
        Whether to use the fitted estimator as it is, so that all rows of `fit` calibrate. A fitted estimator is
        refused until this says what to do with it.
    calibration_size : float or int, optional
        The share, or number, of the rows or groups that `fit` holds out. By default a quarter.
    conformity : {"auto", "risk", "loss"}, default="auto"
        What a set holds. ``"risk"``: the outputs whose estimated risk is within a limit of the prediction's, so that
        easy queries get small sets. ``"loss"``: those within the radius of the prediction. ``"auto"`` is ``"risk"``
        unless some training outputs are no possible predictions, as with ratings or tied rankings.
    adaptive : bool, default=False
        Let the radius grow with each query's estimated risk. A tenth of the calibration rows then set its floor.
    random_state : int, RandomState or None, default=0
        Seeds the split.

    Attributes
    ----------
    estimator_ : estimator
    radius_ : float
        The radius of every query, unless it is adaptive.
    conformity_ : str
    calibration_losses_, calibration_risks_ : ndarray of shape (n,)
        The loss of each held-out prediction, and the model's estimate of it.

    Examples
    --------
    >>> from structkit import StructuredPredictor
    >>> from structkit.datasets import make_rankings
    >>> from structkit.spaces import Rankings
    >>> X, ranks = make_rankings(500, n_items=4)
    >>> model = ConformalPredictor(StructuredPredictor(Rankings()), coverage=0.9).fit(X[:400], ranks[:400])
    >>> sets = model.predict_set(X[400:])
    >>> sum(true.tolist() in listed.tolist() for true, listed in zip(ranks[400:], sets)) >= 85
    True
    """

    def __init__(
        self,
        estimator: Any,
        coverage: float = 0.9,
        *,
        by: str | None = None,
        prefit: bool | None = None,
        calibration_size: float | None = None,
        conformity: str = "auto",
        adaptive: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.by = by
        self.prefit = prefit
        self.calibration_size = calibration_size
        self.conformity = conformity
        self.adaptive = adaptive
        self.random_state = random_state

    @property
    def radius_(self) -> float:
        """The loss that a prediction stays within with probability ``coverage``."""
        self._require_fitted("estimator_")
        if self._floor is not None:
            raise AttributeError("An adaptive radius differs from query to query. Call predict_radius.")
        try:
            self._require_loss_per_row()
        except IncompatibleError as error:
            raise AttributeError(error) from None
        return self._limit(self._ratios, None)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the estimator takes."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features, if ``X`` had any."""
        return self.estimator_.feature_names_in_

    def predict(self, X: Any) -> Any:
        """The estimator's predictions."""
        self._require_fitted("estimator_")
        return self.estimator_.predict(self._inputs(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean task loss of `predict`."""
        self._require_fitted("estimator_")
        model, X = final_model(self.estimator_, self._inputs(X))
        return model.score(X, y) if sample_weight is None else model.score(X, y, sample_weight=sample_weight)

    def predict_radius(self, X: Any, *, coverage: float | None = None) -> np.ndarray:
        """For each query, a radius with ``P(loss(truth, prediction) <= radius) >= coverage``, shape (q,)."""
        with self._threads():
            return np.concatenate([self._radii(queries, coverage) for _, queries in self._blocks(X)])

    def predict_interval(self, X: Any, *, coverage: float | None = None) -> np.ndarray:
        """The ends of an interval for each real output, in its own units, shape (q, ..., 2).

        Each holds its truth with probability ``coverage``. For all ``d`` at once, give ``1 - (1 - coverage) / d``.
        A `Product` gives the coordinates of its real parts side by side. Each interval has its own width; with
        ``Pinball([0.05, 0.95])`` they widen or narrow the outer quantiles.
        """
        with self._threads():
            if self._errors is None:
                raise IncompatibleError(
                    "predict_interval needs a model calibrated on Reals. Use predict_set or covers."
                )
            space = final_model(self.estimator_)[0].space_
            reach, found = self._errors[rank(len(self._errors), self._level(coverage))], []
            for _, queries in self._blocks(X):
                low, high = ends(space, queries.outputs)
                margins = np.multiply.outer(self._widths(queries.risks()), reach)
                margins = np.maximum(margins + ROUNDING * np.abs(margins), (low - high) / 2)
                found.append(np.stack([low - margins, high + margins], axis=-1))
        return in_own_units(space, np.concatenate(found))

    def predict_labels(self, X: Any, *, recall: float | None = None) -> Any:
        """One label set per query that holds, on average, at least the share ``recall`` of its true labels.

        ``recall`` is by default ``coverage``. With ``by="class"``, each label is found with that probability instead.
        """
        with self._threads():
            if self._true_labels is None:
                raise IncompatibleError("predict_labels needs a model calibrated on Multilabel. Use predict_set.")
            space: Any = label_space(final_model(self.estimator_)[0].space_)
            cuts = self._true_labels.cuts(self._level(recall, "recall"), len(space.classes_) if self.by else None)
            found = stack([labels_above(space, queries.G, cuts) for _, queries in self._blocks(X)])  # type: ignore[attr-defined]
        return with_index_of(space.form_.build(space.restore(found)), X)

    def covers(self, X: Any, Y: Any, *, coverage: float | None = None) -> np.ndarray:
        """Whether ``Y[i]`` is in the set of query ``i``, shape (q,). No set is listed, so it may be of any size."""
        with self._threads():
            Y, found = by_rows(self.estimator_, Y, "Y", count_rows(X := local(X), Y)), []
            for rows, queries in self._blocks(X):
                paired = queries.costs if self.conformity_ == "risk" else queries.losses
                own, true = np.arange(len(rows)), take_rows(Y, rows)
                found.append(paired(own, true) <= self._limits(queries, coverage) + self._allowances(true, coverage))
        return np.concatenate(found)

    def predict_set(
        self,
        X: Any,
        candidates: Any = None,
        *,
        candidates_per_query: Any = None,
        coverage: float | None = None,
        max_size: int | None = None,
    ) -> list[Any]:
        """One batch of outputs per query, best first, that holds the truth with probability ``coverage``.

        Parameters
        ----------
        X : q samples
        candidates : outputs, optional
            Return those that are in each query's set. The guarantee needs the truth to be among them.
        candidates_per_query : q lists of outputs, optional
            The same, with each query's own list.
        coverage : float, optional
        max_size : int, optional
            Without candidates the model lists its own best outputs, and refuses a set of more than this many, by
            default 10,000. A loss with no k-best decoder lists training outputs. True outputs that could never be
            listed, such as a new class, raise the limit for the others; if there are too many, it asks for candidates.
        """
        X = local(X)
        if candidates is not None and candidates_per_query is not None:
            raise ValueError("Give candidates or candidates_per_query, not both.")
        with self._threads():
            if candidates is None and candidates_per_query is None and self._gaps_by_class is not None:
                candidates, max_size = final_model(self.estimator_)[0].classes_, None
            if candidates is None and candidates_per_query is None:
                return self._listed_sets(X, coverage, check_count(10_000 if max_size is None else max_size, "max_size"))
            if max_size is not None:
                raise ValueError("max_size only limits sets that are listed without candidates. Leave it out.")
            if candidates is None:
                return self._own_candidate_sets(X, candidates_per_query, coverage)
            candidates, sets = self._checked(candidates, "candidates"), []
            for _, queries in self._blocks(X, _TABLE_ENTRIES // length(candidates) + 1):
                by_risk = self.conformity_ == "risk"
                table = queries.cost_table(candidates) if by_risk else queries.table(queries.losses, candidates)
                limits = self._limits(queries, coverage)[:, None] + self._allowances(candidates, coverage)
                sets += [_members(candidates, *row) for row in zip(table, limits, strict=True)]
            return sets

    def expected_loss(self, X: Any) -> np.ndarray:
        """The model's own estimate of each prediction's loss, shape (q,). It ranks queries, with no guarantee."""
        with self._threads():
            return np.concatenate([queries.risks() for _, queries in self._blocks(X)])

    def abstains(self, X: Any, *, rate: float | None = None, max_risk: float | None = None) -> np.ndarray:
        """Which queries to leave unanswered because their `expected_loss` is too high, shape (q,). Give one limit.

        Parameters
        ----------
        X : q samples
        rate : float, optional
            Abstain on the riskiest queries, with probability at most this.
        max_risk : float, optional
            Abstain where the estimate is above this. `abstention_curve` shows what each limit achieves.
        """
        self._require_fitted("estimator_")
        if (rate is None) == (max_risk is None):
            raise ValueError("Give either rate, the share of queries to abstain on, or max_risk.")
        if rate is None:
            limit = check_number(max_risk, "max_risk", low=-np.inf)
        else:
            risks = np.append(np.sort(self.calibration_risks_), np.inf)
            allowed = int(len(risks) * check_number(rate, "rate", high=1) + ROUNDING)
            limit = -np.inf if allowed == len(risks) else risks[-1 - allowed]
        return self.expected_loss(X) > limit + ROUNDING * np.abs(self.calibration_risks_).max()

    def abstention_curve(self) -> AbstentionCurve:
        """The arrays ``max_risk``, ``rate`` and ``loss``: what each limit does on the calibration rows."""
        self._require_fitted("estimator_")
        limits, groups, counts = np.unique(self.calibration_risks_, return_inverse=True, return_counts=True)
        answered = np.cumsum(counts)
        losses = np.cumsum(np.bincount(groups, self.calibration_losses_)) / answered
        return AbstentionCurve(limits, 1 - answered / answered[-1], losses)

    def _blocks(self, X: Any, most: int | None = None) -> Iterator[tuple[np.ndarray, Queries]]:
        return ask(self.estimator_, self._inputs(local(X)), most)

    def _checked(self, candidates: Any, name: str) -> Any:
        if not length(candidates := in_memory(candidates)):
            raise ValueError(f"{name} is empty. Give at least one output.")
        return by_rows(self.estimator_, candidates, name)

    def _level(self, coverage: float | None, name: str = "coverage") -> float:
        level = self.coverage if coverage is None else coverage
        rank(2**62, level, name)  # refuses a level that no number of rows could give
        return level

    def _limit(self, scores: np.ndarray, coverage: float | None) -> float:
        return float(scores[rank(len(scores), self._level(coverage))])

    def _allowances(self, Y: Any, coverage: float | None) -> Any:
        """With a guarantee by class, how far each of these may cost more than the prediction. Otherwise 0."""
        if self._gaps_by_class is None:
            return 0.0
        count = len(final_model(self.estimator_)[0].classes_)
        gaps, classes = self._gaps_by_class
        limits = limits_by_group(gaps, classes, count, self._level(coverage))
        return np.append(limits.clip(0) * (1 + ROUNDING), -np.inf)[self._class_codes(Y)]

    def _radii(self, queries: Queries, coverage: float | None) -> np.ndarray:
        self._require_loss_per_row()
        radius = self._limit(self._ratios, coverage)
        if self._floor is None:
            return np.full(queries.q, radius)
        return radius * (1 + ROUNDING) * self._spread(queries.risks())

    def _limits(self, queries: Queries, coverage: float | None, gaps: np.ndarray | None = None) -> np.ndarray:
        """The largest cost, or loss, of a member of each query's set."""
        if self.conformity_ == "loss":
            return self._radii(queries, coverage) * (1 + ROUNDING)
        own = queries.own_costs
        gap = 0.0 if self._gaps_by_class else self._limit(self._gaps if gaps is None else gaps, coverage)
        return own + max(gap, 0.0) + ROUNDING * (np.abs(own) + abs(gap) + self.calibration_losses_.mean())

    def _own_candidate_sets(self, X: Any, lists: Any, coverage: float | None) -> list[Any]:
        if len(lists) != (q := count_rows(X, lists)):
            raise ValueError(f"candidates_per_query has {len(lists)} lists for {q} queries.")
        lists, sets = [self._checked(own, f"candidates_per_query[{j}]") for j, own in enumerate(lists)], []
        for rows, queries in self._blocks(X):
            paired = queries.costs if self.conformity_ == "risk" else queries.losses
            for own, (row, limit) in enumerate(zip(rows, self._limits(queries, coverage), strict=True)):
                scores = paired(np.full(length(lists[row]), own), lists[row])
                sets.append(_members(lists[row], scores, limit + self._allowances(lists[row], coverage)))
        return sets

    def _listed_sets(self, X: Any, coverage: float | None, max_size: int) -> list[Any]:
        if self.conformity_ == "loss":
            raise ValueError("Sets of outputs within a loss radius cannot be listed. Give candidates, or use covers.")
        if np.isinf(self._limit(self._listed_gaps, coverage)):
            raise ValueError(
                f"Only {np.isfinite(self._listed_gaps).mean():.0%} of the calibration outputs are among those that the "
                "model can list, too few for this coverage. Give candidates, or use covers or predict_radius."
            )
        sets = [None] * count_rows(X, ())
        for rows, queries in self._blocks(X):
            limits, k = self._limits(queries, coverage, self._listed_gaps), min(_FIRST_K, max_size + 1)
            # Depth first and one query ahead, so that a set that is too large is met before much work is done.
            pending = [(part, k) for part in np.split(np.arange(len(rows)), [1])[::-1] if len(part)]
            while pending:
                part, k = pending.pop()
                if len(part) > (most := max(1, _LISTED_OUTPUTS // k)):
                    pending.append((part[most:], k))
                    part = part[:most]
                outputs, costs = queries.best(part, k)
                sizes = (costs <= limits[part, None]).sum(axis=1)
                for place in np.flatnonzero(sizes < k):
                    sets[rows[part[place]]] = take_rows(outputs[place], np.arange(sizes[place]))
                if len(part := part[sizes == k]):
                    if k > max_size or queries.surely_exceeds(part[0], limits[part[0]], max_size):
                        raise ValueError(
                            f"The set of X row {rows[part[0]]} has more than max_size={max_size:,} outputs. Raise "
                            "max_size, lower the coverage, give candidates, or use covers or predict_radius."
                        )
                    pending.append((part, min(4 * k, max_size + 1)))
        return sets


def _members(candidates: Any, scores: np.ndarray, limit: Any) -> Any:
    inside = np.flatnonzero(scores <= limit)
    return take_rows(candidates, inside[np.argsort(scores[inside], kind="stable")])
