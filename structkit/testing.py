"""Checks for losses, regressors and structures that users write."""

import pickle
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

from ._backend._batches import dense, object_array, row_keys, stack
from ._base import Array
from ._data._frames import to_numpy
from .regressors import Smoother, Transformed
from .spaces import Space
from .spaces._continuous._objects import Objects
from .spaces._decode._decoder import Refined
from .structures import Structure
from .structures._checks import require_consistent

__all__ = ["check_loss", "check_regressor", "check_structure"]

_QUERIES = 12
_TOP = 5
_LEFT_OUT = 5


def check_loss(loss: Any, Y: Any, candidates: Any = None, *, rtol: float = 1e-7, random_state: int = 0) -> None:
    """Check that a loss's methods agree with each other, or raise an AssertionError that says where they differ.

    - The loss gives one finite number per row, the same before and after `fit`, and `pairwise` agrees.
    - ``risk(encode(Y), Z)[i, j]`` is the loss of predicting ``Z[j]`` for ``Y[i]``, and `risk` is affine.
    - Under signed weights, no candidate beats an output that `decode` or `kbest` calls exact, and `refine` never
      does worse than its start. The k best are distinct, sorted and have the risks that they claim.
    - Rows are decoded independently, and no method changes its arguments.

    Parameters
    ----------
    loss : Loss, callable or Space
        The loss, or a space that holds it. A bare loss gets its batches from `Objects`.
    Y : outputs
        A few dozen true outputs.
    candidates : outputs, optional
        Possible predictions. List all of a small space to prove a decoder exact on these weights. The decoder's own
        answers are always tried, and by default so is ``Y``, if it holds valid predictions.
    rtol : float, default=1e-7
        The tolerance, relative to the largest loss.
    random_state : int, default=0
        The seed of the weights.

    Examples
    --------
    >>> from structkit.spaces import Multilabel
    >>> from structkit.testing import check_loss
    >>> check_loss(Multilabel("f1"), [[1, 0], [1, 1], [0, 0]], [[0, 0], [0, 1], [1, 0], [1, 1]])
    """
    space = loss._literal_twin() if isinstance(loss, Space) else Objects(loss)
    Y = space.fit(Y).form_.aligned(Y, "Y")
    space.form_ = space.form_._replace(columns=())  # a frame's types would round the decoder's answers
    true = space.check(Y)
    T = _call(space.loss_.encode, true)
    _require(T.ndim == 2 and T.shape[0] == true.shape[0], f"encode must give one row per output; got shape {T.shape}.")
    T = np.asarray(dense(T), dtype=np.float64)
    _require(np.isfinite(T).all(), "encode gives NaN or infinity.")
    _require(not space.loss_.carries_total or (T[:, -1] == 1).all(), "carries_total needs a last column of ones.")

    weights = np.random.default_rng(random_state).normal(size=(_QUERIES, len(T))) / np.sqrt(len(T))
    weights += (1 - weights.sum(axis=1, keepdims=True)) / len(T)
    G = weights @ T
    Z = stack([*_given_candidates(space, Y, candidates), _decode(space, G)[0]])
    table = _check_values(space, true, Z, rtol)
    tolerance = rtol * (np.abs(table).max() or 1.0)
    risk = space.loss_.risk
    _require_close(_call(risk, T, Z), table, tolerance, "risk(encode(Y), Z)", "the loss of predicting Z[j] for Y[i]")
    tolerance *= np.abs(weights).sum(axis=1).max()
    _require_close(risk(G, Z), weights @ table, tolerance, "risk(weights @ encode(Y), Z)", "the weighted loss")
    _require_close(space.loss_.scorer(Z)(G), weights @ table, tolerance, "scorer(Z)(G)", "risk(G, Z)")

    Z = Z[np.flatnonzero(space.decoder_.admits(Z))]
    for total in (1.0, 0.3, 2.5):
        _check_decoder(space, total * G, Z, tolerance * total)
    _check_top(space, G, Z, tolerance)


def _given_candidates(space: Space, Y: Any, candidates: Any) -> list[Array]:
    if candidates is not None:
        return [space.check_candidates(space.form_.aligned(candidates, "candidates"))]
    try:
        Z = space.check_candidates(Y)
    except ValueError:  # Ratings and partial rankings are no predictions.
        return []
    return [Z[np.flatnonzero(space.decoder_.admits(Z))]]


def _decode(space: Space, G: np.ndarray) -> tuple[Array, np.ndarray]:
    outputs, info = _call(space.decode, G, return_info=True)
    _require(len(info.exact) == len(G), f"decode gives {len(info.exact)} outputs for {len(G)} queries.")
    try:
        return space.check_candidates(outputs, "its result"), info.exact
    except ValueError as error:
        raise AssertionError(f"decode gives an invalid output: {error}") from error


def _check_values(space: Space, true: Array, Z: Array, rtol: float) -> np.ndarray:
    """The loss of each pair, shape (n, c), once the ways to compute it agree."""
    shape = true.shape[0], Z.shape[0]
    rows, columns = np.indices(shape).reshape(2, -1)
    values = np.asarray(_call(space.loss_, true[rows], Z[columns]), dtype=np.float64)
    _require(values.shape == rows.shape, f"The loss must give one number per row; got shape {values.shape}.")
    _require(np.isfinite(values).all(), "The loss gives NaN or infinity.")
    table, tolerance = values.reshape(shape), rtol * (np.abs(values).max() or 1.0)
    again = np.asarray(space.make_loss()(true[rows[::-1]], Z[columns[::-1]]))[::-1].reshape(shape)
    _require_close(again, table, tolerance, "The loss without a fit, on rows in reverse order,", "the fitted loss")
    _require_close(_call(space.loss_.pairwise, true, Z), table, tolerance, "pairwise(Y, Z)", "the loss")
    return table


def _check_decoder(space: Space, G: np.ndarray, Z: Array, tolerance: float) -> None:
    loss = space.loss_
    outputs, exact = _decode(space, G)
    found = loss.risk(G, outputs).diagonal()
    best = np.where(exact, loss.risk(G, Z).min(axis=1), np.inf)
    query = np.argmax(found - best)
    _require(
        found[query] <= best[query] + tolerance,
        f"decode is not exact under signed weights: its output has risk {found[query]:.8g}, and a candidate has "
        f"{best[query]:.8g}. Correct it, or return Decoded(outputs, exact=False).",
    )
    if isinstance(space.decoder_, Refined):
        start = space.decoder_.alternatives.best(G)[1][:, 0]
        _require(np.all(found <= start + tolerance), "refine gives an output that is worse than its start.")
    alone = loss.risk(G, stack([_decode(space, row)[0] for row in G[:, None]])).diagonal()
    _require_close(alone, found, tolerance, "The risk of a query decoded alone", "that in a batch")


def _check_top(space: Space, G: np.ndarray, Z: Array, tolerance: float) -> None:
    listed, risks, info = _call(space.topk, G, _TOP, return_info=True)
    Z = Z[list({key: position for position, key in enumerate(row_keys(Z))}.values())]
    rivals = np.sort(space.loss_.risk(G, Z), axis=1)[:, :_TOP]
    _require(np.all(np.diff(risks) >= -tolerance), "The k best are not sorted by risk.")
    for estimate, outputs, claimed, rival, exact in zip(G[:, None], listed, risks, rivals, info.exact, strict=True):
        batch = space.check_candidates(outputs, "the k best")
        _require(len(set(row_keys(batch))) == len(claimed), "The k best are not distinct.")
        _require_close(claimed, space.loss_.risk(estimate, batch)[0], tolerance, "The risk from kbest", "risk(G, Z)")
        complete = len(claimed) >= len(rival) and np.all(claimed[: len(rival)] <= rival + tolerance)
        _require(complete or not exact, "kbest is not exact: it leaves out a candidate that belongs among the k best.")


def check_regressor(regressor: Any, X: Any = None, *, rtol: float = 1e-6, random_state: int = 0) -> None:
    """Check that a regressor suits `StructuredPredictor`, or raise an AssertionError that says why not.

    - It passes scikit-learn's checks of the estimator interface. They use tables of numbers, and so run only
      without ``X``.
    - It estimates several targets at once, as finite numbers of shape (q, r), and changes no argument.
    - A query's estimate depends neither on the other queries nor on an earlier fit, and survives pickling.
    - For a `Smoother` with shared weights, ``weights(X) @ T`` is the estimate, and ``T`` may be sparse.
    - If it claims exact leave-one-out, each estimate equals that of a refit without the row, at the same
      ``n * reg``. Dropping a row may move a setting, such as a kernel's width, so an estimate also passes if a
      refit that has it as the row's target gives it back.

    Parameters
    ----------
    regressor : estimator
        It is not changed. A ``random_state`` of None is seeded.
    X : samples, optional
        A few dozen inputs, or their square matrix for a precomputed kernel. The last quarter are the queries. By
        default 40 rows of 4 normal features. The targets are drawn at random.
    rtol : float, default=1e-6
        The tolerance, relative to the largest target. An iterative solver needs more.
    random_state : int, default=0
        The seed of the data.

    Examples
    --------
    >>> from structkit.regressors import Neighbors
    >>> from structkit.testing import check_regressor
    >>> check_regressor(Neighbors(3))
    """
    model, random = clone(regressor), np.random.default_rng(random_state)
    unseeded = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
    model.set_params(**dict.fromkeys(unseeded, random_state))
    if X is None:
        X, excused = random.normal(size=(40, 4)), {}
        if get_tags(model).input_tags.pairwise:
            X, excused = np.exp(X @ X.T / 8), {"check_positive_only_tag_during_fit": "its matrix is indefinite"}
        check_estimator(model, legacy=False, expected_failed_checks=excused)
    X = _indexable(X)
    if X.shape[0] < 8:
        raise ValueError(f"X has {X.shape[0]} rows. Give at least 8.")
    rows, queried = np.split(np.arange(X.shape[0]), [3 * X.shape[0] // 4])
    train, queries = _split(model, X, rows, queried)
    T = random.normal(size=(len(rows), 3))
    tolerance = rtol * np.abs(T).max()

    fitted = clone(model)
    _require(_call(fitted.fit, train, T) is fitted, "fit must return the regressor itself.")
    G, shape = np.asarray(_call(fitted.predict, queries)), (len(queried), T.shape[1])
    _require(G.shape == shape, f"predict has shape {G.shape}, not {shape}. Give one column per target.")
    _require(np.isfinite(G).all(), "predict gives NaN or infinity.")

    def require_same(found: Any, name: str) -> None:
        _require_close(found, G, tolerance, name, "the estimate")

    require_same(np.vstack([fitted.predict(queries[[j]]) for j in range(len(G))]), "A query predicted alone")
    require_same(clone(model).fit(train, T[::-1, :2]).fit(train, T).predict(queries), "The result of a second fit")
    require_same(pickle.loads(pickle.dumps(fitted)).predict(queries), "The result after pickling")
    if isinstance(model, Smoother) and model.shares_weights:
        require_same(fitted.weights(queries) @ T, "weights(X) @ T")
        require_same(clone(model).fit(train, sparse.csr_array(T)).predict(queries), "The result for sparse targets")
    if isinstance(model, Smoother) and model.has_leave_one_out:
        _check_leave_one_out(fitted, train, T, tolerance)


def _indexable(X: Any) -> Array:
    if sparse.issparse(X):
        return sparse.csr_array(X)
    with suppress(ValueError):  # ragged samples
        if (table := to_numpy(X)).dtype.kind in "biuf" or hasattr(X, "shape"):
            return table
    return object_array(X)


def _split(model: Any, X: Array, rows: np.ndarray, queried: np.ndarray) -> tuple[Array, Array]:
    X = X[:, rows] if get_tags(model).input_tags.pairwise else X
    return X[rows], X[queried]


def _check_leave_one_out(fitted: Smoother, X: Array, T: np.ndarray, tolerance: float) -> None:
    while isinstance(fitted, Transformed):  # whose transformer stays as it is on all rows
        fitted, X = fitted.regressor_, _indexable(fitted.transformer_.transform(X))
    name, n = fitted.path_parameter, len(T)
    value = None if name is None else getattr(fitted, f"{name}_", getattr(fitted, name))
    left_out = np.arange(n)[:: max(1, n // _LEFT_OUT)]
    found = _call(fitted.leave_one_out, X, T, left_out)(value)
    shape = len(left_out), T.shape[1]
    _require(np.shape(found) == shape, f"leave_one_out has shape {np.shape(found)}, not {shape}.")

    def refit(rows: np.ndarray, targets: np.ndarray, row: int) -> np.ndarray:
        model = clone(fitted)
        if name is not None:
            model.set_params(**{name: value * n / len(rows) if name == "reg" and value else value})
        train, query = _split(model, X, rows, np.array([row]))
        return model.fit(train, targets[rows]).predict(query)[0]

    for row, estimate in zip(left_out, found, strict=True):
        others = np.arange(n) != row
        # A row whose target is its own leave-one-out estimate pulls the fit nowhere. The step from any other
        # target shows how far the estimate is from that point, even where the fit nearly interpolates.
        here, beside = (
            refit(np.arange(n), np.where(others[:, None], T, target), row) - target
            for target in (estimate, estimate + 1)
        )
        if not np.all(np.abs(here) < tolerance * np.abs(here - beside) - 1e-14):
            without = refit(np.flatnonzero(others), T, row)
            _require_close(estimate, without, tolerance, f"Leave-one-out for row {row}", "a refit without it")


def check_structure(structure: Structure, X: Any, Y: Any, *, random_state: int = 0) -> None:
    """Check that a structure's methods agree with each other, or raise an AssertionError that says where they differ.

    - `output` undoes `encode`, and an output has no loss against itself.
    - Under random signed costs, no output that `best` ever gives, and none of ``Y``, beats one that it calls exact.
    - The k best are distinct, sorted, and have the costs that they claim.
    - A structure's own `marginals` are within 0.1 of enumeration, on examples that have up to 64 outputs.

    Parameters
    ----------
    structure : structkit.structures.Structure
    X, Y : inputs and outputs
        A few small examples.
    random_state : int, default=0
        The seed of the costs.

    Examples
    --------
    >>> from structkit.structures import Tree
    >>> check_structure(Tree(), [[{"word": "a"}, {"word": "b"}, {"word": "c"}]], [[2, 0, 2]])
    """
    require_consistent(clone(structure), X, Y, np.random.default_rng(random_state), _require)


def _call(function: Any, *arguments: Any, **options: Any) -> Any:
    """Call a function, and require that it leaves its batches as they were."""
    batches = [argument for argument in arguments if hasattr(argument, "shape")]
    before = list(map(row_keys, batches))
    result = function(*arguments, **options)
    name = getattr(function, "__name__", "The loss")
    _require(list(map(row_keys, batches)) == before, f"{name} changes its arguments. Work on a copy.")
    return result


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _require_close(found: Any, expected: np.ndarray, tolerance: float, name: str, expected_name: str) -> None:
    _require(np.shape(found) == expected.shape, f"{name} has shape {np.shape(found)}, not {expected.shape}.")
    errors = np.abs(found - expected)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    _require(
        errors[worst] <= tolerance,
        f"{name} is {found[worst]:.8g} at {list(map(int, worst))}, but {expected_name} is {expected[worst]:.8g}.",
    )
