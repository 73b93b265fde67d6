"""One step of a penalised fit whose penalties come from the evidence, by MacKay's update.

Terms are in groups: an input's line, or its bends. Each group has a prior variance of its own,
which leans on the one that all groups of its kind share. So a strong effect is hardly shrunk, and
noise is. The Hessian is taken as the outcomes' variance times the products of the terms, and
limited-memory BFGS mends that with the earlier steps.
"""

from typing import NamedTuple

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Mask

_FIRST = np.array([0.05, 0.02])  # the prior variance of a line and of a bend, for scaled inputs
_FLOOR, _CEILING = 1e-4, 25.0
_SHARED = 3.0  # how many terms' worth the shared variance counts for, in a group's own
_PRIOR = 0.5  # and likewise the first, in the shared one
_LONGEST_MOVE = 1.5  # the root mean square change in log-odds


class Groups(NamedTuple):
    places: Indices  # each term's group
    is_bend: Mask  # by group

    def first_variances(self) -> Doubles:
        return np.asarray(_FIRST[self.is_bend.astype(int)], float)


def variances_after(
    groups: Groups, curvature: Doubles, point: Doubles, variances: Doubles, is_used: Mask
) -> Doubles:
    """`point` is (equations × terms), and `curvature` is over all of those."""
    of_terms = np.tile(groups.places, len(point))
    precisions = np.where(np.tile(is_used, len(point)), 1 / variances[of_terms], 1e9)
    determined = 1 - precisions * np.diag(np.linalg.inv(curvature + np.diag(precisions)))
    freedom, squares = (np.bincount(of_terms, one) for one in (determined, point.ravel() ** 2))
    kinds = groups.is_bend.astype(int)
    shared = (np.bincount(kinds, squares, 2) + _PRIOR * _FIRST) / (
        np.bincount(kinds, freedom, 2) + _PRIOR
    )
    return np.asarray((squares + _SHARED * shared[kinds]) / (freedom + _SHARED), float).clip(
        _FLOOR, _CEILING
    )


def move(
    curvature: Doubles, precisions: Doubles, gradient: Doubles, steps: Doubles, falls: Doubles
) -> Doubles:
    """`gradient` has the prior's part. The earlier `steps`, oldest first, come with the `falls`
    that they made in the likelihood's gradient alone."""
    pairs = [(s, y, float(s @ y)) for s, y in zip(steps, falls + precisions * steps, strict=True)]
    pairs, shares = [one for one in pairs if one[2] > 1e-8], []
    for step, fall, product in reversed(pairs):
        shares.append(step @ gradient / product)
        gradient = gradient - shares[-1] * fall
    direction = np.linalg.solve(curvature + np.diag(precisions), gradient)
    for (step, fall, product), share in zip(pairs, reversed(shares), strict=True):
        direction += step * (share - fall @ direction / product)
    return np.asarray(direction, float)


def shortened(move: Doubles, products: Doubles) -> Doubles:
    """`move` is (equations × terms), and the `products` of the terms are means over the rows."""
    length = float(np.sqrt(np.abs(move @ products * move).sum(axis=1).max()))
    return move / max(length / _LONGEST_MOVE, 1)
