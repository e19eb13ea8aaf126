"""What conformal prediction asks of a model, answered once for predictors, taggers and ensembles."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from ..._backend import _array
from ..._backend._batches import take_rows
from ..._base import IncompatibleError
from ..._data._form import Form
from ..._data._frames import in_memory, to_numpy
from ...ensemble._base import Ensemble, mean_losses
from ...ensemble._labels import encode
from ...ensemble._table import Table, is_sequence
from ...parallel import as_shards, spans
from ...spaces._decode._decoding import estimate_blocks
from ...structures._parts import Parts, clamped
from ...structures._parts import Table as Ragged
from ...structures._structure import as_outputs
from .._predictor import Predictor
from ..parts._estimator import PartModel
from ._outputs import TrueLabels, errors

# Pairs of a query and an output that are compared at once.
_PAIRS = 2**15
# The risks of a block of pairs are the diagonal of a square table, so blocks stay small.
_DIAGONAL = 64


def length(batch: Any) -> int:
    """The number of rows of a batch."""
    return batch.shape[0] if sparse.issparse(batch) else len(batch)


class Queries:
    """A fitted model's answers to a block of queries.

    A *cost* ranks the outputs of one query, and is infinite for an output that the model cannot give. In the paired
    methods, ``Y[i]`` goes with query ``rows[i]``.
    """

    q: int
    outputs: Any

    def losses(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        """The loss of the prediction, were ``Y`` the truth."""
        raise NotImplementedError

    def costs(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        """The cost of each output."""
        raise NotImplementedError

    def risks(self) -> np.ndarray:
        """The estimated loss of each prediction."""
        return self.own_costs

    @cached_property
    def own_costs(self) -> np.ndarray:
        """The cost of each prediction."""
        return self.costs(np.arange(self.q), self.outputs)

    def cost_table(self, candidates: Any) -> np.ndarray:
        """The cost of each candidate for each query."""
        return self.table(self.costs, candidates)

    def listable(self, Y: Any) -> np.ndarray:
        """Which outputs of finite cost `best` would reach, were ``k`` large enough."""
        return np.zeros(length(Y), dtype=bool)

    def best(self, rows: np.ndarray, k: int) -> tuple[Any, np.ndarray]:
        """The ``k`` cheapest outputs of some queries, and their costs."""
        raise NotImplementedError

    def surely_exceeds(self, row: int, limit: float, count: int) -> bool:
        """Whether a query is known, without listing them, to have more than ``count`` outputs within a cost."""
        return False

    def parts(self, Y: Any) -> tuple[Any, Any]:
        """The `errors` of real outputs and the `TrueLabels` of label sets, or None for either."""
        return None, None

    def table(self, paired: Callable[[np.ndarray, Any], np.ndarray], candidates: Any) -> np.ndarray:
        """A paired method on every pair of a query and a candidate, shape (q, c)."""
        c = length(candidates)
        pairs = (np.divmod(np.arange(span.start, span.stop), c) for span in spans(self.q * c, _PAIRS))
        return np.concatenate([paired(rows, take_rows(candidates, columns)) for rows, columns in pairs]).reshape(-1, c)


class _SpaceQueries(Queries):
    """The cost of an output is its estimated risk."""

    def __init__(self, space: Any, G: np.ndarray) -> None:
        self.space, self.G, self.q = space, G, len(G)

    @cached_property
    def outputs(self) -> Any:
        # A frame's column types could round a prediction out of the space.
        plain = snapshot(self.space)
        plain.decoder_, plain.form_ = self.space.decoder_, Form()
        return self.space.by_rows(plain.decode(self.G))

    def losses(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        return self.space.evaluate(Y, take_rows(self.outputs, rows))

    def costs(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        def diagonal(part: np.ndarray) -> np.ndarray:
            try:
                queries, inverse = np.unique(rows[part], return_inverse=True)
                return self.space.risk(self.G[queries], take_rows(Y, part))[inverse, np.arange(len(part))]
            except ValueError:  # a valid truth that is no possible prediction, such as a ranking with a tie
                return np.full(1, np.inf) if len(part) == 1 else np.hstack(list(map(diagonal, np.array_split(part, 2))))

        return np.hstack([diagonal(np.arange(span.start, span.stop)) for span in spans(len(rows), _DIAGONAL)])

    def cost_table(self, candidates: Any) -> np.ndarray:
        try:
            return self.space.risk(self.G, candidates)
        except ValueError:  # some are no possible predictions
            table = np.full((self.q, length(candidates)), np.inf)
        if len(possible := np.flatnonzero(np.isfinite(self.costs(np.zeros(table.shape[1], int), candidates)))):
            table[:, possible] = self.space.risk(self.G, take_rows(candidates, possible))
        return table

    def parts(self, Y: Any) -> tuple[Any, Any]:
        return errors(self.space, self.outputs, Y), TrueLabels.of(self.space, self.G, Y)

    def surely_exceeds(self, row: int, limit: float, count: int) -> bool:
        return self.space.decoder_.surely_exceeds(self.G[row], limit - self.own_costs[row], count)

    def listable(self, Y: Any) -> np.ndarray:
        return self.space.decoder_.lists(self.space.check_candidates(Y))

    def best(self, rows: np.ndarray, k: int) -> tuple[Any, np.ndarray]:
        outputs, risks, info = self.space.topk(self.G[rows], k, return_info=True)
        if not info.exact.all() and self.space.decoder_.enumerates:
            raise ValueError("The decoder cannot prove its list of best outputs for these queries. Give candidates.")
        return outputs, risks


class _PartQueries(Queries):
    """The cost of an output is the sum that the structure's decoder minimises."""

    def __init__(self, model: PartModel, parts: Parts) -> None:
        self.model, self.inputs, self.scored, self.q = model, parts, model._costs(parts), len(parts.slots)
        listed = model.structure_._predict(self.scored, parts)
        self.picks = Ragged(listed.picks[0], parts.slots)
        self.outputs = model.structure_._outputs(self.picks.rows, parts)

    def _paired(self, rows: np.ndarray, Y: Any, measure: Callable[..., np.ndarray]) -> np.ndarray:
        try:
            judge, parts = self.model.structure_._knowing(Y), self.inputs.take(rows)
            picks = judge._picks(Y, parts, "Y")
        except ValueError:  # some outputs do not fit their queries
            if len(rows) == 1:
                return np.full(1, np.inf)
            halves = np.array_split(np.arange(len(rows)), 2)
            return np.hstack([self._paired(rows[half], take_rows(Y, half), measure) for half in halves])
        return measure(rows, judge, picks, parts)

    def losses(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        def loss(rows: np.ndarray, judge: Any, picks: np.ndarray, parts: Parts) -> np.ndarray:
            wrong, total = judge._errors(picks, self.picks.take(rows).rows, parts)
            return wrong / np.maximum(total, 1)

        return self._paired(rows, Y, loss)

    def costs(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        def cost(rows: np.ndarray, _: Any, picks: np.ndarray, parts: Parts) -> np.ndarray:
            only = clamped([table.take(rows) for table in self.scored], parts, picks)
            return self.model.structure_._topk(only, parts, 1).costs[:, 0]

        blocks = self.model.structure_._blocks(Parts(self.inputs.slots[rows], self.inputs.options[rows], []))
        return np.hstack([self._paired(rows[span], take_rows(Y, span), cost) for span in blocks])

    def risks(self) -> np.ndarray:
        sure = self.model._shares(self.scored, self.inputs).ravel()[self.inputs.first_cells() + self.picks.rows]
        return Ragged(1 - sure, self.inputs.slots).totals() / np.maximum(self.inputs.slots, 1)

    def listable(self, Y: Any) -> np.ndarray:
        return np.ones(length(Y), dtype=bool)

    def best(self, rows: np.ndarray, k: int) -> tuple[Any, np.ndarray]:
        parts = self.inputs.take(rows)
        listed = self.model.structure_._topk([table.take(rows) for table in self.scored], parts, k)
        if not listed.exact.all():
            raise ValueError("The decoder cannot prove its list of best outputs for these queries. Give candidates.")
        return self.model._lists(listed, parts)


class _EnsembleQueries(Queries):
    """The cost of an output is its disagreement with the experts, under the weights of the vote."""

    def __init__(self, model: Ensemble, P: Any) -> None:
        self.model, self.P, self.predictions = model, P, model._read_queries(P)
        self.q = len(self.predictions)

    def _paired(self, rows: np.ndarray, Y: Any) -> tuple[Table, Table]:
        is_whole = np.array_equal(rows, np.arange(self.q))  # reading lists again would cost more than the vote
        table = self.predictions if is_whole else self.model._read_queries(take_rows(self.P, rows))
        return table, self.model._read_truth(Y, table)

    def losses(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        return self.model._vote_losses(*self._paired(rows, Y))

    def costs(self, rows: np.ndarray, Y: Any) -> np.ndarray:
        return self.model._weighted_losses(*self._paired(rows, Y))

    def table(self, paired: Callable[[np.ndarray, Any], np.ndarray], candidates: Any) -> np.ndarray:
        runs = to_numpy(candidates) if hasattr(candidates, "__array__") else candidates
        sizes = np.array([len(run) if is_sequence(run) else 1 for run in runs])
        rows, columns = np.nonzero(self.predictions.lengths[:, None] == sizes)
        table = np.full((self.q, len(sizes)), np.inf)
        for span in spans(len(rows), _PAIRS):
            table[rows[span], columns[span]] = paired(rows[span], take_rows(candidates, columns[span]))
        return table

    @cached_property
    def own_costs(self) -> np.ndarray:
        voted = self.model._voted(self.predictions)
        silent = encode(voted.labels, self.model.abstain).abstained()
        if silent.all():
            loss = self.model._read_loss(voted)
            return mean_losses(voted, loss, lambda block: np.full(len(voted.flat(block)), np.nan))
        # Where every expert abstains, any label costs the most.
        voted.labels[silent] = voted.labels[[silent.argmin()]]
        return self.model._weighted_losses(self.predictions, voted)


def local(X: Any) -> Any:
    """Rows in memory. A lazy frame is computed, and shards are refused."""
    if as_shards(X := X if hasattr(X, "chunks") else in_memory(X), mapped=False) is not None:
        raise IncompatibleError(
            "ConformalPredictor takes rows on one node, not shards. Fit the estimator on the shards, then calibrate "
            "it with prefit=True on a few thousand gathered rows, and query it with local arrays."
        )
    return X


def snapshot(estimator: Any) -> Any:
    """A copy that shares the fitted arrays, and that a later fit of the original leaves as it is."""
    twin = copy(estimator)
    twin.__dict__ = dict(vars(estimator))
    if isinstance(twin, Pipeline):
        twin.steps = [(name, snapshot(step) if hasattr(step, "fit") else step) for name, step in twin.steps]
    return twin


def final_model(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """The model of ours inside any pipelines and fitted searches, and ``X`` as it reaches that model."""
    if isinstance(estimator, Predictor | PartModel | Ensemble):
        return estimator, X
    if isinstance(estimator, Pipeline):
        return final_model(estimator[-1], X if X is None or len(estimator) == 1 else estimator[:-1].transform(X))
    if hasattr(estimator, "refit"):  # one of scikit-learn's searches
        return final_model(getattr(estimator, "best_estimator_", estimator.estimator), X)
    raise IncompatibleError(
        f"estimator must have a task loss: a structkit predictor, tagger or ensemble, or a pipeline or search that "
        f"ends in one; got {estimator!r}. Wrap a regressor as StructuredPredictor(Reals(), regressor)."
    )


def ask(estimator: Any, X: Any, most: int | None = None) -> Iterator[tuple[np.ndarray, Queries]]:
    """The row numbers and the answers of each block of at most ``most`` queries."""
    model, X = final_model(estimator, X)
    if isinstance(model, Predictor):
        pair = model._fitted()
        G = pair.estimates(X)
        for span in spans(G.q, min(most or G.q, estimate_blocks(G.q, pair.space.n_columns_)[0].stop)):
            yield np.arange(span.start, span.stop), _SpaceQueries(pair.space, G.rows(span))
        return
    if isinstance(model, PartModel):
        parts = model._read(X)
        for block in model.structure_._blocks(parts):
            for span in spans(block.stop - block.start, most or block.stop):
                yield (rows := np.arange(span.start, span.stop) + block.start), _PartQueries(model, parts.take(rows))
        return
    whole = _EnsembleQueries(model, X)
    for span in spans(whole.q, most or whole.q):
        rows = np.arange(span.start, span.stop)
        yield rows, whole if len(rows) == whole.q else _EnsembleQueries(model, take_rows(X, rows))


def by_rows(estimator: Any, Y: Any, name: str, n: int | None = None) -> Any:
    """Outputs that `take_rows` can index. A bad one is refused now, by its own row number."""
    model, Y = final_model(estimator)[0], _array.to_host(in_memory(Y))
    if isinstance(model, Predictor):
        space = getattr(model, "space_", model.space)
        Y = space.by_rows(getattr(space, "form_", Form()).aligned(Y, name))
        space.check(Y, name)
    elif isinstance(model, PartModel):
        Y = as_outputs(Y, name)
    if n not in (None, length(Y)):
        raise ValueError(f"X has {n} rows, but {name} has {length(Y)}. Give one output per row.")
    return Y
