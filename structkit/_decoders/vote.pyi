import numpy as np

def vote(
    codes: np.ndarray, lengths: np.ndarray, weights: np.ndarray, may_abstain: bool, abstention: int, winners: np.ndarray
) -> None: ...
def mark(
    codes: np.ndarray,
    truth: np.ndarray,
    lengths: np.ndarray,
    p: int,
    may_abstain: bool,
    abstention: int,
    marks: np.ndarray,
) -> None: ...
def first_equal(words: np.ndarray, first: np.ndarray) -> None: ...
