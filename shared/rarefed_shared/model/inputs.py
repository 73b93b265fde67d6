"""From a study's columns to the network's inputs: one-hot categories, filled gaps, scaling."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from rarefed_shared.arrays import Doubles, Floats
from rarefed_shared.columns import Feature
from rarefed_shared.documents import Document

# A boolean is 0 or 1, a category its place in the study's list, and a gap NaN. Values are float32
# unless they need more, and give the same results in either type.
Values = NDArray[np.floating[Any]]
Columns = Mapping[str, Values]

# Scaled inputs are held within this, so that one mistyped value cannot swamp a model.
LIMIT = 10.0

# With no range, a number this many spreads from the usual is implausible. Real laboratory values
# reach 15, and those with a longer tail are judged on their log scale, by LIMIT.
_IMPLAUSIBLE = 30.0

_BLOCK_ROWS = 8192


class Input(Document):
    """One input of the network: (value − offset) / spread, or 0 where the spread is 0."""

    model_config = ConfigDict(serialize_by_alias=True)

    feature: str
    level: int | None = Field(None, ge=0, description="The category whose presence this is.")
    gap: bool = Field(False, description="Whether this marks that the feature is missing.")
    log_unit: float | None = Field(
        None,
        gt=0,
        alias="knee",  # its key in stored models
        description="If set, this is asinh(value / log_unit): a logarithm that takes 0.",
    )
    fill: float = Field(0, description="The value that stands in for a gap.")
    offset: float = 0
    spread: float = Field(1, ge=0)
    clipped: bool = Field(True, description="Whether it is held within LIMIT.")

    def values(self, stored: Values) -> Doubles:
        """This input before filling and scaling."""
        column = stored.astype(np.float64, copy=False)
        if self.gap:
            return np.isnan(column).astype(np.float64)
        if self.log_unit:
            return np.arcsinh(column / self.log_unit)
        if self.level is None:
            return column
        return np.where(np.isnan(column), np.nan, column == self.level)


Scaling = tuple[Input, ...]


def unscaled(features: Mapping[str, Feature]) -> Scaling:
    """An input for each number, boolean and category value."""
    return tuple(
        Input(feature=name, level=level)
        for name, feature in features.items()
        for level in (range(len(feature.values)) or [None])
    )


def plausible(features: Mapping[str, Feature], scaling: Scaling) -> dict[str, tuple[float, float]]:
    """The lowest and highest value of each number for which a model gives a risk. A derived one's
    range is applied by its formula."""
    limits = {name: one.range for name, one in features.items() if one.range and not one.formula}
    for one in scaling:
        if (feature := features[one.feature]).range:
            continue
        if one.log_unit:  # it follows the feature's plain input
            high = one.log_unit * math.sinh(min(one.offset + LIMIT * one.spread, 80))
            limits[one.feature] = (limits[one.feature][0], max(high, limits[one.feature][1]))
        elif feature.type == "number" and one.spread and not one.gap:
            reach = _IMPLAUSIBLE * one.spread
            limits[one.feature] = (one.offset - reach, one.offset + reach)
    return limits


def encode(columns: Columns, scaling: Scaling) -> Floats:
    """The (rows × inputs) matrix."""
    rows = len(columns[scaling[0].feature])
    matrix = np.empty((rows, len(scaling)), np.float32)
    fill = np.array([[one.fill] for one in scaling])
    offset = np.array([[one.offset] for one in scaling])
    factor = np.array([[1 / one.spread if one.spread else 0] for one in scaling])
    limit = LIMIT if scaling[0].clipped else 1e30  # a model clips all of its inputs, or none
    for start in range(0, rows, _BLOCK_ROWS):
        part = slice(start, start + _BLOCK_ROWS)
        block = np.stack([one.values(columns[one.feature][part]) for one in scaling])
        np.copyto(block, fill, where=np.isnan(block))
        block -= offset
        block *= factor
        matrix[part] = np.clip(block, -limit, limit, out=block).T
    return matrix
