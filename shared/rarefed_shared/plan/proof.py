"""What lets a node work a step out for itself: the sum of the step before, and who is in it.

A task's tensors are that sum, under TOTAL. For a node that asks, or that missed the step, they also
hold the run's tensors before and after it, under EARLIER and CURRENT.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Tensors
from rarefed_shared.documents import Document, Hex
from rarefed_shared.plan.plan import Plan
from rarefed_shared.steps.context import Attempt

TOTAL, EARLIER, CURRENT = "total", "earlier/", "current/"

TAG_LIMBS = 3  # the values after a site's terms, which add up to the tag of the sum
PLEDGE_BYTES = NONCE_BYTES = 16


class Proof(Document):
    members: tuple[str, ...]
    salt: int
    stamps: dict[str, Hex] = Field(
        description="By contributor: the pledge of its rows, then the nonce of its tag's pad."
    )
    endorsements: dict[str, Hex] = Field({}, description="Signatures of the finished model.")
    earlier: Plan | None = Field(None, description="The plan as it was, sent with EARLIER.")

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.members, self.salt)

    @property
    def pledges(self) -> Mapping[str, str]:
        return {site: stamp[: 2 * PLEDGE_BYTES] for site, stamp in self.stamps.items()}


def tensors_digest(tensors: Tensors) -> str:
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        tensor = tensors[name]
        hashed.update(repr((name, tensor.dtype.str, tensor.shape)).encode())
        hashed.update(np.ascontiguousarray(tensor).data)
    return hashed.hexdigest()


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def unprefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {n.removeprefix(prefix): one for n, one in tensors.items() if n.startswith(prefix)}
