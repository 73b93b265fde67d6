"""Making counts and sums safe to leave a site. A cell of 1 to `min_cell` − 1 patients is small."""

import numpy as np
from numpy.typing import ArrayLike

from rarefed_node.data.cohort import Hashes, mix
from rarefed_shared.arrays import Fixed, Indices
from rarefed_shared.model.inputs import Values
from rarefed_shared.notices import Absence
from rarefed_shared.stats.moments import Moments


def small(counts: ArrayLike, min_cell: int) -> bool:
    counts = np.asarray(counts)
    return bool(((counts > 0) & (counts < min_cell)).any())


def withheld(min_cell: int) -> Absence:
    message = f"withheld: it would reveal a count of fewer than {min_cell} patients"
    return Absence(code="withheld", message=message)


def rounded(cells: Indices, size: int, keys: Hashes, min_cell: int) -> Fixed:
    """(size,): the rows in each cell, at a multiple of `min_cell` above or below, without bias.

    The draw comes from the `keys` of the cell's own rows, so asking again gives the same answer.
    """
    sums = np.zeros(size, np.uint64)
    np.add.at(sums, cells, keys)
    draws = (mix(sums) % np.uint64(min_cell)).astype(np.int64)
    return (np.bincount(cells, minlength=size) + draws) // min_cell * min_cell


def number_moments(values: Values, min_cell: int) -> Moments:
    """Of no rows, if the values are few, or if all but a few are the same: their sum would then be
    those few patients' own. With a few gaps, the site's mean is weighted by all of its rows."""
    gaps = np.isnan(values)
    seen = (values[~gaps] if gaps.any() else values).astype(np.float64)
    if len(seen) < max(min_cell, 1):
        return Moments()
    usual = float(np.sort(seen[: 2 * min_cell + 1])[min(len(seen), 2 * min_cell + 1) // 2])
    unusual = np.count_nonzero(seen != usual)
    if 0 < unusual < min_cell <= len(seen) - unusual:
        return Moments()
    rows = len(values) if len(values) - len(seen) < min_cell else len(seen)
    return Moments(rows, float(seen.mean()), float(seen.var())) if unusual else Moments(rows, usual)
