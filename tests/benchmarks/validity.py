"""Whether the headline is true of the model that a run ships, and what that shows of patients."""

import multiprocessing
import os
from typing import get_args

import numpy as np

from rarefed.simulation.in_process import federate
from rarefed_shared.study import Recipe
from tests.benchmarks.harness import scratch
from tests.support import generated, real_data

# Sites, rows at each, whether the features tell anything, and the number of federations.
DESIGNS = [(4, 1000, 1, 400), (5, 200, 1, 400), (4, 1000, 0, 200), (10, 40, 0, 200)]


def membership(_):
    """How well a threshold on the loss tells the deaths that a model was trained on."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        # A regression refuses so many terms for so few events.
        for recipe in (one for one in get_args(Recipe) if one != "regression"):
            for rows, intercept in ((200, -2.5), (200, -3.3), (40, -1.5)):
                orders = [(seed, recipe, rows, intercept) for seed in range(1000, 1100)]
                attack, area = np.array(pool.starmap(generated.membership, orders)).T
                print(
                    f"{recipe}, 3 × {rows} rows, intercept {intercept}: {attack.mean():.3f} "
                    f"(± {attack.std() / 10:.3f}); its own AUROC {area.mean():.3f}",
                    flush=True,
                )
        pool.close()
        pool.join()


def validity(_):
    """The cross-validated AUROC against fresh rows, on noise, and between seeds."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        for *design, repeats in DESIGNS:
            trials = pool.starmap(generated.trial, [(seed, *design) for seed in range(repeats)])
            area, low, high, fresh = np.array(trials).T
            error = (area - fresh).std() / repeats**0.5
            print(
                f"{design[0]} sites of {design[1]:,} rows{', pure noise' * (not design[2])}: "
                f"cross-validated {area.mean():.4f}, fresh {fresh.mean():.4f} (± {error:.4f}); "
                f"covered in {((low <= fresh) & (fresh <= high)).mean():.1%} of {repeats}",
                flush=True,
            )
        pool.close()
        pool.join()
    study, sites = real_data.stroke(scratch())
    runs = (federate(study.model_copy(update={"seed": seed}), sites, 5)[0] for seed in range(6))
    print("The stroke trial by seed:", *(f"{run.within_site_auroc:.4f}" for run in runs))
