"""The stages before and after a learner's own. They serve any outcome and any learner."""

from collections.abc import Sequence

import numpy as np

from rarefed_shared import recipes
from rarefed_shared.arrays import Tensors
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.inputs import unscaled
from rarefed_shared.notices import Notice
from rarefed_shared.outcomes.intercepts import FLAT_PRECISION
from rarefed_shared.plan.stage import Figures, Move, PlanError
from rarefed_shared.stats import moments, newton
from rarefed_shared.steps.calibrate import Calibrate
from rarefed_shared.steps.context import RISKS, Context
from rarefed_shared.steps.evaluate import Evaluate, pooled_groups
from rarefed_shared.steps.profile import Profile
from rarefed_shared.steps.review import Review
from rarefed_shared.sums import Total
from rarefed_shared.training import Settings

_MAX_CALIBRATION_STEPS = 12
_CALIBRATED_WITHIN = 0.01  # log-odds; the last Newton step then leaves about its square


def require_patients(empty: Sequence[str]) -> None:
    """`empty` are the classes of which no site has a patient."""
    if empty:
        names = ", ".join(f'"{name}"' for name in empty)
        raise PlanError(
            "empty-class",
            f"No site has a patient of class {names}, so there is nothing to learn of it. "
            "Check target.classes against the sites' codes, and start a new run.",
        )


class Profiling:
    name = "profiling"

    def start(self, context: Context, tensors: Tensors) -> Move:
        return Move(Profile())

    def advance(self, context: Context, step: Profile, tensors: Tensors, total: Total) -> Move:
        strata = zip(context.outcome.strata_names, total.counts("has_stratum"), strict=True)
        require_patients([name for name, sites in strata if not sites])
        features, rows = context.study.features, max(int(total.counts("rows")[0]), 1)
        summed = [moments.Moments.decode(limbs) for limbs in total.counts("moments")]
        numbers = [name for name, feature in features.items() if feature.type == "number"]
        usual = zip(numbers, map(moments.usual_magnitude, total.counts("magnitudes")), strict=True)
        scaling = None
        if Settings(**recipes.stated(context.study)).scaling == "federation-zscore":
            signs = zip(numbers, total.counts("negative"), strict=True)
            positive = {name for name, sites in signs if not sites}
            scaling = moments.z_scores(features, summed, rows, positive)
        varied = {
            one.feature for one, m in zip(unscaled(features), summed, strict=True) if m.variance
        }
        warnings = tuple(
            Notice(
                code="constant-column",
                message=f'"{name}" is empty or constant across the federation.',
                column=name,
            )
            for name in features
            if name not in varied
        )
        findings = {
            "training_rows": rows,
            "scaling": scaling,
            "magnitudes": {name: size for name, size in usual if size},
        }
        baseline = moments.baseline_table(features, summed, rows)
        return Move(None, findings, figures=Figures(baseline=baseline, warnings=warnings))


class Reviewing:
    name = "reviewing"

    def start(self, context: Context, tensors: Tensors) -> Move:
        return Move(Review())

    def advance(self, context: Context, step: Review, tensors: Tensors, total: Total) -> Move:
        return Move(None, {"magnitudes": {}})


class Calibrating:
    """Newton's method on the intercepts, one step for each sum. The slope is validation's."""

    name = "calibrating"

    def start(self, context: Context, tensors: Tensors) -> Move:
        start = context.outcome.uncalibrated(context.settings.threshold)
        if context.settings.calibrate:
            start = start.model_copy(update={"slope": context.findings.slope})
        if context.settings.calibrate and context.goal == "train":
            return Move(Calibrate(calibration=start))
        return Move(None, {"calibration": start})

    def advance(self, context: Context, step: Calibrate, tensors: Tensors, total: Total) -> Move:
        before = np.array(step.calibration.intercepts)
        gradient, curvature = total.reals("gradient"), total.reals("curvature")
        move = newton.portable_move(*newton.with_prior(gradient, curvature, before, FLAT_PRECISION))
        intercepts = tuple((before + move).tolist())
        if np.abs(move).max() > _CALIBRATED_WITHIN and step.iteration < _MAX_CALIBRATION_STEPS:
            moved = step.calibration.model_copy(update={"intercepts": intercepts})
            return Move(Calibrate(calibration=moved, iteration=step.iteration + 1))
        histograms = total.counts("histograms").astype(np.float64)
        thresholds = context.outcome.thresholds(histograms, context.settings.threshold)
        fitted = Calibration(
            slope=step.calibration.slope, intercepts=intercepts, thresholds=thresholds
        )
        return Move(
            None, {"calibration": fitted}, {**tensors, RISKS: histograms.astype(np.float32)}
        )


class Evaluating:
    name = "evaluating"

    def start(self, context: Context, tensors: Tensors) -> Move:
        return Move(Evaluate())

    def advance(self, context: Context, step: Evaluate, tensors: Tensors, total: Total) -> Move:
        if context.goal != "train":
            return Move(None)
        importance = {}
        if rows := int(total.counts("rows")[0]):
            rises = total.reals("importance", rows).tolist()
            importance = dict(zip(context.study.features, rises, strict=True))
        pooled = context.outcome.assess(total, pooled_groups(context.study))
        return Move(None, figures=Figures(pooled=pooled, importance=importance))
