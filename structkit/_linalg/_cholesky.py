"""A blocked Cholesky factorisation that builds its matrix as it goes and stores only the lower triangle.

LAPACK's threaded ``potrf`` crashes from about n = 16,000 and needs the whole square. Here it sees one small
diagonal block at a time.
"""

from itertools import accumulate
from math import prod

from .._backend import _array
from .._base import Array
from .._saving import saves
from ..parallel import run, spans
from ._symmetric import Symmetric

# A task updates at most this many blocks of one column, which keeps it short enough for Ctrl-C.
_BLOCKS_PER_TASK = 8
_FEW_COLUMNS = 6
# A panel of this many entries is worth sharing between two threads.
_SHARED_ENTRIES = 400_000


class NotPositiveDefiniteError(ValueError):
    """A matrix has a pivot that is too small, negative or not finite."""

    def __str__(self) -> str:
        return super().__str__() or (
            "The kernel matrix plus its penalty is not positive definite. Raise reg, and check that the kernel "
            "is positive semidefinite and its values are finite."
        )


@saves("inverts", "panels", "n", "dtype", "block")
class Cholesky:
    """``L`` with ``L L' = matrix + shift * I``, as one array per column of blocks.

    Raises `NotPositiveDefiniteError` as soon as a squared pivot is not above ``floor`` times its diagonal entry.
    """

    def __init__(self, matrix: Symmetric, shift: float, dtype: str = "float64", floor: float = 0.0) -> None:
        self.n, self.dtype, self.block = matrix.n, dtype, matrix.sizes.block
        # A device solves triangular systems slowly. An approximate factor can hold inverses on its diagonal instead.
        self.inverts = dtype == "float32" and _array.on_device(matrix.like)
        self.panels = _panels(
            [(self.n - span.start, span.stop - span.start) for span in self._columns()], matrix, dtype
        )
        self._factor(matrix, shift, floor)

    @staticmethod
    def bytes_needed(n: int, itemsize: int = 8) -> int:
        """The memory of a factor."""
        return n * (n + 256) // 2 * itemsize

    def _columns(self) -> list[slice]:
        return spans(self.n, self.block)

    def _part(self, column: int, rows: slice) -> Array:
        top = column * self.block
        return self.panels[column][rows.start - top : rows.stop - top]

    def _divide(self, B: Array, square: Array, *, from_right: bool = False, transpose: bool = False) -> None:
        if not self.inverts:
            _array.triangular_solve_inplace(B, square, from_right=from_right, transpose=transpose)
            return
        operands = (square.T if transpose else square, _array.copied(B, self.dtype))
        _array.add_product_inplace(B, *operands[:: -1 if from_right else 1], add=False)

    def _factor(self, matrix: Symmetric, shift: float, floor: float) -> None:
        columns = self._columns()
        # A few columns of blocks form one chain of tasks, so their tiles are shared out beforehand.
        is_filled = 1 < len(columns) <= _FEW_COLUMNS
        if is_filled:
            blocks = [(j, rows) for j in range(len(columns)) for rows in columns[j:]]
            run(lambda block: matrix.fill(self._part(*block), block[1], columns[block[0]]), blocks)

        def filled(j: int, rows: slice) -> Array:
            if not is_filled:
                matrix.fill(self._part(j, rows), rows, columns[j])
            return self._part(j, rows)

        def subtract_earlier_columns(j: int, rows: slice) -> None:
            for k in range(j):
                _array.add_product_inplace(self._part(j, rows), self._part(k, rows), self._part(k, columns[j]).T, -1.0)

        def factor_diagonal(j: int) -> None:
            square = filled(j, columns[j])
            _array.add_diagonal_inplace(square, shift)
            diagonal = _array.namespace(square).linalg.diagonal
            least = floor * diagonal(square).clip(0, 1e300 if self.dtype == "float64" else 1e38)
            subtract_earlier_columns(j, columns[j])
            if not (_array.cholesky_inplace(square) and (diagonal(square) ** 2 > least).all()):
                raise NotPositiveDefiniteError
            if self.inverts:
                inverse = _array.namespace(square).zeros_like(square)
                _array.add_diagonal_inplace(inverse, 1.0)
                _array.triangular_solve_inplace(inverse, square)
                square[...] = inverse

        def below(j: int) -> list[slice]:
            blocks = min(max((len(columns) - j) // 6, 1), _BLOCKS_PER_TASK)
            blocks = 4 * _BLOCKS_PER_TASK if _array.on_device(matrix.like) else blocks
            return spans(self.n, blocks * self.block, columns[j].stop)

        def factor_rows(task: tuple[int, int]) -> None:
            j, position = task
            rows = chunks[j][position]
            part = filled(j, rows)
            subtract_earlier_columns(j, rows)
            self._divide(part, self._part(j, columns[j]), from_right=True, transpose=True)
            if position == 0:  # the next column can then start while this one finishes
                factor_diagonal(j + 1)

        def prerequisites(task: tuple[int, int]) -> list[tuple[int, int]]:
            j, position = task
            rows = chunks[j][position]
            return [
                (j - 1, other)
                for other, earlier in enumerate(chunks[j - 1] if j else [])
                if other == 0 or (earlier.start < rows.stop and rows.start < earlier.stop)
            ]

        chunks = [below(j) for j in range(len(columns))]
        factor_diagonal(0)
        tasks = [(j, position) for j in range(len(columns)) for position in range(len(chunks[j]))]
        run(factor_rows, tasks, after=prerequisites, label="Cholesky")

    def solve(self, B: Array) -> Array:
        """``(L L')^-1 B``, in float64."""
        out = _array.empty(B.shape, self.panels[0])

        def substitute(group: slice) -> None:
            part = _array.copied(B[:, group], self.dtype)
            self._forward(part)
            for span, panel in zip(self._columns()[::-1], self.panels[::-1], strict=True):
                width = panel.shape[1]
                _subtract_product(part[span], panel[width:].T, part[span.stop :])
                self._divide(part[span], panel[:width], transpose=True)
            out[:, group] = part

        run(substitute, spans(B.shape[1], self.block if B.shape[1] > 2 * self.block else max(1, self.block * 2 // 5)))
        return out

    def inverse_factor(self) -> Array:
        """``L^-1``."""
        out = _array.zeros((self.n, self.n), self.panels[0])
        _array.add_diagonal_inplace(out, 1.0)
        run(lambda span: self._forward(out[:, span], span.start // self.block), self._columns())
        return out

    def _forward(self, B: Array, first: int = 0) -> None:
        """Overwrite ``B``, which is zero above block ``first``, with ``L^-1 B``."""
        for span, panel in zip(self._columns()[first:], self.panels[first:], strict=True):
            width = panel.shape[1]
            self._divide(B[span], panel[:width])
            _subtract_product(B[span.stop :], panel[width:], B[span])


def _panels(shapes: list[tuple[int, int]], matrix: Symmetric, dtype: str) -> list[Array]:
    """Arrays cut from one allocation, which the allocator reuses whole where it would return many to the system."""
    if len(shapes) == 1:
        return [_array.empty(shapes[0], matrix.like, dtype)]
    storage, ends = _array.empty((sum(map(prod, shapes)),), matrix.like, dtype), accumulate(map(prod, shapes))
    return [storage[end - prod(shape) : end].reshape(shape) for end, shape in zip(ends, shapes, strict=True)]


def _subtract_product(out: Array, A: Array, B: Array) -> None:
    """``out -= A @ B``. A few right-hand sides are one task, so their large products are halved for the pool."""
    n = A.shape[0]
    if 0 in A.shape:
        return
    is_shared = n * A.shape[1] >= _SHARED_ENTRIES and not _array.on_device(out)
    halves = spans(n, -(-n // 2)) if is_shared else [slice(None)]
    run(lambda rows: _array.add_product_inplace(out[rows], A[rows], B, -1.0), halves)
