from typing import Any

import numpy as np

class Reader:
    width: int
    done: int
    def __init__(self, columns: dict[Any, dict[Any, int]], grows: bool) -> None: ...
    def read(self, tokens: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
