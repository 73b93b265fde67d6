"""How well risks rank one site's rows, and the mean of that over sites."""

from typing import NamedTuple, Self

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Mask

# The variance of a placement that chance alone gives. It stands for that of a class with one row.
_CHANCE_VARIANCE = 1 / 12


def _below(values: Doubles, points: Doubles) -> Doubles:
    """How many of the values are below each point. An equal one counts half."""
    ranked = np.sort(values)
    return (np.searchsorted(ranked, points, "left") + np.searchsorted(ranked, points, "right")) / 2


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
        wins, rivals = np.zeros((2, len(risks)))  # a row's pairs in the right order, and in all
        for fold in range(folds.max(initial=0) + 1):
            events, others = (np.flatnonzero((folds == fold) & one) for one in (event, ~event))
            wins[events], rivals[events] = _below(risks[others], risks[events]), len(others)
            wins[others], rivals[others] = _below(-risks[events], -risks[others]), len(events)
        if not (pairs := float(rivals[event].sum())):
            return None
        area, m = float(wins[event].sum()) / pairs, int(event.sum())
        sizes = np.array([len(risks) - m, m])
        unbiased = np.sqrt(sizes / np.maximum(sizes - 1, 1)) / pairs
        influence = (wins - area * rivals) * np.where(event, unbiased[1], unbiased[0])
        cuts = np.sort(risks[event])
        hits, flagged = (len(one) - np.searchsorted(one, cuts) for one in (cuts, np.sort(risks)))
        precision = float((hits / flagged).mean())
        unseen = _CHANCE_VARIANCE * int(np.count_nonzero(sizes == 1))
        # The variance of the precision is that of Boyd, Eng and Page (2013).
        return cls(area, influence, unseen, precision, precision * (1 - precision) / m)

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
