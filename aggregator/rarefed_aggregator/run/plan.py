"""What each step's sum means, and which step follows it.

    Profile → Review → [Train candidates ⇄ Validate] → Train final → [Calibrate …] → Evaluate

The search runs for the default recipe only, and Calibrate for recipes that recalibrate.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rarefed_aggregator.run import results
from rarefed_aggregator.run.state import Change, Run
from rarefed_aggregator.run.strategies import STRATEGIES
from rarefed_shared import recipes, sums, views
from rarefed_shared.model import calibration as calibrating
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.inputs import unscaled
from rarefed_shared.model.network import digest
from rarefed_shared.results import Metrics
from rarefed_shared.stats import moments, selection
from rarefed_shared.steps import (
    FINAL,
    RISKS,
    Calibrate,
    Evaluate,
    Job,
    Profile,
    Report,
    Review,
    Step,
    Train,
    Validate,
    network_for,
    seed_of,
)
from rarefed_shared.training import Settings
from rarefed_shared.wire import fixed_point
from rarefed_shared.wire.frames import Tensors

_MAX_CALIBRATION_STEPS = 12
_CALIBRATED_WITHIN = 0.01  # log-odds; the last Newton step then leaves about its square
_FLAT_PRIOR = 0.01


@dataclass(frozen=True)
class Outcome:
    """What a step's contributors sent, added up."""

    total: sums.Parts
    reports: Mapping[str, Report]  # in order of name


def absorb(change: Change, checkpoint: Tensors, outcome: Outcome) -> None:
    """Closes the open step and opens the next."""
    run = change.run
    run.salt = 0
    run.flows = run.flows | {site: report.flow for site, report in outcome.reports.items()}
    for site, report in outcome.reports.items():
        for flag in report.flags:
            change.warn(f"{site}: {flag}")
    if empty := _classes_without_patients(run, outcome):
        change.end(
            "failed",
            f"No site has a patient of class {', '.join(empty)}, so there is nothing to learn of "
            "it. Check target.classes against the sites' codes, and start a new run.",
        )
        return
    _complete_last_round(change, outcome)
    match step := run.step:
        case Profile():
            _profiled(change, outcome)
        case Review():
            _reviewed(change)
        case Train():
            _trained(change, step, checkpoint, outcome)
        case Validate():
            _validated(change, step, outcome)
        case Calibrate():
            _calibrated(change, step, checkpoint, outcome)
        case Evaluate():
            results.evaluated(change, step, checkpoint, outcome.total, outcome.reports)
    if run.step:
        change.tell("step", activity(run.step))


def _classes_without_patients(run: Run, outcome: Outcome) -> list[str]:
    """By the profile's sum, or by the sites' own counts, since a site may leave later."""
    counts = [run.flows[site].class_counts for site in run.roster if site in run.flows]
    return [
        f'"{name}"'
        for place, name in enumerate(run.study.classes)
        if all(one is not None and not one.get(name) for one in counts)
        or (isinstance(run.step, Profile) and not outcome.total["has_class"][place])
    ]


def activity(step: Step) -> str:
    match step:
        case Train(round=number, jobs=jobs) if jobs[0].model == FINAL:
            return f"training round {number}"
        case Train(round=number) | Validate(round=number):
            return f"searching: round {number} of the candidates"
        case Calibrate():
            return "calibrating"
        case Evaluate():
            return "evaluating"
    return "profiling the data"


def _profiled(change: Change, outcome: Outcome) -> None:
    run, total = change.run, outcome.total
    features, rows = run.study.features, max(int(total["rows"][0]), 1)
    found = [moments.Moments.decode(limbs) for limbs in total["moments"]]
    run.baseline = moments.baseline_table(features, found, rows)
    numbers = [name for name, feature in features.items() if feature.type == "number"]
    if Settings(**recipes.stated(run.study)).scaling == "federation-zscore":
        positive = {name for name, sites in zip(numbers, total["signed"], strict=True) if not sites}
        run.scaling = moments.z_scores(features, found, rows, positive)
    varied = {one.feature for one, m in zip(unscaled(features), found, strict=True) if m.variance}
    for name in features:
        if name not in varied:
            change.warn(f'"{name}" is empty or constant across the federation.')
    usual = zip(numbers, map(moments.usual_magnitude, total["magnitudes"]), strict=True)
    run.step = Review(magnitudes={name: size for name, size in usual if size})


def _reviewed(change: Change) -> None:
    run = change.run
    candidates = recipes.candidates(run.study, run.training_rows, len(run.roster))
    if not recipes.searches(run.study):
        _begin_final(change, candidates[0])
        return
    jobs = tuple(
        Job(model=f"candidate {number} fold {fold}", settings=settings, fold=fold)
        for number, settings in enumerate(candidates)
        for fold in recipes.folds(run.training_rows)
    )
    _begin(change, jobs)


def _begin(change: Change, jobs: tuple[Job, ...]) -> None:
    run = change.run
    seed = seed_of(run.study.seed, "weights")
    change.checkpoint = {
        job.model: network_for(run.study, run.scaling, job.settings).initial(seed) for job in jobs
    }
    run.step = Train(round=1, jobs=jobs)


def _begin_final(change: Change, settings: Settings) -> None:
    change.run.settings = settings
    left_out = change.run.roster if change.run.study.evaluation.leave_one_site_out else ()
    folds = (Job(model=f"without {site}", settings=settings, without=site) for site in left_out)
    _begin(change, (Job(model=FINAL, settings=settings), *folds))


def final_jobs(run: Run, checkpoint: Tensors) -> tuple[Job, ...]:
    """The final model, and those that each leave out a site that is still in the run."""
    assert run.settings
    return (
        Job(model=FINAL, settings=run.settings),
        *(
            Job(model=f"without {site}", settings=run.settings, without=site)
            for site in run.roster
            if f"without {site}" in checkpoint
        ),
    )


def _trained(change: Change, step: Train, checkpoint: Tensors, outcome: Outcome) -> None:
    run, total = change.run, outcome.total
    tensors = dict(checkpoint)
    for job, rows in zip(step.jobs, total["rows"].tolist(), strict=True):
        if rows:
            average = fixed_point.decode(total[job.model], rows)  # equation (2)
            memory_name = f"{job.model}: memory"
            tensors[job.model], memory = STRATEGIES[job.settings.strategy](
                tensors[job.model], average, tensors.get(memory_name), job.settings
            )
            if memory is not None:
                tensors[memory_name] = memory
    change.checkpoint = tensors
    if step.jobs[0].model == FINAL:
        _record_round(change, step.round, outcome)
        run.model_sha256 = digest(tensors[FINAL])
        run.calibration, run.results, run.pooled, run.importance = None, {}, None, {}
        run.step = after_round(run, tensors)
    elif step.round in recipes.checkpoints(run.study):
        candidates: dict[Settings, tuple[Job, ...]] = {}
        for job in step.jobs:
            candidates[job.settings] = (*candidates.get(job.settings, ()), job)
        run.step = Validate(round=step.round, candidates=tuple(candidates.values()))
    else:
        run.step = Train(round=step.round + 1, jobs=step.jobs)


def after_round(run: Run, checkpoint: Tensors) -> Step:
    """The step that follows the final model's latest round."""
    assert run.settings
    jobs = final_jobs(run, checkpoint)
    if run.round < run.rounds:
        return Train(round=run.round + 1, jobs=jobs)
    start = Calibration.identity(len(run.study.classes), run.settings.threshold)
    if run.settings.calibrate:
        return Calibrate(job=jobs[0], calibration=start.model_copy(update={"slope": run.slope}))
    return Evaluate(round=run.round, jobs=jobs, calibration=start)


def _record_round(change: Change, number: int, outcome: Outcome) -> None:
    run = change.run
    rows = max(int(outcome.total["rows"][0]), 1)
    loss = float(fixed_point.decode(outcome.total["loss"], rows)[0])
    later = Metrics.missing("the site scores a round's model when it receives it, in the next step")
    missing = [site for site in run.roster if site not in outcome.reports]
    sites = {s: views.RoundSite(loss=r.loss, metrics=later) for s, r in outcome.reports.items()}
    run.round = number
    run.last_round = views.Round(round=number, loss=loss, sites=sites, missing=missing)
    change.rounds.append(run.last_round)
    without = f", without {', '.join(missing)}" if missing else ""
    change.tell("round", f"round {number}: loss {loss:.4f}{without}")


def _complete_last_round(change: Change, outcome: Outcome) -> None:
    """Scoring rides on the step after a round, which saves sending the model down twice."""
    record = change.run.last_round
    if record is None:
        return
    sites = dict(record.sites)
    for site, report in outcome.reports.items():
        if report.training:
            loss = sites[site].loss if site in sites else None
            sites[site] = views.RoundSite(loss=loss, metrics=report.training)
    change.rounds.append(record.model_copy(update={"sites": sites}))
    change.run.last_round = None


def _validated(change: Change, step: Validate, outcome: Outcome) -> None:
    run, rows = change.run, int(outcome.total["rows"][0])
    candidates = [folds[0].settings for folds in step.candidates]
    if rows:
        losses = fixed_point.decode(outcome.total["loss"], rows)
        run.trials += tuple(
            selection.trial(number, settings, step.round, losses[number])
            for number, settings in enumerate(candidates)
        )
    if step.round < recipes.checkpoints(run.study)[-1]:
        run.step = Train(round=step.round + 1, jobs=step.jobs)
    elif not run.trials:
        change.warn(
            "No site has enough rows of each class to validate on: took the simplest model."
        )
        _begin_final(change, candidates[0])
    else:
        best = selection.choose(run.trials, max(rows, 1))
        run.trials = tuple(one.model_copy(update={"chosen": one is best}) for one in run.trials)
        run.slope = best.slope
        _begin_final(change, recipes.chosen(run.study, candidates[best.candidate], best.rounds))


def _calibrated(change: Change, step: Calibrate, checkpoint: Tensors, outcome: Outcome) -> None:
    run, total = change.run, outcome.total
    intercepts = np.array(step.calibration.intercepts)
    gradient, hessian = (fixed_point.decode(total[name]) for name in ("gradient", "hessian"))
    move = calibrating.newton_move(gradient, hessian, intercepts, _FLAT_PRIOR)
    if np.abs(move).max() > _CALIBRATED_WITHIN and step.iteration < _MAX_CALIBRATION_STEPS:
        moved = {"intercepts": tuple((intercepts + move).tolist())}
        update = {
            "calibration": step.calibration.model_copy(update=moved),
            "iteration": step.iteration + 1,
        }
        run.step = step.model_copy(update=update)
        return
    rule = step.job.settings.threshold
    counts = total["counts"].astype(np.float64)
    cuts = np.array([calibrating.best_cut(calibrating.BIN_LOG_ODDS, row, rule) for row in counts])
    calibration = Calibration(
        slope=step.calibration.slope,
        intercepts=tuple((intercepts + move).tolist()),
        thresholds=calibrating.thresholds_at(cuts, rule),
    )
    change.checkpoint = {**checkpoint, RISKS: counts.astype(np.float32)}
    run.step = Evaluate(round=run.round, jobs=final_jobs(run, checkpoint), calibration=calibration)
