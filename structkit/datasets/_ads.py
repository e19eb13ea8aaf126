"""The artificial experts of Cortes, Kuznetsov and Mohri."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._base import check_choice, check_count

_LETTERS, _LENGTH, _EXPERTS = 26, 10, 5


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
