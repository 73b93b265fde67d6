"""One class against the rest, as weighted points: a site's rows, or a histogram's bins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rarefed_shared.arrays import Doubles, Fixed
from rarefed_shared.stats.log_odds import BIN_LOG_ODDS, log_odds, scored_classes, sigmoid


@dataclass(frozen=True)
class Scored:
    log_odds: Doubles  # distinct and rising
    others: Doubles  # rows of the other classes at each point
    events: Doubles
    false_alarms: int  # rows labelled as this class, wrongly and rightly
    hits: int

    @classmethod
    def from_rows(
        cls, risks: Doubles, truth: NDArray[np.intp], labels: NDArray[np.intp]
    ) -> list[Self]:
        scored = []
        for k in scored_classes(len(risks)):
            points, place = np.unique(log_odds(risks[k]), return_inverse=True)
            event, flagged = truth == k, labels == k
            others = np.bincount(place[~event], minlength=len(points)).astype(np.float64)
            events = np.bincount(place[event], minlength=len(points)).astype(np.float64)
            hits = int(np.count_nonzero(flagged & event))
            scored.append(cls(points, others, events, int(np.count_nonzero(flagged)) - hits, hits))
        return scored

    @classmethod
    def from_histograms(cls, counts: Fixed, flagged: Fixed) -> list[Self]:
        """`counts` is (scored classes × others and events × bins); `flagged` lacks the bins."""
        scored = []
        for bins, (false_alarms, hits) in zip(counts, flagged.tolist(), strict=True):
            used = bins.any(axis=0)
            others, events = bins[:, used].astype(np.float64)
            scored.append(cls(BIN_LOG_ODDS[used], others, events, false_alarms, hits))
        return scored

    @cached_property
    def risks(self) -> Doubles:
        return sigmoid(self.log_odds)

    @cached_property
    def rows(self) -> Doubles:
        return self.others + self.events

    @cached_property
    def totals(self) -> tuple[int, int]:
        """Other rows, and events."""
        return int(self.others.sum()), int(self.events.sum())
