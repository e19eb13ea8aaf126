"""The space protocol: what a valid output is, and the steps that every space shares."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._base import Array, Component, check_count
from .._batches import dense, stack
from .._validation import check_matrix
from ..parallel import Rows, spans, threads
from . import _topk
from ._candidates import CandidateSearch, TrainingOutputs
from ._loss import Decoded, FunctionLoss, Loss, flagged
from ._times import times

# Entries of G that are held at once.
_ESTIMATE_ENTRIES = 2**24
# Entries of outputs that are scored at once.
_SCORED_ENTRIES = 2**17
# A dense product does this many multiply-adds in the time of one sparse one, and this many queries repay the copy.
_DENSE_PER_STORED, _QUERIES_FOR_DENSE = 16, 64


class Info(NamedTuple):
    """Flags for each query: whether its output is a proven minimiser, and whether its search converged."""

    exact: np.ndarray
    converged: np.ndarray


class Space(Component):
    """Base class of output spaces. A subclass needs only `check`.

    Parameters
    ----------
    loss : str, Loss or callable
        A name that the space knows, a `Loss`, or ``function(true, predicted)`` on single outputs.

    Attributes
    ----------
    loss_ : Loss
        The fitted loss.
    n_columns_ : int
        The width r of the encoding.
    """

    #: The losses that the ``loss`` argument can name.
    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {}
    #: Whether an output is one class. Such a space has ``classes_`` once it is fitted.
    is_classification: ClassVar[bool] = False
    # Whether `check_pair` and the named losses treat each row of an array of numbers without regard to the others.
    _checks_rows_alone: ClassVar[bool] = False

    def __init__(self, loss: Any = None) -> None:
        self.loss = loss

    def check(self, Y: Any, name: str = "Y") -> Array:
        """Turn a user's outputs into a batch, or raise a ValueError that gives ``name``, the row and a remedy.

        A batch is an array, a CSR array or a 1-D object array, with one output per row. This is the only
        code that reads raw outputs, and its result must not depend on `fit`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define check(Y, name).")

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        """Like `check`, for possible predictions of the fitted space."""
        return self.check(Z, name)

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        """Like `check`, for the two arguments of `evaluate`."""
        return self.check(Y_true, "Y_true"), self.check(Y_pred, "Y_pred")

    def restore(self, Z: Array) -> Any:
        """Turn a batch of predictions into the form in which the user gave the training outputs."""
        return Z

    def make_loss(self) -> Loss:
        """A new, unfitted loss object for the ``loss`` argument."""
        if isinstance(self.loss, Loss):
            return clone(self.loss).within(self)
        if isinstance(self.loss, str) and self.loss in self.named_losses:
            return self.named_losses[self.loss]().within(self)
        if callable(self.loss) and not isinstance(self.loss, type):
            return FunctionLoss(self.loss)
        names = "".join(f"{name!r}, " for name in self.named_losses)
        raise ValueError(
            f"The loss of {type(self).__name__} must be {names}a Loss object or a function(true, predicted); "
            f"got {self.loss!r}."
        )

    def with_labels_of(self, Y: Any) -> Self:
        """This space, or a copy that declares the labels of ``Y`` if its loss would differ on a subset of the rows."""
        return self

    def by_rows(self, Y: Any) -> Any:
        """``Y`` in a form that can be indexed by row, and that this space reads alike."""
        return Y

    def fit(self, Y: Any, sample_weight: np.ndarray | None = None, *, explicit: bool = False) -> Self:
        """Learn the encoding from the training outputs. ``explicit`` asks for finite coordinates."""
        self.fit_encode(Y, sample_weight, explicit=explicit)
        return self

    def fit_encode(self, Y: Any, sample_weight: np.ndarray | None = None, *, explicit: bool = False) -> Array:
        """`fit`, then return the regression targets of ``Y``, shape (n, r)."""
        before = dict(vars(self))
        self.__dict__.pop("loss_", None)
        try:
            return self._fit_encode(Y, sample_weight, explicit)
        except BaseException:
            self.__dict__ = before
            raise

    def _fit_encode(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        loss = self.make_loss().explicit() if explicit else self.make_loss()
        batch = self.check(Y)
        if batch.shape[0] == 0:
            raise ValueError("Y has no rows. Give at least one training output.")
        if sample_weight is not None and len(sample_weight) != batch.shape[0]:
            raise ValueError(f"Y has {batch.shape[0]} rows, but X has {len(sample_weight)}. Give one per row.")
        loss.prepare(self, Y)
        self.loss_ = loss.fit(batch)
        T = self._fit_targets(Y, batch, sample_weight)
        self.n_columns_ = T.shape[1]
        self._training = TrainingOutputs(self.loss_, batch, sample_weight)
        return T

    def _fit_targets(self, Y: Any, batch: Array, sample_weight: np.ndarray | None) -> Array:
        """The targets of the training batch. Override it to learn more, such as the form of the raw ``Y``."""
        return self.loss_.encode(batch)

    def encode(self, Y: Any) -> Array:
        """The regression targets of ``Y``, shape (n, r); CSR when the loss is anchored or sparse."""
        self._require_fitted("loss_")
        return self.loss_.encode(self.check(Y))

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        """The loss of each prediction, shape (n,). Needs no fit."""
        if self._checks_rows_alone and isinstance(getattr(self, "loss", ""), str) and _are_large(Y_true, Y_pred):
            # In blocks, the checks and the loss work in the cache. A refusal is repeated below, with its true row.
            with suppress(ValueError):
                return Rows(Y_true, Y_pred).map(self._losses, max(1, _SCORED_ENTRIES // Y_true[0].size))
        return self._losses(Y_true, Y_pred)

    def _losses(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        true, predicted = self.check_pair(Y_true, Y_pred)
        if true.shape[0] != predicted.shape[0]:
            raise ValueError(f"Y_true has {true.shape[0]} rows, but Y_pred has {predicted.shape[0]}. Give one per row.")
        return np.asarray(self.make_loss()(true, predicted), dtype=np.float64)

    def risk(self, G: Any, candidates: Any) -> np.ndarray:
        """The estimated expected loss of each candidate for each row of ``G``, shape (q, c)."""
        G = self._check_estimates(G)
        return self._search(candidates).risk(G)

    def decode(
        self,
        G: Any,
        *,
        candidates: Any = None,
        candidates_per_query: Any = None,
        held_out: np.ndarray | None = None,
        return_info: bool = False,
    ) -> Any:
        """The output of least estimated risk for each row of ``G``, shape (q, r).

        ``candidates`` restricts all queries to one list, and ``candidates_per_query`` each to its own.
        ``held_out`` gives the training row that each query was, which then cannot propose its own output.
        """
        G = self._check_estimates(G)
        return self.decode_blocks(
            G.__getitem__,
            len(G),
            candidates=candidates,
            candidates_per_query=candidates_per_query,
            held_out=held_out,
            return_info=return_info,
        )

    def topk(self, G: Any, k: int, **options: Any) -> Any:
        """The ``k`` distinct outputs of least risk for each row of ``G``, best first, and their risks (q, k).

        Array outputs have shape (q, k, ...); others come as one list per query. There are fewer than ``k`` if
        no more exist. A loss without a k-best decoder ranks the training outputs and its decoder's answer.
        The options are ``candidates``, ``candidates_per_query`` and ``return_info``, as in `decode`.
        """
        G = self._check_estimates(G)
        return self.topk_blocks(G.__getitem__, len(G), k, **options)

    def aggregate(self, Y: Any, weights: Any, **options: Any) -> Any:
        """Minimise ``sum_i weights[j, i] * loss(Y[i], z)`` over ``z``, for each row ``j``. Needs no fit.

        ``weights`` has shape (q, n), and may be signed or sparse. The options are those of `decode`.
        """
        space = self._literal_twin()
        T = space.fit_encode(Y)
        weights = check_matrix(weights, "weights")
        if weights.shape[1] != T.shape[0]:
            raise ValueError(
                f"weights has {weights.shape[1]} columns, but Y has {T.shape[0]} rows. "
                "Give one row of weights per query and one column per output."
            )

        return space.decode_blocks(_weighted_sums(weights, T), weights.shape[0], **options)

    def decode_blocks(
        self,
        estimate: Callable[[slice], np.ndarray],
        q: int,
        *,
        candidates: Any = None,
        candidates_per_query: Any = None,
        held_out: np.ndarray | None = None,
        return_info: bool = False,
    ) -> Any:
        """`decode` for ``q`` queries, asking ``estimate(span)`` for a few rows of ``G`` at a time."""
        decode = self._decoder(q, candidates, candidates_per_query, held_out)
        with threads():
            found = stack([decode(estimate(span), span) for span in self.blocks(q)])
        outputs = self.restore(found.outputs)
        return (outputs, Info(found.exact, found.converged)) if return_info else outputs

    def topk_blocks(
        self,
        estimate: Callable[[slice], np.ndarray],
        q: int,
        k: int,
        candidates: Any = None,
        candidates_per_query: Any = None,
        return_info: bool = False,
    ) -> Any:
        """`topk` for ``q`` queries, asking ``estimate(span)`` for a few rows of ``G`` at a time."""
        rank = self._ranker(q, check_count(k, "k"), candidates, candidates_per_query)
        with threads():
            found = stack([rank(estimate(span), span) for span in self.blocks(q)])
        result = self._by_query(found)
        return (*result, Info(found.exact, found.converged)) if return_info else result

    def blocks(self, q: int) -> list[slice]:
        """Spans of ``q`` queries whose estimates are small enough to hold at once."""
        return spans(q, max(1, _ESTIMATE_ENTRIES // max(self.n_columns_, 64)))

    def _literal_twin(self) -> Self:
        """An unfitted copy that encodes outputs as they are given, without any stage that smooths them."""
        return self._unfitted_twin()

    def _decoder(
        self, q: int, candidates: Any, per_query: Any, held_out: np.ndarray | None
    ) -> Callable[[np.ndarray, slice], Decoded]:
        """Check the candidates, before any work, and return what decodes one block of ``G``."""
        if candidates is None and per_query is None:
            return self._own_decoder(held_out)
        return _each_search(CandidateSearch.choose, self._searches(q, candidates, per_query))

    def _own_decoder(self, held_out: np.ndarray | None) -> Callable[[np.ndarray, slice], Decoded]:
        """What decodes one block of ``G`` when no candidates are given."""
        loss = self.loss_
        if loss.decodes:
            return lambda G, span: Rows(G).map(lambda rows: flagged(loss.decode(rows)), loss.decode_block, "Decoding")

        def search_training_outputs(G: np.ndarray, span: slice) -> Decoded:
            excluded = None if held_out is None else self._training.own_candidate(held_out[span])
            start = self._training.search().choose(G, excluded).outputs
            return Rows(G, start).map(lambda *rows: flagged(self._refine(*rows)), loss.decode_block, "Decoding")

        return search_training_outputs

    def _refine(self, G: np.ndarray, start: Array) -> Decoded:
        return self.loss_.refine(G, start)

    def _ranker(self, q: int, k: int, candidates: Any, per_query: Any) -> Callable[[np.ndarray, slice], _topk.Ranked]:
        """Like `_decoder`, for the ``k`` best outputs."""
        if candidates is None and per_query is None:
            return self._own_ranker(k)
        searches = [search.without_repeats() for search in self._searches(q, candidates, per_query)]
        return _each_search(partial(_topk.among_candidates, k=k), searches)

    def _own_ranker(self, k: int) -> Callable[[np.ndarray, slice], _topk.Ranked]:
        decode = self._own_decoder(None)
        return lambda G, span: (
            _topk.by_decoder(self.loss_, G, k) or _topk.with_own_answer(self._training.search(), decode(G, span), G, k)
        )

    def _by_query(self, found: _topk.Ranked) -> tuple[Any, np.ndarray]:
        return _topk.per_query(self.restore(found.outputs), found, self.is_classification)

    def _searches(self, q: int, candidates: Any, per_query: Any) -> list[CandidateSearch]:
        """One search that all queries share, or one for each."""
        if per_query is None:
            return [self._search(candidates)]
        if candidates is not None:
            raise ValueError("Give candidates or candidates_per_query, not both.")
        if len(per_query) != q:
            raise ValueError(f"candidates_per_query has {len(per_query)} lists for {q} queries.")
        return [self._search(listed, f"candidates_per_query[{j}]") for j, listed in enumerate(per_query)]

    def _search(self, candidates: Any, name: str = "candidates") -> CandidateSearch:
        if (candidates.shape[0] if sparse.issparse(candidates) else len(candidates)) == 0:
            raise ValueError(f"{name} is empty. Give at least one output.")
        return CandidateSearch(self.loss_, self.check_candidates(candidates, name))

    def _check_estimates(self, G: Any) -> np.ndarray:
        self._require_fitted("loss_")
        G = np.ascontiguousarray(dense(check_matrix(G, "G")))
        if G.shape[1] != self.n_columns_:
            raise ValueError(f"G has {G.shape[1]} columns, but the encoding has {self.n_columns_}.")
        return G


def _are_large(Y_true: Any, Y_pred: Any) -> bool:
    """Whether both are plain arrays of numbers, of one shape and several blocks."""
    return all(
        type(Y) is np.ndarray and Y.dtype.kind in "fiu" and Y.shape == Y_true.shape and Y.size > 8 * _SCORED_ENTRIES
        for Y in (Y_true, Y_pred)
    )


def _weighted_sums(weights: Array, T: Array) -> Callable[[slice], np.ndarray]:
    """A function from a span of the rows of ``weights`` to their product with the targets."""
    n, r = T.shape
    if sparse.issparse(T) and n == r == T.nnz and (T.diagonal() == 1).all():  # anchored, and no output repeats
        return lambda span: np.ascontiguousarray(dense(weights[span]))
    if not sparse.issparse(weights):
        if sparse.issparse(T) and n * r <= min(_DENSE_PER_STORED * T.nnz, weights.size + _ESTIMATE_ENTRIES):
            T = T.toarray() if len(weights) >= _QUERIES_FOR_DENSE else T
        if not sparse.issparse(T):
            return lambda span: times(weights[span], T)
    return lambda span: np.ascontiguousarray(Rows(weights[span]).map(lambda block: dense(block @ T), 256))


def _each_search(
    function: Callable[[CandidateSearch, np.ndarray], Any], searches: list[CandidateSearch]
) -> Callable[[np.ndarray, slice], Any]:
    if len(searches) == 1:
        return lambda G, span: function(searches[0], G)
    return lambda G, span: stack(list(map(function, searches[span], G[:, None])))
