"""Multilabel data in ARFF files, as Weka, MEKA, MOA, Mulan and Clus write them."""

import re
from array import array
from calendar import timegm
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from .._base import check_count
from ._delimited import FilePath, line_error, read_lines

# As in Weka, commas and white space both separate. The last choice catches a brace, or a quote that is not closed.
_TOKEN = re.compile(r"""[^\s,{}%'"][^\s,{}%]*|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[^\s,]""", re.ASCII)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "u001E": "\x1e"}
_DATE_PART = re.compile(r"'(.*?)'|([a-zA-Z])\2*")  # quoted text, or a run of one of Java's letters
_DATE_CODES = dict(yyyy="%Y", yy="%y", MMM="%b", M="%m", d="%d", H="%H", m="%M", s="%S", SSS="%f", Z="%z", X="%z")
_DATE_CODES |= dict(MMMM="%B", EEEE="%A", E="%a", h="%I", a="%p")
_TRUTH = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}
_FILE_ENDING = re.compile(r"([-_.](train|test))?(\.arff)?(\.gz)?$", re.IGNORECASE)
_MEKA_COUNT = re.compile(r"(?:^|[\s:])-C\s+(-?\d+)")
_Source = Iterator[tuple[int, list[str]]]
_Parents = dict[str, list[str]]


class _Attribute(NamedTuple):
    kind: str
    read: Callable[[str], float]
    texts: Collection[str] = ()  # what each number stands for, in a nominal, string or hierarchical attribute
    entries: Sequence[str] = ()  # a hierarchy's paths or edges


def load_multilabel(path: FilePath, *, n_labels: int | None = None, xml: FilePath | None = None) -> Bunch:
    """Read a dense or sparse ARFF file of features and labels.

    The first of these names the labels: Clus's ``hierarchical`` attribute; ``xml``; ``n_labels``; Mulan's XML file
    beside the data; MEKA's count in the relation's name, where ``-C n`` means the first n and ``-C -n`` the last.
    Counts that disagree are refused, and so is ``?`` in a label.

    Clus lists the paths of a tree (``a,a/b``), or the parent/child pairs of an acyclic graph (``root/a,a/b``). Entries
    are taken as pairs if each has one ``/`` and no row has any. A row joins its labels by ``@``, and ``target`` holds
    their ancestors too. Nested labels in XML also give a hierarchy.

    Quotes, backslash escapes and ``%`` comments follow Weka, and any run of commas, tabs and spaces is one separator.
    A value that a sparse row leaves out is 0, a nominal attribute's first value, or an empty string. Dates may use
    Java's ``yyyy yy MM MMM MMMM dd EEE EEEE HH hh a mm ss SSS Z X``, and are UTC unless they have a zone. An
    ``integer`` attribute is not rounded, and a ``relational`` one is refused.

    Parameters
    ----------
    path : path
        The ARFF file.
    n_labels : int, optional
        The labels are the last ``n_labels`` attributes, unless the relation's name says that they come first.
    xml : path, optional
        Mulan's list of the labels. By default ``scene-train.arff`` uses ``scene.xml`` beside it.

    Returns
    -------
    Bunch
        ``data`` (n, d), CSR if the file is sparse, with NaN for ``?`` and dates in whole seconds since 1970. A nominal
        feature is one 0/1 column for ``{0,1}``, ``{no,yes}`` or ``{false,true}``, in any order and case, and otherwise
        a column per value, named ``attribute=value``. Also ``target`` (n, m) of 0 and 1; ``feature_names``;
        ``target_names``; ``hierarchy``, ``{label: [its parents]}`` or None; ``sample_weight`` (n,), 1 unless a row has
        one such as ``{5}``; and ``strings``, ``{name: n texts}`` with None for ``?``, which are not in ``data``.
    """
    if n_labels is not None and xml is not None:
        raise ValueError("Give n_labels or xml, not both.")
    source = _tokenize(text := read_lines(path))
    relation, attributes, start = _read_header(path, source)
    clus = [name for name, attribute in attributes.items() if attribute.kind == "hierarchical"]
    hierarchy = {} if clus else _find_labels(Path(path), relation, list(attributes), n_labels, xml)
    if len(clus) > 1 or not 0 < len(clus or hierarchy) < len(attributes):
        raise ValueError(f"{path} must have features, and either 0/1 labels or one hierarchical attribute.")
    stored, weights, lines, is_sparse = _plain_rows(text, start, attributes) or _read_rows(path, source, attributes)

    block = sparse.csc_array if is_sparse else np.asarray
    labels, strings, feature_names, blocks = {}, {}, [], [block(np.empty((len(lines), 0)))]
    for column, (name, (kind, _, texts, entries)) in enumerate(attributes.items()):
        values = _column(stored, column)
        is_label = name in hierarchy and not clus
        if texts and (is_label or (kind == "nominal" and all(text.lower() in _TRUTH for text in texts))):
            kind, values = "numeric", _look_up([_TRUTH.get(text.lower()) for text in texts], values).astype(float)
        if is_label:
            if (invalid := (values != 0) & (values != 1)).any():
                problem = f"the label {name!r} must be 0 or 1. Check n_labels, or fill in a missing value."
                raise line_error(path, lines[invalid.argmax()], problem)
            labels[name] = values
        elif kind == "hierarchical":
            labels, hierarchy = _clus_labels(path, entries, _look_up(texts, values), lines)
        elif kind == "string":
            strings[name] = _look_up(texts, values)
        elif kind == "nominal":
            one_hot = values[:, None] == np.arange(len(texts))
            blocks.append(block(np.where(np.isnan(values)[:, None], np.nan, one_hot)))
            feature_names += [f"{name}={text}" for text in texts]
        else:
            blocks.append(block(values[:, None]))
            feature_names.append(name)
    return Bunch(
        data=sparse.hstack(blocks).tocsr() if is_sparse else np.ascontiguousarray(np.hstack(blocks)),
        target=np.column_stack(list(labels.values())).astype(np.int64),
        feature_names=feature_names,
        target_names=list(labels),
        hierarchy=hierarchy if clus or any(hierarchy.values()) else None,
        sample_weight=np.array(weights),
        strings=strings,
    )


def _column(stored: Any, column: int) -> np.ndarray:
    if not sparse.issparse(stored):
        return stored[:, column]
    span = slice(*stored.indptr[column : column + 2])
    return np.bincount(stored.indices[span], stored.data[span], stored.shape[0])


def _look_up(meanings: Collection, codes: np.ndarray) -> np.ndarray:
    """An object array of what each code means, with None for NaN."""
    return np.array([*meanings, None], dtype=object)[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def _tokenize(text: list[str]) -> _Source:
    """The number and the tokens of each line that holds more than a comment."""
    for number, line in enumerate(text, 1):
        if tokens := [token for token in _TOKEN.findall(line) if token[0] != "%"]:
            yield number, tokens


def _unquote(token: str) -> str:
    if token[0] not in "'\"" or len(token) == 1:
        return token
    return re.sub(r"\\(u001E|.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _read_header(path: FilePath, source: _Source) -> tuple[str, dict[str, _Attribute], int]:
    """The relation's name, the attributes, and the line of ``@data``."""
    relation, attributes = "", {}
    for number, tokens in source:
        match [tokens[0].lower(), *map(_unquote, tokens[1:])]:
            case ["@relation", *words]:
                relation = " ".join(words)
            case ["@attribute", name, kind, *_] if name not in attributes:
                try:
                    # A brace that is not quoted ends the values, or starts the attribute's weight.
                    details = tokens[3 : tokens.index("}")] if kind == "{" else takewhile("{".__ne__, tokens[3:])
                    attributes[name] = _attribute(kind.lower(), list(map(_unquote, details)))
                except (KeyError, ValueError):
                    problem = f"{name!r} must be numeric, {{nominal}}, string, hierarchical or a date like yyyy-MM-dd."
                    raise line_error(path, number, problem) from None
            case ["@data"]:
                return relation, attributes, number
            case _:
                problem = f"expected @relation, @data, or @attribute, a new name and a type: {' '.join(tokens)[:60]!r}."
                raise line_error(path, number, problem)
    raise ValueError(f"{path} has no @data line: expected @relation, @attribute lines, @data, then rows.")


def _attribute(kind: str, details: list[str]) -> _Attribute:
    if kind == "{":
        codes = {text: code for code, text in enumerate(dict.fromkeys(details))}
        return _Attribute("nominal", codes.__getitem__, codes)
    if kind in ("string", "hierarchical"):
        codes = {"": 0}  # what a sparse row leaves out
        return _Attribute(kind, lambda text: codes.setdefault(text, len(codes)), codes, details)
    if kind == "date":
        java = " ".join(details) or "yyyy-MM-dd'T'HH:mm:ss"
        layout = _DATE_PART.sub(lambda part: part[1] or _DATE_CODES.get(part[0]) or _DATE_CODES[part[2]], java)
        return _Attribute(kind, lambda text: timegm(datetime.strptime(text, layout).utctimetuple()))
    return _Attribute(kind, {"numeric": float, "real": float, "integer": float}[kind])


def _plain_rows(text: list[str], start: int, attributes: dict[str, _Attribute]) -> tuple | None:
    """`_read_rows` by NumPy's parser, in a dense array. None unless all rows are dense, unquoted and valid."""
    lines = [number for number, line in enumerate(text[start:], start + 1) if line.strip(", \t")[:1] not in ("", "%")]
    body = "\n".join(text[number - 1] for number in lines)
    if not lines or not body.isascii() or any(mark in body for mark in "{}%'\""):
        return None
    readers, has_gaps = [attribute.read for attribute in attributes.values()], "?" in body
    converters: dict[Any, Any] = {
        column: partial(_read_or_nan, read) if has_gaps else read
        for column, read in enumerate(readers)
        if has_gaps or read is not float
    }
    try:
        table = np.loadtxt(body.replace(",", " ").split("\n"), converters=converters, comments=None, ndmin=2)
    except ValueError:
        return None
    is_whole = table.shape == (len(lines), len(readers))
    return (np.asfortranarray(table), [1.0] * len(lines), lines, False) if is_whole else None


def _read_or_nan(read: Callable[[str], float], token: str) -> float:
    return np.nan if token == "?" else read(token)


def _read_rows(path: FilePath, source: _Source, attributes: dict[str, _Attribute]) -> tuple:
    """A CSC array of numbers and codes, each row's weight and line, and whether every row is written sparse."""
    names, readers = list(attributes), [attribute.read for attribute in attributes.values()]
    values, indices, starts = array("d"), array("i"), array("i", [0])
    weights, lines, is_sparse = [], [], True
    for number, tokens in source:
        try:
            weighted = len(tokens) > 3 and tokens[-3::2] == ["{", "}"]
            weight, tokens = (float(tokens[-2]), tokens[:-3]) if weighted else (1.0, tokens)
            if (tokens[0], tokens[-1]) == ("{", "}"):
                cells = dict(zip(map(int, tokens[1:-1:2]), tokens[2:-1:2], strict=True))
                if 2 * len(cells) + 2 != len(tokens) or not all(0 <= column < len(names) for column in cells):
                    raise ValueError
            else:
                cells, is_sparse = dict(zip(range(len(names)), tokens, strict=True)), False
        except ValueError:
            problem = f"expected {len(names)} values split by commas, or {{index value, ...}} with each index once."
            raise line_error(path, number, problem) from None
        for column, token in cells.items():
            try:
                values.append(np.nan if token == "?" else readers[column](_unquote(token)))
            except (KeyError, ValueError):
                problem = f"{token!r} is not a value that the {attributes[names[column]].kind} {names[column]!r} takes."
                raise line_error(path, number, problem) from None
        indices.extend(cells)
        starts.append(len(values))
        weights.append(weight)
        lines.append(number)
    if not lines:
        raise ValueError(f"{path} has no rows after @data.")
    return sparse.csr_array((values, indices, starts), (len(lines), len(names))).tocsc(), weights, lines, is_sparse


def _find_labels(path: Path, relation: str, names: list[str], n_labels: int | None, xml: FilePath | None) -> _Parents:
    """The attributes that are labels, each with the label that holds it in Mulan's XML."""
    beside = path.with_name(_FILE_ENDING.sub("", path.name, count=1) + ".xml")
    if xml is None and (n_labels is not None or not beside.exists()):
        meka = _MEKA_COUNT.search(relation.partition(":")[2]) or _MEKA_COUNT.search(relation)  # options follow a colon
        if not meka and n_labels is None:
            raise ValueError(f"{beside} is not there to name the labels of {path.name}. Give n_labels= or xml=.")
        count = int(meka[1]) if meka else -check_count(n_labels, "n_labels")
        if n_labels not in (None, abs(count)):
            raise ValueError(f"{path} says -C {count}, but n_labels is {n_labels}. Leave it out, or give xml=.")
        return {name: [] for name in (names[:count] if count >= 0 else names[count:])}
    try:
        labels = ElementTree.parse(xml := xml or beside).findall(".//{*}label")
    except ElementTree.ParseError as error:
        raise ValueError(f"{xml} is not valid XML: {error}.") from None
    parents: _Parents = {label.get("name", ""): [] for label in labels}
    for label in labels:
        for child in label.iterfind("{*}label"):
            parents[child.get("name", "")].append(label.get("name", ""))
    if unknown := sorted(set(parents) - set(names)):
        raise ValueError(f"{xml} names the label {unknown[0]!r}, which is not an attribute of {path}.")
    return parents


def _clus_labels(path: FilePath, entries: Sequence[str], cells: np.ndarray, lines: list[int]) -> tuple[dict, _Parents]:
    """Each label's column, closed under ancestors, and its parents."""
    # The header does not say which form it has. A graph lists only parent/child pairs, and its rows hold no paths.
    if all(entry.count("/") == 1 for entry in entries) and not any("/" in cell for cell in cells if cell):
        edges = [entry.removeprefix("root/").rpartition("/")[::2] for entry in dict.fromkeys(entries)]
    else:
        prefixes = (prefix for entry in entries for prefix in accumulate(entry.split("/"), "{}/{}".format))
        edges = [(label.rpartition("/")[0], label) for label in dict.fromkeys([*entries, *prefixes])]
    parents: _Parents = {label: [] for side in (1, 0) for edge in edges if (label := edge[side])}
    for parent, child in edges:
        if parent:
            parents[child].append(parent)
    columns = {label: np.zeros(len(cells), dtype=bool) for label in parents}
    for row, cell in enumerate(cells):
        for label in ("?" if cell is None else cell).split("@") if cell != "" else ():
            if label not in columns:
                raise line_error(path, lines[row], f"the label {label!r} is not in the hierarchy.")
            columns[label][row] = True
    try:
        for label in reversed(list(TopologicalSorter(parents).static_order())):
            for parent in parents[label]:
                columns[parent] |= columns[label]
    except CycleError as error:
        raise ValueError(f"The hierarchy in {path} must have no cycle, but has {error.args[1]}.") from None
    return columns, parents
