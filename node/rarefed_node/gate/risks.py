"""A site's own figures and curves, as it may publish them. Each is exact or withheld."""

from collections.abc import Iterator

import numpy as np

from rarefed_node.gate import disclosure
from rarefed_node.site_data import SiteData
from rarefed_shared.arrays import Indices
from rarefed_shared.outcomes.class_risks import ClassRisks
from rarefed_shared.results import (
    Assessment,
    Curves,
    Differences,
    Group,
    Metrics,
    Performance,
    compared,
)
from rarefed_shared.stats import curves, metrics
from rarefed_shared.steps import groups, paired
from rarefed_shared.steps.exact import TestRisks
from rarefed_shared.steps.groups import GroupKey, ScoredRows


def _measure[M: Metrics](kind: type[M], summary: ClassRisks, by_label: Indices, min_cell: int) -> M:
    figures = summary.figures(with_lines=kind is Assessment)
    if disclosure.small(by_label, min_cell):
        withheld = figures.keys() & metrics.AT_THRESHOLD
        figures = {**figures, **dict.fromkeys(withheld, disclosure.withheld(min_cell))}
    return metrics.measure(kind, figures, metrics.TWO_CLASSES)


def training_metrics(site: SiteData, scored: ScoredRows, min_cell: int) -> Metrics:
    rows, summary = scored
    if disclosure.small(site.strata_counts(rows), min_cell):
        return Metrics.missing(disclosure.withheld(min_cell))
    by_label = site.patients(rows, summary.label_cells, len(summary.classes) ** 2)
    return _measure(Metrics, summary, by_label, min_cell)


def performance(site: SiteData, test: TestRisks, min_cell: int, in_pool: bool) -> Performance:
    """`in_pool` says that the site's rows are in the pooled curves."""
    assessed = {key.name: _group(test, key, min_cell) for key in test.groups}
    scored = {key.name: one for key, one in test.groups.items()}
    gain, model = None, scored[groups.MODEL]
    if assessed[groups.MODEL].rows:
        local = scored.get(groups.LOCAL)
        terms = model.summary.gain_terms(local and local.summary)
        gain = None if terms is None else metrics.gain(terms)
        for name in scored.keys() & {groups.MODEL, groups.PLAIN, groups.RECALIBRATED}:
            drawn = _curves(site, model, scored[name].summary, min_cell, in_pool)
            assessed[name] = assessed[name].model_copy(update={"curves": list(drawn)})
    differences = {}
    for given in (key.name[1] for key in test.groups if key.name[2:]):
        theirs, ours = compared(given)
        differences[given] = Differences(None, None)
        if assessed[theirs].rows:
            differences[given] = paired.at_site(scored[ours].summary, scored[theirs].summary)
    return Performance.of(assessed, gain, differences)


def _group(test: TestRisks, key: GroupKey, min_cell: int) -> Group:
    """A small cell in any level of a feature, or among its gaps, withholds them all, since the
    whole less the other levels would give it away."""
    rows, summary = test.groups[key]
    if disclosure.small(test.tables[key.table.name], min_cell):
        return Group(metrics=Assessment.missing(disclosure.withheld(min_cell)))
    counts = np.bincount(summary.truth, minlength=len(summary.classes)).tolist()
    return Group(
        rows=len(rows),
        class_counts=dict(zip(summary.classes, counts, strict=True)),
        metrics=_measure(Assessment, summary, test.tables[key.labels], min_cell)
        if len(rows)
        else Assessment.missing(metrics.NO_ROWS),
        by_construction=key.by_construction,
    )


def _curves(
    site: SiteData, model: ScoredRows, shown: ClassRisks, min_cell: int, in_pool: bool
) -> Iterator[Curves]:
    """All of a site's curves are over one set of groups, the `model`'s, since two sets could be
    subtracted. So could curves at thresholds, from the pooled ones: a site in those gives none."""
    summary, is_other = model.summary, shown is not model.summary
    for k, risks, _ in summary.against_rest():
        by_rank = curves.places_by_rank(risks)
        place = by_rank if in_pool else curves.places(risks, curves.THRESHOLDS)
        starts = _safe_starts(site, model, k, place, min_cell)
        terms = summary.curve_terms(k, curves.places(place, starts), len(starts) + 1, shown)
        edges = None if in_pool else curves.THRESHOLDS[starts - 1]
        drawn = curves.curves(summary.classes[k], terms, edges, is_other)
        if min_cell <= 1:  # groups of equal size make a steadier plot
            terms = summary.curve_terms(k, by_rank, int(by_rank.max()) + 1, shown)
            steadier = curves.curves(summary.classes[k], terms, None, is_other).calibration
            drawn = drawn.model_copy(update={"calibration": steadier})
        yield drawn


def _safe_starts(
    site: SiteData, scored: ScoredRows, k: int, place: Indices, min_cell: int
) -> Indices:
    """The places at which to begin a new group, so that none has a small cell by outcome, or by
    outcome and label if the site's figures at its threshold are published."""
    rows, summary = scored
    last = len(curves.THRESHOLDS)
    if min_cell <= 1:
        return np.arange(1, last + 1)
    cells = (summary.truth == k) + 2 * (summary.labels == k)
    if disclosure.small(site.patients(rows, cells, 4), min_cell):
        cells %= 2
    starts, end = [], last + 1
    for start in np.unique(place)[:0:-1].tolist():
        sides = ((start <= place) & (place < end), place < start)
        # Groups as narrow as the outcomes allow would follow their noise.
        if min(map(np.count_nonzero, sides)) < curves.FEWEST_ROWS:
            continue
        if not any(disclosure.small(site.patients(rows[s], cells[s], 4), min_cell) for s in sides):
            starts.append(end := start)
    return np.array(starts[::-1], np.intp)
