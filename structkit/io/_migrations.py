"""How the objects of an older file become those of this release.

A file that a release wrote must open in every later one. When the saved fields of a class change in name or in
meaning, add one to `FORMAT`, and add the step that takes the objects of the last format to the new one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._data._form import Column, Form
from .._models._pairing import Pair

#: The format that `save` writes.
FORMAT = 2


@dataclass
class Record:
    """A saved object before it is built. Its parts have been migrated and built already.

    A step changes either attribute in place. For a class that is gone, it sets ``name`` to None: the object's
    owner then finds the dict of its fields in its place.
    """

    name: str | None
    fields: dict[str, Any]


def _form(frame: dict[str, Any] | None) -> Form | None:
    return frame and Form(frame["library"], frame["columns"], [Column("object")] * len(frame["columns"]))


def _from_format_1(record: Record) -> None:
    fields = record.fields
    if record.name in ("models.StructuredPredictor", "models.StructuredPredictorCV") and "space_" in fields:
        fields["pair_"] = Pair(*map(fields.pop, ("space_", "regressor_", "_adds_total")))
    if record.name == "spaces.FrameForm":
        record.name = None
    if "_training" in fields or "_frame" in fields:
        # Only the spaces that recorded a frame predicted one.
        names = fields.pop("_columns", None) or fields.pop("_item_names", None) if "_training" in fields else None
        form = _form(fields.pop("_frame", None)) or getattr(fields.get("space_"), "form_", Form(names=names))
        fields["form_"] = form._replace(shown=fields.pop("_given_columns", form.shown))
    if "_part_frames" in fields:
        fields["_part_forms"] = [_form(form) or Form() for form in fields.pop("_part_frames")]
    if "_allowed" in fields:
        fields["allowed_"] = fields.pop("_allowed").candidates
    fields.pop("preimages_", None)
    for name in ("_wants_coordinates", "_needs_coordinates", "needs_coordinates", "_explicit"):
        if name in fields:
            fields["explicit"] = fields.pop(name)
    for name in ("_keeps_norm", "_entropy_scale"):
        if name in fields:
            fields["explicit"] = not fields.pop(name)


#: ``STEPS[n]`` is called on each object of a file whose format is ``n`` or older, and leaves it in format ``n + 1``.
STEPS: dict[int, Callable[[Record], None]] = {1: _from_format_1}


def migrate(record: Record, version: int) -> Record:
    """Bring a record of this format up to date."""
    for step in range(version, FORMAT):
        STEPS[step](record)
    return record
