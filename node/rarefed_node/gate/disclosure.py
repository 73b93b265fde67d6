"""Making counts and sums safe to leave a site. A cell of 1 to `min_cell` − 1 patients is small."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from rarefed_node.site_data import SiteData
from rarefed_shared.arrays import Fixed, Indices
from rarefed_shared.model.inputs import Values
from rarefed_shared.notices import Absence
from rarefed_shared.stats.moments import Moments
from rarefed_shared.steps.context import seed_of

_SAMPLE = 1001  # its median is the value that nearly all rows have, if there is one


def small(counts: ArrayLike, min_cell: int) -> bool:
    counts = np.asarray(counts)
    return bool(((counts > 0) & (counts < min_cell)).any())


def withheld(min_cell: int) -> Absence:
    message = f"withheld: it would reveal a count of fewer than {min_cell} patients"
    return Absence(code="withheld", message=message)


def rounded(counts: Indices, names: Iterable[object], salt: str, min_cell: int) -> Fixed:
    """Each count at the multiple of `min_cell` above or below it, without bias.

    A count of one name is always rounded the same way, so asking again gives nothing to average.
    """
    draws = [seed_of(salt, *cell) % min_cell for cell in zip(names, counts.tolist(), strict=True)]
    return np.asarray((counts + draws) // min_cell * min_cell, np.int64)


def number_moments(site: SiteData, values: Values, rows: Indices, min_cell: int) -> Moments:
    """Of no rows, if few patients have a value, or if all but a few have the same: the sum would
    then be those few patients' own. With a few gaps, the site's mean is weighted by all `rows`."""
    known, patients = ~np.isnan(values), partial(site.count_patients, rows=rows)
    if patients(known) < max(min_cell, 1):
        return Moments()
    seen = values if known.all() else values[known]
    usual = float(np.sort(seen[:_SAMPLE])[min(len(seen), _SAMPLE) // 2])
    if 0 < patients(known & (values != usual)) < min_cell <= patients(values == usual):
        return Moments()
    return Moments.of(seen)._replace(rows=len(values if patients(~known) < min_cell else seen))
