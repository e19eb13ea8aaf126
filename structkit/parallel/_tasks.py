"""Running a list of tasks on the calling thread and its helpers, with results in order."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ._progress import progress
from ._threads import become_worker, threads
from ._workers import workers

Item = TypeVar("Item")
Result = TypeVar("Result")

# How soon a waiting thread notices that the tasks have stopped, if nothing wakes it.
_POLL_SECONDS = 0.05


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
    """Tasks that threads claim in order, at most ``lead`` ahead of the result that the caller takes next.

    Ctrl-C can strike the caller between any two bytecodes, so the threads meet only through plain locks and
    ``SimpleQueue``. A ``Condition`` is Python code, and can be left locked.
    """

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], after: Any, lead: int) -> None:
        self.function, self.items, self.after, self.lead = function, items, after, lead
        self.open: SimpleQueue[int | None] = SimpleQueue()
        self.news: SimpleQueue[None] = SimpleQueue()
        self.stopped = self.abandoned = False
        self.untaken: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        #: A lock for each helper, which it holds during a task.
        self.busy: list[Any] = []
        #: With prerequisites, a lock for each item, which is held until it has finished.
        self.unfinished = {item: threading.Lock() for item in items} if after else {}
        for lock in self.unfinished.values():
            lock.acquire()
        for position in range(min(lead, len(items))):
            self.open.put(position)

    def results(self, helpers: int) -> Generator[Any, None, None]:
        """Yield the results, working while the next is not ready. No task runs once this has ended."""
        try:
            workers.engage(helpers, self._help)
            yield from self._work_and_take()
        except BaseException:
            self.abandoned = True
            raise
        finally:
            self.stopped = True
            workers.dismiss(helpers)
            for lock in list(self.busy):
                self.open.put(None)
                with lock:
                    pass
            # An idle worker may still hold this object, which must not keep the caller's arrays alive.
            del self.function, self.items, self.after, self.untaken
        if self.errors:
            try:
                raise self.errors[min(self.errors)]
            finally:
                self.errors.clear()

    def _work_and_take(self) -> Iterator[Any]:
        for wanted in range(len(self.items)):
            while wanted not in self.untaken:
                if self.stopped:
                    return
                try:
                    position = self.open.get_nowait()
                except Empty:
                    self.news.get()
                else:
                    with threads(1):
                        self._call(position, Exception)  # Ctrl-C goes straight through
            yield self.untaken.pop(wanted)
            if wanted + self.lead < len(self.items):
                self.open.put(wanted + self.lead)

    def _help(self) -> None:
        become_worker()
        lock, _helper.tasks = threading.Lock(), self
        self.busy.append(lock)
        while not self.stopped:
            with suppress(Empty):
                position = self.open.get(timeout=_POLL_SECONDS)
                with lock:
                    self._call(position, BaseException)
                self.news.put(None)
        _helper.tasks = None

    def _call(self, position: int | None, caught: type[BaseException]) -> None:
        if position is None or self.stopped:
            return
        item = self.items[position]
        try:
            if self.after is None or all(map(self._wait_for, self.after(item))):
                self.untaken[position] = self.function(item)
                if self.after is not None:
                    self.unfinished.pop(item).release()
        except caught as error:
            self.errors[position], self.stopped = error, True

    def _wait_for(self, item: Any) -> bool:
        """Whether an item has finished. False once the tasks have stopped."""
        while (lock := self.unfinished.get(item)) is not None and not self.stopped:
            if lock.acquire(timeout=_POLL_SECONDS):
                lock.release()
        return not self.stopped
