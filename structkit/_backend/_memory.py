"""How much memory a job may take, and refusing one that needs more."""

import os
from pathlib import Path

from .._base import TooLargeError

# Below this, asking the system costs more than a small fit does.
_ALWAYS_FITS = 64 * 2**20
_CGROUP = Path("/sys/fs/cgroup")


def available_bytes() -> float:
    """Memory that this process can still take: the least that the machine, its cgroups and ``ulimit`` leave."""
    meminfo = Path("/proc/meminfo")
    if meminfo.exists():
        return min([_fields(meminfo)["MemAvailable:"] * 1024, *_cgroup_room(), *_process_room()])
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return float("inf")


def fits_in_memory(needed: float) -> bool:
    """Whether ``needed`` more bytes can be allocated."""
    return needed <= _ALWAYS_FITS or needed <= available_bytes()


def require_memory(needed: float, job: str, remedy: str, *, size: int | None = None, growth: int = 1) -> None:
    """Raise `TooLargeError`, naming the job and a remedy, unless ``needed`` bytes are free.

    If memory grows as ``size ** growth``, the message goes on to say what size would fit.
    """
    if not fits_in_memory(needed):
        available = max(available_bytes(), 0)
        fitting = "" if size is None else f": about {int(size * (available / needed) ** (1 / growth)):,} would fit."
        raise TooLargeError(
            f"{job} needs {needed / 1e9:,.2f} GB ({int(needed):,} bytes) of memory, but "
            f"{available / 1e9:,.2f} GB is available. {remedy}{fitting}"
        )


def _fields(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}


def _process_room() -> list[int]:
    """Bytes left under this process's limits on its address space and on its data."""
    import resource  # not on Windows

    pages = Path("/proc/self/statm").read_text().split()
    used = {resource.RLIMIT_AS: pages[0], resource.RLIMIT_DATA: pages[5]}
    limits = {kind: resource.getrlimit(kind)[0] for kind in used}
    return [limits[kind] - int(used[kind]) * resource.getpagesize() for kind in used if limits[kind] >= 0]


def _cgroup_room(membership: Path = Path("/proc/self/cgroup"), root: Path = _CGROUP) -> list[int]:
    """Bytes left under each limited cgroup, v1 or v2, that holds this process.

    Page cache counts as free, except for shared memory and tmpfs, which cannot be dropped.
    """
    room = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            top, limit_file, used = root, "memory.max", ("anon", "shmem")
        elif "memory" in controllers.split(","):
            top, limit_file, used = root / "memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
        else:
            continue
        relative = Path(group.lstrip("/"))
        for folder in (top / level for level in (relative, *relative.parents)):
            if (folder / limit_file).exists() and (limit := (folder / limit_file).read_text().strip()) != "max":
                stat = _fields(folder / "memory.stat") if (folder / "memory.stat").exists() else {}
                room.append(int(limit) - sum(stat.get(field, 0) for field in used))
    return room
