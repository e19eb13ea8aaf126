"""Each space's fit, search, predict, top-k, aggregate and evaluate, on small, usual and large shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

from structkit import StructuredPredictor, StructuredPredictorCV, spaces
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge

from ..compare.discrete import _signed_weights
from . import _continuous_peers as continuous
from . import _discrete_peers as discrete
from ._cells import SIZES, Cell
from ._plain import GAMMA, TOP, Plain
from .regressors import F32, F64, SPARSE, data

REG, REGS = 1e-3, np.logspace(-4, -1, 4)
OPERATIONS = ("fit", "predict", "search", "aggregate", "evaluate", "top-k")
# What a second loss changes most.
DECODING = ("predict", "aggregate", "evaluate")
EVALUATED_ROWS = {"small": 100, "usual": 2000, "large": 20_000}


class Subject(NamedTuple):
    """A space and its peer. ``outputs(S)`` makes outputs from smooth noisy scores of shape (n, width)."""

    space: Any
    outputs: Callable[[np.ndarray], Any]
    code: Callable[[Any], Any]
    decoder_name: str
    loss: Callable[[Any, Any], Any]
    loss_name: str
    #: For each size: training rows, features, width, queries and the storage of the inputs.
    shapes: list[tuple[int, int, int, int, str]]
    operations: tuple[str, ...] = OPERATIONS
    #: Whether the peer is too slow to search beyond the small size. Such peers also take no negative weights.
    is_slow: bool = False


def _grades(S):
    return np.round(S[:, 0] * S.shape[1] / 3).astype(int)


def _label_sets(S):
    Y = 0.2 + 0.15 * np.log1p(np.arange(S.shape[1])) < S
    return sparse.csr_array(Y) if S.shape[1] > 500 else Y


def _symbols(S, size):
    return ((S + 1.5) * size / 3).clip(0, size - 1).astype(int)


def _words(S):
    """Of varying lengths, since the first of the symbols is empty."""
    return np.array(list(map("".join, np.array(["", "", *"abcdef"])[_symbols(S, 8)])), dtype=object)


def _ranks(S):
    return S.argsort(axis=1).argsort(axis=1) + 1


def _matrices(S):
    side = round(S.shape[1] ** 0.5)
    roots = S.reshape(-1, side, side).astype(float)
    return roots @ roots.mT / side + np.eye(side) / 2


def _histograms(S):
    return softmax(2.0 * S.astype(float), axis=1)


def _records(S):
    return np.column_stack([S.argmax(axis=1), _symbols(S[:, 0], 5), S[:, 1]])


NO_TOP, NUMPY, METRICS = OPERATIONS[:-1], "NumPy", "`sklearn.metrics`"
# fmt: off
SUBJECTS = {
    "Multiclass": Subject(
        spaces.Multiclass(), partial(np.argmax, axis=1), discrete.classes, NUMPY, metrics.zero_one_loss, METRICS,
        [(85, 4, 3, 40, F64), (470, 2300, 17, 470, SPARSE), (4700, 33, 1100, 2100, F32)]),
    "Ordinal": Subject(
        spaces.Ordinal(), _grades, discrete.grades, NUMPY, metrics.mean_absolute_error, METRICS,
        [(95, 2, 5, 30, F32), (390, 11, 9, 390, F64), (3900, 1700, 150, 3900, SPARSE)]),
    "Multilabel": Subject(
        spaces.Multilabel(), _label_sets, discrete.label_sets, NUMPY, metrics.hamming_loss, METRICS,
        [(75, 7, 4, 50, F64), (430, 130, 53, 430, F32), (4300, 5000, 2000, 1300, SPARSE)]),
    "Multilabel, F1": Subject(
        spaces.Multilabel("f1"), _label_sets, discrete.label_sets_by_size, NUMPY, discrete.f1_loss, METRICS,
        [(75, 7, 5, 50, F64), (370, 21, 23, 370, F64), (3700, 21, 67, 1100, F32)], DECODING),
    "Sequences": Subject(
        spaces.Sequences(), partial(_symbols, size=7), discrete.sequences, NUMPY, lambda Y, Z: (Y != Z).mean(axis=1),
        NUMPY, [(65, 3, 2, 45, F64), (410, 900, 19, 410, SPARSE), (4100, 27, 130, 1700, F64)]),
    "Strings": Subject(
        spaces.Strings(), _words, discrete.strings, "Levenshtein", discrete.edits, "RapidFuzz",
        [(45, 3, 6, 15, F64), (290, 5, 13, 30, F32), (2900, 5, 21, 10, F64)], is_slow=True),
    "Rankings": Subject(
        spaces.Rankings(), _ranks, discrete.pair_orders, "igraph or NumPy", discrete.kendall, NUMPY,
        [(80, 5, 4, 35, F64), (330, 8, 12, 110, F32), (3300, 8, 43, 330, F64)]),
    "Rankings, footrule": Subject(
        spaces.Rankings("footrule"), _ranks, discrete.placements, "SciPy", lambda Y, Z: np.abs(Y - Z).mean(axis=1),
        NUMPY, [(80, 5, 4, 35, F64), (310, 14, 13, 310, F64), (3100, 14, 37, 1500, F64)], DECODING),
    "Relevance": Subject(
        spaces.Relevance(), lambda S: _symbols(S, 5) + 1.0, discrete.ratings, NUMPY, discrete.pairwise_loss, NUMPY,
        [(70, 6, 7, 25, F64), (450, 40, 90, 450, F32), (4500, 40, 700, 1200, F64)]),
    "Relevance, NDCG": Subject(
        spaces.Relevance("ndcg"), lambda S: sparse.csr_array((S > 0.9) * (_symbols(S, 20) - 15.0)), discrete.gains,
        NUMPY, discrete.ndcg_loss, METRICS,
        [(70, 6, 40, 25, F64), (350, 1500, 170, 350, SPARSE), (3500, 25, 1300, 900, F32)], DECODING),
    "Reals": Subject(
        spaces.Reals(), np.asarray, continuous.vectors, NUMPY,
        lambda Y, Z: Y.shape[1] * metrics.mean_squared_error(Y, Z), METRICS,
        [(90, 2, 1, 60, F64), (490, 75, 2000, 490, F32), (4900, 75, 31, 2300, F64)]),
    "Reals, absolute": Subject(
        spaces.Reals("absolute"), np.asarray, continuous.medians, NUMPY,
        lambda Y, Z: Y.shape[1] * metrics.mean_absolute_error(Y, Z), METRICS,
        [(90, 2, 1, 60, F64), (380, 9, 27, 380, F64), (3800, 9, 3, 700, F32)], DECODING),
    "Circle": Subject(
        spaces.Circle(), lambda S: 2 * S[:, 0] % (2 * np.pi), continuous.angles, NUMPY, continuous.arcs, NUMPY,
        [(85, 2, 1, 55, F64), (420, 3, 1, 420, F32), (4200, 3, 1, 800, F64)]),
    "Sphere": Subject(
        spaces.Sphere(), lambda S: normalize(S + 0.7), continuous.directions, NUMPY, continuous.squared_angles, NUMPY,
        [(75, 3, 3, 45, F64), (360, 1200, 300, 360, SPARSE), (3600, 6, 11, 500, F64)]),
    "SPD": Subject(
        spaces.SPD(), _matrices, continuous.matrices, "pyriemann", continuous.affine_loss, "pyriemann",
        [(35, 3, 2**2, 10, F64), (170, 6, 7**2, 20, F32), (1700, 6, 13**2, 3, F64)], NO_TOP, is_slow=True),
    "SPD, log-Euclidean": Subject(
        spaces.SPD("log_euclidean"), _matrices, continuous.logarithms, NUMPY, continuous.log_euclidean_loss, NUMPY,
        [(55, 3, 3**2, 30, F64), (270, 6, 17**2, 270, F64), (2700, 6, 9**2, 2700, F32)], DECODING),
    "Simplex": Subject(
        spaces.Simplex(), _histograms, continuous.roots, NUMPY, continuous.hellinger, NUMPY,
        [(80, 4, 3, 50, F64), (440, 800, 45, 440, SPARSE), (4400, 19, 600, 1900, F32)]),
    "Simplex, Wasserstein": Subject(
        spaces.Simplex("wasserstein"), _histograms, continuous.quantiles, "SciPy", continuous.transport_loss, "POT",
        [(60, 4, 5, 30, F64), (320, 7, 29, 320, F64), (3200, 7, 47, 110, F64)], DECODING),
    "Objects": Subject(
        spaces.Objects(spaces.OutputKernel(Gaussian(continuous.OUTPUT_GAMMA))), np.asarray, continuous.candidates,
        NUMPY, continuous.kernel_loss, NUMPY,
        [(70, 5, 6, 40, F64), (340, 60, 85, 340, F32), (3400, 2100, 55, 900, SPARSE)]),
    "Product": Subject(
        spaces.Product([spaces.Multiclass(), spaces.Ordinal(), spaces.Reals()]), _records, discrete.records, NUMPY,
        discrete.record_loss, NUMPY,
        [(85, 4, 3, 45, F64), (460, 16, 8, 460, F32), (4600, 16, 29, 4600, F64)], NO_TOP),
}
# fmt: on


def _weighted_risk(space, Y, weights, Z):
    """The mean over the first few queries."""
    rows = enumerate(weights[:3])
    return np.mean([row @ space.evaluate(Y, Z[np.full(len(row), query)]) for query, row in rows])


def _last_listed(space, truth, found):
    """The loss of the last output in each top-k list."""
    listed = found[0] if isinstance(found, tuple) else found
    if isinstance(listed, np.ndarray):
        return space.evaluate(truth, listed[:, -1]).mean()
    last = [outputs[-1:] for outputs in listed]
    return space.evaluate(truth, sparse.vstack(last) if sparse.issparse(last[0]) else np.concatenate(last)).mean()


def cells(name, size):
    """The cells of one loss at one size."""
    subject, level = SUBJECTS[name], SIZES.index(size)
    wanted = subject.operations
    space, (n, d, width, q, storage) = subject.space, subject.shapes[level]
    X, S, Q, held_out = data(n, d, width, q, storage)
    Y, truth = subject.outputs(S), subject.outputs(held_out)
    regressor, peer = KernelRidge(Gaussian(GAMMA), reg=REG), Plain(subject.code, subject.loss, REG)
    ours, ridge = StructuredPredictor(space, regressor), f"ridge and {subject.decoder_name}"
    outputs = f"{'sparse ' * sparse.issparse(Y)}outputs {' x '.join(map(str, Y.shape[1:])) or width} wide"

    def describe(rows):
        return f"n = {rows:,}, d = {d}, {storage}, {outputs}"

    def cell(operation, shape, mine, peer_name, theirs, quality, flops=0.0):
        return Cell(name, operation, size, shape, mine, peer_name, theirs, flops, quality)

    def loss(Z):
        return space.evaluate(truth, Z).mean()

    def fitted_loss(model):
        return loss(model.predict(Q))

    # The flops count the narrower of the two encodings, and no product with a sparse factor.
    T = subject.code(Y).targets
    r = min(0 if part is None or sparse.issparse(part) else part.shape[1] for part in (T, clone(space).fit_encode(Y)))
    features = d * (storage != SPARSE)
    if "fit" in wanted:
        sides = partial(ours.fit, X, Y), ridge, partial(peer.fit, X, Y)
        yield cell("fit", describe(n), *sides, fitted_loss, n**3 / 3 + n * n * (features + 2 * r))
    if not hasattr(peer, "code_"):  # no fit cell has run
        ours.fit(X, Y), peer.fit(X, Y)
    asked, flops = f"{describe(n)}, {q:,} queries", 2 * q * n * (features + (n if T is None else r))
    if "predict" in wanted:
        yield cell("predict", asked, partial(ours.predict, Q), ridge, partial(peer.predict, Q), loss, flops)
    if "top-k" in wanted:
        sides = partial(ours.predict_topk, Q, TOP), ridge, partial(peer.predict_topk, Q)
        yield cell(f"top-{TOP}", asked, *sides, partial(_last_listed, space, truth), flops)
    if "search" in wanted and not (subject.is_slow and level):
        rows = n // 4 if level else n
        searches = StructuredPredictorCV(space, regressor, {"regressor__reg": REGS}), GridSearchCV(peer, {"reg": REGS})
        mine, theirs = (partial(search.fit, X[:rows], Y[:rows]) for search in searches)
        yield cell("search", describe(rows), mine, "`GridSearchCV`", theirs, fitted_loss)
    if "aggregate" in wanted:
        weights = _signed_weights(np.random.default_rng(n), q, n)
        weights = normalize(np.abs(weights), "l1") if subject.is_slow else weights
        sides = partial(space.aggregate, Y, weights), subject.decoder_name, partial(peer.aggregate, Y, weights)
        shape, risk = f"n = {n:,}, {outputs}, {q:,} queries", partial(_weighted_risk, space, Y, weights)
        yield cell("aggregate", shape, *sides, risk, 2 * q * n * r)
    if "evaluate" in wanted:
        rows = min(EVALUATED_ROWS[size], 5 * 10**6 // width)
        true, other = np.random.default_rng(n).integers(n, size=(2, rows))
        pair = Y[true], _ranks(-S[other]) if isinstance(space, spaces.Relevance) else Y[other]
        sides = partial(space.evaluate, *pair), subject.loss_name, partial(subject.loss, *pair)
        yield cell("evaluate", f"{rows:,} {outputs}", *sides, np.mean)


GROUPS = {f"space {name} {size}": partial(cells, name, size) for name in SUBJECTS for size in SIZES}
