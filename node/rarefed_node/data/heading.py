"""What stands above the patients in a text file or a sheet: titles, the header and labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from rarefed_node.data.codes import GAPS
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import MAX_COLUMNS, cell_text, loose_key
from rarefed_node.site_file import MAX_HEADING_ROWS, SiteFile

SAMPLE_ROWS = 2 * MAX_HEADING_ROWS  # the heading, and patients to tell it from

_MAX_LABEL_ROWS = 3
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*")
_MEASURED = re.compile(r"[<>≤≥=~ +-]*\d[\d.,:/ -]*\+?")  # also "> 89" and dates

_Row = dict[int, str]  # the loose keys of the cells that are not empty, by place


class Heading(NamedTuple):
    matches: int  # how many of the wanted columns the header names
    header: int  # places among the rows, from 0
    body: int
    faults: tuple[Fault, ...] = ()
    warnings: tuple[Fault, ...] = ()

    def require_sound(self, source: str) -> None:
        if self.faults:
            raise DataError(source, *self.faults)


def find(sample: Sequence[Sequence[object]], wanted: Collection[str], site: SiteFile) -> Heading:
    """`sample` is the first SAMPLE_ROWS rows, and `wanted` the loose keys of needed columns."""
    rows = [
        {place: key for place, cell in enumerate(row) if (key := loose_key(cell_text(cell) or ""))}
        for row in sample
    ]
    places = [site.header_row - 1] if site.header_row else _possible_headers(rows)
    ranks = [
        (len(set(rows[place].values()).intersection(wanted)), len(rows[place]), -place)
        for place in places
        if place < len(rows)
    ]
    matches, _, from_top = max(ranks, default=(0, 0, 0))
    if not matches:
        return Heading(0, 0, 1)
    header, faults, warnings = -from_top, [], []
    if len(sample[header]) > MAX_COLUMNS:
        faults.append(Fault(f"it has more than {MAX_COLUMNS:,} columns"))
    above = [n for n, row in enumerate(rows[:header], 1) if _is_patient(row, len(rows[header]))]
    if above and not site.header_row:
        remedy = "Move them under it, or if they are no patients set `header_row` in the site file."
        faults.append(Fault("rows above the header look like patients", remedy, rows=above))
    body = site.first_row - 1 if site.first_row else _after_labels(rows, header + 1)
    if body <= header:
        faults.append(Fault("`first_row` in the site file is not below the header"))
    if body > header + 1 and not site.first_row:
        what = "labels under the header are skipped"
        remedy = f"If they are patients, add `first_row: {header + 2}` to the site file."
        warnings.append(Fault(what, remedy, rows=range(header + 2, body + 1)))
    return Heading(matches, header, body, tuple(faults), tuple(warnings))


def missing(source: str, wanted: Collection[str], site: SiteFile, remedy: str) -> DataError:
    names = ", ".join(sorted(wanted)[:10])
    where = "its `header_row` names no"
    if not site.header_row:
        where = f"none of its first {MAX_HEADING_ROWS} rows names a"
    return DataError(source, Fault(f"{where} needed column ({names})", remedy))


def _possible_headers(rows: Sequence[_Row]) -> list[int]:
    """Below the first full row, one that reads like a patient's is never matched. Otherwise a study
    could name a value as a column, and learn from the error whether some patient has it.

    A name may recur in the row next to it, since a label often repeats its column's name.
    """
    seen: dict[tuple[int, str], list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        for cell in row.items():
            seen[cell].append(place)
    full = max(map(len, rows), default=0) * 2 / 3
    first = next((place for place, row in enumerate(rows) if len(row) >= full), 0)

    def is_value(cell: tuple[int, str]) -> bool:
        return seen[cell][-1] - seen[cell][0] > 1 or bool(_NUMBER.fullmatch(cell[1]))

    return [
        place
        for place, row in enumerate(rows[:MAX_HEADING_ROWS])
        if place <= first or not any(map(is_value, row.items()))
    ]


def _is_patient(row: _Row, width: int) -> bool:
    numbers = [cell for cell in row.values() if _NUMBER.fullmatch(cell)]
    counts_columns = all(cell.isdecimal() and len(cell) < 6 for cell in numbers) and all(
        int(b) == int(a) + 1 for a, b in pairwise(numbers)
    )
    return len(row) >= width * 2 / 3 and len(numbers) > len(row) / 2 and not counts_columns


def _after_labels(rows: Sequence[_Row], body: int) -> int:
    """Skips rows of labels or units: words above numbers, with no cell that a patient has,
    or nothing but dashes there."""
    below = rows[body + _MAX_LABEL_ROWS :] or rows[body + 1 :]
    values: dict[int, list[str]] = defaultdict(list)
    for row in below:
        for place, cell in row.items():
            if cell not in GAPS:
                values[place].append(cell)
    numeric = {
        place
        for place, cells in values.items()
        if sum(bool(_MEASURED.fullmatch(cell)) for cell in cells) >= 0.8 * len(cells)
    }
    for row in rows[body : body + _MAX_LABEL_ROWS]:
        words = {place: cell for place, cell in row.items() if cell not in GAPS}
        is_value = (_MEASURED.fullmatch(cell) or cell in values[p] for p, cell in words.items())
        needed = 1 if len(below) >= 10 else 2
        is_labels = len(words) > 1 and len(numeric & words.keys()) >= needed and not any(is_value)
        if not (is_labels or (set(row.values()) == {"-"} and len(numeric & row.keys()) > 1)):
            break
        body += 1
    return body
