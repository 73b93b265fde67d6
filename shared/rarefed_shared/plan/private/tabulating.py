"""Histograms that close in on each number's values. The last gives the scaling or a description."""

from collections.abc import Iterator

import numpy as np

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Notice
from rarefed_shared.plan.private import scaling, shares, tables
from rarefed_shared.plan.private.tables import Column
from rarefed_shared.plan.stage import Figures, Move
from rarefed_shared.stats import histograms
from rarefed_shared.stats.noisy import CLEAR
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.private.tabulate import Tabulate
from rarefed_shared.steps.step import Step
from rarefed_shared.sums import Total

_ZOOMS, _BINS, _MOST_BINS = 2, 12, 100


class Tabulating:
    name = "tabulating"
    steps: tuple[type[Step], ...] = (Tabulate,)

    def usual_steps(self, context: Context) -> int:
        return _ZOOMS + 1

    def start(self, context: Context, tensors: Tensors) -> Move:
        numbers = [name for name, one in context.study.features.items() if one.range]
        if not numbers:
            return Move(_last(context, {}, {}))
        cuts = dict.fromkeys(numbers, histograms.even_cuts(_BINS))
        return Move(Tabulate(share=shares.zoom(context), cuts=cuts))

    def advance(self, context: Context, step: Tabulate, tensors: Tensors, total: Total) -> Move:
        columns = tables.columns(context, step, total)
        if step.iteration <= _ZOOMS:
            return Move(_finer(context, step, columns, len(total.sites)))
        figures = Figures(tables.baseline(columns), warnings=tuple(_mostly_missing(columns)))
        if context.study.goal == "describe":
            description = tables.description(context, columns, total.sites)
            return Move(None, {"description": description}, figures=figures)
        return Move(None, {"scaling": scaling.of(columns)}, figures=figures)


def _last(context: Context, cuts: dict[str, tuple[int, ...]], centres: dict[str, int]) -> Tabulate:
    describes = context.study.goal == "describe"
    share = shares.left(context) if describes else shares.BASELINE
    return Tabulate(
        share=share, iteration=_ZOOMS + 1, cuts=cuts, centres=centres, by_class=describes
    )


def _finer(context: Context, step: Tabulate, columns: list[Column], sites: int) -> Tabulate:
    found = {one.name: one.histogram() for one in columns if one.feature.range}
    more = step.model_copy(update={"iteration": step.iteration + 1})
    if step.iteration == _ZOOMS:
        centres = {name: round(float(one.quantiles([0.5])[0])) for name, one in found.items()}
        more = _last(context, step.cuts, centres)
    # Finer bins help until the noise in the sum of half of them is as large as one.
    patients = min(context.findings.patients) if more.by_class else sum(context.findings.patients)
    bins = int(np.clip((patients / more.errors(context, sites)["cells"]) ** (2 / 3), 4, _MOST_BINS))
    return more.model_copy(update={"cuts": {name: one.finer(bins) for name, one in found.items()}})


def _mostly_missing(columns: list[Column]) -> Iterator[Notice]:
    for one in columns:
        gaps = one.cells.added(1).at(-1)
        if gaps.values - CLEAR * gaps.error > one.patients.values.sum() / 2:
            message = f'"{one.name}" is missing, or outside its range, for most patients.'
            yield Notice(code="empty-column", message=message, column=one.name)
