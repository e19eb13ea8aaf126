import numpy as np

def climb_inplace(
    G: np.ndarray,
    set_sizes: np.ndarray,
    holder_starts: np.ndarray,
    holders: np.ndarray,
    chosen: np.ndarray,
    gains: np.ndarray,
    converged: np.ndarray,
) -> None: ...
