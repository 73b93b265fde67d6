"""Patients by outcome and log-odds, from which a calibration is fitted with no further step.

A patient is shared between the two nearest knots. That keeps the mean of the log-odds, and moves
the table by at most 1. One who is beyond the knots counts at the last.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles, Mask
from rarefed_shared.documents import Document
from rarefed_shared.stats import newton
from rarefed_shared.stats.lines import Line
from rarefed_shared.stats.log_odds import sigmoid
from rarefed_shared.stats.noisy import Noisy, settled


class Knots(Document):
    first: float = Field(-10, ge=-100, le=100)
    step: float = Field(1, ge=1e-6, le=100)
    number: int = Field(21, ge=2, le=500)

    @classmethod
    def over(cls, low: float, high: float, number: int) -> Self:
        low, high = min(max(low, -30), 29), min(high, 30)
        step = max(high - low, 0.01) / (number - 1)
        return cls(first=round(low, 6), step=settled(step), number=number)

    @property
    def points(self) -> Doubles:
        return self.first + self.step * np.arange(self.number, dtype=float)

    def table(self, scores: Doubles, event: Mask, weights: Doubles) -> Doubles:
        """(2 × knots): the others, and the events."""
        places = ((scores - self.first) / self.step).clip(0, self.number - 1)
        lower = np.minimum(places.astype(np.intp), self.number - 2)
        cells, upper = lower + self.number * event, (places - lower) * weights
        both = np.append(cells, cells + 1), np.append(weights - upper, upper)
        return np.bincount(*both, 2 * self.number).reshape(2, -1).astype(float)


def sharpened(table: Doubles) -> Doubles:
    """Takes out the variance that sharing between knots has added (Sheppard's correction)."""
    inner = np.pad(table[:, 1:-1], ((0, 0), (2, 2)))
    return table - np.diff(inner, 2) / 12


class RiskTable(NamedTuple):
    """Of one class against the rest."""

    knots: Knots
    table: Noisy
    residual: Noisy  # observed less expected, which has far less noise than the table would give

    @property
    def patients(self) -> Doubles:
        """At each knot."""
        return self.table.added(0).denoised

    def shift(self, slope: float) -> float:
        """The intercept that, with this slope, expects the events that were seen."""
        points, patients = self.knots.points, self.patients
        expected = float(patients @ sigmoid(points))
        seen = np.clip(expected + self.residual.values, 0.1 * expected, 0.999 * patients.sum())

        def derivatives(point: Doubles) -> tuple[Doubles, Doubles]:
            risks = sigmoid(point + slope * points)
            curvature = patients @ (risks * (1 - risks)) + 1e-9
            return np.array([seen - patients @ risks]), np.array([[curvature]])

        return float(newton.maximise(derivatives, np.zeros(1), 1e-10)[0])

    def line(self, size: int, heaviest: float) -> Line | None:
        """The calibration intercept, or with a `size` of 2 the slope. Its error is that of the
        sample and the noise together. None if the noise leaves no fit."""
        points, cells = self.knots.points, sharpened(self.table.values)
        patients, outcomes = cells.sum(axis=0), np.array([[0], [1]])
        as_given, usual = sigmoid(points), np.maximum(patients, 0)
        weights = usual * as_given * (1 - as_given) + 1e-12
        centre = weights @ points / weights.sum()
        design, point = np.stack([np.ones_like(points), points - centre])[:size], np.zeros(size)
        for _ in range(50):
            risks = sigmoid(points + point @ design)
            # (size × 2 × knots): what a patient in each cell adds to the score, and then what
            # the cell's count does, since the residual stands in for most of the first.
            scores = (outcomes - risks) * design[:, None]
            through = np.concatenate([[[as_given - risks] * 2], scores[1:]])
            gradient = (through * cells).sum(axis=(1, 2)) + np.eye(size)[0] * self.residual.values
            information = design * patients * risks * (1 - risks) @ design.T
            if np.linalg.eigvalsh(information)[0] < 1e-6:
                return None
            point += (move := newton.portable_move(gradient, information))
            if np.abs(move).max() < 1e-10:
                break
        else:
            return None
        variance = heaviest * np.einsum("iyk,jyk,yk->ij", scores, scores, np.maximum(cells, 0))
        variance += self.table.error**2 * np.einsum("iyk,jyk->ij", through, through)
        variance[0, 0] += self.residual.error**2
        inverse = np.linalg.inv(information)
        se = math.sqrt((inverse @ variance @ inverse)[-1, -1])
        fitted = (point[0],) if size == 1 else (point[0] - point[1] * centre, 1 + point[1])
        return Line(tuple(map(float, fitted)), 0, se)
