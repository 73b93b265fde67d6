"""Two horizons between which a few patients were last seen would show when that was.

The run then counts as censored just those whom the earlier run did.
"""

from collections.abc import Callable, Iterator

import numpy as np

from rarefed_node.control import history
from rarefed_node.control.history import Subject
from rarefed_node.control.sketch import Sketch
from rarefed_node.data import eligibility
from rarefed_node.data.cohort import Cohort
from rarefed_node.site_file import SiteFile
from rarefed_shared.arrays import Doubles
from rarefed_shared.columns import CENSORED, TimeToEventTarget
from rarefed_shared.formulas.parser import NUMBER
from rarefed_shared.study import Study


def _subject(file: SiteFile, target: TimeToEventTarget) -> Subject:
    return Subject(f" censored {history.subject_of(file, target.column).column}")


def _last_seen(cohort: Cohort, study: Study, target: TimeToEventTarget) -> Doubles:
    """NaN for a row that is not censored."""
    times = eligibility.times(study, target, cohort.columns)
    return np.where(cohort.columns[target.column] == CENSORED, times, np.nan)


def _before(cohort: Cohort, last_seen: Doubles, horizon: float) -> Sketch:
    lost = np.where(last_seen < np.float32(horizon), last_seen, np.nan)
    return history.column_sketch(NUMBER, lost, cohort.patients)


def sketches(file: SiteFile, study: Study, cohort: Cohort) -> Iterator[tuple[Subject, Sketch]]:
    if target := study.follow_up:
        horizon = cohort.earlier_horizon or target.horizon
        yield _subject(file, target), _before(cohort, _last_seen(cohort, study, target), horizon)


def to_keep(
    cohort: Cohort, file: SiteFile, study: Study, earlier: Callable[[Subject], list[Sketch]]
) -> tuple[float, int] | None:
    """The horizon for censoring, if not the study's, and the patients between the two."""
    if not (target := study.follow_up):
        return None
    known = {one.packed() for one in earlier(_subject(file, target))}
    last_seen, horizon = _last_seen(cohort, study, target), float(np.float32(target.horizon))
    if not known or _before(cohort, last_seen, horizon).packed() in known:
        return None
    points = np.unique(last_seen[last_seen > 0])
    later = np.nextafter(points[points >= horizon].astype(np.float32), np.float32(np.inf))
    for cuts in (points[points < horizon][::-1], later):
        for cut in cuts.tolist():
            between = np.flatnonzero((last_seen < cut) != (last_seen < horizon))
            if (patients := cohort.count_patients(between)) >= file.policy.min_cell:
                break
            if _before(cohort, last_seen, cut).packed() in known:
                return cut, patients
    return None
