"""The risks from which a class becomes a row's label. A cut is a threshold as log-odds."""

import numpy as np

from rarefed_shared.arrays import Doubles, Floats
from rarefed_shared.stats.log_odds import (
    BIN_LOG_ODDS,
    BIN_WIDTH,
    LOG_ODDS_LIMIT,
    histogram,
    log_odds,
    scored_classes,
    sigmoid,
)
from rarefed_shared.training import Threshold

# With this many rows of its rarest class, a site's own threshold and the federation's count alike.
_EVEN_EVENTS = 10
_LARGEST_SHIFT = 25.0


def best_cut(centres: Doubles, rows: Doubles, rule: Threshold) -> float:
    """For a histogram of calibrated log-odds: `rows` at each of `centres`, both (bins,).

    It uses the events that the risks expect, not the few that were seen, so it is steady.
    """
    events = rows * sigmoid(centres)
    hits, flagged = np.cumsum(events[::-1])[::-1], np.cumsum(rows[::-1])[::-1]
    if rule.sensitivity:
        return float(centres[hits >= rule.sensitivity * hits[0]][-1] - BIN_WIDTH / 2)
    total, total_events = flagged[0], hits[0]
    cleared = total - flagged - (total_events - hits)
    twice_macro_f1 = hits / (flagged + total_events) + cleared / (
        2 * total - flagged - total_events
    )
    # Between two occupied bins every cut is as good; the middle is the safest for new rows.
    return float(np.median(centres[twice_macro_f1 >= twice_macro_f1.max() - 1e-12]) - BIN_WIDTH / 2)


def of_federation(histograms: Doubles, rule: Threshold) -> tuple[float, ...]:
    """From (scored classes × bins)."""
    return _from_cuts([best_cut(BIN_LOG_ODDS, rows, rule) for rows in histograms], rule)


def of_site(
    risks: Doubles, counts: Doubles, histograms: Floats | None, rule: Threshold
) -> tuple[float, ...]:
    """From (classes × rows) of risk and each class's rows. A site with few events leans toward the
    threshold of the federation's `histograms`."""
    cuts = []
    for place, k in enumerate(scored_classes(len(counts))):
        cut = best_cut(BIN_LOG_ODDS, histogram(log_odds(risks[k])).astype(np.float64), rule)
        if histograms is not None and histograms[place].any():
            events = min(counts[k], counts.sum() - counts[k])
            weight = events / (events + _EVEN_EVENTS)
            theirs = _cut_at(histograms[place].astype(np.float64), float(risks[k].mean()), rule)
            cut = weight * cut + (1 - weight) * theirs
        cuts.append(cut)
    return _from_cuts(cuts, rule)


def _cut_at(rows: Doubles, prevalence: float, rule: Threshold) -> float:
    """The federation's cut if its risks were shifted to this prevalence.

    Unshifted, it could lie below every risk of a site where the outcome is common.
    """
    from scipy.optimize import bisect  # only nodes have SciPy

    used, ends = rows > 0, (-_LARGEST_SHIFT, _LARGEST_SHIFT)

    def mean_risk(shift: float) -> float:
        return float(rows[used] @ sigmoid(BIN_LOG_ODDS[used] + shift) / rows.sum())

    reachable = min(max(prevalence, mean_risk(ends[0])), mean_risk(ends[1]))
    shift = bisect(lambda shift: mean_risk(shift) - reachable, *ends, xtol=5e-4)
    return best_cut(BIN_LOG_ODDS + shift, rows, rule)


def _from_cuts(cuts: list[float], rule: Threshold) -> tuple[float, ...]:
    risks = sigmoid(np.clip(cuts, -LOG_ODDS_LIMIT, LOG_ODDS_LIMIT))
    if len(cuts) > 1:
        return tuple(risks.tolist())
    risk = rule.risk or float(risks[0])
    return (1 - risk, risk)
