"""The case that most jobs are: fit a model, predict, and score."""

from functools import partial

from sklearn.base import clone

from structkit import StructuredPredictor
from structkit.spaces import Reals

from .data import regression
from .job import Case


def fit_and_predict(model, X, Y, Q):
    return clone(model).fit(X, Y).predict(Q)


def race(model, peers, X, Y, Q, truth):
    """Our model against the estimators that ``peers()`` gives by name, under the loss of our model's space."""

    def peer_calls():
        return {name: partial(fit_and_predict, peer, X, Y, Q) for name, peer in peers().items()}

    return Case(partial(fit_and_predict, model, X, Y, Q), peer_calls, lambda Z: model.space.evaluate(truth, Z).mean())


def regressor_race(regressor, peers, n, d, r, q, storage="float64"):
    """A regressor against a dict of others, on ``r`` real targets and ``q`` queries."""
    return race(StructuredPredictor(Reals(), regressor), lambda: peers, *regression(n, d, r, q, storage))
