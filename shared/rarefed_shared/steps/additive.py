"""The steps that fit the default's additive member, once for each set of rows that a network has.

Each site fits its own intercepts and takes them out of what it sends, so no count by class leaves.
"""

from typing import Literal

import numpy as np

from rarefed_shared import recipes
from rarefed_shared.arrays import Doubles, Floats, Indices, Tensors
from rarefed_shared.model.additive import Additive
from rarefed_shared.notices import Activity
from rarefed_shared.stats import likelihood
from rarefed_shared.stats.likelihood import Problem
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context, seed_of
from rarefed_shared.steps.exact import Signs, Terms
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import EVERY_ROW, SAMPLE_ROWS, TRAINING, Rows, SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work
from rarefed_shared.sums import Part, Term

POINTS = "additive points"  # the tensor of (models × equations × terms)
RANKS = 16  # into which a number's values are divided, to place its knots
GRID = np.arange(-24, 25) / 8  # where a knot may be, in deviations from the mean

_MOST_CELLS = 4e7  # of a site's rows × terms. A sample stands for a larger site
_JITTER = 0.25  # how far a row's secret weight is from 1
_NOISE_ROWS = 16  # in the federation's products of terms


def held_outs(context: Context) -> list[tuple[int, ...]]:
    """The folds that each model goes without. The final model is the first."""
    panels = recipes.panels(context.study, context.findings.training_rows)
    of_folds = ((fold,) for fold in range(context.study.folds))
    return list(dict.fromkeys([(), *of_folds, *(one.held_out for p in panels for one in p)]))


class _AdditiveStep(UncheckedStep):
    def activity(self) -> tuple[Activity, str]:
        return "searching", "fitting the additive model"

    def masking(self) -> Masking:
        return Masking((), None, "plain")


class Prepare(_AdditiveStep):
    """Whether every class has enough patients, and where the numbers' quantiles lie."""

    may_release = (leaves.ENOUGH, leaves.SIDES)

    kind: Literal["prepare"] = "prepare"
    fewest: int  # patients of each class
    numbers: tuple[int, ...]  # the inputs that may bend

    def releases(self, context: Context) -> dict[str, Release]:
        sides = Part((len(self.numbers), RANKS - 1, len(GRID)), signed=True)
        return {
            "enough": leaves.ENOUGH.of({"enough": Part((context.outcome.outputs,), signed=True)}),
            "sides": leaves.SIDES.of({"sides": sides}),
        }

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(0, 0)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        counts, rows = site.strata_counts(site.rows(TRAINING)), site.rows(EVERY_ROW)[:SAMPLE_ROWS]
        columns = np.sort(
            site.inputs(context.findings).matrix[np.ix_(rows, np.array(self.numbers, np.intp))].T
        )
        below = np.array([np.searchsorted(one, GRID, "right") for one in columns], np.int64)
        sides = RANKS * below.reshape(-1, 1, len(GRID)) - len(rows) * np.arange(1, RANKS)[:, None]
        enough = Signs.at_least("enough", counts, self.fewest, attempt)
        return Work({"enough": enough, "sides": Signs("sides", sides)})


class Descend(_AdditiveStep):
    """Each model's gradient. The first also gives the products of the terms, without outcomes, in
    place of a Hessian. Secret weights and a few rows of noise keep a row from being read out of
    those, or out of the difference of two sums."""

    may_release = (leaves.GRADIENTS,)

    kind: Literal["descend"] = "descend"
    additive: Additive
    iteration: int  # 0 only screens the inputs of a wide table
    sites: tuple[str, ...] = ()  # of the last sum

    def releases(self, context: Context) -> dict[str, Release]:
        models, terms = len(held_outs(context)), len(self.additive.owners)
        equations = context.outcome.outputs - 1
        parts = {
            "rows": Part((1,)),
            "gradients": Part((models, equations, terms), True, True),
            "variances": Part((models, equations, equations), True, True),
        }
        if self.iteration == 0:
            parts["squares"] = Part((terms,), True)
        if self.iteration == 1:
            parts |= {
                "sums": Part((terms,), True, True),
                "products": Part((terms,) * 2, True, True),
            }
        return {"gradients": leaves.GRADIENTS.of(parts)}

    def cost(self, context: Context, rows: int) -> Cost:
        terms = len(self.additive.owners)
        return Cost(min(rows * terms, _MOST_CELLS) * len(held_outs(context)), terms)

    def _weights(self, context: Context, site: SiteRows, rows: Indices, jitter: Doubles) -> Doubles:
        own = context.outcome.weights(site.y[rows])
        weights = np.zeros((len(held_outs(context)), len(site.y)))
        for place, folds in enumerate(held_outs(context)):
            weights[place, site.rows(Rows("training", folds))] = 1
        return weights[:, rows] * (jitter if own is None else jitter * own)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        count = len(self.additive.owners)
        rows = site.rows(TRAINING)[: int(_MOST_CELLS / count)]
        random = np.random.default_rng(seed_of(attempt.members, site.name, site.secret))
        weights = self._weights(
            context, site, rows, 1 + random.uniform(-_JITTER, _JITTER, len(rows))
        )
        design: Floats = self.additive.terms(site.inputs(context.findings).matrix[rows])
        design -= (means := design.mean(axis=0))
        shape = self.layout(context)["gradients"].shape
        points = tensors[POINTS] if self.iteration > 1 else np.zeros(shape)
        fits = likelihood.fits(
            context.outcome.strata(site.y[rows]), Problem(design, weights, points, True)
        )
        assert fits.variances is not None
        terms = {
            "rows": Term(np.array([len(rows)])),
            "gradients": Term(fits.gradients),
            "variances": Term(fits.variances),
        }
        if self.iteration == 0:
            terms["squares"] = Term(np.square(design).sum(axis=0, dtype=float))
        if self.iteration == 1:
            noise = random.standard_normal((-(-_NOISE_ROWS // len(attempt.members)), count))
            design *= np.sqrt(random.uniform(0.5, 1.5, (len(rows), 1)), dtype=np.float32)
            terms["sums"] = Term(means * len(rows) + noise.sum(axis=0))
            terms["products"] = Term(design.T @ design + noise.T @ noise)
        return Work({"gradients": Terms(terms)})
