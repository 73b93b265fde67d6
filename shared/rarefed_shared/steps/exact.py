"""The kinds of result that a step's work gives. They are exact, and so must stay at the site.

A node's gate has one rule for each kind, which says what of it may leave.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from rarefed_shared.arrays import Doubles, Indices
from rarefed_shared.model.inputs import Values
from rarefed_shared.outcomes.outcome import Derivatives, Summary
from rarefed_shared.sums import Term


@dataclass(frozen=True)
class Terms:
    """For the sum, as they are. `reveals` are counts of patients that follow from them."""

    parts: Mapping[str, Term]
    reveals: Indices | None = None


@dataclass(frozen=True)
class Figure:
    """For the report, as it is. `reveals` are counts of patients that follow from it."""

    value: object
    reveals: Indices | None = None


@dataclass(frozen=True)
class ColumnMoments:
    """The features of these rows."""

    rows: Indices


@dataclass(frozen=True)
class ColumnWarnings:
    """The features of these rows, against each number's `usual` size in the federation."""

    rows: Indices
    usual: Mapping[str, float]


@dataclass(frozen=True)
class Residuals:
    """Of a sample, which stands for `scale` times as many rows."""

    derivatives: Derivatives
    scale: float


@dataclass(frozen=True)
class RiskHistogram:
    """Of a sample (reported risks × rows), which stands for `rows`."""

    risks: Doubles
    rows: int


@dataclass(frozen=True)
class TrainingRisks:
    summary: Summary


@dataclass(frozen=True)
class TestRisks:
    """`groups` are those that add up over sites, in their order. There are none at a new site."""

    whole: Mapping[str, Summary]  # by key of Performance
    subgroups: Mapping[str, tuple[tuple[str, ...], Values]]  # a feature's levels, and its rows'
    groups: list[tuple[str, ...]]


Exact = (
    Terms
    | Figure
    | ColumnMoments
    | ColumnWarnings
    | Residuals
    | RiskHistogram
    | TrainingRisks
    | TestRisks
)
