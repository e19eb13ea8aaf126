"""Each space's fit, search, predict, top-k, aggregate and evaluate, on small, usual and large shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

from ..benchmarks._data import SIZES, SPARSE
from ..benchmarks._spaces import REG, REGS, SUBJECTS, TOP, Task
from . import _continuous_peers as continuous
from . import _discrete_peers as discrete
from ._cells import Cell
from ._plain import Plain

# What is left out of the usual and large sizes, where it would take the peer too long.
NO_SEARCH = {"usual": ["search"], "large": ["search"]}


class Peer(NamedTuple):
    """The encoding, decoder and loss that a space is set against."""

    code: Callable[[Any], Any]
    decoder_name: str
    loss: Callable[[Any, Any], Any]
    loss_name: str
    left_out: dict[str, list[str]] = {}
    takes_signed_weights: bool = True
    #: Whether our fit leaves work to the first prediction. One more cell then times the two together.
    is_deferred: bool = False


NUMPY, METRICS = "NumPy", "`sklearn.metrics`"
PEERS = {
    "Multiclass": Peer(discrete.classes, NUMPY, metrics.zero_one_loss, METRICS),
    "Ordinal": Peer(discrete.grades, NUMPY, metrics.mean_absolute_error, METRICS),
    "Multilabel": Peer(discrete.label_sets, NUMPY, metrics.hamming_loss, METRICS),
    "Multilabel, F1": Peer(discrete.label_sets_by_size, NUMPY, discrete.f1_loss, METRICS, NO_SEARCH),
    "Sequences": Peer(discrete.sequences, NUMPY, lambda Y, Z: (Y != Z).mean(axis=1), NUMPY),
    "Strings": Peer(discrete.strings, "Levenshtein", discrete.edits, "RapidFuzz", NO_SEARCH, False),
    "Rankings": Peer(discrete.pair_orders, "igraph or NumPy", discrete.kendall, NUMPY),
    "Rankings, footrule": Peer(
        discrete.placements, "SciPy", discrete.footrule, NUMPY, NO_SEARCH | {"large": ["search", "top-k"]}
    ),
    "Relevance": Peer(discrete.ratings, NUMPY, discrete.pairwise_loss, NUMPY),
    "Relevance, NDCG": Peer(discrete.gains, NUMPY, discrete.ndcg_loss, METRICS, NO_SEARCH),
    "Reals": Peer(continuous.vectors, NUMPY, lambda Y, Z: Y.shape[1] * metrics.mean_squared_error(Y, Z), METRICS),
    "Reals, absolute": Peer(
        continuous.medians, NUMPY, lambda Y, Z: Y.shape[1] * metrics.mean_absolute_error(Y, Z), METRICS, NO_SEARCH
    ),
    "Circle": Peer(continuous.angles, NUMPY, continuous.arcs, NUMPY),
    "Sphere": Peer(continuous.directions, NUMPY, continuous.squared_angles, NUMPY, is_deferred=True),
    "SPD": Peer(continuous.matrices, "pyriemann", continuous.affine_loss, "pyriemann", NO_SEARCH, False, True),
    "SPD, log-Euclidean": Peer(continuous.logarithms, NUMPY, continuous.log_euclidean_loss, NUMPY, NO_SEARCH),
    "Simplex": Peer(continuous.roots, NUMPY, continuous.hellinger, NUMPY),
    "Simplex, Wasserstein": Peer(continuous.quantiles, "SciPy", continuous.transport_loss, "POT", NO_SEARCH),
    "Objects": Peer(continuous.candidates, NUMPY, continuous.kernel_loss, NUMPY),
    "Product": Peer(discrete.records, NUMPY, discrete.record_loss, NUMPY),
    "Restricted": Peer(discrete.allowed_sets, NUMPY, metrics.hamming_loss, METRICS),
    "Manifold": Peer(continuous.ratios, NUMPY, continuous.ratio_loss, NUMPY, is_deferred=True),
}


def cells(name, size):
    """The cells of one loss at one size."""
    task, other = Task(name, size), PEERS[name]
    space, X, Y, Q, (n, d, width, q, storage) = task.space, task.X, task.Y, task.Q, task.shape
    ours, peer, left_out = task.model, Plain(other.code, other.loss, REG), other.left_out.get(size, [])
    ridge = f"ridge and {other.decoder_name}"
    outputs = f"{'sparse ' * sparse.issparse(Y)}outputs {' x '.join(map(str, Y.shape[1:])) or width} wide"

    def describe(rows):
        return f"n = {rows:,}, d = {d}, {storage}, {outputs}"

    def cell(operation, shape, mine, peer_name, theirs, quality, flops=0.0):
        return Cell(name, operation, size, shape, mine, peer_name, theirs, flops, quality)

    def fitted_loss(model):
        return task.loss(model.predict(Q))

    # The flops count the narrower of the two encodings, and no product with a sparse factor. Coefficients are dense.
    T, own = other.code(Y).targets, clone(space).fit_encode(Y)
    r = 0 if T is None else min(T.shape[1], own.shape[1])
    features = d * (storage != SPARSE)
    fit_flops = n**3 / 3 + n * n * (features + 2 * r)
    asked, flops = f"{describe(n)}, {q:,} queries", 2 * q * n * (features + (n if T is None else r))
    yield cell("fit", describe(n), partial(ours.fit, X, Y), ridge, partial(peer.fit, X, Y), fitted_loss, fit_flops)
    if other.is_deferred:
        sides = lambda: ours.fit(X, Y).predict(Q), ridge, lambda: peer.fit(X, Y).predict(Q)
        yield cell("fit and predict", asked, *sides, task.loss, fit_flops + flops)
    if not hasattr(peer, "code_"):  # no fit cell has run
        ours.fit(X, Y), peer.fit(X, Y)
    yield cell("predict", asked, partial(ours.predict, Q), ridge, partial(peer.predict, Q), task.loss, flops)
    if "top-k" not in left_out:
        sides = partial(ours.predict_topk, Q, TOP), ridge, partial(peer.predict_topk, Q)
        yield cell(f"top-{TOP}", asked, *sides, task.last_listed, flops)
    if "search" not in left_out:
        rows, searches = task.searched_rows, (task.search, GridSearchCV(peer, {"reg": REGS}))
        mine, theirs = (partial(search.fit, X[:rows], Y[:rows]) for search in searches)
        yield cell("search", describe(rows), mine, "`GridSearchCV`", theirs, fitted_loss)

    weights = task.weights() if other.takes_signed_weights else normalize(np.abs(task.weights()), "l1")
    sides = partial(space.aggregate, Y, weights), other.decoder_name, partial(peer.aggregate, Y, weights)
    # Both sides score the training outputs of `Objects` by one product with their Gram matrix.
    flops = 2 * q * n * (n if name == "Objects" else r * (not (sparse.issparse(T) or sparse.issparse(own))))
    yield cell("aggregate", f"n = {n:,}, {outputs}, {q:,} queries", *sides, partial(task.weighted_risk, weights), flops)
    pair = task.pair()
    sides = partial(space.evaluate, *pair), other.loss_name, partial(other.loss, *pair)
    yield cell("evaluate", f"{task.evaluated_rows:,} {outputs}", *sides, np.mean)


GROUPS = {f"space {name} {size}": partial(cells, name, size) for name in SUBJECTS for size in SIZES}
