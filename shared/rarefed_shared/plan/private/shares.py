"""How a run divides its ρ among its steps."""

from rarefed_shared.steps.context import Context

HEADCOUNT = 0.04
FOLLOW_UP = 0.04
BASELINE = 0.06  # the last histogram before training

# Of what is left after those.
CALIBRATION = 0.16  # of a model that is trained
RECALIBRATION = 0.3  # of one that is validated


def zoom(context: Context) -> float:
    """For each histogram that only finds where a number's values lie."""
    return 0.08 if context.study.goal == "describe" else 0.035


def left(context: Context) -> float:
    """For the training patients, and as much again for the test patients."""
    return round(1 - context.findings.spent.all, 9)
