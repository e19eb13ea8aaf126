"""The search without a grid. It compares the regressor's variants, and walks the axes that the parts describe.

Variants are screened on a subsample. The best is then tuned again on as many rows as is affordable.
"""

from functools import cache, partial
from typing import Any, NamedTuple

from ..._data._axis import Axis, nested
from ...regressors import Regressor, axes_of
from .._by_pattern import ByPattern
from ._scoring import FAILED, Score, Stage
from ._trials import Trials
from ._walk import Place, values_at, walk

# On many rows, a step must gain this many standard errors for the next to be tried.
_WORTHWHILE = 0.1
# Rows that find the regressor's defaults.
_PILOT_ROWS = 600


class _Found(NamedTuple):
    score: Score
    #: Parameters of the regressor.
    variant: dict[str, Any]
    #: On the axes that need a refit, and on the others.
    place: Place
    cheap_place: Place


class AutomaticSearch:
    """Tunes whatever the parts of the base model leave open.

    With the score of a ``trusted`` model, it goes only as far as it might beat that, with one of the first variants.
    """

    def __init__(
        self, trials: Trials, screen: Stage, final: Stage, n_effective: float, trusted: Score | None = None
    ) -> None:
        self.trials, self.screen, self.final, self.n_effective = trials, screen, final, n_effective
        self.trusted, regressor = trusted, trials.model.regressor
        self.pilot = screen.restricted(_PILOT_ROWS).data if getattr(regressor, "can_subsample", True) else screen.data
        self._pilots: dict[str, Any] = {}
        self._scored: dict[Any, tuple[Score, Place]] = {}
        self._losses: dict[Stage, list[float]] = {}

    def run(self) -> None:
        """Score settings until the best is found. They are recorded in the trials."""
        final = self.final
        if not (final.is_slow and final.leaves_one_out(self.trials.model)):
            self._search()
            return
        # The search is made without decoding. Only the cheap axes then move by the task loss, in whole steps.
        self.final = final.without_decoding()
        self.screen = self.final if self.screen is final else self.screen.without_decoding()
        best = self._search()
        axes = self._axes(final, best.variant)
        costly, cheap = ([axis for axis in axes if (axis.stage == "refit") == kind] for kind in (True, False))
        params = {**_of_regressor(best.variant), **values_at(costly, best.place)}
        self._tune_fit(final, params, axes, [axis._replace(steps=()) for axis in cheap], best.cheap_place)

    def _search(self) -> _Found:
        variants = self._variants(None)
        axes = self._axes(self.screen, variants[0])
        per_fit = 1 + sum(len(axis.start) + 2 for axis in axes if axis.stage != "refit")
        fits = 1 + sum(len(axis.start) for axis in axes if axis.stage == "refit")
        self.trials.report.plan(per_fit * fits * (len(variants) + len(self._variants(variants[0])) + 1))
        if self.trusted is not None:  # which has weighed the columns, so only the best at its default width goes on
            default = _Found(FAILED, {}, {axis.key: 0.0 for axis in axes if axis.stage == "refit"}, {})
            variants = [_ranked([self._tune(self.screen, variant, default) for variant in variants])[0].variant]
        found = [self._tune(self.screen, variant) for variant in variants]
        found += [self._tune(self.screen, variant) for variant in self._variants(_ranked(found)[0].variant)]
        best, *others = _ranked(found)
        if self.final is self.screen:
            return best if self.trusted else self._tune(self.final, best.variant, best, refine=True)
        # A subsample cannot tell close rivals apart, so the runner-up gets one try on more rows.
        rivals = [best, *(other for other in others[:1] if other.score.loss < best.score.loss + best.score.error)]
        best = _ranked([self._tune(self.final, rival.variant, rival) for rival in rivals])[0]
        for axis in self._axes(self.final, best.variant):
            if axis.stage == "refit":
                best = self._creep(axis, best)
        return best

    def _creep(self, axis: Axis, start: _Found) -> _Found:
        """Move while it pays, for a refit now costs seconds. Up first, as more rows favour a narrower kernel."""
        best = start
        for step in (axis.steps[-1], -axis.steps[-1]):
            while axis.limits[0] <= (position := best.place[axis.key] + step) <= axis.limits[1]:
                trial = self._tune(self.final, best.variant, best._replace(place={**best.place, axis.key: position}))
                if not trial.score.loss < best.score.loss - _WORTHWHILE * best.score.error:
                    break
                best = trial
            if best is not start:
                break
        return best

    def _tune(self, stage: Stage, variant: dict[str, Any], start: _Found | None = None, refine: bool = False) -> _Found:
        """The best place for one variant. From a ``start``, the axes that need a refit move only to ``refine`` it.

        Otherwise they set out from their own first points, or only from the default beside a trusted model.
        """
        axes = self._axes(stage, variant)
        costly = [axis for axis in axes if axis.stage == "refit"]
        cheap = [axis for axis in axes if axis.stage != "refit"]
        visited = {} if start is None else {tuple(start.place.values()): start.cheap_place}

        def score(place: Place) -> Score:
            here, values = tuple(place.values()), values_at(costly, place)
            key = (id(stage), repr(variant), repr(values))
            if key not in self._scored:
                nearest = min(visited, key=partial(_distance, here), default=None)
                params = {**_of_regressor(variant), **values}
                self._scored[key] = self._tune_fit(stage, params, axes, cheap, visited.get(nearest, {}))  # type: ignore[arg-type]
            found, visited[here] = self._scored[key]
            return found

        if start is None and self.trusted:  # the only variant, so its one walk also takes the fine steps
            route = [a._replace(start=(0.0,), steps=a.steps if stage is self.final else a.steps[:1]) for a in costly]
        elif start is None:
            route = [a._replace(steps=a.steps[:1]) for a in costly]
        else:
            route = [a._replace(start=(start.place[a.key],), steps=a.steps[-1:] if refine else ()) for a in costly]
        best, place = walk(score, route, {} if start is None else start.place, partial(self._least, stage))
        return _Found(best, variant, place, visited[tuple(place.values())])

    def _tune_fit(
        self, stage: Stage, params: dict[str, Any], axes: list[Axis], cheap: list[Axis], near: Place
    ) -> tuple[Score, Place]:
        """The best place on the ``cheap`` axes for one fit, starting from that of a fit ``near`` it."""
        factors = {axis.key: self.n_effective / stage.n_effective for axis in axes if axis.per_row}
        scorer = self.trials.scorer(stage, params, factors)

        @cache
        def score(values: Any) -> Score:
            self._losses.setdefault(stage, []).append((found := scorer(dict(values))).loss)
            return found

        route = [
            axis._replace(
                start=tuple(near[axis.key] + step for step in (-1, 0, 1)) if near else axis.start,
                steps=axis.steps if stage is self.final else axis.steps[:2],
            )
            for axis in cheap
        ]
        return walk(lambda at: score(tuple(values_at(cheap, at).items())), route, near, partial(self._least, stage))

    def _least(self, stage: Stage) -> float:
        least, trusted = min(self._losses[stage]), self.trusted
        # The trusted model was scored on other rows.
        return least if trusted is None else min(least, trusted.loss + trusted.error)

    def _variants(self, best: dict[str, Any] | None) -> list[dict[str, Any]]:
        if isinstance(self.trials.model.regressor, Regressor) and (best is None or self.trusted is None):
            return self._fitted({}).variants(self.pilot.X, best)
        return [{}] if best is None else []

    def _axes(self, stage: Stage, variant: dict[str, Any]) -> list[Axis]:
        model = self.trials.model
        own = axes_of(model.regressor, partial(self._fitted, variant), stage.fewest_training_rows(model))
        return nested("regressor", own) + nested("space", stage.judge.decoder_.axes)

    def _fitted(self, variant: dict[str, Any]) -> Any:
        """The regressor fitted to a few rows with its defaults, which its axes count from."""
        if repr(variant) not in self._pilots:
            model, pilot = self.trials.configured(_of_regressor(variant)), self.pilot
            fitted = model.fit(pilot.X, pilot.Y, pilot.fit_weights).regressor_
            self._pilots[repr(variant)] = fitted.regressors_[0] if isinstance(fitted, ByPattern) else fitted
        return self._pilots[repr(variant)]


def _of_regressor(variant: dict[str, Any]) -> dict[str, Any]:
    return {f"regressor__{key}": value for key, value in variant.items()}


def _distance(first: tuple[float, ...], second: tuple[float, ...]) -> float:
    return sum(abs(a - b) for a, b in zip(first, second, strict=True))


def _ranked(found: list[_Found]) -> list[_Found]:
    return sorted(found, key=lambda item: item.score[:2])
