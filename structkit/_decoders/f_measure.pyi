import numpy as np

def best_sizes(
    G: np.ndarray,
    starts: np.ndarray,
    labels: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    gains: np.ndarray,
    chosen: np.ndarray,
) -> None: ...
def add_label_scores(
    G: np.ndarray, starts: np.ndarray, labels: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, scores: np.ndarray
) -> None: ...
