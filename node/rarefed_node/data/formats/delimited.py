"""Delimited text as people save it: any common separator and encoding, and notes on top."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from bs4 import UnicodeDammit

from rarefed_node.data import heading, numbers
from rarefed_node.data.formats import records
from rarefed_node.data.formats.records import Layout, Records, StrayQuoteError
from rarefed_node.data.heading import Heading
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Column, Table, loose_key
from rarefed_node.site_file import NO_RULE, SiteFile

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 22
_LARGE_BYTES = 1 << 23
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d\d?")

# A spreadsheet that expected semicolons pads every line with cells that have no name.
_PADDING = re.compile(rb"(?<!;)(;;;[^\r\n]*|;+(?=[\r\n]|\Z))")


def read(
    name: str, data: bytes, site: SiteFile, wanted: Collection[str], numeric: Collection[str]
) -> Table:
    if not data:
        raise DataError(name, Fault("it is empty"))
    data = _to_utf8(name, data, site.encoding)
    separator, sample, top_rows = _find_heading(name, data, site, wanted)
    top_rows.require_sound(name)
    if separator != ";" and sample[top_rows.header][1][-1].endswith(";"):
        data = _PADDING.sub(b"", data)
        sample = _sample(data, separator, site)
    header = [cell.strip() for cell in sample[top_rows.header][1]]
    patients = [row for _, row in sample[top_rows.body :] if "".join(row).strip()]
    named = max(place for place, cell in enumerate(header, 1) if cell)
    widths = Counter(len(row) for row in patients if not "".join(row[len(header) :]).strip())
    usual = min(widths, key=lambda width: (-widths[width], width), default=len(header))
    lines_above = sample[: top_rows.body][-1][0]
    layout = Layout(separator, site.quoting, named, max(usual, named), top_rows.body, lines_above)
    start = sum(map(len, _head(data)[:lines_above]))

    dot_may_group = separator != "," or any(
        _DECIMAL_COMMA.fullmatch(cell) for row in patients for cell in row
    )
    plain = {}
    if len(data) - start > _LARGE_BYTES:
        plain = _plain_numbers(
            header[:named], patients, numeric, dot_may_group and not site.decimal
        )
    body = _parse(name, data, start, layout, plain)
    if overlong := body.rows_with_cells_past(len(header)):
        raise DataError(name, records.ragged(named, overlong))
    return Table(
        name,
        header[: len(body.columns)],
        [Column(cells) for cells in body.columns[: len(header)]],
        body.rows,
        heading_rows=top_rows.body,
        empty_lines=body.empty_lines,
        dot_may_group=dot_may_group,
        shows_point=any(plain.values()),
        warnings=top_rows.warnings,
    )


def _to_utf8(name: str, data: bytes, encoding: str | None) -> bytes:
    remedy = "If it is text, name its encoding in the site file, such as `encoding: cp1250`."
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff").encode()
        except UnicodeError, LookupError:
            raise DataError(name, Fault(f"it cannot be read as {encoding} text", remedy)) from None
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text, used = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if decoded.contains_replacement_characters or not used.startswith(("utf", "cp1252")):
        raise DataError(name, Fault("it is not UTF-8, UTF-16 or Windows-1252 text", remedy))
    return decoded.markup if used == "utf-8" else text.encode()


def _head(data: bytes) -> list[bytes]:
    lines = data[:_HEAD_BYTES].split(b"\n", heading.SAMPLE_ROWS)
    return b"\n".join(lines[: heading.SAMPLE_ROWS]).splitlines(keepends=True)[: heading.SAMPLE_ROWS]


def _sample(data: bytes, separator: str, site: SiteFile) -> list[tuple[int, list[str]]]:
    """The first rows, each with the number of the line that it ends on."""
    lines = (line.decode(errors="replace") for line in _head(data))
    reader = records.reader(lines, separator, site.quoting)
    return [(reader.line_num, row) for row in reader]


def _find_heading(
    name: str, data: bytes, site: SiteFile, wanted: Collection[str]
) -> tuple[str, list[tuple[int, list[str]]], Heading]:
    """Under the separator with which a row names the most wanted columns."""
    best, best_rank = None, (0, 0)
    for separator in _SEPARATORS:
        sample = _sample(data, separator, site)
        top_rows = heading.find([[c.rstrip(";") for c in row] for _, row in sample], wanted, site)
        if top_rows.matches:
            rank = (
                top_rows.matches,
                sum(bool(cell.strip()) for cell in sample[top_rows.header][1]),
            )
            if rank > best_rank:
                best, best_rank = (separator, sample, top_rows), rank
    if best:
        return best
    remedy = "It needs a header, and , ; tab or | between cells."
    if b"\0" in data[:100]:
        remedy = "If it is UTF-16 text, add `encoding: utf-16-le` to the site file."
    raise heading.missing(name, wanted, site, remedy)


def _plain_numbers(
    header: list[str], patients: list[list[str]], numeric: Collection[str], needs_proof: bool
) -> dict[int, bool]:
    """The columns that begin as plain numbers, and whether each proves the decimal point."""
    plain = {}
    for place, name in enumerate(header):
        if loose_key(name) in numeric:
            cells = [row[place] for row in patients if place < len(row)]
            sample = numbers.Numbers(
                Column.of_objects([c for c in cells if c not in records.NULLS]), NO_RULE
            )
            if sample.is_plain and (sample.marks or not needs_proof):
                plain[place] = bool(sample.marks)
    return plain


def _parse(name: str, data: bytes, start: int, layout: Layout, plain: Collection[int]) -> Records:
    """By the quickest way that fits. In a large file, plain numbers are never held as text."""
    try:
        return (
            (records.regular(data, start, layout, plain) if plain else None)
            or records.regular(data, start, layout, ())
            or records.irregular(name, data, start, layout)
        )
    except StrayQuoteError as stray:
        remedy = "If quotation marks are ordinary text here, add `quoting: false` to the site file."
        if stray.well_formed:
            what = "a quoted cell runs over lines that look like patients"
            remedy += " If they are one note, add `quoting: true`."
        else:
            what = "a quotation mark is not closed"
            # Databases write tabs with no quoting. Then each line has exactly the header's cells.
            if literal := records.regular(data, start, replace(layout, quoting=False), ()):
                return literal
        raise DataError(name, Fault(what, remedy, detail=f"line {stray.line}")) from None
