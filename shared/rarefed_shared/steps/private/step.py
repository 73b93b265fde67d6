"""What all private steps share: bounded sums over one side's patients, and nothing readable."""

import math
from abc import abstractmethod

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles, Indices, Tensors
from rarefed_shared.stats.noisy import Noisy
from rarefed_shared.steps.context import Attempt, Context, Side
from rarefed_shared.steps.exact import Terms
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.sensitivity import Bound, Sensitivity
from rarefed_shared.steps.site import TEST, TRAINING, SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work
from rarefed_shared.sums import Part, Term, Total
from rarefed_shared.wire.fixed_point import ONE


class PrivateStep(UncheckedStep):
    side: Side = "all"
    share: float = Field(ge=1e-4, le=1, description="Of the run's ρ.")
    iteration: int = 1

    @abstractmethod
    def bounds(self, context: Context) -> dict[str, Bound]: ...

    @abstractmethod
    def terms(
        self, context: Context, site: SiteRows, rows: Indices, tensors: Tensors
    ) -> dict[str, Doubles]:
        """Exact, of these rows."""

    def sensitivity(self, context: Context) -> Sensitivity:
        return Sensitivity(self.side, self.share, self.bounds(context))

    def releases(self, context: Context) -> dict[str, Release]:
        parts = {name: Part(one.shape, True, True) for name, one in self.bounds(context).items()}
        return {"noisy": self.may_release[0].of(parts)}

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(0, 0)

    def masking(self) -> Masking:
        return Masking((), None, "plain")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        rows = np.arange(len(site.y))
        if self.side != "all":
            rows = site.rows(TRAINING if self.side == "training" else TEST)
        terms = self.terms(context, site, rows, tensors)
        return Work({"noisy": Terms({name: Term(one) for name, one in terms.items()})})

    def errors(self, context: Context, sites: int) -> dict[str, float]:
        """The standard deviation of the noise in each part of a sum over so many sites."""
        scales = self.sensitivity(context).scales(context)
        return {name: scale * math.sqrt(sites) / ONE for name, scale in scales.items()}

    def read(self, context: Context, total: Total) -> dict[str, Noisy]:
        errors = self.errors(context, len(total.sites))
        return {name: Noisy(total.reals(name), error) for name, error in errors.items()}
