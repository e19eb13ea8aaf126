import numpy as np

def majority(G: np.ndarray) -> np.ndarray: ...
def plurality(G: np.ndarray, starts: np.ndarray) -> np.ndarray: ...
def ragged_plurality_inplace(
    G: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    true_lengths: np.ndarray,
    weights: np.ndarray,
    risks: np.ndarray,
) -> np.ndarray: ...
