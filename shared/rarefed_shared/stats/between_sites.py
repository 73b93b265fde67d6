"""How far a model's AUROC differs between sites: a random-effects summary on the log-odds scale."""

import math
from collections.abc import Mapping

import numpy as np

from rarefed_shared.results import Assessment, BetweenSites
from rarefed_shared.stats.log_odds import log_odds, sigmoid
from rarefed_shared.stats.metrics import Z


def _student(freedom: int) -> float:
    """The 97.5th percentile of t. Its angle, arctan(t / √df), has the density cos^(df − 1)."""
    angles = np.linspace(0, math.pi / 2, 40_001)
    mass = np.append(0, np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, angles))


def summary(sites: Mapping[str, Assessment]) -> BetweenSites | None:
    """Of the sites whose AUROC has an interval, if there are two.

    The variance between sites is DerSimonian and Laird's. The interval is Hartung and Knapp's, but
    never narrower than the plain one. The range at a new site follows Higgins et al. (2009).
    """
    known = {name: one for name, one in sites.items() if "auroc" in one.intervals}
    if (count := len(known)) < 2:
        return None
    bounds = [(one.auroc, *one.intervals["auroc"]) for one in known.values()]
    values, low, high = log_odds(np.array(bounds)).T
    variances = ((high - low) / (2 * Z)) ** 2
    fixed = 1 / variances
    excess = fixed @ (values - np.average(values, weights=fixed)) ** 2 - (count - 1)
    between = max(float(excess / (fixed.sum() - fixed @ fixed / fixed.sum())), 0)
    weights = 1 / (variances + between)
    mean = float(np.average(values, weights=weights))
    variance = max(weights @ (values - mean) ** 2 / (count - 1), 1) / weights.sum()

    def around(freedom: int, variance: float) -> tuple[float, float]:
        half = _student(freedom) * math.sqrt(variance)
        low, high = sigmoid(np.array([mean - half, mean + half])).tolist()
        return low, high

    return BetweenSites(
        sites=list(known),
        auroc=float(sigmoid(np.array(mean))),
        interval=around(count - 1, variance),
        new_site=around(count - 2, variance + between) if count > 2 else None,
    )
