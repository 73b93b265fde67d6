"""Real numbers as 64-bit integers, whose sum is exact and so independent of arrival order.

Each term must leave room for every other site's. One that does not is an error, never a clip.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarefed_shared.arrays import Fixed
from rarefed_shared.errors import InputError

ONE = 1 << 24
_BLOCK = 1 << 15  # values that stay in the cache

# A wide number is LIMBS digits of base 2**40, half of them after the point: it spans 2**±120,
# which holds the squares of 1e-6 and of 1e9 at once. The 23 spare bits of a limb take the carries.
LIMBS = 6
_LIMB_BITS = 40
_WIDE_ONE = 1 << (_LIMB_BITS * LIMBS // 2)


def headroom(sites: int) -> int:
    """The largest term that `sites` sites can each send without the sum overflowing."""
    return (2**63 - 1) // sites


def encode(values: ArrayLike, sites: int, weight: int = 1, out: Fixed | None = None) -> Fixed:
    """`weight` times each value, where values are rounded to the nearest 2**-24."""
    values = np.asarray(values)
    largest = float(np.maximum(values.max(initial=0), -values.min(initial=0)))
    if not largest * ONE < headroom(sites) // max(weight, 1):
        raise InputError(
            f"a value is {'too large to add up' if largest < np.inf else 'not finite'}"
        )
    out = np.empty(values.shape, np.int64) if out is None else out
    for start in range(0, len(values), _BLOCK):
        part = slice(start, start + _BLOCK)
        out[part] = np.rint(values[part] * float(ONE))  # exact in float32 too: ONE is a power of 2
        out[part] *= weight
    return out


def decode(total: Fixed, weight: int = 1) -> NDArray[np.float64]:
    return total / (float(ONE) * weight)


def encode_fine(values: NDArray[np.float64], sites: int) -> Fixed:
    """(2 × …): whole parts, and fractions in units of 2**-40."""
    whole = np.floor(values)
    if not np.abs(whole).max(initial=0) < headroom(sites):
        raise InputError("a value is not finite, or too large to add up")
    return np.stack([whole, np.rint((values - whole) * 2.0**_LIMB_BITS)]).astype(np.int64)


def decode_fine(total: Fixed) -> NDArray[np.float64]:
    carried, fraction = np.divmod(total[1], 1 << _LIMB_BITS)
    return np.asarray(total[0] + carried + fraction / 2.0**_LIMB_BITS, np.float64)


def encode_wide(value: Fraction) -> list[int]:
    whole = round(value * _WIDE_ONE)
    if abs(whole) >> (_LIMB_BITS * LIMBS):
        raise InputError("a value is too large to add up")
    sign, mask = (-1 if whole < 0 else 1), (1 << _LIMB_BITS) - 1
    return [sign * (abs(whole) >> (_LIMB_BITS * limb) & mask) for limb in range(LIMBS)]


def decode_wide(limbs: Fixed) -> Fraction:
    return Fraction(sum(int(x) << (_LIMB_BITS * i) for i, x in enumerate(limbs)), _WIDE_ONE)
