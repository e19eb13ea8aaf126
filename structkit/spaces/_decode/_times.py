"""The matrix product of estimates and a table of the loss."""

import numpy as np

from ..._linalg import multiply

# Multiply-adds.
LARGE_PRODUCT = 2**18
# With fewer rows, reading the table is all the work.
_FEW_ROWS = 4


def times(G: np.ndarray, table: np.ndarray) -> np.ndarray:
    """``G @ table``. The compiled product is faster unless it is tiny."""
    is_large = len(G) >= _FEW_ROWS and G.size * table.shape[1] >= LARGE_PRODUCT and G.dtype == table.dtype == np.float64
    return multiply(G, table) if is_large else G @ table
