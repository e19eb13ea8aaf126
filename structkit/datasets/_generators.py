"""Seeded problems: outputs that are a noisy, nonlinear function of the inputs, and artificial experts."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from .._backend._batches import object_array
from .._base import Array, check_choice, check_count, check_number

_LATENT_DIMENSIONS = 4
_WAVES = 64
_LETTERS, _LENGTH, _EXPERTS = 26, 10, 5


def _inputs_and_scores(
    n_samples: int, n_features: int, n_scores: int, noise: float, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs near a low-dimensional subspace, and sums of random waves on it, with a variance near 1 plus noise.

    The low dimension keeps the function learnable from hundreds of rows, however many features there are.
    """
    n_samples, n_features = check_count(n_samples, "n_samples"), check_count(n_features, "n_features")
    noise = check_number(noise, "noise")
    dimensions = min(n_features, _LATENT_DIMENSIONS)
    basis = np.linalg.qr(random.standard_normal((n_features, dimensions)))[0].T * np.sqrt(n_features / dimensions)
    frequencies = random.standard_normal((dimensions, _WAVES)) * 1.4 / np.sqrt(dimensions)
    phases = random.uniform(0, 2 * np.pi, _WAVES)
    amplitudes = random.standard_normal((_WAVES, n_scores))
    # The mean and covariance of the waves under a standard normal input, to standardise each score.
    damping = np.exp(-0.5 * (frequencies**2).sum(axis=0))
    products = frequencies.T @ frequencies
    covariance = np.outer(damping, damping) * (
        np.expm1(-products) * np.cos(phases[:, None] + phases) + np.expm1(products) * np.cos(phases[:, None] - phases)
    )
    amplitudes /= np.sqrt(0.5 * (amplitudes * (covariance @ amplitudes)).sum(axis=0))

    latent = random.standard_normal((n_samples, dimensions))
    X = latent @ basis + 0.1 * random.standard_normal((n_samples, n_features))
    scores = (np.cos(latent @ frequencies + phases) - damping * np.cos(phases)) @ amplitudes
    return X, scores + noise * random.standard_normal(scores.shape)


def make_multilabel(
    n_samples: int = 200,
    n_features: int = 10,
    n_labels: int = 8,
    *,
    density: float = 0.3,
    noise: float = 0.3,
    random_state: Any = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Label sets: each label is on where its own nonlinear score is high.

    Parameters
    ----------
    n_samples, n_features, n_labels : int
        The sizes n, d and m.
    density : float, default 0.3
        The share of labels that are on.
    noise : float, default 0.3
        The deviation of the noise on scores of unit variance.
    random_state : int, RandomState or None, default 0

    Returns
    -------
    X : ndarray (n, d)
    Y : ndarray (n, m) of 0 and 1

    Examples
    --------
    >>> X, Y = make_multilabel(100, 5, 4, density=0.25)
    >>> X.shape, Y.shape, int(Y.sum())
    ((100, 5), (100, 4), 100)
    """
    density = check_number(density, "density", high=1, strict=True)
    random = check_random_state(random_state)
    X, scores = _inputs_and_scores(n_samples, n_features, check_count(n_labels, "n_labels"), noise, random)
    return X, (scores >= np.quantile(scores, 1 - density)).astype(np.int64)


def make_rankings(
    n_samples: int = 200, n_features: int = 10, n_items: int = 6, *, noise: float = 0.3, random_state: Any = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Rankings: items sorted by their nonlinear scores. The other parameters are those of `make_multilabel`.

    Returns
    -------
    X : ndarray (n, d)
    Y : ndarray (n, n_items)
        The rank of each item, from 1 for the best.

    Examples
    --------
    >>> X, Y = make_rankings(100, 5, 4)
    >>> sorted(Y[0].tolist())
    [1, 2, 3, 4]
    """
    random = check_random_state(random_state)
    X, scores = _inputs_and_scores(n_samples, n_features, check_count(n_items, "n_items"), noise, random)
    return X, np.argsort(np.argsort(-scores, axis=1), axis=1) + 1


def make_ratings(
    n_samples: int = 200,
    n_features: int = 10,
    n_items: int = 20,
    *,
    density: float = 0.5,
    noise: float = 0.3,
    sparse_output: bool = False,
    random_state: Any = 0,
) -> tuple[np.ndarray, Array]:
    """Ratings from 1 to 5, each given with probability ``density``. Other parameters as in `make_multilabel`.

    Returns
    -------
    X : ndarray (n, d)
    Y : ndarray (n, n_items)
        NaN is unrated. With ``sparse_output``, a CSR array in which an absent entry is.

    Examples
    --------
    >>> X, Y = make_ratings(100, 5, 8)
    >>> Y.shape, float(np.nanmin(Y)), float(np.nanmax(Y))
    ((100, 8), 1.0, 5.0)
    """
    density = check_number(density, "density", high=1, strict=True)
    random = check_random_state(random_state)
    X, scores = _inputs_and_scores(n_samples, n_features, check_count(n_items, "n_items"), noise, random)
    ratings = np.clip(np.rint(3 + 1.2 * scores), 1, 5)
    rated = random.uniform(size=ratings.shape) < density
    return X, sparse.csr_array(ratings * rated) if sparse_output else np.where(rated, ratings, np.nan)


def make_sequences(
    n_samples: int = 200,
    n_features: int = 10,
    length: int = 6,
    n_labels: int = 4,
    *,
    min_length: int | None = None,
    noise: float = 0.3,
    random_state: Any = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Label sequences, one per input: each position takes the label of highest nonlinear score.

    With ``min_length``, one more score sets each sequence's length, from that to ``length``. The other parameters
    are those of `make_multilabel`.

    Returns
    -------
    X : ndarray (n, d)
    Y : ndarray (n, length) of labels from 0
        With ``min_length``, an object array of n lists.

    Examples
    --------
    >>> X, Y = make_sequences(100, 5, length=4, min_length=2)
    >>> sorted({len(sequence) for sequence in Y})
    [2, 3, 4]
    """
    length, n_labels = check_count(length, "length"), check_count(n_labels, "n_labels")
    if min_length is not None and check_count(min_length, "min_length") > length:
        raise ValueError(f"min_length must be at most length, {length}; got {min_length}.")
    random = check_random_state(random_state)
    X, scores = _inputs_and_scores(n_samples, n_features, length * n_labels + 1, noise, random)
    Y = scores[:, 1:].reshape(-1, length, n_labels).argmax(axis=2)
    if min_length is None:
        return X, Y
    cuts = np.quantile(scores[:, 0], np.linspace(0, 1, length - min_length + 2)[1:-1])
    lengths = min_length + np.searchsorted(cuts, scores[:, 0])
    return X, object_array(labels[:stop] for labels, stop in zip(Y.tolist(), lengths, strict=True))


def make_ads(
    number: int = 1, n_samples: int = 200, *, as_stated: bool = False, random_state: Any = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Strings of 10 letters from a random Markov chain, and the guesses of 5 experts: ADS1, ADS2 or ADS3.

    A wrong letter is next to the right one in the alphabet, taken as a ring.

    1. Expert j is right with probability 0.98 at positions 2j and 2j + 1, and 0.3 elsewhere.
    2. Each expert is wrong at 4 random positions of each string.
    3. Expert j is always right on the j-th fifth of the alphabet, and with probability 0.6 on other letters. The
       experts that are wrong all give the same letter.

    Parameters
    ----------
    number : {1, 2, 3}, default 1
    n_samples : int, default 200
    as_stated : bool, default False
        The settings above are inferred from the paper's results, which its text cannot give. This takes the text's
        instead: 0.97 and 0.5 in ADS1; 0.7, and wrong letters chosen independently, in ADS3. ADS2 is as stated anyway.
    random_state : int, RandomState or None, default 0

    Returns
    -------
    P : ndarray (n, 5, 10) of letters
    Y : ndarray (n, 10) of letters

    References
    ----------
    Cortes, Kuznetsov and Mohri, "Ensemble methods for structured prediction", ICML 2014.

    Examples
    --------
    >>> P, Y = make_ads(2, 100)
    >>> P.shape, float((P != Y[:, None]).mean())
    ((100, 5, 10), 0.4)
    """
    check_choice(number, "number", (1, 2, 3))
    n, random = check_count(n_samples, "n_samples"), check_random_state(random_state)
    thresholds = np.cumsum(random.dirichlet(np.ones(_LETTERS), _LETTERS), axis=1)[:, :-1]
    Y = np.empty((n, _LENGTH), dtype=np.int64)
    Y[:, 0] = random.randint(_LETTERS, size=n)
    for position in range(1, _LENGTH):
        Y[:, position] = (thresholds[Y[:, position - 1]] < random.uniform(size=(n, 1))).sum(axis=1)

    experts, luck = np.arange(_EXPERTS)[:, None], random.uniform(size=(n, _EXPERTS, _LENGTH))
    if number == 1:
        wrong = luck >= np.where(np.arange(_LENGTH) // 2 == experts, *((0.97, 0.5) if as_stated else (0.98, 0.3)))
    elif number == 2:
        wrong = luck.argsort(axis=2) < 4
    else:
        wrong = (Y[:, None] * _EXPERTS // _LETTERS != experts) & (luck >= (0.7 if as_stated else 0.6))
    steps = random.choice([-1, 1], (n, 1 if number == 3 and not as_stated else _EXPERTS, _LENGTH))
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    return letters[(Y[:, None] + wrong * steps) % _LETTERS], letters[Y]
