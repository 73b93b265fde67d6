"""How a model's risks stand to the outcomes: for its calibration, and last for its figures."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles, Indices, Mask, Tensors
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.file import Fit
from rarefed_shared.notices import Activity
from rarefed_shared.stats import metrics
from rarefed_shared.stats.log_odds import log_odds
from rarefed_shared.stats.ranking import Ranking
from rarefed_shared.stats.risk_tables import Knots
from rarefed_shared.steps import given
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import FINAL, Context
from rarefed_shared.steps.exact import TestRisks
from rarefed_shared.steps.private import counts
from rarefed_shared.steps.private.gradient import finite, input_blocks
from rarefed_shared.steps.private.step import PrivateStep
from rarefed_shared.steps.scoring import own_calibration, scores
from rarefed_shared.steps.sensitivity import Bound
from rarefed_shared.steps.site import TRAINING, SiteRows
from rarefed_shared.steps.step import Work
from rarefed_shared.study import VALIDATED

WHOLE = ""  # beside the features of the subgroups

_OF_SUBGROUPS = 0.6  # their cost together, where that of the whole is 1


def _raw(context: Context, site: SiteRows, rows: Indices, tensors: Tensors) -> Doubles:
    """Rounded, so that equal rows tie wherever they stand."""
    raw = np.empty((context.outcome.outputs, len(rows)))
    with np.errstate(all="ignore"):
        if context.study.model:
            precise = {name: one.astype(float) for name, one in tensors.items()}
            risks = given.risks(context, site, precise, VALIDATED)[:, rows]
            raw = np.log(np.maximum(risks, 1e-12))
        else:
            ((matrix, bias),) = context.predictor.layers(tensors[FINAL])
            for part, x in input_blocks(context, site, rows):
                raw[:, part] = (x @ matrix + bias).T
    return finite(raw).round(6)


def pair_terms(risks: Doubles, event: Mask, weights: Doubles) -> tuple[float, float]:
    """The pairs in the right order less those in the wrong one, and all pairs, each over the
    site's patients. One is in fewer pairs than there are patients, so moves each by under 1."""
    if not (ranking := Ranking.of(risks, event, np.zeros(len(risks), np.intp), weights)):
        return 0, 0
    pairs = weights[event].sum() * weights[~event].sum() / weights.sum()
    return (2 * ranking.auroc - 1) * pairs, pairs


class Gauge(PrivateStep):
    """Each part's first axis is the levels of a subgroup, or the one level of the WHOLE."""

    may_release = (leaves.NOISY_RISKS,)

    kind: Literal["gauge"] = "gauge"
    calibration: Calibration
    knots: Knots
    labelling: Calibration | None = Field(None, description="Only the last step has one.")

    def activity(self) -> tuple[Activity, str]:
        return ("evaluating", "evaluating") if self.labelling else ("calibrating", "calibrating")

    def levels(self, context: Context) -> dict[str, int]:
        names = context.study.evaluation.subgroups if self.labelling else ()
        return {WHOLE: 1} | {name: len(context.study.declared[name].levels) for name in names}

    def _kinds(self, context: Context) -> dict[str, Bound]:
        classes, scored = context.outcome.outputs, len(context.outcome.reported_risks)
        table = Bound((scored, 2, self.knots.number), math.sqrt(scored), 0.18)
        residuals = Bound((scored,), math.sqrt(min(scored, 2)), 0.12)
        if not self.labelling:
            return {"table": table, "residuals": residuals._replace(portion=table.portion)}
        return {"table": table, "residuals": residuals} | {
            "ranking": Bound((scored,), math.sqrt(scored), 0.3),
            "pairs": Bound((scored,), math.sqrt(scored), 0.17),
            "labels": Bound((classes, classes), 1, 0.16),
            "errors": Bound((), min(scored, 2), 0.07),
        }

    def bounds(self, context: Context) -> dict[str, Bound]:
        levels, heaviest = self.levels(context), counts.heaviest(context)
        return {
            f"{kind} {name}": Bound(
                (count, *one.shape),
                one.norm * heaviest,
                one.portion * (1 if name == WHOLE else _OF_SUBGROUPS / (len(levels) - 1)),
            )
            for name, count in levels.items()
            for kind, one in self._kinds(context).items()
        }

    def _of_group(
        self, context: Context, raw: Doubles, truth: Indices, weights: Doubles
    ) -> dict[str, object]:
        outcome, classes = context.outcome, context.outcome.outputs

        def under(calibration: Calibration) -> Doubles:
            with np.errstate(all="ignore"):
                shifted = finite(calibration.apply(raw))
            return outcome.risks(shifted, outcome.uncalibrated(context.settings.threshold))

        risks = under(self.calibration)
        scored = [(risks[k], truth == k) for k in outcome.reported_risks]
        terms: dict[str, object] = {
            "table": [self.knots.table(log_odds(own), event, weights) for own, event in scored],
            "residuals": [(event - own) @ weights for own, event in scored],
        }
        if not self.labelling:
            return terms
        cells = truth * classes + outcome.labels(under(self.labelling), self.labelling)
        ranking, pairs = zip(*(pair_terms(*one, weights) for one in scored), strict=True)
        return terms | {
            "ranking": ranking,
            "pairs": pairs,
            "labels": np.bincount(cells, weights, classes**2).reshape(classes, classes),
            "errors": metrics.squared_errors(risks, truth) @ weights,
        }

    def terms(
        self, context: Context, site: SiteRows, rows: Indices, tensors: Tensors
    ) -> dict[str, Doubles]:
        weights = counts.weights(context, site, rows)
        if context.study.model:
            weights = weights * given.has_risk(context, site, VALIDATED)[rows]
        rows, weights = rows[weights > 0], weights[weights > 0]
        raw, truth = _raw(context, site, rows, tensors), context.outcome.strata(site.y)[rows]
        terms: dict[str, Doubles] = {}
        for name, count in self.levels(context).items():
            levels = np.zeros(len(rows)) if name == WHOLE else site.columns[name][rows]
            among = (levels == level for level in range(count))
            groups = [self._of_group(context, raw[:, m], truth[m], weights[m]) for m in among]
            terms |= {f"{k} {name}": np.array([one[k] for one in groups], float) for k in groups[0]}
        return terms

    def own_work(self, context: Context, site: SiteRows, tensors: Tensors) -> Work | None:
        if not self.labelling:
            return None
        scored = scores(context, site, tensors)
        calibration = own_calibration(context, site, tensors, FINAL, TRAINING)
        return Work({"test": TestRisks(scored.groups, scored.tables)}, Fit(calibration=calibration))
