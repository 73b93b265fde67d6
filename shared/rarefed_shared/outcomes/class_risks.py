"""Scored rows of an outcome with classes."""

from dataclasses import dataclass

import numpy as np

from rarefed_shared.arrays import Doubles, Fixed, Indices, Mask
from rarefed_shared.stats.scored import Scored


@dataclass(frozen=True)
class ClassRisks:
    classes: tuple[str, ...]
    risks: Doubles  # (classes × rows)
    truth: Indices  # (rows,)
    labels: Indices  # (rows,): the class that the thresholds pick
    thresholds: tuple[float, ...]

    def only(self, rows: Mask) -> "ClassRisks":
        return ClassRisks(
            self.classes, self.risks[:, rows], self.truth[rows], self.labels[rows], self.thresholds
        )

    def confusion(self) -> Fixed:
        """(true class × label)."""
        count = len(self.classes)
        cells = np.bincount(self.truth * count + self.labels, minlength=count**2)
        return cells.reshape(count, count)

    def scored(self) -> list[Scored]:
        return Scored.from_rows(self.risks, self.truth, self.labels)
