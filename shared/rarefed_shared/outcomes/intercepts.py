"""Intercepts under which a model expects the outcomes that were seen, for any outcome."""

import numpy as np

from rarefed_shared.arrays import Doubles, Outcomes
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.outcomes.outcome import Derivatives, Outcome
from rarefed_shared.stats import newton

# Almost no prior at all. It keeps the intercept of a class with no rows finite.
FLAT_PRECISION = 0.01

# A site's intercepts have a normal prior around the federation's, with a variance between these.
# For two classes, they are standard deviations of 0.5 and about 3 in the log-odds.
_NARROWEST, _WIDEST = 0.125, 5.0


def fit(
    outcome: Outcome,
    y: Outcomes,
    raw: Doubles,
    prior: Doubles,
    precision: float,
    within: float,
) -> Doubles:
    """(outputs,), to be added to `raw`, under a normal prior around `prior`."""

    def derivatives(point: Doubles) -> tuple[Doubles, Doubles]:
        observed, expected, curvature = outcome.derivatives(y, raw + point[:, None])
        return newton.with_prior(observed - expected, curvature, point - prior, precision)

    return newton.maximise(derivatives, prior, within)


def of_site(
    outcome: Outcome, y: Outcomes, raw: Doubles, shared: Calibration, alone: bool
) -> Doubles:
    prior = np.array(shared.intercepts)
    variance = _WIDEST if alone else _prior_variance(outcome.derivatives(y, shared.apply(raw)))
    return fit(outcome, y, shared.slope * raw, prior, 1 / variance, 1e-3)


def _prior_variance(at_federations: Derivatives) -> float:
    """As wide as the site's own rows show it to differ, beyond chance (empirical Bayes).

    Sixteen patients with no death are then no proof of a risk near zero, while a site whose
    prevalence is clearly its own keeps it.
    """
    observed, expected, curvature = at_federations
    gradient = observed - expected
    statistic = gradient @ np.linalg.solve(curvature + 1e-6 * np.eye(len(gradient)), gradient)
    excess = max(float(statistic) - (len(gradient) - 1), 0) / (float(curvature.trace()) + 1e-6)
    return min(_NARROWEST + excess, _WIDEST)
