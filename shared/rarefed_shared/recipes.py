"""Recipes: named sets of training settings, and the candidates that the default chooses among."""

import math
from typing import Any, NamedTuple

from rarefed_shared.study import Study
from rarefed_shared.training import Settings

# Section 4.1 of the paper. It does not define "normalized"; per-site min-max comes closest.
_PAPER: dict[str, Any] = {
    "rounds": 5,
    "local_epochs": 20,
    "batch_size": 24,
    "hidden": (128, 128),
    "weight_decay": 0,
    "scaling": "site-minmax",
    "calibrate": False,
}
_RECIPES: dict[str, dict[str, Any]] = {
    "paper-no-mixup": _PAPER | {"imbalance": "none", "learning_rate": 0.004},
    "paper-mixup": _PAPER | {"imbalance": "mixup", "alpha": 0.1, "learning_rate": 0.004},
    "paper-balanced-mixup": _PAPER
    | {"imbalance": "balanced-mixup", "alpha": 0.3, "learning_rate": 0.034},
    "regression": {},
    "default": {"imbalance": "balanced-mixup", "alpha": 0.1},
}

SEARCH_ROUNDS = 32

# What the default tries, simplest first.
_SEARCH: list[dict[str, Any]] = [
    {"hidden": (), "learning_rate": 0.01, "weight_decay": 1.5, "sparsity": 0.02},
    {"hidden": (), "learning_rate": 0.01, "weight_decay": 0.2, "sparsity": 0.15},
    {"hidden": (), "learning_rate": 0.01, "weight_decay": 1.5, "sparsity": 0.5},
    {"hidden": (), "learning_rate": 0.01, "weight_decay": 1.5, "sparsity": 0.8},
    {"hidden": (64,), "learning_rate": 0.003, "weight_decay": 1.5, "sparsity": 0.12},
    {"hidden": (64,), "learning_rate": 0.004, "weight_decay": 0.6, "sparsity": 0.04},
    {"hidden": (64, 64), "learning_rate": 0.005, "weight_decay": 0.1, "sparsity": 0.14},
    {"hidden": (64, 64), "learning_rate": 0.005, "weight_decay": 0.1, "sparsity": 0.05},
]


def searches(study: Study) -> bool:
    """Whether the run validates candidates before it trains the final model."""
    return study.recipe == "default"


def averages(study: Study) -> bool:
    """Whether an additive model joins the network. A stated architecture is the whole model, and an
    exact fit without each site would show that site's patients."""
    return searches(study) and not (
        "hidden" in stated(study) or study.evaluation.leave_one_site_out
    )


def stated(study: Study) -> dict[str, Any]:
    """The settings that the study fixes, by its recipe or by name."""
    return _RECIPES[study.recipe] | study.training.given()


def most_rounds(study: Study) -> int:
    """The most rounds that the study trains a model for, before any are added."""
    return int(stated(study).get("rounds", SEARCH_ROUNDS))


def candidates(study: Study, rows: int, sites: int) -> list[Settings]:
    """The settings to try on a federation with `rows` training rows. One, for a paper's recipe.

    Every site takes the same number of steps. With equal epochs a large site would count twice,
    once in its steps and again in equation (2), and the average would not fit the pooled rows.
    """
    fixed = stated(study)
    if not searches(study):
        return [Settings(**fixed)]
    rows -= rows // study.folds if study.folds else 0  # sized for the model of one fold
    batch = fixed.get("batch_size") or min(max(32, 2 ** round(math.log2(rows / sites / 32))), 256)
    steps = min(max(640, 40 * rows / sites / batch), 8192)
    sized: dict[str, Any] = {
        "rounds": SEARCH_ROUNDS,
        "batch_size": batch,
        "local_steps": math.ceil(steps / min(most_rounds(study), SEARCH_ROUNDS)),
    }
    return list(dict.fromkeys(Settings(**(sized | tried | fixed)) for tried in _SEARCH))


def checkpoints(study: Study) -> tuple[int, ...]:
    """The rounds after which candidates are validated. Stated rounds leave no length to choose."""
    if "rounds" in stated(study):
        return (min(most_rounds(study), SEARCH_ROUNDS),)
    return tuple(SEARCH_ROUNDS >> halvings for halvings in (3, 2, 1, 0))


TRAINING_FOLDS = 4  # of the training rows of a single split
_MANY_ROWS = 40_000  # from which fewer folds are enough to tell models apart


class Check(NamedTuple):
    """A candidate is trained without the `held_out` folds, and validated on one of them."""

    held_out: tuple[int, ...]
    fold: int


def panels(study: Study, rows: int) -> list[list[Check]]:
    """The checks by which models are chosen. The final model is chosen by them all.

    Under cross-validation, panel k chooses the model that will score fold k. Its candidates are
    trained without that fold and a neighbour, and validated on the neighbour. So no row of fold k
    has a part in the choice, and each candidate serves two panels.
    """
    if not study.folds:
        return [[Check((k,), k) for k in range(TRAINING_FOLDS if rows < _MANY_ROWS else 1)]]
    pairs = [(k, (k + 1) % study.folds) for k in range(0, study.folds, 1 + (rows >= _MANY_ROWS))]
    return [[Check(pair, sum(pair) - k) for pair in pairs if k in pair] for k in range(study.folds)]


def chosen(study: Study, candidate: Settings, rounds: int) -> Settings:
    """The winner of a search, with the length at which it did best unless one was stated."""
    return candidate.model_copy(update={"rounds": stated(study).get("rounds", rounds)})
