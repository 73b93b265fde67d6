"""A site's answer to a step. The same brief, weights and rows always give the same answer."""

from dataclasses import dataclass

import numpy as np

from rarefed_node.work import disclosure, evaluate, fitting, profile
from rarefed_node.work.release import Risks
from rarefed_node.work.site import Site, affordable_rows
from rarefed_shared import sums
from rarefed_shared.model import calibration as calibrating
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.file import Model
from rarefed_shared.results import Metrics
from rarefed_shared.stats.metrics import measure
from rarefed_shared.stats.scored import Scored
from rarefed_shared.steps import (
    FINAL,
    Brief,
    Calibrate,
    Evaluate,
    Job,
    Profile,
    Report,
    Review,
    Train,
    Validate,
    seed_of,
)
from rarefed_shared.wire import fixed_point
from rarefed_shared.wire.fixed_point import Fixed
from rarefed_shared.wire.frames import Tensors

_MAX_FLAGS = 100
_PROGRESS_WORK = 5e8  # multiply-adds


@dataclass(frozen=True)
class Answer:
    terms: Fixed
    report: Report
    model: Model | None = None  # stays at the site


def answer(site: Site, brief: Brief, models: Tensors) -> Answer:
    shapes = sums.layout(brief)
    vector = np.zeros(sums.length(shapes), np.int64)
    terms = sums.split(vector, shapes)
    report, model, received = Report(flow=site.flow), None, None
    match step := brief.step:
        case Profile():
            profile.profile(site, terms)
        case Review():
            flags = tuple(profile.flags(site, step.magnitudes))[:_MAX_FLAGS]
            report = Report(flow=site.flow, flags=flags)
        case Train():
            report = Report(flow=site.flow, loss=_train(site, brief, step, models, terms))
            received = step.jobs[0] if step.jobs[0].model == FINAL and step.round > 1 else None
        case Validate():
            _validate(site, brief, step, models, terms)
        case Calibrate():
            _calibrate(site, brief, step, models, terms)
            received = step.job if step.iteration == 1 else None
        case Evaluate():
            report, model = evaluate.evaluate(site, brief, step, models, terms)
            received = None if step.jobs[0].settings.calibrate else step.jobs[0]
    if received:
        report = report.model_copy(update={"training": _progress(site, brief, received, models)})
    # Once masked, the aggregator can check only the sum.
    sums.check(brief, models, terms, site.flow.training_rows, 1)
    return Answer(vector, report, model)


def _train(
    site: Site, brief: Brief, step: Train, models: Tensors, terms: sums.Parts
) -> float | None:
    """Returns the final model's loss, if there is one and it may be published."""
    matrix, sites, published = site.inputs(brief.scaling).matrix, len(brief.members), None
    for place, job in enumerate(step.jobs):
        pool = site.pool(job.fold)
        if job.without == site.name or not (rows := len(pool.rows)):
            continue
        seed = seed_of(site.study.seed, brief.members, brief.salt, job.model, step.round, site.name)
        weights, loss = site.trainer.train(
            brief.network(job.settings), models[job.model], job.settings, matrix, pool, seed
        )
        terms["rows"][place] = rows
        terms["loss"][place] = fixed_point.encode([loss], sites, rows)[0]
        fixed_point.encode(weights, sites, rows, out=terms[job.model])
        if job.model == FINAL and not disclosure.small(pool.counts, site.min_cell):
            published = loss
    return published


def _progress(site: Site, brief: Brief, job: Job, models: Tensors) -> Metrics:
    """The received model's own probabilities, on training rows."""
    network = brief.network(job.settings)
    rows = site.split.training[: affordable_rows(_PROGRESS_WORK, network.size)]
    reason = disclosure.withheld(site.min_cell)
    if site.has_small_class(rows):
        return Metrics.missing(reason)
    matrix = site.inputs(brief.scaling).matrix
    scores = network.scores(models[job.model], matrix, rows)
    plain = Calibration.identity(site.classes, job.settings.threshold)
    found = Risks.of(scores, site.cohort.outcomes[rows], plain)
    hidden = disclosure.small(found.confusion(), site.min_cell)
    scored = Scored.from_rows(found.risks, found.truth, found.labels)
    return measure(Metrics, scored, reason if hidden else None)


def _validate(site: Site, brief: Brief, step: Validate, models: Tensors, terms: sums.Parts) -> None:
    matrix = site.inputs(brief.scaling).matrix
    for place, jobs in enumerate(step.candidates):
        folds = {job.fold: models[job.model] for job in jobs if job.fold is not None}
        rows = np.concatenate(list(fitting.validation_rows(site, folds).values()))
        # At a slope near zero the loss is the entropy of the classes, which gives their counts.
        if not len(rows) or site.has_small_class(rows):
            continue
        losses = fitting.held_out_losses(site, brief.network(jobs[0].settings), matrix, folds)
        terms["loss"][place] = fixed_point.encode(losses, len(brief.members))
        terms["rows"][0] = len(rows)


def _calibrate(
    site: Site, brief: Brief, step: Calibrate, models: Tensors, terms: sums.Parts
) -> None:
    matrix, training = site.inputs(brief.scaling).matrix, site.split.training
    rows = training[: fitting.CALIBRATION_ROWS]  # of a huge site, a sample that stands for all
    scores = brief.network(step.job.settings).scores(models[step.job.model], matrix, rows)
    risks = step.calibration.risks(scores)
    counts = disclosure.blur(site.counts(rows), site.min_cell).astype(np.float64)
    gradient, hessian = calibrating.intercept_terms(risks, counts)
    for name, sample_sum in (("gradient", gradient), ("hessian", hessian)):
        whole = sample_sum * (len(training) / len(rows))
        fixed_point.encode(whole, len(brief.members), out=terms[name])
    for place, k in enumerate(calibrating.scored_classes(site.classes)):
        values = calibrating.log_odds(risks[k])
        terms["counts"][place] = disclosure.merged_histogram(values, len(training), site.min_cell)
