"""The default recipe against ridge regression and boosted trees that see all rows."""

import multiprocessing
import os
from functools import cache

import numpy as np

from rarefed.paper.pooled import logistic, pooled
from rarefed.simulation.in_process import federate
from rarefed_shared.study import Study
from tests.benchmarks.harness import scratch
from tests.support import clinical_tables, real_data

SPLITS = 4
TABLES = (
    *clinical_tables.SURVSET,
    *clinical_tables.RDATASETS,
    "paper",
    "heart",
    "stroke",
    "thyroid",
)


@cache
def data(name):
    if name == "wide":
        return clinical_tables.wide()
    if name in ("paper", "heart", "stroke", "thyroid"):
        return getattr(real_data, name)(scratch())
    return clinical_tables.classified(name)


def _split(name, seed):
    study, cohorts = data(name)
    keys = {"seed": seed, "test_fraction": 0.25, "evaluation": {"local_baseline": False}}
    return Study(**study.model_dump() | keys), cohorts


def _means(by_site, cohorts):
    """The AUROC within sites and the cross-entropy, weighted by rows."""
    means = []
    for figure in ("auroc", "loss"):
        known = {s: v for s, one in by_site.items() if (v := getattr(one, figure)) is not None}
        means.append(
            np.average([*known.values()], weights=[len(cohorts[s].outcomes) for s in known])
        )
    return means


def _linear(l1_ratio):
    """Its penalty is chosen by cross-validation."""
    from sklearn.linear_model import LogisticRegressionCV

    solver = "liblinear" if l1_ratio else "lbfgs"
    chosen = LogisticRegressionCV(
        Cs=np.logspace(-3, 1.5, 10),
        l1_ratios=(l1_ratio,),
        solver=solver,
        max_iter=500,
        scoring="neg_log_loss",
        use_legacy_attributes=False,
    )
    return logistic().set_params(logisticregression=chosen)


def rivals(name, seed):
    estimators = {"lasso": _linear(1)}
    if name != "wide":
        from catboost import CatBoostClassifier
        from lightgbm import LGBMClassifier

        slow = {
            "n_estimators": 250,
            "learning_rate": 0.02,
            "num_leaves": 8,
            "colsample_bytree": 0.7,
        }
        estimators = {
            "ridge": _linear(0),
            "LightGBM": LGBMClassifier(**slow, n_jobs=1, verbose=-1),
            "CatBoost": CatBoostClassifier(thread_count=1, verbose=0, allow_writing_files=False),
        }
    study, cohorts = _split(name, seed)
    return {
        rival: _means(pooled(study, cohorts, one), cohorts) for rival, one in estimators.items()
    }


def default(name, seed):
    study, cohorts = _split(name, seed)
    sites = federate(study, cohorts)[0].sites
    return {"default": _means({site: one.metrics for site, one in sites.items()}, cohorts)}


def _both(name, seed):
    return default(name, seed) | rivals(name, seed)


def show(name, splits):
    means = {method: np.mean([one[method] for one in splits], axis=0) for method in splits[0]}
    listed = "  ".join(
        f"{method} {area:.4f} / {loss:.4f}" for method, (area, loss) in means.items()
    )
    print(f"{name:<11}{listed}", flush=True)
    return means


def pooling(_):
    """The default's AUROC / cross-entropy on 18 clinical tables. It needs the extra `bench`."""
    os.environ["OMP_NUM_THREADS"] = "1"
    real_data.heart_table()
    with multiprocessing.get_context("spawn").Pool() as pool:
        means = [
            show(name, pool.starmap(_both, [(name, seed) for seed in range(SPLITS)]))
            for name in (*TABLES, "wide")
        ]
        show("mean", means[:-1])
        pool.close()
        pool.join()
