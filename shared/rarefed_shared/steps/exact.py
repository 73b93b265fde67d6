"""The kinds of result that a step's work gives. They are exact, and so must stay at the site.

A node's gate has one rule for each kind, which says what of it may leave.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rarefed_shared.arrays import Doubles, Fixed, Indices
from rarefed_shared.steps.context import Attempt
from rarefed_shared.steps.groups import GroupKey, ScoredRows
from rarefed_shared.sums import Term


@dataclass(frozen=True)
class Terms:
    """For the sum, as they are. No count of a few patients follows from them."""

    parts: Mapping[str, Term]


@dataclass(frozen=True)
class Shares:
    """For the sum, as they are or not at all: by the table of counts that follows from them."""

    by_table: Mapping[str, Mapping[str, Term]]


@dataclass(frozen=True)
class Signs:
    """Whole numbers, of whose total the sum is to learn only whether it is negative."""

    part: str
    values: Fixed

    @classmethod
    def at_least(cls, part: str, counts: Indices, limits: Indices | int, attempt: Attempt) -> Signs:
        """Each site takes off its share of the limits."""
        return cls(part, np.asarray(counts * len(attempt.members) - limits, np.int64))


@dataclass(frozen=True)
class Standings:
    """Tables of counts of patients. The sum is to learn which of them the site may publish."""

    part: str
    tables: Sequence[Indices]
    by_class: Sequence[Indices]  # the counts by class that each of them adds up to


@dataclass(frozen=True)
class OwnMinCell:
    part: str


@dataclass(frozen=True)
class PoolCounts:
    """Tables by name. The sum is to learn only whether their pool's total has a small cell."""

    tables: Mapping[str, Indices]


@dataclass(frozen=True)
class PoolHistory:
    """The columns whose values a pool is to add up by class, by its table. The sum is to learn
    whether the site has added them up in nearly the same pool before."""

    columns: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Exclusions:
    """The rows that the study left out."""


@dataclass(frozen=True)
class ColumnsByClass:
    """Every feature. With a target, each has a table that says who may add it up exactly."""

    tables: Mapping[str, str]


@dataclass(frozen=True)
class Sides:
    """The sum is to learn only on which side of each point a quartile lies."""

    tables: Mapping[str, str]
    groups: Sequence[tuple[str, int | None]]  # a number, in one class or in all rows
    points: Doubles  # (groups × 3 × points)


@dataclass(frozen=True)
class Figure:
    """For the report, as it is. `reveals` are counts of patients that follow from it."""

    value: object
    reveals: Indices | None = None


@dataclass(frozen=True)
class ColumnMoments:
    """The features of all rows."""


@dataclass(frozen=True)
class ColumnWarnings:
    """The features, against each number's `usual` size in the federation."""

    usual: Mapping[str, float]


@dataclass(frozen=True)
class TrainingRisks:
    scored: ScoredRows


@dataclass(frozen=True)
class TestRisks:
    groups: Mapping[GroupKey, ScoredRows]
    tables: Mapping[str, Indices]


Exact = (
    Terms
    | Shares
    | Signs
    | Standings
    | OwnMinCell
    | PoolCounts
    | PoolHistory
    | Exclusions
    | ColumnsByClass
    | Sides
    | Figure
    | ColumnMoments
    | ColumnWarnings
    | TrainingRisks
    | TestRisks
)
