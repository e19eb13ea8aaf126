"""Slow, obvious versions of the losses that predict a ranking."""

from itertools import combinations, permutations

import numpy as np
from scipy.stats import rankdata


def all_rankings(m):
    return np.array(list(permutations(range(1, m + 1))))


def weighted_losses(loss, Y, weights, Z):
    return weights @ np.array([[loss(y, z) for z in Z] for y in Y])


def _reversed_share(worth, z):
    paid = total = 0.0
    for a, b in combinations(range(len(z)), 2):
        margin = worth(a, b)
        if margin == margin:
            total += abs(margin)
            paid += abs(margin) * (0.5 if z[a] == z[b] else (margin > 0) == (z[a] > z[b]))
    return paid / total if total else 0.0


def kendall(y, z):
    return _reversed_share(lambda a, b: np.sign(y[b] - y[a]), z)


def pairwise(y, z):
    return _reversed_share(lambda a, b: y[a] - y[b], z)


def _mean_over_ranked(cost, y, z):
    first, last = (y, y) if np.isnan(y).any() else (rankdata(y, "min"), rankdata(y, "max"))
    costs = [cost(first[j], last[j], z[j]) for j in np.flatnonzero(~np.isnan(y))]
    return np.mean(costs) if costs else 0.0


def footrule(y, z):
    return _mean_over_ranked(lambda first, last, place: abs((first + last) / 2 - place), y, z)


def spearman(y, z):
    return _mean_over_ranked(lambda first, last, place: ((first + last) / 2 - place) ** 2, y, z)


def hamming(y, z):
    return _mean_over_ranked(lambda first, last, place: not first <= place <= last, y, z)


def _listed(y, z, unrated):
    """The ratings in predicted order."""
    return [y[j] for j in np.argsort(z) if unrated == "irrelevant" or y[j] == y[j]]


def ndcg(y, z, k=None, gain="linear", unrated="irrelevant"):
    gains = [0 if r != r else r if gain == "linear" else 2**r - 1 for r in _listed(y, z, unrated)]

    def dcg(values):
        return sum(value / np.log2(place + 2) for place, value in enumerate(values[:k]))

    ideal = dcg(sorted(gains, reverse=True))
    return 1 - dcg(gains) / ideal if ideal else 0.0


def average_precision(y, z, threshold=0.0, unrated="irrelevant"):
    hits = [r > threshold for r in _listed(y, z, unrated)]
    precisions = [np.mean(hits[: place + 1]) for place, hit in enumerate(hits) if hit]
    return 1 - np.mean(precisions) if precisions else 0.0


def agreement(N, ranks):
    """The sum of the margins ``N[a, b]`` over the pairs in which ``a`` leads."""
    return N[ranks[:, None] < ranks].sum()


def best_agreement(N):
    """The most that any order reaches, by the plain recursion over all subsets."""
    m = len(N)
    members = (np.arange(2**m)[:, None] >> np.arange(m)) & 1
    gains, best = members @ N, np.zeros(2**m)
    for size in range(1, m + 1):
        sets = np.flatnonzero(members.sum(axis=1) == size)
        options = best[sets[:, None] ^ (1 << np.arange(m))] + gains[sets]
        best[sets] = np.where(members[sets], options, -np.inf).max(axis=1)
    return best[-1]


def assert_topk_equals_enumeration(space, Y, weights, Z, risks):
    """The space's risks and 25 best agree with ``risks`` on all rankings ``Z``."""
    column = {tuple(z): j for j, z in enumerate(Z)}
    G = weights @ space.fit_encode(Y)
    np.testing.assert_allclose(space.risk(G, Z), risks, atol=1e-12)
    listed, listed_risks, info = space.topk(G, 25, return_info=True)
    assert info.exact.all()
    assert (listed[:, 0] == space.decode(G)).all()
    np.testing.assert_allclose(listed_risks, np.sort(risks)[:, :25], atol=1e-12)
    for row, outputs, values in zip(risks, listed, listed_risks, strict=True):
        columns = [column[tuple(z)] for z in outputs]
        assert len(set(columns)) == min(25, len(Z))
        np.testing.assert_allclose(row[columns], values, atol=1e-12)
