"""Wild values: the few that lie so far from all others that they would decide a column's scale."""

import numpy as np

from rarefed_shared.arrays import Indices
from rarefed_shared.columns import Feature
from rarefed_shared.model.inputs import Values

_FARTHER = 10  # times as far from the median as the farthest ordinary value
_MOST = 0.05  # of the values that differ from the median
_FEWEST_ORDINARY = 4
_SAMPLE = 1000

_NONE = np.empty(0, np.intp)


def wild(feature: Feature, values: Values) -> Indices:
    """Their places. A long tail has no such break in it. A study's range settles the matter."""
    if feature.type != "number" or feature.range or _is_surely_tame(values):
        return _NONE
    known = values[~np.isnan(values)].astype(np.float64)
    if len(known) <= _FEWEST_ORDINARY:
        return _NONE
    centre = np.median(known)
    distances = np.sort(np.abs(known[known != centre] - centre))
    if len(distances) <= _FEWEST_ORDINARY:
        return _NONE
    farthest = distances[-max(int(_MOST * len(distances)), 1) - 1 :]
    breaks = np.flatnonzero(farthest[1:] > _FARTHER * farthest[:-1])
    if not len(breaks):
        return _NONE
    return np.flatnonzero(np.abs(values.astype(np.float64) - centre) > farthest[breaks[0]])


def _is_surely_tame(values: Values) -> bool:
    """Spares a large column the sort, if a sample shows that its extremes are near enough."""
    if len(values) < 10 * _SAMPLE:
        return False
    sample = values[:: len(values) // _SAMPLE]
    sample = np.sort(sample[~np.isnan(sample)])
    if len(sample) < _SAMPLE / 5:
        return False
    quarter = len(sample) // 4
    reach = (sample[-quarter] - sample[quarter]) / 2  # far more than _MOST of the values exceed it
    centre = sample[2 * quarter]
    extreme = max(np.fmax.reduce(values) - centre, centre - np.fmin.reduce(values))
    return bool(extreme <= _FARTHER * reach)


def tamed(feature: Feature, values: Values) -> Values:
    """The values to fit a scale on, with gaps in place of the wild ones."""
    if len(places := wild(feature, values)):
        values = values.copy()
        values[places] = np.nan
    return values
