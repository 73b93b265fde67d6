"""A histogram of each feature, and perhaps the moments of each number."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles, Indices, Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.stats.histograms import UNITS
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.private.step import PrivateStep
from rarefed_shared.steps.sensitivity import Bound
from rarefed_shared.steps.site import SiteRows


def reach(centre: int) -> int:
    """From a centre to the further end of the range, in its units."""
    return max(abs(centre), abs(UNITS - centre))


class Tabulate(PrivateStep):
    """A number is measured in `UNITS` of its range. Each feature's last cell is its gaps."""

    may_release = (leaves.NOISY_COLUMNS,)

    kind: Literal["tabulate"] = "tabulate"
    cuts: dict[str, tuple[int, ...]] = Field(description="Between the bins of each number.")
    centres: dict[str, int] = Field({}, description="Of the numbers whose moments are wanted.")
    by_class: bool = False

    def activity(self) -> tuple[Activity, str]:
        if self.by_class:
            return "describing", "describing the cohort"
        return "profiling", "profiling the data"

    def cells(self, context: Context) -> dict[str, int]:
        features = context.study.features.items()
        return {name: (len(one.levels) or len(self.cuts[name]) + 1) + 1 for name, one in features}

    def bounds(self, context: Context) -> dict[str, Bound]:
        groups, cells = context.outcome.outputs if self.by_class else 1, self.cells(context)
        bounds = {
            "patients": Bound((groups,), 1, 0.3 / math.sqrt(len(cells))),
            "cells": Bound((sum(cells.values()), groups), math.sqrt(len(cells)), 1),
        }
        if numbers := len(self.centres):
            moments = Bound((numbers, groups), math.sqrt(numbers), numbers / len(cells) / 2)
            bounds |= {"sums": moments, "squares": moments}
        return bounds

    def terms(
        self, context: Context, site: SiteRows, rows: Indices, tensors: Tensors
    ) -> dict[str, Doubles]:
        groups = context.outcome.outputs if self.by_class else 1
        strata, shares = context.outcome.strata(site.y)[rows] % groups, site.patient_shares[rows]
        tables, moments = [], {}
        for name, cells in self.cells(context).items():
            values = site.columns[name][rows].astype(float)
            is_gap = np.isnan(values)
            if limits := context.study.features[name].range:
                units = ((values - limits[0]) / (limits[1] - limits[0])).clip(0, 1) * UNITS
                values = np.searchsorted(sorted(self.cuts[name]), units, side="right") * 1.0
                if (centre := self.centres.get(name)) is not None:
                    away = np.where(is_gap, 0, (units - centre) / reach(centre))
                    moments[name] = [np.bincount(strata, shares * away**n, groups) for n in (1, 2)]
            places = np.where(is_gap, cells - 1, values).astype(np.intp) * groups + strata
            tables.append(np.bincount(places, shares, cells * groups).reshape(cells, groups))
        terms = {
            "patients": np.bincount(strata, shares, groups) * 1.0,
            "cells": np.concatenate(tables, dtype=float),
        }
        if self.centres:
            both = np.array([moments[name] for name in self.centres], float)
            terms |= {"sums": both[:, 0], "squares": both[:, 1]}
        return terms
