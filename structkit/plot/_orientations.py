"""Fields of orientations and directions."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .._backend._batches import dense
from .._base import check_number
from .._data._validation import check_matrix
from ._axes import BLUE, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A stroke's length, as a share of the usual distance to the nearest point.
_FILL = 0.8


def plot_orientations(
    positions: Any,
    angles: Any,
    *,
    degrees: bool = False,
    arrows: bool = False,
    length: float | None = None,
    image: Any = None,
    color: Any = BLUE,
    ax: "Axes | None" = None,
) -> "Axes":
    """A stroke through each point, at its angle from the x axis towards the y axis.

    Parameters
    ----------
    positions : table of shape (n, 2)
        The x and y of each point.
    angles : array of shape (n,)
    degrees : bool, default=False
        Whether the angles are in degrees, not radians.
    arrows : bool, default=False
        Draw heads, for directions. Orientations have none.
    length : float, optional
        Of a stroke, in the units of ``positions``. By default a little less than the points' spacing.
    image : array of shape (height, width) or (height, width, 3), optional
        A picture to draw underneath. Positions are then in pixels, with y running down, as from `load_fingerprint`.
    color : colour, or one for each point, optional
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> plot_orientations([[0, 0], [1, 0]], [0, 90], degrees=True).collections[0].V.round(1)
    array([0. , 0.8])
    """
    points = dense(check_matrix(positions, "positions"))
    angles = dense(check_matrix(angles, "angles", ndim=0))
    if points.shape[1] != 2:
        raise ValueError(f"positions must have shape (n, 2); got {points.shape}. Give the x and y of each point.")
    if angles.shape not in ((len(points),), (len(points), 1)):
        raise ValueError(f"angles has shape {angles.shape}, but there are {len(points)} positions. Give one for each.")
    length = _FILL * _spacing(points) if length is None else check_number(length, "length", strict=True)
    angles = np.deg2rad(angles.ravel()) if degrees else angles.ravel()

    ax = axes_or_new(ax, (4.8, 4.8))
    if image is not None:
        ax.imshow(image, cmap="gray", origin="upper")
    # The width of the shaft and the size of the head follow the stroke, so a dense field stays legible.
    style: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy", "width": length / 9}
    if not arrows:
        style.update(headwidth=1, headlength=0, headaxislength=0)
    strokes = length * np.cos(angles), length * np.sin(angles)
    ax.quiver(*points.T, *strokes, pivot="middle", color=color, **style)
    ax.update_datalim([points.min(axis=0) - length / 2, points.max(axis=0) + length / 2])
    ax.set_aspect("equal")
    return ax


def _spacing(points: np.ndarray) -> float:
    """The step of a grid. Scattered points have some very near neighbours, so it takes the second nearest."""
    points = np.unique(points, axis=0)
    if len(points) == 1:
        return 1.0
    distances = NearestNeighbors(n_neighbors=min(2, len(points) - 1)).fit(points).kneighbors()[0]
    return float(np.median(distances[:, -1]))
