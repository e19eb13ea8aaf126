"""The loss of a `Product`, on batches that hold one tuple of parts per row."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, compress, pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend._batches import dense, object_array, take_rows
from ..._backend._memory import require_memory
from ..._base import Array
from ..._data._frames import columns_in, frame_library, is_missing
from ..._data._gaps import blanked, gaps_in, stand_ins
from ..._saving import require_shape
from .._decode._answers import Decoded, Ranked, padded_risks, ranked
from .._decode._candidates import TrainingOutputs
from .._decode._decoder import Decoder, Queries
from .._decode._decoding import candidate_search
from .._decode._kbest import best_sums
from .._discrete._measures import Measure
from .._loss import Loss, smoothed
from .._space import Space


class ProductLoss(Loss):
    """The weighted sum of the parts' losses, on batches of tuples. The spaces of the parts do the work."""

    def __init__(self, spaces: list[Space], weights: np.ndarray) -> None:
        self.spaces = spaces
        self.weights = weights

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        def evaluate(space: Space, true: tuple[Any, ...], predicted: Any) -> np.ndarray:
            if (gaps := _gaps(true)).all():
                return np.zeros(len(gaps))
            whole = _without(gaps, true, None)
            losses = space.evaluate(whole, predicted) * ~gaps
            if gaps.any() and _has_measure(space.make_loss()):  # stand-ins would count in the measure
                known = np.flatnonzero(~gaps)
                losses[known] = space.evaluate(take_rows(whole, known), take_rows(predicted, known))
            return losses

        return self.weights @ np.array(each_part(evaluate, self.spaces, zip(*Y_true, strict=True), _parts(Y_pred)))

    @property
    def anchored(self) -> bool:
        return any(space.make_loss().anchored for space in self.spaces)

    def fit(self, Y: Array) -> Self:
        return self

    def fit_parts(self, Y: Array, sample_weight: np.ndarray | None, names: list[Any] | None, narrow: bool) -> Array:
        """Fit a copy of each space to the rows that have its part, and return their targets side by side."""

        def fit(space: Space, part: tuple[Any, ...]) -> Array:
            gaps, weights = _gaps(part), sample_weight
            if gaps.any():
                weights = ~gaps * (1.0 if weights is None else weights)
            T = space.fit_encode(_without(gaps, part, weights), weights, explicit=self.explicit, narrow=narrow)
            return blanked(T, gaps[:, None], np.zeros(T.shape[1], np.intp)) if gaps.any() else T

        self.spaces = [space._unfitted_twin() for space in self.spaces]
        return _side_by_side(each_part(fit, self.spaces, zip(*Y, strict=True), names=names))

    def encode(self, Y: Array) -> Array:
        return _side_by_side([space.encode(part) for space, part in zip(self.spaces, _parts(Y), strict=True)])

    def split(self, G: np.ndarray) -> list[np.ndarray]:
        """The estimates of each part."""
        stops = list(accumulate(space.n_columns_ for space in self.spaces))
        require_shape(G, None, stops[-1])
        return [np.ascontiguousarray(G[:, start:stop]) for start, stop in pairwise([0, *stops])]

    def smoothed(self, T: Array) -> Array:
        """That of each part, side by side."""
        parts = zip(self.spaces, pairwise([0, *accumulate(space.n_columns_ for space in self.spaces)]), strict=True)
        return _side_by_side([smoothed(space.loss_, T[:, start:stop]) for space, (start, stop) in parts])

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        searches = [candidate_search(space, part) for space, part in zip(self.spaces, _parts(Z), strict=True)]

        def score(G: np.ndarray) -> Array:
            terms = zip(self.weights, searches, self.split(G), strict=True)
            return sum(weight * search.risk(part) for weight, search, part in terms)

        return score

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return SideBySide(self, training)


class SideBySide(Decoder):
    """Decodes each part of a `ProductLoss` by the decoder of its own space."""

    needs_training = False

    def __init__(self, loss: ProductLoss, training: TrainingOutputs) -> None:
        super().__init__(loss, training)
        self.parts = [space.decoder_ for space in loss.spaces]
        self.enumerates = all(part.enumerates for part in self.parts)
        self.rates_truths = all(part.rates_truths for part in self.parts)
        self.learns_from_others = any(part.learns_from_others for part in self.parts)
        self.warns = any(part.warns for part in self.parts)

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        found = [part.best(own, queries) for part, own in zip(self.parts, self.loss.split(G), strict=True)]
        return self._joined([answer.outputs for answer in found], found)

    def topk(self, G: np.ndarray, k: int, queries: Queries) -> Ranked:
        found = [part.topk(own, k, queries) for part, own in zip(self.parts, self.loss.split(G), strict=True)]
        costs = [padded_risks(listed, weight) for listed, weight in zip(found, self.loss.weights, strict=True)]
        options, totals = best_sums(costs, k)
        outputs = [
            listed.outputs[((np.cumsum(listed.counts) - listed.counts)[:, None] + chosen).ravel()]
            for listed, chosen in zip(found, np.moveaxis(options, 2, 0), strict=True)
        ]
        return ranked(self._joined(outputs, found), totals)

    def surely_exceeds(self, estimate: np.ndarray, gap: float, count: int) -> bool:
        parts = zip(self.parts, self.loss.split(estimate[None]), self.loss.weights, strict=True)
        return any(part.surely_exceeds(own[0], gap / weight, count) for part, own, weight in parts if weight)

    def require_something_to_learn(self) -> None:
        each_part(lambda part: part.require_something_to_learn(), self.parts)

    def admits(self, Z: Array) -> np.ndarray:
        return np.all([part.admits(batch) for part, batch in self._checked(Z)], axis=0)

    def lists(self, Z: Array) -> np.ndarray:
        return np.all([part.lists(batch) for part, batch in self._checked(Z)], axis=0)

    @property
    def scored_rows(self) -> int:
        return min(part.scored_rows for part in self.parts)

    def _checked(self, Z: Array) -> list[tuple[Decoder, Array]]:
        pairs = zip(self.loss.spaces, _parts(Z), strict=True)
        return [(space.decoder_, space.check_candidates(part)) for space, part in pairs]

    def _joined(self, batches: list[Array], flags: Sequence[Any]) -> Decoded:
        outputs = zipped(
            [space.form_.build(space.restore(batch)) for space, batch in zip(self.loss.spaces, batches, strict=True)]
        )
        exact, converged = np.all([(part.exact, part.converged) for part in flags], axis=0)
        return Decoded(outputs, exact, converged)


def each_part(function: Callable[..., Any], *arguments: Iterable[Any], names: list[Any] | None = None) -> list[Any]:
    """``function`` on each part's arguments. A refusal names the part, and its column if there are ``names``."""
    results = []
    try:
        for own in zip(*arguments, strict=False):
            results.append(function(*own))
    except ValueError as error:
        column = f" (column {names[len(results)]!r})" if names else ""
        error.args = (f"In part {len(results)} of the Product{column}: {error}",)
        raise
    return results


def rows_of(batch: Any) -> list[Any]:
    """The single outputs of a batch as a user holds it."""
    if sparse.issparse(batch):
        matrix = sparse.csr_array(batch)
        return [matrix[row : row + 1] for row in range(matrix.shape[0])]
    if frame_library(batch):
        return list(zip(*map(rows_of, columns_in(batch)), strict=True))
    listed = getattr(batch, "to_pylist", getattr(batch, "to_list", None))
    batch = np.asarray(batch) if hasattr(batch, "__array__") else batch
    if listed and batch.dtype.kind == "f" and batch.ndim == 1:  # integers stay so beside a null
        return listed()
    # tolist would turn some times into plain integers.
    return batch.tolist() if getattr(batch, "ndim", 0) == 1 and batch.dtype.kind not in "mM" else list(batch)


def zipped(parts: Sequence[Any]) -> np.ndarray:
    """One batch per space as one tuple per row."""
    return object_array(zip(*map(rows_of, parts), strict=True))


def _parts(batch: np.ndarray) -> list[Any]:
    """One list of outputs per space. Sparse rows are stacked."""
    return list(map(_stacked, zip(*batch, strict=True)))


def known_parts(batch: np.ndarray) -> list[Any]:
    """`_parts`, with a known output wherever a part is missing."""
    return each_part(lambda part: _without(_gaps(part), part, None), zip(*batch, strict=True))


def _has_measure(loss: Loss) -> bool:
    """Whether the loss of a row depends on the other rows."""
    parts = loss.spaces if isinstance(loss, ProductLoss) else ()
    return isinstance(loss, Measure) or any(_has_measure(space.make_loss()) for space in parts)


def _stacked(part: Sequence[Any]) -> Any:
    return sparse.vstack([row.reshape(1, -1) for row in part], "csr") if sparse.issparse(part[0]) else list(part)


def _gaps(part: Sequence[Any]) -> np.ndarray:
    """Which outputs are missing, or have only missing cells."""

    def is_gap(output: Any) -> bool:
        has_cells = isinstance(output, list | tuple) or (isinstance(output, np.ndarray) and output.ndim)
        return len(output) > 0 and all(map(is_gap, output)) if has_cells else is_missing(output)

    if (types := set(map(type, part))) <= {str, int, bool, float}:
        return gaps_in(np.array(part, float if types == {float} else object))
    return np.fromiter(map(is_gap, part), bool, len(part))


def _without(gaps: np.ndarray, part: Sequence[Any], weights: np.ndarray | None) -> Any:
    """The batch of a part, with stand-ins in its gaps, so that rows keep their numbers."""
    return _stacked([part[row] for row in stand_ins(gaps, weights, "Y")] if gaps.any() else part)


def _side_by_side(targets: list[Array]) -> Array:
    are_dense = [type(T) is np.ndarray for T in targets]
    if all(are_dense) or any(np.isnan(T).any() for T in compress(targets, are_dense)):
        require_memory(16 * sum(T.shape[0] * T.shape[1] for T in targets), "Dense targets", "Drop the rows with gaps.")
        return np.concatenate(list(map(dense, targets)), axis=1)
    return sparse.hstack(list(map(sparse.csr_array, targets)), format="csr")
