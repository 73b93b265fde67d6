"""What a workbook's XML says and calamine does not: where formulas and OpenDocument merges are."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

Merge = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column), from 0

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ANY_FORMULA = re.compile(rb"[<:]f[ >]")


class Formulas(NamedTuple):
    rows: dict[int, list[int]]  # by column, all from 0
    stale: bool = False  # whether the file asks for them to be worked out when it is opened


def formulas(path: Path, sheet: str) -> Formulas:
    rows: dict[int, list[int]] = defaultdict(list)
    if path.suffix.lower() == ".ods":
        for row, column, cell in _ods_cells(path, sheet, b":formula="):
            if cell.get(f"{_TABLE}formula") and not len(cell):  # a result has a paragraph
                rows[column].append(row)
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return Formulas(rows)
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        part = _xlsx_part(archive, book, sheet)
        if _ANY_FORMULA.search(archive.read(part)):
            for row, column in _xlsx_formulas(archive, part):
                rows[column].append(row)
    stale = any(one.get("fullCalcOnLoad") in ("1", "true") for one in book.iterfind("{*}calcPr"))
    return Formulas(rows, stale)


def _xlsx_part(archive: zipfile.ZipFile, book: ElementTree.Element, sheet: str) -> str:
    entry = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _xlsx_formulas(archive: zipfile.ZipFile, part: str) -> Iterator[tuple[int, int]]:
    """A row or a cell that does not state its place follows the one before."""
    row = 0
    with archive.open(part) as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag.endswith("}row"):
                row, column = int(element.get("r", row + 1)), 0
                for cell in element:
                    letters = cell.get("r", "").rstrip("0123456789")[::-1]
                    stated = sum(26**n * (ord(letter) - 64) for n, letter in enumerate(letters))
                    column = stated or column + 1
                    if len(cell) and cell[0].tag.endswith("}f"):
                        yield row - 1, column - 1
                element.clear()


def ods_merges(path: Path, sheet: str) -> list[Merge]:
    merges = []
    for row, column, cell in _ods_cells(path, sheet, b"-spanned="):
        down, across = (_count(cell, f"{way}-spanned") - 1 for way in ("rows", "columns"))
        if down or across:
            merges.append(((row, column), (row + down, column + across)))
    return merges


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _ods_cells(
    path: Path, sheet: str, sought: bytes
) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """The sheet's cells with their places, if `sought` is anywhere in the file."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if sought not in content:
        return
    for table in ElementTree.fromstring(content).iter(f"{_TABLE}table"):
        row = 0
        for cells in (
            table.iter(f"{_TABLE}table-row") if table.get(f"{_TABLE}name") == sheet else ()
        ):
            column = 0
            for cell in cells:
                yield row, column, cell
                column += _count(cell, "columns-repeated")
            row += _count(cells, "rows-repeated")
