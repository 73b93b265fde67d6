"""The stage that fits the default's additive member. It ends with `Findings.additive`, or without
where the sites have too few patients of some class."""

import math
from collections.abc import Iterator

import numpy as np

from rarefed_shared.arrays import Fixed, Floats, Mask, Tensors
from rarefed_shared.learners import evidence
from rarefed_shared.model.additive import Additive
from rarefed_shared.plan.stage import Figures, Move
from rarefed_shared.steps.additive import GRID, POINTS, RANKS, Descend, Prepare
from rarefed_shared.steps.context import ADDITIVE, Context
from rarefed_shared.steps.step import Step
from rarefed_shared.sums import Total

_STEPS, _STEPS_OF_EVIDENCE = 10, 7
_MOST_TERMS = 320  # in all equations
_MOST_LINES = 160  # beyond which only the inputs that stand out from chance are kept
_MOST_CLASSES, _MOST_NUMBERS = 5, 100
_FALSE_DISCOVERIES = 0.2
_IN_A_FOLD = 5  # patients of each class, at least. Two models' gradients differ by a fold's

# The tensors of a fit in progress.
_PRODUCTS, _MEANS, _USED, _VARIANCES = "products", "means", "used", "prior variances"
_STEPS_TAKEN, _FALLS, _GRADIENTS = "steps", "falls", "gradients"


def _inputs(context: Context) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those that are switched on, and one of each number that may bend: its logarithm, if any."""
    scaling = {place: one for place, one in enumerate(context.findings.scaling or ()) if one.spread}
    features = context.study.features
    numbers = {
        o.feature: p for p, o in scaling.items() if not (features[o.feature].levels or o.gap)
    }
    return tuple(scaling), tuple(numbers.values()) if len(numbers) <= _MOST_NUMBERS else ()


def _knots(sides: Fixed, most: int) -> Iterator[float]:
    """At quantiles, with a sixteenth of the rows or more beyond each."""
    ranks, last = (sides >= 0).sum(axis=0).tolist(), 0
    for wanted in (round((n + 1) * RANKS / (most + 1)) for n in range(most)):
        place = next((p for p, rank in enumerate(ranks) if rank >= max(wanted, 1)), None)
        if place is not None and last < ranks[place] < RANKS - 1:
            last = ranks[place]
            yield float(GRID[place])


def _standing_out(total: Total, most: int) -> Mask:
    """(models × inputs), by Benjamini and Hochberg's rule on each model's own score tests."""
    rows, gradients = int(total.counts("rows")[0]), total.reals("gradients")
    variances = np.einsum("mee->me", total.reals("variances"))[:, :, None]
    scores = (gradients * gradients / (variances * total.reals("squares", rows) + 1e-9)).max(axis=1)
    count = scores.shape[1]
    # The square of the normal quantile, nearly. It is rounded so that all processors agree.
    tails = (-2 * math.log(_FALSE_DISCOVERIES * rank / count) for rank in range(1, most + 1))
    needed = np.array([round(tail - math.log(tail * math.pi / 2), 2) for tail in tails])
    used = np.zeros(scores.shape, bool)
    for own, chosen in zip(scores, used, strict=True):
        order = np.argsort(-own, kind="stable")[:most]
        chosen[order[: np.flatnonzero(own[order] >= needed[: len(order)]).max(initial=0) + 1]] = (
            True
        )
    return used


def _groups(additive: Additive) -> evidence.Groups:
    keys = [(owner, term >= len(additive.lines)) for term, owner in enumerate(additive.owners)]
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    return evidence.Groups(np.array([places[k] for k in keys]), np.array([k[1] for k in places]))


class AddingUp:
    name = "adding up"
    steps: tuple[type[Step], ...] = (Prepare, Descend)

    def usual_steps(self, context: Context) -> int:
        return _STEPS

    def start(self, context: Context, tensors: Tensors) -> Move:
        lines, numbers = _inputs(context)
        if not lines or context.outcome.outputs > _MOST_CLASSES:
            return Move(None)
        census = context.findings.census
        in_a_fold = max(census.min_cell if census else 0, _IN_A_FOLD)
        return Move(Prepare(fewest=in_a_fold * max(context.study.folds, 5), numbers=numbers))

    def advance(
        self, context: Context, step: Prepare | Descend, tensors: Tensors, total: Total
    ) -> Move:
        equations = context.outcome.outputs - 1
        if isinstance(step, Descend):
            return (
                _descended(context, step, tensors, total)
                if step.iteration
                else _screened(step, total, equations)
            )
        if (total.counts("enough") < 0).any():
            return Move(None)
        lines = _inputs(context)[0]
        room = _MOST_TERMS // equations - min(len(lines), _MOST_LINES // equations)
        most = min(room // max(len(step.numbers), 1), 7, context.findings.training_rows // 100)
        sides = zip(step.numbers, total.counts("sides"), strict=True)
        bends = tuple((place, knot) for place, own in sides for knot in _knots(own, most))
        is_wide = len(lines) * equations > _MOST_LINES
        return Move(
            Descend(additive=Additive(lines, bends), iteration=int(not is_wide)), tensors={}
        )


def _screened(step: Descend, total: Total, equations: int) -> Move:
    """All models have the same terms, but each uses only those that its own rows picked."""
    lines, bends = step.additive.lines, step.additive.bends
    used = _standing_out(total, _MOST_LINES // equations)
    used[:, len(lines) :] = True
    kept = np.flatnonzero(used.any(axis=0))
    additive = Additive(tuple(lines[term] for term in kept[kept < len(lines)].tolist()), bends)
    return Move(
        Descend(additive=additive, iteration=1), tensors={_USED: used[:, kept].astype(np.int64)}
    )


def _descended(context: Context, step: Descend, tensors: Tensors, total: Total) -> Move:
    gradients, groups = total.reals("gradients"), _groups(step.additive)
    (models, equations, terms), rows = gradients.shape, int(total.counts("rows")[0])
    flat, state = gradients.reshape(models, 1, -1), dict(tensors)
    if step.iteration == 1:
        state = {
            _PRODUCTS: total.reals("products", rows),
            _MEANS: total.reals("sums", rows),
            _USED: tensors.get(_USED, np.ones((models, terms), np.int64)),
            _VARIANCES: np.tile(groups.first_variances(), (models, 1)),
            POINTS: np.zeros(gradients.shape),
        }
    if step.sites == total.sites:
        state[_FALLS] = np.concatenate([state[_FALLS], state[_GRADIENTS] - flat], axis=1)
    else:  # the likelihood is another, so the earlier steps say nothing of it
        state[_STEPS_TAKEN] = state[_FALLS] = flat[:, :0]
    points, variances = state[POINTS].copy(), state[_VARIANCES].copy()
    for model, of_outcomes in enumerate(total.reals("variances")):
        curvature, is_used = np.kron(of_outcomes, state[_PRODUCTS]), state[_USED][model] > 0
        if 1 < step.iteration <= _STEPS_OF_EVIDENCE:
            variances[model] = evidence.variances_after(
                groups, curvature, points[model], variances[model], is_used
            )
        precisions = np.tile(np.where(is_used, 1 / variances[model][groups.places], 1e9), equations)
        gradient = flat[model, 0] - precisions * points[model].ravel()
        move = evidence.move(
            curvature, precisions, gradient, state[_STEPS_TAKEN][model], state[_FALLS][model]
        )
        points[model] += evidence.shortened(move.reshape(equations, -1), state[_PRODUCTS]) * is_used
    if step.iteration == _STEPS:
        weights = _weights(points, state[_MEANS])
        return Move(
            None, {"additive": step.additive}, {ADDITIVE: weights}, Figures(fitted_at=total.sites)
        )
    taken = (points - state[POINTS]).reshape(flat.shape)
    state[_STEPS_TAKEN] = np.concatenate([state[_STEPS_TAKEN], taken], axis=1)
    state |= {POINTS: points, _VARIANCES: variances, _GRADIENTS: flat}
    more = step.model_copy(update={"iteration": step.iteration + 1, "sites": total.sites})
    return Move(more, tensors=state)


def _weights(points: Floats, means: Floats) -> Floats:
    """(models × weights), with log-odds of 0 for the usual patient, as balanced training gives."""
    with_bias = np.concatenate([points, -(points @ means)[:, :, None]], axis=2)
    by_output = np.pad(with_bias, ((0, 0), (1, 0), (0, 0)))
    return by_output.transpose(0, 2, 1).reshape(len(points), -1).astype(np.float32)
