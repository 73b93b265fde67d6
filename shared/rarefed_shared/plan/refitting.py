"""The stage that fits a slope to a score: a given model's log-odds, or a Cox model's."""

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Notice
from rarefed_shared.plan import recalibrated
from rarefed_shared.plan.stage import Figures, Move
from rarefed_shared.stats import lines
from rarefed_shared.steps.context import FINAL, Context
from rarefed_shared.steps.refit import Refit
from rarefed_shared.steps.step import Step
from rarefed_shared.sums import Total

_MOST_STEPS, _WITHIN = 20, 1e-3  # the last step leaves about its square

_NO_SLOPE = Notice(
    code="no-slope",
    message="No positive slope could be fitted to the model's risks, so only its intercept was "
    "recalibrated.",
)


class Refitting:
    """Logistic recalibration. Beyond two classes, the slope stays as it is."""

    name = "refitting"
    steps: tuple[type[Step], ...] = (Refit,)

    def usual_steps(self, context: Context) -> int:
        return 4

    def start(self, context: Context, tensors: Tensors) -> Move:
        models = context.findings.models or {FINAL: recalibrated.as_fitted(context)}
        step = Refit(points=dict.fromkeys(models, (0.0, 0.0)))
        return Move(step if context.outcome.line_sizes else None, {"models": models})

    def advance(self, context: Context, step: Refit, tensors: Tensors, total: Total) -> Move:
        models, moving, warnings = dict(context.findings.models), {}, []
        for name, point in step.points.items():
            line = lines.newton_step(total.reals(name), point)
            if line and line.moved > _WITHIN and step.iteration < _MOST_STEPS:
                moving[name] = line.point
            elif line and line.moved <= _WITHIN and line.point[1] > 0:
                models[name] = models[name].model_copy(update={"slope": line.point[1]})
            elif name == FINAL:
                warnings.append(_NO_SLOPE)
        more = Refit(points=moving, iteration=step.iteration + 1) if moving else None
        return Move(more, {"models": models}, figures=Figures(warnings=tuple(warnings)))
