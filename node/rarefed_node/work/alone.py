"""The model that a site would have had alone: the same recipe, on its own training rows."""

from rarefed_node.work import fitting
from rarefed_node.work.site import Site
from rarefed_shared import recipes
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.network import Doubles, Floats
from rarefed_shared.stats import selection
from rarefed_shared.steps import Brief, seed_of
from rarefed_shared.training import Settings


def _train(
    site: Site,
    brief: Brief,
    settings: Settings,
    fold: int | None,
    span: range,
    start: Floats | None,
) -> Floats:
    network, pool = brief.network(settings), site.pool(fold)
    weights = network.initial(seed_of(site.study.seed, "weights")) if start is None else start
    if not len(pool.rows):
        return weights
    seed = seed_of(site.study.seed, site.name, "alone", fold, span.start)
    matrix = site.inputs(brief.scaling).matrix
    return site.trainer.train(network, weights, settings, matrix, pool, seed, len(span))[0]


def _search(site: Site, brief: Brief) -> tuple[Settings, float]:
    study, rows = site.study, len(site.split.training)
    candidates, trials = recipes.candidates(study, rows, 1), []
    matrix = site.inputs(brief.scaling).matrix
    folds = recipes.folds(rows)
    seen = sum(len(held) for held in fitting.validation_rows(site, folds).values())
    for number, settings in enumerate(candidates):
        models: dict[int, Floats] = {}
        done = 0
        for rounds in recipes.checkpoints(study):
            span, done = range(done, rounds), rounds
            models = {f: _train(site, brief, settings, f, span, models.get(f)) for f in folds}
            losses = fitting.held_out_losses(site, brief.network(settings), matrix, models)
            trials.append(selection.trial(number, settings, rounds, losses / seen))
    best = selection.choose(trials, seen)
    return recipes.chosen(study, candidates[best.candidate], best.rounds), best.slope


def scores_alone(
    site: Site, brief: Brief, federated: Settings, rounds: int
) -> tuple[Doubles, Calibration]:
    """That model's scores on the test rows, and its calibration."""
    settings, slope = federated.model_copy(update={"rounds": rounds}), 1.0
    if recipes.searches(site.study):
        settings, slope = _search(site, brief)
    weights = _train(site, brief, settings, None, range(settings.rounds), None)
    start = Calibration.identity(site.classes, settings.threshold)
    start = start.model_copy(update={"slope": slope}) if settings.calibrate else start
    return fitting.calibrate(site, brief, settings, weights, start, None)
