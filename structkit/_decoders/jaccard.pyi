import numpy as np

def climb_inplace(
    G: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    holder_starts: np.ndarray,
    holders: np.ndarray,
    chosen: np.ndarray,
    gains: np.ndarray,
    converged: np.ndarray,
) -> None: ...
