"""How far a model's probabilities can be trusted, and what each cut on them gives."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve

from .._base import check_count
from .._data._labels import Alphabet
from .._models._calibration import label_space
from ._axes import BLUE, axes_or_new, last_step, plain_legend, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_calibration(
    model: Any, X: Any, Y: Any, *, labels: Any = None, bins: int = 10, ax: "Axes | None" = None
) -> "Axes":
    """How often a label is true against the probability that it was given, with two standard errors.

    Parameters
    ----------
    model : predictor or Pipeline
        A fitted model of classes, grades, label sets or sequences.
    X, Y
        Rows that it was not trained on.
    labels : list, optional
        Draw a curve for each of these. By default one for all labels together.
    bins : int, default=10
        The number of equal ranges of probability.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from structkit import StructuredPredictor
    >>> from structkit.datasets import make_multilabel
    >>> from structkit.spaces import Multilabel
    >>> X, Y = make_multilabel(200)
    >>> plot_calibration(StructuredPredictor(Multilabel()).fit(X[:100], Y[:100]), X[100:], Y[100:]).get_xlabel()
    'Probability given'
    """
    bins, curves = check_count(bins, "bins"), _cases(model, X, Y, labels)
    ax, handles = axes_or_new(ax, (4.5, 4.5)), []
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for true, P in curves.values():
        _, places, counts = np.unique(np.minimum(P * bins // 1, bins - 1), return_inverse=True, return_counts=True)
        given, found = (np.bincount(places, values) / counts for values in (P, true))
        spread, color = 2 * np.sqrt(given * (1 - given) / counts), BLUE if labels is None else None
        handles.append(ax.errorbar(given, found, spread, marker="o", color=color))
    plain_legend(ax, handles, curves)
    ax.set(xlabel="Probability given", ylabel="Share that is true", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax


def plot_precision_recall(model: Any, X: Any, Y: Any, *, labels: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Precision against recall over all cuts on the probabilities. The legend gives the average precision.

    The parameters are those of `plot_calibration`.

    Examples
    --------
    >>> from structkit import StructuredPredictor
    >>> from structkit.datasets import make_multilabel
    >>> from structkit.spaces import Multilabel
    >>> X, Y = make_multilabel(200)
    >>> model = StructuredPredictor(Multilabel()).fit(X[:100], Y[:100])
    >>> plot_precision_recall(model, X[100:], Y[100:], labels=[0, 1]).get_xlabel()
    'Recall'
    """
    curves, handles, names = _cases(model, X, Y, labels), [], []
    if absent := [name for name, (true, _) in curves.items() if not true.any()]:
        raise ValueError(f"No row of Y has {absent[0]}, so there is no recall. Give more rows, or other labels.")
    ax = axes_or_new(ax, (4.5, 4.5))
    for name, (true, P) in curves.items():
        precision, recall, _ = precision_recall_curve(true, P, drop_intermediate=True)
        handles += ax.plot(recall, precision, drawstyle="steps-post", color=BLUE if labels is None else None)
        names.append(f"{name} ({average_precision_score(true, P):.3f})")
    plain_legend(ax, handles, names)
    ax.set(xlabel="Recall", ylabel="Precision", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax


def _cases(model: Any, X: Any, Y: Any, labels: Any) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The name of each curve, with its truths and their probabilities."""
    if label_space(getattr(last_step(model), "space", None)) is None:
        raise TypeError(f"model must be a predictor of labels, or a Pipeline that ends in one; got {model!r}.")
    P, space = model.predict_proba(X), label_space(last_step(model).space_)
    assert space is not None
    true = space.truths(space.form_.aligned(Y, "Y"))
    if true.shape != P.shape:
        raise ValueError(f"Y gives labels of shape {true.shape}, but X probabilities of shape {P.shape}.")
    classes = Alphabet(last_step(model).classes_)
    true = true[..., space.alphabet_.codes(classes.labels)]
    known = ~np.isnan(true)
    if labels is None:
        return {"all labels": (true[known], P[known])}
    columns = classes.require(Alphabet.declared(labels).labels, "labels")
    return {shortened(str(classes.labels[j])): (true[..., j][known[..., j]], P[..., j][known[..., j]]) for j in columns}
