"""How well risks rank one site's rows, and the mean of that over sites."""

import math
from typing import NamedTuple, Self

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Mask

# The variance of a placement that chance alone gives. It stands for that of a class with one row.
_CHANCE_VARIANCE = 1 / 12


class Ranking(NamedTuple):
    auroc: float
    influence: Doubles  # (rows,): DeLong's variance is the sum of their squares
    unseen: float  # the variance that these rows are too few to show
    precision: float
    precision_variance: float

    @classmethod
    def of(cls, risks: Doubles, event: Mask, folds: Indices) -> Self | None:
        """One class against the rest. Ties count half. None if no two rows can be compared.

        The AUROC compares only rows of one fold. The more events a fold holds, the fewer its model
        was calibrated on, so across folds a model of pure noise would seem worse than chance.
        """
        points, place = np.unique(risks, return_inverse=True)
        shape, cells = (folds.max(initial=0) + 1, len(points)), folds * len(points) + place
        events, others = (
            np.bincount(cells[one], minlength=math.prod(shape)).reshape(shape)
            for one in (event, ~event)
        )
        m, n = events.sum(axis=1), others.sum(axis=1)
        if not (pairs := int(m @ n)):
            return None
        beaten = np.cumsum(others, axis=1) - others / 2
        beating = m[:, None] - np.cumsum(events, axis=1) + events / 2
        wins = np.where(event, beaten.ravel()[cells], beating.ravel()[cells])
        area = float(wins[event].sum()) / pairs
        sizes = np.array([n.sum(), m.sum()])
        unbiased = np.sqrt(sizes / np.maximum(sizes - 1, 1))[event.astype(np.intp)]
        influence = (wins - area * np.where(event, n[folds], m[folds])) / pairs * unbiased
        hits, flagged = events.sum(axis=0)[::-1], (events + others).sum(axis=0)[::-1]
        precision = float(hits @ (np.cumsum(hits) / np.cumsum(flagged)) / sizes[1])
        unseen = _CHANCE_VARIANCE * int(np.count_nonzero(sizes == 1))
        # The variance of the precision is that of Boyd, Eng and Page (2013).
        return cls(area, influence, unseen, precision, precision * (1 - precision) / int(sizes[1]))

    @classmethod
    def mean(cls, classes: list[Self]) -> Self:
        """Of each class against the rest."""
        area, influence, unseen, precision, variance = (
            np.mean(values, axis=0) for values in zip(*classes, strict=True)
        )
        return cls(area, influence, unseen / len(classes), precision, variance / len(classes))

    def terms(self) -> Doubles:
        """Weighted by rows, so that they add up over sites."""
        rows, variance = len(self.influence), float(self.influence @ self.influence) + self.unseen
        figures = [1, self.auroc, rows * variance, self.precision, rows * self.precision_variance]
        return np.array([rows * one for one in figures], np.float64)

    def gain_terms(self, other: Self) -> Doubles:
        """The same for the AUROC less that of other risks on the same rows."""
        rows, paired = len(self.influence), self.influence - other.influence
        variance = paired @ paired + self.unseen + other.unseen
        return np.array([rows, rows * (self.auroc - other.auroc), rows**2 * variance], np.float64)


RANKING_TERMS, GAIN_TERMS = 5, 3


def weighted_means(terms: Doubles) -> list[tuple[float, float]]:
    """Each figure and its variance, from a sum of either kind of terms."""
    rows = float(terms[0])
    return [(value / rows, variance / rows**2) for value, variance in terms[1:].reshape(-1, 2)]
