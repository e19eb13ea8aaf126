import numpy as np

def majority(G: np.ndarray, chosen: np.ndarray) -> None: ...
def margins(G: np.ndarray, margins: np.ndarray, risks: np.ndarray) -> None: ...
def plurality(G: np.ndarray, starts: np.ndarray, winners: np.ndarray) -> None: ...
def ragged_plurality(
    G: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    true_lengths: np.ndarray,
    position_weights: np.ndarray,
    base_risks: np.ndarray,
    scratch: np.ndarray,
    winners: np.ndarray,
    lengths: np.ndarray,
) -> None: ...
