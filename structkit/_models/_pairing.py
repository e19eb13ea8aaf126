"""Preparing a fit: the outputs encoded, and the inputs read, as a regressor can take them."""

import math
from collections.abc import Iterable, Sized
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import _num_samples, has_fit_parameter

from .._backend import _array
from .._backend._batches import dense, rows_of
from .._backend._memory import require_memory
from .._base import Array, IncompatibleError
from .._data._frames import in_memory
from .._data._inputs import Weights, check_weights
from .._data._strings import holds_strings
from .._data._table import Table, as_table
from .._data._validation import count_rows
from ..kernels import Gaussian
from ..parallel import Shards, apply, as_shards, first_rows
from ..regressors import (
    EXACT_ROWS,
    Forest,
    Neighbors,
    Regressor,
    Smoother,
    SparseRidge,
    Transformed,
    default_for_chunks,
    default_regressor,
    shards_for,
)
from ..spaces import Sequences, Space
from ..spaces._decode._decoding import Estimates
from ._by_pattern import ByPattern
from ._calibration import classifies, label_space, refuse_chunks
from ._classifiers import ClassifierEstimates, from_marginals
from ._pair import estimates
from ._witnesses import shard_witnesses

# The losses against this many outputs tell which outputs are alike.
_LANDMARKS = 16
# From so many labels, and rows times labels, the default for sparse inputs is `SparseRidge`. Dense inputs keep their
# kernel for longer.
_MANY_LABELS, _MANY_CELLS, _MOST_CELLS = 1000, 25_000_000, 500_000_000


def shares_weights(regressor: Any) -> bool:
    """Whether a regressor, or the default for None, is a smoother whose weights serve any targets."""
    return regressor is None or (isinstance(regressor, Smoother) and regressor.shares_weights)


def _solves_for_weights(regressor: Any) -> bool:
    """Whether each query's weights cost a solve. A stream's encoding must be able to grow, so it keeps them anyway."""
    ridge = regressor.regressor if isinstance(regressor, Transformed) else regressor
    return isinstance(ridge, Smoother) and ridge.path_parameter == "reg" and not hasattr(ridge, "partial_fit")


class Encoding:
    """A fitted space and its training targets ``T``, in the form that a regressor can take.

    Creating it raises `IncompatibleError`, before any work, if the loss and the regressor cannot be paired.
    """

    def __init__(self, space: Any, regressor: Any, Y: Any, weights: Array, n: int | None = None) -> None:
        if not isinstance(space, Space):
            raise ValueError(f"space must come from structkit.spaces, such as Multilabel(); got {space!r}.")
        if regressor is not None and not isinstance(regressor, Regressor):
            _check_foreign(regressor, weights)
        if isinstance(regressor, SparseRidge) or classifies(regressor):
            space = from_marginals(space, calibrated=not classifies(regressor))
        self.space, explicit = clone(space), not shares_weights(regressor)
        is_sharded = isinstance(Y, Shards)
        few = shard_witnesses(space, Y, explicit) if is_sharded else None
        if is_sharded and few is None and weights is not None:
            weights = weights[:]
        #: The outputs that the space was fitted on: all, gathered if need be, or a few from each shard.
        self.seen = few if few is not None else Y[:] if is_sharded else Y
        narrow = _solves_for_weights(regressor)
        T = self.space.fit_encode(self.seen, weights if few is None else None, explicit=explicit, narrow=narrow)
        #: Whether some targets are NaN, since their outputs are missing. ``T`` is then dense.
        self.has_gaps = not sparse.issparse(T) and bool(np.isnan(T.min()))
        # An operator must not mix a constant column into the outputs, and other regressors gain nothing from it.
        self.adds_total = self.space.loss_.carries_total and (explicit or self.has_gaps)
        self.T = _targets(T, self.adds_total) if few is None else encoded(self.space, Y, self.adds_total)
        if is_sharded and few is None:  # cut, not encoded again: an output of weight 0 may have no column
            self.T = Y.derive(partial(_rows_from, self.T), (), Y.sizes)
        if n not in (None, self.T.shape[0]):
            raise ValueError(f"X has {n} rows, but Y has {self.T.shape[0]}. Give one output per row.")

    def fit(self, regressor: Any, X: Any, weights: Array, chunked: bool = False) -> Any:
        """Fit an unfitted regressor to the targets, and return it or its multi-output wrapper."""
        if self.has_gaps and chunked:
            raise IncompatibleError("Y has NaN or missing values, which partial_fit cannot take. Use fit.")
        if chunked:
            refuse_chunks(self.space, regressor)
        if classifies(regressor):
            return fit_targets(ClassifierEstimates(regressor, self.space), X, self.T, weights, chunked)
        if (adapted := self.adapted(regressor)) is not regressor:
            return adapted.fit_by(partial(fit_targets, chunked=False), X, self.T, weights)
        if isinstance(regressor, Forest) and self.space.loss_.anchored:
            return regressor.fit(X, self.T, weights, guide=self.summary(self.T))
        return fit_targets(regressor, X, self.T, weights, chunked)

    def adapted(self, regressor: Any) -> Any:
        """The regressor, or if it cannot take the gaps in these targets, a wrapper that can."""
        is_able = not self.has_gaps or getattr(regressor, "takes_missing_targets", False)
        return regressor if is_able else ByPattern(regressor)

    def summary(self, G: Array) -> np.ndarray:
        """Targets or estimates as columns in which outputs that are alike are near.

        Those of an anchored loss only say which output it was, so they become its losses against a few others.
        """
        if not self.space.loss_.anchored:
            return dense(G)
        rows = Estimates(lambda span: estimates(np.nan_to_num(dense(rows_of(G, span))), self.adds_total), G.shape[0])
        return self.space.risk(rows, self.landmarks)

    @cached_property
    def landmarks(self) -> Any:
        """A few of the training outputs."""
        rows = np.random.default_rng(0).permutation(self.T.shape[0])[:_LANDMARKS]
        return self.space.decode(estimates(np.nan_to_num(dense(self.T[rows])), self.adds_total), draft=True)


class Training(NamedTuple):
    """A fit's arguments, cut alike if ``X`` is to be read in shards."""

    X: Any
    Y: Any
    weights: Weights
    encoding: Encoding
    #: An unfitted copy of the regressor, or the default for this much data.
    regressor: Any
    #: What made ``X`` from the user's table, if it was one.
    table: Table | None


def training_inputs(X: Any, regressor: Any) -> Any:
    """``X`` as shards, if ``regressor`` (or the default for None) is to read it that way."""
    if regressor is not None:
        return shards_for(X, regressor)
    if (shards := as_shards(X)) is None or not (shards.is_remote or len(shards) > EXACT_ROWS):
        return in_memory(X)
    # Text and dates are read in memory, where an exact or local fit would gather the rows anyway.
    is_raw = any(dtype.kind not in "biuf" for dtype in getattr(X, "dtypes", ()))
    return in_memory(X) if is_raw and default_regressor(len(shards), True, 1, len(X.columns)).keeps_rows else shards


def prepare(space: Any, regressor: Any, X: Any, y: Any, sample_weight: Any, chunked: bool = False) -> Training:
    """Check a fit's arguments, with ``X`` from `training_inputs`, and encode the outputs."""
    n, is_sharded = count_rows(X, y), isinstance(X, Shards)
    weights = check_weights(sample_weight, X, n)
    Y = aligned_outputs(space, X, y)
    if is_default := regressor is None:
        regressor = default_for_chunks() if chunked else default_regressor(n, is_sharded)
    encoding = Encoding(space, regressor, Y, weights.values, n)
    if not chunked:  # a later chunk may have what the first lacks
        encoding.space.decoder_.require_something_to_learn()
    if is_sharded and not X.is_remote and encoding.space.loss_.anchored:
        # A coefficient for each distinct output can be spared if the rows stay at hand, as they do on disk.
        X, Y, weights = X.array, y, check_weights(sample_weight, None, n)
        encoding = Encoding(space, regressor, Y, weights.values, n)
    if is_default and not chunked and (other := _for_many_labels(encoding, X)) is not None:
        encoding = Encoding(space, regressor := other, Y, weights.values, n)
    elif is_default and not chunked:  # only the encoding shows how wide the targets are
        regressor = default_regressor(n, is_sharded, encoding.T.shape[1], math.prod(X.shape[1:]) if is_sharded else 1)
        regressor.kernel = default_kernel()
    regressor = clone(regressor)
    if (is_default or has_default_kernel(regressor)) and holds_strings(first_rows(X)):
        regressor.kernel = None  # which then stands for a kernel on strings
    X, table = (X, None) if chunked else read_table(X, regressor, weights.values)
    return Training(X, Y, weights, encoding, regressor, table)


def default_kernel() -> Gaussian:
    """The kernel of the default regressor, to which a column's units do not matter."""
    return Gaussian(normalize="units")


def has_default_kernel(regressor: Any) -> bool:
    """Whether a regressor's kernel is the `default_kernel`."""
    kernel = getattr(regressor, "kernel", None)
    return type(kernel) is Gaussian and kernel.get_params() == default_kernel().get_params()


def sets_kernel(keys: Iterable[str]) -> bool:
    """Whether any of a predictor's keys sets its kernel. A width that a user gives is in the units of ``X``."""
    return any(key.split("__")[:2] == ["regressor", "kernel"] for key in keys)


def reads_tables(regressor: Any) -> bool:
    """Whether a regressor gets a table's features, and not the table itself."""
    return isinstance(regressor, Regressor) and regressor.takes_rows


def read_table(X: Any, regressor: Any, weights: Array) -> tuple[Any, Table | None]:
    """The features of a dense table, and what made them. Other inputs, and those of other regressors, as they are."""
    if not reads_tables(regressor) or (raw := as_table(X)) is None:
        return X, None
    table = Table(raw, weights)
    features = raw if table.readers is None else table.features(raw)
    if regressor.keeps_rows:
        table.keep_sample(features, weights)
    return X if table.readers is None else features, table


def _for_many_labels(encoding: Encoding, X: Any) -> Regressor | None:
    """The default where there are so many labels that a coefficient for each row and label is too much."""
    labels = label_space(encoding.space)
    if labels is None or isinstance(labels, Sequences) or encoding.has_gaps or isinstance(X, Shards):
        return None
    cells = encoding.T.shape[0] * (m := len(labels.alphabet_))
    if m >= _MANY_LABELS and cells >= _MANY_CELLS and sparse.issparse(X) and hasattr(labels.loss_, "admits"):
        return SparseRidge()
    # A linear model of a few dense features could not tell so many labels apart.
    return Neighbors() if m >= _MANY_LABELS and cells >= _MOST_CELLS and getattr(X, "ndim", 0) == 2 else None


def fit_targets(regressor: Any, X: Any, T: Array, weights: Any, chunked: bool) -> Any:
    """Fit any regressor to encoded outputs, in the form that it takes them."""
    options = {} if weights is None else {_weight_keyword(regressor): weights}
    if not isinstance(regressor, Regressor | ClassifierEstimates):
        n, r = T.shape
        require_memory(16 * n * r * sparse.issparse(T), f"Dense {n:,} x {r:,} targets", "Use KernelRidge.")
        T = dense(T)[:, 0] if r == 1 else dense(T)
        if r > 1 and not get_tags(regressor).target_tags.multi_output:
            regressor = MultiOutputRegressor(regressor)
    with config_context(enable_metadata_routing=False):  # the weights are ours to route, not the user's
        (regressor.partial_fit if chunked else regressor.fit)(X, T, **options)
    return regressor


def aligned_outputs(space: Space, X: Any, y: Any) -> Any:
    """A user's outputs on the host, cut like ``X`` if that is shards."""
    if not isinstance(X, Shards):
        y = in_memory(y)
        return np.asarray(y) if hasattr(y, "__array__") and not isinstance(y, Sized) else _array.to_host(y)
    # A tuple may hold one part per space, not one output per row.
    return X.align(space.by_rows(y) if isinstance(y, tuple) else y, "Y")


def encoded(space: Space, Y: Any, adds_total: bool) -> Array:
    """The regression targets of further outputs, under a fitted space."""
    return apply(lambda block: _targets(space.encode(block), adds_total), Y)


def _rows_from(T: Array, first_row: int, block: Any) -> Array:
    return T[first_row : first_row + _num_samples(block)]


def _targets(T: Array, adds_total: bool) -> Array:
    return T[:, :-1] if adds_total else T


def _check_foreign(regressor: Any, weights: np.ndarray | None) -> None:
    if isinstance(regressor, type) or not (hasattr(regressor, "fit") and hasattr(regressor, "predict")):
        raise ValueError(f"regressor must be an object with fit and predict, such as KernelRidge(); got {regressor!r}.")
    if classifies(regressor) and not hasattr(regressor, "predict_proba"):
        raise IncompatibleError(
            f"{regressor!r} is a classifier without predict_proba. Wrap it in CalibratedClassifierCV."
        )
    if weights is not None:
        _weight_keyword(regressor)


def takes_weights(regressor: Any) -> bool:
    """Whether `fit_targets` can give a regressor weights."""
    try:
        return bool(_weight_keyword(regressor))
    except IncompatibleError:
        return False


def _weight_keyword(regressor: Any) -> str:
    """The argument of ``fit`` by which weights reach the regressor, or the last step of a pipeline."""
    if isinstance(regressor, ClassifierEstimates):
        return _weight_keyword(regressor.classifier)
    if isinstance(regressor, Pipeline):
        name, last = regressor.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if not isinstance(regressor, FrozenEstimator) and not has_fit_parameter(regressor, "sample_weight"):
        raise IncompatibleError(
            f"{type(regressor).__name__} takes no sample_weight. Drop it, or use another regressor."
        )
    return "sample_weight"
