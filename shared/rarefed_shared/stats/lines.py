"""The calibration intercept and slope: two logistic regressions of the outcome on the log-odds.

Each is fitted by Newton's method, from terms that add up over sites. A point is (intercept,) with
the slope held at 1, or (intercept, slope). Every node must take the same steps, so `newton_step`
uses only arithmetic that all processors round alike.
"""

import math
from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles, Mask
from rarefed_shared.stats.log_odds import log_odds, sigmoid

Point = tuple[float, ...]

_MOST_STEPS = 40
_EXACT = 1e-7
_LONGEST_MOVE = 1.5  # the root mean square change in log-odds; a quadratic is no guide further out


class Line(NamedTuple):
    point: Point
    moved: float  # in the last step. What error is left is about its square
    se: float  # of the last coefficient


def terms(scores: Doubles, event: Mask, point: Point, weights: Doubles | None = None) -> Doubles:
    """(size × 2 size + 1): the information H at the point θ, beside it Hθ plus the gradient, and
    then the gradient's variance, which is H unless the rows have weights.

    In this form, sites that stand at different points can still add up their terms.
    """
    design = np.stack([np.ones_like(scores), scores][: len(point)])
    risks = sigmoid(point[0] + (point[1] if point[1:] else 1) * scores)
    weighted = design if weights is None else design * weights
    information = variance = weighted * (risks * (1 - risks)) @ design.T
    if weights is not None:
        variance = weighted * (event - risks) ** 2 @ weighted.T
    return np.column_stack(
        [information, information @ point + weighted @ (event - risks), variance]
    )


def shape(size: int) -> tuple[int, int]:
    return size, 2 * size + 1


def newton_step(total: Doubles, before: Point | None) -> Line | None:
    """None if the risks are constant, or have separated the classes."""
    if len(total) == 1:
        ((h00, r0, v00),), h01, h11, r1 = total.tolist(), 0.0, 1.0, 0.0
        last = v00
    else:
        (h00, h01, r0, v00, v01), (_, h11, r1, _, v11) = total.tolist()
        last = h01 * h01 * v00 - 2 * h01 * h00 * v01 + h00 * h00 * v11
    determinant = h00 * h11 - h01 * h01
    if not determinant > max(1e-9, 1e-10 * h00 * h11):
        return None
    point = ((h11 * r0 - h01 * r1) / determinant, (h00 * r1 - h01 * r0) / determinant)
    se = math.sqrt(max(last, 0)) / determinant
    if before is None:
        return Line(point[: len(total)], math.inf, se)
    a, b = point[0] - before[0], point[1] - before[1] if before[1:] else 0.0
    length = math.sqrt(max(a * a + (2 * a * b * h01 + b * b * h11) / h00, 0))
    share = _LONGEST_MOVE / max(length, _LONGEST_MOVE)
    reached = tuple(old + share * move for old, move in zip(before, (a, b), strict=False))
    return Line(reached, max(abs(a), abs(b)), se)


def flat_start(scores: Doubles, event: Mask, size: int) -> Point:
    """Where the risks are about the share of events. It is finite for any rows."""
    observed = (event.sum() + 0.5) / (len(event) + 1)
    seen, expected = log_odds(np.array([observed, sigmoid(scores).mean()])).tolist()
    return (seen - expected,) if size == 1 else (seen, 0.0)


def fit(scores: Doubles, event: Mask, size: int, weights: Doubles | None = None) -> Line | None:
    """On one site's rows. None if there is no finite fit."""
    point = flat_start(scores, event, size)
    for _ in range(_MOST_STEPS if 0 < event.sum() < len(event) else 0):
        fitted = newton_step(terms(scores, event, point, weights), point)
        if fitted is None or fitted.moved < _EXACT:
            return fitted
        point = fitted.point
    return None
