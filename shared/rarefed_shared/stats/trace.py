"""What a run keeps so that it can later be paired with another, with no site taking part.

The variance of a figure is the squared length of its rows' influences, and that of a difference is
the squared distance between two such vectors. Each site sends its own through a secret map of fixed
size that about keeps lengths, so the distance between two runs' sums is that of their rows.
"""

from typing import Self

import numpy as np
from pydantic import ConfigDict

from rarefed_shared.arrays import Doubles
from rarefed_shared.documents import Document


class Influence(Document):
    """Of one figure."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    mapped: bytes
    unseen: float = 0  # the variance that the rows are too few to show

    @classmethod
    def of(cls, mapped: Doubles, unseen: float = 0) -> Self:
        return cls(mapped=mapped.astype("<f4").tobytes(), unseen=unseen)

    def variance_less(self, other: Self) -> float:
        ours, theirs = (np.frombuffer(one.mapped, "<f4").astype(float) for one in (self, other))
        return float(np.square(ours - theirs).sum()) + self.unseen + other.unseen


class Trace(Document):
    patients: int  # the same for two runs that tested the same patients
    auroc: Influence | None
    brier: Influence | None
