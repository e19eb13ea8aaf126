"""Where work runs: blocks of rows on threads, on disk, on a Dask cluster or on MPI ranks."""

from ._mpi import MPIRows
from ._placement import as_shards, broadcast, is_sparse, job, threads_for
from ._progress import progress, ticker
from ._rows import Rows, even_block, sample_rows, spans
from ._shards import Shards, joined, located
from ._tasks import run
from ._threads import thread_count, threads

__all__ = [
    "MPIRows",
    "Rows",
    "Shards",
    "as_shards",
    "broadcast",
    "even_block",
    "is_sparse",
    "job",
    "joined",
    "located",
    "progress",
    "run",
    "sample_rows",
    "spans",
    "thread_count",
    "threads",
    "threads_for",
    "ticker",
]
