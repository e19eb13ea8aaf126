"""The default scorer: a mean of ridge models on Nystrom features that are centred within each query.

Ridge needs only sums over the documents. So one pass gives every fold's fit for every penalty, and the last fit too.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._linalg import Symmetric, decompose, multiply
from ...kernels import Gaussian, Laplacian
from ...kernels._features import Nystrom, Shifted
from ...parallel import Rows, run
from ...regressors._ridge._moments import find_moments
from ._queries import Judged

# The numbers of centres to try. Beyond the first, each needs so many documents.
_CENTRES, _ROWS_PER_CENTRE = (300, 500, 1000), 20
# Kernel widths as multiples of the default gamma, widest first, and penalties as multiples of the features' variance.
_WIDTHS = 0.1 * 4.0 ** np.arange(5)
_PENALTIES = 10.0 ** np.arange(-0.5, -7, -0.5)
# Standard errors by which a kernel or a penalty must trail the best, to be left out of the mean.
_CLEARLY = 2.5


class _Trial(NamedTuple):
    #: Of each held-out query, at the best penalty.
    losses: np.ndarray
    #: The position in ``_WIDTHS``.
    width: int
    features: Nystrom
    #: `_sums` of the sample, and what ridge adds to their diagonal.
    sums: np.ndarray
    shift: float
    #: Whether the last centres that were added did not help.
    has_enough: bool = False


def fit_kernels(sample: Judged, others: Iterable[Judged], cv: int, random: np.random.RandomState) -> tuple[list, float]:
    """The features and slopes of each member of the mean, and the least held-out loss. Only ``sample`` tunes them."""
    n, folds = len(sample.grades), sample.folds(cv)
    centres = random.permutation(n)[: max(n // _ROWS_PER_CENTRE, _CENTRES[0])]
    parts = list(map(sample.take, folds))

    def attempt(family: Any, width: int, count: int) -> _Trial:
        gamma = family(normalize="units").fit(sample.X).gamma_ * _WIDTHS[width]
        features = Nystrom.on_rows(family(gamma, normalize="units").fit(sample.X), sample.X, np.sort(centres[:count]))
        scores, sums, shifts = _held_out_scores(features, parts)
        best = min(losses := sample.losses(folds, scores), key=np.mean)
        # A ranking's loss is noisy, so the penalty is the middle of those that do about as well.
        shift = np.exp(np.log(shifts[[not _is_behind(own, best, _CLEARLY) for own in losses]]).mean())
        return _Trial(best, width, features, sums, shift)

    def walked(trial: _Trial, count: int) -> _Trial:
        start = trial.width
        for step in (1, -1):
            while 0 <= trial.width + step < len(_WIDTHS) and (trial.width - start) * step >= 0:
                rival = attempt(type(trial.features.kernel), trial.width + step, count)
                if not _is_behind(trial.losses, rival.losses):
                    break
                trial = rival
        return trial

    def grown(trial: _Trial, count: int) -> _Trial:
        if trial.has_enough:
            return trial
        larger = attempt(type(trial.features.kernel), trial.width, count)
        return walked(larger, count) if _is_behind(trial.losses, larger.losses) else larger._replace(has_enough=True)

    fewest, *more = np.unique(np.minimum(_CENTRES, len(centres)))
    found = [walked(attempt(family, 0, fewest), fewest) for family in (Gaussian, Laplacian)]
    for count in more:
        found = _leaders([grown(trial, count) for trial in found])
    found = _leaders(found)
    for part in others:
        for trial in found:
            np.add(trial.sums, _sums(trial.features, part)[0], out=trial.sums)
    members = [(own.features.without_whitener(), _slopes(own.features, own.sums, [own.shift])) for own in found]
    return members, min(float(trial.losses.mean()) for trial in found)


def _leaders(trials: list[_Trial]) -> list[_Trial]:
    best = min((trial.losses for trial in trials), key=np.mean)
    return [trial for trial in trials if not _is_behind(trial.losses, best, _CLEARLY)]


def _held_out_scores(features: Nystrom, parts: list[Judged]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Each part's scores for each penalty, from a fit to the others. Then the sums of all, and the shifts."""
    found = [_sums(features, part) for part in parts]
    total, weight = np.sum([sums for sums, _ in found], axis=0), sum(part.weights.sum() for part in parts)
    shifts = _PENALTIES * (np.trace(total) or weight)

    def scores(fold: int) -> np.ndarray:
        (sums, centred), share = found[fold], 1 - parts[fold].weights.sum() / weight
        return multiply(centred, _slopes(features, total - sums, share * shifts))

    return run(scores, range(len(parts))), total, shifts


def _sums(features: Nystrom, part: Judged) -> tuple[np.ndarray, np.ndarray]:
    """``F' diag(weights) [F, targets]`` for the centred features ``F``, and those features before whitening."""
    centred = part.queries.centred(features.raw(part.X))
    given = Shifted(centred, centre=False)
    given.whitener = features.whitener
    # Sums that are exact at a usual penalty are near enough, at the weakest, to put documents in order.
    usual = 1e-3 * features.whitened(centred[:256]).var(axis=0).sum()
    moments = find_moments(given, Rows(centred, part.targets, part.weights), usual).about(False, False)
    return np.hstack([moments.gram, moments.cross]) * part.weights.sum(), centred


def _slopes(features: Nystrom, sums: np.ndarray, shifts: Iterable[float]) -> np.ndarray:
    """Those of the raw features, a column for each shift."""
    form, shifts = decompose(Symmetric.stored(sums[:, :-1]), 1), list(shifts)
    cross = form.rotate(sums[:, -1:])
    return features.folded(form.unrotate(np.hstack([form.solve(cross, shift) for shift in shifts])))


def _is_behind(losses: np.ndarray, others: np.ndarray, errors: float = 1.0) -> bool:
    """Whether the losses of the same queries are higher by more than so many standard errors."""
    gaps = losses - others
    return bool(gaps.mean() > errors * gaps.std() / np.sqrt(len(gaps)))
