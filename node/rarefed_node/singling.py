"""Whom a study's formulas single out at this site: the counts that `formulas.checks` lists."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.formulas import evaluation
from rarefed_shared.formulas.checks import Check, Watch, checks
from rarefed_shared.formulas.program import Program
from rarefed_shared.model.inputs import Columns, Values

_NEARLY_ALL = 0.99  # of the distances from the median
_MANY_ROWS = 2_000  # are surely more than a few patients
_SAMPLE = 1001

_NOBODY = np.empty(0, np.intp)


class Found(NamedTuple):
    counts: Indices  # of patients: one, or one for each class
    rows: Indices  # theirs, where they are known and not many


def _farthest(rows: Indices, values: Values, centre: float, most: float) -> Indices:
    """Those that hold nearly all of the distance from the centre, or all that have any if it takes
    most of them. No distance is over the `most`, so the first rows may show that they are many."""
    for count in (20 * _MANY_ROWS, None):
        distances = np.fmax(np.abs(values[rows[:count]] - centre), 0, dtype=np.float64)
        if distances.sum() > _MANY_ROWS * most:
            return rows[:_MANY_ROWS]
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    gathered = np.cumsum(distances[order])
    needed = int(np.searchsorted(gathered, _NEARLY_ALL * gathered[-1])) + 1 if len(order) else 0
    return rows[order[:needed] if 2 * needed <= len(order) else order]


class Singling:
    """`patients` counts them as `SiteRows.patients` does. `near` is `Cohort.near`."""

    def __init__(
        self,
        columns: Columns,
        strata: Indices,
        by_class: list[Indices],
        patients: Callable[[Indices, Indices, int], Indices],
        near: Mapping[str, Sequence[int]],
    ) -> None:
        self._columns, self._strata, self._patients, self._near = columns, strata, patients, near
        self._by_class = by_class
        self._found: dict[Check, Found] = {}
        self._truths: dict[int, Mask] = {}

    def found(self, watch: Watch) -> list[Found]:
        if new := [one for one in checks(watch) if one not in self._found]:
            self._look(watch, new)
        return [self._found[one] for one in checks(watch)]

    def _look(self, watch: Watch, new: list[Check]) -> None:
        by_kind = {
            kind: {p for one in new if one.kind == kind for p in one[1:3] if p is not None}
            for kind in ("stand out", "differ", "gaps")
        }
        wanted = by_kind["stand out"] | by_kind["gaps"] | (by_kind["differ"] - self._truths.keys())
        risks, gaps, unseen = {}, {}, set(new)
        for place, values in self._values(watch.sheet.program, wanted):
            for check in (Check("stand out", place, None, by) for by in (False, True)):
                if check in unseen:
                    self._found[check] = self._counted(check, self._standing_out(check, values))
            if place in by_kind["gaps"]:
                gaps[place] = np.isnan(values)
            if place in by_kind["differ"] and place in watch.risks:
                risks[place] = np.nan_to_num(values, nan=-1).astype(np.float32)
            elif place in by_kind["differ"]:
                self._truths[place] = values == 1
        for check in (one for one in new if one.kind != "stand out"):
            if check.kind == "changed":
                whole, *by_class = self._near.get(str(check.place)) or [0] * (
                    1 + len(self._by_class)
                )
                self._found[check] = Found(
                    np.array(by_class if check.by_class else [whole]), _NOBODY
                )
                continue
            if check.kind == "gaps":
                rows = (
                    gaps[check.place]
                    if check.other is None
                    else gaps[check.place] & ~gaps[check.other]
                )
            else:
                assert check.other is not None
                values_at = risks if check.place in risks else self._truths
                rows = values_at[check.place] != values_at[check.other]
                if values_at is self._truths and 2 * np.count_nonzero(rows) > len(rows):
                    rows = ~rows
            self._found[check] = self._counted(check, np.flatnonzero(rows))

    def _values(self, program: Program, places: set[int]) -> Iterator[tuple[int, Values]]:
        read = {one: name for one in places if (name := program.operations[one].column)}
        yield from ((place, self._columns[name]) for place, name in read.items())
        walk = evaluation.walk(program, places - read.keys(), evaluation.on_rows(self._columns))
        yield from (one for one in walk if one[0] not in read)

    def _standing_out(self, check: Check, values: Values) -> Indices:
        sample = values[:: len(values) // _SAMPLE or 1]
        if not len(known := sample[~np.isnan(sample)]):
            return np.flatnonzero(~np.isnan(values))
        centre = np.sort(known)[len(known) // 2]
        most = float(max(np.fmax.reduce(values) - centre, centre - np.fmin.reduce(values)))
        groups = self._by_class if check.by_class else [np.arange(len(values))]
        return np.concatenate([_farthest(rows, values, centre, most) for rows in groups])

    def _counted(self, check: Check, rows: Indices) -> Found:
        cells = self._strata[rows] * check.by_class
        counts = np.bincount(cells, minlength=len(self._by_class) if check.by_class else 1)
        few = counts[cells] < _MANY_ROWS
        patients = self._patients(rows[few], cells[few], len(counts))
        return Found(np.where(counts < _MANY_ROWS, patients, counts), rows[few])
