"""The picture, the table and the statement of where peers win.

A job's results are ``{data set: {side: {"seconds": ..., "loss": ...}}}``, with our side first.
"""

import textwrap
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .._report import seconds, table

OURS = "structkit"
_MARKS = [("o", "#0072b2"), ("s", "#d55e00"), ("^", "#555555")]
# A job with more data sets than this shows only their mean.
_MOST_LISTED = 4


def _sides(job: dict) -> list[str]:
    return list(next(iter(job.values())))


def _time(job: dict, side: str) -> float:
    return sum(sides[side]["seconds"] for sides in job.values())


def _loss(job: dict, side: str) -> float:
    return geometric_mean(sides[side]["loss"] for sides in job.values())


def _wins(job: dict, peer: str) -> dict[str, float]:
    """By what share our loss exceeds the peer's, on the data sets where it does, the worst first."""
    excess = {name: sides[OURS]["loss"] / sides[peer]["loss"] - 1 for name, sides in job.items()}
    return {name: excess[name] for name in sorted(excess, key=excess.get, reverse=True) if excess[name] > 0}


def _data(job: dict) -> str:
    return next(iter(job)) if len(job) == 1 else f"{len(job)} data sets"


def draw(jobs: dict, path: Path) -> None:
    """A panel per job. All share their scales, so that a small gap looks small."""
    figure = Figure(figsize=(0.7 + 1.55 * len(jobs), 3), layout="constrained")
    panels = figure.subplots(1, len(jobs), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, job) in zip(panels, jobs.items(), strict=True):
        for side, (marker, color) in zip(_sides(job), _MARKS, strict=False):
            axes.plot(_time(job, side), _loss(job, side) / _loss(job, OURS), marker, color=color, ms=8, label=side)
        axes.axhline(1, color=_MARKS[0][1], linewidth=0.8, alpha=0.5, zorder=1)
        axes.set_title(f"{title}\n{_data(job)}", fontsize=10)
        axes.set(xscale="log", xlabel="Seconds")
        axes.xaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())
        axes.margins(0.15)
        axes.grid(axis="x", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.28), frameon=False, fontsize=9.5, handletextpad=0)
    panels[0].set_ylabel("Loss over structkit's")
    figure.savefig(path, dpi=100, pil_kwargs={"optimize": True})


def figures(jobs: dict, losses: dict[str, str]) -> str:
    """A row for each job and peer. ``losses`` names each job's loss."""
    rows = []
    for title, job in jobs.items():
        is_listed = len(job) <= _MOST_LISTED
        label = f"{title}: {', '.join(job) if is_listed else _data(job)}", losses[title]
        for peer in _sides(job)[1:]:
            ratio, times = _loss(job, OURS) / _loss(job, peer), [_time(job, side) for side in (OURS, peer)]
            if is_listed:
                detail = ", ".join(f"{sides[OURS]['loss']:.3f} / {sides[peer]['loss']:.3f}" for sides in job.values())
            else:
                detail = ", ".join(f"**{name} {1 + excess:.3f}**" for name, excess in _wins(job, peer).items())
            cells = (f"{ratio:.3f}", ratio > 1), (" / ".join(map(seconds, times)), times[0] > times[1])
            loss, time = (f"**{text}**" if is_lost else text for text, is_lost in cells)
            rows.append([*label, peer, f"{loss} ({detail})" if detail else loss, time])
            label = "", ""
    return table(["Job", "Loss", "Peer", "Loss, ours / peer's", "Time, ours / peer's"], rows)


def where_we_lose(jobs: dict) -> str:
    """Every peer that has the lower loss on a data set, and every one that finishes a job sooner."""
    worse, slower = [], []
    for title, job in jobs.items():
        for peer in _sides(job)[1:]:
            if wins := _wins(job, peer):
                name, excess = next(iter(wins.items()))
                where = f"{title.lower()} ({len(wins)} of {len(job)} data sets, by up to {excess:.1%} on {name})"
                worse.append(f"{peer}'s on " + (where if len(wins) > 1 else f"{name} (by {excess:.1%})"))
            if (ratio := _time(job, OURS) / _time(job, peer)) > 1:
                length = f"{ratio:.1f} times as long as" if ratio >= 1.1 else f"{ratio - 1:.0%} longer than"
                slower.append(f"{length} {peer} on {title.lower()}")
    loss = f"Our loss is above {_joined(worse)}." if worse else "No peer has a lower loss."
    time = f"We take {_joined(slower)}." if slower else "No peer finishes a job sooner."
    return textwrap.fill(f"**Where we lose.** {loss} {time}", 120, break_on_hyphens=False)


def _joined(parts: list[str]) -> str:
    return ", and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
