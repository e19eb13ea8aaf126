import numpy as np

QUERIES_PER_TILE: int

class Targets:
    count: int
    def weigh_inplace(self, weights: np.ndarray, out: np.ndarray) -> bool: ...

def from_csr(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, r: int) -> Targets: ...
def from_dense(T: np.ndarray, most_per_row: float) -> Targets | None: ...
