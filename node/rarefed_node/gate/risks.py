"""Scored rows, as a site may release them: terms for the pooled sum, and its own figures."""

from typing import NamedTuple

import numpy as np

from rarefed_node.gate import disclosure
from rarefed_shared.arrays import Fixed
from rarefed_shared.model.inputs import Values
from rarefed_shared.outcomes.class_risks import ClassRisks
from rarefed_shared.results import Assessment, Group, Metrics, Performance
from rarefed_shared.stats.curves import group
from rarefed_shared.stats.log_odds import BIN_LOG_ODDS, log_odds, scored_classes
from rarefed_shared.stats.metrics import measure
from rarefed_shared.stats.scored import Scored
from rarefed_shared.steps.exact import TestRisks
from rarefed_shared.sums import Term


class Coarsened(NamedTuple):
    counts: Fixed  # (scored classes × others and events × bins)
    flagged: Fixed  # (scored classes × others and events)
    group: Group


def training_metrics(scored: ClassRisks, min_cell: int) -> Metrics:
    confusion, why = scored.confusion(), disclosure.withheld(min_cell)
    if disclosure.small(confusion.sum(axis=1), min_cell):
        return Metrics.missing(why)
    return measure(Metrics, scored.scored(), why if disclosure.small(confusion, min_cell) else None)


def of_test_rows(test: TestRisks, min_cell: int) -> tuple[dict[str, Term], Performance]:
    model = test.whole["model"]
    coarsened: dict[tuple[str, ...], Coarsened] = {
        (name,): whole(scored, min_cell) for name, scored in test.whole.items()
    }
    for feature, (levels, column) in test.subgroups.items():
        parts = by_level(model, column, len(levels), min_cell)
        coarsened |= {(feature, level): one for level, one in zip(levels, parts, strict=True)}
    terms = {"merged": Term(np.full(len(test.groups), min_cell > 1))} if test.groups else {}
    if test.groups and len(model.truth) >= min_cell:
        some = coarsened["model",]
        nothing = some._replace(counts=0 * some.counts, flagged=0 * some.flagged)
        pooled = [coarsened.get(name, nothing) for name in test.groups]
        terms["counts"] = Term(np.array([one.counts for one in pooled]))
        terms["flagged"] = Term(np.array([one.flagged for one in pooled]))
    return terms, Performance.of({name: one.group for name, one in coarsened.items()})


def _coarsen(
    scored: ClassRisks,
    min_cell: int,
    sizes: Fixed,
    exact_sizes: bool,
    exact_labels: bool,
    curves: bool,
) -> Coarsened:
    """`sizes` are the class counts that may be shown, and the flags say which cells are true."""
    histograms, flagged = [], []
    confusion = scored.confusion()
    for k in scored_classes(len(scored.classes)):
        values, event = log_odds(scored.risks[k]), scored.truth == k
        bins = np.stack(
            [
                disclosure.merged_histogram(values[~event], sizes.sum() - sizes[k], min_cell),
                disclosure.merged_histogram(values[event], sizes[k], min_cell),
            ]
        )
        histograms.append(bins)
        if exact_labels:
            flagged.append([confusion[:, k].sum() - confusion[k, k], confusion[k, k]])
        else:  # read off the histogram, which tells nothing new
            cut = log_odds(np.array(scored.thresholds[k]))
            flagged.append(bins[:, np.searchsorted(BIN_LOG_ODDS, cut) :].sum(axis=1))
    counts, over = np.array(histograms), np.array(flagged)
    why = disclosure.withheld(min_cell)
    if not exact_sizes:
        return Coarsened(counts, over, Group(metrics=Assessment.missing(why)))
    binned = Scored.from_histograms(counts, over) if curves else ()
    merged, withheld = curves and min_cell > 1, None if exact_labels else why
    return Coarsened(counts, over, group(scored.classes, scored.scored(), binned, merged, withheld))


def whole(scored: ClassRisks, min_cell: int) -> Coarsened:
    confusion = scored.confusion()
    sizes = confusion.sum(axis=1)
    exact_sizes, exact_labels = (not disclosure.small(c, min_cell) for c in (sizes, confusion))
    blurred = disclosure.blur(sizes, min_cell)
    return _coarsen(scored, min_cell, blurred, exact_sizes, exact_labels, curves=True)


def by_level(scored: ClassRisks, column: Values, levels: int, min_cell: int) -> list[Coarsened]:
    """A small cell in any level, or among the gaps, affects them all, since the whole less the
    other levels would give it away."""
    codes = np.fmin(column, levels)
    parts = [scored.only(codes == level) for level in range(levels + 1)]
    confusions = np.array([part.confusion() for part in parts])
    sizes = confusions.sum(axis=2)
    exact_sizes, exact_labels = (not disclosure.small(c, min_cell) for c in (sizes, confusions))
    if disclosure.small(sizes.sum(axis=0), min_cell):
        sizes = np.zeros_like(sizes)  # even blurred, they would say where the few patients are
    sizes = np.stack([disclosure.blur(of_class, min_cell) for of_class in sizes.T], axis=1)
    return [
        _coarsen(part, min_cell, size, exact_sizes, exact_labels, curves=False)
        for part, size in zip(parts[:levels], sizes, strict=False)
    ]
