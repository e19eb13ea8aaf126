from typing import Any

import numpy as np

class Rule:
    def __init__(self, rate: float, decays: bool, n_positions: int) -> None: ...
    def peek(self, losses: np.ndarray, seen: np.ndarray, span: float, t: int) -> tuple[np.ndarray, np.ndarray]: ...

class LeaderRule(Rule):
    def __init__(self, rate: float, decays: bool, n_positions: int, seed: int) -> None: ...

class GraphRule(Rule):
    def __init__(self, rate: float, decays: bool, n_positions: int, graph: Any) -> None: ...

def advance(
    rule: Rule,
    stream: Any,
    entries: np.ndarray,
    lengths: np.ndarray,
    spans: np.ndarray,
    costs: np.ndarray,
    segments: np.ndarray,
    ahead: np.ndarray,
    paid: np.ndarray,
    foresight: np.ndarray,
) -> None: ...
def reweight(
    entries: np.ndarray,
    lengths: np.ndarray,
    path: np.ndarray,
    step: float,
    scale: float,
    masses: np.ndarray,
    errors: np.ndarray,
) -> None: ...
