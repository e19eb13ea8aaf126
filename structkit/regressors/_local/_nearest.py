"""Finding the nearest rows. The state is the rows themselves; any index over them is rebuilt when needed."""

from contextlib import nullcontext
from copy import copy
from typing import Any

import numpy as np
import sklearn  # whose neighbours are imported on first use
from scipy import sparse
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from ... import _jit
from ..._backend import _array
from ..._backend._batches import dense, rows_of
from ..._base import Array
from ..._saving import saves
from ...parallel import Rows, even_block, spans, thread_count
from .._base import own_copy

_TERMS = {
    **dict.fromkeys(("euclidean", "l2", "minkowski", "sqeuclidean"), _array.SQUARED),
    **dict.fromkeys(("manhattan", "l1", "cityblock"), _array.ABSOLUTE),
}
_TILE_ROWS, _TILE_COLUMNS = 120, 960


@saves("points", "metric", "n")
class NearestRows:
    """Exact neighbours: by tiles of distances, by a k-d tree in few dimensions, or by scikit-learn's metrics."""

    _index: Any = None

    def __init__(self, X: Array, metric: Any) -> None:
        self.metric, self.n = metric, X.shape[0]
        self.points = None if metric == "precomputed" else own_copy(X)
        if self.points is not None and self._term is None:
            self._built()  # which refuses an unknown metric

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_index": None}

    def __call__(self, queries: Array, k: int) -> np.ndarray:
        """The ``k`` nearest rows of each query, nearest first. Precomputed queries are their distances."""
        if self.points is None:
            return self._given(queries, k)
        if self._term is None:
            index = copy(self._built())
            index.n_jobs = thread_count()
            # Looking up the OpenMP libraries costs milliseconds, so it is done only to lower their count.
            with threadpool_limits(index.n_jobs, "openmp") if index.n_jobs < thread_count(-1) else nullcontext():
                return index.kneighbors(self._like_points(queries), k, return_distance=False)
        if not self._suits_a_tree():
            return Rows(queries).map(lambda rows: self._by_tiles(rows, k), _TILE_ROWS, "Searching")
        tree, power = self._built(), 2 if self._term == _array.SQUARED else 1
        block = max(256, even_block(queries.shape[0], 1024))
        found = Rows(queries).map(
            lambda rows: tree.query(dense(rows), k, p=power)[1].reshape(-1, k), block, "Searching"
        )
        return found.clip(max=self.n - 1)  # the tree marks a distance that overflows with n

    @property
    def _term(self) -> int | None:
        return _TERMS.get(self.metric) if isinstance(self.metric, str) else None

    def _suits_a_tree(self) -> bool:
        points: Array = self.points
        return not sparse.issparse(points) and points.shape[1] <= 15 and self.n >= 2 ** (9 + points.shape[1] / 2)

    def _built(self) -> Any:
        if self._index is None:
            if self._term is None:
                self._index = sklearn.neighbors.NearestNeighbors(metric=self.metric).fit(self._like_points(self.points))
            else:
                self._index = KDTree(self.points, leafsize=24, balanced_tree=False)
        return self._index

    def _like_points(self, X: Array) -> Array:
        return sparse.csr_matrix(X) if sparse.issparse(self.points) else dense(X)

    def _given(self, distances: Array, k: int) -> np.ndarray:
        # A sparse table lists only the near rows, which scikit-learn's index knows how to read.
        index = sklearn.neighbors.NearestNeighbors(metric="precomputed").fit(sparse.eye_array(self.n, format="csr"))
        return index.kneighbors(distances, k, return_distance=False)

    def _by_tiles(self, queries: Array, k: int) -> np.ndarray:
        points: Array = self.points
        queries = queries if sparse.issparse(queries) else _array.as_float64(queries)
        distances = np.full((queries.shape[0], k), np.inf)
        nearest = np.tile(np.arange(k - 1, -1, -1, dtype=np.int64), (len(distances), 1))
        # Slicing a sparse table is slow, and a few queries leave room for wider tiles.
        width = _TILE_COLUMNS * (8 if sparse.issparse(points) else 1) * (_TILE_ROWS // len(distances))
        for span in spans(self.n, width):
            tile = _array.pair_sums(queries, points if width >= self.n else rows_of(points, span), self._term or 0)
            _jit.search.keep_nearest_inplace(distances, nearest, tile, span.start, span.stop == self.n)
        return nearest
