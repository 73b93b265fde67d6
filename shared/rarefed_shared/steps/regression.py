"""The steps of an exact regression: whether its terms are safe to fit, and then its derivatives."""

from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Tensors
from rarefed_shared.formulas import checks
from rarefed_shared.formulas.checks import Watch
from rarefed_shared.notices import Activity
from rarefed_shared.stats.likelihood import Problem
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Shares, Signs, Terms
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import TRAINING, Rows, SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work
from rarefed_shared.sums import Part, Term

POINTS, COVARIANCE = "regression points", "covariance"  # tensors
_BLOCK_ROWS = 4096  # so that a block of the design stays in the processor's cache


def has_firth(context: Context) -> bool:
    return context.study.training.firth and context.mode != "alone"


def has_intercept(context: Context) -> bool:
    """Whether the sites share one. Its gradient gives their events, so the census rules."""
    return not context.study.fits_only_scores


def fitting_sites(context: Context) -> list[str] | None:
    """None if all may take part."""
    if context.mode == "alone" or not has_intercept(context):
        return None
    return context.census.covered(groups.training_table(context).name)


class Level(NamedTuple):
    feature: str
    code: int


def levels(context: Context) -> list[Level]:
    features = context.study.features.items()
    return [Level(name, code) for name, one in features for code in range(len(one.levels))]


def watches(context: Context) -> dict[str, Watch]:
    formulas, features = context.study.formulas, context.study.features
    names = (name for name, one in features.items() if one.formula or not one.levels)
    return {
        name: watch for name in names if (watch := formulas.watch([formulas.sheet.place(name)]))
    }


class _RegressionStep(UncheckedStep):
    def activity(self) -> tuple[Activity, str]:
        return "training", "fitting the regression"

    def masking(self) -> Masking:
        return Masking((), None, "pooled")


class Vet(_RegressionStep):
    """A term that few patients have would show their rows in the Hessian. So would two terms that
    differ by a few. Of each such count, the sum shows only whether it is none, few or enough."""

    may_release = (leaves.ENOUGH,)

    kind: Literal["vet"] = "vet"
    for_classes: tuple[int, ...]  # the numbers of patients that each class is held against

    def releases(self, context: Context) -> dict[str, Release]:
        count, classes = len(levels(context)), context.outcome.outputs
        checked = sum(checks.size(one, classes) for one in watches(context).values())
        return {
            "classes": leaves.ENOUGH.of(
                {"classes": Part((len(self.for_classes), classes), signed=True)}
            ),
            "counts": leaves.ENOUGH.of(
                {"counts": Part((2, count * (count + 1) // 2 + checked), signed=True)}
            ),
        }

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(float(rows) * len(levels(context)) ** 2, 0)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        rows, sites = site.rows(TRAINING), fitting_sites(context)
        has = np.array([site.columns[name][rows] == code for name, code in levels(context)], bool)
        counts = [site.count_patients(one, rows) for one in has]
        both = (own := has.reshape(-1, len(rows)).astype(np.float32)) @ own.T
        for a, b in combinations(range(len(has)), 2):
            apart = round(both[a, a] + both[b, b] - 2 * both[a, b])
            counts.append(
                site.count_patients(has[a] != has[b], rows) if 0 < apart < 1000 else apart
            )
        counts += [count for one in watches(context).values() for count in site.checked(one)]
        takes_part = sites is None or site.name in sites
        by_class, limits = site.strata_counts(rows) * takes_part, [[1], [context.census.min_cell]]
        return Work(
            {
                "classes": Signs.at_least(
                    "classes", by_class, np.array(self.for_classes)[:, None], attempt
                ),
                "counts": Signs.at_least(
                    "counts", np.array(counts, int) * takes_part, np.array(limits), attempt
                ),
            }
        )


class Derive(_RegressionStep):
    """The folds' models have no Hessian of their own, since that would be their rows' alone."""

    may_release = (leaves.DERIVATIVES,)

    kind: Literal["derive"] = "derive"
    folds: int  # that have a model
    iteration: int = 1
    loss: float | None = None  # at the last point that was kept
    stalls: int = 0  # steps in a row that were long, and yet gained nothing
    sites: tuple[str, ...] = ()  # of the last sum

    def shape(self, context: Context) -> tuple[int, int, int]:
        """Of the points: models, equations and terms. A shared intercept is the last."""
        terms = len(context.findings.scaling or ()) + has_intercept(context)
        return 1 + self.folds, context.outcome.outputs - 1, terms

    def releases(self, context: Context) -> dict[str, Release]:
        models, equations, terms = self.shape(context)
        parts = {
            "rows": Part((models,)),
            "losses": Part((models,), True, True),
            "gradients": Part((models, equations, terms), True, True),
            "curvature": Part((equations * terms,) * 2, True, True),
        }
        return {"derivatives": leaves.DERIVATIVES.of(parts)}

    def cost(self, context: Context, rows: int) -> Cost:
        _, equations, terms = self.shape(context)
        return Cost(float(rows) * (equations * terms) ** 2, equations * terms)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        rows, inputs = np.sort(site.rows(TRAINING)), site.inputs(context.findings).matrix
        weights, is_shared = np.ones((1 + self.folds, len(inputs))), has_intercept(context)
        for fold in range(self.folds):
            weights[1 + fold, site.rows(Rows("validation", (fold,)))] = 0
        covariance = tensors.get(COVARIANCE) if has_firth(context) else None

        def derivatives(block: Indices) -> dict[str, Doubles]:
            design = np.ones((len(block), tensors[POINTS].shape[2]))
            design[:, : inputs.shape[1]] = inputs[block]
            own = weights.take(block, axis=1)
            problem = Problem(design, own, tensors[POINTS], not is_shared, True, covariance)
            fits = context.outcome.regression(site.y[block], problem)
            assert fits.curvature is not None
            return {
                "rows": own.sum(axis=1),
                "losses": fits.losses,
                "gradients": fits.gradients,
                "curvature": fits.curvature,
            }

        # A site's own intercepts or baseline hazard tie all of its rows together.
        first, *others = np.array_split(rows, 1 + is_shared * len(rows) // _BLOCK_ROWS)
        summed = derivatives(first)
        for block in others:
            summed = {name: summed[name] + part for name, part in derivatives(block).items()}
        terms = {name: Term(part) for name, part in summed.items()}
        table = groups.training_table(context).name
        return Work({"derivatives": Shares({table: terms}) if is_shared else Terms(terms)})
