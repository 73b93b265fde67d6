"""Proposing a study from a table, for a person to edit. No identifier's value is ever printed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rarefed_node.data import codes, complaints, identifiers, reading, visits
from rarefed_node.data.complaints import yaml_text
from rarefed_node.data.numbers import Numbers
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.reading import Reading
from rarefed_node.data.table import Column, Table, loose_key
from rarefed_node.site_file import Rule, SiteFile
from rarefed_shared.columns import MAX_CLASSES, Text, value_key

_MAX_LEVELS = 50
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{1,2}[./-]\d{1,2}[./-]\d{2,4}")
_TEXT = TypeAdapter(Text)


@dataclass(frozen=True)
class _Tally:
    """A column's different values by their keys, after its labels and the site file's rule."""

    spelled: dict[str, str]
    rows: Counter[str]
    has_empty: bool

    @property
    def sure(self) -> list[str]:
        """Those that cannot be gaps."""
        return [key for key in self.spelled if key not in codes.DOUBTFUL]

    @property
    def is_ticked_or_empty(self) -> bool:
        return self.has_empty and [codes.TRUTHS.get(key) for key in self.spelled] == [1]


def _tally(interpreted: Reading, column: Column, rule: Rule) -> _Tally:
    texts, places = column.distinct()
    counts = np.bincount(places[interpreted.records >= 0], minlength=len(texts)).tolist()
    stated, spelled, rows = codes.stated(rule), dict[str, str](), Counter[str]()
    for text, count in zip(texts, counts, strict=True):
        label = column.labels.get(text, text)
        meaning = stated.get(value_key(text), stated.get(value_key(label), label))
        if count and meaning is not None:
            spelled.setdefault(value_key(meaning), " ".join(meaning.split()))
            rows[value_key(meaning)] += count
    keys = sorted(spelled.keys() - (codes.GAPS - codes.DOUBTFUL))
    keys.sort(key=lambda key: len(key) if key.isdigit() else 99)
    return _Tally(
        {key: spelled[key] for key in keys}, Counter({k: rows[k] for k in keys}), "" in rows
    )


def _fits_a_study(text: str) -> bool:
    try:
        _TEXT.validate_python(text)
    except ValidationError:
        return False
    return True


def _feature(name: str, interpreted: Reading, column: Column, rule: Rule) -> str:
    """A feature's line, or a comment that says why the column is left out."""
    key, tally = yaml_text(name), _tally(interpreted, column, rule)
    rows = sum(tally.rows[one] for one in tally.sure)
    parser = Numbers(column, rule)
    values = parser.read("," if parser.marks == {","} else ".")[interpreted.records >= 0]
    numbers = values[np.isfinite(values)]
    is_number = 2 * len(numbers) > rows > 0
    if len(numbers) < 0.95 * rows:  # among many words, a few numbers are codes
        is_number = is_number and len(np.unique(numbers)) > 6
    if column.labels:
        is_number = is_number and len(np.unique(numbers)) > 2 * len(column.labels)

    if identifiers.is_named_so(name):
        return f"# {key}: left out, likely an identifier by its name"
    if any(_DATE.match(one) for one in tally.sure[:20]):
        return f"# {key}: left out, a date. For criteria and formulas, list it under `columns`"
    if identifiers.has_such_values(name, tally.sure, rows, numbers if is_number else None):
        return f"# {key}: left out, likely an identifier: most rows have a value of their own"
    if tally.is_ticked_or_empty:
        return f"{key}: {{type: boolean}}  # {complaints.empty_may_mean_no(name, 'no')}"
    if len(tally.spelled) < 2:
        return f"# {key}: left out, it is empty or constant"
    if {codes.TRUTHS.get(one) for one in tally.sure} == {0, 1}:
        return f"{key}: {{type: boolean}}"
    if is_number and len(tally.sure) > 1:
        note = "  # few values: a category, if they are codes" * (len(tally.spelled) <= 6)
        if len(numbers) < rows:
            note = "  # some cells are not numbers: `rarefed node check` says how to map them"
        return f"{key}: {{type: number}}{note}"
    levels = tally.spelled.values()
    if len(levels) > min(_MAX_LEVELS, max(rows // 3, 2)) or not all(map(_fits_a_study, levels)):
        return f"# {key}: left out, free text or a likely identifier"
    return f"{key}: {{type: category, values: [{', '.join(map(yaml_text, levels))}]}}"


def _classes(name: str, interpreted: Reading, tally: _Tally) -> Iterator[str]:
    spelled, keys = dict(tally.spelled), list(tally.spelled)
    if tally.is_ticked_or_empty:
        yield f"# {complaints.empty_may_mean_no(name, 'no')}"
        spelled["no"], keys = "no", ["no", *keys]
    elif codes.is_yes_or_no(tally.sure):
        keys = tally.sure
    elif len(keys) == 1 and tally.has_empty:
        remedy = complaints.empty_may_mean_no(name, "no")
        raise DataError(
            interpreted.table.name, Fault("it has one value and empty cells", remedy, name)
        )
    if not 2 <= len(keys) <= MAX_CLASSES or not all(_fits_a_study(spelled[key]) for key in keys):
        what = f"a target needs 2 to {MAX_CLASSES} short values, and it has {len(keys):,}"
        raise DataError(interpreted.table.name, Fault(what, column=name))
    if len(keys) == 2:  # the event comes last: the yes, or else the rarer
        keys.sort(key=lambda k: (codes.TRUTHS.get(k, -(k in codes.DOUBTFUL)), -tally.rows[k]))
    for text in (yaml_text(spelled[key]) for key in keys):
        yield f"{text}: [{text}]"


def _features(interpreted: Reading, site: SiteFile, target: str) -> Iterator[str]:
    table = interpreted.table
    renamed = {loose_key(rule.source): name for name, rule in site.columns.items() if rule.source}
    structure = (site.patient_id, site.one_row_per, site.visit_column)
    structural = {loose_key(one or "") for one in (*structure, *visits.REDCAP_COLUMNS)}
    taken = {loose_key(target)}
    for place, (header, column) in enumerate(zip(table.header, table.columns, strict=True)):
        name = renamed.get(loose_key(header), " ".join(header.split()))
        if table.find(site.local_name(target) or target) == [place] or (
            not name and column.empty().all()
        ):
            continue
        if name and (len(table.find(name)) > 1 or loose_key(name) in taken):
            yield f"# {yaml_text(name)}: left out, several columns have this name"
        elif loose_key(header) in structural or site.rule(name).absent:
            yield f"# {yaml_text(name)}: left out, likely an identifier or a part of the layout"
        elif not _fits_a_study(name):
            yield f"# {yaml_text(name[:60])}: left out, give it a shorter name with `from`"
        elif column.faults:
            yield f"# {yaml_text(name)}: left out, {column.faults[0].tell('local')}"
        else:
            yield _feature(name, interpreted, column, site.rule(name))
        taken.add(loose_key(name))


def draft(site: SiteFile, target: str, name: str, table: Table | None = None) -> str:
    """Of the `table`, or else of the site's source."""
    local = site.local_name(target) or target
    interpreted = reading.interpret(table or reading.open_source(site, {}, [local]), site, {})
    column = interpreted.locate(local, "Correct --target.")
    interpreted.require_sound()
    assert column
    notes = [fault.tell("local") for fault in interpreted.table.warnings]
    if not site.one_row_per and (record := visits.redcap_record_column(interpreted.table)):
        notes.append(complaints.gathering(record))
    classes = _classes(target, interpreted, _tally(interpreted, column, site.rule(target)))
    lines = [
        *(f"# {' '.join(note.split())}" for note in notes),
        f"name: {yaml_text(name)}",
        "target:",
        f"  column: {yaml_text(target)}",
        "  classes:  # rename or merge them as needed. Of two, the last is the event",
        *(f"    {line}" for line in classes),
        "features:  # remove any that is not known at the time of prediction",
        *(f"  {line}" for line in _features(interpreted, site, target)),
    ]
    return "\n".join(lines) + "\n"
