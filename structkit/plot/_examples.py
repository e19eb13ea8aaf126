"""The training examples behind a prediction."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._backend import _array
from .._base import check_count
from .._data._frames import in_memory
from ._axes import BLUE, ORANGE, axes_or_new, check_names, name_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_example_weights(model: Any, X: Any, *, top: int = 10, names: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Bars for the training examples that weigh most, with either sign, in one prediction.

    A last bar sums the weights of all the others, so that the bars add up to the whole.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted predictor or regressor that has ``weights``, or a pipeline that ends in one.
    X : one sample
        The query, as a batch of one: ``X[[i]]``, ``frame.iloc[[i]]`` or ``[text]``.
    top : int, default=10
        The number of examples.
    names : sequence of length n, optional
        What to call each training example, such as the frame's index or the outputs. By default its row number.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from structkit.regressors import Neighbors
    >>> model = Neighbors(1).fit([[0.0], [1.0], [2.0]], [5.0, 6.0, 7.0])
    >>> ax = plot_example_weights(model, [[0.9]], names=["low", "middle", "high"])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['middle']
    """
    X, top = in_memory(X), check_count(top, "top")
    shape = getattr(X, "shape", None) or (len(X),)
    if shape[0] != 1:
        raise ValueError(f"X must be a batch of one query; got shape {tuple(shape)}. Pass X[[i]] or X.iloc[[i]].")
    while isinstance(model, Pipeline):
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    if not callable(getattr(model, "weights", None)):
        raise TypeError(f"model must be a predictor or a regressor that has weights(X); got {type(model).__name__}.")
    weights = _array.to_host(model.weights(X))[0]
    names = check_names(names, len(weights), "names")

    order = np.argsort(-np.abs(weights), kind="stable")[: np.count_nonzero(weights)]
    shown, others = order[:top], order[top:]
    lengths, texts = weights[shown].tolist(), [names[row] for row in shown]
    colours = [BLUE if length > 0 else ORANGE for length in lengths]
    if len(others) or not len(shown):
        lengths.append(weights[others].sum())
        texts.append(f"{len(weights) - len(shown):,} others")
        colours.append("0.7")

    ax = axes_or_new(ax, (6.4, min(1 + 0.25 * len(texts), 12)))
    ax.barh(range(len(texts)), lengths, color=colours)
    ax.axvline(0, color="black", linewidth=0.8)
    name_ticks(ax.yaxis, texts, len(texts))
    ax.set(xlabel="Weight", ylabel="Training example", ylim=(len(texts) - 0.4, -0.6))
    return ax
