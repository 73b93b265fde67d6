"""A source's cells, before anything is made of them."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarefed_node.data.problems import Fault
from rarefed_shared.arrays import Mask
from rarefed_shared.columns import name_key

MAX_COLUMNS = 20_000

type Cells = pa.ChunkedArray

_SPACES = " \t\r\n\u00a0"
_BITS = {b"\0": "0", b"\1": "1"}  # MySQL's BIT(1)


@dataclass(frozen=True)
class Column:
    """Null and "" are empty cells. NaN is a value that the source itself calls missing."""

    cells: Cells
    numbers: Mask | None = None  # among text, the cells that the source stores as numbers
    labels: Mapping[str, str] = field(default_factory=dict)  # value labels, by the code's text
    faults: tuple[Fault, ...] = ()  # these matter only if the column is used

    @classmethod
    def of_arrow(cls, cells: Cells) -> Self:
        kind = cells.type
        if pa.types.is_dictionary(kind):
            return cls.of_arrow(cells.cast(kind.value_type))
        if pa.types.is_decimal(kind):
            text = pc.replace_substring_regex(cells.cast(pa.string()), r"\.0+$", "")
            return cls(text, np.ones(len(cells), bool))
        if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
            return cls(cells.cast(pa.string()))
        return cls(cells.cast(pa.float32()) if pa.types.is_float16(kind) else cells)

    @classmethod
    def of_objects(cls, values: Sequence[object]) -> Self:
        """A spreadsheet's or a query's column, whose cells may each have a type of their own."""
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {float} or kinds == {str}:
            kind = pa.string() if str in kinds else pa.float64()
            return cls(pa.chunked_array([pa.array(values, kind, from_pandas=True)]))
        numeric = {one for one in kinds if issubclass(one, int | float | Decimal | np.number)}
        numeric.discard(bool)
        numbers = np.array([type(cell) in numeric for cell in values], bool)
        return cls(pa.chunked_array([list(map(cell_text, values))], pa.string()), numbers)

    @classmethod
    def joined(cls, parts: Sequence[Column]) -> Self:
        """The parts of one column, end to end."""
        if len({part.cells.type for part in parts}) == 1 and all(p.numbers is None for p in parts):
            chunks = [chunk for part in parts for chunk in part.cells.chunks]
            return cls(pa.chunked_array(chunks, parts[0].cells.type))
        chunks = [chunk for part in parts for chunk in as_text(part.cells).chunks]
        numbers = [
            np.full(len(part.cells), part.is_numeric) if part.numbers is None else part.numbers
            for part in parts
        ]
        return cls(pa.chunked_array(chunks, pa.string()), np.concatenate(numbers))

    @property
    def is_numeric(self) -> bool:
        return bool(pa.types.is_integer(self.cells.type) or pa.types.is_floating(self.cells.type))

    def empty(self, padding: str = _SPACES) -> Mask:
        """Which cells hold nothing but these characters."""
        if self.is_numeric and not self.cells.null_count:
            return np.zeros(len(self.cells), bool)
        empty = pc.is_null(self.cells)
        if pa.types.is_string(self.cells.type):
            empty = pc.or_kleene(empty, pc.equal(pc.utf8_trim(self.cells, padding), ""))
        return to_numpy(empty)

    def distinct(self) -> tuple[list[str], NDArray[np.integer]]:
        """The different texts, with "" for an empty cell, and each row's place among them."""
        if len(self.cells) == 1:  # one patient's prediction
            return [as_text(self.cells)[0].as_py() or ""], np.zeros(1, np.intp)
        cells = self.cells if self.is_numeric else as_text(self.cells)
        encoded = pc.dictionary_encode(cells, null_encoding="encode").combine_chunks()
        texts = [text or "" for text in as_text(encoded.dictionary).to_pylist()]
        return texts, to_numpy(encoded.indices)


@dataclass(frozen=True)
class Table:
    """Every row under the heading, blank ones included. A line with no cells is not a row."""

    name: str
    header: Sequence[str]
    columns: Sequence[Column]
    rows: NDArray[np.int64]  # each row's number, as a spreadsheet shows it
    heading_rows: int = 0  # titles, the header and labels
    empty_lines: int = 0
    dot_may_group: bool = False  # whether the text "1.234" could be a thousand and more
    shows_point: bool = False  # whether text that is no longer held proved a decimal point
    warnings: tuple[Fault, ...] = ()

    @classmethod
    def numbered(
        cls, name: str, header: Sequence[str], columns: Sequence[Column], rows: int
    ) -> Self:
        """A source whose names stand apart from its rows, which are counted from 1."""
        return cls(name, header, columns, np.arange(1, rows + 1))

    def find(self, name: str) -> list[int]:
        return self._names.find(name)

    @cached_property
    def _names(self) -> Names:
        return Names(self.header)

    @cached_property
    def blank(self) -> Mask:
        """Rows that are no patient: empty, or a rule of dashes. One dash may be a value."""
        blank = np.ones(len(self.rows), bool)
        for column in sorted(self.columns, key=lambda one: not one.is_numeric):
            if not (blank := blank & column.empty(_SPACES + "-")).any():
                return blank
        dashes, rule = np.zeros_like(blank), np.zeros_like(blank)
        for column in self.columns:
            if pa.types.is_string(column.cells.type):
                cells = column.cells.filter(blank).fill_null("")
                dashes[blank] |= to_numpy(pc.match_substring(cells, "-"))
                rule[blank] |= to_numpy(pc.match_substring(cells, "---"))
        return blank & (rule | ~dashes)


class Names:
    """Finds columns by name. An exact match hides those that differ in case or spacing."""

    def __init__(self, header: Sequence[str]) -> None:
        self._header = header
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(header):
            self._places.setdefault(loose_key(name), []).append(place)

    def find(self, name: str) -> list[int]:
        places = self._places.get(loose_key(name), [])
        return [place for place in places if self._header[place] == name] or places


@lru_cache(maxsize=MAX_COLUMNS)
def loose_key(name: str) -> str:
    return name_key(name.replace("_", " ").strip("\ufeff"))


def nearest(name: str, header: Sequence[str]) -> list[str]:
    """Names that spell this one out or shorten it, or with none of those, that look like it."""
    key, names = loose_key(name), {loose_key(one): one for one in header}
    related = [
        one
        for one in names
        if (len(key) > 2 and re.search(rf"\b{re.escape(key)}", one))
        or (len(one) > 2 and key.startswith(one))
    ]
    close = sorted(related, key=len)[:3] or difflib.get_close_matches(key, names, cutoff=0.6)
    return [names[one] for one in close]


def to_numpy(cells: Cells) -> NDArray[Any]:
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def as_text(cells: Cells) -> Cells:
    try:
        return cells if pa.types.is_string(cells.type) else cells.cast(pa.string())
    except pa.ArrowException:  # lists, or bytes that are not text
        return pa.chunked_array([list(map(cell_text, cells.to_pylist()))], pa.string())


def cell_text(cell: object) -> str | None:
    """A whole number has no decimal mark, so that it equals the same code typed as text."""
    if isinstance(cell, float | np.floating):
        return None if np.isnan(cell) else str(cell).removesuffix(".0")
    if isinstance(cell, Decimal):
        text = f"{cell:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    if isinstance(cell, bytes):
        return _BITS.get(cell) or cell.decode(errors="replace")
    return None if cell is None else str(cell)
