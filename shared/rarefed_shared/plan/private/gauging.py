"""The stages that calibrate a model under privacy, and then score it."""

from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles, Tensors
from rarefed_shared.model.calibration import Calibration, Spread
from rarefed_shared.outcomes import thresholds
from rarefed_shared.plan import recalibrated
from rarefed_shared.plan.private import shares
from rarefed_shared.plan.stage import Figures, Move
from rarefed_shared.results import Assessment, Group, Performance
from rarefed_shared.stats import metrics, noisy_figures
from rarefed_shared.stats.noisy import settled
from rarefed_shared.stats.risk_tables import Knots, RiskTable
from rarefed_shared.steps import given, groups
from rarefed_shared.steps.context import FINAL, Context
from rarefed_shared.steps.private import counts
from rarefed_shared.steps.private.gauge import WHOLE, Gauge
from rarefed_shared.steps.step import Step
from rarefed_shared.study import VALIDATED
from rarefed_shared.sums import Total

_SLOPE_SPREAD = 0.5  # of the prior around 1, which holds a noisy slope back
_LEAST_SLOPE = 0.05


class _Risks(NamedTuple):
    points: Doubles  # log-odds
    patients: Doubles  # at each


def _portions(context: Context) -> tuple[float, ...]:
    """Of the steps. The first finds where the risks lie. Several intercepts take longer."""
    return (0.25, 0.75) if context.outcome.outputs == 2 else (0.15, 0.2, 0.25, 0.4)


def _knots(low: float, high: float, events: float) -> Knots:
    """Close enough that sharing a patient between two errs by far less than the sample does."""
    return Knots.over(low, high, min(max(round(3 * events**0.25), 7), 100))


def _spread(context: Context, points: Doubles, patients: Doubles) -> Spread:
    fine = np.arange(points[0], points[-1], 0.01).clip(-25, 25)
    density = np.interp(fine, points, patients) + 1e-12
    mean = np.average(fine, weights=density)
    sd = np.sqrt(np.average((fine - mean) ** 2, weights=density))
    cut = thresholds.best_cut(fine, density, context.settings.threshold)
    return Spread(*(round(float(one), 6) for one in (cut, mean, sd)))


class Gauging:
    name = "gauging"
    steps: tuple[type[Step], ...] = (Gauge,)

    def usual_steps(self, context: Context) -> int:
        return len(_portions(context))

    def start(self, context: Context, tensors: Tensors) -> Move:
        is_given = bool(context.study.model)
        share = shares.left(context) * (shares.RECALIBRATION if is_given else shares.CALIBRATION)
        step = Gauge(
            side="all" if is_given else "training",
            share=round(share * _portions(context)[0], 12),
            calibration=context.outcome.uncalibrated(context.study.training.threshold),
            knots=Knots(),
        )
        return Move(
            step, {"models": context.findings.models or {FINAL: recalibrated.as_fitted(context)}}
        )

    def advance(self, context: Context, step: Gauge, tensors: Tensors, total: Total) -> Move:
        sums, portions = step.read(context, total), _portions(context)
        table, residuals = (sums[f"{kind} {WHOLE}"].at(0) for kind in ("table", "residuals"))
        scored = range(len(context.outcome.reported_risks))
        tables = [RiskTable(step.knots, table.at(n), residuals.at(n)) for n in scored]
        is_last = step.iteration == len(portions)
        calibration, found = _fitted(context, step, tables, with_slope=is_last)
        if is_last:
            return _calibrated(context, step, calibration, found)
        knots = step.knots
        if step.iteration == 1:
            seen = np.concatenate([one.points[one.patients > 0] for one in found])
            knots = _knots(seen.min() - 0.5, seen.max() + 0.5, min(context.findings.patients))
        share = round(step.share / portions[step.iteration - 1] * portions[step.iteration], 12)
        update = {"share": share, "iteration": step.iteration + 1, "knots": knots}
        return Move(step.model_copy(update=update | {"calibration": calibration}))


def _fitted(
    context: Context, step: Gauge, tables: list[RiskTable], with_slope: bool
) -> tuple[Calibration, list[_Risks]]:
    """The step's calibration made better, and where each reported risk then lies."""
    slope, is_binary = 1.0, bool(context.outcome.line_sizes)
    if with_slope and is_binary and (line := tables[0].line(2, counts.heaviest(context))):
        trust = _SLOPE_SPREAD**2 / (_SLOPE_SPREAD**2 + line.se**2)
        slope = settled(max(1 + trust * (line.point[1] - 1), _LEAST_SLOPE))
    shifts, patients = [one.shift(slope) for one in tables], np.array(context.findings.patients)
    # Each class moves by its own shift against the rest, less what the rest's moves do for it.
    moves = np.array([0, *shifts] if is_binary else shifts * (1 - patients / patients.sum()))
    intercepts = tuple((slope * np.array(step.calibration.intercepts) + moves).round(6).tolist())
    return step.calibration.model_copy(update={"slope": slope, "intercepts": intercepts}), [
        _Risks(shift + slope * step.knots.points, one.patients)
        for shift, one in zip(shifts, tables, strict=True)
    ]


def _calibrated(
    context: Context, step: Gauge, calibration: Calibration, found: list[_Risks]
) -> Move:
    spreads = tuple(_spread(context, *one) for one in found)
    cuts = tuple(map(settled, context.outcome.thresholds(spreads, context.settings.threshold)))
    calibration = calibration.model_copy(update={"thresholds": cuts})
    final = context.findings.models[FINAL]
    final = final.model_copy(update={"calibration": calibration, "spreads": spreads})
    scored = np.concatenate([one.points for one in found])
    if context.study.model and context.outcome.line_sizes:  # it is scored as it stands
        scored = step.knots.points - step.calibration.intercepts[1]
    window = round(float(scored.min()), 6), round(float(scored.max()), 6)
    return Move(None, {"models": {FINAL: final}, "window": window})


class Scoring:
    name = "evaluating"
    steps: tuple[type[Step], ...] = (Gauge,)

    def usual_steps(self, context: Context) -> int:
        return 1

    def start(self, context: Context, tensors: Tensors) -> Move:
        study, found = context.study, context.findings
        calibration = labelling = found.models[FINAL].calibration
        assert calibration and labelling and found.window
        if study.model:
            calibration = context.outcome.uncalibrated(study.training.threshold)
            if own := given.calibration(context, VALIDATED):
                labelling = calibration.model_copy(update={"thresholds": own.thresholds})
        step = Gauge(
            side="all" if study.model else "test",
            share=shares.left(context),
            calibration=calibration,
            labelling=labelling,
            knots=_knots(*found.window, min(found.patients) * (study.test_fraction or 1)),
        )
        return Move(step)

    def advance(self, context: Context, step: Gauge, tensors: Tensors, total: Total) -> Move:
        study, sums, found = (
            context.study,
            step.read(context, total),
            dict[tuple[str, ...], Group](),
        )
        names, heaviest = context.outcome.strata_names, counts.heaviest(context)
        for name, levels in step.levels(context).items():
            parts = ((part.partition(" "), one) for part, one in sums.items())
            own = {kind: one for (kind, _, owner), one in parts if owner == name}
            for level in range(levels):
                of_level = {kind: one.at(level) for kind, one in own.items()}
                group = noisy_figures.group(of_level, step.knots, names, heaviest)
                key = (name, study.declared[name].levels[level]) if name else groups.MODEL
                update = {"sites": list(total.sites), "curves": [] if name else group.curves}
                found[key] = group.model_copy(update=update)
        if not (study.model or study.holds_out):
            found = {groups.MODEL: Group(rows=0, metrics=Assessment.missing(metrics.NO_ROWS))}
        return Move(None, figures=Figures(pooled=Performance.of(found, None, {}), importance={}))
