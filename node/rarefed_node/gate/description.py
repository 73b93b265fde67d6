"""What may leave of a site's columns by class, and of their quartiles.

Where the census covers the site, its terms are exact. Where not, a site whose classes are all large
sends what it could send in the clear: rounded counts, and moments if every class has enough.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rarefed_node.gate import columns, disclosure
from rarefed_node.side_by_side import each
from rarefed_node.site_data import SiteData
from rarefed_shared.arrays import Fixed
from rarefed_shared.model.inputs import Values
from rarefed_shared.stats.moments import Moments
from rarefed_shared.steps.exact import Sides
from rarefed_shared.steps.site import TRAINING
from rarefed_shared.sums import Term


class _ByClass(NamedTuple):
    counts: Fixed  # (levels and then gaps × classes)
    unit: int  # to which they are rounded, or 0
    moments: list[Moments]  # of a number, by class


def _ordered(site: SiteData, name: str, min_cell: int) -> list[Values]:
    """A number's known values in each class."""

    def sort() -> list[Values]:
        values = columns.tamed(site, name, min_cell)
        in_order = [values[rows] for rows in site.by_class]
        for one in in_order:
            one.sort()
        return [one[: np.searchsorted(one, one.dtype.type(np.inf))] for one in in_order]

    return site.kept(("in order", name), sort)


def _by_class(site: SiteData, name: str, is_covered: bool, min_cell: int) -> _ByClass | None:
    feature, values = site.study.features[name], site.columns[name]
    if feature.levels:
        cells = np.fmin(values, len(feature.levels)).astype(np.intp)
        size = len(feature.levels) + 1
        counts = np.column_stack([np.bincount(cells[r], minlength=size) for r in site.by_class])
        moments = []
    else:
        ordered = _ordered(site, name, min_cell)
        counts = np.array(
            [(len(v), len(r) - len(v)) for v, r in zip(ordered, site.by_class, strict=True)]
        ).T
        moments = list(map(Moments.of, ordered))
    if is_covered:
        return _ByClass(counts, 0, moments)
    if disclosure.small(site.strata_counts(site.rows(TRAINING)), min_cell):
        return None
    if moments:
        tamed = columns.tamed(site, name, min_cell)
        moments = [disclosure.number_moments(site, tamed[r], r, min_cell) for r in site.by_class]
        is_short = any(
            known and not one.rows for known, one in zip(counts[0], moments, strict=True)
        )
        if is_short or columns.singled_out(site, name, min_cell, by_class=True) is not None:
            return None
    names = [(*cell, k) for cell in columns.cell_names(site, name) for k in range(counts.shape[1])]
    rounded = disclosure.rounded(counts.ravel(), names, site.salt, min_cell)
    return _ByClass(rounded.reshape(counts.shape), min_cell, moments)


def _kept(site: SiteData, name: str, covered: Mapping[str, bool], min_cell: int) -> _ByClass | None:
    key = "by class", name, covered[name]
    return site.kept(key, lambda: _by_class(site, name, covered[name], min_cell))


def terms(site: SiteData, covered: Mapping[str, bool], min_cell: int) -> dict[str, Term]:
    """`covered` has each feature, unless the study has no target."""
    whole = [m for name in site.study.features for m in columns.whole(site, name, min_cell).moments]
    parts = {
        "moments": Term(np.array([(m.encode(), m._replace(variance=0).encode()) for m in whole])),
        "sites": Term(np.array([one.rows > 0 for one in whole])),
    }
    by_name = each(lambda name: _kept(site, name, covered, min_cell), covered, len(site.y))
    for name, one in by_name.items():
        if one:
            parts[f"counts {name}"] = Term(one.counts)
            parts[f"sites {name}"] = Term(np.array([1, bool(one.unit), one.unit**2]))
            if one.moments:
                parts[f"moments {name}"] = Term(np.array([m.encode() for m in one.moments]))
    return parts


def sides(site: SiteData, asked: Sides, covered: Mapping[str, bool], min_cell: int) -> Fixed:
    """For quartile q, 4 × (rows up to the point) − q × rows. Its total is negative if the quartile
    is beyond the point."""
    excess = np.zeros(asked.points.shape, np.int64)
    for place, (name, stratum) in enumerate(asked.groups):
        ordered = _ordered(site, name, min_cell)
        if stratum is None:
            ordered = ordered * bool(columns.whole(site, name, min_cell).moments[0].rows)
        else:
            ordered = [ordered[stratum]] * bool(_kept(site, name, covered, min_cell))
        for values in ordered:
            below = np.searchsorted(values, asked.points[place].astype(values.dtype), "right")
            excess[place] += 4 * below - np.array([[1], [2], [3]]) * len(values)
    return excess
