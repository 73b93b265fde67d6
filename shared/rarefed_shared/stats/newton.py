"""Newton's method for a concave function."""

from collections.abc import Callable

import numpy as np

from rarefed_shared.arrays import Doubles

_LONGEST_MOVE = 2.0  # in log-odds; a quadratic is no guide further out
_MOST_MOVES = 60

# From a point (parameters,) to the gradient and the negative Hessian there.
Derivatives = Callable[[Doubles], tuple[Doubles, Doubles]]


def _shortened(whole: Doubles) -> Doubles:
    return np.asarray(whole * min(1, _LONGEST_MOVE / max(np.abs(whole).max(), 1e-12)), np.float64)


def portable_move(gradient: Doubles, curvature: Doubles) -> Doubles:
    """One step, with the same bits on every processor, which LAPACK does not give. The federation's
    calibration takes one for each sum, and every node must agree on when it stops."""
    system = np.column_stack([curvature, gradient])
    for place in range(len(system)):  # Gauss–Jordan; a positive definite matrix needs no pivots
        row = system[place] / system[place, place]
        system -= np.multiply.outer(system[:, place], row)
        system[place] = row
    return _shortened(system[:, -1])


def with_prior(
    gradient: Doubles, curvature: Doubles, away: Doubles, precision: float
) -> tuple[Doubles, Doubles]:
    """Adds a normal prior, from whose centre the point stands `away`."""
    return gradient - precision * away, curvature + precision * np.eye(len(away))


def maximise(derivatives: Derivatives, start: Doubles, within: float) -> Doubles:
    """Until a step is shorter than `within`. Steps are halved each time that one overshoots, as
    happens on separable rows."""
    point, reach, previous = start.copy(), 1.0, np.zeros_like(start)
    for _ in range(_MOST_MOVES):
        gradient, curvature = derivatives(point)
        step = _shortened(np.asarray(np.linalg.solve(curvature, gradient), np.float64))
        if step @ previous < -0.5 * (previous @ previous):
            reach /= 2
        point += reach * step
        previous = step
        if np.abs(step).max() < within:
            break
    return point
