"""The type of ``X`` chooses where the work runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from .._backend._array import on_device
from .._base import Array
from . import _mapped
from ._shards import Shards
from ._threads import thread_count, threads


def as_shards(X: Any, mapped: bool = True) -> Shards | None:
    """``X`` as shards if it is a Dask array or frame, `MPIRows` or, if ``mapped``, a large memory-mapped array."""
    if isinstance(X, Shards):
        return X
    if isinstance(X, np.memmap):
        is_tall = X.ndim == 2 and X.shape[0] > X.shape[1]
        return _mapped.MappedRows.of(X) if mapped and is_tall and X.size >= _mapped.LARGE_ENTRIES else None
    if type(X).__module__.startswith("dask"):
        from ._dask import DaskRows

        return DaskRows.of(X)
    return None


def sharded(X: Any) -> Any:
    """``X`` as shards if `as_shards` takes it, else as it is."""
    shards = as_shards(X)
    return X if shards is None else shards


def apply(function: Callable[..., Any], X: Any, *others: Any) -> Any:
    """``function(X, *others)``, shard by shard if they are shards."""
    return X.apply(function, *others) if isinstance(X, Shards) else function(X, *others)


def job(X: Any, n_jobs: int | None) -> AbstractContextManager[Any]:
    """The scope of one fit on ``X``, which is a batch or shards."""
    return _sharded_job(X, n_jobs) if isinstance(X, Shards) else threads(n_jobs)


@contextmanager
def _sharded_job(X: Shards, n_jobs: int | None) -> Iterator[None]:
    with X.guard() as count, threads(count if n_jobs is None else n_jobs):
        yield


def threads_for(batch: Any, n_jobs: int | None = None) -> threads:
    """The scope of arithmetic on ``batch``. A device's stream and torch's modes belong to the calling thread."""
    return threads(min(thread_count(n_jobs), 1) if on_device(batch) else n_jobs)


def broadcast(value: Any, X: Array) -> Any:
    """``value``, made the same in every process that holds a part of ``X``."""
    return X.broadcast(value) if isinstance(X, Shards) else value


def is_sparse(batch: Array) -> bool:
    """Whether a batch, or each of its shards, is sparse."""
    return sparse.issparse(first_rows(batch))


def first_rows(X: Any) -> Any:
    """Rows in this process that show the form of all: the first of shards, or else ``X`` itself."""
    return X.head if isinstance(X, Shards) else X
