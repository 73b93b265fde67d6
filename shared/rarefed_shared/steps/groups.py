"""The groups of scored rows that a run reports on, and the counts that each gives away."""

from typing import NamedTuple

import numpy as np

from rarefed_shared import coverage
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.formulas import checks
from rarefed_shared.formulas.checks import Watch
from rarefed_shared.outcomes.outcome import Summary
from rarefed_shared.results import compared
from rarefed_shared.steps import given
from rarefed_shared.steps.context import FINAL, Context, model_for_fold
from rarefed_shared.steps.site import EVERY_ROW, TEST, TRAINING, Rows, SiteRows
from rarefed_shared.study import VALIDATED

MODEL, PLAIN, LOCAL, LEFT_OUT = ("model",), ("uncalibrated",), ("local",), ("left_out",)
RECALIBRATED, LEFT_OUT_RECALIBRATED = ("recalibrated",), ("left_out_recalibrated",)


class ScoredRows(NamedTuple):
    rows: Indices
    summary: Summary


class Table(NamedTuple):
    """Of counts by class. With a `feature` they are by its levels too, and with a `given` model
    only of the rows that it gives a risk. The other rows are then a last level."""

    name: str
    rows: Rows
    feature: str | None = None
    given: str | None = None
    watch: Watch | None = None  # the formulas whose checks are further cells
    coarser: tuple[str, ...] = ()  # the tables that follow from it
    of_values: tuple[str, ...] = ()  # the columns whose values are added up under it

    @property
    def is_divided(self) -> bool:
        return self.feature is not None or self.given is not None

    def levels(self, context: Context) -> int:
        return len(context.study.declared[self.feature].levels) or 1 if self.feature else 1

    def size(self, context: Context) -> int:
        """Of its `counts`."""
        strata = len(context.outcome.strata_names)
        checked = checks.size(self.watch, strata) if self.watch else 0
        return (self.levels(context) + self.is_divided) * strata + checked

    def level_of(self, context: Context, site: SiteRows, rows: Indices) -> Indices:
        last, level = self.levels(context), np.zeros(len(rows), np.intp)
        if self.feature:
            values = site.columns[self.feature][rows]
            is_number = not context.study.declared[self.feature].levels
            level = (np.isnan(values) if is_number else np.fmin(values, last)).astype(np.intp)
        if self.given is not None:
            level[~given.has_risk(context, site, self.given)[rows]] = last
        return level

    def patients(
        self, context: Context, site: SiteRows, rows: Indices, cells: Indices, size: int
    ) -> Indices:
        """(levels × size) of patients, given each row's cell within its level."""
        levels = self.levels(context) + self.is_divided
        if self.is_divided:
            cells = cells + size * self.level_of(context, site, rows)
        return site.patients(rows, cells, levels * size).reshape(levels, size)

    def _is_one_level(self, context: Context, site: SiteRows) -> bool:
        """A number with no gaps divides nothing."""
        if self.feature is None or context.study.declared[self.feature].levels:
            return False
        return not np.isnan(site.columns[self.feature]).any()

    def by_class(self, context: Context, site: SiteRows, which: Rows | None = None) -> Indices:
        def count() -> Indices:
            rows, outcome = site.rows(which or self.rows), context.outcome
            if self._is_one_level(context, site):
                whole = site.strata_counts(rows)
                return np.stack([whole, 0 * whole])
            strata = outcome.strata(site.y[rows])
            return self.patients(context, site, rows, strata, len(outcome.strata_names))

        return site.kept((self, which), count)

    def counts(self, context: Context, site: SiteRows) -> Indices:
        """All of its cells."""
        by_class = self.by_class(context, site).ravel()
        return np.append(by_class, site.checked(self.watch)) if self.watch else by_class

    def is_ranked(self, context: Context, site: SiteRows) -> Mask:
        """(levels,): whether one model scores two classes, so that there is an AUROC."""
        folds = [Rows("validation", (k,)) for k in range(context.study.folds)]
        scored = folds if folds and context.study.goal == "train" else [self.rows]
        classes = [np.count_nonzero(self.by_class(context, site, one), axis=1) for one in scored]
        return np.asarray(np.max(classes, axis=0)[: self.levels(context)] > 1)


class GroupKey(NamedTuple):
    name: tuple[str, ...]  # see Performance.of
    table: Table
    labels: str  # the name of its table by class and label
    level: int = 0
    by_construction: bool = False
    is_part: bool = False  # whether it is some of the rows of MODEL, as that scores them

    @property
    def ranking(self) -> str:
        return ranking_table(self.table.name, self.level)


def ranking_table(table: str, level: int) -> str:
    return f"ranking {level} {table}"


_ALL = Table(coverage.ALL, EVERY_ROW)


def _of_given(context: Context, name: str, within: Table) -> Table:
    coarser = (*within.coarser, within.name)
    return Table(f"given {name}", within.rows, None, name, given.watch(context, name), coarser)


def training_table(context: Context) -> Table:
    if context.study.model:
        return tested_table(context)
    return Table(coverage.TRAINING, TRAINING) if context.study.holds_out else _ALL


def tested_table(context: Context) -> Table:
    """A new site scores all of its rows."""
    if context.study.model:
        return _of_given(context, VALIDATED, _ALL)
    return _ALL if context.study.folds or context.mode == "score" else Table(coverage.TEST, TEST)


def compared_tables(context: Context) -> dict[str, Table]:
    tested = tested_table(context)
    return {n: _of_given(context, n, tested) for n in context.study.given if n != VALIDATED}


def curve_tables(context: Context) -> dict[str, Table]:
    """Those by class and group of risk, each with the one by class that follows from it."""
    compared = {f"{coverage.CURVES} {n}": one for n, one in compared_tables(context).items()}
    return {coverage.CURVES: tested_table(context)} | compared


def _by_feature(context: Context) -> list[Table]:
    tested, study, tables = tested_table(context), context.study, []
    for name in study.evaluation.subgroups:
        watch = None
        if study.declared[name].formula:
            watch = study.formulas.watch([study.formulas.sheet.derived[name]], by_class=True)
        coarser = (*tested.coarser, tested.name)
        tables.append(Table(f"by {name}", tested.rows, name, tested.given, watch, coarser))
    return tables


def described_tables(context: Context) -> dict[str, Table]:
    study, formulas, tables = context.study, context.study.formulas, {}
    for name, feature in study.features.items() if study.target else ():
        is_watched = feature.formula or feature.type == "number"
        watch = formulas.watch([formulas.sheet.place(name)], True) if is_watched else None
        sources = tuple(formulas.sheet.sources([name]))
        tables[name] = Table(f"of {name}", EVERY_ROW, name, None, watch, (_ALL.name,), sources)
    return tables


def class_tables(context: Context) -> list[Table]:
    """Each comes after those that follow from it."""
    if context.study.goal == "describe":
        return [_ALL, *described_tables(context).values()]
    whole = [*[_ALL] * bool(context.study.model), training_table(context), tested_table(context)]
    whole += [_ALL] * context.study.evaluation.leave_one_site_out
    return [*dict.fromkeys(whole), *_by_feature(context), *compared_tables(context).values()]


def keys(context: Context) -> list[GroupKey]:
    study, tested, calibrates = context.study, tested_table(context), context.settings.calibrate
    is_new, is_trained = context.is_external, study.goal == "train"
    as_shipped = bool(is_new and context.findings.models[FINAL].calibration) or not is_trained

    def whole(name: tuple[str], table: Table, recalibrated: bool) -> GroupKey:
        return GroupKey(name, table, f"labels {name[0]}", by_construction=recalibrated)

    # A later period is not like the training rows by construction, as a random split is.
    calibrates_alike = calibrates and (is_new or study.evaluation.test_when is None)
    model = whole(MODEL, tested, calibrates_alike and not as_shipped)
    listed = [model]
    if is_new or study.holds_out or model_for_fold(0) in context.findings.models:
        listed += [whole(RECALIBRATED, tested, True)] * (calibrates and as_shipped)
        has_plain = calibrates and is_trained and not study.fits_only_scores
        listed += [GroupKey(PLAIN, tested, model.labels)] * has_plain
        listed += [whole(LOCAL, tested, calibrates_alike)] * (
            study.evaluation.local_baseline and is_trained
        )
        listed += [
            GroupKey((name, value), table, f"labels {table.name}", level, is_part=True)
            for name, table in zip(study.evaluation.subgroups, _by_feature(context), strict=True)
            for level, value in enumerate(study.declared[name].levels)
        ]
        for name, table in compared_tables(context).items():
            theirs, ours = compared(name)
            listed += [
                GroupKey(theirs, table, f"labels theirs {name}"),
                GroupKey(ours, table, f"labels ours {name}", 0, model.by_construction, True),
            ]
    if others := [one for one in context.findings.models.values() if one.without in context.roster]:
        listed += [whole(LEFT_OUT, _ALL, False)] * all(one.calibration for one in others)
        listed += [whole(LEFT_OUT_RECALIBRATED, _ALL, True)] * calibrates
    return listed


def compared_keys(context: Context) -> dict[str, tuple[GroupKey, GroupKey]]:
    """Of each given model, and of the study's own on the same rows."""
    by_name = {key.name: key for key in keys(context)}
    pairs = ((name, *compared(name)) for name in context.study.given)
    return {name: (by_name[a], by_name[b]) for name, a, b in pairs if a in by_name}


def drawn_keys(context: Context) -> dict[str, GroupKey]:
    """The groups that have pooled curves, by the name of their table."""
    theirs = {f"{coverage.CURVES} {n}": pair[0] for n, pair in compared_keys(context).items()}
    return {coverage.CURVES: keys(context)[0]} | theirs


def label_tables(context: Context) -> dict[str, GroupKey]:
    """Each with the first group that gives it away."""
    tables: dict[str, GroupKey] = {}
    for key in keys(context):
        tables.setdefault(key.labels, key)
    return tables
