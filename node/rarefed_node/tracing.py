"""The secret map under `stats.trace`: a count sketch by patient, and then a rotation."""

import numpy as np

from rarefed_node.data.cohort import Cohort, Hashes, mix, tell_apart
from rarefed_shared.arrays import Doubles, Indices
from rarefed_shared.steps.context import seed_of
from rarefed_shared.steps.site import TRACE_LENGTH

_TOKEN_BITS = 40  # leaves room for every site's


def names(cohort: Cohort, salt: str) -> Hashes:
    """The same for a row in any study: by its patient, or else by its place in the source."""
    who = (
        cohort.places.astype(np.uint64) if cohort.patients is None else tell_apart(cohort.patients)
    )
    return mix(who ^ np.uint64(seed_of(salt, "names") % 2**64))


def token(rows: Hashes, outcomes: Indices) -> int:
    return int(mix(rows + outcomes.astype(np.uint64)).sum()) % (1 << _TOKEN_BITS)


def mapped(rows: Hashes, values: Doubles, salt: str) -> Doubles:
    """Without the rotation, each patient of a small site would have a place of their own."""
    places = (rows % np.uint64(TRACE_LENGTH)).astype(np.intp)
    signs = 1 - 2.0 * (rows >> np.uint64(63))
    sketch: Doubles = np.array(
        [np.bincount(places, signs * one, TRACE_LENGTH) for one in values], float
    )
    random = np.random.default_rng(seed_of(salt, "rotation"))
    for _ in range(3):
        turns = np.exp(2j * np.pi * random.random(TRACE_LENGTH // 2 + 1))
        turns[[0, -1]] = 1  # these two terms are real
        sketch = np.fft.irfft(np.fft.rfft(sketch[:, random.permutation(TRACE_LENGTH)]) * turns)
    return sketch
