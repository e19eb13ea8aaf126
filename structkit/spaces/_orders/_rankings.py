"""Rankings of a fixed set of items."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from ..._base import Array, check_choice
from ..._saving import saves
from .._decode._candidates import TrainingOutputs, without_ignored_rows
from .._loss import Loss
from .._space import Space, fittable
from ._item_tables import read_ranks, refuse_rows
from ._order_loss import require_items
from ._permutations import are_permutations, midranks, sorted_ranks
from ._rank_losses import Footrule, Kendall, PermutationHamming, PlacementLoss, Spearman

__all__ = ["Rankings"]

_MISSING = ("ignore", "last")


@saves("n_items_")
class RankedSpace(Space):
    """A space whose predictions are ranks 1..m, while its training outputs may say less."""

    _holds_any_reals = False

    def _check_loaded(self) -> None:
        super()._check_loaded()
        # The compiled searches size their tables by the number of items.
        if "loss_" in vars(self) and getattr(self.loss_, "n_items_", self.n_items_) != self.n_items_:
            raise ValueError("The space and its loss disagree on the number of items.")

    def check_candidates(self, Z: Any, name: str = "candidates") -> np.ndarray:
        """Full rankings without ties, as ranks 1..m."""
        ranks = self._check_predictions(Z, name)
        require_items(ranks, self.n_items_, name)
        untied = sorted_ranks(ranks)
        refuse_rows(ranks != untied, name, "has a tie or NaN. A prediction gives each item a rank of its own.")
        return untied

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, np.ndarray]:
        """True outputs, and ranks of the same items."""
        true, predicted = self.check(Y_true, "Y_true"), self._check_predictions(Y_pred, "Y_pred")
        require_items(predicted, true.shape[1], "Y_pred", "Y_true")
        return true, predicted

    def restore(self, Z: np.ndarray) -> np.ndarray:
        """Whole ranks as integers, also when a loss chose them from a list of its own."""
        return Z.astype(np.int64) if Z.dtype.kind == "f" and (Z.round() == Z).all() else Z

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        loss, batch = fittable(self.make_loss(), explicit), self.check(Y)
        self.n_items_ = batch.shape[1]
        self._training = TrainingOutputs(batch, sample_weight)
        batch = without_ignored_rows(batch, sample_weight)
        self.loss_ = self._fit_loss(loss, batch, sample_weight)
        if self.loss_.decode is None:
            self._training = TrainingOutputs(self._as_predictions(batch), sample_weight)
        return self.loss_.encode(batch)

    def _fit_loss(self, loss: Loss, batch: Array, sample_weight: np.ndarray | None) -> Loss:
        return loss.fit(batch)

    def _check_predictions(self, Z: Any, name: str) -> np.ndarray:
        """Predictions as a table of ranks, which may have ties."""
        raise NotImplementedError

    def _as_predictions(self, batch: Array) -> np.ndarray:
        """A full ranking that agrees with each training output."""
        raise NotImplementedError


class Rankings(RankedSpace):
    """Rankings of m items, given as the rank of each item: smaller is better. Predictions are ranks 1..m.

    Equal ranks are ties, and NaN is a missing rank. For lists of items, best first, see `orderings_to_ranks`.
    `fit` refuses data in which no row has anything to get wrong, or with only one item.

    Losses on pairs or places need about ``m**2`` columns. Beyond 4096 columns, and more than there are rows, they
    regress one column per training output instead, and form the sums for a few queries at a time. That needs a linear
    smoother such as `KernelRidge`; other regressors get all the columns if they fit in memory.

    Parameters
    ----------
    loss : {"kendall", "footrule", "spearman", "hamming"}, Loss or callable, default="kendall"
        ``"kendall"`` is the share of the pairs ordered in the true ranking that are reversed. Its decoder is exact
        while no cycle of preferences links more than 20 items, and otherwise a bounded local search that
        ``return_info=True`` marks as inexact.

        ``"footrule"`` and ``"spearman"`` are the mean absolute and mean squared difference in rank, with tied items
        at the middle of their places. ``"hamming"`` is the share of items in a wrong place, where tied items may take
        any of theirs. These three are exact, in O(m^3) time, or O(m log m) for ``"spearman"`` without NaN. In a row
        with NaN, that item is free, and they read the other ranks as places from 1 to m.
    missing : {"ignore", "last"}, default="ignore"
        What NaN means: nothing is known about the item, or it comes after all ranked items, as in top-k lists.

    Attributes
    ----------
    n_items_ : int
        The number of items, m.

    Examples
    --------
    >>> from structkit.spaces import Rankings
    >>> votes = [[1, 2, 3], [2, 1, 3], [2, 1, float("nan")]]
    >>> Rankings("kendall").aggregate(votes, [[1, 1, 1]])
    array([[2, 1, 3]])
    """

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {
        "kendall": Kendall,
        "footrule": Footrule,
        "spearman": Spearman,
        "hamming": PermutationHamming,
    }

    def __init__(self, loss: Any = "kendall", *, missing: str = "ignore") -> None:
        self.loss = loss
        self.missing = missing

    def check(self, Y: Any, name: str = "Y") -> np.ndarray:
        """Ranks as floats, shape (n, m). Full rows become midranks; rows with NaN stay as they are."""
        check_choice(self.missing, "missing", _MISSING)
        if are_permutations(Y):
            return Y.astype(np.float64, order="C")
        given = read_ranks(Y, name)
        ranks = midranks(given)
        if self.missing == "ignore" and np.isnan(given.min()):
            partial = np.isnan(given).any(axis=1)
            ranks[partial] = given[partial]
            if isinstance(loss := self.make_loss(), PlacementLoss):
                refuse_rows(
                    (ranks < 1) | (ranks > ranks.shape[1]),
                    name,
                    f"has NaN, so {loss!r} reads its other ranks as places, which must be from 1 to "
                    f"{ranks.shape[1]}. Give such places, or use missing='last' or the loss 'kendall'.",
                )
        return ranks

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
        """Both as `check` returns them. A prediction must rank every item that the truth does."""
        true, predicted = super().check_pair(Y_true, Y_pred)
        if len(true) == len(predicted) and np.isnan(predicted.min()):
            refuse_rows(
                np.isnan(predicted) > np.isnan(true), "Y_pred", "has NaN for an item that Y_true ranks. Rank it."
            )
        return true, predicted

    def _check_predictions(self, Z: Any, name: str) -> np.ndarray:
        return self.check(Z, name)

    def _as_predictions(self, batch: np.ndarray) -> np.ndarray:
        return sorted_ranks(batch)
