"""One Newton step toward the slope that recalibrates a given model, on all rows."""

from collections.abc import Mapping
from typing import Literal

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.stats import lines
from rarefed_shared.stats.lines import Point
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.calibrate import calibration_rows
from rarefed_shared.steps.context import FINAL, Attempt, Context
from rarefed_shared.steps.exact import Shares
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import TRAINING, SiteRows
from rarefed_shared.steps.step import Cost, Masking, Step, Work
from rarefed_shared.sums import Term, Vector, fine


class Refit(Step):
    may_release = (leaves.LINES,)

    kind: Literal["refit"] = "refit"
    point: Point = (0, 0)  # the intercept and the slope
    iteration: int = 1

    def activity(self) -> tuple[Activity, str]:
        return "calibrating", "recalibrating"

    def releases(self, context: Context) -> dict[str, Release]:
        return {"line": leaves.LINES.of({"line": fine(2, 3)})}

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(float(rows) * context.predictor.size, context.predictor.size)

    def masking(self) -> Masking:
        return Masking((), None, "pooled")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        y, raw = calibration_rows(context, site, tensors, FINAL, TRAINING)
        terms = lines.terms(raw[1] - raw[0], y == 1, self.point)
        return Work({"line": Shares({groups.tested_table(context).name: {"line": Term(terms)}})})

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        """Any values will do."""
