"""The probability of each part when an output's probability is proportional to ``exp(-cost)``."""

import numpy as np

from ._compile import helper, kernel
from .profile import _exp

# A finite cost counts as at most this far above its row's least, so that a forced choice never underflows.
_FARTHEST = 100.0


@helper
def _potentials(costs: np.ndarray, temperature: float) -> np.ndarray:
    """``exp(-costs / temperature)``, with each row scaled to a largest entry of 1."""
    found, rate = np.empty(costs.shape), 1 / temperature
    for row in range(len(costs)):
        least = np.inf
        for column in range(costs.shape[1]):
            least = min(least, costs[row, column])
        for column in range(costs.shape[1]):
            cost = costs[row, column]
            found[row, column] = max((least - cost) * rate, -_FARTHEST) if cost < np.inf else -np.inf
    flat = found.ravel()
    for entry in range(len(flat)):
        flat[entry] = _exp(flat[entry])
    return found


@kernel(
    "const float64[:, ::1], const float64[:, ::1], const int64[::1], const uint32[::1], const uint32[:, ::1], "
    "const float64[::1], const float64[:], float64, float64[:, ::1], float64[:, ::1]"
)
def chains(
    emissions: np.ndarray,
    links: np.ndarray,
    lengths: np.ndarray,
    bounds: np.ndarray,
    moves: np.ndarray,
    move_costs: np.ndarray,
    final_costs: np.ndarray,
    temperature: float,
    labels: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Forward-backward on an automaton. Adds each move's probability at each position to ``labels`` and ``pairs``.

    Moves ``bounds[s]`` to ``bounds[s + 1]`` leave state ``s``. Each has a label, a next state, a column of ``links``
    and a column of ``pairs``.
    """
    own, linked = _potentials(emissions, temperature), _potentials(links, temperature)
    weights, final = np.exp(-move_costs / temperature), np.exp(-final_costs / temperature)
    states, first = len(final), 0
    forward, later, now = np.empty((lengths.max() + 1, states)), np.empty(states), np.empty(states)
    scales = np.empty(len(forward))
    for length in lengths:
        forward[: length + 1] = 0
        forward[0, 0] = 1
        for step in range(length):
            t = np.uint64(first + step)
            for state in range(states):
                mass = forward[step, state]
                for move in range(bounds[state], bounds[state + 1]):
                    factor = weights[move] * own[t, moves[move, 0]] * linked[t, moves[move, 2]]
                    forward[step + 1, moves[move, 1]] += mass * factor
            total = 0.0
            for state in range(states):
                total += forward[step + 1, state]
            scales[step] = 1 / total
            for state in range(states):
                forward[step + 1, state] *= scales[step]
        later[:] = final / (forward[length] * final).sum()
        for step in range(length - 1, -1, -1):
            t = np.uint64(first + step)
            for state in range(states):
                mass, total = forward[step, state] * scales[step], 0.0
                for move in range(bounds[state], bounds[state + 1] if mass else bounds[state]):
                    label = moves[move, 0]
                    onward = weights[move] * own[t, label] * linked[t, moves[move, 2]] * later[moves[move, 1]]
                    total += onward
                    labels[t, label] += mass * onward
                    pairs[t, moves[move, 3]] += mass * onward
                now[state] = total * scales[step]
            later, now = now, later
        first += length


@kernel("const float64[:, ::1], const float64[:, ::1], const int64[:, ::1], const int64[::1], float64, int64[:, ::1]")
def best_spans(
    labels: np.ndarray, pairs: np.ndarray, joins: np.ndarray, kinds: np.ndarray, cut: float, found: np.ndarray
) -> None:
    """The disjoint spans with the largest sum of (probability - ``cut``).

    ``joins`` lists the pairs of labels that lie in one span, and ``pairs`` has their probabilities. For each position,
    ``found`` gets its span's kind, or -1, and whether it continues that span.
    """
    n, a = labels.shape
    gains, chosen = np.zeros(n + 1), np.full((n, 2), -1)
    alive, onward, ending = np.empty(a), np.empty(a), np.empty(kinds.max() + 1)
    for first in range(n - 1, -1, -1):
        gains[first] = gains[first + 1]
        # The probability that a span begins at `first`, and has reached `last` with each label.
        for label in range(a):
            alive[label] = labels[first, label] if kinds[label] >= 0 else 0
        for join in range(len(joins)):
            alive[joins[join, 1]] -= pairs[first, join]
        last = first
        while last < n and alive.sum() > cut:
            onward[:], ending[:] = 0, 0
            for join in range(len(joins) if last + 1 < n else 0):
                if alive[joins[join, 0]] > 0:
                    moved = alive[joins[join, 0]] * pairs[last + 1, join] / labels[last, joins[join, 0]]
                    onward[joins[join, 1]] += moved
            for label in range(a):
                if kinds[label] >= 0:
                    ending[kinds[label]] += alive[label] - onward[label]
            kind = ending.argmax()
            if ending[kind] - cut + gains[last + 1] > gains[first]:
                gains[first], chosen[first, 0], chosen[first, 1] = ending[kind] - cut + gains[last + 1], kind, last
            alive, onward, last = onward, alive, last + 1
    kind, last = -1, -1  # type: ignore[assignment]
    for position in range(n):
        found[position, 1] = position <= last
        if position > last:
            kind, last = chosen[position, 0], chosen[position, 1]
        found[position, 0] = kind


@kernel("const float64[:, ::1], float64, float64[:, ::1]")
def matching(costs: np.ndarray, temperature: float, shares: np.ndarray) -> None:
    """Each row takes a column of its own, or else the last. Sums over the sets of columns that the rows before took."""
    own = _potentials(costs, temperature)
    rows, columns = len(own), own.shape[1] - 1
    forward, later = np.zeros((rows + 1, 1 << columns)), np.ones(1 << columns)
    forward[0, 0] = 1
    for row in range(rows):
        for used in range(1 << columns):
            forward[row + 1, used] += forward[row, used] * own[row, columns]
            for column in range(columns if forward[row, used] else 0):
                if not used >> column & 1:
                    forward[row + 1, used | 1 << column] += forward[row, used] * own[row, column]
        forward[row + 1] /= forward[row + 1].max()
    for row in range(rows - 1, -1, -1):
        now = later * own[row, columns] * (forward[row] > 0)
        shares[row, columns] = (forward[row] * now).sum()
        for used in range(1 << columns):
            for column in range(columns if forward[row, used] else 0):
                if not used >> column & 1:
                    now[used] += own[row, column] * later[used | 1 << column]
                    shares[row, column] += forward[row, used] * own[row, column] * later[used | 1 << column]
        shares[row] /= shares[row].sum()
        later = now / now.max()
