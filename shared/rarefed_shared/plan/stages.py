"""The stages before and after a learner's own. They serve any outcome and any learner."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rarefed_shared import coverage, recipes
from rarefed_shared.arrays import Tensors
from rarefed_shared.model.calibration import Calibration, Spread
from rarefed_shared.model.inputs import unscaled
from rarefed_shared.notices import Notice
from rarefed_shared.outcomes.intercepts import FLAT_PRECISION
from rarefed_shared.plan import pooled
from rarefed_shared.plan.stage import Figures, Move, PlanError
from rarefed_shared.results import CohortFlow, FlowStep
from rarefed_shared.stats import lines, moments, newton
from rarefed_shared.stats.curves import shared_edges
from rarefed_shared.steps import groups, paired
from rarefed_shared.steps.calibrate import Calibrate
from rarefed_shared.steps.census import Count, standings_of
from rarefed_shared.steps.context import FINAL, Context, Fitted, Preview
from rarefed_shared.steps.evaluate import Evaluate
from rarefed_shared.steps.profile import Profile
from rarefed_shared.steps.review import Review
from rarefed_shared.steps.step import Step
from rarefed_shared.steps.survey import Survey, line_parts
from rarefed_shared.sums import Total
from rarefed_shared.training import Settings

_MOST_NEWTON_STEPS = 12
_LINES_WITHIN = 3e-3  # the last step then makes them exact
_CALIBRATED_WITHIN = 0.01  # log-odds; the last Newton step then leaves about its square

_Calibrated = tuple[Calibration | None, tuple[Spread, ...]]
_NO_CALIBRATION = Notice(
    code="no-calibration",
    message="The sites have too few patients of some class to calibrate the model together. "
    "Each has calibrated it for itself, so it predicts only at their nodes.",
)


def require_patients(context: Context, empty: Sequence[str]) -> None:
    """`empty` are the classes of which no site has a patient. To a description, that is news."""
    if empty and context.study.goal != "describe":
        names = ", ".join(f'"{name}"' for name in empty)
        raise PlanError(
            "empty-class",
            f"No site has a patient of class {names}, so there is nothing to learn of it. "
            "Check target.classes against the sites' codes, and any criteria, and start a new run.",
        )


class Profiling:
    name = "profiling"
    steps: tuple[type[Step], ...] = (Profile,)

    def usual_steps(self, context: Context) -> int:
        return 1

    def start(self, context: Context, tensors: Tensors) -> Move:
        return Move(Profile())

    def advance(self, context: Context, step: Profile, tensors: Tensors, total: Total) -> Move:
        strata = zip(context.outcome.strata_names, total.counts("has_stratum"), strict=True)
        require_patients(context, [name for name, sites in strata if not sites])
        features, rows = context.study.features, max(int(total.counts("rows")[0]), 1)
        summed = [moments.Moments.decode(limbs) for limbs in total.counts("moments")]
        numbers = [name for name, feature in features.items() if feature.type == "number"]
        usual = zip(numbers, map(moments.usual_magnitude, total.counts("magnitudes")), strict=True)
        baseline = moments.baseline_table(features, summed, total.counts("gaps"))
        census = Count().census(context, total)
        common, gaps = moments.Common.of(features, total.counts("common"), census.min_cell)
        scaling = None
        if Settings(**recipes.stated(context.study)).scaling == "federation-zscore":
            signs = zip(numbers, total.counts("negative"), strict=True)
            positive = {name for name, sites in signs if not sites}
            missing = {line.feature: line.missing * (line.feature in gaps) for line in baseline}
            scaling = moments.z_scores(features, summed, common, missing, positive)
        inputs = zip(unscaled(features), summed, common, strict=True)
        varied = {one.feature for one, m, is_common in inputs if m.variance and is_common}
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
            "census": census,
            "rare": () if scaling else tuple(n for n, one in enumerate(common) if not one),
        }
        return Move(
            None, findings, figures=Figures(baseline, _flow(context, total), warnings=warnings)
        )


def _flow(context: Context, total: Total) -> CohortFlow:
    excluded, (sites, squares) = total.counts("excluded").tolist(), total.counts("rounded").tolist()
    screened = int(total.counts("included")[0]) + sum(excluded)
    steps = FlowStep.chain(screened, context.study.exclusions, excluded)
    error = math.sqrt(squares) / 2
    return CohortFlow(screened=screened, steps=steps, sites_rounded=sites, rounding_error=error)


class Reviewing:
    name = "reviewing"
    steps: tuple[type[Step], ...] = (Review,)

    def usual_steps(self, context: Context) -> int:
        return 1

    def start(self, context: Context, tensors: Tensors) -> Move:
        return Move(Review())

    def advance(self, context: Context, step: Review, tensors: Tensors, total: Total) -> Move:
        return Move(None, {"magnitudes": {}})


class Calibrating:
    """Newton's method on each model's intercepts, one step for each sum. The slope is
    validation's. A model that no site may help to calibrate is left without."""

    name = "calibrating"
    steps: tuple[type[Step], ...] = (Calibrate,)

    def usual_steps(self, context: Context) -> int:
        return 2

    def start(self, context: Context, tensors: Tensors) -> Move:
        models = context.findings.models
        plain = context.outcome.uncalibrated(context.settings.threshold)
        if not context.settings.calibrate:
            return Move(None, {"models": _calibrated(models, dict.fromkeys(models, (plain, ())))})
        if context.mode != "together":
            return Move(None)
        starts = {name: plain.model_copy(update={"slope": m.slope}) for name, m in models.items()}
        return Move(Calibrate(calibrations=starts))

    def advance(self, context: Context, step: Calibrate, tensors: Tensors, total: Total) -> Move:
        moving, settled = {}, dict[str, _Calibrated]()
        for model, calibration in step.calibrations.items():
            if not (rows := int(total.counts(f"rows {model}")[0])):
                settled[model] = None, ()
                continue
            before = np.array(calibration.intercepts)
            derivatives = total.reals(f"gradient {model}"), total.reals(f"curvature {model}")
            move = newton.portable_move(*newton.with_prior(*derivatives, before, FLAT_PRECISION))
            moved = calibration.model_copy(update={"intercepts": tuple((before + move).tolist())})
            if np.abs(move).max() > _CALIBRATED_WITHIN and step.iteration < _MOST_NEWTON_STEPS:
                moving[model] = moved
                continue
            spreads = tuple(Spread(*one) for one in total.reals(f"spreads {model}", rows).tolist())
            thresholds = context.outcome.thresholds(spreads, context.settings.threshold)
            settled[model] = moved.model_copy(update={"thresholds": thresholds}), spreads
        models = _calibrated(context.findings.models, settled)
        if moving:
            return Move(
                Calibrate(calibrations=moving, iteration=step.iteration + 1), {"models": models}
            )
        warnings = () if models[FINAL].calibration else (_NO_CALIBRATION,)
        return Move(None, {"models": models}, figures=Figures(warnings=warnings))


def _calibrated(models: dict[str, Fitted], settled: Mapping[str, _Calibrated]) -> dict[str, Fitted]:
    return models | {
        name: models[name].model_copy(update={"calibration": calibration, "spreads": spreads})
        for name, (calibration, spreads) in settled.items()
    }


class Evaluating:
    """Surveys bring the pooled calibration lines near their fit. The last step ends them."""

    name = "evaluating"
    steps: tuple[type[Step], ...] = (Survey, Evaluate)

    def usual_steps(self, context: Context) -> int:
        return 4

    def start(self, context: Context, tensors: Tensors) -> Move:
        preview = context.findings.preview
        if context.mode != "together":
            return Move(Evaluate())
        return Move(Survey(iteration=preview.steps + 1 if preview else 1))

    def advance(
        self, context: Context, step: Survey | Evaluate, tensors: Tensors, total: Total
    ) -> Move:
        if isinstance(step, Survey):
            return self._surveyed(context, step, total)
        if context.mode != "together":
            return Move(None)
        importance = {}
        if context.study.goal == "train" and (rows := int(total.counts("rows")[0])):
            rises = total.reals("importance", rows).tolist()
            importance = dict(zip(context.study.features, rises, strict=True))
        performance, trace = pooled.performance(context, total), paired.trace(total)
        return Move(None, figures=Figures(pooled=performance, trace=trace, importance=importance))

    def _surveyed(self, context: Context, step: Survey, total: Total) -> Move:
        census, before = context.census, context.findings.preview
        tables = groups.label_tables(context)
        for (name, key), row in zip(tables.items(), total.counts("standings"), strict=True):
            coarser = [key.table.name, *[next(iter(tables))] * key.is_part]
            standings = standings_of(context, row, census.sites)
            cover = coverage.cover(standings, context.masked, [census.tables[n] for n in coarser])
            census = census.with_tables({name: cover})
        fits = {
            part: fit
            for part in line_parts(context)
            if (fit := lines.newton_step(total.reals(part), before.lines[part] if before else None))
        }
        if before:
            edges = before.edges
        else:
            edges = {
                table: tuple(shared_edges(rows, census.min_cell) for rows in total.counts(table))
                for table in groups.drawn_keys(context)
            }
        points = {part: fit.point for part, fit in fits.items()}
        findings = {
            "census": census,
            "preview": Preview(steps=step.iteration, edges=edges, lines=points),
        }
        if (
            all(fit.moved < _LINES_WITHIN for fit in fits.values())
            or step.iteration >= _MOST_NEWTON_STEPS
        ):
            return Move(Evaluate(), findings)
        return Move(Survey(iteration=step.iteration + 1), findings)
