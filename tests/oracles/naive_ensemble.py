"""Slow, obvious twins of the ensembles, and problems to try them on."""

import itertools

import numpy as np
from scipy.special import softmax


def random_experts(n, p, length, seed=0, n_labels=3):
    """Experts with a random accuracy at each position."""
    random = np.random.default_rng(seed)
    Y = random.integers(n_labels, size=(n, length))
    right = random.random((n, p, length)) < random.uniform(0.2, 0.8, (p, length))
    return np.where(right, Y[:, None], random.integers(n_labels, size=right.shape)), Y


def cut_ragged(P, Y, lengths):
    rows = list(zip(P, Y, lengths, strict=True))
    return [experts[:, :k].tolist() for experts, _, k in rows], [true[:k].tolist() for _, true, k in rows]


def mistakes(P, Y):
    """0/1 losses, (n, l, p)."""
    return (Y[:, None] != P).transpose(0, 2, 1).astype(float)


def vote(P, weights, abstain=None):
    def winner(labels, shares):
        pooled = {}
        for label, share in zip(labels, shares, strict=True):
            if label != abstain:
                pooled[label] = pooled.get(label, 0) + share
        return max(pooled, key=pooled.get, default=abstain)

    return [[winner(labels, weights[k]) for k, labels in enumerate(zip(*experts, strict=True))] for experts in P]


def hedge(losses, beta=None):
    """The weights of each round and the losses charged, (T, l, p), for losses with NaN where an expert sleeps."""
    total, weights, charged = np.zeros(losses.shape[1:]), [], []
    for t, current in enumerate(losses.copy(), 1):
        eta = np.sqrt(np.log(losses.shape[2]) / t) if beta is None else -np.log(beta)
        weights.append(softmax(-eta * total, axis=1))
        for row, before in zip(current, total, strict=True):
            awake = ~np.isnan(row)
            row[~awake] = softmax(-eta * before[awake]) @ row[awake] if awake.any() else 1
        charged.append(current)
        total = total + current
    return np.array(weights), np.array(charged)


def hedge_on_paths(losses, paths, rate):
    """Each round's weights on enumerated paths, turned into the chance of each expert at each position."""
    positions = np.arange(losses.shape[1])
    total, marginals = np.zeros(len(paths)), np.zeros(losses.shape)
    for t, current in enumerate(losses):
        for path, weight in zip(paths, softmax(-rate(t + 1) * total), strict=True):
            marginals[t, positions, path] += weight
        total += current[positions, paths].sum(axis=1)
    return marginals, total


def all_paths(p, length):
    return np.array(list(itertools.product(range(p), repeat=length)))


def round_losses(weights, losses):
    return (weights * losses).sum(axis=2).mean(axis=1)


def best_suffix(weights, losses, starts=None, delta=0.05):
    paid = round_losses(weights, losses)
    starts = range(len(paid)) if starts is None else starts
    return min(starts, key=lambda t: paid[t:].mean() + np.sqrt(np.log(1 / delta) / len(paid[t:])))


def best_round(weights, losses, delta=0.05):
    T = len(losses)
    penalty = np.log(T * (T + 1) / delta) / 2
    return min(
        range(T - 1), key=lambda t: round_losses(weights[t], losses[t + 1 :]).mean() + np.sqrt(penalty / (T - t - 1))
    )


def boost(losses, n_rounds, masses, tol=1e-3):
    """ESPBoost that tries every path in each round. Returns the weights (l, p) and the normalisers."""
    _, length, p = losses.shape
    masses, weights, normalizers, positions = masses / masses.sum(), np.zeros((length, p)), [], np.arange(length)
    for _ in range(n_rounds):
        error, path = min(((masses * losses[:, positions, path]).sum(), tuple(path)) for path in all_paths(p, length))
        if error >= 0.5 - tol:
            break
        step = np.log((1 - error) / error) / 2
        weights[positions, path] += step
        masses = masses * np.exp(step * (2 * losses[:, positions, path] - 1))
        normalizers.append(masses.sum())
        masses = masses / masses.sum()
    return weights, normalizers
