"""Proposing a study from a table, for a person to edit. No identifier's value is ever printed."""

import json
import re

import numpy as np

from rarefed_node.data import codes, numbers, sources
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.reading import Reading
from rarefed_node.data.table import Cells
from rarefed_node.site_file import NO_RULE, SiteFile
from rarefed_shared.study import MAX_CLASSES, name_key, value_key

_MAX_LEVELS = 50
_IDENTIFYING = re.compile(
    r"\b(id|ids|mrn|ssn|nhs|uuid|name|surname|forename|initials|address|street|zip|zipcode|"
    r"postcode|phone|telephone|email|dob|birth|birthdate|index|unnamed)\b"
    r"|^(patient|pat|subject|record|case|rand|study|hosp\w*) ?(id|no|nr|num|number)$"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{1,2}[./-]\d{1,2}[./-]\d{2,4}")


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"\w[\w .+-]*", text) and text != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)


def _spellings(cells: Cells, gaps: set[str]) -> tuple[dict[str, str], np.typing.NDArray[np.intp]]:
    """The first spelling of each different value, by its key, and the rows of each."""
    texts, places = codes.distinct(cells)
    spelled: dict[str, str] = {}
    rows: dict[str, int] = {}
    for text, count in zip(texts, np.bincount(places, minlength=len(texts)), strict=True):
        if (key := value_key(text)) not in gaps:
            spelled.setdefault(key, " ".join(text.split()))
            rows[key] = rows.get(key, 0) + count
    keys = sorted(spelled, key=lambda key: (len(key) if key.isdigit() else 99, key))
    return {key: spelled[key] for key in keys}, np.array([rows[key] for key in keys], np.intp)


def _line(name: str, cells: Cells) -> str:
    """A feature's line, or a comment that says why the column is left out."""
    spelled, counts = _spellings(cells, set(codes.MISSING))
    rows, label = int(counts.sum()), _quoted(name)
    words = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name))
    column = numbers.Column(cells, NO_RULE)
    values = column.read("," if column.proves_comma else ".")
    seen = values[np.isfinite(values)]
    numeric = len(seen) >= 0.95 * rows > 0
    unique = rows >= 20 and len(spelled) >= 0.98 * rows
    if not name or _IDENTIFYING.search(words):
        return f"# {label}: left out, likely an identifier by its name"
    if any(_DATE.match(key) for key in list(spelled)[:20]):
        return f"# {label}: left out, a date, which can identify a patient"
    if unique and not (numeric and (seen != seen.round()).any()):
        return f"# {label}: left out, likely an identifier: nearly every row has its own value"
    if len(spelled) < 2:
        return f"# {label}: left out, it is empty or constant"
    if spelled.keys() <= codes.TRUTHS.keys():
        return f"{label}: {{type: boolean}}"
    if numeric:
        note = "  # some cells are not numbers" * (len(seen) < rows)
        note = note or "  # few values: a category, if they are codes" * (len(spelled) <= 6)
        return f"{label}: {{type: number}}{note}"
    if len(spelled) > min(_MAX_LEVELS, max(rows // 3, 2)):
        return f"# {label}: left out, free text or a likely identifier"
    spelled, _ = _spellings(cells, set(codes.MISSING) - {"none"})
    return f"{label}: {{type: category, values: [{', '.join(map(_quoted, spelled.values()))}]}}"


def draft(site: SiteFile, target: str, name: str) -> str:
    reading = Reading(sources.read(site, [target]))
    cells = reading.locate(target, "Correct --target.")
    table = reading.require_sound().table
    spelled, counts = _spellings(cells, set(codes.MISSING))
    if not 2 <= len(spelled) <= MAX_CLASSES:
        what = f"a target needs 2 to {MAX_CLASSES} different values, and it has {len(spelled):,}"
        raise DataError(table.name, Fault(what, column=target))
    keys = list(spelled)
    if len(keys) == 2:  # the event comes last: the yes, or else the rarer
        rarity = dict(zip(keys, -counts, strict=True))
        keys.sort(key=lambda key: (codes.TRUTHS.get(key, 0), rarity[key]))
    lines = [
        f"name: {_quoted(name)}",
        "target:",
        f"  column: {_quoted(target)}",
        "  classes:  # rename or merge them as needed. Of two, the last is the event",
        *(f"    {_quoted(spelled[key])}: [{_quoted(spelled[key])}]" for key in keys),
        "features:  # remove any that is not known at the time of prediction",
    ]
    (place,) = table.find(target)
    for number, (header, column) in enumerate(zip(table.header, table.columns, strict=True)):
        if number != place and (header or column.null_count < len(column)):
            lines.append("  " + _line(header, column))
    return "\n".join(lines) + "\n"
