"""One set of test risks, as a site may release it: terms for the pooled sum, and figures."""

from dataclasses import dataclass

import numpy as np

from rarefed_node.data.table import Indices
from rarefed_node.work import disclosure
from rarefed_shared.model.calibration import BIN_LOG_ODDS, Calibration, log_odds, scored_classes
from rarefed_shared.model.inputs import Values
from rarefed_shared.model.network import Doubles
from rarefed_shared.results import Assessment, Group
from rarefed_shared.stats.curves import group
from rarefed_shared.stats.scored import Scored
from rarefed_shared.wire.fixed_point import Fixed


@dataclass(frozen=True)
class Risks:
    risks: Doubles
    truth: Indices
    labels: Indices
    thresholds: tuple[float, ...]

    @classmethod
    def of(cls, scores: Doubles, truth: Indices, calibration: Calibration) -> "Risks":
        risks = calibration.risks(scores)
        return cls(risks, truth, calibration.labels(risks), calibration.thresholds)

    def only(self, rows: np.typing.NDArray[np.bool_]) -> "Risks":
        return Risks(self.risks[:, rows], self.truth[rows], self.labels[rows], self.thresholds)

    def confusion(self) -> Fixed:
        """Rows by true class, then by label."""
        classes = len(self.risks)
        cells = np.bincount(self.truth * classes + self.labels, minlength=classes**2)
        return cells.reshape(classes, classes)


@dataclass(frozen=True)
class Release:
    counts: Fixed  # scored classes × others and events × bins
    flagged: Fixed
    group: Group


def release(
    found: Risks,
    classes: tuple[str, ...],
    min_cell: int,
    sizes: Fixed,
    exact_sizes: bool,
    exact_labels: bool,
    curves: bool = True,
) -> Release:
    """`sizes` are the class counts that may be shown, and the flags say which cells are true."""
    histograms, flagged = [], []
    confusion = found.confusion()
    for k in scored_classes(len(classes)):
        values, event = log_odds(found.risks[k]), found.truth == k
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
            cut = log_odds(np.array(found.thresholds[k]))
            flagged.append(bins[:, np.searchsorted(BIN_LOG_ODDS, cut) :].sum(axis=1))
    counts, over = np.array(histograms), np.array(flagged)
    reason = disclosure.withheld(min_cell)
    if not exact_sizes:
        return Release(counts, over, Group(metrics=Assessment.missing(reason)))
    exact = Scored.from_rows(found.risks, found.truth, found.labels)
    binned = Scored.from_histograms(counts, over) if curves else ()
    figures = group(
        classes, exact, binned, curves and min_cell > 1, None if exact_labels else reason
    )
    return Release(counts, over, figures)


def release_whole(found: Risks, classes: tuple[str, ...], min_cell: int) -> Release:
    confusion = found.confusion()
    sizes = confusion.sum(axis=1)
    exact_sizes, exact_labels = (not disclosure.small(c, min_cell) for c in (sizes, confusion))
    blurred = disclosure.blur(sizes, min_cell)
    return release(found, classes, min_cell, blurred, exact_sizes, exact_labels)


def release_by(
    found: Risks, column: Values, levels: int, classes: tuple[str, ...], min_cell: int
) -> list[Release]:
    """One release for each level. A small cell in any level, or among the gaps, affects them all,
    since the whole less the other levels would give it away."""
    codes = np.fmin(column, levels)
    parts = [found.only(codes == level) for level in range(levels + 1)]
    confusions = np.array([part.confusion() for part in parts])
    sizes = confusions.sum(axis=2)
    exact_sizes, exact_labels = (not disclosure.small(c, min_cell) for c in (sizes, confusions))
    if disclosure.small(sizes.sum(axis=0), min_cell):
        sizes = np.zeros_like(sizes)  # even blurred, they would say where the few patients are
    sizes = np.stack([disclosure.blur(of_class, min_cell) for of_class in sizes.T], axis=1)
    return [
        release(part, classes, min_cell, size, exact_sizes, exact_labels, curves=False)
        for part, size in zip(parts[:levels], sizes, strict=False)
    ]
