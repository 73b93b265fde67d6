"""Keeping the difference of two runs from being a few patients.

Each class, and then each column, must be the same as in an earlier run or differ from it by
`min_cell` patients. Where it does not, those few changes are held back: the result is then what it
was, and shows nothing. What cannot be held back, such as a value that the source no longer has, is
hidden by setting a few more patients aside, by a draw that only the site can repeat.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rarefed_node.control import history
from rarefed_node.control.history import Subject
from rarefed_node.control.sketch import Cells, Sketch
from rarefed_node.data import eligibility
from rarefed_node.data.cohort import Cohort, Hashes, mix
from rarefed_node.site_file import SiteFile
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.columns import Feature
from rarefed_shared.model.inputs import Values
from rarefed_shared.study import Study

# Holding back more of a class than this would skew the prevalence, so other new rows wait too.
_HARMLESS_SHARE = 0.1

_OUT = -1  # in place of a class


class Changes(NamedTuple):
    """For the site's operator alone."""

    rows_left_out: int = 0
    outcomes_as_before: int = 0
    values_left_out: dict[str, int] = {}
    values_as_before: dict[str, int] = {}  # they lie outside this study's range
    test_rows_trained_on: int = 0


class _Draw(NamedTuple):
    """A secret order of the rows, in which a patient's stand together."""

    ranks: Hashes

    @classmethod
    def of(cls, cohort: Cohort, cells: Cells) -> _Draw:
        who = cohort.owners
        return cls(mix(who ^ np.uint64(cells.hashes.sum())))

    def patients(self, among: Mask, count: int) -> Mask:
        return among & np.isin(self.ranks, np.unique(self.ranks[among])[:count])

    def rows(self, among: Mask, count: int, priority: Indices) -> Indices:
        rows = np.flatnonzero(among)
        return rows[np.lexsort((self.ranks[rows], -priority[rows]))[:count]]


def guarded(
    cohort: Cohort, file: SiteFile, study: Study, earlier: Callable[[Subject], list[Sketch]]
) -> tuple[Cohort, Changes]:
    """A row that cannot be used without a value that is held back waits as a whole."""
    rows = len(cohort.outcomes)
    cohort, changes = _once(cohort, file, study, earlier)
    while not (usable := eligibility.is_usable(study, cohort.columns, len(cohort.outcomes))).all():
        cohort = _once(cohort.only(usable), file, study, earlier)[0]
    return cohort, changes._replace(rows_left_out=rows - len(cohort.outcomes))


def _once(
    cohort: Cohort, file: SiteFile, study: Study, earlier: Callable[[Subject], list[Sketch]]
) -> tuple[Cohort, Changes]:
    min_cell = file.policy.min_cell
    by_class = list(map(earlier, history.class_subjects(file, study)))
    classes = _Classes(cohort, by_class, min_cell).settled()
    kept = classes != _OUT
    changes = Changes(
        int(np.count_nonzero(~kept)),
        int(np.count_nonzero(kept & (classes != cohort.outcomes))),
        {},
        {},
    )
    if changes.rows_left_out or changes.outcomes_as_before:
        cohort = replace(cohort, outcomes=classes).only(kept)
    columns, strays = dict(cohort.columns), dict(cohort.strays)
    declared = study.kinds
    for name in cohort.columns:
        before, feature = earlier(history.subject_of(file, name)), declared[name]
        values = _column(cohort, name, feature, before, min_cell) if before else columns[name]
        was, now = np.isnan(columns[name]), np.isnan(values)
        for counts, changed in (
            (changes.values_left_out, now & ~was),
            (changes.values_as_before, was & ~now),
        ):
            if changed.any():
                counts[name], columns[name] = int(changed.sum()), values
        if name in changes.values_as_before:
            strays[name] = np.where(now, strays[name], np.nan)
    return (cohort.with_columns(columns, strays) if any(changes) else cohort), changes


def _column(
    cohort: Cohort, name: str, feature: Feature, earlier: Sequence[Sketch], min_cell: int
) -> Values:
    """Its values, with gaps for those that wait, and some that the study's range would take out."""
    values, by_patient = cohort.columns[name], cohort.patients is not None
    if history.column_sketch(feature, values, cohort.patients).packed() in (
        one.packed() for one in earlier
    ):
        return values
    raw = (
        np.where(np.isnan(values), cohort.strays[name], values) if name in cohort.strays else values
    )
    cells, entering = history.feature_cells(feature, raw, cohort.patients), ~np.isnan(values)

    def nearly_the_same() -> Sketch | None:
        ours = cells.sketch(entering)
        distances = [ours.less(one).owners(by_patient) for one in earlier]
        return earlier[int(np.argmin(distances))] if 0 < min(distances) < min_cell else None

    if not (near := nearly_the_same()):
        return values
    ours, strays = cells.sketch(entering), ~entering & ~np.isnan(raw)
    for rows in [
        *cells.explaining(ours.less(near), entering.copy()),
        *cells.explaining(near.less(ours), strays),
    ]:
        entering[rows] ^= True
    draw = _Draw.of(cohort, cells)
    while entering.any() and nearly_the_same():
        entering &= ~draw.patients(entering, min_cell)
    return np.where(entering, raw, np.nan).astype(values.dtype)


class _Classes:
    """Each row's class in this run, or _OUT. It is the counts by class that could be subtracted."""

    def __init__(self, cohort: Cohort, earlier: Sequence[Sequence[Sketch]], min_cell: int) -> None:
        self._cohort, self._earlier, self._min_cell = cohort, earlier, min_cell
        self._cells, self._places = history.row_cells(cohort), range(len(earlier))
        self._sizes = np.bincount(cohort.outcomes, minlength=len(earlier))
        self._of_rows = cohort.outcomes.copy()

    def settled(self) -> Indices:
        for place in self._places:
            self._take_back(place)
        if any(self._cohort.excluded):
            self._hide_exclusions()
        if (share := self._settle()) > _HARMLESS_SHARE:
            for place in self._places:
                self._keep_in_proportion(place, share)
            self._settle()
        return self._of_rows

    @cached_property
    def _draw(self) -> _Draw:
        return _Draw.of(self._cohort, self._cells)

    def _differences(self, place: int) -> list[Sketch]:
        """From each earlier run. First those since which the class has grown, nearest first."""
        ours = self._cells.sketch(self._of_rows == place)
        return sorted(map(ours.less, self._earlier[place]), key=lambda d: (d.net < 0, abs(d.net)))

    def _few(self, place: int) -> Sketch | None:
        """A difference of a few patients, unless the class is empty or has a count that it had."""
        differences, by_patient = self._differences(place), self._cohort.patients is not None
        if not (all(one.net for one in differences) and (self._of_rows == place).any()):
            return None
        sizes = (min(abs(d.net), d.owners(True)) if by_patient else abs(d.net) for d in differences)
        return next(
            (d for d, n in zip(differences, sizes, strict=True) if n < self._min_cell), None
        )

    def _take_back(self, place: int) -> None:
        """A few patients who have moved to another class. A small one keeps them."""
        for lost in (
            one for one in self._differences(place)[::-1] if -self._min_cell < one.net < 0
        ):
            if self._few(place):
                others = (self._of_rows != place) & (self._sizes[self._of_rows] >= self._min_cell)
                for rows in self._cells.explaining(Sketch(-lost.counts, -lost.sums), others):
                    self._of_rows[rows] = place

    def _hide_exclusions(self) -> None:
        """Where criteria have taken a few patients from a class, it loses a secret number in all.

        The coordinator chose them. So if they are few altogether, every class loses such a number,
        or the counts would show theirs. The other classes keep in proportion.
        """
        few = [self._few(place) for place in self._places]
        if not (short := [place for place, one in enumerate(few) if one and one.net < 0]):
            return
        nets = [
            min((d.net for d in self._differences(p)), key=abs, default=0) for p in self._places
        ]
        sizes = np.bincount(self._of_rows, minlength=len(nets))
        is_few, before = -np.minimum(nets, 0).sum() < self._min_cell, sizes - nets
        is_few &= all(self._earlier)
        keep, share = sizes.copy(), 0.0
        for place in np.flatnonzero(before) if is_few else short:
            lost = (
                self._min_cell
                + int(self._draw.ranks[self._of_rows == place].sum()) % self._min_cell
            )
            keep[place] = before[place] - lost
            share = max(share, (lost - (not is_few) * self._min_cell / 2) / before[place])
        if share > _HARMLESS_SHARE:
            keep = np.minimum(keep, np.rint((before if is_few else sizes) * (1 - min(share, 0.5))))
        for place, count in enumerate(np.maximum(sizes - keep, 0).astype(int).tolist()):
            self._of_rows[self._draw.rows(self._of_rows == place, count, self._of_rows * 0)] = _OUT

    def _settle(self) -> float:
        """Returns the largest share of a class that it held back."""
        share = 0.0
        for place in self._places:
            while few := self._few(place):
                if few.net > 0:
                    share = max(share, few.net / self._sizes[place])
                    self._hold_back(place, few.net, few)
                else:
                    self._of_rows[self._draw.patients(self._of_rows == place, self._min_cell)] = (
                        _OUT
                    )
        return share

    def _keep_in_proportion(self, place: int, share: float) -> None:
        """Holds back that share of the class, as far as it has grown."""
        if (since := next(iter(self._differences(place)), None)) and since.net > 0:
            held = self._sizes[place] - np.count_nonzero(self._of_rows == place)
            self._hold_back(
                place, int(np.clip(round(share * self._sizes[place]) - held, 0, since.net)), since
            )

    def _hold_back(self, place: int, count: int, difference: Sketch) -> None:
        """The new rows, as far as the difference shows which they are."""
        among, buckets = self._of_rows == place, self._cells.buckets
        newness = (difference.counts[buckets] > 0).astype(np.intp)
        for rows in self._cells.explaining(difference, among):
            newness[rows] = 2
        self._of_rows[self._draw.rows(among, count, newness)] = _OUT
