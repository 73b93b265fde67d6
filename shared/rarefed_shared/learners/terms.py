"""A regression's terms: what they are called, when they cannot be fitted, and their estimates."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from rarefed_shared.arrays import Doubles, Fixed
from rarefed_shared.formulas import checks
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.notices import named
from rarefed_shared.results import Coefficient
from rarefed_shared.stats.metrics import Z
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.regression import Level, has_intercept, levels, watches

_DEPENDENT = 1e-7  # the share of a term's variance that the earlier ones leave


def scaling(context: Context) -> Scaling:
    """A term for each number and boolean, and for each value of a category but the first."""
    plain = (o for o in context.findings.scaling or () if not (o.gap or o.log_unit or o.level == 0))
    return tuple(o.model_copy(update={"spread": o.spread or 1.0, "clipped": False}) for o in plain)


def names(context: Context) -> list[str]:
    features = context.study.features
    own = [
        one.feature
        if one.level is None
        else f"{one.feature}={features[one.feature].values[one.level]}"
        for one in context.findings.scaling or ()
    ]
    return own + ["intercept"] * has_intercept(context)


def units(context: Context) -> Doubles:
    """How much each scaled term changes with a value of a category, or a number's deviation."""
    features, inputs = context.study.features, context.findings.scaling or ()
    sizes = [1 / one.spread if features[one.feature].levels else 1 for one in inputs]
    return np.array(sizes + [1] * has_intercept(context))


def rare(context: Context, signs: Fixed) -> Iterator[str]:
    """From `Vet`'s counts: whether each is at least 1, and at least min_cell."""
    features, few = context.study.features, f"fewer than {context.census.min_cell} patients"
    (is_any, is_enough), each = (signs >= 0).tolist(), levels(context)
    is_few = iter([some and not enough for some, enough in zip(is_any, is_enough, strict=True)])

    def name(level: Level) -> str:
        return f"{level.feature}={features[level.feature].levels[level.code]}"

    if absent := [name(one) for one, some in zip(each, is_any, strict=False) if not some]:
        yield f"no patient has {named(absent)}"
    if seldom := [name(one) for one in each if next(is_few)]:
        yield f"{few} have {named(seldom)}"
    near = [f"{name(a)} and {name(b)}" for a, b in combinations(each, 2) if next(is_few)]
    if near and not (absent or seldom):
        yield f"{few} tell apart {named(near)}"
    sizes = {n: checks.size(one, context.outcome.outputs) for n, one in watches(context).items()}
    if odd := [n for n, size in sizes.items() if sum(next(is_few) for _ in range(size))]:
        yield f"{few} stand out in {named(odd)}"


def collinear(context: Context, curvature: Doubles, rows: int) -> Iterator[str]:
    """By elimination in the study's order, which every processor rounds alike."""
    called = names(context)
    order = [
        *[len(called) - 1] * has_intercept(context),
        *range(len(called) - has_intercept(context)),
    ]
    system, kept = curvature[np.ix_(order, order)], list[int]()
    before = system.diagonal().copy()
    for place, term in enumerate(order):
        if before[place] < 1e-9 * rows:
            yield f"{called[term]} does not vary" + " within a site" * (not has_intercept(context))
        elif system[place, place] < _DEPENDENT * before[place]:
            others = [called[order[k]] for k in kept if abs(system[k, place]) > 1e-3]
            yield f"{called[term]} follows from {named(others)}"
        else:
            row = system[place] / system[place, place]
            system -= np.multiply.outer(system[:, place], row)
            system[place] = row
            kept.append(place)


def coefficients(context: Context, point: Doubles, covariance: Doubles) -> Iterator[Coefficient]:
    """In the features' own units, with Wald's intervals. `point` is (equations × terms)."""
    inputs, called = context.findings.scaling or (), names(context)
    to_own = np.diag([1 / one.spread for one in inputs] + [1.0] * has_intercept(context))
    order = list(range(len(called)))
    if has_intercept(context):
        to_own[-1, :-1] = [-one.offset / one.spread for one in inputs]
        order.insert(0, order.pop())
    blocks = covariance.reshape(2 * point.shape)
    for equation, outcome in enumerate(context.outcome.strata_names[1:]):
        estimates = to_own @ point[equation]
        errors = np.sqrt(np.diag(to_own @ blocks[equation, :, equation] @ to_own.T))
        for term in order:
            estimate, se = float(estimates[term]), float(errors[term])
            low, high = estimate - Z * se, estimate + Z * se
            ratio, least, most = (math.exp(min(one, 700)) for one in (estimate, low, high))
            yield Coefficient(
                term=called[term],
                outcome=outcome,
                estimate=estimate,
                se=se,
                interval=(low, high),
                ratio=ratio,
                ratio_interval=(least, most),
                p=math.erfc(abs(estimate) / se / math.sqrt(2)),
            )
