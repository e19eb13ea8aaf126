"""A kernel on strings and token lists."""

from hashlib import blake2b
from itertools import chain
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._backend import _array
from .._base import Array, check_count, check_number
from .._data._scaling import unit_rows
from .._data._strings import check_strings
from ._numeric import RadialKernel

# Substrings are told apart by hashes of this many bits, so there is no vocabulary to store or to fall outside of.
_BITS = 62
_MULTIPLIER, _START, _END = np.array([0x9E3779B97F4A7C15, 0x243F6A8885A308D3, 0x13198A2E03707344], np.uint64)


class Substrings(RadialKernel):
    """``exp(-gamma * ||phi(x) - phi(z)||**2)`` on strings or token lists, where ``phi`` counts substrings.

    ``phi`` has unit length, and counts every run of up to ``max_length`` symbols. The two ends of a string count as
    symbols, so prefixes and suffixes have features of their own. A value takes time in the number of substrings
    that the two strings share. A small ``gamma`` gives the normalised spectrum kernel, up to a constant and a factor.

    Parameters
    ----------
    max_length : int, default=4
        The longest substring.
    gamma : float, optional
        By default 0.5, which is 1 over the squared distance of strings that share nothing.
    decay : float, default=1.0
        Each symbol after the first multiplies a substring's count by this.

    Examples
    --------
    >>> Substrings()(["string"], ["string", "strong", "kernel"]).round(2)
    array([[1.  , 0.66, 0.4 ]])
    """

    distance_power = 2

    def __init__(self, max_length: int = 4, gamma: float | None = None, *, decay: float = 1.0) -> None:
        self.max_length = max_length
        self.gamma = gamma
        self.decay = decay

    @property
    def takes_rows(self) -> bool:
        return False

    def check(self, X: Any, name: str = "X") -> Array:
        batch = check_strings(X, name)
        if not len(batch):
            raise ValueError(f"{name} has no rows. Give at least one sample.")
        return batch

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        check_count(self.max_length, "max_length")
        check_number(self.decay, "decay", high=10, strict=True)
        self.gamma_ = 0.5 if self.gamma is None else check_number(self.gamma, "gamma", strict=True)
        return self

    def transform(self, X: Array) -> Array:
        """The rows ``phi(x)``, with one column per hash."""
        # Inside a sum or a product of kernels, the samples have been checked only as objects.
        symbols, sizes = _hashed_symbols(self.check(X))
        owners, starts = np.repeat(np.arange(len(sizes)), sizes), np.arange(len(symbols))
        room = np.cumsum(sizes)[owners] - starts
        hashes, parts = np.zeros(len(symbols), np.uint64), []
        for extra in range(min(self.max_length, sizes.max())):
            fits = room[starts] > extra
            starts, hashes = starts[fits], hashes[fits]
            hashes = _mixed(hashes + symbols[starts + extra])
            # Every string has both ends, so alone they say nothing.
            kept = slice(None) if extra else (symbols != _START) & (symbols != _END)
            columns = (hashes[kept] >> np.uint64(64 - _BITS)).astype(np.int64)
            parts.append((np.full(len(columns), float(self.decay) ** extra), owners[starts[kept]], columns))
        counts, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return unit_rows(sparse.csr_array((counts, (rows, columns)), shape=(len(sizes), 2**_BITS)))

    def tile(self, X: Array, Z: Array) -> Array:
        return _array.decay_inplace(_array.pair_sums(X, Z, _array.SQUARED), self.gamma_)

    def log_tile(self, X: Array, Z: Array) -> np.ndarray:
        return _array.pair_sums(X, Z, _array.SQUARED) * -self.gamma_

    def cost(self, X: Array) -> float:
        return 300.0


def _hashed_symbols(strings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A hash for each symbol, with marks around each string, and each string's size with its marks."""
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    known = {token: _hash(token) for token in set(chain.from_iterable(strings))}
    hashes = np.fromiter(map(known.__getitem__, chain.from_iterable(strings)), np.uint64, lengths.sum())
    stops = np.cumsum(lengths)
    places = np.column_stack([stops - lengths, stops]).ravel()
    return np.insert(hashes, places, np.tile([_START, _END], len(lengths))), lengths + 2


def _hash(token: Any) -> int:
    # Python's own hash of text differs between processes, and NumPy's scalars print differently from Python's.
    token = token.item() if isinstance(token, np.generic) else token
    text = repr(hash(token) * 2 + (token == -1)) if isinstance(token, Real) else repr(token)
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def _mixed(values: np.ndarray) -> np.ndarray:
    values = (values ^ values >> np.uint64(32)) * _MULTIPLIER
    return (values ^ values >> np.uint64(29)) * _MULTIPLIER
