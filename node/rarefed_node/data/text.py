"""Delimited text as people save it: any common separator and encoding, and notes on top."""

import contextlib
import csv
import io
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from rarefed_node.data import numbers
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import (
    HEADER_SEARCH_ROWS,
    MAX_COLUMNS,
    Cells,
    Table,
    best_header,
    loose_key,
)
from rarefed_node.site_file import NO_RULE

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 21
_LARGE_BYTES = 1 << 23
_PIECE_BYTES = 1 << 23


class _Header(NamedTuple):
    names: list[str]
    separator: str
    line: int  # the last line that it takes up


class _Piece(NamedTuple):
    rows: memoryview
    quoted: bool


def read(
    name: str, data: bytes, wanted: Collection[str], numeric: Collection[str], encoding: str | None
) -> Table:
    data = _to_utf8(name, data, encoding)
    lines = data[:_HEAD_BYTES].splitlines(keepends=True)[:HEADER_SEARCH_ROWS]
    header = _find_header(name, lines, wanted)
    if len(header.names) > MAX_COLUMNS:
        raise DataError(name, Fault(f"it has more than {MAX_COLUMNS:,} columns"))
    start = sum(map(len, lines[: header.line]))
    if header.separator != ";" and header.names[-1].endswith(";"):
        # A spreadsheet that expected semicolons has padded every line with cells that have no name.
        data, start = re.sub(rb"(?<!;)(;;;[^\r\n]*|;+(?=[\r\n]|\Z))", b"", data[start:]), 0
        header.names[-1] = header.names[-1].rstrip(";")
    if columns := _read_fast(data, start, header, numeric):
        where = np.arange(len(columns[0])) + header.line + 1
    else:
        columns, where = _read_irregular(name, memoryview(data)[start:], header)
    return Table(name, header.names, columns, where, header.separator != ",")


def _to_utf8(name: str, data: bytes, encoding: str | None) -> bytes:
    if encoding is None:
        match = charset_normalizer.from_bytes(
            data,
            cp_isolation=["utf_8", "utf_16", "utf_16_le", "cp1252"],
            threshold=1,
            preemptive_behaviour=False,
        ).best()
        encoding = match.encoding if match else "utf-8"
    try:
        data = data if encoding == "utf_8" else data.decode(encoding).encode()
    except (UnicodeError, LookupError):
        remedy = "If it is text, name its encoding in the site file, such as `encoding: cp1250`."
        raise DataError(name, Fault(f"it cannot be read as {encoding} text", remedy)) from None
    return data.removeprefix(b"\xef\xbb\xbf")


def _rows(lines: Iterator[str], separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for row in reader:
        yield reader.line_num, row


def _find_header(name: str, lines: list[bytes], wanted: Collection[str]) -> _Header:
    """The first row that names the most wanted columns, under the separator that suits it best."""
    best, best_rank = None, (0, 0)
    for separator in _SEPARATORS:
        try:
            text = (line.decode(errors="replace") for line in lines)
            rows = list(_rows(text, separator, strict=False))
        except csv.Error:
            continue  # under a wrong separator a whole line can exceed the field size limit
        score, place = best_header([[cell.rstrip(";") for cell in row] for _, row in rows], wanted)
        if score:
            line, row = rows[place]
            if (rank := (score, sum(bool(cell.strip()) for cell in row))) > best_rank:
                best, best_rank = _Header([cell.strip() for cell in row], separator, line), rank
    if best is None:
        raise no_header(name, wanted, "It needs a header, and , ; tab or | between cells.")
    return best


def no_header(name: str, wanted: Collection[str], remedy: str) -> DataError:
    names = ", ".join(sorted(wanted)[:10])
    what = f"none of its first {HEADER_SEARCH_ROWS} rows names a needed column ({names})"
    return DataError(name, Fault(what, remedy))


def _pieces(data: bytes, start: int, size: int) -> Iterator[_Piece]:
    """Whole rows, about `size` bytes at a time."""
    while start < len(data):
        end, quotes = start, 0
        while end == start or (quotes % 2 and end < len(data)):
            before, end = end, data.find(b"\n", max(end, start + size)) + 1 or len(data)
            quotes += data.count(b'"', before, end) if data.find(b'"', before, end) >= 0 else 0
        if quotes % 2:  # Arrow would let an unclosed quote swallow the rows after it
            raise pa.ArrowInvalid("a quotation mark is not closed")
        yield _Piece(memoryview(data)[start:end], bool(quotes))
        start = end


def _parse(piece: _Piece, header: _Header, floats: Collection[int]) -> list[Cells]:
    types = {str(i): pa.float64() if i in floats else pa.string() for i in range(len(header.names))}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(piece.rows),
        pyarrow.csv.ReadOptions(column_names=list(types), block_size=1 << 21, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator, newlines_in_values=piece.quoted, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
    )
    return [
        numbers.compact_cells(one) if i in floats else one for i, one in enumerate(table.columns)
    ]


def _read_regular(data: bytes, start: int, header: _Header, floats: Collection[int]) -> list[Cells]:
    """For a file in which every row has the header's width."""
    pieces = list(_pieces(data, start, _PIECE_BYTES))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parsed = list(pool.map(lambda piece: _parse(piece, header, floats), pieces))
    columns = []
    for parts in zip(*parsed, strict=True):
        widest = pa.float64() if any(part.type == pa.float64() for part in parts) else parts[0].type
        columns.append(pa.chunked_array([c for p in parts for c in p.cast(widest).chunks], widest))
    return columns


def _read_fast(data: bytes, start: int, header: _Header, numeric: Collection[str]) -> list[Cells]:
    """In a large file, columns that begin as plain numbers are never held as text. Empty if the
    file is irregular."""
    with contextlib.suppress(pa.ArrowInvalid):
        if len(data) - start > _LARGE_BYTES and numeric:
            sample = _parse(next(_pieces(data, start, 1 << 16)), header, ())
            floats = {
                place
                for place, (name, cells) in enumerate(zip(header.names, sample, strict=True))
                if loose_key(name) in numeric
                and numbers.Column(cells, NO_RULE).is_plain(header.separator != ",")
            }
            return _read_regular(data, start, header, floats)
    with contextlib.suppress(pa.ArrowInvalid):
        return _read_regular(data, start, header, ())
    return []


def _read_irregular(
    name: str, body: memoryview, header: _Header
) -> tuple[list[Cells], np.typing.NDArray[np.int64]]:
    """Forgives blank rows and empty cells past the last column. Other widths are faults."""
    width = len(header.names)
    named = max(place for place, cell in enumerate(header.names, 1) if cell)
    rows, kept, ragged, line = [], [], [], 0
    text = io.TextIOWrapper(io.BytesIO(body), "utf-8", errors="replace", newline="")
    try:
        for line, row in _rows(text, header.separator, strict=True):
            if not "".join(row).strip():
                continue
            if len(row) < named or "".join(row[width:]).strip():
                ragged.append(header.line + line)
            rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
            kept.append(header.line + line)
    except csv.Error:
        fault = Fault("a quotation mark is not closed", lines=[header.line + line + 1])
        raise DataError(name, fault) from None
    if ragged:
        remedy = (
            "Delete notes or totals under the table, name every column in the header, and quote "
            "any cell that holds the separator, as a decimal comma may."
        )
        what = f"some rows do not have the header's {named} cells"
        raise DataError(name, Fault(what, remedy, lines=ragged))
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [pa.chunked_array([cells], pa.string()) for cells in columns], np.array(kept, np.int64)
