"""The parts of double masking (Bonawitz et al., 2017) that sites and the aggregator both compute.

A site adds to its terms a self-mask, and for each neighbour a pairwise mask that the neighbour
subtracts. Arithmetic wraps in 64 bits, so masks cancel exactly.
"""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shamirs
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rarefed_shared.arrays import Fixed

SECRET_BYTES = 16  # X25519 is no stronger
SHARE_BYTES = 17
KEY_ID_BYTES = 16
_PRIME = 2**130 - 5

# A site masks against this many neighbours on each side of a ring (Bell et al., 2020), so its
# work does not grow with the federation. Up to 17 sites, that is every other site.
_REACH = 8

_ZEROS = memoryview(bytes(1 << 18))


def quorum(roster: int) -> int:
    """The contributors without which no site helps to unmask a sum."""
    return max(2, roster // 2 + 1)


@dataclass(frozen=True)
class Ring:
    """Who masks against whom. `seed` comes from the run's key, which the aggregator cannot pick."""

    members: tuple[str, ...]
    seed: bytes

    @property
    def circles(self) -> dict[str, tuple[str, ...]]:
        """Each site with its neighbours, sorted. The i-th of them holds its share number i + 1."""
        return _circles(self.members, self.seed)

    def connects(self, contributors: Collection[str]) -> bool:
        """Whether pairwise masks tie all contributors together. If not, part sums would show."""
        if len(contributors) == len(self.members):
            return True
        unreached, circles = set(contributors), self.circles
        frontier = [unreached.pop()]
        while frontier:
            reached = unreached.intersection(circles[frontier.pop()])
            unreached -= reached
            frontier.extend(reached)
        return not unreached

    def is_unbroken(self, contributors: Collection[str]) -> bool:
        """Whether each contributor masks against the next, all the way round. They are then tied
        together without any one of them."""
        present = set(contributors)
        ring = [site for site in _order(self.members, self.seed) if site in present]
        return all(ring[place - 1] in self.circles[site] for place, site in enumerate(ring))


def _order(members: tuple[str, ...], seed: bytes) -> list[str]:
    return sorted(members, key=lambda name: hashlib.sha256(seed + name.encode()).digest())


@lru_cache(maxsize=16)
def _circles(members: tuple[str, ...], seed: bytes) -> dict[str, tuple[str, ...]]:
    ring = _order(members, seed)
    return {
        site: tuple(sorted({ring[(place + d) % len(ring)] for d in range(-_REACH, _REACH + 1)}))
        for place, site in enumerate(ring)
    }


def threshold(circle: Sequence[str]) -> int:
    """Shares that recover a secret: a majority, so no two halves can yield both of a site's."""
    return len(circle) // 2 + 1


def split(secret: bytes, circle: Sequence[str]) -> dict[str, bytes]:
    """A Shamir share for each site of the circle."""
    shares = shamirs.shares(int.from_bytes(secret), len(circle), _PRIME, threshold(circle))
    return {site: one.value.to_bytes(SHARE_BYTES) for site, one in zip(circle, shares, strict=True)}


def combine(shares: Mapping[str, bytes], circle: Sequence[str]) -> bytes:
    """The secret. A false share gives a false secret, and so a sum that fails its check.

    It is Lagrange's formula at 0. The library's inverts every factor, and takes far longer.
    """
    held = [(x, int.from_bytes(shares[site])) for x, site in enumerate(circle, 1) if site in shares]
    if len(held := held[: threshold(circle)]) < threshold(circle):
        raise ValueError("not enough shares")
    secret = 0
    for x, y in held:
        others = [other for other, _ in held if other != x]
        secret += y * math.prod(others) * pow(math.prod(one - x for one in others), -1, _PRIME)
    return (secret % _PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]


def derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, b"rarefed " + purpose).derive(secret)


def private_key(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(secret, b"x25519"))


def agree(key: X25519PrivateKey, public_key: bytes, purpose: bytes) -> bytes:
    return derive(key.exchange(X25519PublicKey.from_public_bytes(public_key)), purpose)


def add_self_mask(vector: Fixed, secret: bytes, sign: int) -> None:
    add_stream(vector, derive(secret, b"self mask"), sign)


def binding(brief: str) -> bytes:
    """Enters every pair mask, so that masks cancel only between answers to one brief."""
    return hashlib.sha256(brief.encode()).digest()


def add_pair_mask(
    vector: Fixed, key: X25519PrivateKey, site: str, peer: str, theirs: bytes, bound: bytes
) -> None:
    """Adds the mask that `site`, the owner of `key`, adds for `peer`. `bound` is from `binding`."""
    add_stream(vector, agree(key, theirs, b"pair mask" + bound), 1 if site < peer else -1)


def add_stream(vector: Fixed, key: bytes, sign: int) -> None:
    # A key masks one vector, once, so the counter can start at zero.
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    block = len(_ZEROS) // 8
    buffer = np.empty(min(block, len(vector)) + 2, "<i8")
    apply = np.add if sign > 0 else np.subtract
    for start in range(0, len(vector), block):
        part = vector[start : start + block]
        stream.update_into(_ZEROS[: part.nbytes], buffer.view(np.uint8).data)
        apply(part, buffer[: len(part)], out=part)
