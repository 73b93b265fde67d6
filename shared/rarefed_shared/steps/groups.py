"""The groups of scored rows that a run reports on, and the counts that each gives away."""

from typing import NamedTuple

import numpy as np

from rarefed_shared import coverage
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.outcomes.outcome import Summary
from rarefed_shared.steps.context import FINAL, Context
from rarefed_shared.steps.site import EVERY_ROW, TEST, TRAINING, Rows, SiteRows

MODEL, PLAIN, LOCAL, LEFT_OUT = ("model",), ("uncalibrated",), ("local",), ("left_out",)
RECALIBRATED, LEFT_OUT_RECALIBRATED = ("recalibrated",), ("left_out_recalibrated",)


class ScoredRows(NamedTuple):
    rows: Indices
    summary: Summary


class Table(NamedTuple):
    """Of counts by class, and with a `feature` by its levels too. Gaps are a last level."""

    name: str
    rows: Rows
    feature: str | None = None

    def levels(self, context: Context) -> int:
        return len(context.study.features[self.feature].levels) if self.feature else 1

    def patients(
        self, context: Context, site: SiteRows, rows: Indices, cells: Indices, size: int
    ) -> Indices:
        """(levels × size) of patients, given each row's cell within its level."""
        levels = self.levels(context) + bool(self.feature)
        if self.feature:
            cells = cells + size * np.fmin(site.columns[self.feature][rows], levels - 1).astype(
                np.intp
            )
        return site.patients(rows, cells, levels * size).reshape(levels, size)

    def by_class(self, context: Context, site: SiteRows, which: Rows | None = None) -> Indices:
        rows, outcome = site.rows(which or self.rows), context.outcome
        return self.patients(
            context, site, rows, outcome.strata(site.y[rows]), len(outcome.strata_names)
        )

    def is_ranked(self, context: Context, site: SiteRows) -> Mask:
        """(levels,): whether one model scores two classes, so that there is an AUROC."""
        folds = [Rows("validation", (k,)) for k in range(context.study.folds)] or [self.rows]
        classes = [np.count_nonzero(self.by_class(context, site, one), axis=1) for one in folds]
        return np.asarray(np.max(classes, axis=0)[: self.levels(context)] > 1)


class GroupKey(NamedTuple):
    name: tuple[str, ...]  # a key of Performance, or a feature and one of its values
    table: Table
    labels: str  # the name of its table by class and label
    level: int = 0
    by_construction: bool = False

    @property
    def ranking(self) -> str:
        return ranking_table(self.table.name, self.level)


def ranking_table(table: str, level: int) -> str:
    return f"ranking {level} {table}"


_ALL = Table(coverage.ALL, EVERY_ROW)


def training_table(context: Context) -> Table:
    return Table(coverage.TRAINING, TRAINING) if context.study.test_fraction else _ALL


def tested_table(context: Context) -> Table:
    """A new site scores all of its rows."""
    uses_all = context.study.folds or context.goal == "score"
    return _ALL if uses_all else Table(coverage.TEST, TEST)


def _by_feature(context: Context) -> list[Table]:
    rows = tested_table(context).rows
    return [Table(f"by {name}", rows, name) for name in context.study.evaluation.subgroups]


def class_tables(context: Context) -> list[Table]:
    """Each comes after those that follow from it."""
    whole = [training_table(context), tested_table(context)]
    whole += [_ALL] * context.study.evaluation.leave_one_site_out
    return [*dict.fromkeys(whole), *_by_feature(context)]


def keys(context: Context) -> list[GroupKey]:
    study, tested, calibrates = context.study, tested_table(context), context.settings.calibrate
    is_new = context.goal == "score"
    as_shipped = bool(is_new and context.findings.models[FINAL].calibration)

    def whole(name: tuple[str], table: Table, recalibrated: bool) -> GroupKey:
        return GroupKey(name, table, f"labels {name[0]}", by_construction=recalibrated)

    model = whole(MODEL, tested, calibrates and not as_shipped)
    listed = [model]
    if is_new or study.test_fraction != 0:
        listed += [whole(RECALIBRATED, tested, True)] * (calibrates and as_shipped)
        listed += [GroupKey(PLAIN, tested, model.labels)] * calibrates
        listed += [whole(LOCAL, tested, calibrates)] * study.evaluation.local_baseline
        listed += [
            GroupKey((name, value), table, f"labels {table.name}", level)
            for name, table in zip(study.evaluation.subgroups, _by_feature(context), strict=True)
            for level, value in enumerate(study.features[name].levels)
        ]
    if others := [one for one in context.findings.models.values() if one.without in context.roster]:
        listed += [whole(LEFT_OUT, _ALL, False)] * all(one.calibration for one in others)
        listed += [whole(LEFT_OUT_RECALIBRATED, _ALL, True)] * calibrates
    return listed


def label_tables(context: Context) -> dict[str, GroupKey]:
    """Each with the first group that gives it away."""
    tables: dict[str, GroupKey] = {}
    for key in keys(context):
        tables.setdefault(key.labels, key)
    return tables
