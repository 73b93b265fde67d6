"""How the sites' average becomes the next global model.

A strategy is a pure function of the old weights, the average of equation (2) and its own memory.
FedProx differs from FedAvg only at the sites.
"""

from collections.abc import Callable

import numpy as np

from rarefed_shared.arrays import Doubles, Floats
from rarefed_shared.training import Settings, Strategy

# Reddi et al. (2021), "Adaptive Federated Optimization", algorithm 2.
_BETA1, _BETA2, _TAU = 0.9, 0.99, 1e-3

Update = Callable[[Floats, Doubles, Floats | None, Settings], tuple[Floats, Floats | None]]


def _average(_: Floats, average: Doubles, __: Floats | None, ___: Settings) -> tuple[Floats, None]:
    return average.astype(np.float32), None


def _adaptive(second_moment: Callable[[Doubles, Doubles], Doubles]) -> Update:
    def update(
        weights: Floats, average: Doubles, memory: Floats | None, settings: Settings
    ) -> tuple[Floats, Floats]:
        delta = average - weights
        m, v = (0.0, np.full_like(delta, _TAU**2)) if memory is None else memory.astype(np.float64)
        m = _BETA1 * m + (1 - _BETA1) * delta
        v = second_moment(v, delta**2)
        stepped = weights + settings.server_rate * m / (np.sqrt(v) + _TAU)
        return stepped.astype(np.float32), np.stack([m, v]).astype(np.float32)

    return update


STRATEGIES: dict[Strategy, Update] = {
    "fedavg": _average,
    "fedprox": _average,
    "fedadam": _adaptive(lambda v, square: _BETA2 * v + (1 - _BETA2) * square),
    "fedyogi": _adaptive(lambda v, square: v - (1 - _BETA2) * square * np.sign(v - square)),
}
