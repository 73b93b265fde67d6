"""The runs behind the paper's table and figures, spread over all cores."""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from rarefed.paper import cohorts, pooled
from rarefed.simulation.in_process import federate
from rarefed_node import site_file
from rarefed_node.data.cohort import Cohort
from rarefed_node.training.trainer import Trainer
from rarefed_shared import recipes
from rarefed_shared.results import Metrics
from rarefed_shared.study import Study

PAPER_RECIPES = ("paper-no-mixup", "paper-mixup", "paper-balanced-mixup")
POOLED = "pooled-logistic"
ALPHAS = (0.1, 0.2, 0.3, 0.4)
ROUNDS = (2, 5, 10)
_EPOCHS = 100


class Experiment(NamedTuple):
    recipe: str
    seed: int
    alpha: float | None = None  # None keeps the recipe's
    rounds: int | None = None


# By setting (local, federated or pooled), then by site.
Scores = Mapping[str, Mapping[str, Metrics]]


def varied(recipe: str, seed: int, alpha: float | None, rounds: int | None) -> Experiment:
    """A variation that equals the recipe is the table's own run, so it is not run again."""
    own = recipes.stated(cohorts.STUDY.model_copy(update={"recipe": recipe}))
    alpha = None if own.get("alpha", alpha) == alpha else alpha
    return Experiment(recipe, seed, alpha, None if rounds == own["rounds"] else rounds)


def for_table(seeds: int) -> Iterator[Experiment]:
    for recipe in ("default", *PAPER_RECIPES, POOLED):
        yield from (Experiment(recipe, seed) for seed in range(seeds))


def for_figures(seeds: int) -> Iterator[Experiment]:
    for recipe in PAPER_RECIPES:
        for seed in range(seeds):
            yield from (varied(recipe, seed, alpha, None) for alpha in ALPHAS)
            yield from (varied(recipe, seed, None, rounds) for rounds in ROUNDS)


@cache
def load(folder: Path) -> dict[str, Cohort]:
    files = {site: site_file.load(folder / f"{site}.yaml") for site in cohorts.FILES}
    return {site: Cohort.load(file, cohorts.STUDY) for site, file in files.items()}


def _carry_out(order: tuple[Path, Experiment]) -> tuple[Experiment, Scores]:
    folder, experiment = order
    recipe, seed, alpha, rounds = experiment
    rows = load(folder if recipe in PAPER_RECIPES else folder / "cleaned")
    study = cohorts.STUDY.model_dump() | {"seed": seed}
    if recipe == POOLED:
        return experiment, {"pooled": pooled.pooled(Study(**study), rows, pooled.logistic())}
    training = {"alpha": alpha} if alpha else {}
    if rounds:  # the local model does not depend on the rounds
        training |= {"rounds": rounds, "local_epochs": _EPOCHS / rounds}
        study["evaluation"] = {"local_baseline": False}
    run, _ = federate(Study(**study | {"recipe": recipe, "training": training}), rows)
    local = {
        name: site.performance.local.metrics
        for name, site in run.sites.items()
        if site.performance and site.performance.local
    }
    return experiment, {"local": local, "federated": {n: s.metrics for n, s in run.sites.items()}}


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool
    Trainer().warm_up()


def run_all(folder: Path, experiments: Sequence[Experiment]) -> dict[Experiment, Scores]:
    Trainer().warm_up()  # compiles once, for the workers to find on disk
    os.environ["OMP_NUM_THREADS"] = "1"  # each core has a worker already
    orders = [(folder, experiment) for experiment in experiments]
    with multiprocessing.get_context("spawn").Pool(initializer=_prepare_worker) as pool:
        done = pool.imap_unordered(_carry_out, orders)
        return dict(track(done, "Training", len(orders), console=Console(stderr=True)))
