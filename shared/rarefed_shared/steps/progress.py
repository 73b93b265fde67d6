"""A round's metrics. They ride on the step after it, which saves sending the model down twice."""

from rarefed_shared.arrays import Tensors
from rarefed_shared.steps.context import FINAL, Context
from rarefed_shared.steps.exact import TrainingRisks
from rarefed_shared.steps.groups import ScoredRows
from rarefed_shared.steps.site import TRAINING, SiteRows, affordable_rows

_WORK = 5e8  # multiply-adds


def progress(context: Context, site: SiteRows, tensors: Tensors) -> TrainingRisks:
    """The final model's own probabilities, on a sample of the training rows."""
    predictor, outcome = context.predictor, context.outcome
    rows = site.rows(TRAINING)[: affordable_rows(_WORK, predictor.size)]
    raw = predictor.raw(tensors[FINAL], site.inputs(context.findings).matrix, rows)
    plain = outcome.uncalibrated(context.settings.threshold)
    return TrainingRisks(
        ScoredRows(rows, outcome.summarise(site.y[rows], outcome.risks(raw, plain), plain))
    )
