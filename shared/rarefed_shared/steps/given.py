"""The risks that a given model has for a site's rows: a formula's, or an earlier run's."""

import numpy as np

from rarefed_shared.arrays import Doubles, Mask, Tensors
from rarefed_shared.formulas import evaluation
from rarefed_shared.formulas.checks import Watch
from rarefed_shared.model import signed
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.file import Card, Model
from rarefed_shared.model.inputs import Columns
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.site import SiteRows


def card_of(context: Context, name: str) -> Card | None:
    run_id = context.study.given[name].run
    return context.given[run_id].card if run_id else None


def calibration(context: Context, name: str) -> Calibration | None:
    """As an earlier run's model was shipped."""
    card = card_of(context, name)
    return card.federation.calibration if card else None


def watch(context: Context, name: str) -> Watch | None:
    """An earlier run's network was trained under its sites' rules, but its formulas need not be
    harmless here."""
    formulas = context.study.formulas
    if card := card_of(context, name):
        return formulas.watch([formulas.sheet.derived[one] for one in card.sheet.derived])
    return formulas.watch([formulas.risks[name]])


def _features(card: Card, site: SiteRows) -> Columns:
    """As in training, a value outside the model's range is a gap."""
    sheet = card.sheet
    return evaluation.values(
        sheet.program, {n: sheet.value(n) for n in card.features}, site.columns
    )


def _of_formula(context: Context, site: SiteRows, name: str) -> Doubles:
    formulas = context.study.formulas
    wanted = {name: formulas.risks[name]}

    def work_out() -> Doubles:
        """Rounded, so that risks which are equal on paper are ties."""
        risks = evaluation.values(formulas.sheet.program, wanted, site.columns)[name]
        return risks.clip(0, 1).round(14)

    return site.kept(("formula", name), work_out)


def has_risk(context: Context, site: SiteRows, name: str) -> Mask:
    """For each row. An earlier run's model needs some feature, and a regression all."""
    if not (card := card_of(context, name)):
        return ~np.isnan(_of_formula(context, site, name))

    def has_a_feature() -> Mask:
        known = np.array([~np.isnan(one) for one in _features(card, site).values()])
        return np.asarray(known.all(axis=0) if card.needs_every_feature else known.any(axis=0))

    return site.kept(("has a risk", name), has_a_feature)


def risks(context: Context, site: SiteRows, tensors: Tensors, name: str) -> Doubles:
    """(classes × rows). Only those of rows that `has_risk` mean anything."""
    if not (card := card_of(context, name)):
        return np.stack([1 - (risk := _of_formula(context, site, name)), risk])
    model = Model(card, tensors[signed.tensor_of(card.run_id)])
    return site.kept(("risks", name), lambda: model.predict(_features(card, site))[0])
