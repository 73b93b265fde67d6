"""The paper's method: Balanced-MixUp at each site, under federated averaging.

Each row of a batch mixes a patient drawn as in any epoch with one drawn from a class that is itself
drawn uniformly. Rare classes are then seen often, and never as the same point twice:

    x = λ x_instance + (1 − λ) x_balanced,  y likewise,  λ ~ Beta(α, 1)      equation (1)

After each round the sites' models are averaged by their numbers of rows:

    w = Σ n_k w_k / Σ n_k                                                    equation (2)

`balanced_mixup` draws, `mixed` is equation (1) and `federated_average` is equation (2). The
settings of section 4.1 are the recipes named `paper-*`.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from rarefed_shared.arrays import Doubles, Floats, Indices
from rarefed_shared.sums import Term, Total


class Pool:
    """The `rows` that a model trains on. `classes` has an entry for each of the site's rows."""

    def __init__(self, rows: Indices, classes: Indices, class_count: int) -> None:
        self.rows, self.classes = rows, classes
        self.counts = np.bincount(classes[rows], minlength=class_count)

    @cached_property
    def _by_class(self) -> Indices:
        return self.rows[np.argsort(self.classes[self.rows].astype(np.int16), kind="stable")]

    def balanced(self, count: int, random: Generator) -> Indices:
        """Class-based sampling: rows whose class is uniform over those that the site has."""
        present = np.flatnonzero(self.counts)
        classes = present[random.integers(len(present), size=count)]
        within = (random.random(count) * self.counts[classes]).astype(np.intp)
        return self._by_class[(np.cumsum(self.counts) - self.counts)[classes] + within]


class Mix(NamedTuple):
    """Pairs of rows and how to mix them. Every field is (draws,)."""

    first: Indices
    second: Indices | None = None
    share: Floats | None = None  # λ
    first_weight: Floats | None = None  # of the label: λ, unless a method says otherwise
    second_weight: Floats | None = None

    @classmethod
    def of(cls, first: Indices, second: Indices, share: Floats) -> Mix:
        return cls(first, second, share, share, 1 - share)

    def part(self, draws: slice) -> Mix:
        fields: Iterable[Any] = self
        return Mix._make(None if field is None else field[draws] for field in fields)


def balanced_mixup(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    """`places` in the pool come from an epoch's shuffle: the paper's instance-based sampling."""
    balanced = pool.balanced(len(places), random)
    share = random.random(len(places), np.float32) ** np.float32(1 / alpha)  # P(λ < t) is t**α
    share = np.where(share < 1e-7, np.float32(0), share)  # tiny shares would make denormals
    return Mix.of(pool.rows[places], balanced, share)


def mixed(inputs: Floats, mix: Mix) -> Floats:
    """Equation (1) for x. Takes the site's (rows × inputs), and gives (draws × inputs)."""
    x = inputs.take(mix.first, axis=0)
    if mix.second is not None and mix.share is not None:
        other = inputs.take(mix.second, axis=0)
        x -= other
        x *= mix.share[:, None]
        x += other
    return x


def mixed_labels(pool: Pool, mix: Mix) -> Floats:
    """Equation (1) for y: (draws × classes)."""
    y = np.zeros(len(mix.first) * len(pool.counts), np.float32)
    cells = np.arange(0, len(y), len(pool.counts))
    y[cells + pool.classes[mix.first]] = 1 if mix.first_weight is None else mix.first_weight
    if mix.second is not None:
        y[cells + pool.classes[mix.second]] += mix.second_weight
    return y.reshape(len(mix.first), -1)


def site_terms(model: str, weights: Floats, rows: int) -> dict[str, Term]:
    """One site's n_k w_k and n_k."""
    return {model: Term(weights, rows), rows_part(model): Term(np.array([rows]))}


def federated_average(model: str, total: Total) -> Doubles | None:
    """Equation (2), from the sum of `site_terms`. None if no site trained the model."""
    rows = int(total.counts(rows_part(model))[0])
    return total.reals(model, rows) if rows else None


def rows_part(model: str) -> str:
    return f"{model}: rows"
