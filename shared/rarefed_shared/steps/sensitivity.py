"""How far one patient can move a step's terms, and the noise that hides that."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from rarefed_shared import accounting
from rarefed_shared.steps.context import Context, Side
from rarefed_shared.wire.fixed_point import ONE

_ROUNDING = 1e-5  # far more than sums of 64-bit floats can err by


class Bound(NamedTuple):
    """Of one part of a sum."""

    shape: tuple[int, ...]
    norm: float  # the most, in length, that all of a patient's rows add to it
    portion: float  # of the step's cost, relative to its other parts'

    @property
    def in_fixed_point(self) -> float:
        """Rounding a site's terms may move each by one more unit."""
        return self.norm * (1 + _ROUNDING) * ONE + math.sqrt(math.prod(self.shape))


class Sensitivity(NamedTuple):
    side: Side  # the only patients who can move it
    share: float  # of the run's ρ
    parts: Mapping[str, Bound]

    def scales(self, context: Context) -> dict[str, float]:
        """Of one site's noise in each part, in fixed point."""
        privacy, portions = context.study.privacy, sum(one.portion for one in self.parts.values())
        assert privacy
        rho = accounting.rho_of(privacy.epsilon, privacy.delta) * self.share / portions
        return {
            name: one.in_fixed_point / math.sqrt(2 * rho * one.portion * context.noise_sharers)
            for name, one in self.parts.items()
        }
