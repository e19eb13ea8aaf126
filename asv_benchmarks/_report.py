"""Writing measurements into the docs."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count

from .benchmarks.timing import blas_libraries, widest_vectors

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "performance.md"


def seconds(value: float) -> str:
    """A duration to three digits."""
    return f"{value:.3g} s" if value >= 0.1 else f"{value * 1e3:.3g} ms"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def replace_block(path: Path, name: str, text: str) -> None:
    """Put text between a file's lines ``<!-- name -->`` and ``<!-- /name -->``."""
    start, stop = f"<!-- {name} -->\n", f"<!-- /{name} -->\n"
    before, _, rest = path.read_text("utf-8").partition(start)
    _, found, after = rest.partition(stop)
    if not found:
        raise ValueError(f"{path} needs the lines {start.strip()} and {stop.strip()}. Put them back.")
    path.write_text(before + start + f"\n{text}\n\n" * bool(text) + stop + after, "utf-8")


def machine() -> str:
    """The processor, the BLAS and the main libraries."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = sorted({f"{found['internal_api']} ({found.get('architecture')} kernels)" for found in blas_libraries()})
    libraries = [f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "scikit-learn")]
    vectors = next((f", {name}" for name, _ in widest_vectors()), "")
    return (
        f"{cpu_count()} cores ({processor[1] if processor else platform.machine()}{vectors}), with "
        f"Python {platform.python_version()}, {', '.join(libraries)} and {' and '.join(blas)}"
    )
