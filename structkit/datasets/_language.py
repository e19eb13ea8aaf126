"""Readers for treebanks and pronouncing dictionaries."""

import re
from itertools import groupby

from sklearn.utils import Bunch

from .._backend._batches import object_array
from ._delimited import FilePath, line_error, read_lines

_CONLLU_FIELDS = {"data": 1, "lemmas": 2, "target": 3, "xpos": 4, "heads": 6, "relations": 7}
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_PHONE = re.compile(r"[A-Z]{1,2}[0-2]?")
_COMMENT = re.compile(r"^;;;|(^|\s)#(\s|$)|\s#")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")


def load_conllu(path: FilePath) -> Bunch:
    """Read a CoNLL-U treebank. Multiword ranges (``1-2``) and empty nodes (``1.1``) are left out.

    Returns
    -------
    Bunch
        Object arrays with one list per sentence: ``data``, the words; ``target``, their universal part-of-speech
        tags; ``lemmas``; ``xpos``; ``relations``; ``heads``, counted from 1, with 0 for the root and None for ``_``.
    """
    sentences = []
    for is_blank, block in groupby(enumerate(read_lines(path), 1), key=lambda entry: not entry[1].strip()):
        words: list[list] = []
        for number, line in () if is_blank else block:
            if not line.lstrip().startswith("#") and (word := _word(path, number, line, len(words) + 1)):
                words.append(word)
        if words:
            sentences.append(words)
    if not sentences:
        raise ValueError(f"{path} has no sentences.")
    return Bunch(
        **{
            name: object_array([word[field] for word in words] for words in sentences)
            for name, field in _CONLLU_FIELDS.items()
        }
    )


def _word(path: FilePath, number: int, line: str, position: int) -> list | None:
    fields: list = [field.strip(" ") for field in line.strip(" \t").split("\t")]
    if len(fields) != 10 or not all(fields):
        found = sum(map(bool, fields))
        raise line_error(path, number, f"CoNLL-U needs 10 fields split by tabs, '_' if empty, but found {found}.")
    if _RANGE_OR_EMPTY_NODE.fullmatch(fields[0]):
        return None
    if fields[0] != str(position):
        problem = f"expected word {position}, but found {fields[0]!r}. One blank line ends each sentence."
        raise line_error(path, number, problem)
    if fields[6] != "_" and not fields[6].isdecimal():
        raise line_error(path, number, f"the head is {fields[6]!r}, but must be a word's number, 0 or '_'.")
    fields[6] = None if fields[6] == "_" else int(fields[6])
    return fields


def load_cmudict(path: FilePath, *, stress: bool = True) -> Bunch:
    """Read the CMU Pronouncing Dictionary: on each line a word, then its ARPAbet phones.

    Parameters
    ----------
    path : path
        The file, such as ``cmudict.dict``.
    stress : bool, default True
        Keep the digits that mark stress, as in ``AH0``.

    Returns
    -------
    Bunch
        ``data`` (n,), an object array of words in lower case; ``target`` (n,), an object array of lists of phones;
        ``target_names``, the sorted phones. A variant such as ``word(2)`` repeats its word, so give ``data`` as
        the ``groups`` of a split.
    """
    words, pronunciations = [], []
    phones: dict[str, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        if not (fields := _COMMENT.split(line, maxsplit=1)[0].split()):
            continue
        if len(fields) == 1:
            raise line_error(path, number, f"{fields[0]!r} has no phones. Split a word and its phones by spaces.")
        for phone in fields[1:]:
            if phone not in phones:
                if not _PHONE.fullmatch(phone.upper()):
                    problem = f"{phone!r} is not a phone such as 'AH0'. Start a comment or a title with '# '."
                    raise line_error(path, number, problem)
                phones[phone] = phone.upper().rstrip("" if stress else "012")
        words.append(_VARIANT.sub("", fields[0]).lower())
        pronunciations.append([phones[phone] for phone in fields[1:]])
    if not words:
        raise ValueError(f"{path} has no entries.")
    return Bunch(data=object_array(words), target=object_array(pronunciations), target_names=sorted({*phones.values()}))
