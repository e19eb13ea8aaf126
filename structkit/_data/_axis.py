"""How the owner of a parameter describes it to a search."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple


class Axis(NamedTuple):
    """One parameter that a search may move. A position counts steps from the default, which is at 0."""

    #: The parameter's name, as ``set_params`` takes it.
    key: str
    #: A function from a position to the parameter's value.
    value: Callable[[float], Any]
    #: The least and the greatest position.
    limits: tuple[float, float]
    #: What a new value costs: a "refit"; a step on a regressor's "path", which shares a decomposition; or, for a
    #: space's parameter that leaves the encoding as it is, a "decode" of the same estimates.
    stage: Literal["refit", "path", "decode"] = "refit"
    #: The positions to try first.
    start: tuple[float, ...] = (0.0, -1.0, 1.0)
    #: The strides of the walk from the best of those, coarsest first.
    steps: tuple[float, ...] = (1.0, 0.5)
    #: Whether it is the value times the number of rows that carries over from a sample to all the rows.
    per_row: bool = False


def nested(name: str, axes: Iterable[Axis]) -> list[Axis]:
    """The axes of a part, as those of the estimator that holds it under this name."""
    return [axis._replace(key=f"{name}__{axis.key}") for axis in axes]
