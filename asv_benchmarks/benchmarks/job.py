"""What a job is, and the list of them all."""

import pkgutil
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

#: Multiples of a job's usual number of rows.
SCALES = (1, 10)


class Case(NamedTuple):
    """A job with its data made. Each side is a call that goes from the data to an answer."""

    ours: Callable[[], Any]
    #: Gives each peer's call by its name. Optional imports, and a peer's untimed preparation, go in here.
    peers: Callable[[], dict[str, Callable[[], Any]]]
    #: The mean loss of either side's answer, on held-out rows.
    loss: Callable[[Any], float]


class Job(NamedTuple):
    """A whole task, as a user would run it."""

    name: str
    #: The shape of the data, in a few words.
    about: str
    #: The usual number of rows.
    rows: int
    #: Makes the case for a number of rows.
    make: Callable[[int], Case]
    #: Whether the performance page's picture shows it.
    is_headline: bool = False
    #: Whether the performance page gives its peak memory, which takes a process for each side.
    shows_memory: bool = False


def job_files() -> list[str]:
    """The names of the modules in ``jobs``."""
    return [found.name for found in pkgutil.iter_modules([str(Path(__file__).with_name("jobs"))])]


def jobs_of(file: str) -> tuple[str, dict[str, Job]]:
    """A module's title, which is the first line of its docstring, and its jobs by name."""
    module = import_module(f"{__package__}.jobs.{file}")
    return module.__doc__.splitlines()[0].rstrip("."), {job.name: job for job in module.JOBS}


def find_jobs(pattern: str = "") -> list[tuple[str, Job]]:
    """Each job, after its module's name, for which the regular expression matches part of ``module: name``."""
    listed = [(file, job) for file in job_files() for job in jobs_of(file)[1].values()]
    if len({job.name for _, job in listed}) < len(listed):
        raise ValueError("Two jobs have the same name. Rename one.")
    found = [(file, job) for file, job in listed if re.search(pattern, f"{file}: {job.name}", re.IGNORECASE)]
    if not found:
        raise SystemExit(f"No job matches {pattern!r}. The jobs are: {'; '.join(job.name for _, job in listed)}.")
    return found
