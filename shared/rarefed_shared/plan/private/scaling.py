"""A model's inputs from noisy histograms. A rare value is not magnified, as it would be at unit
variance, since that would spend the clipping bound on it."""

from collections.abc import Iterator

import numpy as np

from rarefed_shared.model.inputs import Input, Scaling
from rarefed_shared.plan.private.tables import Column
from rarefed_shared.stats.histograms import usual
from rarefed_shared.stats.noisy import CLEAR, settled

_OF_TWO, _OF_MORE = 0.5, 0.65  # the spread of a feature with so many values
_OF_GAP, _MARKED_GAP_SHARE = 0.6, 0.02
_SKEWED = 1.8  # how much further the 90th percentile is from the median than the 10th


def _input(column: Column, centre: float, spread: float, **kind: object) -> Input:
    centre, spread = settled(centre), settled(spread)
    fit = {"feature": column.name, "fill": centre, "offset": centre, "spread": spread}
    return Input.model_validate(fit | kind)


def _of_number(column: Column) -> Iterator[Input]:
    least, *middle, most = column.values(column.histogram().quantiles([0.01, 0.1, 0.5, 0.9, 0.99]))
    (low, median, high), (centre, spread) = middle, usual(*middle)
    is_skewed = least >= 0 and median > 0 and high - median > _SKEWED * (median - low)
    # Where nearly all patients have one value, the percentiles say nothing of the others'.
    yield _input(column, centre, max(spread * (1 + is_skewed), (most - least) / 6))
    if is_skewed:
        unit = settled(max(median / 2, most / 200))
        least, *middle, most = np.arcsinh(np.array([least, *middle, most]) / unit)
        centre, spread = usual(*middle)
        yield _input(column, centre, max(spread, (most - least) / 6), log_unit=unit)


def _of_levels(column: Column, known: float) -> Iterator[Input]:
    counts, spread = column.cells.added(1), _OF_MORE if column.feature.values else _OF_TWO
    for _, cell in column.lines():
        assert cell is not None
        count = float(counts.values[cell])
        is_seen = min(count, known - count) > counts.error / 2
        level = cell if column.feature.values else None
        yield _input(column, min(max(count / known, 0), 1), spread * is_seen, level=level)


def of(columns: list[Column]) -> Scaling:
    values, gaps = list[Input](), []
    for column in columns:
        patients, missing = max(column.patients.values.sum(), 1), column.cells.added(1).at(-1)
        share = min(max(float(missing.values / patients), 0), 0.999)
        values += _of_levels(column, patients * (1 - share)) if column.feature.levels else ()
        values += () if column.feature.levels else _of_number(column)
        if share > max(_MARKED_GAP_SHARE, (CLEAR - 1) * missing.error / patients):
            gaps.append(Input(feature=column.name, gap=True, offset=settled(share), spread=_OF_GAP))
    return (*values, *gaps)
