"""Which expert an ensemble trusts where."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ..ensemble import Experts
from ..ensemble._base import Ensemble
from ._axes import axes_or_new, check_names, name_ticks, slant

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_expert_weights(
    model: Any, *, expert_names: Any = None, position_names: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """A heat map of each expert's share of the vote at each position, with a dot on the winner.

    Parameters
    ----------
    model : ensemble or Pipeline
        A fitted ensemble, or a pipeline that ends in one.
    expert_names, position_names : sequence, optional
        By default the names in the pipeline's `Experts`, the columns of the training frames, or numbers.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from structkit.datasets import make_ads
    >>> from structkit.ensemble import WMWP
    >>> from structkit.plot import plot_expert_weights
    >>> plot_expert_weights(WMWP().fit(*make_ads(1, 200))).get_xlabel()
    'Position'
    """
    if isinstance(model, Pipeline):
        named = [step for _, step in model.steps if isinstance(step, Experts)]
        expert_names = getattr(named[-1], "names_", None) if expert_names is None and named else expert_names
        model = model[-1]
    if not isinstance(model, Ensemble):
        raise TypeError(f"model must be an ensemble, or a Pipeline that ends in one; got {type(model).__name__}.")
    check_is_fitted(model)
    width, p = len(model.winners_), model.n_experts_
    weights = np.broadcast_to(model.weights_, (width, p))
    experts = check_names(model._columns if expert_names is None else expert_names, p, "expert_names")
    positions = check_names(model.form_.names if position_names is None else position_names, width, "position_names")

    style = slant(positions)
    ax = axes_or_new(ax, (min(3.5 + 0.4 * width, 12), min(1.2 + bool(style) + 0.35 * max(p, 4), 10)))
    shares = (weights / weights.sum(axis=1, keepdims=True)).T
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    dot = min(6, 300 / max(width, p))
    ax.plot(range(width), model.winners_, "o", color="white", markeredgecolor="black", markersize=dot, mew=dot / 8)
    name_ticks(ax.xaxis, positions, 25, **style)
    name_ticks(ax.yaxis, experts)
    ax.set(xlabel="Position", ylabel="Expert")
    ax.figure.colorbar(image, ax=ax, label="Share of the vote")
    return ax
