import numpy as np

BLOCK: int

def paired_distances(codes: np.ndarray, starts: np.ndarray) -> np.ndarray: ...

class Workspace:
    def __init__(
        self, symbols: np.ndarray, bounds: np.ndarray, order: np.ndarray, a: int, capacity: int = 0
    ) -> None: ...
    def distances(self, codes: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None: ...
    def risks(self, G: np.ndarray, codes: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None: ...
    def best_edits(
        self, G: np.ndarray, codes: np.ndarray, starts: np.ndarray, edits: np.ndarray, risks: np.ndarray
    ) -> None: ...
    def descend(
        self,
        G: np.ndarray,
        codes: np.ndarray,
        starts: np.ndarray,
        found: np.ndarray,
        lengths: np.ndarray,
        risks: np.ndarray,
    ) -> None: ...
