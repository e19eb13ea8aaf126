"""Rows spread over the ranks of an MPI communicator."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np

from ._shards import Shards, added, located, require_rows, row_count
from ._threads import thread_count


class _Team:
    """The state that all batches on one communicator share.

    Before each collective call the ranks exchange a flag. A rank that has failed sends its error in place of the
    flag, so that the others raise it too and none waits for ever.
    """

    def __init__(self, comm: Any) -> None:
        from mpi4py.util import pkl5

        self.comm = pkl5.Intracomm(comm)  # for messages above 2 GiB
        self.depth = 0
        self.failed = False

    def meet(self, step: str, error: BaseException | None = None) -> None:
        report = None if error is None else (isinstance(error, ValueError), f"{type(error).__name__}: {error}")
        flags = self.comm.allgather((step, report))
        self.failed = any(flag != (step, None) for flag in flags) or error is not None
        if error is None and self.failed:
            for rank, (_, found) in enumerate(flags):
                if found is not None:
                    raise (ValueError if found[0] else RuntimeError)(f"Rank {rank} failed with {found[1]}")
            raise RuntimeError(
                "The MPI ranks have fallen out of step. All must make the same calls with the same model."
            )

    def sum(self, terms: Any) -> list[Any]:
        """The sum, field by field, of each rank's terms or None. All get the same bits, and so take the same branches.

        It goes up a tree of messages, since ``allreduce`` cannot send more than 2 GiB.
        """
        comm, gap = self.comm.Dup(), 1  # apart from the user's own messages
        while gap < comm.size and not comm.rank & gap:
            if comm.rank + gap < comm.size:
                terms = added(filter(None, [terms, comm.recv(source=comm.rank + gap)]))
            gap *= 2
        if comm.rank:
            comm.send(terms, comm.rank - gap)
        comm.Free()
        return list(self.comm.bcast(terms))

    @contextmanager
    def guard(self) -> Iterator[None]:
        self.depth += 1
        if self.depth == 1:
            self.failed = False
        try:
            yield
        except BaseException as error:
            if not self.failed:
                self.meet("error", error)
            raise
        else:
            if self.depth == 1:
                self.meet("done")
        finally:
            self.depth -= 1

    @cached_property
    def threads(self) -> int | None:
        """The cores of a rank, shared out among the ranks that may run on the same ones."""
        from mpi4py import MPI

        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        places = self.comm.allgather((MPI.Get_processor_name(), cores))
        rivals = sum(name == places[self.comm.rank][0] and bool(cores & theirs) for name, theirs in places)
        return None if os.environ.get("OMP_NUM_THREADS") else max(1, thread_count() // rivals)


class MPIRows(Shards):
    """This rank's share of the rows. Pass it as ``X``, with this rank's outputs as ``y``.

    Creating it, fitting and scoring are collective: every rank must make the same calls. Each then holds the same
    model, and an error on one rank is raised on all. ``predict`` returns the answers for this rank's rows.
    Ranks that share cores divide them, unless you set a thread count.

    Parameters
    ----------
    X_local : array, sparse matrix, frame or list
        May have no rows.
    comm : mpi4py communicator, default=MPI.COMM_WORLD
    """

    def __init__(self, X_local: Any, comm: Any = None) -> None:
        from mpi4py import MPI

        self.local, self.team = X_local, _Team(MPI.COMM_WORLD if comm is None else comm)
        with self.team.guard():
            size = row_count(X_local)
            self.sizes = self._gathered("sizes", size)
            # A rank with no rows needs one to learn the form of its empty results, and predict is not collective.
            self._example = self.head if any(self.sizes) and not all(self.sizes) else None

    def derive(self, function: Callable[..., Any], others: tuple[Any, ...], sizes: list[int]) -> Self:
        return self._with(self._run(function, others) if sizes[self.team.comm.rank] else None, sizes)

    def collect(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        results = self._gathered("collect", self._run(function, others))
        return [result for result, size in zip(results, self.sizes, strict=True) if size]

    def total(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        mine = self._run(lambda first_row, *blocks: located(function, first_row, *blocks), others)
        self.team.meet("total")
        return self.team.sum(mine)

    def align(self, values: Any, name: str) -> Self:
        if isinstance(values, type(self)) and values.sizes == self.sizes:
            return values
        values = values.local if isinstance(values, MPIRows) else values
        require_rows(row_count(values), self.sizes[self.team.comm.rank], f"this rank's {name}")
        return self._with(values, self.sizes)

    def deliver(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> Any:
        if self.sizes[self.team.comm.rank]:
            return function(self.local, *(None if other is None else other.local for other in others))
        return np.empty(0) if others or self._example is None else _no_rows(function(self._example))

    def broadcast(self, value: Any) -> Any:
        self.team.meet("agree")
        return self.team.comm.bcast(value)

    @contextmanager
    def guard(self) -> Iterator[int | None]:
        count = self.team.threads
        with self.team.guard():
            yield count

    def _gathered(self, step: str, value: Any) -> list[Any]:
        self.team.meet(step)
        return self.team.comm.allgather(value)

    def _run(self, function: Callable[..., Any], others: tuple[Any, ...]) -> Any:
        rank = self.team.comm.rank
        if not self.sizes[rank]:
            return None
        return function(self.bounds[rank], self.local, *(None if other is None else other.local for other in others))

    def _with(self, local: Any, sizes: list[int]) -> Self:
        twin = object.__new__(type(self))
        twin.local, twin.sizes, twin.team, twin._example = local, sizes, self.team, None
        return twin


def _no_rows(result: Any) -> Any:
    return getattr(type(result), "_make", tuple)(map(_no_rows, result)) if isinstance(result, tuple) else result[:0]
