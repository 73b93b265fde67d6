"""Counts, means and variances of the inputs, added exactly across sites."""

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from rarefed_shared.arrays import Fixed
from rarefed_shared.columns import Feature
from rarefed_shared.model.inputs import Input, Scaling, Values, unscaled
from rarefed_shared.results import ColumnSummary
from rarefed_shared.wire.fixed_point import decode_wide, encode_wide

# Each site votes for the size of a column's values, in half-octaves from 2**-30 up.
MAGNITUDE_BINS = 160
_LOWEST_OCTAVE = -30

# For each feature, a site sends its gaps, the rows that they are a share of, the square of the unit
# to which it rounded its counts, whether it kept its values out of the moments, and whether it kept
# only a few patients out.
GAP_TERMS = 5

# A feature gets an input that marks its gaps when at least this share of its values is missing.
_MARKED_GAP_SHARE = 0.02

# A number that is never negative has a long tail if its deviation is this large beside its mean.
_SKEWED = 0.75

# A category with more values than this is only centred, which gives it the variance of about one
# number in all. At unit variance each, its rare values would drown the other features in noise.
_FEW_VALUES = 8


class Moments(NamedTuple):
    rows: int = 0
    mean: float = 0
    variance: float = 0

    @classmethod
    def of(cls, known: Values) -> Self:
        if not len(known):
            return cls()
        centred = known.astype(np.float64)
        centred -= (first := centred[0])  # so that a constant has no variance at all
        centred -= (shift := centred.mean())
        return cls(len(known), float(first + shift), float(centred @ centred) / len(known))

    def encode(self) -> list[list[int]]:
        """n, Σx and Σx², as exact fractions: floats would lose a small variance of a large mean."""
        mean = Fraction(self.mean)
        sums = (Fraction(1), mean, Fraction(self.variance) + mean**2)
        return [encode_wide(self.rows * value) for value in sums]

    @classmethod
    def decode(cls, limbs: Fixed) -> Self:
        rows, total, squares = map(decode_wide, limbs)
        if rows < 1:
            return cls()
        variance = float(squares / rows - (total / rows) ** 2)
        return cls(int(rows), float(total / rows), variance if variance > 1e-30 else 0)

    @property
    def magnitude(self) -> float:
        """The root mean square, which a change of unit multiplies."""
        return math.sqrt(self.mean**2 + self.variance)


def magnitude_vote(moments: Moments) -> Fixed:
    vote = np.zeros(MAGNITUDE_BINS, np.int64)
    if moments.variance:
        place = round(2 * (math.log2(moments.magnitude) - _LOWEST_OCTAVE))
        vote[min(max(place, 0), MAGNITUDE_BINS - 1)] = 1
    return vote


def usual_magnitude(votes: Fixed) -> float | None:
    """The median vote, if there are two sites to compare."""
    if votes.sum() < 2:
        return None
    return float(2 ** (np.searchsorted(np.cumsum(votes), votes.sum() / 2) / 2 + _LOWEST_OCTAVE))


def _compressed(feature: str, mean: float, variance: float) -> Input:
    """A long tail on a log scale, centred and scaled as if the values were log-normal."""
    ratio = 1 + variance / mean**2
    unit, sigma = mean / math.sqrt(ratio) / 2, math.sqrt(math.log(ratio))
    centre = math.asinh(2) + 0.1 * sigma
    return Input(feature=feature, log_unit=unit, fill=centre, offset=centre, spread=0.8 * sigma)


class Common(NamedTuple):
    """What enough patients have for a model to be trained on it."""

    inputs: list[bool]
    gaps: set[str]

    @classmethod
    def of(cls, features: Mapping[str, Feature], patients: Fixed, min_cell: int) -> Self:
        """`patients` are the fewest that the federation has at each level of each feature, or with
        a number, and then with a gap in it."""
        inputs, gaps, enough = [], set(), iter((patients >= min_cell).tolist())
        for name, feature in features.items():
            levels = [next(enough) for _ in range(len(feature.levels) or 1)]
            usable = [one and (sum(levels) > 1 or not feature.levels) for one in levels]
            inputs += usable[1:] if feature.type == "boolean" else usable
            gaps |= {name} if next(enough) else set()
        return cls(inputs, gaps)


def z_scores(
    features: Mapping[str, Feature],
    moments: Sequence[Moments],
    common: Sequence[bool],
    missing: Mapping[str, float],
    positive: Collection[str],
) -> Scaling:
    """Fill with the mean and scale to unit variance. A skewed `positive` number also enters on a
    log scale, and common gaps are marked. An input that is not `common` is switched off."""
    values, gaps = [], {}
    for one, (_, mean, variance), is_common in zip(
        unscaled(features), moments, common, strict=True
    ):
        spread = math.sqrt(variance) * is_common
        if spread and len(features[one.feature].values) > _FEW_VALUES:
            spread = 1
        values.append(one.model_copy(update={"fill": mean, "offset": mean, "spread": spread}))
        if one.feature in positive and spread > _SKEWED * mean > 0:
            values.append(_compressed(one.feature, mean, variance))
        share = missing[one.feature]
        if _MARKED_GAP_SHARE <= share < 1:
            gaps[one.feature] = Input(feature=one.feature, gap=True, offset=share, spread=1)
    return (*values, *gaps.values())


def baseline_table(
    features: Mapping[str, Feature], moments: Sequence[Moments], gaps: Fixed
) -> tuple[ColumnSummary, ...]:
    """`gaps` is (features × GAP_TERMS)."""
    table, by_feature = [], dict(zip(features, gaps.tolist(), strict=True))
    for one, (count, mean, variance) in zip(unscaled(features), moments, strict=True):
        levels = features[one.feature].levels
        missing, rows, squares, left_out, thinned = by_feature[one.feature]
        # Rounding gives a count a variance of at most a quarter of the unit's square.
        cells, among = max(len(levels), 1) + 1, count if levels and count else rows
        table.append(
            ColumnSummary(
                feature=one.feature,
                value=levels[-1 if one.level is None else one.level] if levels else None,
                mean=mean if count else None,
                sd=math.sqrt(variance) if count and not levels else None,
                missing=missing / rows if rows else 0,
                rounding_error=math.sqrt(squares * max(cells / 16, 1 / 4)) / max(among, 1),
                sites_left_out=left_out,
                sites_thinned=thinned,
            )
        )
    return tuple(table)
