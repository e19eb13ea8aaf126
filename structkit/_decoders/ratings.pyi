import numpy as np

def shares(
    ratings: np.ndarray, ascending: np.ndarray, offsets: np.ndarray, discounts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]: ...
