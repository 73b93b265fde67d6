"""Quartiles on grids of round numbers, found by asking only on which side of a point each lies.

A grid is no finer than would hold `min_cell` patients between two points, so a quartile is not a
patient's own value unless many share it. All nodes must reach the same grids, so this uses only
arithmetic that every processor rounds alike.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from rarefed_shared.arrays import Doubles, Mask
from rarefed_shared.results import Quartiles
from rarefed_shared.stats.moments import Moments

POINTS = 64
_FINEST = 200  # steps across the interquartile range


def _round_up(size: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    exponent = f"{size:e}".partition("e")[2]
    return next(step for n in (1, 2, 5, 10) if (step := float(f"{n}e{exponent}")) >= size)


class Grid(NamedTuple):
    rows: int
    step: float
    firsts: tuple[int, ...]  # for each quartile, the lowest multiple of the step that it may be

    @classmethod
    def first(cls, moments: Moments, min_cell: int) -> Self | None:
        """By Cantelli's inequality, every quartile is within √3 deviations of the mean."""
        rows, mean, variance = moments
        if rows < 2 * min_cell or variance <= (1e-9 * mean) * (1e-9 * mean):
            return None
        step = _round_up(math.sqrt(variance) * max(1 / 16, 2.7 * min_cell / rows))
        return cls(rows, step, (round(mean / step) - POINTS // 2,) * 3)

    @property
    def points(self) -> Doubles:
        """(3 × POINTS), each halfway between two multiples."""
        return np.asarray((np.add.outer(self.firsts, np.arange(POINTS)) + 0.5) * self.step)

    def quartiles(self, is_beyond: Mask) -> Quartiles:
        """From whether each quartile is above each of its `points`."""
        multiples = (np.array(self.firsts) + is_beyond.sum(axis=1)).tolist()
        lower, median, upper = (float(f"{one * self.step:.15g}") for one in multiples)
        return Quartiles(lower=lower, median=median, upper=upper, step=self.step)

    def finer(self, found: Quartiles, min_cell: int) -> Self | None:
        spread = max(found.upper - found.lower + self.step, abs(found.median) / 100)
        least = spread * max(2 * min_cell / self.rows, 1 / _FINEST)
        if (step := _round_up(max(self.step / 51, least))) >= self.step:
            return None
        centres = (found.lower, found.median, found.upper)
        return type(self)(self.rows, step, tuple(round(c / step) - POINTS // 2 for c in centres))
