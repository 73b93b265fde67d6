"""Discrete Gaussian noise and what it costs, both from OpenDP.

Costs are kept as the ρ of zero-concentrated differential privacy (Bun and Steinke, 2016), which
adds up over steps. OpenDP is large, so it is loaded only for a private run.
"""

import math
from bisect import bisect_right
from functools import lru_cache
from typing import Any

_GRID = range(-8_000, 4_000)  # of ρ, as powers of 1.002


def gaussian(scale: float) -> Any:
    """A measurement that adds noise from the system's randomness to a list of whole numbers."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), scale)


@lru_cache(maxsize=4096)
def epsilon_of(rho: float, delta: float) -> float:
    from opendp import combinators

    profile = combinators.make_zCDP_to_approxDP(gaussian(1.0)).map(math.sqrt(2 * rho))
    return float(profile.epsilon(delta))


@lru_cache(maxsize=256)
def rho_of(epsilon: float, delta: float) -> float:
    """Nearly the most that stays within (ε, δ). It is on a grid, so that all machines agree."""

    def at(power: int) -> float:
        return float(f"{1.002**power:.4g}")

    beyond = bisect_right(_GRID, epsilon * (1 - 1e-6), key=lambda n: epsilon_of(at(n), delta))
    return at(_GRID[beyond - 1])


def rounded_up(rho: float, delta: float) -> float:
    return math.ceil(1000 * epsilon_of(rho, delta)) / 1000


def spent(epsilon: float, delta: float, share: float) -> float:
    """The ε of this share of the ρ that (ε, δ) allows."""
    if not 0 < share < 0.999:
        return epsilon * bool(share)
    return min(rounded_up(share * rho_of(epsilon, delta), delta), epsilon)
