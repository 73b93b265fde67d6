"""Sums that carry noise of a known size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles

CLEAR = 3  # standard deviations, from which a sum is surely more than noise


class Noisy(NamedTuple):
    values: Doubles
    error: float  # the standard deviation of each value's noise

    def at(self, place: int | slice) -> Noisy:
        return Noisy(self.values[place], self.error)

    def added(self, axis: int) -> Noisy:
        return Noisy(self.values.sum(axis), self.error * self.values.shape[axis] ** 0.5)

    @property
    def denoised(self) -> Doubles:
        """Counts in a row, none of them negative. Those that noise alone could give are dropped if
        the others hold nearly all patients."""
        kept = np.where(self.values > 2.5 * self.error, self.values, 0)
        if kept.sum() > max(0.85 * self.values.sum(), 0):
            return kept
        below = np.append(0, np.cumsum(self.values))
        rising = np.maximum.accumulate(below) + np.minimum.accumulate(below[::-1])[::-1]
        return np.asarray(np.diff(rising.clip(0, 2 * max(below[-1], 0))) / 2 + 1e-9)


def propagated(
    figure: Callable[[Doubles], float], values: Doubles, variances: Doubles
) -> tuple[float, float]:
    """A function of independent counts, and its variance by the delta method."""
    value, nudges = figure(values), 1e-4 * np.eye(values.size).reshape(-1, *values.shape)
    slopes = np.array([(figure(values + nudge) - value) / 1e-4 for nudge in nudges])
    return value, float(slopes**2 @ variances.ravel())


def settled(value: float) -> float:
    """Without the last digits, in which processors may differ."""
    return float(f"{value:.7g}")
