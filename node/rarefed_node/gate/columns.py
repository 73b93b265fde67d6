"""What may leave of a site's columns: their moments, and warnings about them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rarefed_node.data import outliers
from rarefed_node.data.complaints import span
from rarefed_node.gate import disclosure
from rarefed_node.site_data import SiteData
from rarefed_shared.arrays import Fixed, Indices
from rarefed_shared.model.inputs import Values
from rarefed_shared.notices import SiteWarning, WarningCode
from rarefed_shared.stats.moments import MAGNITUDE_BINS, Moments, magnitude_vote
from rarefed_shared.steps.site import SAMPLE_ROWS
from rarefed_shared.study import Feature, name_key, value_key
from rarefed_shared.sums import Term

_LEAK_AGREEMENT = 0.98
_LEAK_ROWS = 10  # of each class, or agreement may be chance


class _Column(NamedTuple):
    """What may leave of one feature."""

    moments: list[Moments]  # of each input
    fewest: Fixed  # patients that surely have each level, or a number, and then a gap
    gaps: tuple[int, int, int, bool]  # see GAP_TERMS
    is_empty: bool
    varies: bool


def _column(site: SiteData, name: str, rows: Indices, values: Values, min_cell: int) -> _Column:
    feature = site.study.features[name]
    levels = len(feature.levels) or 1  # a number's values are one level. The gaps come after
    cells = (np.fmin(values, levels) if feature.levels else np.isnan(values)).astype(np.intp)
    patients, counts = (
        site.patients(rows, cells, levels + 1),
        np.bincount(cells, minlength=levels + 1),
    )
    fewest, unit, enough = patients.copy(), 0, patients[:levels] >= max(min_cell, 1)
    if disclosure.small(patients, min_cell):
        names = ((name_key(name), value_key(one)) for one in (*(feature.levels or ["any"]), ""))
        counts, unit = disclosure.rounded(counts, names, site.salt, min_cell), min_cell
        fewest = np.where(patients >= min_cell, min_cell, counts > 0)
    gaps = (int(counts[-1]), int(counts.sum()), unit**2)
    if feature.levels:
        seen = int(counts[:levels].sum())
        shares = (counts[feature.type == "boolean" : levels] / max(seen, 1)).tolist()
        inputs = [Moments(seen, share, share * (1 - share)) for share in shares]
        return _Column(inputs, fewest, (*gaps, False), not enough.any(), enough.sum() > 1)
    moments = disclosure.number_moments(values, lambda mask: _patients(site, rows[mask]), min_cell)
    fewest[0] *= bool(moments.rows)
    is_left_out = bool(patients[0]) and not moments.rows
    return _Column([moments], fewest, (*gaps, is_left_out), not enough[0], bool(moments.variance))


def _tamed(feature: Feature, values: Values, min_cell: int) -> Values:
    """A wild value would stand out of a sum, also where the study's range allows it."""
    return outliers.tamed(
        feature.model_copy(update={"range": None}) if min_cell > 1 else feature, values
    )


def _patients(site: SiteData, rows: Indices) -> int:
    return int(site.patients(rows, np.zeros(len(rows), np.intp), 1)[0])


def moment_terms(site: SiteData, rows: Indices, min_cell: int) -> dict[str, Term]:
    columns, votes, negative = [], [], []
    for name, feature in site.study.features.items():
        values = _tamed(feature, site.columns[name][rows], min_cell)
        columns.append(_column(site, name, rows, values, min_cell))
        if feature.type == "number":
            votes.append(magnitude_vote(columns[-1].moments[0]))
            negative.append(_patients(site, rows[values < 0]) >= max(min_cell, 1))
    return {
        "moments": Term(np.array([one.encode() for column in columns for one in column.moments])),
        "common": Term(np.concatenate([column.fewest for column in columns])),
        "gaps": Term(np.array([column.gaps for column in columns])),
        "magnitudes": Term(np.array(votes, np.int64).reshape(-1, MAGNITUDE_BINS)),
        "negative": Term(np.array(negative, bool)),
    }


def warnings(
    site: SiteData, rows: Indices, usual: Mapping[str, float], min_cell: int
) -> Iterator[SiteWarning]:
    """`usual` is the size of each number across the federation. None holds a value or a count."""
    sample, uniform = rows[:SAMPLE_ROWS], []
    strata, nearly = site.outcome.strata(site.y[sample]), " or nearly so" * (min_cell > 1)

    def about(name: str, code: WarningCode, words: str) -> SiteWarning:
        return SiteWarning(code=code, message=f'"{name}" {words}', column=name)

    for name, feature in site.study.features.items():
        values = _tamed(feature, site.columns[name][sample], min_cell)
        if site.cohort.out_of_range.get(name, 0) >= max(min_cell, 1):
            words = f"has values outside {span(feature)}, which count as missing."
            yield about(name, "out-of-range", words)
        column = _column(site, name, sample, values, min_cell)
        if not column.varies:
            if len(sample) < len(rows):  # a sample may miss a rare value
                column = _column(site, name, rows, site.columns[name][rows], min_cell)
            if column.is_empty:
                yield about(name, "empty-column", f"is empty{nearly}.")
            elif feature.levels and not column.varies:
                uniform.append(f'"{name}"')  # common at a small site, so they share a line
            elif not column.varies:
                remedy = f"If a code means missing, add `missing: […]` under columns.{name}."
                yield about(name, "constant-column", f"is constant{nearly}. {remedy}")
            continue
        if name in usual and (ratio := _unit_ratio(column.moments[0], usual[name])):
            words = (
                f"may be in another unit: its values are about {ratio} than is usual in the "
                f"federation. If so, add `scale:` under columns.{name} in the site file."
            )
            yield about(name, "other-unit", words)
        if _gives_away(feature, values, strata, max(_LEAK_ROWS, min_cell)):
            words = "nearly equals the outcome. Is it known at the time of prediction?"
            yield about(name, "equals-outcome", words)
    if uniform:
        names = ", ".join(uniform[:15]) + ", …" * (len(uniform) > 15)
        message = f"{names} {'are' if uniform[1:] else 'is'} constant{nearly}."
        yield SiteWarning(code="constant-column", message=message)


def _unit_ratio(own: Moments, usual: float) -> str | None:
    ratio = own.magnitude / usual
    steady = own.variance < (0.35 * own.mean) ** 2  # as weight or pressure; a lab value swings more
    if max(ratio, 1 / ratio) < (1.8 if steady else 6):
        return None
    times = float(f"{max(ratio, 1 / ratio):.1g}")
    return f"{times:g} times {'larger' if ratio > 1 else 'smaller'}"


def _gives_away(feature: Feature, values: Values, strata: Indices, least: int) -> bool:
    """Whether the feature alone sorts nearly every row of every class into that class."""
    counts = np.bincount(strata)
    present = np.flatnonzero(counts >= least)
    if len(present) < 2:
        return False
    points, places = np.unique(np.fmin(values, np.inf), return_inverse=True)  # gaps come last
    tally = np.stack([np.bincount(places[strata == k], minlength=len(points)) for k in present])
    shares = tally / counts[present, None]
    if len(points) <= (len(feature.levels) or 2 * len(present)) + 1 and len(points) * 5 <= len(
        strata
    ):
        return bool(shares.max(axis=0).sum() / len(present) >= _LEAK_AGREEMENT)
    below = shares.cumsum(axis=1)
    order = np.argsort(-below.sum(axis=1))
    apart = (below[order[:-1]] - below[order[1:]]).max(axis=1)  # at the best cut between neighbours
    return feature.type == "number" and bool(apart.min() >= 2 * _LEAK_AGREEMENT - 1)
