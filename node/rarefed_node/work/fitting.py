"""What is fitted on training rows after the weights: validation losses and calibration."""

from collections.abc import Iterable, Mapping

import numpy as np

from rarefed_node.data.table import Indices
from rarefed_node.work.site import Site
from rarefed_shared.model import calibration as calibrating
from rarefed_shared.model.calibration import BIN_LOG_ODDS, Calibration
from rarefed_shared.model.network import Doubles, Floats, Network
from rarefed_shared.stats.selection import SLOPES
from rarefed_shared.steps import Brief
from rarefed_shared.training import Settings, Threshold

# A site's intercepts have a normal prior around the federation's, with a variance between these.
# For two classes, they are standard deviations of 0.5 and about 3 in the log-odds.
_NARROWEST, _WIDEST = 0.125, 5.0

# With this many rows of its rarest class, a site's own threshold and the federation's count alike.
_EVEN_EVENTS = 10

_VALIDATION_ROWS = 100_000
CALIBRATION_ROWS = 1_000_000


def validation_rows(site: Site, folds: Iterable[int]) -> dict[int, Indices]:
    return {fold: site.held_out(fold)[:_VALIDATION_ROWS] for fold in folds}


def held_out_losses(
    site: Site, network: Network, matrix: Floats, folds: Mapping[int, Floats]
) -> Doubles:
    """The summed loss at each of SLOPES, each row scored by the fold model that did not see it."""
    rows = validation_rows(site, folds)
    scores = np.hstack([network.scores(folds[fold], matrix, rows[fold]) for fold in folds])
    labels = site.cohort.outcomes[np.concatenate(list(rows.values()))]
    counts = np.bincount(labels, minlength=site.classes).astype(np.float64)
    scores -= scores.mean(axis=1, keepdims=True)
    prior = np.log(counts + 0.5) - np.log(counts + 0.5).mean()
    intercepts, losses = prior, []
    for slope in SLOPES:
        scaled = slope * scores
        intercepts = calibrating.fit_intercepts(scaled, counts, prior, 0.01, intercepts, 0.05)
        risks = calibrating.softmax(scaled + intercepts[:, None])
        losses.append(-np.log(risks[labels, np.arange(len(labels))] + 1e-12).sum())
    return np.maximum(losses, 0)


def calibrate(
    site: Site,
    brief: Brief,
    settings: Settings,
    weights: Floats,
    shared: Calibration,
    histograms: Floats | None,
) -> tuple[Doubles, Calibration]:
    """A model's scores on the test rows, and the site's calibration of it on training rows."""
    network, matrix = brief.network(settings), site.inputs(brief.scaling).matrix
    test = network.scores(weights, matrix, site.split.test)
    if not settings.calibrate:
        return test, shared
    rows = site.split.training[:CALIBRATION_ROWS]
    scores = network.scores(weights, matrix, rows)
    return test, own_calibration(scores, site.counts(rows), shared, histograms, settings.threshold)


def own_calibration(
    scores: Doubles,
    counts: Indices,
    shared: Calibration,
    histograms: Floats | None,
    rule: Threshold,
) -> Calibration:
    """Intercepts that match the site's prevalence, and thresholds for the risks that result.

    `histograms` are the federation's risks, toward whose threshold a site with few events leans.
    Without them, the site is on its own.
    """
    prior = np.array(shared.intercepts)
    scaled = shared.slope * scores
    seen = counts.astype(np.float64)
    variance = _WIDEST if histograms is None else _prior_variance(shared.risks(scores), seen)
    intercepts = calibrating.fit_intercepts(scaled, seen, prior, 1 / variance, prior, 1e-3)
    risks = calibrating.softmax(scaled + intercepts[:, None])
    cuts = []
    for place, k in enumerate(calibrating.scored_classes(len(counts))):
        own = calibrating.histogram(calibrating.log_odds(risks[k])).astype(np.float64)
        cut = calibrating.best_cut(BIN_LOG_ODDS, own, rule)
        if histograms is not None and histograms[place].any():
            events = min(counts[k], counts.sum() - counts[k])
            weight = events / (events + _EVEN_EVENTS)
            theirs = _cut_at(histograms[place].astype(np.float64), float(risks[k].mean()), rule)
            cut = weight * cut + (1 - weight) * theirs
        cuts.append(cut)
    thresholds = calibrating.thresholds_at(np.array(cuts), rule)
    return Calibration(slope=shared.slope, intercepts=intercepts.tolist(), thresholds=thresholds)


def _prior_variance(risks: Doubles, counts: Doubles) -> float:
    """As wide as the site's own rows show it to differ, beyond chance (empirical Bayes).

    Sixteen patients with no death are then no proof of a risk near zero, while a site whose
    prevalence is clearly its own keeps it.
    """
    gradient, hessian = calibrating.intercept_terms(risks, counts)
    statistic = gradient @ np.linalg.solve(hessian + 1e-6 * np.eye(len(counts)), gradient)
    excess = max(float(statistic) - (len(counts) - 1), 0) / (float(hessian.trace()) + 1e-6)
    return min(_NARROWEST + excess, _WIDEST)


def _cut_at(rows: Doubles, prevalence: float, rule: Threshold) -> float:
    """The federation's threshold if its risks were shifted to this prevalence.

    Unshifted, it could lie below every risk of a site where the outcome is common.
    """
    low, high, used = -25.0, 25.0, rows > 0
    for _ in range(16):
        shift = (low + high) / 2
        mean = rows[used] @ calibrating.sigmoid(BIN_LOG_ODDS[used] + shift) / rows.sum()
        low, high = (shift, high) if mean < prevalence else (low, shift)
    return calibrating.best_cut(BIN_LOG_ODDS + (low + high) / 2, rows, rule)
