"""What a curious coordinator could work out from what it holds."""

import numpy as np

from rarefed_shared.model.network import Network
from rarefed_shared.plan.proof import TAG_LIMBS
from rarefed_shared.stats.moments import Moments
from rarefed_shared.steps.context import seed_of
from rarefed_shared.sums import Vector


def rows_in_weights(model, study, scaled_rows, sites):
    """How many of these rows a first layer's change over one round gives, within 5% of each span.

    A unit that one row has fired changes by that row times a number, and its bias by the number.
    """
    network, settings = Network(model.card.widths), study.training
    start = network.initial(seed_of(study.seed, "weights"))
    pairs = zip(network.layers(model.weights)[0], network.layers(start)[0], strict=True)
    moves = [
        (a.astype(float) - b) * sites / settings.learning_rate / settings.local_steps
        for a, b in pairs
    ]
    found = set()
    for undo in (lambda step: step, lambda step: step / (1 - np.abs(step).clip(0, 1 - 1e-7))):
        matrix, bias = map(undo, moves)
        guesses = (matrix[:, bias != 0] / bias[bias != 0]).T
        found |= set(np.argwhere(np.abs(guesses[:, None] - scaled_rows).max(axis=2) < 0.05)[:, 1])
    return len(found)


def profile_of(world):
    """The latest run's first sum: for each input, its rows and the sum of its values."""
    change = next(one for one in world.commits if one.total is not None)
    plan = change.run.proof.earlier
    layout = plan.step.layout(plan)
    total = Vector(layout, change.total[:-TAG_LIMBS])
    moments = map(Moments.decode, total.counts("moments"))
    return np.array([(one.rows, one.rows * one.mean) for one in moments])
