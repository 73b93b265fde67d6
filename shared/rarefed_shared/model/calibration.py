"""What turns a predictor's raw output into true risks, and risks into labels."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles
from rarefed_shared.documents import Document


class Spread(NamedTuple):
    """Of one class's calibrated log-odds: where they are best cut, their mean and deviation."""

    cut: float
    mean: float
    sd: float


class Calibration(Document):
    slope: float = Field(gt=0)
    intercepts: tuple[float, ...]
    thresholds: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        description="The label is the class whose risk is the largest multiple of its threshold."
    )

    def apply(self, raw: Doubles) -> Doubles:
        """(outputs × rows), in and out."""
        return self.slope * raw + np.array(self.intercepts, np.float64).reshape(-1, 1)
