"""Progress bars for long work, on a terminal or in a notebook. A log gets plain lines, and only from a `Report`."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar

Item = TypeVar("Item")

_DELAY_SECONDS = 2.0
# Between the lines of a log, if they were asked for and if not.
_LINE_SECONDS = {True: 2.0, "auto": 60.0}
_is_silent = ContextVar("is_silent", default=False)


def _bar(label: str, items: Any = None, total: int | None = None) -> Any:
    on_screen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not on_screen or _is_silent.get() or threading.current_thread() is not threading.main_thread():
        return None
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, delay=_DELAY_SECONDS, leave=False)


def progress(items: Iterable[Item], total: int | None, label: str) -> Iterable[Item]:
    """The items, with a bar once going through them has taken two seconds."""
    bar = _bar(label, items, total)
    return items if bar is None else bar


@contextmanager
def ticker(label: str) -> Iterator[Callable[[], object]]:
    """A function to call after each step of work whose length is not known."""
    bar = _bar(label)
    if bar is None:
        yield lambda: None
    else:
        with bar:
            yield bar.update


class Report:
    """The progress of a search: its steps out of a planned total, which grows if they pass it, and the best loss.

    ``verbose`` is True for plain lines, False for no output from the search or its fits, or "auto" for a bar on a
    screen and else a line each minute.
    """

    def __init__(self, label: str, verbose: bool | str) -> None:
        self.label, self.verbose, self.done, self.total, self.note = label, verbose, 0, 0, ""
        self.started = self.written = time.monotonic()

    def __enter__(self) -> Self:
        self._token = _is_silent.set(self.verbose != "auto")
        self._bar = _bar(self.label)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        _is_silent.reset(self._token)
        if self._bar is not None:
            self._bar.close()
        elif error is None and self.written > self.started:
            self.total = self.done
            self._write()

    def plan(self, steps: int) -> None:
        """Expect about this many further steps."""
        self.total = self.done + steps

    def step(self, best_loss: float | None = None) -> None:
        """Count one step."""
        self.done += 1
        self.total = max(self.total, self.done)
        self.note = self.note if best_loss is None else f"best loss {best_loss:.4g}"
        if self._bar is not None:
            self._bar.total = self.total
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update()
        elif self.verbose and (
            time.monotonic() - self.written >= _LINE_SECONDS[self.verbose] or (self.verbose is True and self.done == 1)
        ):
            self._write()

    def _write(self) -> None:
        self.written = max(time.monotonic(), self.started + 1e-6)
        parts = [f"{self.done}/{self.total} steps", f"{self.written - self.started:.0f} s", self.note]
        print(f"{self.label}: {', '.join(filter(None, parts))}", file=sys.stderr, flush=True)
