"""Telling next year's patients from last year's, whose count may be nearly the same by chance."""

from typing import NamedTuple, Self

import numpy as np

from rarefed_node.control import history
from rarefed_node.control.history import Subject
from rarefed_node.data.cohort import Cohort, Hashes
from rarefed_node.site_data import SiteData
from rarefed_node.site_file import SiteFile
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.study import Study

# In a larger class, holding back a few patients does no harm.
_LARGEST_CLASS = 1000

_SAMPLE = 64
_DIFFERENCES = 2  # one could be a column that the site has corrected for everyone


class _Rows(NamedTuple):
    """Of one class."""

    cells: dict[str, tuple[Hashes, Mask]]  # by the source's column: hashes, and which are known
    patients: Hashes | None
    places: Indices  # in the source

    @classmethod
    def of(cls, file: SiteFile, study: Study, cohort: Cohort, rows: Indices) -> Self:
        declared, cells = study.kinds, {}
        for name, values in cohort.columns.items():
            hashes = history.feature_cells(declared[name], values[rows], None).hashes
            cells[history.subject_of(file, name).column] = hashes, ~np.isnan(values[rows])
        return cls(
            cells, None if cohort.patients is None else cohort.patients[rows], cohort.places[rows]
        )


def _are_others(earlier: _Rows, present: _Rows) -> bool:
    """Whether most of the earlier rows resemble no present one.

    A gap resembles any value. Another identifier, or without those another place in the source, is
    one difference, since an export may renumber everyone.
    """
    if not (len(earlier.places) and len(present.places)):
        return False
    differences = np.zeros((len(earlier.places[:_SAMPLE]), len(present.places)), int)
    for column in earlier.cells.keys() & present.cells.keys():
        (theirs, they_know), (ours, we_know) = earlier.cells[column], present.cells[column]
        differences += (theirs[:_SAMPLE, None] != ours) & they_know[:_SAMPLE, None] & we_know
    fewest = differences.min(axis=1)
    if earlier.patients is None or present.patients is None:
        fewest += ~np.isin(earlier.places[:_SAMPLE], present.places)
    else:
        fewest = (fewest + 1) * ~np.isin(earlier.patients[:_SAMPLE], present.patients)
    return bool((fewest >= _DIFFERENCES).mean() > 0.5)


def are_sought(site: SiteData, earlier: Study) -> bool:
    """Only a validation, or new criteria, give reason to expect other patients."""
    is_expected = site.study.model or site.study.include != earlier.include
    return bool(is_expected) and min(map(len, site.by_class)) <= _LARGEST_CLASS


def subjects(file: SiteFile, study: Study, cohort: Cohort, site: SiteData) -> set[Subject]:
    """Of an earlier run: its classes that were of other patients, and if all were, its columns."""
    present = dict(zip(history.class_subjects(file, site.study), site.by_class, strict=True))
    classes, others = history.class_subjects(file, study), set()
    for place, subject in enumerate(classes):
        ours, theirs = present.get(subject), np.flatnonzero(cohort.outcomes == place)
        if ours is not None and max(len(ours), len(theirs)) <= _LARGEST_CLASS:
            earlier = _Rows.of(file, study, cohort, theirs)
            if _are_others(earlier, _Rows.of(file, site.study, site.cohort, ours)):
                others.add(subject)
    if len(others) == len(np.unique(cohort.outcomes)):
        others |= {history.subject_of(file, name) for name in cohort.columns}
    return others
