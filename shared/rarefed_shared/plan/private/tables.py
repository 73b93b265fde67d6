"""The baseline table and the description, from a noisy histogram of each feature."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles
from rarefed_shared.columns import Feature
from rarefed_shared.results import (
    ColumnDescription,
    ColumnSummary,
    Description,
    GroupSummary,
    Quartiles,
)
from rarefed_shared.stats.histograms import UNITS, Histogram
from rarefed_shared.stats.metrics import Z
from rarefed_shared.stats.noisy import CLEAR, Noisy
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.private.tabulate import Tabulate, reach
from rarefed_shared.sums import Total

_QUARTILES = [0.25, 0.5, 0.75]


def _of(noisy: Noisy, group: int | None) -> Noisy:
    """From (… × groups), one group or all together."""
    return noisy.added(-1) if group is None else Noisy(noisy.values[..., group], noisy.error)


class Column(NamedTuple):
    name: str
    feature: Feature
    patients: Noisy  # (groups,)
    cells: Noisy  # (cells × groups)
    cuts: tuple[int, ...]
    centre: int
    moments: tuple[Noisy, Noisy] | None  # each (groups,)

    def histogram(self, group: int | None = None) -> Histogram:
        return Histogram(self.cuts, _of(self.cells, group).at(slice(-1)))

    def values(self, units: Doubles) -> Doubles:
        assert self.feature.range
        low, high = self.feature.range
        return np.asarray(low + units / UNITS * (high - low))

    def lines(self) -> Iterator[tuple[str | None, int | None]]:
        """Its values that have a line in a table, each with its cell."""
        levels = list(enumerate(self.feature.levels))[self.feature.type == "boolean" :]
        yield from ((value, cell) for cell, value in levels) if levels else [(None, None)]

    def summary(self, cell: int | None, group: int | None = None) -> GroupSummary:
        patients, cells = _of(self.patients, group), _of(self.cells, group)
        rows = max(float(patients.values), 0)
        gaps = min(max(float(cells.values[-1]), 0), rows)
        known, noise = rows - gaps, math.hypot(patients.error, cells.error)
        figures: dict[str, object] = {"mean": None}
        if cell is not None:
            figures["count"] = round(count := min(max(float(cells.values[cell]), 0), known))
        if known > CLEAR * noise and cell is not None:
            margin = Z * math.hypot(cells.error, count / known * noise) / known
            figures |= {"mean": count / known, "margin": margin}
        elif known > CLEAR * noise:
            figures |= self._of_number(group, known, noise)
        counts = {"rows": round(rows), "missing": round(gaps), "count_margin": Z * cells.error}
        return GroupSummary.model_validate(counts | figures)

    def _of_number(self, group: int | None, known: float, noise: float) -> dict[str, object]:
        assert self.moments and self.feature.range
        low, high = self.feature.range
        unit = reach(self.centre) / UNITS * (high - low)
        sums, squares = (_of(one, group) for one in self.moments)
        away, square = float(sums.values) / known, float(squares.values) / known
        error = math.hypot(sums.error, away * noise) / known
        mean = float(self.values(np.array(self.centre))) + unit * away
        figures: dict[str, object] = {
            "mean": min(max(mean, low), high),
            "margin": Z * unit * error,
            "quartiles": self._quartiles(group),
        }
        variance = square - away**2
        doubt = math.hypot(squares.error / known, square * noise / known, 2 * away * error)
        if variance > CLEAR * doubt:
            sd, least = (unit * math.sqrt(variance - less) for less in (0, Z * doubt))
            figures |= {"sd": sd, "sd_margin": sd - least}
        return figures

    def _quartiles(self, group: int | None) -> Quartiles:
        histogram = self.histogram(group)
        found = self.values(histogram.quantiles(_QUARTILES))
        bounds = self.values(np.array([histogram.bounds(share) for share in _QUARTILES]))
        lower, median, upper = found.tolist()
        margins = tuple(np.abs(bounds - found[:, None]).max(axis=1).tolist())
        return Quartiles(lower=lower, median=median, upper=upper, step=0, margins=margins)


def columns(context: Context, step: Tabulate, total: Total) -> list[Column]:
    sums, places = step.read(context, total), {name: n for n, name in enumerate(step.centres)}
    found, start = [], 0
    for name, count in step.cells(context).items():
        cells, start = sums["cells"].at(slice(start, start + count)), start + count
        # Each feature's cells add up to the patients, whose count has less noise.
        excess = cells.values.sum(axis=0) - sums["patients"].values
        cells, moments = cells._replace(values=cells.values - excess / count), None
        if name in places:
            moments = sums["sums"].at(places[name]), sums["squares"].at(places[name])
        cuts, centre = step.cuts.get(name, ()), step.centres.get(name, 0)
        feature = context.study.features[name]
        found.append(Column(name, feature, sums["patients"], cells, cuts, centre, moments))
    return found


def baseline(listed: list[Column]) -> tuple[ColumnSummary, ...]:
    lines = ((one, value, one.summary(cell)) for one in listed for value, cell in one.lines())
    return tuple(
        ColumnSummary(
            feature=column.name,
            value=value,
            **whole.model_dump(include={"mean", "sd", "margin", "sd_margin"}),
            missing=whole.missing / max(whole.rows, 1),
            missing_margin=min(whole.count_margin / max(whole.rows, 1), 1),
        )
        for column, value, whole in lines
    )


def description(context: Context, listed: list[Column], sites: tuple[str, ...]) -> Description:
    names, patients = context.outcome.strata_names, listed[0].patients
    classes = list(enumerate(names)) if context.study.target else []
    lines = [
        ColumnDescription(
            feature=one.name,
            value=value,
            quartiles=one.summary(cell).quartiles,
            between_sites=None,
            by_class={name: one.summary(cell, place) for place, name in classes},
            sites=len(sites),
        )
        for one in listed
        for value, cell in one.lines()
    ]
    counts = (max(round(one), 0) for one in patients.values.tolist())
    return Description(
        sites=list(sites),
        class_counts=dict(zip(names, counts, strict=True)),
        count_margin=Z * patients.error,
        columns=lines,
    )
