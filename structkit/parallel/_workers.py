"""Threads that help callers with their tasks.

Starting and joining a thread takes as long as a mid-sized prediction, so a worker outlives its call by a moment.
Idle workers end before a ``fork``.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 1.0


class _Workers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._live: set[threading.Thread] = set()
        self._engaged = 0

    def engage(self, count: int, errand: Callable[[], None]) -> None:
        """Have ``count`` workers call ``errand``, which must not raise. Follow with `dismiss`, even if this fails."""
        with self._lock:
            self._engaged += count
            while len(self._live) < self._engaged:
                worker = threading.Thread(target=self._serve, args=[self._errands], name="structkit", daemon=True)
                worker.start()
                self._live.add(worker)
        for _ in range(count):
            self._errands.put(errand)

    def dismiss(self, count: int) -> None:
        """Undo one `engage`."""
        with self._lock:
            self._engaged = max(self._engaged - count, 0)

    def end_idle(self) -> None:
        """End every worker, unless a call is using some."""
        with self._lock:
            if self._engaged:
                return
            leaving, errands = self._live, self._errands
            self._live, self._errands = set(), SimpleQueue()
        for _ in leaving:
            errands.put(None)
        for worker in leaving:
            worker.join()

    def _serve(self, errands: SimpleQueue[Callable[[], None] | None]) -> None:
        while True:
            try:
                errand = errands.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if len(self._live - {threading.current_thread()}) >= self._engaged:
                        self._live.discard(threading.current_thread())
                        return
                continue
            if errand is None:
                return
            errand()


workers = _Workers()

if hasattr(os, "register_at_fork"):
    # A forked child has none of its parent's threads.
    os.register_at_fork(before=workers.end_idle, after_in_child=lambda: _Workers.__init__(workers))
