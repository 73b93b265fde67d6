"""How well risks rank one site's rows, and the mean of that over sites."""

from typing import Literal, NamedTuple, Self

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Mask

# The variance of a placement that chance alone gives. It stands for that of a class with one row.
_CHANCE_VARIANCE = 1 / 12
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def _below(values: Doubles, points: Doubles, weights: Doubles | None, ties: float = 0.5) -> Doubles:
    """The weight of the values below each point, and this share of that of the equal ones."""
    if weights is None:
        ranked, sums = np.sort(values), np.arange(len(values) + 1.0)
    else:
        order = np.argsort(values)
        ranked, sums = values[order], np.append(0, np.cumsum(weights[order]))
    rising, below = np.argsort(points), np.empty(len(points))  # a search in order stays in cache
    in_order = points[rising]
    under, up_to = (sums[np.searchsorted(ranked, in_order, side)] for side in _SIDES)
    below[rising] = under + ties * (up_to - under)
    return below


class Ranking(NamedTuple):
    auroc: float
    influence: Doubles  # (rows,): DeLong's variance is the sum of their squares
    unseen: float  # the variance that these rows are too few to show
    precision: float
    precision_variance: float

    @classmethod
    def of(
        cls, risks: Doubles, event: Mask, folds: Indices, weights: Doubles | None = None
    ) -> Self | None:
        """One class against the rest. Ties count half. None if no two rows can be compared.

        The AUROC compares only rows of one fold. The more events a fold holds, the fewer its model
        was calibrated on, so across folds a model of pure noise would seem worse than chance.
        """
        own = np.ones(len(risks)) if weights is None else weights

        def below(rows: Indices, points: Doubles, sign: int, ties: float = 0.5) -> Doubles:
            return _below(
                sign * risks[rows], sign * points, None if weights is None else own[rows], ties
            )

        wins, rivals = np.zeros((2, len(risks)))  # a row's pairs in the right order, and in all
        for fold in range(folds.max(initial=0) + 1):
            events, others = (np.flatnonzero((folds == fold) & one) for one in (event, ~event))
            wins[events], rivals[events] = below(others, risks[events], 1), own[others].sum()
            wins[others], rivals[others] = below(events, risks[others], -1), own[events].sum()
        events = np.flatnonzero(event)
        if not (pairs := float(own[events] @ rivals[events])):
            return None
        area, m = float(own[events] @ wins[events]) / pairs, len(events)
        sizes = np.array([np.count_nonzero(own) - m, m])
        unbiased = np.sqrt(sizes / np.maximum(sizes - 1, 1)) / pairs
        influence = own * (wins - area * rivals) * np.where(event, unbiased[1], unbiased[0])
        hits, flagged = (
            below(rows, risks[events], -1, 1) for rows in (events, np.arange(len(own)))
        )
        precision = float(np.average(hits / flagged, weights=own[events]))
        unseen = _CHANCE_VARIANCE * int(np.count_nonzero(sizes == 1))
        # The variance of the precision is that of Boyd, Eng and Page (2013).
        return cls(area, influence, unseen, precision, precision * (1 - precision) / m)

    @classmethod
    def mean(cls, classes: list[Self]) -> Self:
        """Of each class against the rest."""
        area, influence, unseen, precision, variance = (
            np.mean(values, axis=0) for values in zip(*classes, strict=True)
        )
        count = len(classes)
        return cls(float(area), influence, unseen / count, float(precision), variance / count)

    def terms(self, concordance: tuple[float, float]) -> Doubles:
        """Weighted by rows, so that they add up over sites. Harrell's C comes with its variance."""
        rows, variance = len(self.influence), float(self.influence @ self.influence) + self.unseen
        figures = [1, self.auroc, rows * variance, self.precision, rows * self.precision_variance]
        figures += [concordance[0], rows * concordance[1]]
        return np.array([rows * one for one in figures], np.float64)

    def gain_terms(self, other: Self) -> Doubles:
        """The same for the AUROC less that of other risks on the same rows."""
        rows, paired = len(self.influence), self.influence - other.influence
        variance = paired @ paired + self.unseen + other.unseen
        return np.array([rows, rows * (self.auroc - other.auroc), rows**2 * variance], np.float64)


RANKING_TERMS, GAIN_TERMS = 7, 3


def weighted_means(terms: Doubles) -> list[tuple[float, float]]:
    """Each figure and its variance, from a sum of either kind of terms."""
    rows = float(terms[0])
    return [(value / rows, variance / rows**2) for value, variance in terms[1:].reshape(-1, 2)]
