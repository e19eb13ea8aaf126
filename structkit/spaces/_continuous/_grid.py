"""A finite encoding of the losses that add up over coordinates, on a grid of each coordinate's quantiles."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import linalg, sparse

from ..._base import Array
from ..._saving import require_shape, saves
from .._decode._answers import Decoded
from .._decode._times import times
from ._real_losses import RealLoss, SeparableLoss

# The most values of a coordinate that decoding weighs.
_MOST_VALUES = 2048
# Knots that lie at about the 7th, 25th, 50th, 75th and 93rd percentiles, as shares of their number.
_LANDMARKS = np.arange(1, 6) / 6


@saves("coordinates_", "counts_", "knots_")
class Gridded(RealLoss):
    """A separable loss that encodes each coordinate by at most ``n_knots - 1`` ramps, and then a constant 1.

    A ramp falls from 1 to 0 between two neighbouring knots, so its estimate is a mean of the distribution function.
    The loss of each prediction, as a function of the true value, is replaced by its least-squares fit by the ramps
    over the training values. That is exact if every value is a knot, and for `Pinball` at every knot.
    """

    carries_total = True

    def __init__(self, loss: SeparableLoss, n_knots: int) -> None:
        self.loss = loss
        self.n_knots = n_knots

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return self.loss(Y_true, Y_pred)

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        return self.loss.pairwise(Y, Z)

    def fit(self, Y: Array) -> Self:
        self._bounds = self.loss._bounds
        super().fit(Y)
        self.coordinates_, self.counts_, self.knots_ = [], [], []
        for column, low, high in zip(Y.reshape(len(Y), -1).T, *self.box_, strict=True):
            every, repeats = np.unique(column, return_counts=True)
            values = _quantiles(every, repeats, max(_MOST_VALUES, self.n_knots))
            counts, coordinate = repeats @ _hats(every, values), copy(self.loss)
            coordinate._bounds, coordinate.explicit = (low, high), False
            self.coordinates_.append(coordinate.fit(values))
            self.counts_.append(counts)
            self.knots_.append(_quantiles(values, counts, self.n_knots))
        return self

    def encode(self, Y: Array) -> Array:
        ramps = []
        for column, knots in zip(Y.reshape(len(Y), -1).T, self.knots_, strict=True):
            if (outside := (column < knots[0]) | (column > knots[-1])).any():
                raise ValueError(
                    f"Y row {outside.argmax()} is outside the range of the training outputs, and this regressor lets "
                    f"{self.loss!r} encode only that. Fit on outputs that include it."
                )
            ramps.append(((knots[1:] - column[:, None]) / np.diff(knots)).clip(0, 1))
        return np.column_stack([*ramps, np.ones(len(Y))])

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        table = np.zeros((self._starts[-1] + 1, len(Z)))
        for j, (loss, column) in enumerate(zip(self.coordinates_, Z.reshape(len(Z), -1).T, strict=True)):
            basis = self._weights(j, np.eye(len(self.knots_[j])))
            table[self._columns(j)] += basis @ loss.pairwise(loss.anchors_, column)
        return partial(times, table=table)

    def free_block(self) -> int:
        return min(loss.free_block() for loss in self.coordinates_)

    def decode(self, G: np.ndarray) -> Decoded:
        found = [loss.decode(self._weights(j, G[:, self._columns(j)])) for j, loss in enumerate(self.coordinates_)]
        outputs, exact, converged = (np.broadcast_arrays(*field) for field in zip(*found, strict=True))
        is_whole = list(map(len, self.knots_)) == list(map(len, self.counts_))
        return Decoded(self.shaped(np.column_stack(outputs)), np.all(exact, 0) & is_whole, np.all(converged, 0))

    def smoothed(self, T: np.ndarray) -> np.ndarray:
        """Each coordinate's distances to a few knots. A kernel that was learnt from the ramps would be too rough."""
        distances = []
        for j, knots in enumerate(self.knots_):
            ramps, chosen = T[:, self._columns(j)[:-1]], np.unique(np.rint(_LANDMARKS * (len(knots) - 1))).astype(int)
            widths = np.diff(knots).clip(max=np.ptp(knots[chosen]))  # so that an outlier cannot shape the kernel
            for knot in chosen:
                distances.append(np.abs(ramps - (np.arange(len(widths)) >= knot)) @ widths)
        return np.column_stack(distances)

    @property
    def cells(self) -> np.ndarray:
        """The coordinate of each ramp."""
        return np.arange(len(self.knots_)).repeat(np.diff(self._starts))

    def _columns(self, j: int) -> np.ndarray:
        """Those of coordinate ``j``'s ramps, and the last."""
        return np.append(np.arange(self._starts[j], self._starts[j + 1]), -1)

    def _weights(self, j: int, estimates: np.ndarray) -> np.ndarray:
        """The weights on the values of coordinate ``j`` that vary linearly between knots, and give these estimates."""
        spread, factor = self._projections[j]
        at_knots = linalg.cho_solve_banded((factor, True), np.diff(estimates, prepend=0).T, check_finite=False)
        return np.ascontiguousarray((spread @ at_knots).T)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(knots) - 1 for knots in self.knots_)])

    @cached_property
    def _projections(self) -> list[tuple[Array, np.ndarray]]:
        found = []
        for loss, counts, knots in zip(self.coordinates_, self.counts_, self.knots_, strict=True):
            hats = _hats(loss.anchors_, knots)
            gram = hats.T @ (spread := sparse.diags_array(counts) @ hats)
            found.append((spread, linalg.cholesky_banded([gram.diagonal(), [*gram.diagonal(1), 0]], lower=True)))
        return found

    def _check_loaded(self) -> None:
        for loss, counts, knots in zip(self.coordinates_, self.counts_, self.knots_, strict=True):
            require_shape(counts, len(loss.anchors_))
            require_shape(knots, None)


def _quantiles(values: np.ndarray, counts: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the sorted, distinct values, with both ends. They lie closer in rank towards the tails."""
    if len(values) <= most:
        return values
    # A value that many rows share needs only one knot.
    ranks = np.minimum(counts, 2 * counts.sum() / most).cumsum()
    wanted = ranks[0] + (ranks[-1] - ranks[0]) * np.sin(np.linspace(0, np.pi / 2, most)) ** 2
    return values[np.unique([0, *ranks.searchsorted(wanted[1:-1]), len(values) - 1])]


def _hats(values: np.ndarray, knots: np.ndarray) -> Array:
    """Each value as a mean of the knots on either side, shape (values, knots)."""
    left, share = np.divmod(np.interp(values, knots, np.arange(len(knots))), 1)
    columns = np.column_stack([left, np.minimum(left + 1, len(knots) - 1)]).astype(np.intp).ravel()
    rows = np.arange(len(values)).repeat(2)
    return sparse.csr_array((np.column_stack([1 - share, share]).ravel(), (rows, columns)), (len(values), len(knots)))
