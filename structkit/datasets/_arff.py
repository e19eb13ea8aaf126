"""Multilabel data in Mulan's ARFF and XML files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from .._base import Array, IncompatibleError, check_count
from ._delimited import FilePath, line_error, read_lines

_FILE_ENDING = re.compile(r"([-_.](train|test))?(\.arff)?(\.gz)?$", re.IGNORECASE)
_TRUTH = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}


def load_multilabel(path: FilePath, *, n_labels: int | None = None, xml: FilePath | None = None) -> Bunch:
    """Read a dense or sparse ARFF file of features and 0/1 labels. Needs the ``datasets`` extra.

    Parameters
    ----------
    path : path
        The ARFF file.
    n_labels : int, optional
        The labels are the last ``n_labels`` attributes.
    xml : path, optional
        Mulan's list of the labels. By default ``scene-train.arff`` uses ``scene.xml`` beside it.

    Returns
    -------
    Bunch
        ``data`` (n, d), a CSR array if the file is sparse, with NaN for ``?``; ``target`` (n, m), a dense 0/1
        array; ``feature_names``; ``target_names``. A nominal feature whose values are not numbers becomes one
        column per value.
    """
    if n_labels is not None and xml is not None:
        raise ValueError("Give n_labels or xml, not both.")
    attributes, rows, lines = _parse(path)
    names = [name for name, _ in attributes]
    labels = _label_columns(Path(path), names, n_labels, xml)
    stored = _stored_values(rows, len(names))
    declared = [_declared_numbers(kind) for _, kind in attributes]

    target = np.empty((len(rows), len(labels)), dtype=np.int64)
    for position, column in enumerate(labels):
        values = _decoded(_column(stored, column), declared[column])
        invalid = (values != 0) & (values != 1)
        if invalid.any() or (declared[column] is None and isinstance(attributes[column][1], list)):
            problem = f"the label {names[column]!r} must be 0 or 1. Check n_labels, or fill in a missing value."
            raise line_error(path, lines[invalid.argmax()], problem)
        target[:, position] = values

    columns, feature_names = [], []
    for column in sorted(set(range(len(names))) - set(labels)):
        name, kind = attributes[column]
        values = _column(stored, column)
        if isinstance(kind, list) and declared[column] is None:
            block = np.where(np.isnan(values)[:, None], np.nan, values[:, None] == np.arange(len(kind)))
            feature_names += [f"{name}={value}" for value in kind]
        else:
            block = _decoded(values, declared[column])[:, None]
            feature_names.append(name)
        columns.append(sparse.csc_array(block) if sparse.issparse(stored) else block)
    data = sparse.hstack(columns).tocsr() if sparse.issparse(stored) else np.hstack(columns)
    return Bunch(data=data, target=target, feature_names=feature_names, target_names=[names[k] for k in labels])


def _parse(path: FilePath) -> tuple[list[tuple[str, Any]], list[Any], list[int]]:
    """The attributes, the rows with nominal values as their positions, and each row's line."""
    try:
        import arff
    except ImportError:
        raise ImportError(
            'Reading ARFF needs liac-arff. Run pip install ".[datasets]" in a clone of structkit.'
        ) from None
    text = [line.strip() for line in read_lines(path)]
    body = [line for line in text if line and line[0] not in "%@"]
    layout = arff.LOD_GEN if all(line[0] == "{" for line in body) else arff.DENSE_GEN
    number = 0

    def counted() -> Iterator[str]:
        nonlocal number
        for line in text:
            number += 1
            # liac-arff wants a space after a keyword, where Weka also takes a tab.
            yield line.replace("\t", " ") if line.startswith("@") else line

    rows, lines = [], []
    try:
        content = arff.load(counted(), encode_nominal=True, return_type=layout)
        if strings := [name for name, kind in content["attributes"] if kind == "STRING"]:
            raise IncompatibleError(f"{path}: the attribute {strings[0]!r} is a string. Remove it or make it nominal.")
        for row in content["data"]:
            # liac-arff hands back the raw text of a dense row if one of its integers is malformed.
            if isinstance(row, list) and any(isinstance(value, str) for value in row):
                raise arff.BadNumericalValue
            rows.append(row)
            lines.append(number)
    except IncompatibleError:
        raise
    except (arff.ArffException, ValueError, OverflowError) as error:
        reasons = {
            arff.BadDataFormat: "the row does not have one value per attribute, split by commas",
            arff.BadNominalValue: "a value is not among those that its attribute declares",
            arff.BadNumericalValue: "a numeric attribute has a value that is not a number",
            arff.BadAttributeType: "an attribute must be numeric or nominal",
            arff.BadAttributeName: "the attribute's name is repeated",
        }
        reason = reasons.get(type(error), "expected @relation, @attribute lines, @data, then rows of numbers")
        raise line_error(path, number, f"{reason}: {text[number - 1][:60]!r}.") from None
    if not rows:
        raise ValueError(f"{path} has no rows after @data.")
    return content["attributes"], rows, lines


def _label_columns(path: Path, names: list[str], n_labels: int | None, xml: FilePath | None) -> list[int]:
    if n_labels is not None:
        columns = list(range(len(names) - check_count(n_labels, "n_labels"), len(names)))
    else:
        beside = path.with_name(_FILE_ENDING.sub("", path.name, count=1) + ".xml")
        if xml is None and not beside.exists():
            raise ValueError(f"{beside} is not there to name the labels of {path.name}. Give n_labels= or xml=.")
        xml = xml or beside
        try:
            listed = {label.get("name", "") for label in ElementTree.parse(xml).iterfind(".//{*}label")}
        except ElementTree.ParseError as error:
            raise ValueError(f"{xml} is not valid XML: {error}.") from None
        if unknown := sorted(listed - set(names)):
            raise ValueError(f"{xml} names the label {unknown[0]!r}, which is not an attribute of {path}.")
        columns = [column for column, name in enumerate(names) if name in listed]
    if not 0 < len(columns) < len(names):
        raise ValueError(f"{path} has {len(names)} attributes, so it cannot have features and {len(columns)} labels.")
    return columns


def _stored_values(rows: list[Any], width: int) -> Array:
    """The rows as a matrix that is quick to read by column. None becomes NaN."""
    if isinstance(rows[0], list):
        return np.array(rows, dtype=np.float64, order="F")
    values = np.array([value for row in rows for value in row.values()], dtype=np.float64)
    columns = np.array([column for row in rows for column in row], dtype=np.int32)
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return sparse.csr_array((values, columns, starts), shape=(len(rows), width)).tocsc()


def _column(stored: Array, column: int) -> np.ndarray:
    if not sparse.issparse(stored):
        return stored[:, column]
    span = slice(*stored.indptr[column : column + 2])
    return np.bincount(stored.indices[span], stored.data[span], stored.shape[0])


def _declared_numbers(kind: Any) -> np.ndarray | None:
    """What each value of a nominal attribute stands for, if they are all numbers or truth values."""
    if not isinstance(kind, list):
        return None
    try:
        return np.array([float(_TRUTH.get(value.lower(), value)) for value in map(str, kind)])
    except ValueError:
        return None


def _decoded(values: np.ndarray, declared: np.ndarray | None) -> np.ndarray:
    """Turn the positions of nominal values into their numbers, so that ``{1,0}`` reads as ``{0,1}`` does."""
    if declared is None:
        return values
    return np.where(np.isnan(values), np.nan, declared[np.nan_to_num(values).astype(np.intp)])
