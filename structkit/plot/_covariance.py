"""How outputs vary together: the matrices of the covariance operators."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend._batches import dense
from .._backend._memory import require_memory
from .._base import Array, check_number
from .._data._frames import column_names, in_memory
from .._data._validation import check_matrix
from .._linalg import multiply
from ..operators import ConditionalCovariance
from ..regressors import KernelRidge
from ._axes import axes_or_new, check_names, name_ticks, slant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Matplotlib holds several copies of an image while it draws.
_BYTES_PER_CELL = 64


def plot_output_covariance(
    Y: Any,
    *,
    given: Any = None,
    kernel: Any = None,
    eps: float | None = None,
    correlation: bool = False,
    names: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A heat map of the outputs' covariance, or of the part of it that the inputs leave unexplained.

    These are the matrices of `Covariance` and `ConditionalCovariance`: ``T'T / n`` and
    ``eps T'(K + n eps I)^-1 T``, for centred outputs ``T``. The second costs one exact kernel ridge fit.

    Parameters
    ----------
    Y : table of shape (n, r)
        Numbers, dense or sparse. For other outputs pass their encoding, ``model.space_.encode(Y)``.
    given : n samples, optional
        The inputs to condition on.
    kernel : Kernel or callable, default=Gaussian()
        The kernel on ``given``.
    eps : float, default=1e-3
        The penalty of the regression on ``given``.
    correlation : bool, default=False
        Scale the diagonal to 1. A constant column is grey.
    names : sequence of length r, optional
        By default a frame's columns, or numbers.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> plot_output_covariance([[0, 2], [2, 0]]).images[0].get_array().tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    if given is None and (kernel is not None or eps is not None):
        raise ValueError("kernel and eps apply to the inputs. Pass those as given=X, or drop kernel and eps.")
    T = check_matrix(Y := in_memory(Y), "Y")
    n, r = T.shape
    names = column_names(Y) if names is None else names
    # Between numbers the rest can be counted, but a name that is skipped is lost.
    most, names = 10 if names is None else 25, check_names(names, r, "names")
    require_memory(r * (_BYTES_PER_CELL * r + 24 * n), f"The covariance of {r:,} columns", "Pass fewer columns.")
    matrix = _covariance(dense(T), in_memory(given), kernel, eps)
    if correlation:
        variances = matrix.diagonal()
        deviations = np.sqrt(np.where(variances > 0, variances, np.nan))
        matrix = matrix / deviations / deviations[:, None]

    ax = axes_or_new(ax, (5.6, 4.6))
    from matplotlib import colormaps

    limit = 1.0 if correlation else np.abs(matrix).max() or 1.0
    image = ax.imshow(matrix, cmap=colormaps["RdBu_r"].with_extremes(bad="0.6"), vmin=-limit, vmax=limit)
    name_ticks(ax.xaxis, names, most, **slant(names, 24 // min(r, most)))
    name_ticks(ax.yaxis, names, most)
    label = ("Correlation" if correlation else "Covariance") + ("" if given is None else " given the inputs")
    ax.figure.colorbar(image, ax=ax, label=label)
    return ax


def _covariance(Y: np.ndarray, X: Any, kernel: Any, eps: float | None) -> Array:
    # Taking a row away first leaves a constant column exactly zero.
    T = Y - Y[0]
    T -= T.mean(axis=0)
    if X is None:
        return multiply(T.T, T) / len(T)
    eps = check_number(ConditionalCovariance().eps if eps is None else eps, "eps", strict=True)
    ridge = KernelRidge(kernel, reg=eps, fit_intercept=False)
    if (n := ridge.check_samples(X).shape[0]) != len(T):
        raise ValueError(f"given has {n} rows, but Y has {len(T)}. Give one input per output.")
    return multiply(T.T, T - np.asarray(ridge.fit(X, T).predict(X))) / len(T)
