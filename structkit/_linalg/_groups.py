"""An order of the rows in which each strip of a kernel matrix is a group of near rows."""

import numpy as np

# A group's longest direction is estimated from this many of its rows, in this many steps of the power method.
_SAMPLED_ROWS, _STEPS = 512, 4


def grouped(points: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """``rows`` in such an order that each run of ``size`` of them is a cell of a tree of principal directions."""
    if len(rows) <= size:
        return rows
    own = points[rows]
    order = rows[np.argsort(own @ _longest_direction(own[:: -(-len(rows) // _SAMPLED_ROWS)]), kind="stable")]
    half = -(-len(rows) // size) // 2 * size
    return np.concatenate([grouped(points, order[:half], size), grouped(points, order[half:], size)])


def _longest_direction(sample: np.ndarray) -> np.ndarray:
    sample = sample - sample[0]
    along = np.random.default_rng(0).normal(size=sample.shape[0])
    with np.errstate(all="ignore"):  # any order is valid, so huge values do no harm
        for _ in range(_STEPS):
            direction = (along - along.mean()) @ sample
            direction /= abs(direction).max() or 1.0
            along = sample @ direction
    return direction
