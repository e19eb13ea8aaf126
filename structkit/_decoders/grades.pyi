import numpy as np

def best_grades(
    G: np.ndarray, values: np.ndarray, squared: bool, best: np.ndarray, risks: np.ndarray | None = None
) -> bool: ...
