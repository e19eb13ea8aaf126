"""A job on one or more public data sets."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..benchmarks.job import Case


class Panel(NamedTuple):
    """A panel of the picture. ``cases`` has, for each data set, a function of the data's folder."""

    title: str
    loss: str
    cases: dict[str, Callable[[Path], Case]]
