"""Text files as lines or as a table of cells, with errors that name the file, the line and the value."""

import csv
import gzip
import os
import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from statistics import mode
from typing import TypeAlias

import numpy as np

FilePath: TypeAlias = str | os.PathLike[str]

# In order of precedence: a file with semicolons may have commas in its numbers, but not the reverse.
_DELIMITERS = "\t;|,"
_FILLER = _DELIMITERS + ' "'
# This many lines at the end, far from any title, show the layout.
_SAMPLE = 50
# A number whose mark must be the decimal one, unlike those of 1,200 and 1.200.
_FRACTION = re.compile(r"[-+]?(?![1-9]\d{0,2}[.,]\d{3}$)\d*([.,])\d+([eE][-+]?\d+)?")


def read_lines(path: FilePath, encoding: str = "utf-8-sig") -> list[str]:
    """The lines of a text file, without their ends. A name that ends in ``.gz`` is decompressed."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            return file.read().split("\n")
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}. It must be UTF-8 text, in whole gzip if .gz.") from None


def line_error(path: FilePath, line: int, problem: str) -> ValueError:
    """The error for a fault on one line, counted from 1."""
    return ValueError(f"{path}, line {line}: {problem}")


@dataclass
class Table:
    """The cells of a delimited file. ``lines[i]`` is the line that ``rows[i]`` came from."""

    path: FilePath
    header: list[str] | None
    rows: list[list[str]]
    lines: list[int]
    decimal_mark: str  # empty if the file does not show which it is

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def error(self, row: int, problem: str) -> ValueError:
        return line_error(self.path, self.lines[row], problem)

    def require_width(self, width: int, layout: str) -> None:
        if self.width != width:
            raise self.error(0, f"expected {width} columns ({layout}), but found {self.width}.")

    def find(self, names: Sequence[str]) -> list[int] | None:
        """The columns with these headings, whatever their case and punctuation, or None if one is not there."""
        columns = {_plain(heading): column for column, heading in enumerate(self.header or ())}
        found = [columns.get(_plain(name), -1) for name in names]
        return None if -1 in found else found

    def other_than(self, column: int) -> list[int]:
        return [other for other in range(self.width) if other != column]

    def names(self, columns: Sequence[int]) -> list[str] | None:
        return self.header and [self.header[column] for column in columns]

    def text(self, column: int) -> list[str]:
        cells = [unicodedata.normalize("NFC", row[column].strip()) for row in self.rows]
        self.require(np.array([bool(cell) for cell in cells]), [column], "filled in")
        return cells

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Finite numbers, shape (rows, columns)."""
        pick = itemgetter(*columns) if len(columns) > 1 else lambda row: [row[column] for column in columns]
        read = float if self.decimal_mark == "." else cache(partial(_number, decimal_mark=self.decimal_mark))
        try:
            values = np.fromiter(map(read, chain.from_iterable(map(pick, self.rows))), np.float64)
        except ValueError:  # which cell it was is found below
            values = np.array([_number(cell, self.decimal_mark) for row in self.rows for cell in pick(row)], np.float64)
        values = values.reshape(len(self.rows), len(columns))
        example = f"-1234{self.decimal_mark or '.'}5"
        self.require(np.isfinite(values), columns, f"a finite number such as {example}, with no mark between thousands")
        return values

    def integers(self, column: int, low: int = -(2**53), high: int = 2**53) -> np.ndarray:
        """Whole numbers in ``[low, high]``, shape (rows,)."""
        values = self.numbers([column])
        self.require(values == np.rint(values), [column], "a whole number")
        self.require(values >= low, [column], f"at least {low}")
        self.require(values <= high, [column], f"at most {high}")
        return values[:, 0].astype(np.int64)

    def require(self, valid: np.ndarray, columns: Sequence[int], expected: str) -> None:
        """Refuse the first cell that is not ``valid``, an array of shape (rows, columns)."""
        if not valid.all():
            row, position = divmod(int(np.argmin(valid)), len(columns))
            column = columns[position]
            raise self.error(row, f"column {column + 1} has {self.rows[row][column]!r}, but must be {expected}.")

    def look_up(self, column: int, other: "Table", key: int = 0) -> np.ndarray:
        """For each id in a column, the one row of ``other`` that has it in the column ``key``."""
        known: dict[int, int] = {}
        for row, identifier in enumerate(other.integers(key).tolist()):
            if (first := known.setdefault(identifier, row)) != row:
                raise other.error(row, f"the id {identifier} is also on line {other.lines[first]}. Keep one of them.")
        found = np.array([known.get(identifier, -1) for identifier in self.integers(column).tolist()])
        self.require(found >= 0, [column], f"an id that is in {other.path}")
        return found


def read_table(path: FilePath, *, encoding: str = "utf-8-sig", row_mark: str | None = None) -> Table:
    """Read a table of mostly numbers, split by tabs, semicolons, bars, commas or spaces.

    Blank rows, ``# `` comments, titles above the table, a header, an unnamed index column and empty columns at
    either side are set apart. Any other line must be a full row. So must a line of full width that holds
    ``row_mark`` in the column where most do, even if it has no number.
    """
    numbered = {
        number: line
        for number, line in enumerate(read_lines(path, encoding), 1)
        if line.strip(_FILLER) and not line.lstrip().startswith("# ")  # "#N/A" is a cell, not a comment
    }
    sample = [line.strip() for line in list(numbered.values())[-_SAMPLE:]]
    delimiter = next((mark for mark in _DELIMITERS if 2 * sum(mark in line for line in sample) >= len(sample)), None)
    rows = [_split(path, number, line, delimiter) for number, line in numbered.items()]
    width = mode(map(len, reversed(rows))) if rows else 0
    full = [row for row in rows if len(row) == width]
    filled = [column for column in range(width) if any(row[column].strip() for row in full)] or [0]
    first, stop = filled[0], filled[-1] + 1
    spread = full[:: len(full) // 1000 + 1]
    marked = max(filled, key=lambda at: sum(row_mark in row[at] for row in spread)) if row_mark else 0
    headings = (_is_heading(row, stop - first, row_mark, marked) for row in rows)
    if (start := next((index for index, is_heading in enumerate(headings) if not is_heading), None)) is None:
        raise ValueError(f"{path} has no rows of data: no line holds a row of numbers.")
    above, rows, lines = rows[:start], rows[start:], list(numbered)[start:]
    for row, line in zip(rows, lines, strict=True):
        if len(row) < stop or "".join(row[stop:]).strip():
            raise line_error(path, line, f"found {len(row)} columns, but other rows have {stop}. Mend or remove it.")
    # Titles and group names leave cells empty, and units come after the names.
    above = [[cell.strip() for cell in row[first:stop]] for row in above]
    header = next((row for row in above if len(row) == stop - first and all(row[1:])), None)
    if not header and above and len(above[-1]) < stop - first < 2 * len(above[-1]):
        problem = "the header has too few names. Name each column, and write no row names or commas in numbers."
        raise line_error(path, lines[0], problem)
    if header and header[0] in ("", "Unnamed: 0"):
        header, first = header[1:], first + 1  # the row index of a data frame
    rows, decimal_mark = [row if len(row) == stop - first else row[first:stop] for row in rows], "."
    if delimiter in (";", "\t"):
        decimal_mark = next((mark for mark in ".," if _shows_mark(rows, mark)), "")  # the point, if there are both
    return Table(path, header, rows, lines, decimal_mark)


def _shows_mark(rows: list[list[str]], mark: str) -> bool:
    cells = (cell for row in rows if mark in "".join(row) for cell in row if mark in cell)
    return any(_FRACTION.fullmatch(cell.strip()) for cell in cells)


def _split(path: FilePath, number: int, line: str, delimiter: str | None) -> list[str]:
    line = line.replace("\N{MINUS SIGN}", "-")
    if '"' not in line:
        return line.split(delimiter)
    reader = csv.reader([line.strip(" "), ""], delimiter=delimiter or " ", skipinitialspace=True)
    cells = next(reader)
    if reader.line_num > 1:
        raise line_error(path, number, "a quote is not closed. Keep each cell on one line.")
    return cells


def _plain(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.casefold()))


def _number(cell: str, decimal_mark: str) -> float | None:
    try:
        return None if "." in cell and decimal_mark != "." else float(cell.replace(decimal_mark or ".", "."))
    except ValueError:
        return None


def _is_heading(row: list[str], width: int, row_mark: str | None, marked: int) -> bool:
    """Whether a line above the data is a title or a header. A damaged row of data must not pass for one."""
    if row_mark and len(row) >= max(width, marked + 1) and row_mark in row[marked]:
        return False
    cells = [cell.strip() for cell in row if cell.strip()]
    numbers = [cell for cell in cells if _number(cell.replace(",", "."), ".") is not None]
    # A data frame numbers the columns that have no name. A short run of them could be data, unless it lacks the mark.
    if not numbers or ((row_mark or len(numbers) > 3) and numbers == [str(column) for column in range(len(numbers))]):
        return True
    reaches_end = len(row) >= width and cells[-1] in numbers and row[width - 1].strip()
    return not (cells[0] in numbers or reaches_end) and 2 * len(numbers) <= len(cells) < width
