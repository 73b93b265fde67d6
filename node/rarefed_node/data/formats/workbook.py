"""Excel and OpenDocument workbooks: the sheet that has the columns, as a person sees it."""

import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from rarefed_node.data import heading
from rarefed_node.data.codes import GAPS
from rarefed_node.data.formats import sheet_xml
from rarefed_node.data.formats.sheet_xml import Merge
from rarefed_node.data.heading import Heading
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Column, Table, cell_text, loose_key
from rarefed_node.site_file import SiteFile

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_Grid = list[list[Any]]


class _Sheet(NamedTuple):
    cells: CalamineSheet
    merges: list[Merge]
    heading: Heading


def read(path: Path, site: SiteFile, wanted: Collection[str]) -> Table:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet, warnings = _choose(path, book, site, wanted)
        formulas = sheet_xml.formulas(path, sheet.cells.name)
    except CalamineError, zipfile.BadZipFile, ParseError:
        what = "it is not a workbook, or is damaged or protected by a password"
        raise DataError(path.name, Fault(what)) from None
    top_rows = sheet.heading
    top_rows.require_sound(path.name)
    grid = _grid(sheet.cells, None)
    faults = _uncomputed(grid, formulas, top_rows.body)
    for place, rows in _spread(grid, sheet.merges, top_rows.body).items():
        what = "some cells are merged with the one to their left"
        faults[place].append(Fault(what, "Unmerge them, and give each its value.", rows=rows))

    header = [(cell_text(cell) or "").strip() for cell in grid[top_rows.header]]
    width = max(place for place, name in enumerate(header, 1) if name)
    body = [row[:width] for row in grid[top_rows.body :]]
    while body and body[-1].count(None) == width:
        body.pop()
    columns = [
        replace(_column([row[place] for row in body]), faults=tuple(faults[place]))
        for place in range(width)
    ]
    return Table(
        path.name,
        header[:width],
        columns,
        np.arange(len(body)) + top_rows.body + 1,
        heading_rows=top_rows.body,
        dot_may_group=True,
        warnings=(*top_rows.warnings, *warnings),
    )


def _column(cells: list[Any]) -> Column:
    if CellError in set(map(type, cells)):
        cells = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
    return Column.of_objects(cells)


def _grid(sheet: CalamineSheet, rows: int | None) -> _Grid:
    return sheet.to_python(False, rows, preserve_errors=True, empty_as_none=True)


def _choose(
    path: Path, book: CalamineWorkbook, site: SiteFile, wanted: Collection[str]
) -> tuple[_Sheet, list[Fault]]:
    """The sheet whose header names the most wanted columns, and doubts about the others."""
    if site.sheet is not None and site.sheet not in book.sheet_names:
        what = f'it has no sheet "{site.sheet}"'
        raise DataError(path.name, Fault(what, detail=f"it has {', '.join(book.sheet_names)}"))
    best, matches, unread = None, {}, []
    is_ods = path.suffix.lower() == ".ods"
    for name in [site.sheet] if site.sheet else book.sheet_names:
        try:
            cells = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        except CalamineError:
            remedy = "It is damaged, or has a cell so far from the others that it is too large."
            unread.append(Fault("a sheet cannot be read", remedy, detail=name))
            continue
        if cells.start is None or cells.start[0] >= heading.SAMPLE_ROWS:
            continue
        merges = sheet_xml.ods_merges(path, name) if is_ods else cells.merged_cell_ranges
        sample = _grid(cells, heading.SAMPLE_ROWS)
        _spread(sample, merges, len(sample))
        top_rows = heading.find(sample, wanted, site)
        matches[name] = top_rows.matches
        if top_rows.matches > (best.heading.matches if best else 0):
            best = _Sheet(cells, merges, top_rows)
    if best is None and unread:
        raise DataError(path.name, *unread)
    if best is None:
        raise heading.missing(path.name, wanted, site, "One of its sheets needs a header row.")
    remedy = "Name the one to use in the site file: `sheet: NAME`."
    most = matches.pop(best.cells.name)
    if tied := [name for name, count in matches.items() if count == most]:
        names = ", ".join([best.cells.name, *tied])
        raise DataError(path.name, Fault("several sheets have the columns", remedy, detail=names))
    if similar := [name for name, count in matches.items() if 2 * count > most]:
        what = f'only the sheet "{best.cells.name}" is read, though others have most of the columns'
        unread.append(Fault(what, remedy, detail=", ".join(similar)))
    return best, unread


def _spread(grid: _Grid, merges: Iterable[Merge], body: int) -> dict[int, list[int]]:
    """Gives a merged cell's value to each row that it covers, unless the row has nothing of its
    own and so only makes the one above taller.

    A value merged across columns belongs to no one of them. Returns those rows, by column.
    """
    across: dict[int, list[int]] = defaultdict(list)
    for (top, left), (bottom, right) in merges:
        if top >= len(grid) or left >= len(grid[top]) or (value := grid[top][left]) is None:
            continue
        for row in grid[top + 1 : bottom + 1]:
            if row.count(None) < len(row):
                row[left] = value
        if top >= body and loose_key(cell_text(value) or "") not in GAPS:
            for place in range(left + 1, right + 1):
                across[place].append(top + 1)
    return {place: sorted(rows) for place, rows in across.items()}


def _uncomputed(grid: _Grid, formulas: sheet_xml.Formulas, body: int) -> dict[int, list[Fault]]:
    """Programs that write formulas without working them out store no result, or 0 for all."""
    faults: dict[int, list[Fault]] = defaultdict(list)
    for place, rows in formulas.rows.items():
        results = {
            row + 1: grid[row][place] if row < len(grid) and place < len(grid[row]) else None
            for row in rows
            if row >= body
        }
        all_zero = formulas.stale and all(result == 0 for result in results.values())
        if lacking := [row for row, result in results.items() if result is None or all_zero]:
            remedy = "Open the workbook in a spreadsheet program, recalculate it and save it."
            faults[place].append(Fault("some formulas have no stored result", remedy, rows=lacking))
    return faults
