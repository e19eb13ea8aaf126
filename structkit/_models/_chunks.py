"""Adding a chunk of rows to a fitted pair. The encoding grows if the chunk needs columns that it lacks."""

from copy import copy, deepcopy
from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from .._backend._batches import take_rows, weighted_stand_ins, with_column
from .._base import Array, IncompatibleError, TooLargeError
from .._data._frames import frame_library
from .._data._inputs import check_weights
from .._data._settings import describe_settings
from .._data._validation import count_rows
from .._saving import KEEP_TRAINING
from ..parallel import Shards, joined
from ..regressors import MAY_CHANGE, KernelRidge, Regressor, default_for_chunks
from ..spaces import Space
from ._calibration import refuse_chunks
from ._pair import Pair
from ._pairing import Encoding, aligned_outputs, default_kernel, encoded, fit_targets, shares_weights
from ._witnesses import are_equal, recoding, shard_witnesses, stream_witnesses


def with_chunk(pair: Pair, X: Any, y: Any, sample_weight: Any) -> Pair:
    """The pair that has also seen these rows. Its regressor, from `continued`, is used up."""
    Y = aligned_outputs(pair.space, X, y)
    if isinstance(Y, Shards):
        few = shard_witnesses(pair.space, Y, not shares_weights(pair.regressor))
        seen, weights = Y[:] if few is None else few, None
    else:
        seen, weights = Y, None if sample_weight is None else check_weights(sample_weight, X, count_rows(X, y)).values
    try:
        grown, lacks_columns = _grown(pair, seen, weights)
    except TooLargeError:
        raise
    except (ValueError, TypeError):
        if pair.space.decoder_.learns_from_others and pair.space._training.were_predictions is not None:
            raise  # without the earlier outputs, it would pass over any new item
        # A space that cannot be fitted again stays as it is. If the chunk is at fault, `encoded` then says where.
        grown, lacks_columns = None, False
    if grown is None and lacks_columns:
        raise IncompatibleError(
            f"This chunk needs columns that the earlier ones gave {pair.space!r} no reason for, and what "
            f"{type(pair.regressor).__name__} has learnt cannot be carried over to them. Use fit, declare the space's "
            "labels, or start with a chunk that has every label or item."
        )
    space, regressor, adds_total = (grown or pair)[:3]
    try:
        if weights is not None and not weights.all():  # an output of weight 0 may have no column
            Y = take_rows(space.by_rows(Y), weighted_stand_ins(weights))
        T = encoded(space, Y, adds_total)
    except ValueError as error:
        if space._training.were_predictions is None:
            raise
        raise IncompatibleError(f"{error} A new label or item needs the earlier outputs. {KEEP_TRAINING}") from None
    return Pair(space, fit_targets(regressor, X, T, sample_weight, chunked=True), adds_total)


def _grown(pair: Pair, Y: Any, weights: Array) -> tuple[Pair | None, bool]:
    """The pair with its space fitted to earlier outputs and ``Y`` together, if it can be; and whether that is wider.

    Ridge is linear in its targets, so it follows an affine map from the old columns to the new as if it had been
    given those from the start.
    """
    earlier = stream_witnesses(pair.space, Y)
    Y = Y if frame_library(earlier) else pair.space.form_.aligned(Y, "Y")  # frames are joined by name
    old = encoded(pair.space, earlier, pair.adds_total)
    weights = None if weights is None else np.concatenate([np.ones(old.shape[0]), weights])
    encoding = Encoding(pair.space, pair.regressor, joined([earlier, Y]), weights)
    grown, new = Pair(encoding.space, pair.regressor, encoding.adds_total), encoding.T[: old.shape[0]]
    if are_equal(old, new):
        return grown, False
    is_wider, can_follow = new.shape[1] > old.shape[1], hasattr(pair.regressor, "recoded")
    A = recoding(old, new) if can_follow and encoding.space.loss_.anchored == pair.space.loss_.anchored else None
    # An encoding that is learnt, such as completed ratings, maps only roughly. It changes only to take in more.
    if A is None or not (is_wider or are_equal(new, with_column(old, 1.0) @ A)):
        return None, is_wider
    return grown._replace(regressor=pair.regressor.recoded(A)), is_wider


def continued(space: Space, regressor: Any, pair: Pair) -> Pair:
    """The pair with a copy of its regressor, ready for a chunk. Refuses a change of parameters it cannot follow."""
    refuse_chunks(pair.space, regressor)
    fitted, is_ours = pair.regressor, isinstance(pair.regressor, Regressor)
    is_wrapped = type(fitted) is MultiOutputRegressor and type(regressor) is not MultiOutputRegressor
    # Labels that are not declared may have come from ``classes``.
    comparisons = [(space, pair.space, ("labels",) * (getattr(space, "labels", None) is None))]
    # Setting ``regressor__reg`` turns None into a KernelRidge, though the default for chunks is another.
    if regressor is not None:
        defaults = (describe_settings(KernelRidge(kernel), *MAY_CHANGE) for kernel in (None, default_kernel()))
        is_default = describe_settings(regressor, *MAY_CHANGE) in defaults
        wanted = default_for_chunks() if is_default else regressor
        free = (*MAY_CHANGE * is_ours, *("kernel",) * is_default)
        comparisons.append((wanted, fitted.estimator if is_wrapped else fitted, free))
    for given, used, free in comparisons:
        if describe_settings(given, *free) != describe_settings(used, *free):
            raise IncompatibleError(
                f"The model was fitted with {used!r}, so a further chunk cannot use {given!r}. Call fit, or start a "
                "new model."
            )
    if not is_ours:
        return pair._replace(regressor=deepcopy(fitted))  # which learns in place
    changes = {name: getattr(regressor, name) for name in MAY_CHANGE if regressor is not None}
    return pair._replace(regressor=copy(fitted).set_params(**changes))
