"""Where work runs: blocks of rows on a pool of threads."""

from ._rows import Rows, spans
from ._threads import progress, run, thread_count, threaded_blas, threads

__all__ = ["Rows", "progress", "run", "spans", "thread_count", "threaded_blas", "threads"]
