"""Risks as log-odds."""

import numpy as np

from rarefed_shared.arrays import Doubles


def sigmoid(log_odds: Doubles) -> Doubles:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def log_odds(risks: Doubles) -> Doubles:
    risks = np.clip(risks, 1e-12, 1 - 1e-12)
    return np.log(risks / (1 - risks))


def scored_classes(classes: int) -> range:
    """The classes that are each scored against the rest. Of two, the event says it all."""
    return range(1, 2) if classes == 2 else range(classes)
