import numpy as np

EXACT_ITEMS: int

def best_ranks(margins: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
