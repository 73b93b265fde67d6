"""Choosing among candidates by their loss on held-out folds.

The loss is taken after recalibration, since that is how the model will be used: each site fits
its own intercepts at every slope of a fixed grid, and the sum over sites picks the slope. Every
node must reach the same winner, so this uses only arithmetic that all processors round alike.
"""

from collections.abc import Sequence

import numpy as np

from rarefed_shared.arrays import Doubles
from rarefed_shared.results import Trial
from rarefed_shared.steps.context import Standing
from rarefed_shared.training import Settings

SLOPES = np.sqrt(np.ldexp(1.0, np.arange(-6, 7)))  # half-octaves from 1/8 to 8

# A candidate stays in the running if this many times its latest gain would make it the best.
_HOPE = 4

# A model that scores its own patients higher shows who they were. Beyond this many standard
# deviations, each further one is charged as this much loss.
_HARMLESS_MEMORY, _MEMORY_CHARGE = 0.45, 0.3

# Memory grows with training. So a candidate goes at once if its charge for that exceeds the best's
# by this share of the best's loss. On fewer rows, such a candidate can still win.
_HOPELESS_MEMORY, _ROWS_TO_TELL = 0.1, 2000


def trial(
    candidate: int, settings: Settings, rounds: int, rows: int, summed: Doubles, memory: float
) -> Trial:
    """The best point of a loss curve over SLOPES, by the parabola through its three lowest."""
    losses = summed / rows
    best = int(losses.argmin())
    loss, slope = losses[best], SLOPES[best]
    if 0 < best < len(SLOPES) - 1:
        (x0, x1, x2), (y0, y1, y2) = SLOPES[best - 1 : best + 2], losses[best - 1 : best + 2]
        left, right = (y1 - y0) / (x1 - x0), (y2 - y1) / (x2 - x1)
        if (bend := (right - left) / (x2 - x0)) > 1e-12:
            slope = (x0 + x1 - left / bend) / 2
            loss = y0 + (slope - x0) * (left + bend * (slope - x1))
    return Trial(
        candidate=candidate,
        hidden=settings.hidden,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        sparsity=settings.sparsity,
        rounds=rounds,
        loss=float(loss),
        slope=float(slope),
        rows=rows,
        memory=float(memory) / rows,
    )


def _for_memory(one: Trial) -> float:
    return _MEMORY_CHARGE * max((one.memory or 0) - _HARMLESS_MEMORY, 0)


def charged(one: Trial) -> float:
    """Its loss, with hidden layers charged for the luck that more tries bring, and for memory."""
    return one.loss + len(one.hidden) / (one.rows or 1) + _for_memory(one)


def standing(before: Standing, judged: Sequence[Trial]) -> Standing:
    """`judged` are the earlier best, if there was one, and then the candidates in the running.

    All were validated on the same rows. A candidate's gain is measured against the earlier best,
    so it does not matter whether those are the rows of the last checkpoint.
    """
    best, behind = min(judged, key=charged), dict[int, float | None]()
    for one in judged[bool(before.best) :]:
        gap, was = charged(one) - charged(best), before.behind[one.candidate]
        if was is None:
            excess = _for_memory(one) - _for_memory(best)
            has_hope = (one.rows or 0) < _ROWS_TO_TELL or excess <= _HOPELESS_MEMORY * best.loss
        else:
            has_hope = _HOPE * (was - (charged(one) - charged(judged[0]))) > gap
        if has_hope:
            behind[one.candidate] = gap
    return Standing(behind=behind, best=best)
