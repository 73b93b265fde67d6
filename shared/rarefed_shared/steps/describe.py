"""The steps of `goal: describe`: each feature by class, and then its quartiles."""

from typing import Literal, NamedTuple

import numpy as np

from rarefed_shared import coverage
from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.stats.quartiles import POINTS, Grid
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import ColumnsByClass, Shares, Sides
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work
from rarefed_shared.sums import Part, Term
from rarefed_shared.wire.fixed_point import LIMBS


def _tables(context: Context) -> dict[str, str]:
    return {name: table.name for name, table in groups.described_tables(context).items()}


class _DescribingStep(UncheckedStep):
    def activity(self) -> tuple[Activity, str]:
        return "describing", "describing the cohort"

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(0, 0)

    def masking(self) -> Masking:
        return Masking((), None, "pooled")


class Describe(_DescribingStep):
    may_release = (leaves.CLASSES, leaves.BY_CLASS)

    kind: Literal["describe"] = "describe"

    def releases(self, context: Context) -> dict[str, Release]:
        study, classes = context.study, len(context.outcome.strata_names)
        parts = {
            # Of each input: its moments, and those that it would have if constant at each site.
            "moments": Part((study.inputs, 2, 3, LIMBS), signed=True),
            "sites": Part((study.inputs,)),
        }
        for name, feature in study.features.items() if study.target else ():
            parts[f"counts {name}"] = Part(((len(feature.levels) or 1) + 1, classes))
            parts[f"sites {name}"] = Part(
                (3,)
            )  # in all, those that rounded, and their unit squared
            if not feature.levels:
                parts[f"moments {name}"] = Part((classes, 3, LIMBS), signed=True)
        return {
            "classes": leaves.CLASSES.of({"classes": Part((classes,))}),
            "columns": leaves.BY_CLASS.of(parts),
        }

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        outcome = context.outcome
        counts = Term(np.bincount(outcome.strata(site.y), minlength=len(outcome.strata_names)))
        classes = Shares({coverage.ALL: {"classes": counts}})
        return Work({"classes": classes, "columns": ColumnsByClass(_tables(context))})


class Sought(NamedTuple):
    feature: str
    stratum: int | None  # None for all rows
    grid: Grid


class Locate(_DescribingStep):
    may_release = (leaves.SIDES,)

    kind: Literal["locate"] = "locate"
    sought: tuple[Sought, ...]
    iteration: int = 1

    def releases(self, context: Context) -> dict[str, Release]:
        return {
            "sides": leaves.SIDES.of({"sides": Part((len(self.sought), 3, POINTS), signed=True)})
        }

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        points = np.array([one.grid.points for one in self.sought])
        return Work({"sides": Sides(_tables(context), [one[:2] for one in self.sought], points)})
