"""Progress bars for long work, on a terminal or in a notebook but never in a log."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")

_DELAY_SECONDS = 2.0


def _bar(label: str, items: Any = None, total: int | None = None) -> Any:
    on_screen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not on_screen or threading.current_thread() is not threading.main_thread():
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
