"""How the objects of an older file become those of this release.

A file that a release wrote must open in every later one. A new class, parameter, cache or field with a default needs
no step. When a saved field changes in name or in meaning, add one to `FORMAT`, and the step to the new format.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data._form import Column, Form
from .._models._pair import Pair
from .._models.parts._regressed import Regressed
from ..structures import Chain
from ..structures._features import Features

#: The format that `save` writes.
FORMAT = 2


@dataclass
class Record:
    """A saved object before it is built. Its parts have been migrated and built already.

    A step changes either attribute in place. For a class that is gone, it sets ``name`` to None: the object's
    owner then finds the dict of its fields in its place. Fields that the class no longer declares are dropped.
    """

    name: str | None
    fields: dict[str, Any]


# Format 1 held every attribute of every object. These classes were caches, or are now part of their owner's fields.
_GONE = {f"spaces.{name}" for name in ("CandidateSearch", "FrameForm", "Knots", "Panel", "Preimages", "Transport")}
# Each old field, with the field that replaces it and its new value.
_REPLACED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "_allowed": ("allowed_", lambda search: search["candidates"]),
    "_part_frames": ("_part_forms", lambda frames: [_form(frame) or Form() for frame in frames]),
    **dict.fromkeys(("_wants_coordinates", "_needs_coordinates", "needs_coordinates", "_explicit"), ("explicit", bool)),
    **dict.fromkeys(("_keeps_norm", "_entropy_scale"), ("explicit", lambda kept: not kept)),
}
_TAGGER_PARTS: dict[str | None, str | None] = {
    "tagger.Chain": "structures.Automaton",
    "tagger.Lexicon": "structures.Lexicon",
    **dict.fromkeys(("tagger.Blend", "tagger.Windows")),
}


def _from_format_1(record: Record) -> None:
    fields = record.fields
    if record.name in _GONE:
        record.name = None
    record.name = _TAGGER_PARTS.get(record.name, record.name)
    if "chain_" in fields:
        _tagger_on_parts(fields)
    for old in fields.keys() & _REPLACED:
        new, convert = _REPLACED[old]
        fields[new] = convert(fields.pop(old))
    if "_adds_total" in fields:
        fields["pair_"] = Pair(fields["space_"], fields["regressor_"], fields["_adds_total"])
    if "_training" in fields or "_frame" in fields:
        # The other spaces matched frames by name, but predicted arrays.
        names = fields.get("_columns") or fields.get("_item_names") if "_training" in fields else None
        form = _form(fields.get("_frame")) or getattr(fields.get("space_"), "form_", Form(names=names))
        fields["form_"] = form._replace(shown=fields.get("_given_columns", form.shown))


def _tagger_on_parts(fields: dict[str, Any]) -> None:
    """A tagger's windows and automaton now belong to its structure, and its predictor to its scorer."""
    chain, features, scorer = Chain(), Features(), Regressed(fields["regressor"])
    windows, automaton, a = fields["windows_"], fields["chain_"], len(fields["labels_"])
    features.width, features.columns = fields["n_features_in_"], windows["columns"]
    features.names = list(fields["feature_names_in_"]) if "feature_names_in_" in fields else None
    chain.set_params(**{name: fields[name] for name in ("window", "order", "forbidden", "lexicon", "labels")})
    chain.features_, chain.labels_, chain.lexicon_ = features, fields["labels_"], fields["lexicon_"]
    chain.automaton_, chain.padding_ = automaton, windows.get("padding")
    chain.allowed_ = np.roll(automaton.costs[automaton.bounds[:-1]] < np.inf, -1, axis=0)
    chain.settings_, chain.columns_ = {**fields["best_params_"], "joint": False}, np.zeros((a + 1, a), np.int64)
    chain._check_loaded()
    scorer.floor, scorer.predictors = fields["blend_"]["floor"], [fields["predictor_"]]
    fields.update(structure_=chain, scorer_=scorer)


def _form(frame: dict[str, Any] | None) -> Form | None:
    return (
        None if frame is None else Form(frame["library"], frame["columns"], [Column("object")] * len(frame["columns"]))
    )


#: ``STEPS[n]`` is called on each object of a file whose format is ``n`` or older, and leaves it in format ``n + 1``.
STEPS: dict[int, Callable[[Record], None]] = {1: _from_format_1}


def migrate(record: Record, version: int) -> Record:
    """Bring a record of this format up to date."""
    for step in range(version, FORMAT):
        STEPS[step](record)
    return record
