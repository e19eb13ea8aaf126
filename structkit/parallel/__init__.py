"""Where work runs: blocks of rows on a pool of threads."""

from ._progress import progress, ticker
from ._rows import Rows, spans
from ._threads import run, thread_count, threaded_blas, threads

__all__ = ["Rows", "progress", "run", "spans", "thread_count", "threaded_blas", "threads", "ticker"]
