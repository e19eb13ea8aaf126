"""What all figures share: getting axes and models, and showing users' text as it is."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from scipy import sparse
from sklearn.pipeline import Pipeline

from .._backend._batches import dense
from .._data._frames import to_numpy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

#: Keywords for any text that comes from a user, in which "$" and "_" are ordinary characters.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Two colours that people with any common colour blindness tell apart.
BLUE, ORANGE = "#0072b2", "#d55e00"

_LONGEST_NAME = 48


def axes_or_new(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    """``ax``, or the axes of a new figure of ``size`` inches."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError('Plots need matplotlib. Run pip install ".[plot]" in a clone of structkit.') from None
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def last_step(model: Any) -> Any:
    """The estimator that ends a pipeline, or ``model`` itself."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def check_names(names: Any, size: int, argument: str) -> list[str]:
    """``size`` names as text, taken by position. By default they are numbers from 0."""
    if isinstance(names, str):
        raise ValueError(f"{argument} must be a list of {size} names; got the string {names!r}.")
    if hasattr(names, "columns") or sparse.issparse(names):  # which would give its columns, or matrices of one row
        names = to_numpy(dense(names))
        names = names[:, 0] if names.shape[1:] == (1,) else names
    texts = list(map(str, range(size) if names is None else names))
    if len(texts) != size:
        raise ValueError(f"{argument} has {len(texts)} names, but the figure needs {size}.")
    return texts


def shortened(text: str) -> str:
    """The text on one line, cut so that it cannot squeeze the figure."""
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def slant(names: Sequence[str], longest: int = 3) -> dict[str, Any]:
    """The style that keeps names along a horizontal axis apart."""
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > longest else {}


def name_ticks(axis: "Axis", names: Sequence[str], most: int = 40, **style: Any) -> None:
    """Label the ticks 0, 1, ... with the names, or with every few of them if there are more than ``most``."""
    step = -(-len(names) // most)
    axis.set_ticks(range(0, len(names), step), list(map(shortened, names[::step])), **PLAIN_TEXT, **style)


def plain_legend(ax: "Axes", handles: Sequence[Any], names: Iterable[str]) -> None:
    """A legend of users' text. Matplotlib would drop a name that starts with an underscore."""
    legend = ax.legend(handles, ["-"] * len(handles), fontsize="small", frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN_TEXT)
