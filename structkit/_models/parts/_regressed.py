"""Any regressor as the scorer of a structure's parts."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

from ..._data._axis import Axis
from ..._saving import require_shape, saves
from ...regressors import Smoother
from ...spaces import Multiclass, Reals
from ...structures import Structure
from ...structures._parts import Examples, Parts, Table
from .._predictor import StructuredPredictor
from ..search import StructuredPredictorCV

# The regressor's search refits every fold for every setting. Three score as many rows as five, in under half the time.
_SEARCH_FOLDS = 3
_FLOOR = 0.02


@saves("regressor", "floor", "edge_weight", "predictors")
class Regressed:
    """Estimates the probability ``G`` that an output takes each part. It then costs ``-log(max(G, 0) + floor)``."""

    _is_joint = False
    #: A large floor makes the cost nearly linear in ``G``.
    floor = _FLOOR
    #: A factor on the costs of a second kind of part.
    edge_weight = 1.0
    #: One for each kind of part, or None for a kind that training lacked.
    predictors: list[Any] | None = None

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def _axes(self) -> list[Axis]:
        axes = [
            Axis("floor", lambda power: _FLOOR * 16.0**power, (-1, 1), "decode", (0,), (0.5,)),
            Axis("edge_weight", lambda power: 4.0**power, (-3, 1), "decode", (0,), (0.5,)),
        ]
        return axes[: len(self.predictors or [None])]

    def _estimates(self, structure: Structure, parts: Parts) -> list[Table]:
        found, kinds = [], zip(structure._features(parts), self.predictors or (), structure._widths(), strict=True)
        for (X, counts), model, width in kinds:
            G = np.zeros((X.shape[0], width))
            if model is not None and len(G):
                G = model.predict(X) if isinstance(model.space, Reals) else model.predict_embedding(X)
            require_shape(G, X.shape[0], width)
            found.append(Table(np.ascontiguousarray(G), counts))
        return found

    def _costs(self, estimates: list[Table]) -> list[Table]:
        factors = zip((1.0, self.edge_weight), estimates, strict=False)
        return [Table(-factor * np.log(np.maximum(G, 0.0) + self.floor), counts) for factor, (G, counts) in factors]

    def _fits(self, structure: Structure, stages: list[Examples], seed: int) -> Iterator[Self]:
        """A fit to the first stage, with the settings of any earlier fit."""
        yield self._fit(structure, stages[0], None)

    def _fit(self, structure: Structure, examples: Examples, search_seed: int | None) -> Self:
        """A fitted copy. With a seed, the common search first settles what one of our regressors leaves open."""
        twin, (parts, picks, weights, groups) = copy(self), examples
        twin.predictors = []
        kinds = zip(structure._features(parts), structure._taken(picks, parts), structure._widths(), strict=True)
        for kind, ((X, counts), (cells, _), width) in enumerate(kinds):
            if width == 1 and X.shape[0] > len(cells):
                space, known = Reals(), np.repeat(picks >= 0, np.repeat(parts.options, parts.slots))
                y = np.bincount(cells[cells >= 0], minlength=X.shape[0])[:, None].astype(float)
            else:
                space, known, y = Multiclass(labels=np.arange(width)), cells >= 0, cells % width
            X, y, w, owners = (
                rows if known.all() else rows[known] for rows in (X, y, *(a.repeat(counts) for a in (weights, groups)))
            )
            w, folds = None if (w == 1).all() else w, min(_SEARCH_FOLDS, len(np.unique(owners)))
            earlier = self.predictors and self.predictors[kind]
            model = clone(earlier) if earlier else StructuredPredictor(space, self.regressor)
            if search_seed is not None and folds > 1 and np.ptp(y) and isinstance(self.regressor, Smoother | None):
                # Equal parts of different examples are chance, so the search must not take them for copies.
                cv = GroupKFold(folds, shuffle=True, random_state=search_seed)
                search = StructuredPredictorCV(space, self.regressor, cv=cv, random_state=search_seed)
                twin.predictors.append(search.fit(X, y, w, owners).best_estimator_)
            else:
                twin.predictors.append(model.fit(X, y, w) if folds else None)
        return twin
