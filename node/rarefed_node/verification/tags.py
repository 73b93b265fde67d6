"""Linear tags, with which a node checks a sum and who is in it.

A site's tag is h(terms) + pad, modulo a prime. h is a secret linear hash, and the pad is used once
(Wegman and Carter). Tags so add up with the terms, to h(total) + the contributors' pads. Both come
from the run's key, afresh for each attempt at each step.

h is linear over the integers, not modulo 2**64: an honest sum never wraps, and modulo 2**64 an
error in the top bit would pass half the time. It takes four inner products of each block with
random 20-bit numbers, and evaluates them as a polynomial at a random point. A false total passes
with a chance of about 2**-80.
"""

import hmac
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from rarefed_shared.arrays import Fixed
from rarefed_shared.plan.proof import NONCE_BYTES, TAG_LIMBS
from rarefed_shared.wire import masks

_PRIME = 2**127 - 1
_LIMB_BITS = 48  # leaves room for the carries of 2**15 sites
_BLOCK, _PRODUCTS, _COEFFICIENT_BITS = 1024, 4, 20  # with half of a term, 62 bits in all
_CHUNK = 32 * _BLOCK  # stays in the cache


class Tagger:
    def __init__(self, key: bytes) -> None:
        """`key` is for one attempt at one step."""
        self._key = key

    def _keyed(self, *parts: bytes) -> bytes:
        return hmac.digest(self._key, b"\0".join(parts), "sha256")

    @cached_property
    def _coefficients(self) -> Fixed:
        """(products × block)."""
        stream = np.zeros(_PRODUCTS * _BLOCK, np.int64)
        masks.add_stream(stream, self._keyed(b"coefficients"), 1)
        return (stream & ((1 << _COEFFICIENT_BITS) - 1)).reshape(_PRODUCTS, _BLOCK)

    def _hash(self, values: Fixed) -> int:
        point, hashed = int.from_bytes(self._keyed(b"point")) % _PRIME, 0
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK]
            if short := -len(chunk) % _BLOCK:
                chunk = np.concatenate([chunk, np.zeros(short, np.int64)])
            blocks = chunk.reshape(-1, _BLOCK)
            highs, lows = (
                np.einsum("bi,pi->bp", half, self._coefficients)
                for half in (blocks >> 32, blocks & 0xFFFFFFFF)
            )
            for high, low in zip(highs.ravel().tolist(), lows.ravel().tolist(), strict=True):
                hashed = (hashed * point + (high << 32) + low) % _PRIME
        return hashed

    def _pad(self, site: str, stamp: bytes) -> int:
        return int.from_bytes(self._keyed(b"pad", site.encode(), stamp))

    def tagged(
        self, site: str, pledge: bytes, terms: Fixed, own: bytes = b""
    ) -> tuple[Fixed, bytes]:
        """The terms with their tag after them, and the stamp from which the pad follows. Other
        terms get another stamp, so no pad is used twice. With a secret of the site's `own`, even
        another site cannot check a guess at the terms against it."""
        hashed = self._hash(terms)
        nonce = self._keyed(b"nonce", site.encode(), hashed.to_bytes(16) + own)
        stamp = pledge + nonce[:NONCE_BYTES]
        tag = (hashed + self._pad(site, stamp)) % _PRIME
        limbs = [tag >> (_LIMB_BITS * n) & ((1 << _LIMB_BITS) - 1) for n in range(TAG_LIMBS)]
        return np.concatenate([terms, np.array(limbs, np.int64)]), stamp

    def verifies(self, total: Fixed, stamps: Mapping[str, bytes]) -> bool:
        """Whether `total` is the sum of what exactly these sites' `tagged` gave."""
        limbs = total[-TAG_LIMBS:].tolist()
        tag = sum(limb << (_LIMB_BITS * n) for n, limb in enumerate(limbs))
        pads = sum(self._pad(site, stamp) for site, stamp in stamps.items())
        return bool((self._hash(total[:-TAG_LIMBS]) + pads - tag) % _PRIME == 0)
