"""Counts of patients: by class, by what excluded them, and by when their follow-up ended."""

from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles, Indices, Mask, Tensors
from rarefed_shared.columns import CENSORED
from rarefed_shared.notices import Activity
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.private.step import PrivateStep
from rarefed_shared.steps.sensitivity import Bound
from rarefed_shared.steps.site import SiteRows


def _follow_up(context: Context, site: SiteRows, rows: Indices) -> tuple[Doubles, Mask]:
    """Each row's time as a share of the horizon, and whether it was censored before that."""
    target = context.study.follow_up
    assert target
    times = site.columns[target.time][rows].astype(np.float32).astype(float)
    times = (times / float(np.float32(target.horizon))).clip(0, 1)
    return times, (site.columns[target.column][rows] == CENSORED) & (times < 1)


def heaviest(context: Context) -> float:
    """The most that a patient's `weights` add up to."""
    return 1 / min(context.findings.followed, default=1)


def weights(context: Context, site: SiteRows, rows: Indices) -> Doubles:
    """Each row's share of its patient, times what makes up for censoring. A site's own estimate of
    censoring would let one patient move all weights, so this is the federation's."""
    if not (followed := context.findings.followed):
        return site.patient_shares[rows]
    times, is_lost = _follow_up(context, site, rows)
    chances = np.interp(times, np.linspace(0, 1, len(followed)), followed)
    return np.asarray(site.patient_shares[rows] * ~is_lost / chances)


class Headcount(PrivateStep):
    may_release = (leaves.NOISY_COUNTS,)

    kind: Literal["headcount"] = "headcount"

    def activity(self) -> tuple[Activity, str]:
        return "profiling", "counting the patients"

    def bounds(self, context: Context) -> dict[str, Bound]:
        # No patient is both excluded and in a class, so one part holds both at the cost of one.
        cells = context.outcome.outputs + len(context.study.exclusions)
        return {"patients": Bound((cells,), 1, 1)}

    def terms(
        self, context: Context, site: SiteRows, rows: Indices, tensors: Tensors
    ) -> dict[str, Doubles]:
        classes, shares = context.outcome.strata(site.y)[rows], site.patient_shares[rows]
        included = np.bincount(classes, shares, context.outcome.outputs).astype(float)
        return {"patients": np.append(included, site.excluded_patients)}


class Follow(PrivateStep):
    """A life table: those who were lost in each span, those whose outcome fell in it, and last
    those who reached the horizon."""

    may_release = (leaves.NOISY_FOLLOW_UP,)

    kind: Literal["follow"] = "follow"
    spans: int = Field(ge=1, le=1000)

    def activity(self) -> tuple[Activity, str]:
        return "profiling", "estimating how long patients were followed"

    def bounds(self, context: Context) -> dict[str, Bound]:
        return {"ends": Bound((2 * self.spans + 1,), 1, 1)}

    def terms(
        self, context: Context, site: SiteRows, rows: Indices, tensors: Tensors
    ) -> dict[str, Doubles]:
        times, is_lost = _follow_up(context, site, rows)
        shares = site.patient_shares[rows]
        cells = (times * self.spans).astype(np.intp) + self.spans * ~is_lost
        return {"ends": np.bincount(cells, shares, 2 * self.spans + 1).astype(float)}
