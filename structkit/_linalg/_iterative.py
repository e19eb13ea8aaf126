"""The exact solver whose time grows as n squared: preconditioned conjugate gradients on passes over the tiles.

Passes and the preconditioner are float32 where the shift is far above that rounding, and residuals are checked in
float64. What float32 cannot solve is solved in float64, and what that cannot is left to the caller as a `StalledError`.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._backend import _array
from .._backend._memory import available_bytes, require_memory
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import Shards, Shares, broadcast, spans, ticker
from ._block_cg import System, block_cg
from ._checkpoint import Checkpoint
from ._cholesky import NotPositiveDefiniteError
from ._gram import Gram, Strips
from ._groups import grouped
from ._pivoted import pivoted_cholesky
from ._preconditioner import Preconditioner

#: The relative residual of a fit, whose predictions are promised to 1e-6, and of a setting that is only scored.
EXACT, LOOSE = 1e-7, 2e-3
_STEPS_PER_DIGIT = 4
# The rate of convergence is judged after this many steps.
_EARLY_STEPS = 12
# Vectors that share a pass.
_BLOCK = 64
# Landmarks are pivots among this many rows each.
_ROWS_PER_LANDMARK = 3
# Float32 is tried while its error in a product is at most this share of the shift.
_ROUGHNESS = 0.1
# A larger triangle is never kept, since any part of it that would leave room for other work saves little.
_MOST_KEPT_BYTES = 2**33


class StalledError(ValueError):
    """The iterations would not reach their tolerance in the steps allowed."""


class Iterating(NamedTuple):
    """How to iterate, where that is chosen."""

    tolerance: float = EXACT
    checkpoint: str | None = None
    #: Shards whose workers or ranks share the passes.
    team: Shards | None = None


def _sizes(n: int) -> tuple[int, int]:
    """The landmarks, and the neighbours of a group. Growing so, they cost a steady number of passes."""
    return min(16 * round(0.31 * n**0.5) or 1, n // 4 + 1, 1536), min(16 * round(0.15 * n**0.5), 768)


def iteration_costs(n: int, entry: float, width: int, tolerance: float) -> tuple[float, float]:
    """The time of a usual solve for ``width`` vectors, and of one of its steps, in float64 multiply-adds."""
    (m, k), entry = _sizes(n), min(entry, 2000)
    step = n * n / 2 * (8 + 1.7 * width + (2 * n * n > _MOST_KEPT_BYTES) * entry / 2) + n * (m + k) * (20 + 3 * width)
    set_up = n * (m * m / 3 + (240 + k) ** 2 * (m + k + 700) / 480)
    return set_up + n * n / 2 * (3 * entry + 6 * width + 30) + _STEPS_PER_DIGIT * -math.log10(tolerance) * step, step


class IterativeSolver:
    """Solves ``(gram + shift * I) X = B``. Tiles, neighbours and the last solution serve the next shift.

    It offers what `BandForm` does, in the original basis. Twice ``most_steps`` bounds each block of vectors.
    """

    def __init__(self, gram: Gram, settings: Iterating, most_steps: int) -> None:
        _working_bytes(gram, 4)
        self.settings, self.most_steps, self.n_iter = settings, most_steps, 0
        self.size = tiling(gram.root).rows
        self.order, self.landmarks = _ordered(gram, self.size)
        self.gram = gram.take(self.order)
        self.heights = _array.to_host(self.gram.root**2 * self.gram.diagonal)
        self._strips: dict[str, Shares] = {}
        self._last: Array = None

    def rotate(self, B: Array) -> Array:
        """``B`` itself."""
        return B

    unrotate = rotate

    def shrink(self, C: Array, scales: Array, shift: float) -> Array:
        """``(scales[j] * gram + shift * I)^-1 C[:, j]`` for each column ``j``."""
        scales = np.maximum(_array.to_host(scales), 1e-16 * shift / max(self.heights.sum(), shift))
        return self.solve(C, shift / scales) / _array.to_device_of(scales, C)

    def solve(self, B: Array, shift: float | np.ndarray) -> Array:
        """``(gram + shift * I)^-1 B``. Each column may have its own shift."""
        shifts, xp = np.broadcast_to(shift, B.shape[1:]), _array.namespace(B)
        sizes = xp.max(abs(B), axis=0)
        sizes = xp.where(sizes > 0, sizes, 1.0)
        B = _array.copied((B[self.order] / sizes).T)
        X = self._last if self._last is not None and self._last.shape == B.shape else xp.zeros_like(B)
        settings = self.settings
        if settings.checkpoint is not None and self._last is not None:  # each solve of a fit has its own file
            settings = self.settings = settings._replace(checkpoint=f"{settings.checkpoint}.next")
        progress = _Progress(settings, X, lambda: self._signature(B, shifts))
        # Shifts within a factor of ten share a preconditioner. Those beyond the trace leave nothing to precondition.
        levels = np.log10(shifts.clip(max=max(self.heights.sum(), shifts.min())) / shifts.min()).astype(int)
        try:
            with ticker("Solving") as tick:
                for level in np.unique(levels):
                    self._solve_rows(X, B, np.flatnonzero(levels == level), shifts, partial(progress.save, tick))
        except StalledError:
            progress.remove()
            raise
        progress.remove()
        out, self._last = _array.empty(B.shape[::-1], B), X
        out[self.order] = X.T
        return out * sizes

    def _solve_rows(self, X: Array, B: Array, rows: np.ndarray, shifts: np.ndarray, on_step: Any) -> None:
        least = float(shifts[rows].min())
        middle = math.sqrt(least) * math.sqrt(min(shifts[rows].max(), 10 * least))
        blocks = np.array_split(rows, -(-len(rows) // _BLOCK))
        if self._rough_error <= _ROUGHNESS * least:
            try:
                return self._iterate(X, B, blocks, shifts, middle, "float32", on_step)
            except (FloatingPointError, NotPositiveDefiniteError):
                X[rows] = 0
        try:
            return self._iterate(X, B, blocks, shifts, middle, "float64", on_step)
        except FloatingPointError:
            raise StalledError("rounding errors or a kernel that is not positive semidefinite stopped it") from None

    def _iterate(
        self, X: Array, B: Array, blocks: list[np.ndarray], shifts: np.ndarray, middle: float, dtype: str, on_step: Any
    ) -> None:
        """Solve the blocks of rows in one precision. A breakdown raises FloatingPointError."""
        strips, tolerance = self._strips_in(dtype, middle), self.settings.tolerance
        precondition = Preconditioner(self.gram, strips, self.landmarks, middle, dtype)
        rounding = 2e-16 * float(self.heights.sum()) * (dtype == "float64")
        drift = float(np.clip(self._rough_error / middle / 3, 1e-5, 1e-2)) if dtype == "float32" else 0.0
        for rows in blocks:
            part = X[rows]
            times = partial(_times, strips, self.gram.root, _array.to_device_of(shifts[rows, None], X), dtype)
            system = System(times, precondition, B[rows], shifts[rows], drift, rounding)
            errors: list[float] = []
            for error in block_cg(system, part, tolerance, checked=tolerance < LOOSE):
                if not np.isfinite(error):
                    raise FloatingPointError
                errors.append(min([error, *errors[-1:]]))
                self._require_progress(errors)
                self.n_iter += 1
                if self.settings.checkpoint is not None:
                    X[rows] = part
                on_step()
            X[rows] = part

    def _require_progress(self, errors: list[float]) -> None:
        """Give up once the recent rate points past twice ``most_steps``. A solve that is nearly done goes on."""
        done, left = len(errors), math.log(errors[-1] / self.settings.tolerance)
        rate = math.log(errors[done // 2] / errors[-1]) / (done - done // 2)
        is_judged = done > self.most_steps or done >= max(_EARLY_STEPS, self.most_steps // 8)
        if is_judged and left > rate * (2 * self.most_steps - done):
            raise StalledError(f"its relative residual was still {errors[-1]:.1e} after {done} steps")

    @cached_property
    def _rough_error(self) -> float:
        """About the norm of the float32 matrix's error, from that of a few blocks of near rows."""
        gram = self.gram
        if _array.on_device(gram.root) or not 1e-10 < self.heights.max() < 1e10:
            return np.inf  # a device keeps no tiles, so rounding them would save nothing
        strips = spans(gram.n, self.size)
        with np.errstate(all="ignore"):
            gaps = [gram.block(s, s, "float32") - gram.block(s, s) for s in strips[:: -(-len(strips) // 4)]]
            return 2 * math.sqrt(gram.n * np.mean([np.mean(gap**2) for gap in gaps])) + 1e-6 * self.heights.max()

    def _strips_in(self, dtype: str, shift: float) -> Shares:
        if dtype not in self._strips:
            self._strips.clear()
            gram, k, itemsize = self.gram, _sizes(self.gram.n)[1], np.dtype(dtype).itemsize
            strips, kept = spans(gram.n, self.size)[::-1], 0.0
            if not _array.on_device(gram.root):
                needed, triangle = _working_bytes(gram, itemsize), gram.n**2 / 2 * itemsize
                kept = float(np.clip((available_bytes() - needed) / 2 / triangle, 0, triangle <= _MOST_KEPT_BYTES))

            def build(index: int, count: int) -> Strips:
                return Strips(gram, strips[index::count], dtype, kept, k, shift)

            self._strips[dtype] = Shares.deal(self.settings.team, build, len(strips))
        return self._strips[dtype]

    def _signature(self, B: Array, shifts: np.ndarray) -> np.ndarray:
        """Numbers that another problem would not share."""
        probe = _array.to_device_of(np.random.default_rng(0).uniform(size=self.gram.n), B)
        column = self.gram.block(slice(0, self.gram.n), slice(0, 1))[:, 0]
        return np.r_[shifts, _array.to_host((B + 2) @ probe), float(column @ probe)]


class _Progress:
    """The solution so far in a checkpoint, if one is named. Creating this reads it into ``X``."""

    def __init__(self, settings: Iterating, X: Array, signature: Any) -> None:
        self.file = None if settings.checkpoint is None else Checkpoint(settings.checkpoint)
        if self.file is None:
            return
        self.X, self.signature, self.team = X, signature(), settings.team
        if (saved := broadcast(self.file.read(["solution", "signature"]), self.team)) is None:
            return
        if saved["solution"].shape != tuple(X.shape) or not np.allclose(saved["signature"], self.signature, 1e-9, 0):
            raise ValueError(
                f"checkpoint={settings.checkpoint!r} is from a fit with other data or parameters. "
                "Remove it or name another."
            )
        X[...] = _array.to_device_of(saved["solution"], X)

    def save(self, tick: Callable[[], object]) -> None:
        """Count a step, and write the file if that is due."""
        tick()
        if self.file is not None and self.file.is_due:
            self.file.write({"solution": _array.to_host(self.X), "signature": self.signature})

    def remove(self) -> None:
        if self.file is not None:
            broadcast(None, self.team)  # no process may still be writing
            self.file.remove()


def _working_bytes(gram: Gram, itemsize: int) -> int:
    """The memory of the preconditioner, which is refused if the host has too little."""
    n, (m, k) = gram.n, _sizes(gram.n)
    needed = 0 if _array.on_device(gram.root) else n * (2 * m + k + tiling(gram.root).rows) * itemsize
    require_memory(needed, f"An exact solve on {n:,} rows", "Use LocalRidge or NystromRidge, or fewer rows", size=n)
    return needed


def _times(strips: Shares, root: Array, shifts: Array, rough: str, V: Array, exact: bool) -> Array:
    scaled, dtype = V * root, "float64" if exact else rough
    (out,) = strips.sum(lambda own: (own.times(scaled, dtype),))
    out *= root
    out += shifts * V
    return out


def _ordered(gram: Gram, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in groups, and the places of the landmarks in that order."""
    n, m, random = gram.n, _sizes(gram.n)[0], np.random.RandomState(0)
    sample = random.permutation(n)[: _ROWS_PER_LANDMARK * m]
    few = gram.take(sample)
    heights = _array.to_host(few.root**2 * few.diagonal)
    if not np.isfinite(heights).all():
        raise NotPositiveDefiniteError
    found = pivoted_cholesky(heights, lambda *sides: _array.to_host(few.block(*sides)), max_rank=m, random=random)
    # Past the numerical rank, any rows fill the landmarks up to a size that suits the registers.
    spare = np.setdiff1d(np.arange(len(sample)), found.pivots)[: -len(found.pivots) % 16 if len(found.pivots) else 16]
    landmarks = sample[np.r_[found.pivots, spare][:m]]
    points = _array.to_host(gram.samples)
    if sparse.issparse(points) or points.ndim != 2 or points.dtype.kind != "f":
        # Samples with no dense coordinates are placed by their values against a few landmarks
        read, first = gram.reader("float64"), landmarks[:32]
        points = np.vstack([_array.to_host(read(rows, first)) for rows in spans(n, size)])
    order = grouped(points, np.arange(n), size)
    return order, np.argsort(order)[landmarks]
