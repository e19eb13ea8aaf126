import numpy as np

class Rule:
    def __init__(self, rate: float, decays: bool, n_positions: int) -> None: ...
    def peek(self, losses: np.ndarray, seen: np.ndarray, span: float, t: int) -> tuple[np.ndarray, np.ndarray]: ...

class LeaderRule(Rule):
    def __init__(self, rate: float, decays: bool, n_positions: int, seed: int) -> None: ...

class GraphRule(Rule):
    def __init__(
        self,
        rate: float,
        decays: bool,
        n_positions: int,
        first_edge: np.ndarray,
        targets: np.ndarray,
        experts: np.ndarray,
        first_position: np.ndarray,
        positions: np.ndarray,
    ) -> None: ...

def advance(
    rule: Rule,
    entries: np.ndarray,
    lengths: np.ndarray,
    spans: np.ndarray,
    costs: np.ndarray,
    first_round: int,
    segments: np.ndarray,
    losses: np.ndarray,
    seen: np.ndarray,
    weight_sums: np.ndarray,
    flow_sums: np.ndarray,
    checkpoints: np.ndarray,
    paid: np.ndarray,
    ahead: np.ndarray,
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
