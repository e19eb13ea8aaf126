"""Losses on whole label sets, decoded from one probability per label."""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, xlogy

from ..._backend._batches import dense
from ..._base import Array
from ..._saving import saves
from .._decode._kbest import least
from ._label_matrix import set_sizes
from ._link import EVERY
from ._set_losses import ProbabilityLoss

# The likeliest labels that a prediction may have: so many, or four times the expected size of the set.
_CONSIDERED = 256


@saves("_inner", "allows_empty_")
class Independent(ProbabilityLoss):
    """A loss such as F1, under the assumption that the labels are independent given the input.

    The best set is then some number of the likeliest labels (Lewis, 1995; Ye, Chai, Lee and Chieu, 2012), and each
    number's risk is a sum over the true labels inside and outside it. Independence gives the empty set a chance that it
    may never have, so that set is predicted only if a training output is empty, or no label is possible.

    Parameters
    ----------
    loss : str or Loss
        A loss of `Multilabel` that depends on the sizes of two sets and of their intersection.
    learns : bool, default=False
        Whether the estimates need calibrating.
    """

    def __init__(self, loss: Any, learns: bool = False) -> None:
        self.loss = loss
        self.learns = learns

    def within(self, space: Any) -> Self:
        (twin := copy(space)).loss = self.loss
        self._inner = twin.make_loss()
        return super().within(space)

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return min(super().decode_block, 256)

    def _from_counts(self, shared: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return self._inner._from_counts(shared, true, predicted)

    def fit(self, Y: Array) -> Self:
        self.allows_empty_ = not set_sizes(Y).all()
        return super().fit(Y)

    def learn(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray, link: Any, draft: bool) -> None:
        self.link_ = link()

    def choose(self, G: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        P = self.probabilities(G, labels)
        order, top = least(-P, max(_CONSIDERED, int(4 * P.sum(axis=1).max())))
        # The other labels are many and each unlikely, so their count is Poisson's.
        rest = np.maximum(P.sum(axis=1) + top.sum(axis=1), 0)[:, None] * (order.shape[1] < P.shape[1])
        counts = np.arange(_most_labels(P) + 1)
        outside = [np.exp(xlogy(counts, rest) - rest - gammaln(counts + 1))]
        for p in -top.T[::-1]:
            outside.append(_with_label(outside[-1], p))
        inside, risks = np.tile(counts == 0, (len(P), 1)), []
        for size, others in enumerate(outside[::-1]):
            inside = _with_label(inside, -top[:, size - 1]) if size else inside
            risks.append(self._expected(inside, others, size))
        if not self.allows_empty_:
            risks[0][top[:, 0] < 0] = np.inf
        chosen = np.zeros(P.shape, bool)
        np.put_along_axis(chosen, order, np.arange(order.shape[1]) < np.argmin(risks, axis=0)[:, None], 1)
        return chosen

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        P, sizes, risks = self.probabilities(G), set_sizes(Z), []
        for members, size in zip(dense(self.columns_.matrix(Z)) > 0, sizes, strict=True):
            sides = [np.tile(np.arange(_most_labels(P) + 1) == 0, (len(P), 1))] * 2
            for p, is_member in zip(P.T, members.tolist(), strict=True):
                sides[is_member] = _with_label(sides[is_member], p)
            risks.append(self._expected(sides[1], sides[0], size))
        return np.column_stack(risks)

    def admits(self, Z: Array) -> np.ndarray:
        return super().admits(Z) & (self.allows_empty_ | (set_sizes(Z) > 0))

    def _expected(self, inside: np.ndarray, outside: np.ndarray, size: int) -> np.ndarray:
        """The risk of a set of this size, from the chances of each count of true labels inside and outside it."""
        shared = np.arange(min(size + 1, inside.shape[1]))[:, None]
        table = self._from_counts(shared, shared + np.arange(outside.shape[1]), np.array(size))
        return np.einsum("ij,ij->i", inside[:, : len(shared)] @ table, outside)


def _most_labels(P: np.ndarray) -> int:
    """A number of true labels that no row exceeds, but for a negligible chance."""
    expected = P.sum(axis=1).max()
    return min(P.shape[1], int(expected + 7 * expected**0.5 + 12))


def _with_label(chances: np.ndarray, p: np.ndarray) -> np.ndarray:
    """The chance of each count, after one more label with these probabilities."""
    grown = chances * (1 - p[:, None])
    grown[:, 1:] += chances[:, :-1] * p[:, None]
    return grown
