"""A fitted space and regressor, and what they answer together."""

import math
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import _num_samples

from .._backend import _array
from .._backend._batches import rows_of
from .._backend._memory import fits_in_memory, require_memory
from .._base import Array, check_count
from .._data._frames import with_index_of
from .._data._table import Table
from .._data._validation import all_finite
from ..parallel import Rows, threads_for
from ..regressors import Regressor
from ..spaces._decode._decoding import Estimates
from ._calibration import label_space


class Pair(NamedTuple):
    """A fitted space and the regressor that estimates its encoding. A fit replaces it whole, and never changes it."""

    space: Any
    regressor: Any
    #: Whether the encoding's constant last column was kept from the regressor, and is put back in its estimates.
    adds_total: bool
    #: What turns a raw table into the regressor's features, if training had a table.
    table: Table | None = None
    #: The pair that gives the probabilities, if a search found one with much better estimates than this.
    for_probabilities: Any = None

    def features(self, X: Any) -> Any:
        """Queries as the regressor takes them."""
        return X if self.table is None else self.table.features(X)

    def estimates(self, X: Any) -> Estimates:
        """Check the queries now, and estimate them on demand."""
        regressor = self.regressor
        if not isinstance(regressor, Regressor):
            _require_room(_num_samples(X), 16 * self.space.n_columns_)
            G = estimates(regressor.predict(X), self.adds_total)
            return Estimates(G.__getitem__, len(G))
        queries = regressor.check_queries(self.features(X))

        def estimate(span: slice) -> np.ndarray:
            with threads_for(queries, regressor.n_jobs):
                return estimates(regressor.estimate(rows_of(queries, span)), self.adds_total)

        def shortlists(span: slice, k: int) -> tuple[np.ndarray, np.ndarray]:
            with threads_for(queries, regressor.n_jobs):
                values, columns = regressor.shortlists(rows_of(queries, span), k)
            return estimates(values, self.adds_total), columns

        return Estimates(estimate, queries.shape[0], shortlists if hasattr(regressor, "shortlists") else None)

    def predict(self, X: Any, **options: Any) -> Any:
        """The outputs of queries in memory."""
        G = self.estimates(X)
        self._require_room_for(G.q, 1, lambda count: self.space.decode(G._replace(q=count)))
        return with_index_of(self.space.decode(G, **options), X)

    def topk(self, X: Any, k: int, candidates: Any, candidates_per_query: Any, return_info: bool) -> Any:
        """The ``k`` best outputs of each query, and their risks."""
        G = self.estimates(X)
        if candidates_per_query is None:  # else the result is no larger than those lists
            k = check_count(k, "k")
            self._require_room_for(G.q, k, lambda count: self.space.topk(G._replace(q=count), k, candidates=candidates))
        return self.space.topk(
            G, k, candidates=candidates, candidates_per_query=candidates_per_query, return_info=return_info
        )

    def embedding(self, X: Any) -> np.ndarray:
        """The estimates, shape (q, r)."""
        G = self.estimates(X)
        _require_room(G.q, 8 * self.space.n_columns_ * (1 + self.adds_total))
        return G.rows(slice(0, G.q))

    def per_label(self, method: str, X: Any) -> np.ndarray:
        """The ``probabilities`` or the ``scores`` of the space's labels."""
        if self.for_probabilities is not None:
            return self.for_probabilities.per_label(method, X)
        G, work = self.estimates(X), getattr(label_space(self.space), method)
        size = work(np.ones((1, self.space.n_columns_))).size  # which also learns a link that was put off
        _require_room(G.q, 16 * size)
        return G.map(lambda rows, _: Rows(rows).map(work, 2**18 // size + 1), self.space.n_columns_)

    def risk(self, X: Any, candidates: Any) -> np.ndarray:
        """The risks of the candidates, shape (q, c)."""
        G = self.estimates(X)
        _require_room(G.q, 16 * _num_samples(self.space.by_rows(candidates)))
        return self.space.risk(G, candidates)

    def losses(self, X: Any, Y: Any) -> np.ndarray:
        """The task loss of each prediction."""
        return self.space.evaluate(_array.to_host(Y), self.predict(X))

    def _require_room_for(self, q: int, k: int, answers: Callable[[int], Any]) -> None:
        """Refuse ``k`` outputs for each of ``q`` queries if they cannot fit, judging by the first few ``answers``."""
        # Only decoding shows how many outputs there are, and how sparse, so it is tried if a dense result is too large.
        if q > 2 and not fits_in_memory(16 * q * k * (1 + math.prod(self.space._training.batch.shape[1:]))):
            one, two = (len(pickle.dumps(answers(count))) for count in (1, 2))
            _require_room(q, 2 * (two - one))  # blocks are held while they are joined


def _require_room(q: int, bytes_each: int) -> None:
    require_memory(q * bytes_each, f"The result for {q:,} queries", "Pass fewer queries at a time", size=q)


def estimates(G: Array, adds_total: bool) -> np.ndarray:
    """What a regressor predicted, as a space's decoders take it."""
    G = _array.as_float64(_array.to_host(G))
    G = G.reshape(len(G), -1)
    if not all_finite(G):
        raise ValueError("The regressor's estimate has NaN or infinity. Check the scale of X.")
    return np.column_stack([G, np.ones(len(G))]) if adds_total else G
