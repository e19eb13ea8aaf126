"""Losses between rankings. True rankings hold midranks, or the user's own ranks in rows with NaN."""

from collections.abc import Iterator

import numpy as np

from .._decoders import ranks as compiled
from ._order_loss import OrderLoss, PairLoss, reciprocal
from ._permutations import assigned_ranks, kbest_assignments, kbest_sorted, sorted_ranks, tied_spans


class Kendall(PairLoss):
    """The share of the pairs ordered in the true ranking that the prediction reverses."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return compiled.reversed_share(*(np.ascontiguousarray(Y, np.float64) for Y in (Y_true, Y_pred)))

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        better = np.where(np.isnan(Y), 0, tied_spans(Y)[0] - 1)
        pairs = better.sum(axis=1, keepdims=True)
        share = reciprocal(pairs)
        for item in range(self.n_items_ - 1):
            own, others = Y[:, item, None], Y[:, item + 1 :]
            yield ((own < others).view(np.int8) - (own > others).view(np.int8)) * share
        yield np.sign(pairs)


class PlacementLoss(OrderLoss):
    """The mean, over the ranked items, of a cost for the place that each is given. Decoded by assignment."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        first, last, share = _true_places(Y_true)
        return (self._misplacement(first, last, Y_pred) * share).sum(axis=1, where=share > 0)

    def decode(self, G: np.ndarray) -> np.ndarray:
        """The best assignment of items to places. Exact."""
        return assigned_ranks(self._placement_costs(G))

    def _misplacement(self, first: np.ndarray, last: np.ndarray, place: np.ndarray) -> np.ndarray:
        """The cost of ``place`` for an item that truly shares the places from ``first`` to ``last``."""
        raise NotImplementedError

    def _placement_costs(self, G: np.ndarray) -> np.ndarray:
        return self._expected(G).reshape(len(G), self.n_items_, self.n_items_)

    def _width(self, Y: np.ndarray) -> int:
        return self.n_items_**2

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        places = np.arange(1, self.n_items_ + 1)
        for first, last, share in zip(*(table.T[:, :, None] for table in _true_places(Y)), strict=True):
            yield self._misplacement(first, last, places) * share

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        return (Z[:, :, None] == np.arange(1, self.n_items_ + 1)).reshape(len(Z), -1).astype(np.float64)

    def _kbest(self, G: np.ndarray, k: int) -> np.ndarray:
        return np.array([kbest_assignments(costs, k) for costs in self._placement_costs(G)])

    def _seconds_per_query(self) -> float:
        return 2e-8 * self.n_items_**2 + 1e-10 * self.n_items_**3


class Footrule(PlacementLoss):
    """The mean absolute difference of the ranks."""

    def _misplacement(self, first: np.ndarray, last: np.ndarray, place: np.ndarray) -> np.ndarray:
        return np.abs((first + last) / 2 - place)

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        gaps = Y_true - Y_pred
        return _mean_of_ranked(np.abs(gaps, out=gaps))


class PermutationHamming(PlacementLoss):
    """The share of items in a wrong place. Tied items may take each other's places."""

    def _misplacement(self, first: np.ndarray, last: np.ndarray, place: np.ndarray) -> np.ndarray:
        return (place < first) | (place > last)


class Spearman(PlacementLoss):
    """The mean squared difference of the ranks. Without missing ranks, sorting the mean ranks minimises it."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return _mean_of_ranked((Y_true - Y_pred) ** 2)

    def decode(self, G: np.ndarray) -> np.ndarray:
        """Sort or, if the training ranks have gaps, assign. Exact."""
        return sorted_ranks(G[:, : self.n_items_]) if self.complete_ else super().decode(G)

    def _misplacement(self, first: np.ndarray, last: np.ndarray, place: np.ndarray) -> np.ndarray:
        return ((first + last) / 2 - place) ** 2

    def _placement_costs(self, G: np.ndarray) -> np.ndarray:
        m = self.n_items_
        places = np.arange(1, m + 1)
        return G[:, m:-1, None] * places**2 - 2 * G[:, :m, None] * places

    def _width(self, Y: np.ndarray) -> int:
        self.complete_ = not np.isnan(Y).any()
        return self.n_items_ * (1 if self.complete_ else 2) + 1

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        first, last, share = _true_places(Y)
        ranks = (first + last) / 2
        squares = (share * ranks**2).sum(axis=1, keepdims=True)
        yield share * ranks
        if not self.complete_:
            yield from (share, squares)
        elif share.all():
            yield squares + np.mean(np.arange(1.0, self.n_items_ + 1) ** 2)
        else:
            raise ValueError(
                f"Y row {share.all(axis=1).argmin()} has NaN, but the training rankings had none. "
                "Fit on outputs that include it."
            )

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        return np.column_stack([-2.0 * Z, *(() if self.complete_ else [Z**2]), np.ones(len(Z))])

    def _kbest(self, G: np.ndarray, k: int) -> np.ndarray:
        if not self.complete_:
            return super()._kbest(G, k)
        return kbest_sorted(-G[:, : self.n_items_], -np.arange(self.n_items_), k)

    def _seconds_per_query(self) -> float:
        return OrderLoss._seconds_per_query(self) if self.complete_ else super()._seconds_per_query()


def _mean_of_ranked(costs: np.ndarray) -> np.ndarray:
    """Each row's mean over the items that are not NaN, or 0."""
    means = np.einsum("ij->i", costs) / costs.shape[1]
    if (partial := np.isnan(means)).any():
        means[partial] = np.nansum(costs[partial], axis=1) * reciprocal((~np.isnan(costs[partial])).sum(axis=1))
    return means


def _true_places(Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first and last place that each item may take, and its weight in its row: 0 if it is not ranked."""
    first, last = tied_spans(Y)
    ranked = ~np.isnan(Y)
    partial = ~ranked.all(axis=1)
    first[partial] = last[partial] = np.where(ranked[partial], Y[partial], 1)
    return first, last, ranked * reciprocal(ranked.sum(axis=1, keepdims=True))
