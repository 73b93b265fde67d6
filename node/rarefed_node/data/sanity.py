"""What is odd about a source whose every cell could be read. Faults stop a run; warnings stay at
the site, since they point at single patients."""

import math
from collections.abc import Iterator

import numpy as np

from rarefed_node.data import codes, complaints, eligibility, outliers, visits
from rarefed_node.data.problems import Fault
from rarefed_node.data.reading import Reading
from rarefed_node.site_file import SiteFile
from rarefed_shared.columns import CENSORED, Feature, Status, Target, TimeToEventTarget, value_key
from rarefed_shared.study import Study

_NEAR_HORIZON = 0.9
_STEP = 1.25  # between the times that are asked about, so that no horizon finds the longest


def faults(reading: Reading, site: SiteFile, study: Study) -> Iterator[Fault]:
    yield from eligibility.faults(study, reading.columns)
    known = np.ones(reading.count, bool)
    if study.target:
        name = study.target.column
        local, known = site.local_name(name), ~np.isnan(reading.columns[name])
        if not known.any():
            yield Fault("no row has an outcome", column=local)
        elif _is_yes_or_empty(reading, site, name, kind := study.sources[name]):
            remedy = complaints.empty_may_mean_no(
                name, "censored" if isinstance(kind, Status) else study.classes[0]
            )
            remedy += ' If it means not known, add `missing: [""]` there.'
            yield Fault("every outcome is the event or is empty", remedy, local)
    if study.follow_up:
        yield from _of_times(reading, site, study, study.follow_up)
    if site.one_row_per:
        return
    if not site.patient_id and (record := visits.redcap_record_column(reading.table)):
        remedy = f"{complaints.gathering(record)} To keep them apart, name it as `patient_id`."
        yield Fault("it is a REDCap export with several rows for a patient", remedy)
        return
    features = study.formulas.sheet.sources(list(study.features))
    for feature in features if known.any() and not known.all() else ():
        present = ~np.isnan(reading.columns[feature])
        if present.sum() >= max(known.sum() / 2, 2) and not present[known].any():
            what = "it has values only in rows that have no outcome"
            remedy = complaints.gathering(site.patient_id or "ID_COLUMN")
            yield Fault(what, remedy, site.local_name(feature))


def _of_times(
    reading: Reading, site: SiteFile, study: Study, target: TimeToEventTarget
) -> Iterator[Fault]:
    times = eligibility.times(study, target, reading.columns)
    local, is_censored = site.local_name(target.time), reading.columns[target.column] == CENSORED
    if len(rows := reading.rows_of(times < 0)):
        yield Fault(
            "some times are negative", "Correct them.", local, reading.table.rows[rows].tolist()
        )
    needed = _STEP ** math.floor(math.log(_NEAR_HORIZON * target.horizon, _STEP))
    if is_censored.any() and not (times >= needed).any():
        what = f"no patient is followed nearly to the horizon of {target.horizon:g}"
        yield Fault(
            what,
            f"If it is in another unit, add `scale: FACTOR` {complaints.under(target.time)}.",
            local,
        )


def warnings(reading: Reading, site: SiteFile, study: Study) -> Iterator[Fault]:
    yield from reading.table.warnings
    for name, kind in study.sources.items():
        local, values = site.local_name(name), reading.columns[name]
        if local is None or len(reading.table.find(local)) != 1:
            continue
        if isinstance(kind, Feature) and kind.type == "number":
            if len(wild := outliers.wild(kind, values)):
                what = "a value is far from all others, so it is left out of the column's scale"
                remedy = f"Correct it, or list it as `missing: […]` {complaints.under(name)}."
                yield reading.about(local, reading.rows_of(wild), what, remedy)
        elif np.isnan(values).any():
            yield from _doubtful_gaps(reading, site, name, kind)


def _doubtful_gaps(
    reading: Reading, site: SiteFile, name: str, kind: Feature | Target
) -> Iterator[Fault]:
    local, stated = site.local_name(name) or name, codes.stated(site.rule(name))
    texts, places = reading.column(local).distinct()
    is_doubtful = np.array([value_key(text) in codes.DOUBTFUL - stated.keys() for text in texts])
    rows = reading.rows_of(np.isnan(reading.columns[name]))
    rows = rows[is_doubtful[places[rows]]]
    if len(rows) and not any(fault.column == local for fault in reading.faults):
        remedy = f"If they are a value, map them with `values` {complaints.under(name)}."
        yield reading.about(local, rows, '"None" and dashes count as missing', remedy)
    if isinstance(kind, Feature) and _is_yes_or_empty(reading, site, name, kind):
        what = "every cell is a yes or is empty, and the empty ones count as missing"
        yield Fault(what, complaints.empty_may_mean_no(name, "no"), local)


def _is_yes_or_empty(reading: Reading, site: SiteFile, name: str, kind: Feature | Target) -> bool:
    """As on a trial's form, where a box is ticked or left alone."""
    values, local = reading.columns[name], site.local_name(name)
    is_binary = len(kind.classes) == 2 if isinstance(kind, Target) else kind.type == "boolean"
    is_binary |= isinstance(kind, Status)
    if not (local and is_binary) or "" in codes.stated(site.rule(name)):
        return False
    gaps = np.isnan(values)
    if gaps.all() or (values == 0).any():
        return False
    return bool(reading.column(local).empty()[reading.rows_of(gaps)].any())
