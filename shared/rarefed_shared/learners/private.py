"""Logistic regression under differential privacy: Nesterov's method on clipped, noisy gradients of
all training rows. The later points are averaged, so that their noise cancels.

Every setting follows from the noisy counts and the scaling. A search would spend the budget.
"""

import math
from dataclasses import dataclass

import numpy as np

from rarefed_shared.arrays import Doubles, Tensors
from rarefed_shared.model.network import Network
from rarefed_shared.plan.private import shares
from rarefed_shared.plan.stage import Figures, Move, Sizes, Stage
from rarefed_shared.stats.noisy import settled
from rarefed_shared.steps.context import FINAL, Context, Fitted
from rarefed_shared.steps.private.gradient import POINT, Gradient
from rarefed_shared.steps.step import Step
from rarefed_shared.sums import Total
from rarefed_shared.training import Settings

_FEWEST_STEPS, _MOST_STEPS = 12, 32
_RATE, _MOMENTUM = 1.0, 0.7
_AVERAGED = 0.7  # of the steps
_CLIP = 0.6  # of the gradient of a usual patient of the rarest class, at the start
_PRIOR_PRECISION, _OF_NOISE = 4.0, 25.0  # of a weight, and what is added for each unit of noise

_VELOCITY, _GRADIENT, _SUM = "velocity", "gradient", "sum"


@dataclass(frozen=True)
class PrivateLearner:
    def stages(self) -> tuple[Stage, ...]:
        return (_Descending(),)

    def rounds(self, context: Context) -> int:
        return 0

    def sizes(self, context: Context) -> Sizes:
        size = Network((context.study.inputs, context.outcome.outputs)).size
        return Sizes(size, size)


def _training_patients(context: Context) -> Doubles:
    return np.multiply(
        context.findings.patients, 1 - (context.study.test_fraction or 0), dtype=float
    )


def _variance(context: Context) -> float:
    """Of all inputs together."""
    features, total = context.study.features, 0.0
    for one in (one for one in context.findings.scaling or () if one.spread):
        is_share = one.gap or features[one.feature].levels
        total += one.offset * (1 - one.offset) / one.spread**2 if is_share else 1
    return total


def _start(context: Context, step: Gradient) -> Doubles:
    """The risks of a model that knows only how common each class is."""
    patients = _training_patients(context)
    point = np.zeros((len(context.findings.scaling or ()) + 1, len(patients)))
    point[-1] = np.log(patients / patients.sum()).round(6) / step.constant
    return point


class _Descending:
    name = "descending"
    steps: tuple[type[Step], ...] = (Gradient,)

    def usual_steps(self, context: Context) -> int:
        return (_FEWEST_STEPS + _MOST_STEPS) // 2

    def start(self, context: Context, tensors: Tensors) -> Move:
        patients, variance = _training_patients(context), _variance(context)
        constant, share = max(1, math.sqrt(variance) / 4), shares.left(context)
        share *= 1 - shares.CALIBRATION
        longest = math.sqrt(2 * (variance + constant**2)) * (1 - patients.min() / patients.sum())
        whole = Gradient(
            side="training",
            share=share,
            steps=1,
            clip=settled(longest),
            constant=settled(constant),
            rate=settled(_RATE / (1 + math.sqrt(variance) / 2)),
        )
        # The less the noise, the further it pays to go, and the less there is to gain by clipping.
        clarity = patients.min() / whole.errors(context, len(context.roster))["gradient"]
        steps = min(max(round(3.5 * math.sqrt(clarity)), _FEWEST_STEPS), _MOST_STEPS)
        clip = longest * min(max(_CLIP * (clarity / 25) ** 0.3, 0.3), 2)
        update = {"steps": steps, "share": round(share / steps, 12), "clip": settled(clip)}
        step = whole.model_copy(update=update)
        point = _start(context, step)
        return Move(
            step, tensors={POINT: point} | dict.fromkeys((_VELOCITY, _GRADIENT, _SUM), 0 * point)
        )

    def advance(self, context: Context, step: Gradient, tensors: Tensors, total: Total) -> Move:
        (noisy, error), point = step.read(context, total)["gradient"], tensors[POINT]
        patients, velocity, rate = _training_patients(context), tensors[_VELOCITY], step.rate
        gradient = noisy - noisy.mean(axis=1, keepdims=True)  # as the true one adds up to 0
        # A gradient that turns back, by more than noise would make it, shows too long a step.
        before, noise = tensors[_GRADIENT], error**2 * gradient.size
        if (turn := -(gradient * before).sum() / ((before**2).sum() + noise)) > 0.5:
            rate, velocity = settled(rate / (1 + turn)), 0 * velocity
        curvature = patients * (1 - patients / patients.sum())
        precision = _PRIOR_PRECISION + _OF_NOISE * error**2 / step.steps / curvature
        decay = np.outer(np.arange(len(point)) < len(point) - 1, precision / curvature)
        move = (gradient / patients - decay * point) / (1 / rate + decay)
        reached, velocity = point + move, _MOMENTUM * velocity + move
        averaged = round(_AVERAGED * step.steps)
        summed = tensors[_SUM] + reached * (step.iteration > step.steps - averaged)
        if step.iteration < step.steps:
            state = {_VELOCITY: velocity, _GRADIENT: gradient, _SUM: summed}
            more = step.model_copy(update={"iteration": step.iteration + 1, "rate": rate})
            return Move(more, tensors={POINT: reached + _MOMENTUM * velocity} | state)
        summed[-1] *= step.constant
        settings = Settings(hidden=(), imbalance="none", threshold=context.study.training.threshold)
        fitted = Fitted(settings=settings, predictor=Network((len(point) - 1, len(patients))))
        weights = {FINAL: (summed / averaged).ravel().astype(np.float32)}
        return Move(None, {"models": {FINAL: fitted}}, weights, Figures(fitted_at=total.sites))
