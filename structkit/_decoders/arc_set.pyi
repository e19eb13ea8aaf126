import numpy as np

EXACT_ITEMS: int

def best_ranks(margins: np.ndarray, m: int, draft: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
def near_best_inplace(
    margins: np.ndarray, orders: np.ndarray, sizes: np.ndarray, slacks: np.ndarray, ranks: np.ndarray, costs: np.ndarray
) -> None: ...
