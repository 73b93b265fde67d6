"""The one vector that a site answers a step with, and its sum over sites, as named parts."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rarefed_shared.arrays import Doubles, Fixed
from rarefed_shared.errors import InputError
from rarefed_shared.wire import fixed_point

TERMS = "terms"  # the name of an answer's one tensor
MAX_BYTES = 1 << 30  # for one message's tensors


class Part(NamedTuple):
    shape: tuple[int, ...]
    real: bool = False  # in fixed point; otherwise whole numbers
    signed: bool = False
    fine: bool = False  # real, as a whole part and a fraction, for figures that must be exact

    @property
    def stored(self) -> tuple[int, ...]:
        return (2, *self.shape) if self.fine else self.shape


class Term(NamedTuple):
    """What one site adds to a part: `weight` times `values`."""

    values: NDArray[Any]
    weight: int = 1


def fine(*shape: int) -> Part:
    return Part(shape, signed=True, fine=True)


Layout = Mapping[str, Part]


class Total(Protocol):
    @property
    def sites(self) -> tuple[str, ...]:
        """Its contributors, in order of name."""

    def counts(self, part: str) -> Fixed: ...

    def reals(self, part: str, divisor: int = 1) -> Doubles: ...


def length(layout: Layout) -> int:
    return sum(math.prod(part.stored) for part in layout.values())


class Vector:
    """One site's terms or the federation's sum. They have one layout and pass one check."""

    def __init__(
        self, layout: Layout, values: Fixed | None = None, sites: Iterable[str] = ()
    ) -> None:
        self.layout, self.sites = layout, tuple(sorted(sites))
        self.values = np.zeros(length(layout), np.int64) if values is None else values
        self.parts: dict[str, Fixed] = {}  # views of `values`
        start = 0
        for name, part in layout.items():
            end = start + math.prod(part.stored)
            self.parts[name], start = self.values[start:end].reshape(part.stored), end

    def put(self, part: str, term: Term, sites: int) -> None:
        """Leaves room for `sites` such terms."""
        if self.layout[part].fine:
            self.parts[part][...] = fixed_point.encode_fine(term.values * term.weight, sites)
        elif self.layout[part].real:
            fixed_point.encode(term.values, sites, term.weight, out=self.parts[part])
        else:
            self.parts[part][...] = term.values * term.weight

    def counts(self, part: str) -> Fixed:
        return self.parts[part]

    def reals(self, part: str, divisor: int = 1) -> Doubles:
        if self.layout[part].fine:
            return fixed_point.decode_fine(self.parts[part]) / divisor
        return fixed_point.decode(self.parts[part], divisor)

    def checked_magnitudes(self, members: int, contributors: int) -> dict[str, int]:
        """Each part's largest, unless no `contributors` of `members` sites could have sent it."""
        room, largest = fixed_point.headroom(members) * contributors, {}
        for name, values in self.parts.items():
            low = int(values.min(initial=0))
            largest[name] = max(-low, int(values.max(initial=0)))
            if largest[name] > room:
                raise InputError("a value is too large to add up")
            if low < 0 and not self.layout[name].signed:
                raise InputError(f'"{name}" is negative')
        return largest


@dataclass(frozen=True)
class OwnTotal:
    """One site's terms as their own total. They never travel, so nothing is rounded."""

    terms: Mapping[str, Term]
    sites: tuple[str, ...]

    def counts(self, part: str) -> Fixed:
        return self.terms[part].values.astype(np.int64) * self.terms[part].weight

    def reals(self, part: str, divisor: int = 1) -> Doubles:
        values, weight = self.terms[part]
        return values.astype(np.float64) * weight / divisor
