import numpy as np

def best_sets(
    G: np.ndarray, cells: np.ndarray, offsets: np.ndarray, network: np.ndarray, empty_share: float, chosen: np.ndarray
) -> None: ...
