"""A summary of some cells, of fixed size, that shows whether two sets of them differ by a few.

Cells are dealt to buckets by their owner: the patient, or without identifiers the value itself.
Each bucket holds its number of cells and the sum of their hashes. Where two sketches differ by one
owner in a bucket, those two numbers also pick that owner out of the cells at hand.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from rarefed_node.data.cohort import Hashes
from rarefed_shared.arrays import Fixed, Indices, Mask

_BUCKETS = 512


class Sketch(NamedTuple):
    counts: Fixed
    sums: Hashes

    def less(self, other: Self) -> Self:
        return type(self)(self.counts - other.counts, self.sums - other.sums)

    @property
    def net(self) -> int:
        return int(self.counts.sum())

    def owners(self, by_patient: bool) -> int:
        """Of a difference: the patients in it, or fewer. A changed cell counts once."""
        if by_patient:
            return int(np.count_nonzero((self.counts != 0) | (self.sums != 0)))
        swapped = np.count_nonzero((self.counts == 0) & (self.sums != 0))
        return int(max(self.counts.clip(0).sum(), -self.counts.clip(None, 0).sum()) + swapped)

    def packed(self) -> bytes:
        return self.counts.astype("<i8").tobytes() + self.sums.astype("<u8").tobytes()

    @classmethod
    def unpacked(cls, content: bytes) -> Self:
        counts, sums = np.frombuffer(content, "<i8").reshape(2, -1)
        return cls(counts, sums.view("<u8"))


class Cells(NamedTuple):
    """One for each row."""

    hashes: Hashes
    owners: Hashes

    @property
    def buckets(self) -> Indices:
        return (self.owners & np.uint64(_BUCKETS - 1)).astype(np.intp)

    def sketch(self, copies: Mask | Indices) -> Sketch:
        """With so many `copies` of each cell."""
        buckets, sums = self.buckets, np.zeros(_BUCKETS, np.uint64)
        np.add.at(sums, buckets, self.hashes * copies.astype(np.uint64))
        return Sketch(np.bincount(buckets, copies, _BUCKETS).astype(np.int64), sums)

    def explaining(self, excess: Sketch, among: Mask) -> Iterator[Indices]:
        """Sets of rows, each of one owner, that are all of the excess in some bucket."""
        buckets = self.buckets
        for bucket in np.flatnonzero(excess.counts > 0):
            count, rows = excess.counts[bucket], np.flatnonzero(among & (buckets == bucket))
            rows = rows[np.argsort(self.owners[rows], kind="stable")]
            starts = np.unique(self.owners[rows], return_index=True)[1]
            candidates = (own[:count] for own in np.split(rows, starts[1:]) if len(own) >= count)
            yield from (own for own in candidates if self.hashes[own].sum() == excess.sums[bucket])
