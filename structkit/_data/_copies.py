"""Finding the rows that are copies of others, so that a search can hold them out together.

Equal rows need not be copies. Where the inputs take few values, independent draws repeat each other, and so will new
queries. Holding out all the rows of one such input and output would leave only those that contradict them.
"""

from hashlib import blake2b
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse, special

from .._backend import _array
from .._backend._batches import dense, distinct, object_array, row_keys, take_rows
from .._base import Array
from ..parallel import Rows, Shards, spans

# Inputs repeat by nature once this share of the repeated rows has an input that is also found with another output.
_CONTRADICTED = 0.1
# Inputs that occur more often than this, on average, are sites that new rows will repeat too.
_FEW_REPEATS = 4
_BLOCK_ENTRIES, _PROBED_ROWS = 2**18, 256
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_copies(X: Any, T: Array, weights: np.ndarray | None, pairwise: bool) -> np.ndarray | None:
    """For each row, the first that it is a copy of, or itself. None if no row of positive weight is a copy."""
    if not pairwise and type(X) is np.ndarray and X.ndim == 2 and len(np.unique(_hashes(X[:, :2]))) == len(X):
        return None  # measurements differ at once, and hashing all of them takes as long as a linear fit
    keys = _first_at_no_distance(X) if pairwise and not sparse.issparse(X) else _hashes(X)
    rows = np.arange(len(keys)) if weights is None else np.flatnonzero(weights)
    _, firsts, inputs, repeats = np.unique(keys[rows], return_index=True, return_inverse=True, return_counts=True)
    if len(firsts) == len(rows):
        return None
    outputs = np.unique(_hashes(T)[rows], return_inverse=True)[1]
    _, leaders, pairs, counts = np.unique(inputs * len(rows) + outputs, True, True, True)
    size = counts[pairs]  # of each row's set of copies

    def take_few_values() -> bool:
        return len(firsts) ** 2 <= len(rows) or _fill_a_grid(X, rows[firsts])

    if (size < repeats[inputs])[repeats[inputs] > 1].mean() >= _CONTRADICTED:
        # Equal rows are then chance, unless outputs are too fine to coincide, or the whole table is there many times.
        is_fine = np.bincount(outputs[leaders])[outputs[leaders]] == 1
        # Nor does chance repeat each of many inputs equally often, as a table that was labelled twice does.
        # Or repeat a measurement with the same output nine times in ten, as copies with a few corrections do.
        np.maximum.at(agreeing := np.zeros(len(firsts)), inputs, size)
        mostly_agree = agreeing[repeats > 1].sum() > (1 - _CONTRADICTED) * repeats[repeats > 1].sum()
        are_corrected = mostly_agree and repeats.mean() <= _FEW_REPEATS and _are_measured(X, rows[firsts])
        is_unlikely = np.gcd.reduce(repeats) > 1 or are_corrected
        is_relabelled = is_unlikely and not take_few_values()
        if min(is_fine.mean(), is_fine[pairs].mean()) < 1 - _CONTRADICTED and not is_relabelled:
            size = np.full(len(rows), np.gcd.reduce(counts))
    elif len(firsts) ** 2 <= len(rows):
        return None
    elif take_few_values():
        size = np.full(len(rows), np.gcd.reduce(counts))
    if size.max() == 1:
        return None
    # Sorted by pair, each run of equal rows is cut into sets of that size.
    order, origins, place = np.argsort(pairs, kind="stable"), np.arange(len(keys)), np.arange(len(rows))
    within_run: Array = place - (np.cumsum(counts) - counts)[pairs[order]]
    origins[rows[order]] = rows[order[place - within_run % size[order]]]
    return origins


def without_copies(train: np.ndarray, test: np.ndarray, origins: np.ndarray | None) -> np.ndarray:
    """The ``train`` rows that have no copy in ``test``. A user's groups may share copies."""
    if origins is not None and not len(train := train[~np.isin(origins[train], origins[test])]):
        raise ValueError("Every training row has a copy in a held-out group. Drop the copies, or leave groups out.")
    return train


def _are_measured(X: Any, rows: np.ndarray) -> bool:
    """Whether two columns each tell these distinct inputs apart. One may be a code."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or _PROBED_ROWS * shape[1] > 4 * _BLOCK_ENTRIES:
        return False
    columns = _columns(take_rows(X, rows[:_PROBED_ROWS]))
    return sum(len(distinct(column)[0]) >= 0.9 * len(column) for column in columns) >= 2


def _fill_a_grid(X: Any, rows: np.ndarray) -> bool:
    """Whether these distinct inputs are a tenth of the combinations of their columns' values, as categories are."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2 or len(rows) * shape[1] > _BLOCK_ENTRIES:
        return False
    # Columns that group the rows alike, as the two indicators of a binary category do, count once.
    groupings = np.unique([distinct(column)[1] for column in _columns(take_rows(X, rows))], axis=0)
    entropies = [special.entr(np.bincount(grouping) / len(rows)).sum() for grouping in groupings]
    # A column of measurements tells the inputs apart by itself.
    return sum(entropies) <= np.log(10 * len(rows)) and max(entropies) < np.log(0.9 * len(rows))


def _first_at_no_distance(K: Array) -> np.ndarray:
    """For each row of a kernel or distance matrix, the first sample that only rounding tells from it."""
    K = _batch(K)
    own, tolerance = K.diagonal().astype(np.float64), 1e-5 if K.dtype == np.float32 else 1e-7

    def first(span: slice) -> np.ndarray:
        gaps = abs(own[span, None] + own - 2 * K[span])
        return (gaps <= tolerance * gaps.mean(axis=1, keepdims=True)).argmax(axis=1)

    if K.shape[0] != K.shape[1]:  # which the regressor will refuse
        return np.arange(len(K))
    return np.concatenate([first(span) for span in spans(len(K), _BLOCK_ENTRIES // len(K) + 1)])


def _hashes(X: Any) -> np.ndarray:
    """64 bits for each row, which are the same for equal rows in any shard or process."""
    if isinstance(X, Shards):
        return np.concatenate(X.collect(lambda _, block: _hashes(block)))
    if nw.dependencies.is_into_dataframe(X):  # whose columns may have no common type
        return _hashes(np.column_stack([_hashes(column) for column in _columns(X)]))
    X = _batch(X)
    if X.dtype.kind not in "biuf":
        digests = (blake2b(repr(key).encode(), digest_size=8).digest() for key in row_keys(X))
        return np.frombuffer(b"".join(digests), np.uint64)
    if sparse.issparse(X):
        totals = np.cumsum(np.append(np.uint64(0), _entry_hashes(X.data, X.indices)))
        return np.diff(totals[X.indptr])
    X = X.reshape(len(X), -1)
    columns = np.arange(X.shape[1])
    return Rows(X).map(lambda rows: _entry_hashes(rows, columns).sum(axis=1), _BLOCK_ENTRIES // X.shape[1] + 1)


def _entry_hashes(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A zero hashes to zero, so it does not matter whether a sparse row stores it."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    for factor in (_MULTIPLIER, (2 * columns.astype(np.uint64) + np.uint64(1)) * _MULTIPLIER, _MULTIPLIER):
        bits ^= bits >> np.uint64(32)
        bits *= factor
    return bits


def _columns(X: Any) -> list[np.ndarray]:
    if nw.dependencies.is_into_dataframe(X):
        return [column.to_numpy() for column in nw.from_native(X, eager_only=True).iter_columns()]
    return list(dense(_batch(X)).T)


def _batch(X: Any) -> Array:
    if sparse.issparse(X):
        return sparse.csr_array(X)
    X = _array.to_host(X)
    return np.asarray(X) if hasattr(X, "__array__") else object_array(X)
