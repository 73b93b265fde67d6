"""The last step: calibrate on training rows, and only then look at the test rows."""

from dataclasses import replace

import numpy as np

from rarefed_node.work import alone, fitting
from rarefed_node.work.release import Release, Risks, release_by, release_whole
from rarefed_node.work.site import Site, affordable_rows
from rarefed_shared import sums
from rarefed_shared.model.calibration import Calibration, softmax
from rarefed_shared.model.file import Card, Fit, Model
from rarefed_shared.model.network import Doubles, Floats, Network, digest
from rarefed_shared.results import Performance
from rarefed_shared.steps import RISKS, Brief, Evaluate, Job, Report, seed_of
from rarefed_shared.wire import fixed_point
from rarefed_shared.wire.frames import Tensors

_IMPORTANCE_WORK = 2e10  # multiply-adds
_CONSTANCY_WORK = 1e8


def _calibrated(
    site: Site, brief: Brief, step: Evaluate, job: Job, models: Tensors
) -> tuple[Doubles, Calibration]:
    weights, histograms = models[job.model], models.get(RISKS)
    return fitting.calibrate(site, brief, job.settings, weights, step.calibration, histograms)


def evaluate(
    site: Site, brief: Brief, step: Evaluate, models: Tensors, terms: sums.Parts
) -> tuple[Report, Model]:
    job = step.jobs[0]
    network, weights = brief.network(job.settings), models[job.model]
    scores, calibration = _calibrated(site, brief, step, job, models)
    some = site.split.training[: affordable_rows(_CONSTANCY_WORK, network.size)]
    sample = network.scores(weights, site.inputs(brief.scaling).matrix, some)
    low, high = np.quantile(sample - sample[0], [0.005, 0.995], axis=1)
    performance = None
    if len(site.split.test):
        performance = _performance(site, brief, step, models, terms, scores, calibration)
    if step.pooled and len(site.split.test) and not site.has_small_class(site.split.test):
        terms["rows"][0] = rows = len(site.split.test)
        rises = _importance(site, brief, network, weights, calibration)
        terms["importance"][:] = fixed_point.encode(rises, len(brief.members), rows)

    # Intercepts give the site's prevalence, and with it the count of a small class.
    public = job.settings.calibrate and not site.has_small_class(site.split.training)
    report = Report(
        flow=site.flow,
        calibration=calibration if public else None,
        performance=performance,
        constant=len(site.split.training) > 1 and bool((high - low).max() < 1e-4),
    )
    own_scaling = None if brief.scaling else site.inputs(None).scaling
    card = Card(
        study=site.study.name,
        run_id=brief.run_id,
        round=step.round,
        sha256=digest(weights),
        features=site.study.features,
        classes=site.study.classes,
        widths=network.widths,
        federation=Fit(scaling=brief.scaling, calibration=step.calibration),
        sites={site.name: Fit(scaling=own_scaling, calibration=calibration)},
    )
    return report, Model(card, weights)


def _performance(
    site: Site,
    brief: Brief,
    step: Evaluate,
    models: Tensors,
    terms: sums.Parts,
    scores: Doubles,
    calibration: Calibration,
) -> Performance:
    study, test, settings = site.study, site.split.test, step.jobs[0].settings
    truth = site.cohort.outcomes[test]
    model = Risks.of(scores, truth, calibration)
    whole = {"model": model}
    if settings.calibrate:
        whole["uncalibrated"] = replace(model, risks=softmax(scores))
    if study.evaluation.local_baseline:
        own_scores, own = alone.scores_alone(site, brief, settings, step.round)
        whole["local"] = Risks.of(own_scores, truth, own)
    for job in step.jobs:
        if job.without == site.name:
            other_scores, other = _calibrated(site, brief, step, job, models)
            whole["left_out"] = Risks.of(other_scores, truth, other)

    released: dict[tuple[str, ...], Release] = {
        (name,): release_whole(found, study.classes, site.min_cell) for name, found in whole.items()
    }
    for name in study.evaluation.subgroups:
        levels, column = study.features[name].levels, site.cohort.columns[name][test]
        by_level = release_by(model, column, len(levels), study.classes, site.min_cell)
        released |= {(name, level): one for level, one in zip(levels, by_level, strict=True)}
    if step.pooled and len(test) >= site.min_cell:
        for place, key in enumerate(sums.groups(study)):
            if key in released:
                terms["counts"][place] = released[key].counts
                terms["flagged"][place] = released[key].flagged
    if step.pooled:
        terms["merged"][:] = site.min_cell > 1
    return Performance.model_validate(
        {name: released[name,].group for name in whole}
        | {
            "subgroups": {
                name: {level: released[name, level].group for level in study.features[name].levels}
                for name in study.evaluation.subgroups
            }
        }
    )


def _importance(
    site: Site, brief: Brief, network: Network, weights: Floats, calibration: Calibration
) -> Doubles:
    """How much the test loss rises when each feature is shuffled among the site's patients."""
    inputs, features = site.inputs(brief.scaling), site.study.features
    rows = site.split.test[: affordable_rows(_IMPORTANCE_WORK, len(features) * network.size)]
    matrix, truth = inputs.matrix[rows], site.cohort.outcomes[rows]

    def loss() -> float:
        risks = calibration.risks(network.scores(weights, matrix))
        return float(-np.log(risks[truth, np.arange(len(rows))] + 1e-12).mean())

    places: dict[str, list[int]] = {name: [] for name in features}
    for place, one in enumerate(inputs.scaling):
        places[one.feature].append(place)
    random = np.random.default_rng(seed_of(site.study.seed, site.name, "importance"))
    before, rises = loss(), []
    for columns in places.values():
        kept = matrix[:, columns]
        matrix[:, columns] = kept[random.permutation(len(rows))]
        rises.append(loss() - before)
        matrix[:, columns] = kept
    return np.array(rises)
