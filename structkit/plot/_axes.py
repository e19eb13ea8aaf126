"""What all figures share: getting axes, and showing users' text as it is."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

#: Keywords for any text that comes from a user, in which "$" and "_" are ordinary characters.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_or_new(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    """``ax``, or the axes of a new figure of ``size`` inches."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('Plots need matplotlib. Run pip install ".[plot]" in a clone of structkit.') from None
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def name_ticks(axis: "Axis", names: Iterable[Any], most: int = 40, **style: Any) -> None:
    """Label the ticks 0, 1, ... with the names, or with every few of them if there are more than ``most``."""
    texts = list(map(str, names))
    step = -(-len(texts) // most)
    axis.set_ticks(range(0, len(texts), step), texts[::step], **PLAIN_TEXT, **style)
