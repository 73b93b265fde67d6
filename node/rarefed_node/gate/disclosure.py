"""Making counts and sums safe to leave a site. A cell of 1 to `min_cell` − 1 patients is small.

Sums over sites can be differenced even when masked, so all of this applies to them too.
"""

import numpy as np
from numpy.typing import ArrayLike

from rarefed_shared.arrays import Doubles, Fixed
from rarefed_shared.model.inputs import Values
from rarefed_shared.notices import Absence
from rarefed_shared.stats.log_odds import RISK_BINS, histogram
from rarefed_shared.stats.moments import Moments


def small(counts: ArrayLike, min_cell: int) -> bool:
    counts = np.asarray(counts)
    return bool(((counts > 0) & (counts < min_cell)).any())


def withheld(min_cell: int) -> Absence:
    message = f"withheld: it would reveal a count of fewer than {min_cell} patients"
    return Absence(code="withheld", message=message)


def blur(counts: Fixed, min_cell: int) -> Fixed:
    """Counts with the same total, in which every small one reads the same whatever it was."""
    if not small(counts, min_cell):
        return counts
    blurred = np.where((counts > 0) & (counts < min_cell), min_cell // 2, counts)
    largest = counts.argmax()
    blurred[largest] += counts.sum() - blurred.sum()
    # With so few patients, whether one cell could hide the difference would itself tell.
    if counts.sum() < 2 * min_cell - 1 or min(counts[largest], blurred[largest]) < min_cell:
        used = np.flatnonzero(counts)
        blurred[used] = (counts.sum() + np.arange(len(used))) // len(used)
    return blurred


def merged_histogram(log_odds: Doubles, rows: int, min_cell: int) -> Fixed:
    """A histogram of `rows` rows, in which neighbours in risk share a bin, `min_cell` at a time.

    Too few for even one such group stand at their mean, rounded to a whole unit of log-odds.
    """
    if not rows:
        return np.zeros(RISK_BINS, np.int64)
    if min_cell <= 1 and rows == len(log_odds):
        return histogram(log_odds)
    if min(len(log_odds), rows) < min_cell:
        return histogram(np.full(rows, log_odds.mean().round()))
    ranked = np.sort(log_odds)
    groups = min(len(ranked), rows) // max(min_cell, 1)
    edges = np.arange(groups + 1) * len(ranked) // groups
    means = np.add.reduceat(ranked, edges[:-1]) / np.diff(edges)
    return histogram(np.repeat(means, np.diff(np.arange(groups + 1) * rows // groups)))


def number_moments(values: Values, min_cell: int) -> Moments:
    gaps = np.isnan(values)
    seen = (values[~gaps] if gaps.any() else values).astype(np.float64)
    if len(seen) < max(min_cell, 1):
        return Moments()
    rows = len(values) if len(values) - len(seen) < min_cell else len(seen)
    # If all but a few values are one value, the sum would be those few patients' own.
    usual = float(np.sort(seen[: 2 * min_cell + 1])[min(len(seen), 2 * min_cell + 1) // 2])
    unusual = np.count_nonzero(seen != usual)
    if unusual < max(min_cell, 1) <= len(seen) - unusual:
        return Moments(rows, usual, 0)
    return Moments(rows, float(seen.mean()), float(seen.var()))


def level_counts(values: Values, levels: int, min_cell: int) -> Fixed:
    """Rows at each level of a boolean or a category. Small cells join the largest level."""
    counts = np.bincount(np.fmin(values, levels).astype(np.intp), minlength=levels + 1)
    largest = counts[:levels].argmax()  # the last cell holds the gaps
    if counts[largest] < min_cell:
        return np.zeros(levels, np.int64)
    merged = np.where(counts < min_cell, 0, counts)
    merged[largest] += counts.sum() - merged.sum()
    return merged[:levels]
