"""The first stage: how many patients there are, and whether that is enough for the study's ε."""

import math

import numpy as np

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Notice
from rarefed_shared.plan.private import shares
from rarefed_shared.plan.stage import Figures, Move, PlanError
from rarefed_shared.results import CohortFlow, FlowStep
from rarefed_shared.stats.metrics import Z
from rarefed_shared.stats.noisy import Noisy, settled
from rarefed_shared.steps.context import LEAST_FOLLOWED, Context
from rarefed_shared.steps.private.counts import Follow, Headcount
from rarefed_shared.steps.private.step import PrivateStep
from rarefed_shared.steps.step import Step
from rarefed_shared.sums import Total

# Patients of the rarest class for each unit of noise: with fewer than the first a run stops, and
# with fewer than the second it warns. For training, the noise is that of all inputs together.
_FEWEST, _ENOUGH = 2, 15
_ENOUGH_TO_COUNT = 30


class Counting:
    name = "counting"
    steps: tuple[type[Step], ...] = (Headcount, Follow)

    def usual_steps(self, context: Context) -> int:
        return 1

    def start(self, context: Context, tensors: Tensors) -> Move:
        return Move(Headcount(share=shares.HEADCOUNT))

    def advance(self, context: Context, step: PrivateStep, tensors: Tensors, total: Total) -> Move:
        (noisy,), study = step.read(context, total).values(), context.study
        if isinstance(step, Follow):
            return Move(None, {"followed": _followed(noisy, step.spans)})
        included = noisy.at(slice(context.outcome.outputs))
        patients = tuple(max(round(one), 1) for one in included.values.tolist())
        figures = Figures(flow=_flow(context, noisy), warnings=_enough(context, included))
        more = None
        if study.follow_up and study.goal != "describe":
            spans = 10 * min(max(int(sum(patients) / noisy.error / 200), 1), 10)
            more = Follow(share=shares.FOLLOW_UP, spans=spans)
        return Move(more, {"patients": patients}, figures=figures)


def _flow(context: Context, patients: Noisy) -> CohortFlow:
    counts, classes = np.maximum(patients.values.round(), 0).astype(int), context.outcome.outputs
    screened = int(counts.sum())
    steps = FlowStep.chain(screened, context.study.exclusions, counts[classes:].tolist())
    margin = Z * patients.error
    return CohortFlow(
        screened=screened, steps=steps, sites_rounded=0, rounding_error=0, count_margin=margin
    )


def _enough(context: Context, patients: Noisy) -> tuple[Notice, ...]:
    study, place = context.study, int(patients.values.argmin())
    assert study.privacy
    rarest, noise = float(patients.values[place]), patients.error * math.sqrt(shares.HEADCOUNT)
    fewest, enough, harm = 2 * patients.error, _ENOUGH_TO_COUNT * noise, "figures will be uncertain"
    if study.goal == "train":
        enough /= study.test_fraction or 1
        noise *= math.sqrt(study.inputs) / (1 - (study.test_fraction or 0))
        fewest = max(fewest, _FEWEST * noise)
        if rarest < _ENOUGH * noise:
            enough, harm = _ENOUGH * noise, "model may be worse than without privacy"
    if rarest >= enough:
        return ()
    of_class = f' of class "{context.outcome.strata_names[place]}"' * bool(study.target)
    message = (
        f"The sites have about {max(rarest, 0):,.0f} patients{of_class} (± {Z * patients.error:.0f}"
        f"), which is too few for ε = {study.privacy.epsilon:g}: it takes about {enough:,.0f}."
    )
    remedy = "Add sites" + ", use fewer features" * (study.goal == "train") + " or raise epsilon."
    if rarest < fewest and study.goal != "describe":
        raise PlanError("too-few", f"{message} The run stopped after its first count. {remedy}")
    return (Notice(code="too-few", message=f"{message} The {harm}. {remedy}"),)


def _followed(ends: Noisy, spans: int) -> tuple[float, ...]:
    """The chance of still being followed at each edge of the spans, by the actuarial method."""
    lost, ended, (reached,) = np.split(ends.values, [spans, 2 * spans])
    at_risk = reached + np.cumsum((lost + ended)[::-1])[::-1] - ended / 2
    followed = np.cumprod(np.append(1, 1 - lost / np.maximum(at_risk, 1)))
    if followed.min() < LEAST_FOLLOWED or reached < 2 * ends.error:
        raise PlanError(
            "too-few",
            "Too few patients are followed to the horizon to make up for the others under privacy. "
            "The run stopped before it had spent much. Choose a shorter horizon.",
        )
    return tuple(map(settled, followed.tolist()))
