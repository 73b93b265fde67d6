"""One Newton step toward the slope that makes log-odds of a model's score."""

from typing import Literal

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.stats import lines
from rarefed_shared.stats.lines import Point
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Shares
from rarefed_shared.steps.outputs import calibration_rows
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import Rows, SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work
from rarefed_shared.sums import Term, fine


class Refit(UncheckedStep):
    may_release = (leaves.LINES,)

    kind: Literal["refit"] = "refit"
    points: dict[str, Point]  # an intercept and a slope, for each model that has yet to settle
    iteration: int = 1

    def activity(self) -> tuple[Activity, str]:
        return "calibrating", "recalibrating"

    def releases(self, context: Context) -> dict[str, Release]:
        return {"line": leaves.LINES.of(dict.fromkeys(self.points, fine(*lines.shape(2))))}

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(float(rows) * context.predictor.size, context.predictor.size)

    def masking(self) -> Masking:
        return Masking((), None, "pooled")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        outcome, terms = context.outcome, {}
        for model, point in self.points.items():
            which = Rows("training", context.findings.models[model].held_out)
            y, raw = calibration_rows(context, site, tensors, model, which)
            is_event = outcome.strata(y) == 1
            terms[model] = Term(lines.terms(raw[1] - raw[0], is_event, point, outcome.weights(y)))
        return Work({"line": Shares({groups.training_table(context).name: terms})})
