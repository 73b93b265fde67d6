"""The stage of `goal: describe`."""

import math
from collections.abc import Iterator

from rarefed_shared import coverage
from rarefed_shared.arrays import Tensors
from rarefed_shared.model.inputs import Input, unscaled
from rarefed_shared.plan.stage import Move
from rarefed_shared.results import ColumnDescription, Description, GroupSummary
from rarefed_shared.stats.moments import Moments
from rarefed_shared.stats.quartiles import Grid
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.describe import Describe, Locate, Sought
from rarefed_shared.steps.step import Step
from rarefed_shared.sums import Total

_MOST_GRIDS = 4


class Describing:
    """After a new census it begins again, so that means and medians are of the same sites."""

    name = "describing"
    steps: tuple[type[Step], ...] = (Describe, Locate)

    def usual_steps(self, context: Context) -> int:
        return 4

    def start(self, context: Context, tensors: Tensors) -> Move:
        return Move(Describe())

    def advance(
        self, context: Context, step: Describe | Locate, tensors: Tensors, total: Total
    ) -> Move:
        if isinstance(step, Describe):
            description, sought, iteration = _described(context, total), _sought(context, total), 1
        else:
            (description, sought), iteration = _located(context, step, total), step.iteration + 1
        more = Locate(sought=tuple(sought), iteration=iteration)
        is_done = not more.sought or iteration > _MOST_GRIDS
        return Move(None if is_done else more, {"description": description})


def _between_sites(whole: Moments, of_means: Moments, sites: int) -> float | None:
    """Hays's ω², from the variance of all rows and that of their sites' means."""
    if sites < 2 or whole.rows <= sites or not whole.variance:
        return None
    within = (whole.variance - of_means.variance) / (whole.rows - sites)
    return max((of_means.variance - (sites - 1) * within) / (whole.variance + within), 0)


def _by_class(context: Context, total: Total, one: Input) -> Iterator[GroupSummary]:
    levels = context.study.features[one.feature].levels
    for place, (*counts, gaps) in enumerate(total.counts(f"counts {one.feature}").T.tolist()):
        known, count, sd = sum(counts), None, None
        if levels:
            count = counts[-1 if one.level is None else one.level]
            mean = count / known if known else None
        else:
            rows, mean, variance = Moments.decode(total.counts(f"moments {one.feature}")[place])
            mean, sd = (mean, math.sqrt(variance)) if rows else (None, None)
        yield GroupSummary(rows=known + gaps, missing=gaps, count=count, mean=mean, sd=sd)


def _described(context: Context, total: Total) -> Description:
    study, names, columns = context.study, context.outcome.strata_names, []
    sums = zip(total.counts("moments"), total.counts("sites").tolist(), strict=True)
    for one, (moments, sites) in zip(unscaled(study.features), sums, strict=True):
        levels = study.features[one.feature].levels
        covered, rounded, squares = (
            total.counts(f"sites {one.feature}").tolist() if study.target else (0, 0, 0)
        )
        columns.append(
            ColumnDescription(
                feature=one.feature,
                value=levels[-1 if one.level is None else one.level] if levels else None,
                between_sites=_between_sites(
                    Moments.decode(moments[0]), Moments.decode(moments[1]), sites
                ),
                by_class=dict(zip(names, _by_class(context, total, one), strict=True))
                if covered
                else {},
                sites=covered,
                sites_rounded=rounded,
                rounding_error=math.sqrt(squares) / 2,
            )
        )
    counts = dict(zip(names, total.counts("classes").tolist(), strict=True))
    return Description(
        sites=context.census.covered(coverage.ALL), class_counts=counts, columns=columns
    )


def _sought(context: Context, total: Total) -> list[Sought]:
    study, sought = context.study, []
    for one, (whole, _) in zip(unscaled(study.features), total.counts("moments"), strict=True):
        if study.features[one.feature].levels:
            continue
        by_class = enumerate(total.counts(f"moments {one.feature}")) if study.target else ()
        for stratum, limbs in ((None, whole), *by_class):
            if grid := Grid.first(Moments.decode(limbs), context.census.min_cell):
                sought.append(Sought(one.feature, stratum, grid))
    return sought


def _located(context: Context, step: Locate, total: Total) -> tuple[Description, list[Sought]]:
    description, names, sought = context.findings.description, context.outcome.strata_names, []
    assert description
    lines = {(one.feature, one.value): one for one in description.columns}
    for one, sides in zip(step.sought, total.counts("sides"), strict=True):
        found, line = one.grid.quartiles(sides < 0), lines[one.feature, None]
        update: dict[str, object] = {"quartiles": found}
        if one.stratum is not None:
            name = names[one.stratum]
            update = {
                "by_class": line.by_class | {name: line.by_class[name].model_copy(update=update)}
            }
        lines[one.feature, None] = line.model_copy(update=update)
        if grid := one.grid.finer(found, context.census.min_cell):
            sought.append(one._replace(grid=grid))
    return description.model_copy(update={"columns": list(lines.values())}), sought
