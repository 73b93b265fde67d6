"""The model of a run that validates: the given one, with its recalibration."""

import numpy as np

from rarefed_shared.arrays import Tensors
from rarefed_shared.columns import Feature
from rarefed_shared.formulas.sheet import Sheet
from rarefed_shared.model import signed
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.file import Card, Fit, Model, digest
from rarefed_shared.model.inputs import Input
from rarefed_shared.model.network import Network
from rarefed_shared.steps import given
from rarefed_shared.steps.context import FINAL, Context, Fitted
from rarefed_shared.study import VALIDATED
from rarefed_shared.training import Settings

# A formula's model is a network of one input, its log-odds. Scaled by this, none is clipped.
_OF_FORMULA, _SPREAD = Network((1, 2)), 4


def as_fitted(context: Context) -> Fitted:
    card = given.card_of(context, VALIDATED)
    return Fitted(
        settings=Settings(threshold=context.study.training.threshold),
        predictor=Network(card.widths) if card else _OF_FORMULA,
    )


def _of_formula(context: Context, run_id: str) -> Model:
    """Its columns are named for the run, so that a later study can take two such models."""
    study, risk, odds = context.study, f"risk as given to {run_id}", f"log-odds for {run_id}"
    features = {
        odds: Feature(type="number", formula=f"log((`{risk}` + 1e-12) / (1 - `{risk}` + 1e-12))")
    }
    formula = Feature(type="number", range=(0, 1), formula=study.given[VALIDATED].as_formula)
    weights = np.array([0, _SPREAD, 0, 0], np.float32)
    card = Card(
        study=study.name,
        run_id=run_id,
        round=0,
        sha256=digest(weights),
        features=features,
        columns=Sheet(study.declared | features | {risk: formula}).behind([odds]),
        classes=study.classes,
        horizon=study.horizon,
        widths=_OF_FORMULA.widths,
        federation=Fit(
            scaling=(Input(feature=odds, spread=_SPREAD),),
            calibration=context.outcome.uncalibrated(study.training.threshold),
        ),
        sites={},
    )
    return Model(card, weights)


def model(context: Context, run_id: str, tensors: Tensors, sites: dict[str, Fit]) -> Model:
    """The given model, with each recalibration applied on top of its own calibration."""
    card = given.card_of(context, VALIDATED)
    before = (
        Model(card, tensors[signed.tensor_of(card.run_id)])
        if card
        else _of_formula(context, run_id)
    )
    scaling, first = before.fit(None)

    def after(second: Calibration | None) -> Calibration | None:
        if second is None:
            return None
        intercepts = second.apply(np.array(first.intercepts)[:, None])[:, 0].tolist()
        return second.model_copy(
            update={"slope": second.slope * first.slope, "intercepts": tuple(intercepts)}
        )

    update = {
        "study": context.study.name,
        "run_id": run_id,
        "classes": context.study.classes,
        "federation": Fit(
            scaling=scaling, calibration=after(context.findings.models[FINAL].calibration)
        ),
        "sites": {name: Fit(calibration=after(one.calibration)) for name, one in sites.items()},
    }
    return Model(before.card.model_copy(update=update), before.weights)
