"""Running a list of tasks on the calling thread and its helpers, with results in order."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from typing import Any, TypeVar

from ._progress import progress
from ._threads import become_worker, in_scope, threads
from ._workers import workers

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Helper(threading.local):
    #: What this thread is helping with.
    tasks: "_Tasks | None" = None


_helper = _Helper()


def run(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    after: Callable[[Item], Iterable[Item]] | None = None,
    consume: Callable[[Result], object] | None = None,
    label: str | None = None,
) -> list[Result]:
    """Call ``function`` on each item, on the scope's threads, and return the results in order.

    ``after(item)`` names earlier items that must finish first. ``consume`` takes each result, in order and on
    the calling thread, in place of the returned list. ``label`` titles a progress bar.
    """
    if _helper.tasks is not None and _helper.tasks.abandoned:
        raise CancelledError  # so that Ctrl-C need not wait for the end of a long task
    results: list[Result] = []
    take = consume or results.append
    if len(items) <= 1 and in_scope():
        for item in items:
            take(function(item))
        return results
    with threads() as scope:
        count = min(scope.count, len(items))
        if count <= 1:
            stream = (function(item) for item in items)
        else:
            # Results that are consumed must not pile up.
            stream = _Tasks(function, items, after, lead=3 * count if consume else len(items)).results(count - 1)
        with closing(stream):
            for result in stream if label is None else progress(stream, len(items), label):
                take(result)
    return results


class _Tasks:
    """Tasks that threads claim in order, at most ``lead`` ahead of the result that the caller takes next."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], after: Any, lead: int) -> None:
        self.function, self.items, self.after, self.lead = function, items, after, lead
        self.changed = threading.Condition(threading.Lock())
        self.claimed = self.taken = self.helping = 0
        self.stopped = self.abandoned = False
        self.finished: set[Any] = set()
        self.untaken: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}

    def results(self, helpers: int) -> Generator[Any, None, None]:
        """Yield the results, working while the next is not ready. No task runs once this has ended."""
        try:
            workers.engage(helpers, self._help)
            yield from self._work_and_take()
        except BaseException:
            self.abandoned = True
            raise
        finally:
            workers.dismiss(helpers)
            with self.changed:
                self.stopped = True
                self.changed.notify_all()
                self.changed.wait_for(lambda: not self.helping)
            # An idle worker may still hold this object, which must not keep the caller's arrays alive.
            del self.function, self.items, self.after, self.untaken
        if self.errors:
            try:
                raise self.errors[min(self.errors)]
            finally:
                self.errors.clear()

    def _work_and_take(self) -> Iterator[Any]:
        while self.taken < len(self.items):
            with self.changed:
                self.changed.wait_for(lambda: self.taken in self.untaken or self._can_claim() or self.stopped)
                if self.stopped:
                    return
                position = None if self.taken in self.untaken else self._claim()
            if position is not None:
                with threads(1):
                    self._call(position, Exception)  # Ctrl-C goes straight through
                continue
            yield self.untaken.pop(self.taken)
            with self.changed:
                self.taken += 1
                self.changed.notify_all()

    def _help(self) -> None:
        with self.changed:
            self.helping += 1
        try:
            become_worker()
            _helper.tasks = self
            while (position := self._next_for_helper()) is not None:
                self._call(position, BaseException)
        finally:
            _helper.tasks = None
            with self.changed:
                self.helping -= 1
                self.changed.notify_all()

    def _next_for_helper(self) -> int | None:
        with self.changed:
            self.changed.wait_for(lambda: self.stopped or self._can_claim() or self.claimed == len(self.items))
            return None if self.stopped or self.claimed == len(self.items) else self._claim()

    def _can_claim(self) -> bool:
        return self.claimed < min(len(self.items), self.taken + self.lead)

    def _claim(self) -> int:
        self.claimed += 1
        return self.claimed - 1

    def _call(self, position: int, caught: type[BaseException]) -> None:
        item = self.items[position]
        try:
            if self.after is not None:
                earlier = list(self.after(item))
                with self.changed:
                    self.changed.wait_for(lambda: self.finished.issuperset(earlier) or self.stopped)
                    if self.stopped:
                        return
            result = self.function(item)
        except caught as error:
            with self.changed:
                self.errors[position], self.stopped = error, True
                self.changed.notify_all()
        else:
            with self.changed:
                self.untaken[position] = result
                if self.after is not None:
                    self.finished.add(item)
                self.changed.notify_all()
