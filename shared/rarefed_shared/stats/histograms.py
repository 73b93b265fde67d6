"""A number's quantiles from a noisy histogram. Each one is cut where the last found the patients,
so a range that is far too wide costs little."""

import math
from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles
from rarefed_shared.stats.metrics import Z
from rarefed_shared.stats.noisy import Noisy

UNITS = 1 << 24  # in a number's range


def even_cuts(bins: int) -> tuple[int, ...]:
    return tuple(UNITS * n // bins for n in range(1, bins))


class Histogram(NamedTuple):
    cuts: tuple[int, ...]
    counts: Noisy

    @property
    def _edges(self) -> Doubles:
        return np.array([0, *self.cuts, UNITS], float)

    def quantiles(self, shares: Doubles | list[float]) -> Doubles:
        """In units, as if each bin's patients were spread evenly over it."""
        below = np.append(0, np.cumsum(self.counts.denoised))
        return np.asarray(
            np.interp(np.clip(shares, 1e-9, 1 - 1e-9) * below[-1], below, self._edges)
        )

    def finer(self, bins: int) -> tuple[int, ...]:
        """Cuts between equal shares of the patients, and at the lowest and highest of them."""
        cuts = {round(one) for one in self.quantiles(np.linspace(0, 1, bins + 1)).tolist()}
        return tuple(sorted(cuts - {0, UNITS}))

    def bounds(self, share: float) -> tuple[float, float]:
        """Edges between which the true quantile lies, in 95% of draws of the noise or more."""
        (counts, error), edges = self.counts, self._edges
        below, bins = np.append(0, np.cumsum(counts)), np.arange(len(edges))
        noise = error * np.sqrt(bins * (1 - share) ** 2 + bins[::-1] * share**2)
        excess = (below - share * below[-1]) / noise
        low = edges[excess < -Z].max(initial=0)
        return float(low), float(edges[(excess > Z) & (edges > low)].min(initial=UNITS))


def usual(low: float, middle: float, high: float) -> tuple[float, float]:
    """A centre and a spread from the 10th, 50th and 90th percentiles. For normal values they are
    the mean and the standard deviation."""
    return 0.3 * (low + high) + 0.4 * middle, (high - low) / (2 * math.sqrt(1.6424))
