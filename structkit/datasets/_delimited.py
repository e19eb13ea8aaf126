"""Text files as lines or as a table of cells, with errors that name the file, the line and the value."""

import csv
import gzip
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

FilePath: TypeAlias = str | os.PathLike[str]

# In order of precedence: a file with semicolons may have commas in its numbers, but not the reverse.
_DELIMITERS = "\t;|,"
_FILLER = _DELIMITERS + ' "'
# This many lines at the end, far from any title, show the layout.
_SAMPLE = 50


def read_lines(path: FilePath, encoding: str = "utf-8-sig") -> list[str]:
    """The lines of a text file, without their ends. A name that ends in ``.gz`` is decompressed."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            return file.read().split("\n")
    except (UnicodeDecodeError, EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} cannot be read: {error}. It must be UTF-8 text, in gzip if named .gz.") from None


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
    decimal_comma: bool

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
        cells = [row[column] for row in self.rows for column in columns]
        spelled = [cell.replace(",", ".") for cell in cells] if self.decimal_comma else cells
        try:
            values = np.fromiter(map(float, spelled), np.float64, len(cells))
        except ValueError:
            values = np.array([float(cell) if _is_number(cell) else np.nan for cell in spelled])
        values = values.reshape(len(self.rows), len(columns))
        self.require(np.isfinite(values), columns, "a finite number, such as -1234.5")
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
    ``row_mark``, even if it has no number.
    """
    numbered = [
        (number, line)
        for number, line in enumerate(read_lines(path, encoding), 1)
        if line.strip(_FILLER) and not line.lstrip().startswith("# ")  # "#N/A" is a cell, not a comment
    ]
    if not numbered:
        raise ValueError(f"{path} has no rows of data.")
    delimiter = _find_delimiter([line for _, line in numbered])
    lines = [number for number, _ in numbered]
    rows = [_split(path, number, line, delimiter) for number, line in numbered]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    filled = len(range(width)[_used_columns(rows[-_SAMPLE:], width)])
    start = next((index for index, row in enumerate(rows) if not _is_heading(row, filled, row_mark)), None)
    if start is None:
        raise ValueError(f"{path} has no rows of data: no line holds a row of numbers.")
    above = [[cell.strip() for cell in row] for row in rows[:start]]
    rows, lines = rows[start:], lines[start:]
    used = _used_columns(rows, width)
    for row, line in zip(rows, lines, strict=True):
        if len(row) < used.stop or "".join(row[used.stop :]).strip():
            problem = f"found {len(row)} columns, but other rows have {used.stop}. Mend or remove the line."
            raise line_error(path, line, problem)
    # Titles and group names leave cells empty, and units come after the names.
    header = next((row for row in above if len(row) >= used.stop and all(row[used][1:])), None)
    if header and not header[used.start]:
        used = slice(used.start + 1, used.stop)  # the row index of a data frame
    decimal_comma = delimiter == ";" and not any("." in line for _, line in numbered[start:])
    return Table(path, header and header[used], [row[used] for row in rows], lines, decimal_comma)


def _find_delimiter(lines: list[str]) -> str | None:
    """The delimiter that most lines hold, or None for white space."""
    sample = [line.strip() for line in lines[-_SAMPLE:]]
    return next((mark for mark in _DELIMITERS if 2 * sum(mark in line for line in sample) >= len(sample)), None)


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


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _is_heading(row: list[str], width: int, row_mark: str | None) -> bool:
    """Whether a line above the data is a title or a header. A damaged row of data must not pass for one."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if row_mark and len(row) >= width and any(row_mark in cell for cell in cells):
        return False
    numeric = [_is_number(cell.replace(",", ".")) for cell in cells]
    if not any(numeric) or (len(cells) > 3 and cells == [str(column) for column in range(len(cells))]):
        return True
    reaches_end = len(row) >= width and numeric[-1] and row[width - 1].strip()
    return not (numeric[0] or reaches_end) and 2 * sum(numeric) <= len(cells) < width


def _used_columns(rows: list[list[str]], width: int) -> slice:
    """The columns between those that are empty in all rows of the usual width."""
    full = [row for row in rows if len(row) == width]
    used = [column for column in range(width) if any(row[column].strip() for row in full)]
    return slice(used[0], used[-1] + 1) if used else slice(0, width)
