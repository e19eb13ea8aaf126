"""Every space against every regressor: a pair works, or is refused with a remedy."""

import re
from itertools import combinations

import model_zoo as zoo
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from structkit import IncompatibleError, StructuredPredictor, regressors, spaces
from structkit._backend._batches import take_rows

REGRESSORS = dict(zoo.regressors(), default=None, foreign=Ridge(0.1), foreign_single_output=SVR(C=10, epsilon=0.01))
# Only a smoother with shared weights can serve a loss that has no finite encoding.
MAY_REFUSE = {"low_rank", "conditional", "separable", "sparse_ridge", "foreign", "foreign_single_output"}
# These also need an encoding of one particular width.
NEED_A_WIDTH = {"fixed", "curl_free", "divergence_free"}


@pytest.mark.parametrize(("space", "outputs"), zoo.every_space())
def test_a_pair_beats_the_best_constant_or_names_a_remedy(rng, space, outputs):
    # Each of three clusters of inputs has its own output.
    cluster = np.arange(27) % 3
    X = np.array([[2, 0], [-1, 2], [-1, -2]])[cluster] + rng.normal(size=(27, 2)) / 10
    Y = take_rows(outputs, most_unlike(space, outputs)[cluster])
    seen, new = (take_rows(Y, rows) for rows in np.split(np.arange(27), [24]))
    constant = space.evaluate(new, space.aggregate(seen, np.full((3, 24), 1 / 24))).mean()
    faults = {}
    for name, regressor in REGRESSORS.items():
        try:
            model = StructuredPredictor(space, regressor).fit(X[:24], seen)
        except IncompatibleError as error:
            if name not in MAY_REFUSE | NEED_A_WIDTH or not re.search(r"\b(use|give) ", str(error), re.I):
                faults[name] = error
            continue
        predicted = model.predict(X[24:])
        model.space_.check_candidates(predicted)
        if not (loss := space.evaluate(new, predicted).mean()) < constant:
            faults[name] = f"loses {loss}, and a constant {constant}"
    assert faults == {}


def most_unlike(space, outputs):
    """Three rows for which a constant answer does worst, compared with answering each with its own best output."""
    best = space.aggregate(outputs, np.eye(zoo.N))
    true, given = np.divmod(np.arange(zoo.N**2), zoo.N)
    losses = space.evaluate(take_rows(outputs, true), take_rows(best, given)).reshape(zoo.N, zoo.N)
    regrets, triples = losses - losses.diagonal()[:, None], np.array(list(combinations(range(zoo.N), 3)))
    return triples[regrets[triples].sum(axis=1).min(axis=1).argmax()]


def test_every_public_space_loss_and_regressor_takes_part():
    def classes(models):
        parts = [part for model in models for part in (model, *model.get_params().values())]
        return {type(part) for part in parts}

    listed = [case.values[0] for case in zoo.every_space()]
    seen = classes(listed) | classes(space.make_loss() for space in listed) | classes(dict(zoo.regressors()).values())
    bases = (spaces.Space, spaces.Loss, regressors.Regressor, regressors.Smoother)
    public = [getattr(module, name) for module in (spaces, regressors) for name in module.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, bases)} - set(bases)
    assert kinds - seen == {regressors.Transformed}  # which holds another library's transformer, and is not saved
    for kind in kinds:
        used = {type(space.make_loss()) for space in listed if type(space) is kind}
        assert {type(kind(name).make_loss()) for name in getattr(kind, "named_losses", ())} <= used
