"""A model's figures from noisy sums. Each interval covers the sample and the noise together.

Where patients have weights, each is taken to have the `heaviest`, which errs toward wide intervals.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from rarefed_shared.arrays import Doubles
from rarefed_shared.notices import Absence
from rarefed_shared.results import Assessment, Curves, Group
from rarefed_shared.stats import curves, metrics
from rarefed_shared.stats.log_odds import scored_classes, sigmoid
from rarefed_shared.stats.metrics import Figure, Z
from rarefed_shared.stats.noisy import CLEAR, Noisy, propagated
from rarefed_shared.stats.risk_tables import Knots, RiskTable, sharpened

Sums = Mapping[str, Noisy]

SWAMPED = Absence(code="withheld", message="withheld: too few patients to tell it from the noise")
_NOT_SENT = Absence(code="withheld", message="withheld: a private run spends no budget on it")
_IN_A_GROUP = 10  # a point of a curve has this many times its noise in patients


def _within(value: float, variance: float, top: float = 1) -> Figure:
    """A value beyond its possible range is moved to the end of it, and its interval with it."""
    value, half = min(max(value, 0), top), Z * math.sqrt(variance)
    return value, max(value - half, 0), min(value + half, top)


def _auroc(sums: Sums, shares: Doubles, heaviest: float) -> Figure:
    """The sample's variance is Hanley and McNeil's (1982)."""
    ranking, pairs = sums["ranking"], sums["pairs"]
    if pairs.values.min() < CLEAR * pairs.error:
        return SWAMPED
    areas = (1 + ranking.values / pairs.values) / 2
    noise = (ranking.error**2 + ((2 * areas - 1) * pairs.error) ** 2) / (2 * pairs.values) ** 2
    a = np.clip(np.maximum(areas, 1 - areas) - np.sqrt(noise), 0.5, 0.99)
    rarer = np.minimum(shares, 1 - shares)
    spread = (a / (2 - a) - a * a) * rarer + (2 * a * a / (1 + a) - a * a) * (1 - rarer)
    sample = np.sqrt(heaviest * spread / pairs.values).mean() ** 2
    return _within(float(areas.mean()), float(sample + noise.mean() / len(noise)))


def _of_labels(labels: Noisy, heaviest: float) -> dict[str, Figure]:
    cells = np.maximum(labels.values, 0) + 1e-6
    # An empty cell may hide as many patients as its noise.
    variances = labels.error**2 + heaviest * np.maximum(cells, max(labels.error, 1))

    def figure(of_cells: Callable[[Doubles], float], *among: Doubles) -> Figure:
        if any(one.sum() < CLEAR * labels.error * math.sqrt(one.size) for one in among):
            return SWAMPED
        return _within(*propagated(of_cells, cells, variances))

    def f1s(table: Doubles) -> Doubles:
        return np.asarray(2 * table.diagonal() / (table.sum(axis=0) + table.sum(axis=1)))

    figures = {
        "accuracy": figure(lambda c: c.trace() / c.sum(), cells),
        "macro_f1": figure(lambda c: f1s(c).mean(), *cells),
    }
    if len(cells) > 2:
        return figures
    return figures | {
        "f1": figure(lambda c: f1s(c)[1], cells[1]),
        "sensitivity": figure(lambda c: c[1, 1] / c[1].sum(), cells[1]),
        "specificity": figure(lambda c: c[0, 0] / c[0].sum(), cells[0]),
        "ppv": figure(lambda c: c[1, 1] / c[:, 1].sum(), cells[:, 1]),
        "npv": figure(lambda c: c[0, 0] / c[:, 0].sum(), cells[:, 0]),
    }


def _observed_expected(classes: Noisy, residual: Noisy, heaviest: float) -> Figure:
    others, observed = classes.values.tolist()
    expected = observed - float(residual.values)
    if min(observed / classes.error, expected / math.hypot(classes.error, residual.error)) < CLEAR:
        return SWAMPED
    variance = heaviest * max(others, 1) / (observed * (max(others, 1) + observed))
    variance += (classes.error * (1 / observed - 1 / expected)) ** 2
    variance += (residual.error / expected) ** 2
    ratio, factor = observed / expected, math.exp(Z * math.sqrt(variance))
    return ratio, ratio / factor, ratio * factor


def _of_lines(table: RiskTable, heaviest: float) -> dict[str, Figure]:
    lines = [table.line(size, heaviest) for size in (1, 2)]
    figures = metrics.of_lines(lines, True).items()
    return {
        name: figure if line and line.se < 1 else SWAMPED
        for (name, figure), line in zip(figures, lines, strict=True)
    }


def _curves(event: str, table: RiskTable) -> Curves | None:
    """Knots are gathered from the top, until a group stands clear of its noise."""
    cells, points = sharpened(table.table.values), table.knots.points
    patients, noise, starts, end = cells.sum(axis=0), table.table.added(0).error, [], len(points)
    for start in range(len(points) - 1, 0, -1):
        sides = (patients[start:end], patients[:start])
        fewest = max(curves.FEWEST_ROWS, patients.sum() / 50)
        if all(one.sum() >= max(_IN_A_GROUP * noise * len(one) ** 0.5, fewest) for one in sides):
            starts.append(end := start)
    if not starts:
        return None
    firsts, usual = [0, *reversed(starts)], np.maximum(patients, 1e-9)
    counts = np.maximum(np.add.reduceat(cells, firsts, axis=1), 0)
    risks = np.add.reduceat(usual * sigmoid(points), firsts) / np.add.reduceat(usual, firsts)
    expected = risks * counts.sum(axis=0)
    edges = sigmoid(points[firsts[1:]] - table.knots.step / 2).clip(1e-7, 1 - 1e-7)
    return curves.curves(event, np.array([*counts, expected, expected, *counts]), edges)


def group(sums: Sums, knots: Knots, names: tuple[str, ...], heaviest: float) -> Group:
    classes, errors = sums["labels"].added(1), sums["errors"]
    counts, scored = np.maximum(classes.values, 0), scored_classes(len(names))
    patients, noise = float(counts.sum()), classes.added(0).error
    if patients < CLEAR * noise:
        return Group(metrics=Assessment.missing(SWAMPED))
    top, brier = min(len(scored), 2), float(errors.values) / patients
    usual = min(max(brier, 0), top)
    variance = heaviest * usual * (top - usual) / patients
    variance += (errors.error**2 + (usual * noise) ** 2) / patients**2
    figures = _of_labels(sums["labels"], heaviest) | {
        "auroc": _auroc(sums, counts[list(scored)] / patients, heaviest),
        "brier": _within(brier, variance, top) if errors.values > CLEAR * errors.error else SWAMPED,
    }
    tables = [
        RiskTable(knots, sums["table"].at(place), sums["residuals"].at(place))
        for place in range(len(scored))
    ]
    if len(names) == 2:
        figures["observed_expected"] = _observed_expected(classes, tables[0].residual, heaviest)
        is_clear = counts.min() >= CLEAR * classes.error
        lines = _of_lines(tables[0], heaviest)
        figures |= lines if is_clear else dict.fromkeys(lines, SWAMPED)
    drawn = [_curves(names[k], table) for k, table in zip(scored, tables, strict=True)]
    rounded = {name: round(count) for name, count in zip(names, counts.tolist(), strict=True)}
    return Group(
        rows=sum(rounded.values()),
        class_counts=rounded,
        count_margin=Z * classes.error,
        metrics=metrics.measure(Assessment, figures, _NOT_SENT),
        curves=[one for one in drawn if one],
    )
