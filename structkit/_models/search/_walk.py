"""Walking downhill along axes, for as long as a further step could matter."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..._data._axis import Axis
from ._scoring import Score

# A gain of fewer standard errors is not worth a step.
_NEGLIGIBLE = 0.05
# While the squared error falls by this share, a flat task loss may be about to follow it.
_STILL_LEARNING = 0.01

#: A position for the key of each axis.
Place = dict[str, float]


def descend(
    score: Callable[[float], Score],
    start: Iterable[float],
    steps: Iterable[float],
    limits: tuple[float, float],
    to_beat: Callable[[], float] | None = None,
) -> tuple[Score, float]:
    """Score the ``start`` points. Then, for each step size, walk from the best until both its neighbours are worse.

    So a range widens for as long as its best point is at the edge, up to ``limits``. Given the loss ``to_beat``, steps
    that cannot be expected to reach it, or to gain anything, are left out.
    """
    seen = {point: score(point) for point in start if limits[0] <= point <= limits[1]}

    def best() -> float:
        return min(seen, key=lambda point: seen[point][:2])

    def is_open(point: float) -> bool:
        is_new = point not in seen and limits[0] <= point <= limits[1]
        return is_new and (to_beat is None or _is_promising(seen, best(), point, to_beat()))

    for step in steps:
        while new := [point for point in (best() + step, best() - step) if is_open(point)]:
            seen[new[0]] = score(new[0])
    return seen[best()], best()


def _is_promising(seen: dict[float, Score], best: float, point: float, to_beat: float) -> bool:
    by_distance = sorted(seen, key=lambda other: abs(other - best))[1:]
    ahead, behind = ([seen[p] for p in by_distance if (p > best) == side] for side in (point > best, point < best))
    here = seen[best]
    gap, least = here.loss - to_beat, _NEGLIGIBLE * here.error
    if ahead:  # a parabola dips towards the lower neighbour, by less than a quarter of what the other is higher
        rise = behind[0].loss - ahead[0].loss if behind else ahead[0].loss - here.loss
        return not rise / 4 < max(gap, least)
    # Folds give no squared error, so they cannot tell a plateau from the end.
    if not behind or behind[0].squared_error >= (1 + _STILL_LEARNING) * here.squared_error:
        return True
    # Past the edge, gains that shrink add up to about twice the last. Those that grow may add up to anything.
    gain = behind[0].loss - here.loss
    return not 2 * gain < max(gap - here.error, least) or (len(behind) > 1 and gain > behind[1].loss - behind[0].loss)


def walk(
    score: Callable[[Place], Score], axes: list[Axis], place: Place, to_beat: Callable[[], float] | None = None
) -> tuple[Score, Place]:
    """Descend along each axis in turn. ``score`` must remember its results."""
    place = {axis.key: place.get(axis.key, 0.0) for axis in axes}

    def along(key: str, position: float) -> Score:
        return score({**place, key: position})

    for axis in axes:
        place[axis.key] = descend(partial(along, axis.key), axis.start, axis.steps, axis.limits, to_beat)[1]
    return score(place), place


def values_at(axes: list[Axis], place: Place) -> dict[str, Any]:
    """The parameters at a place."""
    return {axis.key: axis.value(place[axis.key]) for axis in axes}
