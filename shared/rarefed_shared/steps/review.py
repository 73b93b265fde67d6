"""Each site checks its columns against what is usual in the federation."""

from typing import Literal

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import ColumnWarnings
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work


class Review(UncheckedStep):
    may_release = (leaves.WARNINGS,)

    kind: Literal["review"] = "review"

    def activity(self) -> tuple[Activity, str]:
        return "profiling", "profiling the data"

    def releases(self, context: Context) -> dict[str, Release]:
        return {"warnings": leaves.WARNINGS}

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(0, 0)

    def masking(self) -> Masking:
        return Masking((), None, "none")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        return Work({"warnings": ColumnWarnings(context.findings.magnitudes)})
