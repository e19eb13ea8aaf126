"""The held-out loss of the settings that a search tried."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._base import check_choice, check_count
from .._models.search import StructuredPredictorCV
from .._models.search._trials import path_key
from ._axes import PLAIN_TEXT, axes_or_new, last_step, name_ticks, plain_legend, shortened, slant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Positive values that span more than this ratio get a logarithmic axis.
_LOG_RATIO = 10


def plot_tuning(
    model: Any,
    param: str | None = None,
    *,
    by: str | Sequence[str] | None = None,
    top: int = 5,
    n_samples: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Held-out loss against one parameter, with a star on the best setting and a band of one standard error.

    Parameters
    ----------
    model : StructuredPredictorCV or Pipeline
        A fitted search, or a pipeline that ends in one.
    param : str, optional
        A key of the grid, or its end, such as ``"gamma"``. By default ``reg`` or ``n_neighbors`` if it was
        searched, or else the key with the most values.
    by : str or list of str, optional
        Draw one curve for each combination of these keys. Each point is the best over the keys that remain. By
        default every other key but ``reg`` and ``n_neighbors``.
    top : int, default=5
        The number of curves, best first.
    n_samples : int, optional
        Show the settings that were scored on this many rows, since no others are comparable. By default the most.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from structkit import StructuredPredictorCV
    >>> from structkit.datasets import make_multilabel
    >>> from structkit.spaces import Multilabel
    >>> search = StructuredPredictorCV(Multilabel(), param_grid={"regressor__reg": [1e-4, 1e-3, 1e-2]})
    >>> plot_tuning(search.fit(*make_multilabel(100, random_state=0))).get_xlabel()
    'reg'
    """
    search, top = last_step(model), check_count(top, "top")
    if not isinstance(search, StructuredPredictorCV):
        raise TypeError(
            f"model must be a StructuredPredictorCV, or a Pipeline that ends in one; got {type(search).__name__}."
        )
    check_is_fitted(search, "cv_results_")
    results = search.cv_results_
    settings, losses, errors = results["params"], -results["mean_test_score"], results["std_test_score"]
    rows = _comparable_rows(results, n_samples)
    param, by = _choose_keys(search, [settings[row] for row in rows], param, by)
    rows = [row for row in rows if param in settings[row]]

    # The rows come best first, so the first to reach a point is its best, and the curves come best first too.
    curves: dict[Hashable, dict[Hashable, int]] = {}
    for row in rows:
        points = curves.setdefault(tuple(_identity(settings[row].get(key)) for key in by), {})
        points.setdefault(_identity(settings[row][param]), row)
    shown = [list(points.values()) for points in curves.values()][:top]

    ax = axes_or_new(ax, (6.4, 4))
    places = _places(ax, {row: settings[row][param] for row in sorted(row for curve in shown for row in curve)})
    lines: list[Any] = []
    for curve in shown:
        ordered = sorted(curve, key=places.__getitem__)
        x, y = [places[row] for row in ordered], losses[ordered]
        lines += ax.plot(x, y, "o-", markersize=3, linewidth=1 if lines else 2)
        if curve is shown[0]:
            ax.fill_between(x, y - errors[ordered], y + errors[ordered], color=lines[0].get_color(), alpha=0.15, lw=0)
    ax.plot(places[rows[0]], losses[rows[0]], "*", color="black", markersize=11)
    if by:
        plain_legend(ax, lines, [_describe(settings[curve[0]], by) for curve in shown])
    ax.set_xlabel(_short(param), **PLAIN_TEXT)
    ax.set_ylabel("Held-out loss")
    return ax


def _comparable_rows(results: dict[str, Any], n_samples: int | None) -> list[int]:
    """The settings that could be fitted on ``n_samples`` rows, best first."""
    fitted = [row for row in np.argsort(results["rank_test_score"]) if np.isfinite(results["mean_test_score"][row])]
    sizes = sorted(set(results["n_samples"][fitted].tolist()))
    n_samples = sizes[-1] if n_samples is None else n_samples
    check_choice(n_samples, "n_samples", sizes)
    return [row for row in fitted if results["n_samples"][row] == n_samples]


def _choose_keys(search: Any, settings: list[dict[str, Any]], param: str | None, by: Any) -> tuple[str, list[str]]:
    """The full keys of the horizontal axis and of the curves."""
    keys = list(dict.fromkeys(key for setting in settings for key in setting))
    if not keys:
        raise ValueError("The search tuned no parameter. Give it a param_grid, or leave a setting as None.")
    counts = {key: len({_identity(setting.get(key)) for setting in settings}) for key in keys}
    path = path_key(search.regressor_) or ""
    if param is None:
        param = path if counts.get(path, 0) > 1 else max(keys, key=counts.__getitem__)
    param = _full_key(param, keys, "param")
    if by is None:
        return param, [key for key in keys if key not in (param, path) and counts[key] > 1]
    by = [_full_key(name, keys, "by") for name in ([by] if isinstance(by, str) else by)]
    if param in by:
        raise ValueError(f"by includes {param!r}, which is on the horizontal axis. Drop it, or choose another param.")
    return param, by


def _full_key(name: str, keys: list[str], argument: str) -> str:
    matches = [name] if name in keys else [key for key in keys if key.endswith(f"__{name}")]
    if len(matches) != 1:
        raise ValueError(f"{argument} must name one of {', '.join(map(repr, matches or keys))}; got {name!r}.")
    return matches[0]


def _places(ax: "Axes", values: dict[int, Any]) -> dict[int, float]:
    """Scale the horizontal axis to each row's value, and return where the row lies on it."""
    if all(isinstance(value, Real) and not isinstance(value, bool) for value in values.values()):
        least = min((value for value in values.values() if value), default=0)
        if np.isfinite(most := max(values.values())):
            if most > _LOG_RATIO * least > 0 and all(values.values()):
                ax.set_xscale("log")
            elif most > _LOG_RATIO * least > 0:  # zero gets a place beside the logarithmic part
                ax.set_xscale("symlog", linthresh=least)
            return values
    texts = {_identity(value): _text(value) for value in values.values()}
    names, positions = list(texts.values()), {identity: place for place, identity in enumerate(texts)}
    name_ticks(ax.xaxis, names, **slant(names, 60 // len(names)))
    return {row: positions[_identity(value)] for row, value in values.items()}


def _identity(value: Any) -> Any:
    # Two functions or large matrices may print alike, so their text cannot stand for them.
    return value if isinstance(value, Real | str) else id(value)


def _describe(setting: dict[str, Any], keys: list[str]) -> str:
    return ", ".join(f"{_short(key, keys)}={_text(setting[key])}" for key in keys if key in setting) or "defaults"


def _short(key: str, others: Sequence[str] = ()) -> str:
    """The end of a key, unless one of the others ends alike."""
    end = key.rpartition("__")[2]
    return key if sum(other.rpartition("__")[2] == end for other in others) > 1 else end


def _text(value: Any) -> str:
    return (
        f"{value:.3g}" if isinstance(value, float | np.floating) else shortened(str(getattr(value, "__name__", value)))
    )
