"""One site's part of a multinomial log-likelihood, for several models at once.

The first class is the reference, so a model has an equation for each of the others.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefed_shared.arrays import Doubles, Indices

Matrix = NDArray[np.floating[Any]]

_MOST_MOVES, _LONGEST_MOVE = 40, 2.0  # of a site's own intercepts
_TINY = 1e-9  # keeps finite the intercept of a class that the site lacks


class Problem(NamedTuple):
    design: Matrix  # (rows × terms). Its type is that of the arithmetic
    weights: Doubles  # (models × rows), and 0 where a row is not the model's
    points: Doubles  # (models × equations × terms)
    own_intercepts: bool  # whether the site fits them, and takes them out of the derivatives
    with_curvature: bool = False  # of the first model
    covariance: Doubles | None = None  # at the first point. Each gradient then has its share of
    # Firth's correction there


class Fits(NamedTuple):
    """All add up over sites."""

    losses: Doubles  # (models,): the negative log-likelihood
    gradients: Doubles  # like the points
    curvature: Doubles | None  # the negative Hessian, with each equation's terms together
    variances: Doubles | None = None  # (models × equations × equations), of the outcomes


def _risks(odds: Matrix, intercepts: Doubles) -> tuple[Matrix, Matrix]:
    """(models × equations × rows), and what they were divided by."""
    scaled = odds * np.exp(intercepts).astype(odds.dtype)[:, :, None]
    totals = 1 + scaled.sum(axis=1, keepdims=True)
    scaled /= totals
    return scaled, totals[:, 0]


def _variances(risks: Matrix, weights: Matrix) -> tuple[Doubles, Doubles]:
    """And the expected rows of each class."""
    weighted = risks * weights[:, None]
    expected = weighted.sum(axis=2, dtype=np.float64)
    products = weighted @ risks.transpose(0, 2, 1)
    return expected[:, :, None] * np.eye(risks.shape[1]) - products, expected


def _curvature(design: Matrix, risks: Matrix, weights: Matrix) -> Doubles:
    """(equations × terms × equations × terms), for one model."""
    count, terms = len(risks), design.shape[1]
    blocks = np.empty((count, terms, count, terms))
    for a in range(count):
        for b in range(a + 1):
            scaled = design * np.sqrt(np.abs(weights * risks[a] * ((a == b) - risks[b])))[:, None]
            blocks[a, :, b] = blocks[b, :, a] = scaled.T @ scaled * (1 if a == b else -1)
    return blocks


def _with_ones(design: Matrix) -> Matrix:
    return np.column_stack([np.ones(len(design)), design])


def _eliminated(blocks: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """Where each equation's first term is an intercept: the curvature of the others, the inverse
    of that of the intercepts, and how far the best intercepts fall as each other term rises."""
    count = len(blocks)
    inverse = np.linalg.inv(blocks[:, 0, :, 0] + _TINY * np.eye(count))
    shared = blocks[:, 0, :, 1:].reshape(count, -1)
    others = blocks[:, 1:, :, 1:].reshape(shared.shape[1], -1)
    return others - shared.T @ inverse @ shared, inverse.astype(float), inverse @ shared


def _firth(problem: Problem, risks: Matrix, weights: Matrix) -> Doubles:
    """What Jeffreys's prior adds to each residual of one model: (equations × rows)."""
    design, covariance, count = problem.design, problem.covariance, len(risks)
    assert covariance is not None
    terms = design.shape[1]
    blocks = covariance.reshape(count, terms, count, terms)
    if problem.own_intercepts:
        design, inner = _with_ones(design), blocks
        _, inverse, falls = _eliminated(_curvature(design, risks, weights))
        blocks = np.empty((count, terms + 1, count, terms + 1))
        blocks[:, 1:, :, 1:], blocks[:, 0, :, 0] = inner, inverse + falls @ covariance @ falls.T
        blocks[:, 0, :, 1:] = -(falls @ covariance).reshape(count, count, terms)
        blocks[:, 1:, :, 0] = blocks[:, 0, :, 1:].transpose(1, 2, 0)
    places = range(count)
    spread = np.array(
        [[(design @ blocks[a, :, b] * design).sum(axis=1) for b in places] for a in places]
    )
    pulls = np.einsum("aan->an", spread) - 2 * np.einsum("abn,bn->an", spread, risks)
    return np.asarray(weights * risks * (pulls - (risks * pulls).sum(axis=0)) / 2)


def fits(truth: Indices, problem: Problem) -> Fits:
    design, points = problem.design, problem.points
    (models, count, terms), weights = points.shape, problem.weights.astype(design.dtype)
    scores = (points.reshape(-1, terms).astype(design.dtype) @ design.T).reshape(models, count, -1)
    most = 50 if design.dtype == np.float32 else 300  # so that odds stay finite
    odds, seen = (
        np.exp(scores.clip(-most, most, out=scores)),
        truth == np.arange(1, count + 1)[:, None],
    )
    observed = problem.weights @ (truth == np.arange(count + 1)[:, None]).T.astype(float)

    def corrections(risks: Matrix) -> Doubles:
        if problem.covariance is None:
            return np.zeros((models, count, 1))
        return _firth(problem, risks[0], weights[0]) * weights[:, None]

    intercepts = np.zeros((models, count))
    if problem.own_intercepts:
        least = _TINY if problem.covariance is None else 0.5
        intercepts = np.log((observed[:, 1:] + least) / (observed[:, :1] + least))
        intercepts -= (scores * weights[:, None]).sum(axis=2) / (
            observed.sum(axis=1)[:, None] + _TINY
        )
    within = 0.02 if design.dtype == np.float32 else 1e-5  # a last move leaves about its square
    longest = max(_LONGEST_MOVE, float(np.abs(scores).max()) / 4)
    for turn in range(_MOST_MOVES * problem.own_intercepts):
        risks = _risks(odds, intercepts)[0]
        variances, expected = _variances(risks, weights)
        gradient = observed[:, 1:] - expected + corrections(risks).sum(axis=2)
        move = np.linalg.solve(variances + 1e-6 * np.eye(count), gradient[:, :, None])[:, :, 0]
        reach = longest * 0.9**turn  # they shrink, and so cannot cycle
        intercepts += move.clip(-reach, reach) * (1 if problem.covariance is None else 0.7)
        if np.abs(move).max() < within or np.abs(gradient).max() < 1e-7:
            break
    risks, totals = _risks(odds, intercepts)
    residuals = (seen - risks) * weights[:, None]
    if problem.covariance is not None:
        residuals += corrections(risks)
    of_rows = np.log(totals) - (scores * seen).sum(axis=1)
    losses = (of_rows * weights).sum(axis=1, dtype=float) - (intercepts * observed[:, 1:]).sum(
        axis=1
    )
    gradients = (residuals.reshape(models * count, -1) @ design).reshape(points.shape)
    curvature = None
    if problem.with_curvature and problem.own_intercepts:
        curvature = _eliminated(_curvature(_with_ones(design), risks[0], weights[0]))[0]
    elif problem.with_curvature:
        curvature = _curvature(design, risks[0], weights[0]).reshape(count * terms, -1)
    return Fits(losses, gradients.astype(float), curvature, _variances(risks, weights)[0])
