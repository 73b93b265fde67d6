"""A source's cells, before anything is made of them, and finding the header above them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarefed_shared.study import name_key

HEADER_SEARCH_ROWS = 100
MAX_COLUMNS = 20_000

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_NUMBER = re.compile(r"[+-]?[\d.,]+")

Cells: TypeAlias = pa.ChunkedArray


@dataclass(frozen=True)
class Table:
    name: str
    header: Sequence[str]
    columns: Sequence[Cells]
    lines: NDArray[np.int64]  # where each row stands in the source, for messages
    dot_may_group: bool = False  # whether "1.234" could be a thousand and more

    def find(self, name: str) -> list[int]:
        """The columns of this name. An exact match hides those that differ in case or spacing."""
        exact = [place for place, found in enumerate(self.header) if found == name]
        key = loose_key(name)
        return exact or [i for i, found in enumerate(self.header) if loose_key(found) == key]

    def ends_in_totals(self) -> bool:
        for column in self.columns[:3] if len(self.lines) > 1 else ():
            last = column[-1].as_py()
            if isinstance(last, str) and name_key(last).rstrip(":") in _TOTALS:
                return bool(pc.sum(pc.equal(column, last)).as_py() == 1)
        return False

    def without_empty_rows(self) -> "Table":
        """A row with nothing but spaces or dashes in it is no patient."""
        empty = np.arange(len(self.lines))
        for column in self.columns:
            if not len(empty):
                return self
            cells = column if len(empty) == len(column) else column.take(to_arrow(empty))
            blank = pc.is_null(cells)
            if pa.types.is_string(cells.type):
                blank = pc.or_kleene(blank, pc.equal(pc.utf8_trim(cells, " \t\u00a0-"), ""))
            empty = empty[to_numpy(blank)]
        if not len(empty):
            return self
        kept = np.delete(np.arange(len(self.lines)), empty)
        columns = [column.take(to_arrow(kept)) for column in self.columns]
        return Table(self.name, self.header, columns, self.lines[kept], self.dot_may_group)


def loose_key(name: str) -> str:
    return name_key(name.replace("_", " ").strip("\ufeff"))


def best_header(rows: Sequence[Sequence[object]], wanted: Collection[str]) -> tuple[int, int]:
    """How many of the `wanted` loose keys the best of these rows names, and that row's place.

    Below the first full row, one that reads like a patient's is never matched. Otherwise a study
    could name a value as a column, and learn from the error whether some patient has it.
    """
    cells = [
        {(i, loose_key(str(cell))) for i, cell in enumerate(row) if cell != ""} for row in rows
    ]
    repeats = Counter(cell for row in cells for cell in row)
    full = max(map(len, cells), default=0) * 2 / 3
    first = next((place for place, row in enumerate(cells) if len(row) >= full), 0)
    ranks = [
        (len({key for _, key in row}.intersection(wanted)), len(row), -place)
        for place, row in enumerate(cells)
        if place <= first
        or not any(repeats[cell] > 1 or _NUMBER.fullmatch(cell[1]) for cell in row)
    ]
    score, _, place = max(ranks, default=(0, 0, 0))
    return score, -place


def to_numpy(cells: Cells) -> NDArray[Any]:
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def to_arrow(values: NDArray[np.generic]) -> pa.Array:
    return pa.array(values)


def from_objects(values: Sequence[object]) -> Cells:
    """A spreadsheet's or a query's column, whose cells may each have a type of their own."""
    cells = [None if value == "" else value for value in values]
    if all(cell is None or type(cell) is float for cell in cells):
        return pa.chunked_array([cells], pa.float64())
    return pa.chunked_array([[_text(cell) for cell in cells]], pa.string())


def _text(cell: object) -> str | None:
    """A whole number has no decimal mark, which could clash with that of the text around it."""
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    return None if cell is None else str(cell)
