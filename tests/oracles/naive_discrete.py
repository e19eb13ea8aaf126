"""Slow, obvious losses on discrete outputs, and decoding by enumeration."""

from itertools import combinations, product, zip_longest

import numpy as np
from numpy.testing import assert_allclose


def subsets(labels):
    return [set(chosen) for size in range(len(labels) + 1) for chosen in combinations(labels, size)]


def sequences(labels, lengths):
    return [list(chosen) for length in lengths for chosen in product(labels, repeat=length)]


def f_beta(true, predicted, beta=1.0):
    if not true and not predicted:
        return 0.0
    return 1 - (1 + beta**2) * len(true & predicted) / (beta**2 * len(true) + len(predicted))


def jaccard(true, predicted):
    return 1 - len(true & predicted) / len(true | predicted) if true | predicted else 0.0


def position_costs(true, predicted, tables):
    """``tables[p][t, z]`` for integer labels. A position that one sequence lacks costs the largest entry."""
    pairs = enumerate(zip_longest(true, predicted))
    costs = [tables[p].max() if None in (t, z) else tables[p][t, z] for p, (t, z) in pairs]
    return np.mean(costs) if costs else 0.0


def signed_weights(rng, q, n):
    """Rows whose sums are positive, negative and zero, then one without any weight and a negative one."""
    weights = rng.normal(size=(q, n))
    weights[::3] -= weights[::3].mean(axis=1, keepdims=True)
    weights[1::3] += (1 - weights[1::3].sum(axis=1, keepdims=True)) / n
    weights[-2], weights[-1] = 0.0, -np.abs(weights[-1])
    return weights


def risks(loss, Y, weights, outputs):
    return weights @ np.array([[loss(y, z) for z in outputs] for y in Y], dtype=float)


def assert_equals_enumeration(space, loss, Y, outputs, weights, k=7):
    """The space's loss, risk, decoder and k best agree with ``loss`` on all ``outputs``."""
    table = risks(loss, Y, weights, outputs)
    paired = [outputs[i % len(outputs)] for i in range(0, 7 * len(Y), 7)]
    assert_allclose(space.evaluate(Y, paired), list(map(loss, Y, paired)), atol=1e-12)
    G = weights @ space.fit_encode(Y)
    assert_allclose(space.risk(G, outputs), table, atol=1e-10)
    found, info = space.decode(G, return_info=True)
    assert info.exact.all()
    assert_allclose(risks(loss, Y, weights, found).diagonal(), table.min(axis=1), atol=1e-10)
    best, best_risks, info = space.topk(G, k, return_info=True)
    assert info.exact.all()
    assert_allclose(best_risks, np.sort(table, axis=1)[:, :k], atol=1e-10)
    for row, listed, claimed in zip(weights, best, best_risks, strict=True):
        listed = listed.tolist() if isinstance(listed, np.ndarray) else listed
        assert len({outputs.index(output) for output in listed}) == len(claimed)
        assert_allclose(risks(loss, Y, row, listed), claimed, atol=1e-10)
