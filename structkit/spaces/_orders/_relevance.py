"""Rankings that are judged against ratings."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from ..._base import Array
from ..._data._frames import frame_library
from ..._saving import saves
from .._decode._answers import Decoded
from .._decode._decoder import Decoder, in_blocks
from .._decode._decoding import answers, as_estimates
from .._loss import Loss
from .._space import decoder_of_loss
from ._completion import CompletedUtilities, Completion
from ._item_tables import kept_entries, read_ranks, read_table, refuse_rows, with_gaps, without_gaps
from ._order_loss import require_items
from ._permutations import are_permutations, sorted_ranks, tied_spans
from ._rankings import RankedSpace
from ._rating_encodings import EncodedRatingLoss, informative, literal_encoding
from ._rating_losses import NDCG, AveragePrecision, Pairwise, RatingLoss, has_gaps

__all__ = ["Relevance"]


@saves("completion_")
class Relevance(RankedSpace):
    """Ratings of m items, larger is better. Predictions are ranks 1..m, smaller is better.

    NaN or an absent sparse entry is unrated; a stored zero is a rating. Large sparse tables stay sparse under the
    built-in losses. A row with nothing to get wrong costs 0, and `fit` refuses data with no other rows, or with only
    one item. Losses on pairs of many items are encoded as in `Rankings`.

    Parameters
    ----------
    loss : {"pairwise", "ndcg", "average_precision"}, NDCG, AveragePrecision, Loss or callable, default="pairwise"
        ``"pairwise"`` is the sum of the rating differences of the reversed pairs, over that of all rated pairs.
        See `NDCG` and `AveragePrecision` for the others. A loss of your own gets dense ratings, with NaN.
    completion : "auto", Completion or None, default="auto"
        For a loss that ignores unrated items, gaps make the literal estimate noisy: few rows rate both items of
        a pair. ``"auto"`` then completes the training ratings, and predicts by sorting the estimated ones. Risks
        and ``exact`` then refer to the completed ratings. `aggregate` never completes.

        None minimises the literal weighted loss. With gaps that is exact for ``"pairwise"`` while no cycle of
        preferences links more than 20 items, and for ``unrated="ignored"`` up to 12 items. Beyond that it is a
        bounded local search, which ``return_info=True`` marks as inexact.

    Attributes
    ----------
    completion_ : Completion or None
        The fitted stage, if the loss and the data called for one.
    n_items_ : int
        The number of items, m.

    Examples
    --------
    >>> from structkit.spaces import Relevance
    >>> ratings = [[5, 1, float("nan")], [float("nan"), 2, 4], [3, 1, 5]]
    >>> Relevance().aggregate(ratings, [[1, 1, 1]])
    array([[2, 3, 1]])
    >>> Relevance().aggregate(ratings, [[1, 1, 1]], items=[[0, 1]])
    array([[1, 2, 3]])
    """

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {
        "pairwise": Pairwise,
        "ndcg": NDCG,
        "average_precision": AveragePrecision,
    }
    holds_ratings: ClassVar[bool] = True

    def __init__(self, loss: Any = "pairwise", *, completion: Any = "auto") -> None:
        self.loss = loss
        self.completion = completion

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A key such as ``completion__rank`` turns ``"auto"`` into a `Completion`."""
        if params.get("completion", self.completion) == "auto" and any(
            key.startswith("completion__") for key in params
        ):
            params["completion"] = Completion()
        return super().set_params(**params)

    def check(self, Y: Any, name: str = "Y") -> Array:
        """Ratings as a CSR array or, if none is missing or the loss is the user's own, as a dense table."""
        table, loss = read_table(Y, name, "Give one rating per item, and NaN for an unrated one."), self.make_loss()
        return loss.check(table, name) if isinstance(loss, RatingLoss) else np.array(with_gaps(table))

    def decode(self, G: Any, *, items: Any = None, return_info: bool = False, **options: Any) -> Any:
        """`Space.decode`, with one more option.

        ``items`` gives each query its own items to rank: q lists of column indices, a boolean table, or a sparse
        one whose stored entries count. They take the first ranks, and the others follow in column order.
        """
        if items is None:
            return super().decode(G, return_info=return_info, **options)
        G, loss = as_estimates(self, G), self.loss_
        if given := [name for name, value in options.items() if value is not None]:
            raise ValueError(f"Give items or {given[0]}, not both.")
        if not isinstance(loss, EncodedRatingLoss):
            raise ValueError("items needs one of the built-in losses. For your own, give candidates_per_query.")
        if frame_library(items) and np.asarray(items).dtype == bool:
            items = self.form_.aligned(items, "items")
        chosen = _check_items(items, G.q, self.n_items_)

        def best(rows: np.ndarray, span: slice) -> Decoded:
            return in_blocks(
                lambda own, marks: loss.decode_items(own, marks.toarray()), loss.decode_block, rows, chosen[span]
            )

        return answers(self, G.map(best, self.n_columns_), return_info)

    @cached_property
    def decoder_(self) -> Decoder:
        decoder = decoder_of_loss(self)
        decoder.rates_truths, decoder.learns_from_others = False, self.completion_ is not None
        return decoder

    def _literal_twin(self) -> Self:
        twin = super()._literal_twin()
        twin.completion = None
        return twin

    def _fit_loss(self, loss: Loss, batch: Array, sample_weight: np.ndarray | None) -> Loss:
        stage = self._make_completion(loss)
        self.completion_: Completion | None = None
        if not isinstance(loss, RatingLoss):
            return loss.fit(batch)
        if stage is not None and has_gaps(batch):
            utilities = loss.utilities(batch)
            if (informative(utilities) * (1 if sample_weight is None else sample_weight)).any():
                self.completion_ = stage.fit(utilities, sample_weight)
                return CompletedUtilities(loss, self.completion_).fit(batch)
        return literal_encoding(loss, batch)

    def _make_completion(self, loss: Loss) -> Completion | None:
        applies = isinstance(loss, RatingLoss) and loss.unrated == "ignored"
        if self.completion is None or (isinstance(self.completion, str) and self.completion == "auto"):
            return Completion() if applies and self.completion else None
        if not isinstance(self.completion, Completion):
            raise ValueError(f"completion must be 'auto', a Completion or None; got {self.completion!r}.")
        if not applies:
            raise ValueError(
                f"completion is not used by the loss {self.loss!r}. It needs a built-in loss that ignores unrated "
                "items, such as 'pairwise' or NDCG(unrated='ignored'). Leave it at 'auto'."
            )
        self.completion.check()
        return clone(self.completion)

    def _check_predictions(self, Z: Any, name: str) -> np.ndarray:
        if are_permutations(Z):
            return Z.astype(np.int64, copy=False)
        ranks = read_ranks(Z, name)
        first, last = tied_spans(ranks)
        remedy = "For scores, larger first, use scipy.stats.rankdata(-scores, 'ordinal', axis=1)."
        refuse_rows(~((first <= ranks) & (ranks <= last)), name, f"is not ranks from 1 to {ranks.shape[1]}. {remedy}")
        if not isinstance(self.make_loss(), Pairwise):
            refuse_rows(first < last, name, f"has tied ranks, which only the loss 'pairwise' can score. {remedy}")
        return ranks

    def _as_predictions(self, batch: np.ndarray) -> np.ndarray:
        return sorted_ranks(batch, largest_first=True)


def _check_items(items: Any, q: int, m: int) -> sparse.csr_array:
    """Each query's items as a boolean CSR array."""
    if sparse.issparse(items):
        stored = without_gaps(read_table(items, "items", ""))
        chosen = kept_entries(stored, (stored.data != 0) | (items.dtype != bool))
        chosen.data = np.ones(chosen.nnz, dtype=bool)
    else:
        rows = np.asarray(items) if hasattr(items, "__array__") else items
        columns = [_item_indices(listed, row, m) for row, listed in enumerate(rows)]
        indptr = np.cumsum([0, *map(len, columns)])
        parts = np.ones(indptr[-1], dtype=bool), np.concatenate([indptr[:0], *columns]), indptr
        chosen = sparse.csr_array(parts, shape=(len(columns), m))
    if chosen.shape[0] != q:
        raise ValueError(f"items has {chosen.shape[0]} rows for {q} queries. Give one per query.")
    require_items(chosen, m, "items")
    return chosen


def _item_indices(listed: Any, row: int, m: int) -> np.ndarray:
    indices = np.asarray(list(listed) if isinstance(listed, set | frozenset) else listed)
    if indices.dtype == bool and indices.shape == (m,):
        return np.flatnonzero(indices)
    are_indices = indices.ndim == 1 and (indices.size == 0 or indices.dtype.kind in "iu")
    if not (are_indices and ((indices >= 0) & (indices < m)).all() and len(np.unique(indices)) == len(indices)):
        raise ValueError(
            f"items row {row} must be distinct column indices from 0 to {m - 1}, or {m} booleans. "
            "For the rated items of a table Y, give ~numpy.isnan(Y)."
        )
    return indices.astype(np.intp)
