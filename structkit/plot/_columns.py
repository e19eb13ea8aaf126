"""The columns of a table that matter to a model, or to one of its answers."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import check_count
from ._axes import BLUE, axes_or_new, check_names, name_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_importances(
    model: Any, X: Any = None, *, top: int = 15, names: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Bars for the columns that matter most: ``feature_importances_``, or the mean of ``explain(X)``.

    Parameters
    ----------
    model : StructuredPredictor or StructuredPredictorCV
    X : table, optional
        The queries to explain, such as ``frame.iloc[[i]]``.
    top : int, default=15
        The number of columns.
    names : sequence, optional
        What to call each column. By default its name in training, or else its position.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from structkit import StructuredPredictor
    >>> from structkit.spaces import Reals
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> ax = plot_importances(StructuredPredictor(Reals()).fit(X, X[:, 2]), top=1)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['2']
    """
    if not hasattr(model, "explain"):
        raise TypeError(f"model must be a StructuredPredictor or a StructuredPredictorCV; got {type(model).__name__}.")
    top, lengths = check_count(top, "top"), model.feature_importances_ if X is None else model.explain(X).mean(axis=0)
    names = check_names(getattr(model, "feature_names_in_", None) if names is None else names, len(lengths), "names")
    shown = np.argsort(-lengths, kind="stable")[:top]

    ax = axes_or_new(ax, (6.4, min(1 + 0.25 * len(shown), 12)))
    ax.barh(range(len(shown)), lengths[shown], color=BLUE)
    name_ticks(ax.yaxis, [names[column] for column in shown], len(shown))
    ax.set(xlabel="Importance" if X is None else "Change in the estimate", ylim=(len(shown) - 0.4, -0.6))
    return ax
