"""Terms whose sum shows only its sign."""

import hashlib

import numpy as np

from rarefed_shared.arrays import Fixed
from rarefed_shared.sums import Term

_FEWEST_BITS, _MOST_BITS = 12, 26  # of the factor


def blinded(values: Fixed, site: str, sites: int, secret: bytes) -> Term:
    """A factor that all sites draw from their secret hides the total's size. Their noise, which
    together is less than that factor, hides its divisors."""

    def draws(use: str) -> Fixed:
        stream = hashlib.shake_256(secret + use.encode()).digest(4 * values.size)
        return np.frombuffer(stream, "<u4").astype(np.int64).reshape(values.shape)

    bits = _FEWEST_BITS + draws("bits") % (_MOST_BITS - _FEWEST_BITS)
    factors = (1 << bits) + draws("factors") % (1 << bits)
    return Term(factors * values + draws(f"noise of {site}") % (factors // sites))
