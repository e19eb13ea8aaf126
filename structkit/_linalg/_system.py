"""The choice between factoring a kernel matrix and iterating on it. Both give the same solution."""

from collections.abc import Callable
from typing import Any

from .._backend import _array
from .._backend._memory import fits_in_memory
from .._base import Array
from ..parallel import broadcast
from ._cholesky import Cholesky
from ._gram import Gram
from ._iterative import EXACT, Iterating, IterativeSolver, StalledError, iteration_costs
from ._refine import solve_ridge
from ._spectrum import decompose, decomposition_bytes
from ._symmetric import Symmetric

MOST_STEPS = 1000
# Iterations are a gamble, so they must promise this gain.
_MARGIN = 1.15
# On fewer rows they never pay, and on up to this many a factor in half-precision products takes under a second.
_FEWEST_ROWS, _TENSOR_CORE_ROWS = 3000, 60_000
# The shifts of an operator's directions usually need about this many preconditioners.
_USUAL_LEVELS = 3


class RidgeSystem:
    """Solves ``(matrix + shift * I) X = B`` in the cheaper way. ``gram()`` is the same matrix.

    Without ``settings`` it never iterates. If iterations stall it factors, where memory allows.
    """

    def __init__(self, matrix: Symmetric, gram: Callable[[], Gram], settings: Iterating | None) -> None:
        self.matrix, self.gram, self.settings = matrix, gram, settings
        self.solver: IterativeSolver | None = None
        self.n_iter = 0

    def solve(self, B: Array, shift: float) -> tuple[Array, str]:
        """The solution, and the name of the method that found it."""
        n, width = B.shape
        time = n * n * (n / 12 + 1.5 * min(self.matrix.cost, 2000) + 5 * width)
        room = Cholesky.bytes_needed(n) + 40 * n * width
        if self._iterates(time, room, width, 1):
            solved = self.attempt(lambda: self.solver and self.solver.solve(B, shift), room)
            if solved is not None:
                return solved, "cg"
        return solve_ridge(self.matrix, shift, B)

    def form(self, width: int, diagonal: bool) -> Any:
        """Like `decompose`: something that solves for any shifts. Use it within `attempt`."""
        n = self.matrix.n
        if self._iterates(n * n * (0.7 * n + 4 * width), decomposition_bytes(n, width, diagonal), width, _USUAL_LEVELS):
            return self.solver
        return decompose(self.matrix, width, diagonal=diagonal)

    def attempt(self, work: Callable[[], Any], room: float) -> Any:
        """``work()``; or None if its iterations stall, and then the next solve is direct and takes ``room`` bytes."""
        try:
            result, self.n_iter = work(), 0 if self.solver is None else self.solver.n_iter
            return result
        except StalledError as error:
            cause = str(error)
        self.solver, self.n_iter = None, 0  # the factor needs the memory of its tiles
        if not self._fits(room):
            raise StalledError(
                f"The iterative solve on {self.matrix.n:,} rows did not converge: {cause}. A direct solve would need "
                f"{room / 1e9:,.1f} GB of memory. Raise reg, or use a rougher kernel, as Matern(0.5), or LocalRidge."
            )
        self.settings = None
        return None

    def _iterates(self, direct_time: float, direct_room: float, width: int, levels: int) -> bool:
        """Whether to iterate, for as long as the direct solve would take. If so, `solver` is ready."""
        settings, n = self.settings, self.matrix.n
        if settings is None or self.solver is not None:
            return self.solver is not None
        usual, step = iteration_costs(n, self.matrix.cost, -(-width // levels), settings.tolerance)
        fewest = _TENSOR_CORE_ROWS if _array.has_tensor_cores(self.matrix.like) else _FEWEST_ROWS
        is_faster = n >= fewest and _MARGIN * levels * usual < direct_time
        if settings.checkpoint is not None or (n >= fewest and not self._fits(direct_room)):
            # Passes that only stand in for a factor must be as exact, or free memory would change the model.
            settings = settings if is_faster else settings._replace(tolerance=min(settings.tolerance, EXACT))
            self.solver = IterativeSolver(self.gram(), settings, MOST_STEPS)
        elif is_faster:
            self.solver = IterativeSolver(self.gram(), settings, min(int(direct_time / levels / step), MOST_STEPS))
        return self.solver is not None

    def _fits(self, room: float) -> bool:
        if _array.on_device(self.matrix.like):
            return self.matrix.n <= _TENSOR_CORE_ROWS
        return broadcast(fits_in_memory(room), self.settings and self.settings.team)
