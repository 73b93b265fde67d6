"""The default recipe against models that see all rows, on the same splits of public data."""

import multiprocessing
import os
from functools import cache

import numpy as np

from rarefed.paper.pooled import logistic, pooled
from rarefed.simulation.in_process import federate
from rarefed_shared.study import Study
from tests.benchmarks.harness import scratch
from tests.support import real_data

SEEDS = {"paper": 20, "heart": 20, "stroke": 5, "thyroid": 5, "thyroid, 3 classes": 5}


@cache
def _data(name):
    if name.endswith("classes"):
        return real_data.thyroid(scratch(), classes=3)
    return getattr(real_data, name)(scratch())


def _figures(by_site, cohorts):
    """Within-site AUROC weighted by rows, and the mean over sites of macro-F1 and Brier."""
    known = {site: one for site, one in by_site.items() if one.auroc is not None}
    weights = [len(cohorts[site].outcomes) for site in known]
    area = np.average([one.auroc for one in known.values()], weights=weights)
    return area, *np.mean([(one.macro_f1, one.brier) for one in known.values()], axis=0)


def _one_split(order):
    from sklearn.ensemble import HistGradientBoostingClassifier

    name, seed = order
    study, cohorts = _data(name)
    settings = study.model_dump() | {"seed": seed, "test_fraction": 0.2}
    run, _ = federate(study := Study(**settings), cohorts)
    unmixed = {"training": {"imbalance": "none"}, "evaluation": {"local_baseline": False}}
    plain, _ = federate(Study(**settings | unmixed), cohorts)
    boosting = HistGradientBoostingClassifier(
        learning_rate=0.03, max_iter=200, max_leaf_nodes=12, early_stopping=False
    )
    found = {
        "default": {site: one.metrics for site, one in run.sites.items()},
        "default, mixing off": {site: one.metrics for site, one in plain.sites.items()},
        "each site alone": {site: one.performance.local.metrics for site, one in run.sites.items()},
        "pooled logistic": pooled(study, cohorts, logistic()),
        "pooled boosting": pooled(study, cohorts, boosting),
    }
    figures = {method: _figures(by_site, cohorts) for method, by_site in found.items()}
    return figures, run.pooled.model.metrics.observed_expected


def accuracy(_):
    """The default recipe on public data, beside pooled models and with mixing switched off."""
    os.environ["OMP_NUM_THREADS"] = "1"
    real_data.heart_table()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name, seeds in SEEDS.items():
            splits = pool.map(_one_split, [(name, seed) for seed in range(seeds)], chunksize=1)
            ratios = [ratio for _, ratio in splits if ratio]
            print(
                f"{name}, {seeds} splits"
                + (f"; observed / expected {np.mean(ratios):.3f}" if ratios else "")
            )
            for method in splits[0][0]:
                area, f1, brier = np.mean([figures[method] for figures, _ in splits], axis=0)
                print(
                    f"  {method:<20} AUROC {area:.3f}  macro-F1 {f1:.3f}  Brier {brier:.4f}",
                    flush=True,
                )
        pool.close()
        pool.join()
