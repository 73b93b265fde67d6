"""The risks from which a class becomes a row's label. A cut is a threshold as log-odds."""

from collections.abc import Sequence

import numpy as np

from rarefed_shared.arrays import Doubles
from rarefed_shared.model.calibration import Spread
from rarefed_shared.stats.log_odds import log_odds, scored_classes, sigmoid
from rarefed_shared.training import Threshold

# With this many rows of its rarest class, a site's own threshold and the federation's count alike.
_EVEN_EVENTS = 10

_LIMIT, _STEP = 12.0, 0.01  # a cut is found on this grid
_GRID = np.arange(-_LIMIT + _STEP / 2, _LIMIT, _STEP)
_NORMAL = np.linspace(-5, 5, 501)


def best_cut(centres: Doubles, rows: Doubles, rule: Threshold) -> float:
    """For `rows` at each of the rising `centres` of calibrated log-odds.

    It uses the events that the risks expect, not the few that were seen, so it is steady.
    """
    events = rows * sigmoid(centres)
    hits, flagged = np.cumsum(events[::-1])[::-1], np.cumsum(rows[::-1])[::-1]
    if rule.sensitivity:
        return float(centres[hits >= rule.sensitivity * hits[0]][-1] - _STEP / 2)
    total, total_events = flagged[0], hits[0]
    cleared = total - flagged - (total_events - hits)
    twice_macro_f1 = hits / (flagged + total_events) + cleared / (
        2 * total - flagged - total_events
    )
    # Between two occupied bins every cut is as good; the middle is the safest for new rows.
    return float(np.median(centres[twice_macro_f1 >= twice_macro_f1.max() - 1e-12]) - _STEP / 2)


def spread_of(risks: Doubles, rule: Threshold) -> Spread:
    """Of one class's calibrated risks at one site."""
    scores = np.clip(log_odds(risks), -_LIMIT, _LIMIT)
    bins = np.minimum((scores + _LIMIT) / _STEP, len(_GRID) - 1).astype(np.intp)
    cut = best_cut(_GRID, np.bincount(bins, minlength=len(_GRID)).astype(np.float64), rule)
    return Spread(cut, float(scores.mean()), float(scores.std()))


def of_site(
    risks: Doubles, counts: Doubles, shared: Sequence[Spread], rule: Threshold
) -> tuple[float, ...]:
    """From (classes × rows) of risk and each class's rows. A site with few events leans toward the
    federation's threshold, if there is one."""
    cuts = []
    for place, k in enumerate(scored_classes(len(counts))):
        own = spread_of(risks[k], rule)
        events = min(counts[k], counts.sum() - counts[k])
        weight = events / (events + _EVEN_EVENTS)
        theirs = _shifted(shared[place], own.mean, rule) if shared else own.cut
        cuts.append(weight * own.cut + (1 - weight) * theirs)
    return from_cuts(cuts, rule)


def _shifted(shared: Spread, mean: float, rule: Threshold) -> float:
    """The federation's cut, moved as that of normal log-odds would be if they had this mean.

    Unmoved, it could lie below every risk of a site where the outcome is common.
    """
    here, there = (
        best_cut(np.clip(centre + shared.sd * _NORMAL, -25, 25), np.exp(-(_NORMAL**2) / 2), rule)
        for centre in (mean, shared.mean)
    )
    return shared.cut + here - there


def from_cuts(cuts: Sequence[float], rule: Threshold) -> tuple[float, ...]:
    if rule.risk:
        return (1 - rule.risk, rule.risk)
    of_each_class = [-cuts[0], cuts[0]] if len(cuts) == 1 else cuts
    return tuple((1 / (1 + np.exp(-np.clip(of_each_class, -_LIMIT, _LIMIT)))).tolist())
