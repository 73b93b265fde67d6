"""The one way from a source's cells to a study's columns, with every fault found in one pass.

Training, checking, drafting and every kind of prediction go through `interpret`. A *row* is the
source's. A *record* is a row that is not blank, or all the rows that `one_row_per` gathers.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rarefed_node.data import codes, complaints, dates, numbers, sources, visits
from rarefed_node.data.numbers import Numbers
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.table import Column, Table, loose_key, nearest
from rarefed_node.side_by_side import each
from rarefed_node.site_file import SiteFile, Take
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.columns import Feature, Target, value_key
from rarefed_shared.model.inputs import Values

Wanted = Mapping[str, Feature | Target]


@dataclass
class Reading:
    """What could be read. A column with a fault is there as far as it was understood."""

    table: Table
    records: Indices  # (rows,): each row's record, or -1 if it is blank
    columns: dict[str, Values] = field(default_factory=dict)  # each (records,)
    faults: list[Fault] = field(default_factory=list)
    # For each feature, the rows whose values lay outside its range and became gaps, and the values.
    strays: dict[str, tuple[Indices, Values]] = field(default_factory=dict)

    @cached_property
    def count(self) -> int:
        return int(self.records.max(initial=-1)) + 1

    def require_sound(self) -> Reading:
        if self.faults:
            raise DataError(self.table.name, *self.faults)
        return self

    def rows_of(self, records: Mask | Indices) -> Indices:
        """The places of these records' rows in the table."""
        chosen = np.zeros(self.count + 1, bool)
        chosen[:-1][records] = True
        return np.flatnonzero(chosen[self.records])

    def locate(self, name: str, remedy: str) -> Column | None:
        places = self.table.find(name)
        if len(places) == 1:
            column = self.table.columns[places[0]]
            self.faults += [replace(fault, column=name) for fault in column.faults]
            return column
        if places:
            self.faults.append(Fault("several columns have this name", "Rename all but one.", name))
        else:
            near = nearest(name, self.table.header)
            detail = f"the nearest: {', '.join(one[:80] for one in near)}" if near else ""
            self.faults.append(Fault("there is no such column", remedy, name, detail=detail))
        return None

    def column(self, name: str) -> Column:
        """One that `locate` has found."""
        return self.table.columns[self.table.find(name)[0]]

    def about(self, name: str, rows: Indices, what: str, remedy: str) -> Fault:
        """A fault at these places of the source's column `name`, which it quotes."""
        texts, places = self.column(name).distinct()
        quoted = list(dict.fromkeys(texts[place] for place in places[rows[:1000]]))
        return Fault(what, remedy, name, self.table.rows[rows].tolist(), quoted)

    def complain(self, name: str, rows: Indices, what: str, remedy: str) -> None:
        if len(rows):
            self.faults.append(self.about(name, rows, what, remedy))

    def identify(
        self, name: str, key: str, what: str, gaps: Container[str] = codes.GAPS
    ) -> tuple[list[str], Indices]:
        """The different identifiers in a column, and each record's place among them. `key` is
        where the user named the column, and `what` the thing that it identifies."""
        column = self.locate(name, f"Correct {key}.")
        if column is None:
            return [""], np.zeros(self.count, np.intp)
        texts, places = column.distinct()
        spelled: dict[str, tuple[int, str]] = {}
        known = np.full(len(texts), np.nan)
        for place in sorted(range(len(texts)), key=texts.__getitem__):
            if (same := value_key(texts[place])) not in gaps:
                known[place] = spelled.setdefault(same, (len(spelled), texts[place]))[0]
        by_record, conflicts = self.by_record(known[places], column, None)
        self.complain(name, conflicts, f"one patient's rows name more than one {what}", "")
        lacking = self.rows_of(np.isnan(by_record))
        self.complain(name, lacking, f"some rows name no {what}", "Fill or delete them.")
        identified = np.nan_to_num(by_record).astype(np.intp)
        return [text for _, text in spelled.values()] or [""], identified

    def by_record(
        self, values: Values, column: Column, take: Take | None, chosen: Mask | None = None
    ) -> tuple[Values, Indices]:
        """One value for each record, from its `chosen` rows, and the rows that disagree."""
        if chosen is None and self._rows_are_records:
            whole = self.count == len(values)
            return values if whole else values[self.records >= 0], np.empty(0, np.intp)
        records = self.records if chosen is None else np.where(chosen, self.records, -1)
        gathered = visits.gather(values, ~column.empty(), records, self.count, take)
        return gathered.values, np.flatnonzero(gathered.conflicts)

    @cached_property
    def _rows_are_records(self) -> bool:
        return self.count == np.count_nonzero(self.records >= 0)


def open_source(site: SiteFile, wanted: Wanted, also: Iterable[str] = ()) -> Table:
    """`also` names further columns of the source that the caller needs."""
    names = [*filter(None, (*map(site.local_name, wanted), site.one_row_per)), *also]
    uses = Counter(map(loose_key, names))
    plain = {
        loose_key(local)
        for name, kind in wanted.items()
        if (local := site.local_name(name)) and uses[loose_key(local)] == 1
        if _is_number(kind) and site.decimal != "," and not site.rule(name).values
    }
    return sources.read(site, names, plain)


def read(site: SiteFile, wanted: Wanted, also: Iterable[str] = ()) -> Reading:
    return interpret(open_source(site, wanted, also), site, wanted)


def interpret(table: Table, site: SiteFile, wanted: Wanted) -> Reading:
    reading = _find_records(table, site)
    columns: dict[str, Column] = {}
    for name, kind in wanted.items():
        local = site.local_name(name)
        if local and (column := reading.locate(local, complaints.no_column(name, kind))):
            columns[name] = column

    numeric = [name for name in columns if _is_number(wanted[name])]
    parsers = each(lambda name: Numbers(columns[name], site.rule(name)), numeric, len(table.rows))
    marks = _decimal_marks(reading, site, parsers)

    questions: dict[str, complaints.Complaint | None] = {}

    def convert(name: str) -> Values:
        if name in parsers:
            return parsers[name].read(marks[name])
        if isinstance(kind := wanted[name], Feature) and kind.type == "date":
            values, questions[name] = dates.read(name, columns[name], site.rule(name))
            return values
        return codes.read(columns[name], kind, site.rule(name))

    converted = each(convert, columns, len(table.rows))
    for name, kind in wanted.items():
        if name not in columns:
            reading.columns[name] = np.full(reading.count, np.nan, np.float32)
            continue
        if question := questions.get(name):
            reading.faults.append(Fault(*question, site.local_name(name)))
        if name in parsers and columns[name].labels:
            _check_labelled_numbers(reading, site, name, columns[name], parsers[name])
        reading.columns[name] = _settle(
            reading, site, name, kind, columns[name], converted.pop(name)
        )
    return reading


def _is_number(kind: Feature | Target) -> bool:
    return isinstance(kind, Feature) and kind.type == "number"


def _find_records(table: Table, site: SiteFile) -> Reading:
    filled = ~table.blank
    reading = Reading(table, np.where(filled, np.cumsum(filled) - 1, -1))
    if not site.one_row_per:
        return reading
    _, patients = reading.identify(site.one_row_per, "`one_row_per` in the site file", "patient")
    records = reading.require_sound().records.copy()
    records[filled] = patients
    return Reading(table, records)


def _decimal_marks(
    reading: Reading, site: SiteFile, parsers: Mapping[str, Numbers]
) -> dict[str, str]:
    """Each column's mark: as stated, as its own values prove, or as the source's others do."""
    if site.decimal or not any(one.has_text for one in parsers.values()):
        return dict.fromkeys(parsers, site.decimal or ".")
    table = reading.table
    proven = set().union(*(one.marks for one in parsers.values()), "." * table.shows_point)
    marks = {}
    for name, parser in parsers.items():
        marks[name] = "," if parser.marks == {","} else "."
        if not parser.is_undecided(table.dot_may_group or "," in proven):
            continue
        if len(proven) == 1:
            (marks[name],) = proven
        else:
            reading.faults.append(Fault(*complaints.DECIMAL_MARK, site.local_name(name)))
    return marks


def _check_labelled_numbers(
    reading: Reading, site: SiteFile, name: str, column: Column, parser: Numbers
) -> None:
    """A label such as "Refused" on 999 or -1 shows that it is no measurement."""
    written = parser.as_written(".")
    labelled = {code: n for code in column.labels if (n := codes.as_number(code)) is not None}
    ordinary = written[~np.isin(written, list(labelled.values())) & np.isfinite(written)]
    stated = set(map(codes.as_number, parser.meanings))
    suspects = [
        number
        for code, number in labelled.items()
        if number not in stated and (number < 0 or not code.strip("6789"))
        if len(ordinary) and not ordinary.min() <= number <= ordinary.max()
        if code not in column.labels[code]  # as in "89 or older"
    ]
    rows = np.flatnonzero(np.isin(written, suspects))
    reading.complain(site.local_name(name) or name, rows, *complaints.labelled_number(name))


def _settle(
    reading: Reading,
    site: SiteFile,
    name: str,
    kind: Feature | Target,
    column: Column,
    values: Values,
) -> Values:
    """Checks one column's rows, and returns its records."""
    local, rule = site.local_name(name) or name, site.rule(name)
    chosen = _rows_of_visit(reading, site, name) if rule.visit and site.one_row_per else None
    if (unreadable := np.isinf(values)).any():
        values = np.where(unreadable, np.nan, values)
        rows = np.flatnonzero(unreadable & (reading.records >= 0) & (chosen is None or chosen))
        if len(rows):
            fault = reading.about(local, rows, "", "")
            what, remedy = complaints.unreadable(name, kind, fault.quoted)
            reading.faults.append(replace(fault, what=what, remedy=remedy))
    if not _is_number(kind) and (rule.scale != 1 or rule.offset):
        reading.faults.append(Fault("only a number takes `scale` or `offset`", "", local))
    if isinstance(kind, Feature) and kind.range:
        low, high = numbers.compact(kind.range)
        if (outside := (values < low) | (values > high)).any():
            rows = np.flatnonzero(outside & (reading.records >= 0) & (chosen is None or chosen))
            _note_strays(reading, name, local, kind, values, rows)
            values = np.where(outside, np.nan, values)
    values, conflicts = reading.by_record(values, column, rule.take, chosen)
    if len(conflicts):
        reading.complain(local, conflicts, *complaints.conflict(name))
    return values


def _note_strays(
    reading: Reading, name: str, local: str, feature: Feature, values: Values, rows: Indices
) -> None:
    if not len(rows):
        return
    strays = values[rows]
    reading.strays[name] = rows, strays
    # One repeated value, such as 0, is a code for "not measured". Many different ones are a unit.
    varied = len(rows) - np.unique(strays, return_counts=True)[1].max() + 1
    if varied > max(1, np.count_nonzero(~np.isnan(values)) / 2):
        reading.complain(
            local, rows, *complaints.other_unit(name, feature, float(np.median(strays)))
        )


def _rows_of_visit(reading: Reading, site: SiteFile, name: str) -> Mask:
    usual = next(filter(reading.table.find, visits.REDCAP_EVENT), visits.REDCAP_EVENT[0])
    remedy = "Name the column of visits in the site file: `visit_column: NAME`."
    column = reading.locate(site.visit_column or usual, remedy)
    if column is None:
        return np.zeros(len(reading.records), bool)
    texts, places = column.distinct()
    visit = value_key(site.rule(name).visit or "")
    matches = [
        visit in (value_key(text), value_key(column.labels.get(text, text))) for text in texts
    ]
    if not any(matches):
        what = f"no row is of the visit that columns.{name} names"
        reading.faults.append(Fault(what, "Correct it.", site.visit_column or usual, quoted=texts))
    return np.isin(places, np.flatnonzero(matches))
