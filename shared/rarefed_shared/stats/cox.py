"""One site's part of Cox's partial likelihood, with Efron's ties. The site is a stratum."""

import numpy as np

from rarefed_shared.arrays import Doubles, Mask
from rarefed_shared.stats.likelihood import Fits, Problem


class _RiskSets:
    """Rows are in order of time. Each event has a set, from which the events at its own time are
    partly removed."""

    def __init__(self, times: Doubles, is_event: Mask, hazards: Doubles) -> None:
        self._events, self._hazards = np.flatnonzero(is_event), hazards[:, None]
        of_events = times[self._events]
        self._first_row = np.searchsorted(times, of_events)
        self._ties = [np.searchsorted(of_events, of_events, side) for side in ("left", "right")]
        self._reached = np.searchsorted(of_events, times, "right")
        first, end = self._ties
        self._removed = ((np.arange(len(first)) - first) / (end - first))[:, None]
        self.totals = self._sums(np.ones((len(times), 1)))

    def _of_ties(self, values: Doubles) -> Doubles:
        starts, place = np.unique(self._ties[0], return_inverse=True)
        return np.add.reduceat(values, starts)[place]

    def _sums(self, values: Doubles) -> Doubles:
        weighted = values * self._hazards
        later = np.cumsum(weighted[::-1], axis=0)[::-1][self._first_row]
        return later - self._removed * self._of_ties(weighted[self._events])

    def means(self, values: Doubles) -> Doubles:
        """From (rows × n) to each set's weighted mean, (events × n)."""
        return self._sums(values) / self.totals

    def shares(self, values: Doubles) -> Doubles:
        """From (events × n) to (rows × n): each row's share of them, over its sets."""
        scaled = values / self.totals
        gathered = np.vstack([0 * scaled[:1], np.cumsum(scaled, axis=0)])[self._reached]
        gathered[self._events] -= self._of_ties(scaled * self._removed)
        return gathered * self._hazards


def _firth(design: Doubles, sets: _RiskSets, expected: Doubles, covariance: Doubles) -> Doubles:
    """The gradient of half the logarithm of the information's determinant."""
    leverages, means = (design @ covariance * design).sum(axis=1), sets.means(design)
    pulled = means @ covariance
    of_rows = expected * leverages - 2 * (design * sets.shares(pulled)).sum(axis=1)
    of_events = 2 * (means * pulled).sum(axis=1) - sets.means(leverages[:, None])[:, 0]
    return np.asarray((of_rows @ design + of_events @ means) / 2)


def fits(times: Doubles, is_event: Mask, problem: Problem) -> Fits:
    losses, gradients = np.zeros(len(problem.points)), np.zeros(problem.points.shape)
    curvature = np.zeros((problem.design.shape[1],) * 2) if problem.with_curvature else None
    order = np.argsort(times, kind="stable")
    for model, (point,) in enumerate(problem.points):
        rows = order[problem.weights[model, order] > 0]
        if not (events := is_event[rows]).any():
            continue
        design = problem.design[rows] - problem.design[rows].mean(axis=0)
        scores = np.maximum((scores := design @ point) - scores.max(), -500)
        sets = _RiskSets(times[rows], events, np.exp(scores))
        expected = sets.shares(np.ones_like(sets.totals))[:, 0]
        losses[model] = np.log(sets.totals).sum() - scores[events].sum()
        gradients[model, 0] += (events - expected) @ design
        if problem.covariance is not None and not model:
            shares = problem.weights.mean(axis=1)[:, None]
            gradients[:, 0] += shares * _firth(design, sets, expected, problem.covariance)
        if problem.with_curvature and not model:
            means = sets.means(design)
            curvature = (design.T * expected) @ design - means.T @ means
    return Fits(losses, gradients, curvature)
