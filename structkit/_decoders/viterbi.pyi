import numpy as np

def best_paths(
    emissions: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    bounds: np.ndarray,
    successors: np.ndarray,
    costs: np.ndarray,
    final: np.ndarray,
    paths: np.ndarray,
    totals: np.ndarray,
    links: np.ndarray | None = None,
    columns: np.ndarray | None = None,
) -> None: ...
