"""Cutting the lines of delimited text into cells, so that every line is accounted for.

Arrow parses a regular file quickly, and the csv module any other. Both let a stray quotation mark
swallow the lines after it, so each cell that spans lines is looked at.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from rarefed_node.data import numbers
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Cells, Column, to_numpy
from rarefed_shared.arrays import Mask

NULLS = ("", "NA", "N/A", "NULL", "?")  # the gaps that a column of plain numbers may have

_PIECE_BYTES = 1 << 23
_MOST_RESERVED = 1 << 29
_CHUNK_CELLS = 1 << 20
_NUMBER = re.compile(r'\s*"?[+-]?\d[\d.,]*"?\s*')

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Layout:
    separator: str
    quoting: bool | None  # as in the site file
    named: int  # cells up to the header's last name
    width: int  # cells in a usual row
    rows_above: int
    lines_above: int


@dataclass(frozen=True)
class Records:
    columns: list[Cells]
    rows: NDArray[np.int64]  # as a spreadsheet numbers them
    empty_lines: int

    def rows_with_cells_past(self, width: int) -> list[int]:
        extra = [~Column(cells).empty() for cells in self.columns[width:]]
        return self.rows[np.any(extra, axis=0)].tolist() if extra else []


class StrayQuoteError(Exception):
    def __init__(self, line: int, well_formed: bool) -> None:
        self.line, self.well_formed = line, well_formed


class _Piece(NamedTuple):
    columns: list[Cells]
    has_cells: Mask  # for each record; an empty line has none
    lines: int
    long_rows: list[tuple[int, list[str]]]  # those that span lines, after how many of the piece's


def reader(lines: Iterable[str], separator: str, quoting: bool | None, strict: bool = False) -> Any:
    return csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_NONE if quoting is False else csv.QUOTE_MINIMAL,
    )


def ragged(named: int, rows: Sequence[int]) -> Fault:
    remedy = (
        "Delete notes or totals under the table, name every column in the header, and quote "
        "any cell that holds the separator, as a decimal comma may."
    )
    return Fault(f"some rows do not have the header's {named} cells", remedy, rows=rows)


def _check_long_row(lines: Sequence[str], line: int, layout: Layout) -> None:
    """Raises unless these lines, which quotation marks tie together, are truly one row."""
    try:
        list(reader(lines, layout.separator, True, strict=True))
    except csv.Error:
        raise StrayQuoteError(line, well_formed=False) from None
    first, *others = (one.split(layout.separator) for one in lines)
    if layout.quoting or len(first) < layout.named:
        return
    numeric = sum(bool(_NUMBER.fullmatch(cell)) for cell in first)
    for cells in others:
        if (
            len(cells) >= layout.named
            and 2 * sum(map(bool, map(_NUMBER.fullmatch, cells))) >= numeric
        ):
            raise StrayQuoteError(line, well_formed=True)


def _pieces(data: bytes, start: int) -> Iterator[memoryview]:
    """Whole lines, cut where no quotation mark seems open. `_parse_piece` notices a wrong cut."""
    while start < len(data):
        end, quotes = start, 0
        while end == start or (quotes % 2 and end < len(data)):
            before, end = end, data.find(b"\n", max(end, start + _PIECE_BYTES)) + 1 or len(data)
            quotes += data.count(b'"', before, end) if data.find(b'"', before, end) >= 0 else 0
        yield memoryview(data)[start:end]
        start = end


def _parse_piece(piece: memoryview, layout: Layout, floats: Collection[int]) -> _Piece:
    # Arrow asks for the whole piece's size for each column of plain text, and the heap keeps it.
    is_wide = (layout.width - len(floats)) * len(piece) > _MOST_RESERVED
    words = pa.dictionary(pa.int32(), pa.string()) if is_wide else pa.string()
    types = {str(i): pa.float64() if i in floats else words for i in range(layout.width)}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(piece),
        pyarrow.csv.ReadOptions(
            column_names=list(types), block_size=min(len(piece) + 1, 1 << 30), use_threads=False
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            quote_char=layout.quoting is not False and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=NULLS),
    )
    if is_wide:
        table = table.cast(
            pa.schema({n: pa.string() if t is words else t for n, t in types.items()})
        )
    text = np.frombuffer(piece, np.uint8)
    starts = np.append(0, np.flatnonzero(text[:-1] == ord("\n")) + 1)
    spans = np.ones(table.num_rows, np.int64)
    if table.num_rows != len(starts):
        for cells in table.columns:
            if pa.types.is_string(cells.type):
                spans += to_numpy(pc.count_substring(cells, "\n"))
    if spans.sum() != len(starts):
        raise pa.ArrowInvalid("the rows do not account for the lines")
    first, starts = np.cumsum(spans) - spans, np.append(starts, len(piece))
    long_rows = [
        (line, list(io.StringIO(str(piece[starts[line] : starts[line + span]], "utf-8"), "")))
        for line, span in zip(first[spans > 1].tolist(), spans[spans > 1].tolist(), strict=True)
    ]
    has_cells = ~np.isin(text[starts[first]], list(b"\r\n"))
    columns = (table if has_cells.all() else table.filter(has_cells)).columns
    columns = [numbers.compact_cells(one) if i in floats else one for i, one in enumerate(columns)]
    return _Piece(columns, has_cells, len(starts) - 1, long_rows)


def regular(data: bytes, start: int, layout: Layout, floats: Collection[int]) -> Records | None:
    """None unless every row has the usual width, and the columns at `floats` are numbers."""
    if data.find(b"\n", start) < 0:
        data, start = data[start:].replace(b"\r", b"\n"), 0
    try:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            pieces = list(pool.map(lambda p: _parse_piece(p, layout, floats), _pieces(data, start)))
    except pa.ArrowInvalid:
        return None
    if not pieces:
        return None
    line = layout.lines_above + 1
    for piece in pieces:
        for offset, lines in piece.long_rows:
            _check_long_row(lines, line + offset, layout)
        line += piece.lines
    columns = []
    for parts in zip(*(piece.columns for piece in pieces), strict=True):
        widest = pa.float64() if any(part.type == pa.float64() for part in parts) else parts[0].type
        columns.append(pa.chunked_array([c for p in parts for c in p.cast(widest).chunks], widest))
    has_cells = np.concatenate([piece.has_cells for piece in pieces])
    rows = np.flatnonzero(has_cells) + layout.rows_above + 1
    return Records(columns, rows, len(has_cells) - len(rows))


def irregular(name: str, data: bytes, start: int, layout: Layout) -> Records:
    """Forgives blank rows of any width, and rows that stop after the last named column.

    A row with a cell too many is a fault even if that cell is empty: a separator inside an
    unquoted note would have moved the values after it.
    """
    width, taken = layout.width, list[str]()

    def lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(data[start:]), "utf-8", newline=""):
            taken.append(line)
            yield line

    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    pending: list[list[str]] = []

    def store() -> None:
        for column, cells in zip(chunks, zip(*pending, strict=True), strict=False):
            column.append(pa.array(cells, pa.string()))
        pending.clear()

    rows, uneven, empty_lines, line = [], [], 0, layout.lines_above + 1
    parsed = reader(lines(), layout.separator, layout.quoting)
    for number, cells in enumerate(parsed, layout.rows_above + 1):
        if len(taken) > 1:
            _check_long_row(taken, line, layout)
        line += len(taken)
        taken.clear()
        is_blank = not "".join(cells).strip()
        if is_blank and len(cells) < 2:
            empty_lines += 1
        elif is_blank or layout.named <= len(cells) <= width:
            rows.append(number)
            pending.append((cells + [""] * width)[:width])
        else:
            uneven.append(number)
        if len(pending) * width >= _CHUNK_CELLS:
            store()
    if uneven:
        raise DataError(name, ragged(layout.named, uneven))
    store()
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    return Records(columns, np.array(rows, np.int64), empty_lines)
