"""The first two steps: the moments of the training rows, and warnings about the site's columns."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from rarefed_node.data import outliers
from rarefed_node.data.complaints import span
from rarefed_node.data.table import Indices
from rarefed_node.work import disclosure
from rarefed_node.work.site import SAMPLE_ROWS, Site
from rarefed_shared import sums
from rarefed_shared.model.inputs import Values
from rarefed_shared.stats.moments import Moments, magnitude_vote
from rarefed_shared.study import Feature

_LEAK_AGREEMENT = 0.98
_LEAK_ROWS = 10  # of each class, or agreement may be chance


def _moments(site: Site, feature: Feature, values: Values) -> list[Moments]:
    if feature.type == "number":
        return [disclosure.number_moments(values, site.min_cell)]
    counts = disclosure.level_counts(values, len(feature.levels), site.min_cell)
    rows = int(counts.sum())
    shares = (counts / max(rows, 1)).tolist()
    found = [Moments(rows, share, share * (1 - share)) for share in shares]
    return found[1:] if feature.type == "boolean" else found


def profile(site: Site, terms: sums.Parts) -> None:
    terms["rows"][0] = len(site.split.training)
    terms["has_class"][:] = site.counts(site.split.training) > 0
    moments, numbers = iter(terms["moments"]), itertools.count()
    for name, feature in site.study.features.items():
        values = outliers.tamed(feature, site.cohort.columns[name][site.split.training])
        found = _moments(site, feature, values)
        for one in found:
            next(moments)[:] = one.encode()
        if feature.type == "number":
            place = next(numbers)
            terms["magnitudes"][place] = magnitude_vote(found[0])
            terms["signed"][place] = np.count_nonzero(values < 0) >= max(site.min_cell, 1)


def flags(site: Site, usual: Mapping[str, float]) -> Iterator[str]:
    """`usual` is the size of each number across the federation. No flag holds a value or count."""
    rows = site.split.training[:SAMPLE_ROWS]
    labels, uniform = site.cohort.outcomes[rows], []
    nearly = " or nearly so" * (site.min_cell > 1)
    for name, feature in site.study.features.items():
        values = outliers.tamed(feature, site.cohort.columns[name][rows])
        if site.cohort.out_of_range.get(name, 0) >= max(site.min_cell, 1):
            yield f'"{name}" has values outside {span(feature)}, which count as missing.'
        found = _moments(site, feature, values)
        if not found[0].rows or not any(one.variance for one in found):
            if len(rows) < len(site.split.training):  # a sample may miss a rare value
                found = _moments(site, feature, site.cohort.columns[name][site.split.training])
            if not found[0].rows:
                yield f'"{name}" is empty{nearly}.'
            elif feature.levels and not any(one.variance for one in found):
                uniform.append(f'"{name}"')  # common at a small site, so they share a line
            elif not any(one.variance for one in found):
                remedy = f"If a code means missing, add `missing: […]` under columns.{name}."
                yield f'"{name}" is constant{nearly}. {remedy}'
            continue
        if name in usual and (ratio := _unit_ratio(found[0], usual[name])):
            yield (
                f'"{name}" may be in another unit: its values are about {ratio} than is usual '
                f"in the federation. If so, add `scale:` under columns.{name} in the site file."
            )
        if _gives_away(feature, values, labels, max(_LEAK_ROWS, site.min_cell)):
            yield f'"{name}" nearly equals the outcome. Is it known at the time of prediction?'
    if uniform:
        names = ", ".join(uniform[:15]) + ", …" * (len(uniform) > 15)
        yield f"{names} {'are' if uniform[1:] else 'is'} constant{nearly}."


def _unit_ratio(own: Moments, usual: float) -> str | None:
    ratio = own.magnitude / usual
    steady = own.variance < (0.35 * own.mean) ** 2  # as weight or pressure; a lab value swings more
    if max(ratio, 1 / ratio) < (1.8 if steady else 6):
        return None
    times = float(f"{max(ratio, 1 / ratio):.1g}")
    return f"{times:g} times {'larger' if ratio > 1 else 'smaller'}"


def _gives_away(feature: Feature, values: Values, labels: Indices, least: int) -> bool:
    """Whether the feature alone sorts nearly every row of every class into that class."""
    counts = np.bincount(labels)
    present = np.flatnonzero(counts >= least)
    if len(present) < 2:
        return False
    points, places = np.unique(np.fmin(values, np.inf), return_inverse=True)  # gaps come last
    tally = np.stack([np.bincount(places[labels == k], minlength=len(points)) for k in present])
    shares = tally / counts[present, None]
    if len(points) <= (len(feature.levels) or 2 * len(present)) + 1 and len(points) * 5 <= len(
        labels
    ):
        return bool(shares.max(axis=0).sum() / len(present) >= _LEAK_AGREEMENT)
    below = shares.cumsum(axis=1)
    order = np.argsort(-below.sum(axis=1))
    apart = (below[order[:-1]] - below[order[1:]]).max(axis=1)  # at the best cut between neighbours
    return feature.type == "number" and bool(apart.min() >= 2 * _LEAK_AGREEMENT - 1)
