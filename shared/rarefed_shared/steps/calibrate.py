"""The terms of one Newton step toward the federation's intercepts, on training rows."""

from collections.abc import Mapping
from typing import Literal

from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import InputError
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.notices import Activity
from rarefed_shared.stats.log_odds import RISK_BINS
from rarefed_shared.steps.context import FINAL, Attempt, Context
from rarefed_shared.steps.exact import Exact, Residuals, RiskHistogram
from rarefed_shared.steps.progress import PROGRESS, progress
from rarefed_shared.steps.site import TRAINING, SiteRows
from rarefed_shared.steps.step import Cost, Masking, Release, Step, Work
from rarefed_shared.sums import Part, Vector

CALIBRATION_ROWS = 1_000_000  # of a huge site, a sample that stands for all


class Calibrate(Step):
    kind: Literal["calibrate"] = "calibrate"
    calibration: Calibration
    iteration: int = 1

    def activity(self) -> tuple[Activity, str]:
        return "calibrating", "calibrating"

    def tensors(self, context: Context) -> tuple[str, ...]:
        return (FINAL,)

    def releases(self, context: Context) -> dict[str, Release]:
        outputs, reported = context.outcome.outputs, len(context.outcome.reported_risks)
        derivatives = {
            "gradient": Part((outputs,), True, True),
            "curvature": Part((outputs, outputs), True, True),
        }
        return {
            "residuals": Release(
                "observed less expected outcomes, and their variance", derivatives
            ),
            "risks": Release("a histogram of risk", {"histograms": Part((reported, RISK_BINS))}),
        } | ({"progress": PROGRESS} if self.iteration == 1 else {})

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(
            float(min(rows, CALIBRATION_ROWS)) * context.predictor.size, context.predictor.size
        )

    def masking(self) -> Masking:
        return Masking((), None)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        outcome, training = context.outcome, site.rows(TRAINING)
        inputs, rows = site.inputs(context.findings.scaling).matrix, training[:CALIBRATION_ROWS]
        raw = context.predictor.raw(tensors[FINAL], inputs, rows)
        derivatives = outcome.derivatives(site.y[rows], self.calibration.apply(raw))
        risks = outcome.risks(raw, self.calibration)[list(outcome.reported_risks)]
        results: dict[str, Exact] = {
            "residuals": Residuals(derivatives, len(training) / len(rows)),
            "risks": RiskHistogram(risks, len(training)),
        }
        if self.iteration == 1:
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
        if terms.counts("histograms").sum(axis=1).max() > rows:
            raise InputError("a histogram holds more rows than were profiled")
