"""A model's raw outputs for some of a site's rows."""

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Outcomes, Tensors
from rarefed_shared.steps import given, members
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.site import Rows, SiteRows
from rarefed_shared.study import VALIDATED

# Of a huge site, samples that stand for all of its rows.
FINAL_ROWS, _OTHER_ROWS = 1_000_000, 200_000


def scorable(context: Context, site: SiteRows, which: Rows) -> Indices:
    """A given model may have no risk for some rows."""
    rows = site.rows(which)
    return rows[given.has_risk(context, site, VALIDATED)[rows]] if context.study.model else rows


def raw_outputs(
    context: Context, site: SiteRows, tensors: Tensors, model: str, rows: Indices
) -> Doubles:
    """(outputs × rows). Those of a given model are the logarithms of its risks."""
    if context.study.model:
        return np.log(np.maximum(given.risks(context, site, tensors, VALIDATED)[:, rows], 1e-12))
    return members.whole(context, tensors, model).raw(site.inputs(context.findings).matrix, rows)


def calibration_rows(
    context: Context, site: SiteRows, tensors: Tensors, model: str, which: Rows
) -> tuple[Outcomes, Doubles]:
    """The outcomes of these rows, and the model's raw outputs for them."""

    def score() -> tuple[Outcomes, Doubles]:
        rows = scorable(context, site, which)[: _OTHER_ROWS if which.folds else FINAL_ROWS]
        return site.y[rows], raw_outputs(context, site, tensors, model, rows)

    return site.kept((context.mode, model, which), score)
