"""Where work runs: blocks of rows on threads, on disk, on a Dask cluster or on MPI ranks."""

from ._mpi import MPIRows
from ._placement import apply, as_shards, broadcast, first_rows, is_sparse, job, sharded, threads_for
from ._progress import Report, progress, ticker
from ._rows import Rows, even_block, sample_rows, spans
from ._shards import Shards, joined, located
from ._shares import Shares
from ._tasks import run
from ._threads import fitting_lock, thread_count, threads

__all__ = [
    "MPIRows",
    "Report",
    "Rows",
    "Shards",
    "Shares",
    "apply",
    "as_shards",
    "broadcast",
    "even_block",
    "first_rows",
    "fitting_lock",
    "is_sparse",
    "job",
    "joined",
    "located",
    "progress",
    "run",
    "sample_rows",
    "sharded",
    "spans",
    "thread_count",
    "threads",
    "threads_for",
    "ticker",
]
