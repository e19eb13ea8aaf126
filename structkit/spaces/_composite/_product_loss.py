"""The loss of a `Product`, on batches that hold one tuple of parts per row."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend._batches import object_array
from ..._base import Array
from ..._data._frames import frame_library
from .._decode._decoding import Info
from .._decode._kbest import best_sums
from .._decode._weighted_sums import OwnColumns
from .._loss import Decoded, Loss
from .._space import Space


class ProductLoss(Loss):
    """The weighted sum of the parts' losses, on batches of tuples. The spaces of the parts do the work."""

    _explicit = False

    def __init__(self, spaces: list[Space], weights: np.ndarray) -> None:
        self.spaces = spaces
        self.weights = weights

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return self.by_parts(_parts(Y_true), _parts(Y_pred))

    def by_parts(self, true: Any, predicted: Any) -> Array:
        """The loss, from one batch per space."""
        total, *others = each_part(lambda space, *pair: space.evaluate(*pair), self.spaces, true, predicted)
        first, *weights = self.weights.tolist()
        total = first * total
        for weight, losses in zip(weights, others, strict=True):
            total += losses if weight == 1 else weight * losses
        return total

    @property
    def anchored(self) -> bool:
        return any(space.make_loss().anchored for space in self.spaces)

    def explicit(self) -> Self:
        self._explicit = True
        return self

    def fit(self, Y: Array) -> Self:
        return self

    def fit_parts(self, parts: Any, sample_weight: np.ndarray | None) -> Array:
        """Fit a copy of each space to its batch, and return their targets side by side."""
        self.spaces = [space._unfitted_twin() for space in self.spaces]
        return _side_by_side(
            each_part(
                lambda space, part: space.fit_encode(part, sample_weight, explicit=self._explicit), self.spaces, parts
            )
        )

    def encode(self, Y: Array) -> Array:
        return _side_by_side([space.encode(part) for space, part in zip(self.spaces, _parts(Y), strict=True)])

    def split(self, G: np.ndarray) -> list[np.ndarray]:
        """The estimates of each part."""
        stops = list(accumulate(space.n_columns_ for space in self.spaces))
        return [np.ascontiguousarray(G[:, start:stop]) for start, stop in pairwise([0, *stops])]

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        searches = [space._search(part) for space, part in zip(self.spaces, _parts(Z), strict=True)]

        def score(G: np.ndarray) -> Array:
            terms = zip(self.weights, searches, self.split(G), strict=True)
            return sum(weight * search.risk(part) for weight, search, part in terms)

        return score

    def decode(self, G: np.ndarray) -> Decoded:
        parts, *flags = self.decode_parts(G, None)
        return Decoded(zipped(parts), *flags)

    def decode_parts(self, G: np.ndarray, held_out: np.ndarray | None) -> Decoded:
        """Like `decode`, with one batch of outputs per space."""
        found = [
            space.decode_blocks(part.__getitem__, len(G), held_out=held_out, return_info=True)
            for space, part in zip(self.spaces, self.split(G), strict=True)
        ]
        parts, infos = zip(*found, strict=True)
        return Decoded(parts, *_all(infos))

    def kbest(self, G: np.ndarray, k: int) -> tuple[Decoded, np.ndarray]:
        (parts, *flags), risks = self.kbest_parts(G, k)
        return Decoded(zipped(parts), *flags), risks

    def kbest_parts(self, G: np.ndarray, k: int) -> tuple[Decoded, np.ndarray]:
        """Like `kbest`, with one batch of outputs per space."""
        pairs = zip(self.spaces, self.split(G), strict=True)
        lists, risks, infos = zip(*(space.topk(part, k, return_info=True) for space, part in pairs), strict=True)
        options, totals = best_sums([weight * part for weight, part in zip(self.weights, risks, strict=True)], k)
        return Decoded(list(map(_chosen, lists, np.moveaxis(options, 2, 0))), *_all(infos)), totals


def each_part(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """``function`` on each part's arguments. A refusal names the part."""
    results = []
    try:
        for own in zip(*arguments, strict=False):
            results.append(function(*own))
    except ValueError as error:
        error.args = (f"In part {len(results)} of the Product: {error}",)
        raise
    return results


def rows_of(batch: Any) -> list[Any]:
    """The single outputs of a batch as a user holds it."""
    if sparse.issparse(batch):
        matrix = sparse.csr_array(batch)
        return [matrix[row : row + 1] for row in range(matrix.shape[0])]
    if library := frame_library(batch):
        return list(batch.itertuples(index=False, name=None)) if library == "pandas" else batch.rows()
    return batch.tolist() if isinstance(batch, np.ndarray) and batch.ndim == 1 else list(batch)


def zipped(parts: Sequence[Any]) -> np.ndarray:
    """One batch per space as one tuple per row."""
    return object_array(zip(*map(rows_of, parts), strict=True))


def _parts(batch: np.ndarray) -> list[Any]:
    """One list of outputs per space. Sparse rows are stacked."""
    columns = zip(*batch, strict=True)
    return [
        sparse.vstack([row.reshape(1, -1) for row in part], format="csr") if sparse.issparse(part[0]) else list(part)
        for part in columns
    ]


def _chosen(listed: Any, options: np.ndarray) -> Any:
    """The outputs at ``options`` (q, k) in each query's list, as one batch."""
    if isinstance(listed, np.ndarray):
        return listed[np.arange(len(listed))[:, None], options].reshape(options.size, *listed.shape[2:])
    return [
        outputs[at] for outputs, places in zip(map(rows_of, listed), options.tolist(), strict=True) for at in places
    ]


def _all(infos: Sequence[Info]) -> list[np.ndarray]:
    return [reduce(np.logical_and, flags) for flags in zip(*infos, strict=True)]


def _side_by_side(targets: list[Array]) -> Array:
    if all(type(T) is np.ndarray for T in targets):
        return np.concatenate(targets, axis=1)
    blocks = [sparse.eye_array(T.shape[0]) if type(T) is OwnColumns else T for T in targets]
    return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
