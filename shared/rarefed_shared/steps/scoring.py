"""A site's test rows, each scored by a model, calibration and threshold that did not see it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Tensors
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.steps import given, groups
from rarefed_shared.steps.context import FINAL, Context, model_for_fold, model_without
from rarefed_shared.steps.groups import GroupKey, ScoredRows
from rarefed_shared.steps.outputs import calibration_rows, raw_outputs, scorable
from rarefed_shared.steps.site import TEST, TRAINING, Rows, SiteRows
from rarefed_shared.study import FOLDS, VALIDATED


class Piece(NamedTuple):
    """Rows that one model scores, and the site's calibration of that model on other rows."""

    model: str
    rows: Indices
    raw: Doubles
    own: Calibration


class Scores(NamedTuple):
    pieces: list[Piece]  # of the federation's model
    groups: dict[GroupKey, ScoredRows]
    tables: dict[str, Indices]  # patients, in every table that the groups give away


def own_calibration(
    context: Context, site: SiteRows, tensors: Tensors, model: str, which: Rows
) -> Calibration:
    fitted, outcome = context.findings.models[model], context.outcome
    rule = fitted.settings.threshold
    shared = fitted.calibration or outcome.uncalibrated(rule).model_copy(
        update={"slope": fitted.slope}
    )
    if not (fitted.settings.calibrate and len(scorable(context, site, which))):
        return shared
    y, raw = calibration_rows(context, site, tensors, model, which)
    return outcome.calibrate_at_site(y, raw, shared, fitted.spreads, rule)


def _pieces(
    context: Context, site: SiteRows, tensors: Tensors, stranger: str | None
) -> list[Piece]:
    """`stranger` is a model that has seen none of the site's rows, and so scores them all."""
    study, pieces = context.study, []
    splits = [(FINAL, TRAINING, TEST)]
    if stranger or study.folds:
        splits = [
            (
                stranger or model_for_fold(k),
                Rows("training", (k,), True),
                Rows("validation", (k,), True),
            )
            for k in range(study.folds or FOLDS)
        ]
    for model, training, test in splits:
        if model not in context.findings.models:  # there were too few patients to test it
            return [
                Piece(
                    FINAL,
                    np.empty(0, np.intp),
                    np.empty((context.outcome.outputs, 0)),
                    own_calibration(context, site, tensors, FINAL, TRAINING),
                )
            ]
        rows = scorable(context, site, test)
        raw = raw_outputs(context, site, tensors, model, rows)
        pieces.append(
            Piece(model, rows, raw, own_calibration(context, site, tensors, model, training))
        )
    return pieces


def _joined(
    context: Context, site: SiteRows, pieces: list[Piece], calibration: Calibration | None = None
) -> ScoredRows:
    """Under one `calibration`, or else each piece under the site's own."""
    outcome = context.outcome
    has_folds = not calibration or len({one.model for one in pieces}) > 1
    first, *others = (
        outcome.summarise(site.y[one.rows], outcome.risks(one.raw, used), used, fold * has_folds)
        for fold, one in enumerate(pieces)
        if (used := calibration or one.own)
    )
    return ScoredRows(np.concatenate([one.rows for one in pieces]), first.then(others))


def _as_given(
    context: Context, site: SiteRows, tensors: Tensors, pieces: list[Piece], name: str
) -> ScoredRows:
    """A model with no threshold of its own labels at the site's."""
    risks, has_risk = given.risks(context, site, tensors, name), given.has_risk(context, site, name)
    shipped, kept = given.calibration(context, name), [p.rows[has_risk[p.rows]] for p in pieces]
    first, *others = (
        context.outcome.summarise(site.y[rows], risks[:, rows], shipped or one.own)
        for rows, one in zip(kept, pieces, strict=True)
    )
    return ScoredRows(np.concatenate(kept), first.then(others))


def _whole_groups(
    context: Context, site: SiteRows, tensors: Tensors, pieces: list[Piece]
) -> Iterator[tuple[tuple[str, ...], ScoredRows]]:
    wanted, models = {key.name for key in groups.keys(context)}, context.findings.models
    if context.study.model:
        model = _as_given(context, site, tensors, pieces, VALIDATED)
    else:
        shipped = models[FINAL].calibration if context.is_external else None
        model = _joined(context, site, pieces, shipped)
    yield groups.MODEL, model
    for name, (theirs, _) in groups.compared_keys(context).items():
        yield theirs.name, _as_given(context, site, tensors, pieces, name)
    if groups.RECALIBRATED in wanted:
        yield groups.RECALIBRATED, _joined(context, site, pieces)
    if groups.PLAIN in wanted:
        plain = _joined(
            context, site, pieces, context.outcome.uncalibrated(context.settings.threshold)
        )
        yield groups.PLAIN, model._replace(summary=model.summary.with_risks_of(plain.summary))
    if groups.LOCAL in wanted:
        own_context, own_tensors = site.train_alone(context)
        yield (
            groups.LOCAL,
            _joined(own_context, site, _pieces(own_context, site, own_tensors, None)),
        )
    if wanted & {groups.LEFT_OUT, groups.LEFT_OUT_RECALIBRATED}:
        name = model_without(site.name)
        strangers = _pieces(context, site, tensors, name)
        yield groups.LEFT_OUT, _joined(context, site, strangers, models[name].calibration)
        yield groups.LEFT_OUT_RECALIBRATED, _joined(context, site, strangers)


def scores(context: Context, site: SiteRows, tensors: Tensors) -> Scores:
    def score() -> Scores:
        pieces = _pieces(context, site, tensors, FINAL if context.is_external else None)
        whole, scored, tables = dict(_whole_groups(context, site, tensors, pieces)), {}, {}
        strata = len(context.outcome.strata_names)
        for key in groups.keys(context):
            rows, summary = scored[key] = whole.get(key.name, whole[groups.MODEL])
            if key.labels not in tables:
                by_label = key.table.patients(context, site, rows, summary.label_cells, strata**2)
                tables[key.table.name] = key.table.counts(context, site)
                tables[key.labels] = np.append(by_label, tables[key.table.name])
            if key.is_part:
                kept = key.table.level_of(context, site, rows) == key.level
                scored[key] = ScoredRows(rows[kept], summary.only(kept))
        return Scores(pieces, scored, tables)

    calibrations = tuple(context.findings.models.items())
    return site.kept((context.mode, context.roster, context.added_rounds, calibrations), score)
