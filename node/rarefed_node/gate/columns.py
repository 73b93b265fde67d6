"""What may leave of a site's columns: their moments, and warnings about them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rarefed_node.data import outliers
from rarefed_node.data.cohort import mix
from rarefed_node.data.complaints import span
from rarefed_node.gate import disclosure
from rarefed_node.side_by_side import each
from rarefed_node.site_data import SiteData
from rarefed_shared.arrays import Fixed, Indices, Mask
from rarefed_shared.columns import Feature, name_key, value_key
from rarefed_shared.model.inputs import Values
from rarefed_shared.notices import SiteWarning, WarningCode
from rarefed_shared.stats.moments import MAGNITUDE_BINS, Moments, magnitude_vote
from rarefed_shared.steps.context import seed_of
from rarefed_shared.steps.site import EVERY_ROW, SAMPLE_ROWS
from rarefed_shared.sums import Term

_LEAK_AGREEMENT = 0.98
_LEAK_ROWS = 10  # of each class, or agreement may be chance


class Column(NamedTuple):
    """What may leave of one feature."""

    moments: list[Moments]  # of each input
    fewest: Fixed  # patients that surely have each level, or a number, and then a gap
    gaps: tuple[int, int, int, bool, bool]  # see GAP_TERMS
    is_empty: bool
    varies: bool


def singled_out(site: SiteData, name: str, min_cell: int, by_class: bool = False) -> Indices | None:
    """None unless the feature's formula has a small count. Then its rows, where they are known."""
    if min_cell <= 1 or not site.study.features[name].formula:
        return None
    formulas = site.study.formulas
    watch = formulas.watch([formulas.sheet.derived[name]], by_class)
    assert watch
    few = [one.rows for one in site.singling.found(watch) if disclosure.small(one.counts, min_cell)]
    return np.unique(np.concatenate(few)) if few else None


def _without(site: SiteData, values: Values, rows: Indices, few: Indices, min_cell: int) -> Mask:
    """Which of the rows stay when the `few` are left out, with more by a secret draw. Otherwise
    the mean, less that of the formula's own columns, would be theirs."""
    cohort, stays = site.cohort, ~np.isin(rows, few)
    who = cohort.owners[rows]
    ranks = mix(who ^ np.uint64(seed_of(site.salt, int(who[~stays].sum())) % 2**64))
    return stays & ~np.isin(ranks, np.unique(ranks[stays & ~np.isnan(values)])[:min_cell])


def cell_names(site: SiteData, name: str) -> list[tuple[str, str]]:
    """By which each count is rounded. A derived feature could have any name, so it has none."""
    feature = site.study.features[name]
    names = [(name_key(name), value_key(one)) for one in (*(feature.levels or ["any"]), "")]
    return [("", "")] * len(names) if feature.formula else names


def _column(site: SiteData, name: str, rows: Indices, values: Values, min_cell: int) -> Column:
    feature, few = site.study.features[name], singled_out(site, name, min_cell)
    levels = len(feature.levels) or 1  # a number's values are one level. The gaps come after
    cells = np.fmin(values, levels).astype(np.intp) if feature.levels else np.isnan(values)
    if feature.levels:
        counts = np.bincount(cells, minlength=levels + 1)
    else:
        counts = np.array([len(cells) - (missing := np.count_nonzero(cells)), missing])
    patients = (
        counts
        if site.cohort.patients is None
        else site.all_patients(rows, cells.astype(np.intp), levels + 1)
    )
    fewest, unit, enough = patients.copy(), 0, patients[:levels] >= max(min_cell, 1)
    if disclosure.small(patients, min_cell) or (few is not None):
        counts = disclosure.rounded(counts, cell_names(site, name), site.salt, min_cell)
        fewest, unit = np.where(patients >= min_cell, min_cell, counts > 0), min_cell
    gaps = (int(counts[-1]), int(counts.sum()), unit**2)
    if feature.levels:
        seen = int(counts[:levels].sum())
        shares = (counts[feature.type == "boolean" : levels] / max(seen, 1)).tolist()
        inputs = [Moments(seen, share, share * (1 - share)) for share in shares]
        return Column(
            inputs, fewest, (*gaps, False, False), not enough.any(), int(enough.sum()) > 1
        )
    if few is not None:
        stays = _without(site, values, rows, few, min_cell)
        rows, values = rows[stays], values[stays]
    moments = disclosure.number_moments(site, values, rows, min_cell)
    fewest[0] *= bool(moments.rows)
    flags = bool(patients[0]) and not moments.rows, few is not None and bool(moments.rows)
    return Column([moments], fewest, (*gaps, *flags), not enough[0], bool(moments.variance))


def _tamed(feature: Feature, values: Values, min_cell: int) -> Values:
    """A wild value would stand out of a sum, also where the study's range allows it."""
    return outliers.tamed(
        feature.model_copy(update={"range": None}) if min_cell > 1 else feature, values
    )


def tamed(site: SiteData, name: str, min_cell: int) -> Values:
    feature = site.study.features[name]
    return site.kept(("tamed", name), lambda: _tamed(feature, site.columns[name], min_cell))


def whole(site: SiteData, name: str, min_cell: int) -> Column:
    """Over all rows. They are added up in the split's order, so the source's changes no bit."""

    def summarise() -> Column:
        rows, values = site.rows(EVERY_ROW), tamed(site, name, min_cell)
        is_in_order = site.study.goal == "describe"
        return _column(site, name, rows, values if is_in_order else values[rows], min_cell)

    return site.kept(("whole", name), summarise)


def moment_terms(site: SiteData, min_cell: int) -> dict[str, Term]:
    def is_negative(name: str) -> bool:
        return site.count_patients(tamed(site, name, min_cell) < 0) >= max(min_cell, 1)

    if not (features := site.study.features):
        return {}
    for name in features:  # formulas share their work, so they are looked at in turn
        singled_out(site, name, min_cell)
    by_name = each(lambda name: whole(site, name, min_cell), features, len(site.y))
    numbers = [name for name, feature in features.items() if feature.type == "number"]
    columns, negative = by_name.values(), list(map(is_negative, numbers))
    votes = [magnitude_vote(by_name[name].moments[0]) for name in numbers]
    return {
        "moments": Term(np.array([one.encode() for column in columns for one in column.moments])),
        "common": Term(np.concatenate([column.fewest for column in columns])),
        "gaps": Term(np.array([column.gaps for column in columns])),
        "magnitudes": Term(np.array(votes, np.int64).reshape(-1, MAGNITUDE_BINS)),
        "negative": Term(np.array(negative, bool)),
    }


def warnings(site: SiteData, usual: Mapping[str, float], min_cell: int) -> Iterator[SiteWarning]:
    """`usual` is the size of each number across the federation. None holds a value or a count."""
    rows, uniform = site.rows(EVERY_ROW), []
    sample = rows[:: -(-len(rows) // SAMPLE_ROWS)]
    strata, nearly = site.outcome.strata(site.y[sample]), " or nearly so" * (min_cell > 1)

    def about(name: str, code: WarningCode, words: str) -> SiteWarning:
        return SiteWarning(code=code, message=f'"{name}" {words}', column=name)

    for name, feature in site.study.features.items():
        values = _tamed(feature, site.columns[name][sample], min_cell)
        if site.cohort.out_of_range.get(name, 0) >= max(min_cell, 1):
            words = f"has values outside {span(feature)}, which count as missing."
            yield about(name, "out-of-range", words)
        column = whole(site, name, min_cell)
        if not column.varies:
            if column.is_empty:
                yield about(name, "empty-column", f"is empty{nearly}.")
            elif feature.levels:
                uniform.append(f'"{name}"')  # common at a small site, so they share a line
            else:
                remedy = f"If a code means missing, add `missing: […]` under columns.{name}."
                yield about(name, "constant-column", f"is constant{nearly}. {remedy}")
            continue
        if name in usual and (ratio := _unit_ratio(column.moments[0], usual[name])):
            words = (
                f"may be in another unit: its values are about {ratio} than is usual in the "
                f"federation. If so, add `scale:` under columns.{name} in the site file."
            )
            yield about(name, "other-unit", words)
        if singled_out(site, name, min_cell, True) is None and _gives_away(
            feature, values, strata, max(_LEAK_ROWS, min_cell)
        ):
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
