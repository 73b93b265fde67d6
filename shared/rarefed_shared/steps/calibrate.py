"""One Newton step toward the federation's intercepts, on each model's training rows."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from rarefed_shared.arrays import Tensors
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.notices import Activity
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Exact, Shares
from rarefed_shared.steps.outputs import FINAL_ROWS, calibration_rows, scorable
from rarefed_shared.steps.progress import progress
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import Rows, SiteRows
from rarefed_shared.steps.step import Cost, Masking, Step, Work, check_rows
from rarefed_shared.sums import Part, Term, Vector


class Calibrate(Step):
    may_release = (
        leaves.RESIDUALS,
        leaves.PROGRESS,
    )

    kind: Literal["calibrate"] = "calibrate"
    calibrations: dict[str, Calibration]  # by model, for those that have yet to settle
    iteration: int = 1

    def activity(self) -> tuple[Activity, str]:
        return "calibrating", "calibrating"

    def releases(self, context: Context) -> dict[str, Release]:
        outputs, reported = context.outcome.outputs, len(context.outcome.reported_risks)
        parts = {}
        for model in self.calibrations:
            parts[f"rows {model}"] = Part((1,))
            parts[f"gradient {model}"] = Part((outputs,), True, True)
            parts[f"curvature {model}"] = Part((outputs, outputs), True, True)
            parts[f"spreads {model}"] = Part((reported, 3), True, True)
        return {"residuals": leaves.RESIDUALS.of(parts)} | (
            {"progress": leaves.PROGRESS} if self._follows_a_round(context) else {}
        )

    def _follows_a_round(self, context: Context) -> bool:
        return self.iteration == 1 and context.findings.round > 0

    def cost(self, context: Context, rows: int) -> Cost:
        sizes = [context.findings.models[model].predictor.size for model in self.calibrations]
        return Cost(float(min(rows, FINAL_ROWS)) * sum(sizes), max(sizes))

    def masking(self) -> Masking:
        return Masking((), None, "pooled")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        outcome, table, terms = context.outcome, groups.training_table(context).name, {}
        pool = context.census.tables[table].pool
        for model, calibration in self.calibrations.items():
            fitted = context.findings.models[model]
            which = Rows("training", fitted.held_out)
            # A pool enters whole or not at all.
            sits_out = site.name in pool if fitted.without in pool else site.name == fitted.without
            if sits_out or not (rows := len(scorable(context, site, which))):
                continue
            y, raw = calibration_rows(context, site, tensors, model, which)
            observed, expected, curvature = outcome.derivatives(y, calibration.apply(raw))
            spreads = outcome.spreads(outcome.risks(raw, calibration), fitted.settings.threshold)
            terms[f"rows {model}"] = Term(np.array([rows]))
            terms[f"gradient {model}"] = Term((observed - expected) * (rows / len(y)))
            terms[f"curvature {model}"] = Term(curvature * (rows / len(y)))
            terms[f"spreads {model}"] = Term(np.array(spreads), rows)
        results: dict[str, Exact] = {"residuals": Shares({table: terms})}
        if self._follows_a_round(context):
            results["progress"] = progress(context, site, tensors)
        return Work(results)

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        for model in self.calibrations:
            check_rows(terms, f"rows {model}", rows)
