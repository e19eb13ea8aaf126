"""What a search may tune in the regressors of other libraries. They are known by name, so none is imported."""

import math
from collections.abc import Callable
from typing import Any

from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from .._data._axis import Axis, nested
from ._base import Regressor


def _scale(key: str, default: float, factor: float, low: float, high: float) -> Axis:
    """Powers of ``factor`` times the default, from the power ``low`` to ``high``. An integer stays one."""
    cast = round if isinstance(default, int) else float
    return Axis(key, lambda power: cast(default * factor**power), (low, high), steps=(1.0,))


def _depth(key: str, default: int, most: int) -> Axis:
    return Axis(key, lambda step: max(1, round(default + 2 * step)), (-(default // 2), most), steps=(1.0,))


def _rate(key: str, default: float) -> Axis:
    return _scale(key, default, 3, -3, 1)


#: How large the leaves of a forest's trees are, and what share of the features a split may choose from.
FOREST_AXES = (_scale("min_samples_leaf", 1, 2, 0, 8), _scale("max_features", 1.0, 2, -4, 0))
_PENALTY = _scale("alpha", 1.0, 10, -6, 9)._replace(steps=(1.0, 0.5))

# A key lists the parameter's other names after its own.
_KNOWN = {
    "sklearn.Ridge": [_PENALTY],
    "sklearn.KernelRidge": [_PENALTY],
    "sklearn.SVR": [_scale("C", 1.0, 4, -4, 4), _scale("epsilon", 0.1, 4, -3, 2)],
    "sklearn.KNeighborsRegressor": [_scale("n_neighbors", 5, 2, -2, 8)],
    "sklearn.RandomForestRegressor": FOREST_AXES,
    "sklearn.ExtraTreesRegressor": FOREST_AXES,
    "sklearn.GradientBoostingRegressor": [_rate("learning_rate", 0.1), _depth("max_depth", 3, 3)],
    "sklearn.HistGradientBoostingRegressor": [
        _rate("learning_rate", 0.1),
        _scale("max_leaf_nodes", 31, 3, -2, 2),
        _scale("min_samples_leaf", 20, 3, -2, 2),
    ],
    "lightgbm.LGBMRegressor": [
        _rate("learning_rate eta shrinkage_rate", 0.1),
        _scale("num_leaves num_leaf max_leaves max_leaf max_leaf_nodes", 31, 3, -2, 2),
        _scale("min_child_samples min_data_in_leaf min_data_per_leaf min_data min_samples_leaf", 20, 3, -2, 2),
    ],
    "xgboost.XGBRegressor": [
        _rate("learning_rate eta", 0.3),
        _depth("max_depth", 6, 2),
        _scale("min_child_weight", 1.0, 4, 0, 3),
    ],
    # CatBoost takes its learning rate from the data, unless its penalty is set.
    "catboost.CatBoostRegressor": [_depth("depth max_depth", 6, 1)],
}


def axes_of(regressor: Any, fitted: Callable[[], Any], n_rows: int) -> list[Axis]:
    """The axes of any regressor, for fits on ``n_rows`` rows. ``fitted()`` gives a copy fitted to a few, if needed."""
    if isinstance(regressor, Regressor):
        return fitted().axes(n_rows)
    if isinstance(regressor, Pipeline):
        name, last = regressor.steps[-1]
        return _refitted(name, axes_of(last, lambda: _one_column(fitted())[-1], n_rows))
    if isinstance(regressor, MultiOutputRegressor):
        return _refitted("estimator", axes_of(regressor.estimator, lambda: _one_column(fitted()), n_rows))
    name = f"{type(regressor).__module__.partition('.')[0]}.{type(regressor).__name__}"
    if name not in _KNOWN:
        return []
    axes, given, defaults = list(_KNOWN[name]), regressor.get_params(), type(regressor)().get_params()
    if name == "sklearn.SVR" and regressor.kernel == "rbf" and regressor.gamma == "scale":
        axes.insert(1, _scale("gamma", float(_one_column(fitted())._gamma), 4, -4, 4))
    if name == "sklearn.KNeighborsRegressor":
        axes = [axes[0]._replace(limits=(-2, max(0, math.log2(n_rows / 5))))]
    return [
        axis._replace(key=axis.key.split()[0])
        for axis in axes
        if all(repr(given.get(key)) == repr(defaults.get(key)) for key in axis.key.split())
    ]


def _one_column(fitted: Any) -> Any:
    return fitted.estimators_[0] if isinstance(fitted, MultiOutputRegressor) else fitted


def _refitted(name: str, axes: list[Axis]) -> list[Axis]:
    """The axes of a part whose holder knows of no paths."""
    return nested(name, [axis._replace(stage="refit") for axis in axes])
