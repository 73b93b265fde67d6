"""Risks for a table's rows, under one rule for the command, Python and the node's API.

A row gets no risk if it is empty, or if it has a value that the model cannot have learnt from.
Zero outside a range is the usual way to record "not measured", so it is a gap, as in training.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rarefed_node.data import complaints, numbers, reading
from rarefed_node.data.problems import DataError, Fault
from rarefed_node.data.reading import Reading
from rarefed_node.data.table import Table
from rarefed_node.site_file import SiteFile
from rarefed_shared.arrays import Doubles, Indices, Mask
from rarefed_shared.formulas import evaluation
from rarefed_shared.model import explaining
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import Columns, plausible


@dataclass(frozen=True)
class Note:
    places: Indices  # among the table's rows
    fault: Fault
    withholds: bool  # whether these rows get no risk


@dataclass(frozen=True)
class Patients:
    """A table as a model takes it."""

    table: Table
    columns: Columns  # each (rows,)
    scorable: Mask  # (rows,)
    notes: list[Note]

    def warnings(self) -> list[str]:
        faults = (*self.table.warnings, *(note.fault for note in self.notes))
        return [fault.located(self.table.name, "local") for fault in faults]


def admit(model: Model, calibrated_at: str | None, table: Table, site: SiteFile) -> Patients:
    """Refuses a table with a cell that cannot be read, or in which no row can have a risk."""
    interpreted = reading.interpret(table, site, model.card.sources).require_sound()
    sheet = model.card.sheet
    interpreted.columns = dict(evaluation.with_derived(sheet, sheet.derived, interpreted.columns))
    notes = list(_notes(model, calibrated_at, interpreted, site))
    scorable = np.ones(len(table.rows), bool)
    for note in notes:
        scorable[note.places] &= not note.withholds
    if len(scorable) and not scorable.any():
        raise DataError(table.name, *(note.fault for note in notes if note.withholds))
    columns = interpreted.columns
    if interpreted.count < len(table.rows):
        columns = {name: values[interpreted.records] for name, values in columns.items()}
    return Patients(table, columns, scorable, notes)


def predict(model: Model, calibrated_at: str | None, patients: Patients) -> tuple[Doubles, Indices]:
    """Risks as (classes × rows) and labels as (rows,). A row with no risk has NaN and -1."""
    risks, labels = model.predict(patients.columns, calibrated_at)
    risks[:, ~patients.scorable], labels[~patients.scorable] = np.nan, -1
    return risks, labels


def explain(model: Model, calibrated_at: str | None, patients: Patients) -> tuple[Doubles, Doubles]:
    """As `explaining.parts`. A row with no risk has NaN."""
    baseline, parts = explaining.parts(model, patients.columns, calibrated_at)
    baseline[~patients.scorable], parts[~patients.scorable] = np.nan, np.nan
    return baseline, parts


def _are_gaps(interpreted: Reading, names: Iterable[str]) -> Mask:
    gaps = np.ones(interpreted.count, bool)
    for name in names:
        if not (gaps := gaps & np.isnan(interpreted.columns[name])).any():
            break
    return gaps


def _notes(
    model: Model, calibrated_at: str | None, interpreted: Reading, site: SiteFile
) -> Iterator[Note]:
    def note(places: Indices, withholds: bool, what: str, remedy: str, name: str = "") -> Note:
        local = site.local_name(name) if name else None
        return Note(
            places, Fault(what, remedy, local, interpreted.table.rows[places].tolist()), withholds
        )

    remedy = "Correct it, or leave it empty if it is not known."
    empty = np.ones(interpreted.count, bool)
    sheet = model.card.sheet
    bounded = {
        name: place
        for name, place in sheet.unbounded.items()
        if sheet.columns[name].type == "number"
    }
    for name, result in evaluation.values(sheet.program, bounded, interpreted.columns).items():
        if (far := np.isnan(interpreted.columns[name]) & ~np.isnan(result)).any():
            empty &= ~far
            span = (
                complaints.span(sheet.columns[name]) if sheet.columns[name].range else "all bounds"
            )
            what = f"its formula gives a value outside {span}, so there is no risk"
            yield note(
                interpreted.rows_of(far), True, what, "Check the columns that it uses.", name
            )
    for name, limits in plausible(sheet.columns, model.fit(calibrated_at)[0]).items():
        feature, (low, high) = sheet.columns[name], numbers.compact(limits)
        if name in interpreted.strays:
            places, values = interpreted.strays[name]
            outside = f"outside {complaints.span(feature)}"
            if len(zeros := places[values == 0]):
                yield note(zeros, False, f"0 is {outside}, and counts as not measured", "", name)
            if len(records := interpreted.records[places[values != 0]]):
                empty[records] = False
                what = f"a value is {outside}, so there is no risk"
                yield note(interpreted.rows_of(records), True, what, remedy, name)
        elif (far := (interpreted.columns[name] < low) | (interpreted.columns[name] > high)).any():
            what = "a value is far beyond those that the model learnt from, so there is no risk"
            yield note(interpreted.rows_of(far), True, what, remedy, name)
    for name in model.card.features if model.card.needs_every_feature else ():
        if (gaps := empty & np.isnan(interpreted.columns[name])).any():
            what = "a regression needs every feature, so there is no risk"
            yield note(interpreted.rows_of(gaps), True, what, "", name)
    # Both can be empty alone: `missing(x)` has a value for nobody, and `a / b` none without b.
    kinds = (model.card.features, *[model.card.sources] * bool(sheet.derived))
    empty &= np.any([_are_gaps(interpreted, names) for names in kinds], axis=0)
    if (blank := np.append(empty, True)[interpreted.records]).any():
        yield note(np.flatnonzero(blank), True, "no feature has a value, so there is no risk", "")
